"""Tiles and splits of the convolution's products. Pure, so it needs no GPU. The autotuner may overrule it."""

import functools
import math
from typing import NamedTuple

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source
from cupymix.octree._cuda import GROUP_ROWS

MOST_OFFSETS = 32  # of the implicit GEMM, which has a bit for each
MOST_SPLITS = 4096
ALL_SPLITS = tuple(2**power for power in range(MOST_SPLITS.bit_length()))

_LEAST_SPLIT_STEPS = 4


class WarpTiles(NamedTuple):
    rows: int
    columns: int
    row_warps: int
    column_warps: int
    stages: int
    row_bytes: int = 0  # in a stage; the weight gradient's stages are whole groups of rows

    @property
    def threads(self) -> int:
        return 32 * self.row_warps * self.column_warps


class WarpgroupTiles(NamedTuple):
    """For 16-bit elements on Hopper. A saved winner is a list, whose length tells the two kinds apart."""

    rows: int
    columns: int
    warpgroups: int
    stages: int
    row_bytes: int = 0

    @property
    def threads(self) -> int:
        return 128 * self.warpgroups


Tiles = WarpTiles | WarpgroupTiles


def rounded_rows(rows: int) -> int:
    """Down to four significant bits, so that the trees of a training run share a few plans."""
    dropped = max(rows.bit_length() - 4, 0)
    return rows >> dropped << dropped


class ConvolutionProblem(NamedTuple):
    product: str  # "forward" or "data_gradient", which share a kernel; or "weight_gradient"
    element: str  # "FLOAT16", "BFLOAT16", "FLOAT32" or "TF32"
    rows: int  # of the table
    offsets: int
    in_channels: int  # those that are gathered
    out_channels: int

    @property
    def itemsize(self) -> int:
        return 2 if self.element.endswith("16") else 4

    @property
    def sums_rows(self) -> bool:
        return self.product == "weight_gradient"

    @property
    def tuning_key(self) -> tuple[int | str, ...]:
        return self.rows.bit_length() - 1, self.in_channels, self.out_channels, self.offsets, self.element

    def blocks(self, tile_rows: int, tile_columns: int) -> int:
        rows = (
            self.offsets * ceil_div(self.in_channels, tile_rows) if self.sums_rows else ceil_div(self.rows, tile_rows)
        )
        return rows * ceil_div(self.out_channels, tile_columns)

    def shared_bytes(self, tiles: Tiles) -> int:
        if self.sums_rows:
            spare = 16 if isinstance(tiles, WarpTiles) else 0
            return tiles.stages * GROUP_ROWS * (tiles.rows + tiles.columns + spare) * self.itemsize
        return tiles.stages * (tiles.rows + tiles.columns) * tiles.row_bytes

    def source(self, tiles: Tiles) -> Source:
        constants: dict[str, int | str] = {"ELEMENT": self.element, "STORED": "u16" if self.itemsize == 2 else "float"}
        warps = (tiles.row_warps, tiles.column_warps) if isinstance(tiles, WarpTiles) else (4 * tiles.warpgroups, 1)
        constants |= {"TILE_M": tiles.rows, "TILE_N": tiles.columns, "WARPS_M": warps[0], "WARPS_N": warps[1]}
        constants |= {"STAGES": tiles.stages, "BY_WARPGROUPS": isinstance(tiles, WarpgroupTiles)}
        if self.sums_rows:
            return Source.of("octree/weight_gradient.cu", "strict", **constants)
        return Source.of("octree/conv.cu", "strict", ROW_BYTES=tiles.row_bytes, **constants)


# Rows, columns and warps, by the width that they suit. The first that fits is the default.
_CONV_SHAPES = {
    32: [(128, 32, 4, 1), (256, 32, 4, 1), (64, 32, 2, 1)],
    64: [(128, 64, 4, 1), (256, 64, 4, 1), (128, 64, 2, 1), (64, 64, 2, 2)],
    128: [(128, 128, 2, 2), (128, 128, 4, 2), (64, 128, 2, 2), (256, 128, 4, 2)],
}
# Rows, warpgroups and stages, likewise.
_WARPGROUP_SHAPES = {
    32: [(128, 1, 3), (64, 1, 3)],
    64: [(128, 2, 3), (64, 1, 2)],
    128: [(128, 2, 3), (64, 1, 3), (256, 4, 4)],
}


