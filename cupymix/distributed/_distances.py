"""`cdist`, as a lazy array with a block for each pair of chunks."""

import functools
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from cupymix import distances
from cupymix._arrays.frames import check_paired_frames
from cupymix._arrays.placement import use_device
from cupymix._metrics import refuse_metric_as_y
from cupymix.distributed._chunks import Place, explained_by, meta_of, place_array, take_rows
from cupymix.distributed._tasks import on_chosen_device


def _block(options: dict[str, Any], symmetric: bool, xs: list[Any], at_x: Any, ys: list[Any], at_y: Any) -> Any:
    sides: list[tuple[Place, Any]] = [(at_x[0], xs[0]), (at_y[0], ys[0])]
    x, y = (place.take(block).array for place, block in sides)
    with explained_by(options["metric"], *sides):
        if symmetric and at_x[0] == at_y[0]:
            return distances.cdist(x, **options)
        # The same call as for its mirror image gives the same bits, and costs less than moving that block would.
        if symmetric and at_x[0].first_row > at_y[0].first_row:
            return distances.cdist(y, x, **options).T
        return distances.cdist(x, y, **options)


def cdist(
    X: Any,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    rtol: float | None = None,
    dtype: DTypeLike | None = None,
    check_finite: bool = True,
) -> da.Array:
    """`cupymix.cdist` for two matrices, of which either may be a Dask array.

    Returns:
        A lazy Dask array, chunked as X's rows by Y's rows. A bad value raises its error when its block is computed.
    """
    refuse_metric_as_y(Y)
    check_paired_frames(X, Y)
    x = take_rows("X", X, keep=False)
    y = x if Y is None else take_rows("Y", Y, keep=False)
    options: dict[str, Any] = {"metric": metric, "rtol": rtol, "dtype": dtype, "check_finite": check_finite}
    with use_device("cpu"):  # A call on no rows checks the options, and finds the dtype.
        nothing = distances.cdist(np.empty((0, x.shape[1]), x.dtype), np.empty((0, y.shape[1]), y.dtype), **options)
    return da.blockwise(
        on_chosen_device(functools.partial(_block, {**options, "dtype": nothing.dtype}, Y is None)),
        "ij",
        *(x, "ik", place_array("X", x), "i", y, "jk", place_array("X" if Y is None else "Y", y), "j"),
        adjust_chunks={"i": x.chunks[0], "j": y.chunks[0]},
        align_arrays=False,
        meta=meta_of(nothing.dtype, 2, x, y),
        token="cupymix_cdist",
    )
