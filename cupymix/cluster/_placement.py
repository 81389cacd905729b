"""For algorithms that are written once over NumPy's and CuPy's arrays: where they run, and the way there and back."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import device_for_host_data, device_of, on_device_or_host
from cupymix._metrics import METRICS
from cupymix._search.inputs import device_array, repays_copy, row_bytes

_COPIES = 3  # of the points, that such an algorithm may hold


@contextlib.contextmanager
def placed(points: Operand, metric: str, partners: int) -> Iterator[Any]:
    """Yields the points where each would best meet so many others, with that device and its stream current.

    Points that do not fit on the GPU stay on the host, from where each search or `cdist` streams them.
    """
    if (device := device_of([points])) is None:
        count, features = math.prod(points.array.shape[:-1]), points.array.shape[-1]
        row = points._replace(array=np.empty((1, features), points.array.dtype))
        each = row_bytes(row, metric, METRICS[metric].compute_dtype(points.array.dtype), device=0)
        repays = repays_copy(count, partners, features)
        device = device_for_host_data(repays_copy=repays, bytes_needed=_COPIES * count * each)
    with on_device_or_host(device, [points]):
        yield points.array if device is None else device_array(points)


def handed_back(like: Operand, *arrays: Any) -> list[Any]:
    """The arrays as the caller's kind. Call it within `placed`."""
    return [results.copy_as_kind(array, like) for array in arrays]
