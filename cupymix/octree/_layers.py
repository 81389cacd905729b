"""Convolution layers that need no PyTorch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cupymix._arrays.operand import take
from cupymix.octree._conv import Call
from cupymix.octree._padding import checked_tree, octree_depad, octree_pad
from cupymix.octree._tree import Octree
from cupymix.octree._windows import LayerRows, Window, check_features, initial_bound, layer_rows, weight_shape


class OctreeConv:
    """A convolution on an octree's nodes, called with (data, octree, depth). With stride 2 it ends at depth - 1.

    Args:
        kernel_size: The sizes of one of `Octree.neighbor_table`'s kernels. The last repeats.
        nempty: Features have a row for each non-empty node, instead of for every node.

    Attributes:
        weights, bias: NumPy arrays at first, of shapes (offsets, in_channels, out_channels) and (out_channels,); the
            bias is None without `use_bias`. Replace them by arrays on the GPU, or they are copied on every call.
    """

    _TRANSPOSED = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int] = (3,),
        stride: int = 1,
        nempty: bool = False,
        *,
        use_bias: bool = False,
        allow_tf32: bool = False,
        random_state: Any = None,
    ) -> None:
        self._window = Window.of(kernel_size, stride, nempty)
        shape = weight_shape(self._window, self._TRANSPOSED, in_channels, out_channels)
        self.in_channels, self.out_channels, self.allow_tf32 = in_channels, out_channels, allow_tf32
        bound = initial_bound(shape)
        self.weights: Any = np.random.default_rng(random_state).uniform(-bound, bound, shape).astype(np.float32)
        self.bias: Any = np.zeros(out_channels, np.float32) if use_bias else None

    def _rows(self, data: Any, octree: Octree, depth: int) -> LayerRows:
        layout = layer_rows(self._window, self._TRANSPOSED, checked_tree(octree), depth)
        check_features("data", take("data", data).array.shape, layout.in_rows, self.in_channels, self._window)
        return layout

    def _call(self, data: Any, octree: Octree, layout: LayerRows, **arrays: Any) -> Call:
        if self._TRANSPOSED and layout.padded_depth is not None:
            data = octree_depad(data, octree, layout.padded_depth)
        table, rows = octree._table(layout.table_depth, self._window), layout.out_rows if self._TRANSPOSED else None
        return Call(data, self.weights, table, adjoint_rows=rows, allow_tf32=self.allow_tf32, **arrays)

    def __call__(self, data: Any, octree: Octree, depth: int) -> Any:
        layout = self._rows(data, octree, depth)
        out = self._call(data, octree, layout, bias=self.bias).forward()
        return out if self._TRANSPOSED or layout.padded_depth is None else octree_pad(out, octree, layout.padded_depth)

    def backward(self, grad: Any, data: Any, octree: Octree, depth: int) -> tuple[Any, Any, Any]:
        """The gradients of the data, the weights and the bias, from that of the call's result."""
        layout = self._rows(data, octree, depth)
        if not self._TRANSPOSED and layout.padded_depth is not None:
            grad = octree_depad(grad, octree, layout.padded_depth)
        of_data, of_weights, of_bias = self._call(data, octree, layout, grad=grad).backward(
            (True, True, self.bias is not None)
        )
        if self._TRANSPOSED and layout.padded_depth is not None:
            of_data = octree_pad(of_data, octree, layout.padded_depth)
        return of_data, of_weights, of_bias


class OctreeDeconv(OctreeConv):
    """The adjoint of `OctreeConv`. Weights are (offsets, out_channels, in_channels). Stride 2 ends at depth + 1."""

    _TRANSPOSED = True
