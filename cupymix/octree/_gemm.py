"""The convolution's products as implicit GEMMs, on the current GPU and stream. No argument is empty."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from cupymix._cuda import autotune
from cupymix._cuda.arena import Memory
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import card_of
from cupymix._cuda.kernel import compile_all
from cupymix.octree import _plan, _structs
from cupymix.octree._plan import ConvolutionProblem
from cupymix.octree._recipes import FORMAT_SOURCE, ConvolutionRecipe, GradientRecipe, Plan, packing, summing
from cupymix.octree._structs import FORMATS, THREADS, Features, Members, Strided, address, format_of, launch
from cupymix.octree._table import NeighborTable

Recipe = TypeVar("Recipe", ConvolutionRecipe, GradientRecipe)

_SUMMED_BYTES = 128  # of a row, by a block of sum_columns
_ROWS_PER_COLUMN_SUM, _MOST_COLUMN_SUMS = 256, 256


def rows_as_they_are(rows: Any) -> Members:
    """Those of `Features`."""
    count, channels = rows.shape
    return rows.data.ptr, count, rows.strides[0], channels * rows.itemsize


def are_whole_vectors(rows: Any) -> bool:
    start, _, stride, row_bytes = rows_as_they_are(rows)
    return bool(rows.strides[1] == rows.itemsize and not (start | stride | row_bytes) % 16)


class Gemm(NamedTuple):
    device: int
    format: int  # of the data
    allow_tf32: bool
    splits: int | None

    def _in_vectors(self, rows: Any) -> tuple[Members, Any]:
        """The rows themselves if they are whole 16-byte vectors of the right type, or else a copy; and their owner."""
        if format_of(rows.dtype) == self.format and are_whole_vectors(rows):
            return rows_as_they_are(rows), rows
        count, vectors = len(rows), ceil_div(rows.shape[1], 4 if FORMATS[self.format] == "float32" else 8)
        copy = Memory(16 * vectors * count)
        packing(_structs.Packing(Strided.of(rows), copy.address, self.format, count, vectors), self.device).queue()
        return (copy.address, count, 16 * vectors, 16 * vectors), copy

    def _choose(self, problem: ConvolutionProblem, run: Callable[[Plan], object]) -> Plan:
        """The splits are chosen first, and then the tiles for them."""
        card, name = card_of(self.device), f"octree.{problem.product}"
        candidates = _plan.tile_candidates(problem, card)
        if autotune.is_tuning():
            compile_all(map(problem.source, candidates), card.architecture)
        plan = functools.partial(Plan, problem, device=self.device)
        splits = self.splits or autotune.choose(
            autotune.Question(card.name, f"{name}.splits", problem.tuning_key),
            _plan.ALL_SPLITS,
            _plan.default_splits(problem, candidates[0], card),
            lambda splits: run(plan(candidates[0], splits)),
            tried=_plan.split_candidates(problem, card),
        )
        question = autotune.Question(card.name, f"{name}.tiles", (*problem.tuning_key, splits))
        tiles = autotune.choose(question, candidates, candidates[0], lambda tiles: run(plan(tiles, splits)))
        return plan(tiles, splits)

    def _run_best(
        self,
        product: str,
        rows: int,
        weight_shape: tuple[int, int, int],
        form: Hashable,
        write: Callable[[Plan], Recipe],
        run: Callable[[Recipe], None],
    ) -> Recipe:
        """`form` is all that `write` depends on, beside the plan."""
        rows = _plan.rounded_rows(rows)

        def decide() -> Recipe:
            name, recipe_of = FORMATS[self.format], functools.cache(write)
            element = "TF32" if name == "float32" and self.allow_tf32 else name.upper()
            problem = ConvolutionProblem(product, element, rows, *weight_shape)
            return recipe_of(self._choose(problem, lambda plan: run(recipe_of(plan))))

        run(recipe := autotune.remembered((self, product, rows, weight_shape, form), decide))
        return recipe

    def convolve(
        self, product: str, data: Any, weights: Any, table: NeighborTable, bias: Any, out: Any
    ) -> ConvolutionRecipe:
        (members, _owner), ordered = self._in_vectors(data), table._ordered(self.device).members
        arguments = ordered, len(out), members, address(weights), address(bias), address(out)
        form = weights.dtype, weights.strides, None if bias is None else (bias.dtype, bias.strides)

        def write(plan: Plan) -> ConvolutionRecipe:
            shift = None if bias is None else Strided.of(bias)
            return ConvolutionRecipe(plan, self.format, Strided.of(weights.swapaxes(1, 2)), shift)

        return self._run_best(product, len(out), weights.shape, form, write, lambda each: each.queue(*arguments))

    def weight_gradient(self, data: Any, grad: Any, table: NeighborTable, out: Any) -> GradientRecipe:
        (of_data, _data_owner), (of_grad, _grad_owner) = self._in_vectors(data), self._in_vectors(grad)
        arguments = table._ordered(self.device).members, of_data, of_grad, address(out)
        write = functools.partial(GradientRecipe, out_format=format_of(out.dtype))
        return self._run_best(
            "weight_gradient", len(grad), out.shape, out.dtype, write, lambda each: each.queue(*arguments)
        )

    def bias_gradient(self, grad: Any, out: Any) -> None:
        members, _owner = self._in_vectors(grad)
        rows, columns = Features(*members), len(out)
        splits = min(ceil_div(len(grad), _ROWS_PER_COLUMN_SUM), _MOST_COLUMN_SUMS)
        slabs, blocks = Memory(4 * splits * columns), ceil_div(rows.row_bytes, _SUMMED_BYTES)
        job = _structs.ColumnSum(rows, self.format, slabs.address, columns)
        launch(FORMAT_SOURCE, "sum_columns", self.device, blocks * THREADS, job, splits)
        total = _structs.SlabSum(slabs.address, address(out), format_of(out.dtype), columns, splits)
        summing(total, self.device).queue()
