"""`nearest` and `knn`: which side travels, and the tasks that search and merge."""

from functools import partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np

from cupymix._arrays.frames import check_paired_frames
from cupymix._arrays.points import check_widths, narrowest_float
from cupymix._metrics import METRICS, checked_metric
from cupymix._search import merging
from cupymix._search.inputs import check_include_self, check_k, check_nearest_has_points, check_searchable
from cupymix.distributed import _candidates, _tasks
from cupymix.distributed._chunks import Chunks, check_chunk, is_distributed, meta_of, take_rows

_MOST_COPIED_BYTES = 2**28  # of points that every worker is given, so that more numerous queries can stay
_TRAVELLING_CHUNKS = 4  # of queries at a time. Without a limit, each worker would fetch them all.


def knn(
    X: Any, Y: Any = None, *, k: int, metric: str = "euclidean", include_self: bool = False
) -> tuple[da.Array, da.Array]:
    """`cupymix.knn`, where either side may be a Dask array. The indices are the same for any chunks.

    Returns:
        Distances and indices, as Dask arrays of shape (n, k). The search has started, and a bad value raises its
        error when they are computed.
    """
    check_include_self(include_self, Y, metric := checked_metric(metric, METRICS))
    check_paired_frames(X, Y)
    x = take_rows("X", X, keep=True)
    y = x if Y is None else take_rows("Y", Y, keep=True)
    check_widths(x.shape[1], y.shape[1])
    METRICS[metric].compared_features(x.shape[1])
    check_searchable("X" if Y is None else "Y", len(y))
    k = check_k(k, "k", len(y), skips_self=Y is None and not include_self)
    metas = [meta_of(dtype, 2, x, y) for dtype in (narrowest_float(x.dtype, y.dtype), np.int64)]
    if not len(x):
        _tasks.gather(Chunks("Y", y).start(check_chunk, metric))
        return _no_rows(metas[0], k), _no_rows(metas[1], k)

    is_small = y.nbytes <= _MOST_COPIED_BYTES and len(y) < len(x)
    queries_stay = Y is not None and is_distributed("X", X) and (is_small or not is_distributed("Y", Y))
    points = Chunks("X" if Y is None else "Y", y, stay=not queries_stay)
    queries = points if Y is None else Chunks("X", x, stay=queries_stay)
    found = _search(queries, points, k - bool(include_self), metric, bool(include_self), queries_stay)
    distances, indices = (
        _tasks.as_array(found, (queries.sizes, (k,)), meta, itemgetter(part)) for part, meta in enumerate(metas)
    )
    return distances, indices


def nearest(X: Any, Y: Any, *, metric: str = "euclidean") -> tuple[da.Array, da.Array]:
    """`cupymix.nearest`, where either side may be a Dask array. See `knn`."""
    check_nearest_has_points(Y)
    distances, indices = knn(X, Y, k=1, metric=metric)
    return distances[:, 0], indices[:, 0]


def _no_rows(meta: Any, k: int) -> da.Array:
    return da.from_array(meta.reshape(0, k), -1, name=False, asarray=False)


def _search(
    queries: Chunks, points: Chunks, k: int, metric: str, self_first: bool, queries_stay: bool
) -> list[_tasks.Handle]:
    """For each chunk of queries, a tuple that starts with its distances and indices."""
    merge, finish = partial(merging.merge, k), partial(_candidates.finish, k, self_first)
    if len(queries.blocks) == 1:  # Nothing prepared need be kept, and every level of tasks adds a delay.
        search, shards = partial(_candidates.search_once, k, metric), [points.places, points.blocks]
    else:
        search, shards = partial(_candidates.search, k), [points.start(_candidates.Searched, metric)]
    found: list[_tasks.Handle] = []
    for place, block, home in zip(queries.places, queries.blocks, queries.homes, strict=True):
        homes = [home] * len(points.blocks) if queries_stay else points.homes
        if not queries_stay and len(queries.blocks) > 1:
            # A key of its own, so that Dask frees the copies as soon as they have been used.
            turn = found[-_TRAVELLING_CHUNKS:][: len(found) >= _TRAVELLING_CHUNKS]
            block = _tasks.start(_tasks.share, home, block, *turn)
        homes, columns = _tasks.in_runs(points.in_task, homes, *shards)
        parts = _tasks.start_each(search, homes, *columns, place, block)
        is_finished = len(parts) == 1 and not self_first
        found.append(parts[0] if is_finished else _tasks.reduce_in_tree(merge, finish, parts, homes, place))
    return found
