"""Preparing clustered rows about local centres, so that few pairs need repair (kernels/pairs/offsets.cuh)."""

import dataclasses
import math
from ctypes import Structure, c_float
from typing import NamedTuple

from cupymix._cuda.arena import Layout
from cupymix._cuda.arguments import Pointer, fields
from cupymix._cuda.card import Card
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source
from cupymix._pairs import structs
from cupymix._pairs.bounds import Bound, Weights, local_bound
from cupymix._pairs.loops import TILE
from cupymix._pairs.prepare import Preparer
from cupymix._pairs.rows import C_TYPES
from cupymix._pairs.tolerance import Accuracy

# As in the kernels.
MOST_CENTRES, _SAMPLES = 24, 128
OFFSETS_BYTES = MOST_CENTRES * TILE * 4
_SAMPLING_BLOCKS, _CHOOSING_THREADS = 256, 1024

# Picoseconds on an H200.
_REPAIR_TIME = 0.09  # for each feature of each entry, times the root of the share rejected
_PAIR_FEATURES = 32  # that cost as much to repair as listing and storing a pair does
_LOOKUP_TIME = 0.5  # for each entry's two offsets
_TABLE_TIME = 5  # for each feature of a row, where float64 is fast
_SLOW_FLOAT64 = 16  # how much longer that takes beside the rest, on other cards

_GREATEST_GAIN = 0.45  # from a fifth of the pairs to none; data seldom offers more
_LEAST_WORK = 2**33  # entries times features, beside which a look at the sample costs little
_LEAST_CROWDING = 0.25


class CentreChoice(Structure):
    _fields_ = (
        fields(structs.Centring, "centring")
        + fields(Pointer, "squares")
        + fields(c_float, "share local_share least_gain least_crowding")
    )


class LocalPreparation(Structure):
    _fields_ = (
        fields(structs.Preparation, "common")
        + fields(structs.Coefficients, "coefficients")
        + fields(Pointer * 2, "offsets")
    )


class LocalPlan(NamedTuple):
    """What the GPU needs to decide on local centres, and to use them. See `CentreChoice` in local_centres.cu."""

    weights: Weights
    share: float
    local_share: float
    least_gain: float
    least_crowding: float


def local_sources(compute_dtype: str) -> tuple[Source, Source]:
    real = C_TYPES[compute_dtype]
    return Source.of("pairs/local_centres.cu", REAL=real), Source.of("pairs/prepare_locally.cu", REAL=real, PARTS=3)


def plan_local_centres(
    accuracy: Accuracy, rows: int, columns: int, common: Bound, block: int, card: Card, *, forced: bool
) -> LocalPlan | None:
    """Returns None if local centres cannot pay, whatever the data. `common` is the bound without them."""
    if (bound := local_bound(accuracy, block)) is None:
        return None
    shares = common.typical_share, bound.typical_share
    if forced:
        return LocalPlan(bound.weights, *shares, least_gain=-math.inf, least_crowding=0)
    # Under 128 features, writing an entry takes longer than its products do.
    if rows * columns * max(features := accuracy.features, 128) < _LEAST_WORK:
        return None
    tables = (1 / rows + 1 / columns) * _TABLE_TIME * (1 if card.has_fast_float64 else _SLOW_FLOAT64)
    least_gain = (tables * features + _LOOKUP_TIME) / (_REPAIR_TIME * (features + _PAIR_FEATURES))
    return LocalPlan(bound.weights, *shares, least_gain, _LEAST_CROWDING) if least_gain < _GREATEST_GAIN else None


class LocalPreparer(Preparer):
    """Prepares one matrix for three products: about local centres if a sample shows that they pay, else about one."""

    centres_per_matrix = MOST_CENTRES

    def __init__(
        self,
        schedule: structs.Schedule,
        features: int,
        compute_dtype: str,
        weights: Weights,
        plan: LocalPlan,
        layout: Layout,
        device: int,
    ) -> None:
        super().__init__(schedule, 1, features, compute_dtype, 3, weights, layout, device)
        self._plan, self._local_sources = plan, local_sources(compute_dtype)
        self._squares = layout.reserve(_SAMPLES * _SAMPLES * 4)
        self._offsets = [layout.reserve(count * OFFSETS_BYTES) for count in self._panel_counts]

    def offsets(self, scratch: int) -> tuple[int, int]:
        return scratch + self._offsets[0], scratch + self._offsets[1]

    def launches(self, pairs: structs.RowPairs, scratch: int, reporter: structs.Reporter) -> list[Launch]:
        centre, prepare = super().launches(pairs, scratch, reporter)
        (choosing, preparing), plan = self._local_sources, self._plan
        choice = CentreChoice(
            centring=centre.arguments[0],
            squares=scratch + self._squares,
            share=plan.share,
            local_share=plan.local_share,
            least_gain=plan.least_gain,
            least_crowding=plan.least_crowding,
        )
        preparation = LocalPreparation(prepare.arguments[0], dataclasses.astuple(plan.weights), self.offsets(scratch))
        sample, choose = (load_kernel(choosing, name, self._device) for name in ("centre_and_sample", "choose_centres"))
        return [
            Launch(sample, (centre.grid[0] + _SAMPLING_BLOCKS,), centre.threads, (choice,)),
            Launch(choose, (1,), _CHOOSING_THREADS, (choice,)),
            prepare._replace(kernel=load_kernel(preparing, "prepare_locally", self._device), arguments=(preparation,)),
        ]
