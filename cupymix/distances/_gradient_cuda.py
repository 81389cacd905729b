"""Plans and launches the gradient of Euclidean distances, or of their squares, on the GPU."""

import functools
from collections.abc import Sequence
from ctypes import Structure, c_float, c_int64, c_uint32
from typing import Any, NamedTuple

from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.card import Card, card_of
from cupymix._cuda.sources import Source
from cupymix._pairs import structs
from cupymix._pairs.loops import plan_loop
from cupymix._pairs.recipes import ran_from_recipe
from cupymix._pairs.resident import CheckedWork, read_rows
from cupymix._pairs.rows import C_TYPES
from cupymix._pairs.self_test import rounds_as_modelled
from cupymix._pairs.switches import current_switches

# A pair is close if its distance is under this share of its centred rows' two lengths; see docs/numerics.md.
CLOSE_SHARE = 3 / 32

# As in kernels/distances/gradient.cuh and split_rows.cuh.
_SIDE, _THREADS, _GROUP_FEATURES, _GROUP_BYTES, _SCALE_BYTES = 64, 128, 16, 4096, 8
_ROW_THREADS, _ROW_WARPS = 256, 8
_NAMES = {4: "float32", 8: "float64"}  # A dtype takes as long to tell its own as a launch does.
_BLOCKS, _NARROW_BLOCKS = 2, 3  # that share a multiprocessor
_WAVES = 2  # Columns are cut into spans until the blocks fill the card so often.


