"""Cholesky and LAUUM of a checked lower triangle, wherever it lies and wherever it is to be computed."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from cupymix._arrays.placement import OnDevice, device_for_host_data
from cupymix._cuda.arena import current_pool
from cupymix._cuda.budget import Budget
from cupymix._cuda.staging import Stager, shaped_like
from cupymix._cuda.streams import using_stream
from cupymix._triangular import cpu, gpu, out_of_core, panels, plan

_LEAST_SIZE_FOR_GPU = 4096


def engine_of(a: Any) -> Any:
    """The module whose functions work on this array."""
    return cpu if isinstance(a, np.ndarray) else gpu


def first_worker(budget: Budget, *, repays_copy: bool) -> int | None:
    """The GPU for host data, or None for the host."""
    device = device_for_host_data(repays_copy=repays_copy or budget.is_given)
    return None if device is None else budget.workers(device)[0]


def device_for(size: int, budget: Budget) -> int | None:
    return first_worker(budget, repays_copy=size >= _LEAST_SIZE_FOR_GPU)


def in_place(operation: str, a: Any, budget: Budget, device: int | None, *, opposite: bool = False) -> None:
    """`operation` is "cholesky" or "lauum". A GPU that holds `a` must be the current one."""
    options = {"opposite": True} if opposite else {}
    if not len(a):
        return
    if device is None:
        getattr(cpu, operation)(a, **options)
    elif isinstance(a, np.ndarray):
        from_host(operation, a, a.T if opposite else a, budget, device)
    else:
        usable = budget.require(
            device, plan.least_bytes(len(a), a.itemsize, on_host=False), f"a matrix of {len(a)} rows"
        )
        tiles = gpu.DeviceTiles(len(a), plan.strip_in_core(len(a), a.itemsize, usable), a.dtype)
        with gpu.in_library_form(a, written=True) as lower:
            if operation == "cholesky":
                panels.factor(tiles, lower, 0)
            else:
                panels.multiply_own_rows(tiles, lower, **options)


def from_host(operation: str, source: Any, result: Any, budget: Budget, device: int) -> None:
    """Writes only the lower triangle of `result`. One worker does it all if it can hold the whole matrix."""
    size, itemsize, devices = len(result), result.itemsize, budget.workers(device)
    least = plan.least_bytes(size, itemsize, on_host=True)
    room = {each: budget.usable(each, least) for each in devices}
    if room[devices[0]] >= least and len((whole := plan.plan_cut(size, itemsize, room[devices[0]], 1)).edges) == 2:
        cut, devices = whole, devices[:1]
    elif (usable := min(room[each] // devices.count(each) for each in devices)) >= least:
        cut = plan.plan_cut(size, itemsize, usable, len(devices))
    else:
        raise budget.too_small(least * max(map(devices.count, devices)), f"a matrix of {size} rows")
    workers = [functools.partial(_worker, each, cut, result.dtype, rank > 0) for rank, each in enumerate(devices)]
    out_of_core.Job(source, result, cut).run(operation, workers)


@contextlib.contextmanager
def _own_stream() -> Iterator[None]:
    import cupy

    with using_stream(cupy.cuda.Stream(non_blocking=True)) as stream:
        try:
            yield
        finally:
            if pool := current_pool():
                pool.free_all_blocks(stream=stream)  # No other stream could use them.


@contextlib.contextmanager
def _worker(device: int, cut: plan.Cut, dtype: np.dtype[Any], own_stream: bool) -> Iterator[out_of_core.Worker]:
    import cupy

    size = cut.edges[-1]
    with (
        OnDevice(device, []),
        _own_stream() if own_stream else contextlib.nullcontext(),
        Stager(size * cut.strip, dtype) as stager,
    ):
        memory = cupy.empty(cut.panel_values, dtype)
        tiles = gpu.DeviceTiles(size, cut.strip, dtype)
        yield out_of_core.Worker(tiles, stager, lambda like: shaped_like(like, memory))
