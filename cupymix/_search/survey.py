"""A look at a sample of the points, which tells whether cells or hiding repeated rows would pay."""

import ctypes
from ctypes import Structure, c_uint32
from typing import NamedTuple

from cupymix._cuda.arguments import Pointer, fields
from cupymix._cuda.streams import PinnedStruct
from cupymix._pairs.resident import CheckedWork, DeviceRows
from cupymix._pairs.structs import RowPairs
from cupymix._search import structs
from cupymix._search.batch import GroupLayout
from cupymix._search.stored import source_for

_QUERIES, _HASHED_POINTS = 128, 8192
_THREADS, _COMPARED_POINTS, _SEEN_HASHES = 1024, 2048, 2**14  # as in kernels/neighbors/survey.cu

_MOST_NEAR_SHARE, _TIGHT_FAR_SHARE = 0.25, 0.25


class Tally(Structure):
    _fields_ = fields(c_uint32, "near far repeats")


class Surveying(Structure):
    _fields_ = (
        fields(RowPairs, "pairs")
        + fields(structs.Groups, "groups")
        + fields(structs.StridePermutation, "queries")
        + fields(Pointer, "tally seen")
        + fields(c_uint32, "compared hashed")
    )


class Findings(NamedTuple):
    """What is known of the points' clusters and repeats."""

    has_structure: bool = False  # Most points are much farther from a query than its nearest.
    tightness: float = 0  # from 0 if none is very much farther, to 1 if many are
    has_repeats: bool = False
    cells_lose: bool = False  # for the k nearest, as a trial has shown

    @property
    def is_tight(self) -> bool:
        """Whether one frame is too coarse to tell the nearest apart."""
        return self.tightness == 1


class Survey:
    """Queues a comparison of sampled queries and points. Work queued after it does not hold up its findings."""

    def __init__(
        self,
        work: CheckedWork,
        queries: DeviceRows,
        points: DeviceRows,
        layout: GroupLayout,
        most_compared: int = _COMPARED_POINTS,
    ) -> None:
        self._points = count = layout.groups.lone.points
        self._job = job = Surveying(queries.against(points), layout.groups, structs.StridePermutation.of(len(queries)))
        job.compared, job.hashed = min(count, most_compared, _COMPARED_POINTS), min(count, _HASHED_POINTS)
        zeros, self._tally = work.memory(4 * _SEEN_HASHES + ctypes.sizeof(Tally), zeroed=True), PinnedStruct(Tally)
        job.seen, job.tally = zeros.address, zeros.address + 4 * _SEEN_HASHES
        work.launch(source_for("survey", points), "survey", _QUERIES, _THREADS, job)
        self._tally.copy_from(job.tally, work.stream)

    def findings(self) -> Findings:
        tally, pairs = self._tally.wait(), _QUERIES * self._job.compared
        tightness = min(tally.far / (_TIGHT_FAR_SHARE * pairs), 1)
        # As many as there would be if one row in eight had a twin.
        has_repeats = tally.repeats >= max(4, self._job.hashed**2 / (8 * self._points))
        return Findings(tightness == 1 or tally.near < _MOST_NEAR_SHARE * pairs, tightness, has_repeats)