class PairValues(Structure):
    _fields_ = fields(Pointer, "data") + fields(c_int64, "matrix_stride row_stride column_stride")

    @classmethod
    def of(cls, array: Any) -> "PairValues":
        return cls(array.data.ptr, *(stride // array.itemsize for stride in array.strides))


class Gradient(Structure):
    _fields_ = (
        fields(structs.RowPairs, "pairs")
        + fields(PairValues, "incoming distances")
        + fields(Pointer, "sums")
        + fields(c_int64, "matrices")
        + fields(c_uint32, "row_blocks spans span_tiles chunks")
    )


class SplitRows(Structure):
    _fields_ = fields(Pointer, "centres x_scales y_scales panels") + fields(c_int64, "panel_count groups")


class Splitting(Structure):
    _fields_ = (
        fields(structs.RowPairs, "pairs")
        + fields(SplitRows, "split")
        + fields(c_int64, "matrices")
        + fields(c_float, "threshold_per_length least_threshold")
    )


class SpanAdding(Structure):
    _fields_ = fields(Pointer, "sums gradient") + fields(c_int64, "spans rows features padded_features")


class GradientPlan(NamedTuple):
    """With the forms of the arrays, it settles every launch."""

    compute_dtype: str
    result: str  # the dtype of the distances
    layout: str
    squared: bool
    features: int
    may_use_tensor_cores: bool

    @property
    def _vectors(self) -> int:
        return ceil_div(self.features, 4 if self.compute_dtype == "float32" else 2)

    @property
    def is_narrow(self) -> bool:
        return self.compute_dtype == "float32" and self._vectors == 1

    @property
    def uses_tensor_cores(self) -> bool:
        return self.may_use_tensor_cores and self.compute_dtype == "float32" and not self.is_narrow

    @property
    def _thread_vectors(self) -> int:
        """Four threads share a row's vectors, or a chunk of them."""
        return next((each for each in (2, 4) if self._vectors <= 4 * each), 8)

    def sources(self) -> tuple[Source, Source]:
        """The main kernel's, and that of the steps around it."""
        real = C_TYPES[self.compute_dtype]
        constants: dict[str, Any] = {"REAL": real, "RESULT": C_TYPES[self.result], "LAYOUT": self.layout}
        if self.is_narrow:
            constants |= {"FEATURES": max(self.features, 3), "BLOCKS": _NARROW_BLOCKS}
        else:
            constants |= {"VECTORS": self._thread_vectors, "TENSOR_CORES": self.uses_tensor_cores, "BLOCKS": _BLOCKS}
        main = Source.of(f"distances/{self._kernel}.cu", SQUARED=self.squared, **constants)
        return main, Source.of("distances/gradient_rows.cu", REAL=real)

    @property
    def _kernel(self) -> str:
        return "gradient_narrow" if self.is_narrow else "gradient_wide"

    def queue(self, work: CheckedWork, arrays: Sequence[Any]) -> None:
        """`arrays` are those of `fill_gradient`."""
        out, grad, distances, x, y = arrays
        with work.step():
            own, other = (read_rows(work, rows, self.compute_dtype) for rows in (x, y))
            pairs, matrices = own.against(other), len(grad)
            for side in pairs.x, pairs.y:
                side.count //= matrices
                side.matrix_stride = side.count * side.row_stride
            job = Gradient(pairs, PairValues.of(grad), PairValues.of(distances), matrices=matrices)
            blocks, padded_features = self._share_out(job, work.card), own.array.shape[1]
            job.sums = work.scratch(8 * job.spans * len(x) * padded_features, zeroed=True)
            split = () if self.is_narrow else (self._split(work, job) if self.uses_tensor_cores else SplitRows(),)
            main, around = self.sources()
            work.launch(main, self._kernel, blocks, _THREADS, job, *split)
            adding = SpanAdding(job.sums, out.data.ptr, job.spans, len(x), self.features, padded_features)
            work.launch(around, "add_spans", ceil_div(len(x) * self.features, _ROW_THREADS), _ROW_THREADS, adding)

    def _share_out(self, job: Gradient, card: Card) -> int:
        """Fills in how the work is cut, and returns the number of blocks."""
        job.row_blocks, tiles = ceil_div(job.pairs.x.count, _SIDE), ceil_div(job.pairs.y.count, _SIDE)
        job.chunks = ceil_div(self._vectors, 4 * self._thread_vectors)
        blocks = job.matrices * job.row_blocks * job.chunks
        resident = card.multiprocessors * (_NARROW_BLOCKS if self.is_narrow else _BLOCKS)
        job.span_tiles = ceil_div(tiles, max(1, _WAVES * resident // blocks))
        job.spans = ceil_div(tiles, job.span_tiles)
        return int(blocks * job.spans)

    def _split(self, work: CheckedWork, job: Gradient) -> SplitRows:
        matrices, x_rows, source = job.matrices, job.pairs.x.count, self.sources()[1]
        panels, groups = ceil_div(job.pairs.y.count, _SIDE), job.chunks * self._thread_vectors
        split = SplitRows(
            centres=work.scratch(4 * matrices * groups * _GROUP_FEATURES),
            x_scales=work.scratch(_SCALE_BYTES * matrices * x_rows),
            y_scales=work.scratch(_SCALE_BYTES * matrices * panels * _SIDE),
            panels=work.scratch(_GROUP_BYTES * matrices * panels * groups),
            panel_count=panels,
            groups=groups,
        )
        # Two of the least thresholds keep a far pair's distance, as it is stored, over 2^-100.
        splitting = Splitting(job.pairs, split, matrices, CLOSE_SHARE, 2.0 ** (-51 if self.squared else -101))
        for name, warps in ("gradient_centre", groups * _GROUP_FEATURES), ("measure_rows", x_rows + panels * _SIDE):
            work.launch(source, name, ceil_div(matrices * warps, _ROW_WARPS), _ROW_THREADS, splitting)
        work.launch(source, "split_panels", matrices * panels * groups, _ROW_THREADS, splitting)
        return split


@functools.cache
def _trusts_tensor_cores(device: int) -> bool:
    """The gradient uses the instruction of the sm80 loop on every card."""
    return rounds_as_modelled(plan_loop(card_of(device), 1, 1, "sm80"), device)


def plan_gradient(arrays: Sequence[Any], layout: str, device: int, *, squared: bool) -> GradientPlan:
    out, grad, *_ = arrays
    plan = GradientPlan(_NAMES[out.itemsize], _NAMES[grad.itemsize], layout, squared, out.shape[1], True)
    if plan.uses_tensor_cores and (current_switches().route == "direct_tiles" or not _trusts_tensor_cores(device)):
        return plan._replace(may_use_tensor_cores=False)
    return plan


def fill_gradient(arrays: Sequence[Any], layout: str, device: int, stream: Any, *, squared: bool) -> None:
    """Queues the gradient of X, without waiting.

    `arrays` are CuPy's or placeholders, and none is empty: a contiguous result of X's shape, whose dtype the rows are
    subtracted in; the incoming gradient and the distances, each of shape (matrices, n, m), or if condensed
    (1, 1, pairs); and the rows of all the matrices of X, and of Y.
    """
    plan = plan_gradient(arrays, layout, device, squared=squared)
    if not ran_from_recipe(plan, plan.queue, arrays, device, stream, checks=False):
        plan.queue(CheckedWork(device, stream, checks=False), arrays)
