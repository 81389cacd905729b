"""Runs one of the paper's methods on the GPU, a chunk at a time: quantise, multiply, test, recompute."""

import contextlib
import ctypes
import functools
from ctypes import Structure, c_double, c_int32, c_int64
from typing import Any, NamedTuple

from cupymix._cuda import cublas
from cupymix._cuda.arena import Layout, Memory
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.streams import HostFlag, read_back
from cupymix._pairs import structs
from cupymix._pairs.rows import RowReader, View
from cupymix.paper._chunks import SIDE, Chunks
from cupymix.paper._method import Method
from cupymix.paper._thresholds import thresholds_for

# As in kernels/paper/chunk.cuh.
_THREADS, _CROWDED, _QUANTISED_ROWS = 128, 64, 32
_RECOMPUTING_BLOCKS = 2048
_BYTES = {"fp16": 2, "bf16": 2, "fp32": 4}
_STATUS_BYTES = ctypes.sizeof(structs.Status)


class Operand(Structure):
    _fields_ = (
        fields(Pointer, "data")
        + fields(c_int64, "row_stride feature_stride rows")
        + fields(Pointer, "quantised norms lengths")
    )


class Thresholds(Structure):
    _fields_ = fields(c_double, "original rho arithmetic underflow")


class Lists(Structure):
    _fields_ = fields(Pointer, "rejected counts entries tiles masks")


class Chunk(Structure):
    _fields_ = (
        fields(Operand, "x y")
        + fields(Pointer, "products distances mask bound")
        + fields(c_int64, "product_stride result_stride")
        + fields(Thresholds, "thresholds")
        + fields(Lists, "lists")
        + fields(c_int32, "features padded_features extended root")
    )


class Outputs(NamedTuple):
    """Contiguous n x m arrays. Without a mask, nothing is reported."""

    distances: Any
    mask: Any = None
    bound: Any = None


class Pipeline:
    """The scratch layout and the kernels for one method and one set of shapes and strides."""

    def __init__(self, method: Method, views: tuple[View, ...], device: int) -> None:
        self._method, self._device, self._source = method, device, method.source()
        self._features = views[0].shape[2]
        product_bytes = _BYTES.get(method.stored, 4)
        self._chunks = chunks = Chunks.of(views[0].shape[1], views[-1].shape[1], self._features, product_bytes)
        self.layout = layout = Layout()
        layout.reserve(_STATUS_BYTES)
        self.reader = RowReader(views, "float32", layout, device, normalise=False, inspect=True, any_strides=True)
        if method.path == "direct":
            return
        row_bytes = chunks.padded_features * _BYTES[method.precision], 4, 24
        self._buffers = [[layout.reserve(rows * size) for size in row_bytes] for rows in (chunks.rows, chunks.columns)]
        self._products = layout.reserve(chunks.rows * chunks.columns * product_bytes)
        tiles = chunks.rows * chunks.columns // SIDE**2
        self._lists = [layout.reserve(4 * words) for words in (2, tiles * _CROWDED, tiles, tiles * _THREADS)]

    def _launch(self, name: str, grid: tuple[int, ...], chunk: Chunk) -> None:
        Launch(load_kernel(self._source, name, self._device), grid, _THREADS, (chunk,)).queue()

    def _shared_settings(self, scratch: int) -> Chunk:
        method, chunks = self._method, self._chunks
        chunk = Chunk(result_stride=chunks.m, features=self._features, root=method.root)
        if method.path != "direct":
            for operand, offsets in zip((chunk.x, chunk.y), self._buffers, strict=True):
                operand.quantised, operand.norms, operand.lengths = (scratch + offset for offset in offsets)
            chunk.products, chunk.product_stride = scratch + self._products, chunks.columns
            chunk.thresholds = Thresholds(*thresholds_for(method, self._features))
            chunk.lists = Lists(scratch + structs.Status.rejected.offset, *(scratch + at for at in self._lists))
            chunk.padded_features, chunk.extended = chunks.padded_features, method.test == "extended"
        return chunk

    def queue(self, addresses: list[int], outputs: Outputs, scratch: int) -> None:
        method, chunks, chunk = self._method, self._chunks, self._shared_settings(scratch)
        sides = [self.reader.strided_rows(side, address, scratch) for side, address in enumerate(addresses)]
        x, y = chunk.x, chunk.y
        (x_data, x.row_stride, x.feature_stride), (y_data, y.row_stride, y.feature_stride) = sides[0], sides[-1]
        uses_cublas = method.path != "direct" and method.backend == "cublas"
        with cublas.inner_products() if uses_cublas else contextlib.nullcontext() as multiply:
            for top, left in chunks.corners():
                x.data, x.rows = x_data + 4 * top * x.row_stride, min(chunks.rows, chunks.n - top)
                y.data, y.rows = y_data + 4 * left * y.row_stride, min(chunks.columns, chunks.m - left)
                chunk.distances, chunk.mask, chunk.bound = (
                    0 if array is None else array.data.ptr + (top * chunks.m + left) * array.itemsize
                    for array in outputs
                )
                self._queue_chunk(chunk, multiply, new_columns=top == 0)

    def _queue_chunk(self, chunk: Chunk, multiply: Any, *, new_columns: bool) -> None:
        method, x, y = self._method, chunk.x, chunk.y
        tiles = ceil_div(x.rows, SIDE) * ceil_div(y.rows, SIDE)
        if method.path == "direct":
            self._launch("direct", (tiles,), chunk)
            return
        rows = max(x.rows, y.rows) if new_columns else x.rows
        self._launch("quantise", (ceil_div(rows, _QUANTISED_ROWS), 1 + new_columns), chunk)
        if multiply:
            factors = (
                cublas.Matrix(side.quantised, side.rows, chunk.padded_features, method.precision) for side in (x, y)
            )
            multiply(*factors, cublas.Matrix(chunk.products, x.rows, chunk.product_stride, method.stored))
        else:
            self._launch("multiply", (tiles,), chunk)
        self._launch("test", (tiles,), chunk)
        self._launch("recompute", (min(tiles, _RECOMPUTING_BLOCKS),), chunk)


@functools.lru_cache(maxsize=64)
def _pipeline(method: Method, views: tuple[View, ...], device: int) -> Pipeline:
    return Pipeline(method, views, device)


def compute(method: Method, inputs: list[Any], outputs: Outputs, device: int, stream: Any) -> int | None:
    """Returns the number of entries rejected (0 unless there is a mask), or None if a value was refused."""
    import cupy

    views = tuple(View.of(array.dtype, array.shape, array.strides, array.data.ptr % 32 == 0) for array in inputs)
    pipeline, addresses = _pipeline(method, views, device), [array.data.ptr for array in inputs]
    flag = HostFlag.cleared(device)
    memory = Memory(pipeline.layout.size, "quantised rows and their products; pass the rows in blocks")
    scratch = memory.address
    cupy.cuda.runtime.memsetAsync(scratch, 0, _STATUS_BYTES, stream.ptr)
    for launch in pipeline.reader.launches(addresses, scratch, structs.Reporter(scratch, flag.address)):
        launch.queue()
    flag.writers_are_queued()
    pipeline.queue(addresses, outputs, scratch)
    if flag.wait(device):
        return None
    return 0 if outputs.mask is None else int(read_back(structs.Status(), scratch, stream).rejected)
