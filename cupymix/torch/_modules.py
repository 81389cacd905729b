"""The two layers."""

from collections.abc import Sequence
from typing import Any

import torch

from cupymix.octree._windows import Window, check_features, initial_bound, reach_of, weight_shape
from cupymix.torch._function import Convolve
from cupymix.torch._products import Options
from cupymix.torch._trees import check_tree, non_empty_rows, table_of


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
        window = Window(self.kernel, self.stride, self.nempty)
        reach = reach_of(window, self._TRANSPOSED, octree, depth)
        check_features("data", data.shape, reach.in_rows, self.in_channels, window)
        table = table_of(octree, reach.table_depth, window)
        if data.device != self.weights.device or (table._like.device is not None and not data.is_cuda):
            raise ValueError(f"data is on {data.device}, but the layer or the octree is not; move them to one device")
        if torch.is_autocast_enabled(data.device.type) and data.dtype != torch.float64:
            data = data.to(torch.get_autocast_dtype(data.device.type))
        kept = None if reach.padded_depth is None else non_empty_rows(octree, reach.padded_depth, data.device)
        if self._TRANSPOSED and kept is not None:
            data = data.index_select(0, kept)
        rows = reach.out_rows if self._TRANSPOSED else None
        out = Convolve.apply(data, self.weights, self.bias, Options(table, rows, self.allow_tf32))
        if self._TRANSPOSED or kept is None:
            return out
        return out.new_zeros(int(octree.nnum[reach.padded_depth]), self.out_channels).index_copy_(0, kept, out)

    def extra_repr(self) -> str:
        names = "in_channels", "out_channels", "kernel_size", "stride", "nempty", "use_bias", "allow_tf32"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class OctreeDeconv(OctreeConv):
    """`cupymix.octree.OctreeDeconv` as a module."""

    _TRANSPOSED = True
