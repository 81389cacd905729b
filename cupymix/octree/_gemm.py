"""The convolution's products as implicit GEMMs, on the current GPU and stream. No argument is empty."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from cupymix._cuda import autotune
from cupymix._cuda.card import card_of
from cupymix._cuda.kernel import Kernel, compile_all, load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source
from cupymix._cuda.streams import Layout
from cupymix._cuda.work import Memory
from cupymix._pairs.rounding import ceil_div
from cupymix.octree import _plan, _structs
from cupymix.octree._plan import Problem, Tiles
from cupymix.octree._repeats import Recipe
from cupymix.octree._structs import (
    FORMATS,
    THREADS,
    Features,
    Ordered,
    Strided,
    address,
    flat_launch,
    format_of,
    launch,
)
from cupymix.octree._table import NeighborTable

Outcome = TypeVar("Outcome")

FORMAT_SOURCE = Source.of("octree/formats.cu")

_SUMMED_BYTES = 128  # of a row, by a block of sum_columns
_ROWS_PER_COLUMN_SUM, _MOST_COLUMN_SUMS = 256, 256


class _Product(NamedTuple):
    """A problem's kernel, with its plan."""

    kernel: Kernel
    tiles: Tiles
    splits: int

    @classmethod
    def of(cls, problem: Problem, tiles: Tiles, splits: int, device: int) -> "_Product":
        name = "weight_gradient" if problem.sums_rows else "convolve"
        return cls(load_kernel(problem.source(tiles), name, device, problem.shared_bytes(tiles)), tiles, splits)

    def launch(self, problem: Problem, job: Any) -> Launch:
        grid = problem.blocks(self.tiles.rows, self.tiles.columns), self.splits
        return Launch(self.kernel, grid, self.tiles.threads, (job,))


