"""For a few queries on a fitted index: one pass over 8-bit codes, which is bound by the speed of memory."""

from ctypes import Structure, c_uint32
from typing import Any

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.sources import Source
from cupymix._pairs.loops import Loop
from cupymix._pairs.resident import CheckedWork
from cupymix._search import codes, structs
from cupymix._search.batch import Batch, GroupLayout, SearchShape
from cupymix._search.bounds import MOST_SCORED_FEATURES
from cupymix._search.hiding import hidden_copies
from cupymix._search.prepared import PreparedPoints
from cupymix._search.routes.scan import Scan
from cupymix._search.sources import rows_source

MOST_QUERIES = 64  # Beyond that, a sweep of fp16 panels is as fast on an H100.
STRIP_BEST_BYTES = 8

_LEAST_POINTS, _LEAST_FEATURES = 4096, 32  # Shorter rows take about as many bytes as their codes would.
_MOST_RANK, _WARPS, _REFINING_THREADS = 256, 4, 512  # as in the kernels
_BLOCKS = {1: 6, 2: 4, 4: 3}  # on a multiprocessor, by the tiles of queries in each


class CodedPoints(Structure):
    _fields_ = fields(codes.Codes, "codes") + fields(Pointer, "mask copy_numbers") + fields(c_uint32, "count rank")


class CodeFindings(Structure):
    _fields_ = fields(Pointer, "bests minima") + fields(c_uint32, "padded_strips warps")


class CodeScoring(Structure):
    _fields_ = (
        fields(CodedPoints, "points")
        + fields(codes.Codes, "queries")
        + fields(CodeFindings, "found")
        + fields(Pointer, "status")
        + fields(c_uint32, "query_count query_groups")
    )


class CodeRefinement(Structure):
    _fields_ = (
        fields(structs.Search, "search")
        + fields(CodedPoints, "points")
        + fields(Pointer, "queries")
        + fields(CodeFindings, "found")
        + fields(structs.FallbackQueries, "fallback")
        + fields(Pointer, "scale")
    )


def _scoring_source(tiles: int, by_product: bool) -> Source:
    constants = {"TILES": tiles, "BLOCKS": _BLOCKS[tiles]} | ({"PRODUCTS": 1} if by_product else {})
    return Source.of("neighbors/code_scores.cu", "strict", **constants)


class Codes(Scan):
    leaves_few = hides_copies = rounds_queries = True

    @staticmethod
    def repay_memory(points: int, features: int, forced: str | None) -> bool:
        """Whether a fit makes codes."""
        is_large = points >= _LEAST_POINTS and features >= _LEAST_FEATURES
        return (forced == "codes" or is_large) and features <= MOST_SCORED_FEATURES

    @staticmethod
    def suits(shape: SearchShape, forced: str | None) -> bool:
        if not 0 < shape.rank <= _MOST_RANK or shape.has_table or shape.excludes:
            return False
        if forced:
            return forced == "codes" and shape.features <= MOST_SCORED_FEATURES
        # A limit comes from the best point of each of `rank` strips, and is loose unless there are more.
        return shape.has_codes and shape.queries <= MOST_QUERIES and shape.points >= 2 * codes.STRIP * shape.rank

    @staticmethod
    def sources(shape: SearchShape, loop: Loop) -> tuple[Source, ...]:
        if not (shape.has_codes and shape.rank):
            return ()
        of_queries = rows_source("encode", shape.compute_dtype, by_product=shape.by_product)
        scoring = (_scoring_source(tiles, shape.by_product) for tiles in _BLOCKS)
        return shape.source("code_refine", GOAL="KeepNearest"), of_queries, *scoring

    def _batch_size(self) -> int:
        return MOST_QUERIES

    def list_count(self, queries: int) -> int:
        return max(queries, super().list_count(queries))

    def prepare(self, work: CheckedWork, points: PreparedPoints, layout: GroupLayout, frames: Any = None) -> None:
        if not points.codes:
            points.codes = codes.PointCodes(work, points.rows, len(points.rows), by_product=self.shape.by_product)

    def _decide(self, batch: Batch, goal: Any) -> structs.FallbackQueries:
        work, points, count, rank = batch.work, batch.points, len(batch), self.shape.rank
        assert points.codes
        tiles = min(tiles for tiles in _BLOCKS if tiles * codes.QUERY_TILE >= count or tiles == max(_BLOCKS))
        groups, strips = ceil_div(count, tiles * codes.QUERY_TILE), 2 * ceil_div(len(points.rows), 2 * codes.STRIP)
        # Each warp leaves one upper bound, and a limit needs more than `rank` of those.
        blocks = max(_BLOCKS[tiles] * self.card.multiprocessors // groups, ceil_div(2 * rank, _WARPS))
        blocks = min(blocks, ceil_div(strips, _WARPS))
        queries = points.codes.of_queries(work, batch.queries, groups * tiles * codes.QUERY_TILE)
        mask = points.visible.mask_address if points.visible else 0
        coded = CodedPoints(points.codes.struct, mask, hidden_copies(batch, rank), count=len(points.rows), rank=rank)
        found = CodeFindings(padded_strips=strips, warps=_WARPS * blocks)
        found.bests, found.minima = (
            work.scratch(count * size) for size in (STRIP_BEST_BYTES * strips, 4 * found.warps)
        )
        scoring = CodeScoring(coded, queries, found, work.status, query_count=count, query_groups=groups)
        work.launch(_scoring_source(tiles, self.shape.by_product), "score_codes", groups * blocks, 32 * _WARPS, scoring)
        fallback = self._empty_fallback(batch)
        job = CodeRefinement(batch.search, coded, queries.terms, found, fallback, points.codes.scale)
        work.launch(
            self.shape.source("code_refine", GOAL="KeepNearest"), "refine_codes", count, _REFINING_THREADS, job, goal
        )
        return fallback
