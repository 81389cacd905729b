"""For few features: a walk through a tree of boxes, which leaves most pairs untouched."""

import functools
import math
from ctypes import Structure, c_double, c_int32, c_uint32, c_uint64
from typing import Any

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.sources import Source
from cupymix._cuda.streams import read_back
from cupymix._pairs.loops import Loop
from cupymix._pairs.resident import CheckedWork
from cupymix._search import structs, tree
from cupymix._search.batch import Batch, GroupLayout, SearchShape
from cupymix._search.bounds import scan_growth
from cupymix._search.goals import Nearest
from cupymix._search.prepared import PreparedPoints
from cupymix._search.routes.scan import THREADS, WARPS, Scan
from cupymix._search.routes.sweep import pair_time

_LEAST_QUERIES, _LEAST_POINTS = 32, 1024  # in a cloud that is worth a tree
_TRIED_QUERIES = 256
_MOST_SELECTED_RANK = 27  # up to which float32 sums alone lower a limit
ITEM_BYTES, COUNTERS_BYTES = 8, 12

# Times in nanoseconds, measured on an H100. A step is a node or a leaf.
_QUERY_TIME, _STEP_LATENCY = 0.7, 400
_BUILD_TIME, _ROUND_TIME, _POINT_TIME = 60e3, 90e3, 0.25
_MOST_TRIAL_SHARE = 0.04  # of the time that a search without the tree takes


class Walk(Structure):
    _fields_ = (
        fields(structs.Search, "search")
        + fields(tree.Tree, "tree")
        + fields(structs.FallbackQueries, "fallback")
        + fields(Pointer, "counters unfinished steps")
        + fields(c_double, "growth")
        + fields(c_uint32, "items stride budget")
        + fields(c_int32, "most_waiting selected_rank")
    )


class _Total(Structure):
    _fields_ = fields(c_uint64, "steps")


def _can_serve(shape: SearchShape) -> bool:
    return shape.features <= tree.MOST_FEATURES and not shape.by_product


def _dense_time(shape: SearchShape) -> float:
    """Estimates the time of one query without the tree."""
    points = shape.largest[1]
    if shape.rank == 1 and (shape.features > 4 or points <= 4096):
        return 0.1 + 0.25e-3 * points
    return 3 + (0.39e-3 if shape.features <= 4 else pair_time(shape)) * points


def _build_time(shape: SearchShape) -> float:
    return _BUILD_TIME + _ROUND_TIME * tree.rounds_for(shape.largest[1]) + _POINT_TIME * shape.points


def _step_time(shape: SearchShape) -> float:
    return 0.055 + 0.007 * shape.features


def _worst_steps(shape: SearchShape) -> float:
    """Estimates the steps of a walk among points that fill all their dimensions."""
    return min(shape.largest[1] / tree.LEAF, 1.2 * 2.25**shape.features * math.sqrt(max(shape.rank or 16, 4) / 16))


def _even_steps(shape: SearchShape) -> float:
    """The steps for a query at which the tree is as fast as the other routes."""
    return (_dense_time(shape) - _QUERY_TIME) / _step_time(shape)


def _levels(shape: SearchShape) -> int:
    """The depth that the walk is compiled for. Trees of up to 2.7 million points share one build."""
    return max(3, 1 + tree.rounds_for(shape.largest[1]))


def _blocks(shape: SearchShape, loop: Loop) -> tuple[int, int]:
    """The blocks of `walk` and of `walk_with_lists` on a multiprocessor: as many as leave each registers enough."""
    features = shape.features
    if features > 10:
        walking, listing = 5, 4
    elif features > 6 or shape.compute_dtype == "float64":
        walking, listing = 8, 6
    else:
        walking = 12 if features <= 3 and _levels(shape) <= 4 else 10
        listing = 8 if features >= 3 else 7
    if loop.name != "sm90":  # Other cards' code needs more.
        return walking * 3 // 4, min(listing, 5)
    return walking, listing


