"""The launches of one product. They are packed once, for arrays at any address and with any number of rows.

So a layer keeps its recipes from tree to tree. Building the structs anew would take longer than its kernels do.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cupymix._cuda.arena import Layout, Memory
from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.kernel import Kernel, load_kernel
from cupymix._cuda.launches import Launch, LaunchSequence
from cupymix._cuda.sources import Source
from cupymix.octree import _structs
from cupymix.octree._plan import ConvolutionProblem, Tiles
from cupymix.octree._structs import THREADS, Features, Members, Ordered, Strided, flat_launch

FORMAT_SOURCE = Source.of("octree/formats.cu")


def packing(job: _structs.Packing, device: int) -> Launch:
    return flat_launch(FORMAT_SOURCE, "pack", device, job.source.shape[0] * job.rows * job.vectors, job)


def summing(job: _structs.SlabSum, device: int) -> Launch:
    return flat_launch(FORMAT_SOURCE, "sum_slabs", device, job.count, job)


class Plan(NamedTuple):
    problem: ConvolutionProblem
    tiles: Tiles
    splits: int
    device: int

    def _kernel(self) -> Kernel:
        name = "weight_gradient" if self.problem.sums_rows else "convolve"
        return load_kernel(self.problem.source(self.tiles), name, self.device, self.problem.shared_bytes(self.tiles))

    def launch(self, job: _structs.Convolution | _structs.WeightGradient) -> Launch:
        grid = self.problem.blocks(self.tiles.rows, self.tiles.columns), self.splits
        return Launch(self._kernel(), grid, self.tiles.threads, (job,))


class ConvolutionRecipe:
    """For data of one format, and for weights and a bias of these formats and strides."""

    def __init__(self, plan: Plan, data_format: int, turned: Strided, bias: Strided | None) -> None:
        (problem, tiles, splits, device), layout = plan, Layout()
        column_tiles = ceil_div(problem.out_channels, tiles.columns)
        row_steps = ceil_div(problem.in_channels * problem.itemsize, tiles.row_bytes)
        columns, row_bytes = column_tiles * tiles.columns, row_steps * tiles.row_bytes
        offsets = [layout.reserve(size) for size in (problem.offsets * columns * row_bytes, 4 * columns, 0)]

        def describe(bases: Sequence[int]) -> list[Launch]:
            scratch, weights, biases, out, rows, count, *members = bases
            packed, packed_bias, slabs = (scratch + offset for offset in offsets)
            job = _structs.Packing(turned.at(weights), packed, data_format, columns, row_bytes // 16)
            if bias is not None:
                job.bias, job.packed_bias = bias.at(biases), packed_bias
            operands = Ordered(*members[:4]), Features(*members[4:]), packed, job.packed_bias
            results = slabs if splits > 1 else out, rows, problem.out_channels, column_tiles, row_steps
            launches = [packing(job, device), plan.launch(_structs.Convolution(*operands, *results))]
            if splits > 1:
                launches.append(summing(_structs.SlabSum(slabs, out, data_format, count, splits), device))
            return launches

        self._launches = LaunchSequence(describe, bases=14)
        self._sizes = problem.out_channels, tiles.rows, column_tiles, splits, layout.size

    def queue(self, table: Members, rows: int, data: Members, weights: int, bias: int, out: int) -> None:
        """The table has so many rows, and the last three are addresses."""
        columns, tile_rows, column_tiles, splits, packed_bytes = self._sizes
        count = rows * columns
        scratch = Memory(packed_bytes + 4 * splits * count * (splits > 1))
        grids = None, (ceil_div(rows, tile_rows) * column_tiles, splits), (ceil_div(count, THREADS), 1)
        self._launches.queue((scratch.address, weights, bias, out, rows, count, *table, *data), grids=grids)


class GradientRecipe:
    """For the weights' gradient, in one format."""

    def __init__(self, plan: Plan, out_format: int) -> None:
        problem, tiles, splits, device = plan
        channels = problem.in_channels, problem.out_channels
        counts = ceil_div(channels[0], tiles.rows), ceil_div(channels[1], tiles.columns)
        size = problem.offsets * channels[0] * channels[1]

        def describe(bases: Sequence[int]) -> list[Launch]:
            slabs, out, *members = bases
            operands = Ordered(*members[:4]), Features(*members[4:8]), Features(*members[8:])
            return [
                plan.launch(_structs.WeightGradient(*operands, slabs, *channels, *counts)),
                summing(_structs.SlabSum(slabs, out, out_format, size, splits), device),
            ]

        self._launches, self._slab_bytes = LaunchSequence(describe, bases=14), 4 * splits * size

    def queue(self, table: Members, data: Members, grad: Members, out: int) -> None:
        slabs = Memory(self._slab_bytes)
        self._launches.queue((slabs.address, out, *table, *data, *grad))
