"""Tasks that run where their data lies.

Each is a pure function of its arguments, so Dask can repeat what a lost worker held, with the same result.
"""

import functools
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import distributed
from dask.task_spec import Task

from cupymix._arrays.placement import requested_device, use_device

Handle = Any  # A future. Without a client, tasks run at once in this process, and a handle is the value itself.
Home = str | None  # A worker's address; None leaves the choice to Dask.

FAN_IN = 4  # One worker receives so many parts at each level of a tree.

_never_stolen: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


def current_client() -> Any:
    try:
        return distributed.get_client()
    except ValueError:
        return None


def _on_device(device: str, function: Callable[..., Any], *arguments: Any) -> Any:
    with use_device(device):
        return function(*arguments)


def on_chosen_device(function: Callable[..., Any]) -> Callable[..., Any]:
    """Carries the caller's choice of device to a worker. With "auto", the worker's own setting holds."""
    device = requested_device()
    return function if device == "auto" else functools.partial(_on_device, device, function)


def _forbid_stealing(name: str) -> None:
    """Runs on the scheduler.

    A task that is bound strictly to its worker would wait for ever if that died. One that is bound loosely can be
    stolen by an idle worker, with the chunk that it reads. Dask steals no task whose name is in this set.
    """
    getattr(distributed.stealing, "fast_tasks", set[str]()).add(name)


def _as_lists(columns: Sequence[Any], length: int) -> list[list[Any]]:
    return [each if isinstance(each, list) else [each] * length for each in columns]


def start_each(function: Callable[..., Any], homes: Sequence[Home], *columns: Any) -> list[Handle]:
    """A task for each home. A column that is a list has an argument for each; any other is given to all."""
    rows = list(zip(*_as_lists(columns, len(homes)), strict=True))
    if (client := current_client()) is None:
        return [function(*row) for row in rows]
    kind = "cupymix_" + getattr(function, "func", function).__name__.strip("_")
    if any(homes) and kind not in (known := _never_stolen.setdefault(client, set())):
        client.run_on_scheduler(_forbid_stealing, kind)
        known.add(kind)
    name, task, handles = f"{kind}-{uuid.uuid4().hex}", on_chosen_device(function), dict[int, Handle]()
    for home, places in by_home(homes).items():
        keys = [(name, place) for place in places]
        arguments = zip(*(rows[place] for place in places), strict=True)
        binding = {"workers": [home], "allow_other_workers": True} if home else {}
        handles.update(zip(places, client.map(task, *arguments, key=keys, pure=False, **binding), strict=True))
    return [handles[place] for place in range(len(homes))]


def start(function: Callable[..., Any], home: Home, *arguments: Any) -> Handle:
    return start_each(function, [home], *([argument] for argument in arguments))[0]


def share(value: Any, *_: Any) -> Any:
    """As a task, it sends a value to the cluster once. Unlike a scattered value, that outlives its worker.

    Further arguments are only waited for.
    """
    return value


def raise_first_error(handles: list[Handle]) -> None:
    """Waits for them all, and raises the error that is first in the list, which may not be the earliest."""
    if current_client() is not None:
        distributed.wait(handles)
        for handle in handles:
            if handle.status == "error":
                handle.result()


def gather(handles: Any) -> Any:
    """One handle's value, or a list of them."""
    raise_first_error(handles if isinstance(handles, list) else [handles])
    return handles if (client := current_client()) is None else client.gather(handles)


def by_home(homes: Sequence[Home]) -> dict[Home, list[int]]:
    places: dict[Home, list[int]] = {}
    for place, home in enumerate(homes):
        places.setdefault(home, []).append(place)
    return places


def in_runs(most: int, homes: Sequence[Home], *columns: Any) -> tuple[list[Home], list[list[Any]]]:
    """Homes and columns for fewer tasks, each of which takes lists of up to `most` arguments that share a home."""
    runs = [places[top : top + most] for places in by_home(homes).values() for top in range(0, len(places), most)]
    lists = [[[column[place] for place in run] for run in runs] for column in _as_lists(columns, len(homes))]
    return [homes[run[0]] for run in runs], lists


def homes_of(handles: list[Handle]) -> list[Home]:
    """Waits until each has a value. One that several workers hold goes to the one that has the fewest so far."""
    if (client := current_client()) is None:
        return [None] * len(handles)
    if not all(handle.done() for handle in handles):
        distributed.wait(handles)
    holders, homes = client.who_has(handles), list[Home]()
    for handle in handles:
        homes.append(min(sorted(holders.get(handle.key, ())), key=homes.count, default=None))
    return homes


def reduce_in_tree(
    merge: Callable[..., Any], finish: Callable[..., Any], handles: list[Handle], homes: list[Home], *extra: Any
) -> Handle:
    """Merges runs of the handles, in order, until few are left; and gives the list of those to `finish`."""
    while len(handles) > FAN_IN:
        runs, homes = [handles[top : top + FAN_IN] for top in range(0, len(handles), FAN_IN)], homes[::FAN_IN]
        handles = start_each(merge, homes, runs)
    return start(finish, homes[0], handles, *extra)


def persisted(array: da.Array) -> da.Array:
    client = current_client()
    return array.persist() if client is None else client.persist(array)


def blocks_of(array: da.Array) -> list[Handle]:
    """Of an array that is chunked along its rows alone. They are computed if they are not yet."""
    keys = [(array.name, row, *[0] * (array.ndim - 1)) for row in range(array.numblocks[0])]
    if not all(isinstance(array.dask.get(key), distributed.Future) for key in keys):
        array = persisted(array)
    return [array.dask[(array.name, *key[1:])] for key in keys]


def as_array(
    handles: list[Handle], chunks: tuple[tuple[int, ...], ...], meta: Any, block: Callable[[Any], Any] = share
) -> da.Array:
    """A lazy array whose blocks are `block` of the handles' values."""
    name = f"cupymix-{uuid.uuid4().hex}"
    graph = {handle.key: handle for handle in handles if isinstance(handle, distributed.Future)}
    for row, handle in enumerate(handles):
        key = (name, row, *[0] * (len(chunks) - 1))
        graph[key] = Task(key, block, handle)
    return da.Array(graph, name, chunks, meta=meta)