class Tree(Scan):
    leaves_few = True

    @staticmethod
    def suits(shape: SearchShape, forced: str | None) -> bool:
        """Whether it wins on any data of this shape, or is known to win on these points."""
        if not _can_serve(shape) or forced:
            return forced == "tree" and _can_serve(shape)
        steps = _worst_steps(shape)
        time = _build_time(shape) + steps * _STEP_LATENCY + shape.queries * (_QUERY_TIME + steps * _step_time(shape))
        return shape.has_tree or (
            shape.largest[1] >= _LEAST_POINTS and 1.25 * time < shape.queries * _dense_time(shape)
        )

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def is_worth_a_trial(shape: SearchShape) -> bool:
        """Whether building the tree and trying a few queries would cost next to nothing if it then lost."""
        trial = _build_time(shape) + _even_steps(shape) * _STEP_LATENCY
        is_possible = _can_serve(shape) and shape.largest[1] >= 8 * _LEAST_POINTS
        return is_possible and trial < _MOST_TRIAL_SHARE * shape.queries * _dense_time(shape)

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def outruns_a_sweep(shape: SearchShape) -> bool:
        """Whether, once it is built, it finds the nearest sooner than a sweep does on any data of this shape."""
        return _can_serve(shape) and shape.rank > 0 and _worst_steps(shape) < _even_steps(shape)

    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        if not _can_serve(shape):
            return ()
        walking, listing = _blocks(shape, loop)
        constants: dict[str, int | str] = {"GOAL": shape.goal.struct, "LEVELS": _levels(shape)}
        constants |= {"WALKING_BLOCKS": walking, "LISTING_BLOCKS": listing}
        return (
            shape.source("tree_walk", FEATURES=shape.features, **constants),
            shape.source("tree_build", FEATURES=shape.features),
        )

    def least_framed(self) -> tuple[int, int]:
        return (_LEAST_QUERIES, _LEAST_POINTS) if self.shape.is_ragged else self.shape.largest

    def _plan_lists(self) -> int:
        shape, self._walk = self.shape, self.sources(self.shape, self.loop)[0]
        # A straggler holds up the end of the kernel, and the scan takes it sooner. Within a radius it has many results.
        self._budget = (
            1024 + (4 * shape.rank or 8192) + int(max(0, min(16 * _worst_steps(shape), 2 * _even_steps(shape))))
        )
        return structs.FALLBACK_BYTES + ITEM_BYTES

    def _batch_size(self) -> int:
        """Lists belong to warps, so the queries can all go together, in the order of the leaves."""
        return self.shape.queries

    def prepare(self, work: CheckedWork, points: PreparedPoints, layout: GroupLayout, frames: Any = None) -> None:
        points.in_tree(work, layout, self.shape.largest[1])

    def _queue_walk(self, batch: Batch, goal: Structure, job: Walk) -> None:
        assert batch.points.tree
        job.search, job.tree, job.growth = batch.search, batch.points.tree.struct, scan_growth(self.shape.features)
        rank = self.shape.rank
        job.selected_rank = rank if rank <= _MOST_SELECTED_RANK and not self.shape.excludes else 0
        job.most_waiting = min(2 * job.selected_rank or tree.LEAF, tree.LEAF)
        job.counters = batch.work.scratch(COUNTERS_BYTES, zeroed=True)
        job.unfinished = batch.work.scratch(ITEM_BYTES * len(batch))
        walking, listing = (
            min(blocks * self.card.multiprocessors, ceil_div(job.items, WARPS))
            for blocks in _blocks(self.shape, self.loop)
        )
        batch.work.launch(self._walk, "walk", walking, THREADS, job, goal)
        listing = min(listing, self.list_count(len(batch)) // WARPS)
        batch.work.launch(self._walk, "walk_with_lists", listing, THREADS, job, goal)

    def _decide(self, batch: Batch, goal: Any) -> structs.FallbackQueries:
        assert batch.points.tree
        job = Walk(fallback=(fallback := self._empty_fallback(batch)), budget=self._budget, items=len(batch), stride=1)
        if self.shape.is_self and not self.shape.is_masked and len(batch) == self.shape.queries:
            job.items, job.stride = tree.LEAF * batch.points.tree.leaves, 0
        self._queue_walk(batch, goal, job)
        return fallback

    def wins_trial(self, batch: Batch) -> bool:
        """Walks the tree for a sample of the queries, and waits to learn how many steps they took."""
        work, even, items = batch.work, _even_steps(self.shape), min(len(batch), _TRIED_QUERIES)
        if isinstance(self.shape.goal, Nearest):
            goal: Structure = structs.KeepNearest(lists=self._lists(batch), k=self.shape.goal.k)
        else:
            goal = structs.KeepWithin(cursors=work.scratch(8 * len(batch), zeroed=True))
        job = Walk(steps=work.scratch(8, zeroed=True), items=items, stride=len(batch) // items, budget=int(even))
        self._queue_walk(batch, goal, job)
        # Queries that ran out of steps would have taken more.
        return bool(read_back(_Total(), job.steps, work.stream).steps < 0.6 * even * items)
