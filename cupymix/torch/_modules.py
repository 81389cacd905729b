"""The two layers."""

from collections.abc import Sequence
from typing import Any

import torch

from cupymix._arrays.tracking import is_traced
from cupymix._operators.operator import uncompiled
from cupymix.octree import Octree
from cupymix.octree._windows import LayerRows, Window, check_features, initial_bound, layer_rows, weight_shape
from cupymix.torch._function import Convolve
from cupymix.torch._layer_operators import InOperators
from cupymix.torch._products import Options
from cupymix.torch._trees import check_device, check_tree, non_empty_rows, table_of


class _AtOnce:
    """A layer's steps on either kind of octree. It skips PyTorch's dispatch, which outlasts a small layer's kernels."""

    def __init__(self, octree: Any) -> None:
        self.counts = self._octree = octree

    def non_empty_rows(self, depth: int, beside: Any) -> Any:
        return non_empty_rows(self._octree, depth, beside.device)

    def convolve(
        self, data: Any, weights: Any, bias: Any, window: Window, layout: LayerRows, transposed: bool, allow_tf32: bool
    ) -> Any:
        check_device(data, table := table_of(self._octree, layout.table_depth, window))
        return Convolve.apply(data, weights, bias, Options(table, layout.out_rows if transposed else None, allow_tf32))


class OctreeConv(torch.nn.Module):  # type: ignore[misc]
    """`cupymix.octree.OctreeConv` as a module, with ocnn's parameters. The octree may be ours or ocnn's."""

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
    ) -> None:
        super().__init__()
        self.kernel, self.stride, self.nempty = window = Window.of(kernel_size, stride, nempty)
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, list(map(int, self.kernel))
        self.use_bias, self.allow_tf32 = use_bias, allow_tf32
        self.weights = torch.nn.Parameter(
            torch.empty(weight_shape(window, self._TRANSPOSED, in_channels, out_channels))
        )
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if use_bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = initial_bound(self.weights.shape)
        torch.nn.init.uniform_(self.weights, -bound, bound)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(self, data: Any, octree: Any, depth: int) -> Any:
        check_tree(octree)
        if not is_traced(torch):
            return self._through(_AtOnce(octree), data, depth)
        if isinstance(octree, Octree):
            return self._through(InOperators(octree._handle), data, depth)
        return uncompiled(self._through, _AtOnce(octree), data, depth)

    def _through(self, tree: Any, data: Any, depth: int) -> Any:
        """`tree` is an `_AtOnce` or an `InOperators`."""
        window = Window(self.kernel, self.stride, self.nempty)
        layout = layer_rows(window, self._TRANSPOSED, tree.counts, depth)
        check_features("data", data.shape, layout.in_rows, self.in_channels, window)
        if data.device != self.weights.device:
            raise ValueError(
                f"data is on {data.device}, but the layer is on {self.weights.device}; move them to one device"
            )
        if torch.is_autocast_enabled(data.device.type) and data.dtype != torch.float64:
            data = data.to(torch.get_autocast_dtype(data.device.type))
        kept = None if layout.padded_depth is None else tree.non_empty_rows(layout.padded_depth, data)
        if self._TRANSPOSED and kept is not None:
            data = data.index_select(0, kept)
        out = tree.convolve(data, self.weights, self.bias, window, layout, self._TRANSPOSED, self.allow_tf32)
        if self._TRANSPOSED or kept is None:
            return out
        return out.new_zeros(int(tree.counts.nnum[layout.padded_depth]), self.out_channels).index_copy_(0, kept, out)

    def extra_repr(self) -> str:
        names = "in_channels", "out_channels", "kernel_size", "stride", "nempty", "use_bias", "allow_tf32"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class OctreeDeconv(OctreeConv):
    """`cupymix.octree.OctreeDeconv` as a module."""

    _TRANSPOSED = True