def _width_class(channels: int) -> int:
    return 32 if channels <= 32 else 64 if channels <= 64 else 128


def _row_bytes(problem: ConvolutionProblem) -> list[int]:
    return [64] if problem.in_channels * problem.itemsize % 128 in range(1, 65) else [128, 64]


def _warp_shapes(problem: ConvolutionProblem) -> list[Tiles]:
    columns = _width_class(problem.out_channels)
    if problem.sums_rows:
        rows = _width_class(problem.in_channels)
        warps = (
            [(4, 2), (2, 4)] if min(rows, columns) == 128 else [(2, 2), (1, 1) if rows * columns <= 64 * 64 else (2, 1)]
        )
        return [WarpTiles(rows, columns, *each, stages) for each in warps for stages in (4, 2)]
    shapes, sizes, depths = _CONV_SHAPES[columns], _row_bytes(problem), (3, 2)
    if problem.itemsize == 4:  # Wide elements fill shared memory, and more blocks hide more than more stages do.
        shapes, depths = sorted(shapes) if columns == 32 else shapes, (2, 3)
    return [WarpTiles(*shape, stages, size) for shape in shapes for size in sizes for stages in depths]


def _warpgroup_shapes(problem: ConvolutionProblem) -> list[Tiles]:
    columns = _width_class(problem.out_channels)
    if problem.sums_rows:
        rows = _width_class(problem.in_channels)
        return [WarpgroupTiles(rows, columns, rows // 64, stages) for stages in (3, 5) if min(rows, columns) >= 64]
    size = _row_bytes(problem)[0]
    return [WarpgroupTiles(rows, columns, groups, stages, size) for rows, groups, stages in _WARPGROUP_SHAPES[columns]]


@functools.lru_cache(maxsize=1024)
def _fitting(problem: ConvolutionProblem, card: Card) -> tuple[Tiles, ...]:
    # float32 operands are split in two, which leaves registers for half the sums.
    most_sums = 128 if problem.itemsize == 2 else 64
    fitting = [
        tiles
        for tiles in _warp_shapes(problem)
        if tiles.rows * tiles.columns <= most_sums * tiles.threads
        and problem.shared_bytes(tiles) < card.shared_bytes - 1024
    ]
    # One block's loads overlap with another's products, so those that leave room for two come first.
    fitting.sort(key=lambda tiles: 2 * (problem.shared_bytes(tiles) + 1024) > card.shared_bytes)
    return (*(_warpgroup_shapes(problem) if card.is_hopper and problem.itemsize == 2 else ()), *fitting)


def tile_candidates(problem: ConvolutionProblem, card: Card) -> tuple[Tiles, ...]:
    """The first is the default."""
    return _fitting(problem._replace(rows=0), card)


def default_splits(problem: ConvolutionProblem, tiles: Tiles, card: Card) -> int:
    """Enough to fill the card, while each split keeps a few steps."""
    blocks = problem.blocks(tiles.rows, tiles.columns)
    if problem.sums_rows:  # Offsets differ in their work, so it takes many blocks to even out.
        each = 32 if tiles.rows * tiles.columns <= 32 * 32 else 16  # Small slabs cost little to sum.
        wanted, steps = each * card.multiprocessors / blocks, problem.rows / (4 * GROUP_ROWS)
    else:
        wanted = 2 * card.multiprocessors / blocks
        steps = problem.offsets * ceil_div(problem.in_channels * problem.itemsize, tiles.row_bytes) / 2
    return 1 << int(math.log2(max(1, min(wanted, steps / _LEAST_SPLIT_STEPS, MOST_SPLITS))))


def split_candidates(problem: ConvolutionProblem, card: Card) -> tuple[int, ...]:
    """From about one tile of 128 x 128 for each multiprocessor, to 32."""
    rows = problem.offsets * problem.in_channels if problem.sums_rows else problem.rows
    share = card.multiprocessors / (ceil_div(rows, 128) * ceil_div(problem.out_channels, 128))
    return ALL_SPLITS[max(0, int(math.log2(share))) : max(1, int(math.log2(32 * share) + 1))]