class Gemm(NamedTuple):
    device: int
    format: int  # of the data
    allow_tf32: bool
    splits: int | None

    def _problem(self, product: str, table: NeighborTable, in_channels: int, out_channels: int) -> Problem:
        name = FORMATS[self.format]
        element = "TF32" if name == "float32" and self.allow_tf32 else name.upper()
        return Problem(product, element, *table.shape, in_channels, out_channels)

    def _packing(self, job: _structs.Packing) -> Launch:
        return flat_launch(FORMAT_SOURCE, "pack", self.device, job.source.shape[0] * job.rows * job.vectors, job)

    def _in_vectors(self, rows: Any) -> tuple[Features, Any]:
        """The rows themselves if they are whole 16-byte vectors of the right type, or else a copy; and their owner."""
        (count, channels), (stride, step), size, start = rows.shape, rows.strides, rows.itemsize, address(rows)
        if format_of(rows.dtype) == self.format and step == size and not (channels * size | stride | start) % 16:
            return Features(start, count, stride, channels * size), rows
        vectors = ceil_div(channels, 4 if FORMATS[self.format] == "float32" else 8)
        copy = Memory(16 * vectors * count)
        self._packing(_structs.Packing(Strided.of(rows), copy.address, self.format, count, vectors)).queue()
        return Features(copy.address, count, 16 * vectors, 16 * vectors), copy

    def _summing(self, job: _structs.SlabSum) -> Launch:
        return flat_launch(FORMAT_SOURCE, "sum_slabs", self.device, job.count, job)

    def _sum_slabs(self, slabs: Memory, splits: int, out: Any) -> None:
        self._summing(_structs.SlabSum(slabs.address, address(out), format_of(out.dtype), out.size, splits)).queue()

    def _choose(self, problem: Problem, run: Callable[[_Product], object]) -> _Product:
        """The splits are chosen first, and then the tiles for them."""
        card, name = card_of(self.device), f"octree.{problem.product}"
        candidates = _plan.tile_candidates(problem, card)
        if autotune.is_tuning():
            compile_all(map(problem.source, candidates), card.architecture)

        def product(tiles: Tiles, splits: int) -> _Product:
            return _Product.of(problem, tiles, splits, self.device)

        splits = self.splits or autotune.choose(
            autotune.Question(card.name, f"{name}.splits", problem.tuning_key),
            _plan.ALL_SPLITS,
            _plan.default_splits(problem, candidates[0], card),
            lambda splits: run(product(candidates[0], splits)),
            tried=_plan.split_candidates(problem, card),
        )
        question = autotune.Question(card.name, f"{name}.tiles", (*problem.tuning_key, splits))
        tiles = autotune.choose(question, candidates, candidates[0], lambda tiles: run(product(tiles, splits)))
        return product(tiles, splits)

    def _run_best(self, problem: Problem, run: Callable[[_Product], Outcome]) -> Outcome:
        rounded = problem.with_rounded_rows()
        return run(autotune.remembered((self, rounded), lambda: self._choose(rounded, run)))

    def _recipe(
        self, problem: Problem, chosen: _Product, rows: Features, table: Ordered, turned: Strided, bias: Strided | None
    ) -> Recipe:
        tiles, splits, shape, layout = chosen.tiles, chosen.splits, (problem.rows, problem.out_channels), Layout()
        column_tiles, count = ceil_div(problem.out_channels, tiles.columns), shape[0] * shape[1]
        row_steps = ceil_div(problem.in_channels * problem.itemsize, tiles.row_bytes)
        columns, row_bytes = column_tiles * tiles.columns, row_steps * tiles.row_bytes
        sizes = problem.offsets * columns * row_bytes, 4 * columns, 4 * splits * count * (splits > 1)
        offsets = [layout.reserve(size) for size in sizes]

        def describe(addresses: Sequence[int]) -> list[Launch]:
            scratch, data, weights, biases, entries, out = addresses
            packed, packed_bias, slabs = (scratch + offset for offset in offsets)
            packing = _structs.Packing(turned.at(weights), packed, self.format, columns, row_bytes // 16)
            if bias is not None:
                packing.bias, packing.packed_bias = bias.at(biases), packed_bias
            operands = table.at(entries), Features(data, rows.rows, rows.stride, rows.row_bytes), packed
            results = packing.packed_bias, slabs if splits > 1 else out, *shape, column_tiles, row_steps
            launches = [self._packing(packing), chosen.launch(problem, _structs.Convolution(*operands, *results))]
            if splits > 1:
                launches.append(self._summing(_structs.SlabSum(slabs, out, self.format, count, splits)))
            return launches

        return Recipe(layout.size, describe)

    def convolve(
        self, product: str, data: Any, weights: Any, table: NeighborTable, bias: Any, out: Any
    ) -> Recipe | None:
        """Returns what it did, unless that began with a copy of the data."""
        problem, (rows, owner) = self._problem(product, table, *weights.shape[1:]), self._in_vectors(data)
        ordered, turned = table._ordered(self.device).struct, Strided.of(weights.swapaxes(1, 2))

        def run(chosen: _Product) -> Recipe:
            recipe = self._recipe(problem, chosen, rows, ordered, turned, None if bias is None else Strided.of(bias))
            recipe.queue(rows.data, turned.data, address(bias), ordered.entries, address(out))
            return recipe

        recipe = self._run_best(problem, run)
        return recipe if owner is data else None

    def weight_gradient(self, data: Any, grad: Any, table: NeighborTable, out: Any) -> None:
        problem = self._problem("weight_gradient", table, *out.shape[1:])
        rows, _owners = zip(self._in_vectors(data), self._in_vectors(grad), strict=True)
        ordered = table._ordered(self.device).struct

        def run(chosen: _Product) -> None:
            slabs, tiles = Memory(4 * chosen.splits * out.size), chosen.tiles
            counts = ceil_div(problem.in_channels, tiles.rows), ceil_div(problem.out_channels, tiles.columns)
            job = _structs.WeightGradient(ordered, *rows, slabs.address, *out.shape[1:], *counts)
            chosen.launch(problem, job).queue()
            self._sum_slabs(slabs, chosen.splits, out)

        self._run_best(problem, run)

    def bias_gradient(self, grad: Any, out: Any) -> None:
        rows, _owner = self._in_vectors(grad)
        splits = min(ceil_div(len(grad), _ROWS_PER_COLUMN_SUM), _MOST_COLUMN_SUMS)
        slabs, blocks = Memory(4 * splits * out.size), ceil_div(rows.row_bytes, _SUMMED_BYTES)
        job = _structs.ColumnSum(rows, self.format, slabs.address, out.size)
        launch(FORMAT_SOURCE, "sum_columns", self.device, blocks * THREADS, job, splits)
        self._sum_slabs(slabs, splits, out)
