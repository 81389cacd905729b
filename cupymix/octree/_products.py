"""Which products make a convolution or its adjoint, and their gradients. Arguments are checked, and on one device."""

from typing import Any, NamedTuple

import numpy as np

from cupymix.octree._chunks import Chunks
from cupymix.octree._gemm import Gemm
from cupymix.octree._plan import MOST_OFFSETS
from cupymix.octree._recipes import ConvolutionRecipe, GradientRecipe
from cupymix.octree._structs import format_of
from cupymix.octree._table import NeighborTable


class Products(NamedTuple):
    """Each method fills its last argument, and some return their recipe. A GPU must be the current one."""

    engine: Gemm | Chunks
    table: NeighborTable
    is_adjoint: bool

    @classmethod
    def of(
        cls,
        table: NeighborTable,
        is_adjoint: bool,
        device: int | None,
        dtype: np.dtype[Any],
        allow_tf32: bool,
        splits: int | None = None,
    ) -> "Products":
        if device is not None and dtype.itemsize < 8 and table.shape[1] <= MOST_OFFSETS:
            return cls(Gemm(device, format_of(dtype), bool(allow_tf32), splits), table, is_adjoint)
        return cls(Chunks(device, dtype), table, is_adjoint)

    def _gather(
        self, product: str, table: NeighborTable, rows: Any, weights: Any, bias: Any, out: Any
    ) -> ConvolutionRecipe | None:
        if len(rows) and len(out):
            return self.engine.convolve(product, rows, weights, table, bias, out)
        if len(out):
            out[...] = 0 if bias is None else bias
        return None

    def _spread(self, rows: Any, weights: Any, bias: Any, out: Any) -> ConvolutionRecipe | None:
        """The adjoint, as a convolution through the inverse table where there is one."""
        table, device, turned = self.table, self.engine.device, weights.swapaxes(1, 2)
        if table._is_own_inverse(len(out)):
            return self._gather("data_gradient", table, rows, turned[::-1], bias, out)
        if inverse := table._inverse(len(out), device):
            return self._gather("data_gradient", inverse, rows, turned, bias, out)
        # Only a user's table gets here, and only for a gradient.
        Chunks(device, out.dtype).scatter(rows, weights, table, out)
        return None

    def forward(self, data: Any, weights: Any, bias: Any, out: Any) -> ConvolutionRecipe | None:
        if self.is_adjoint:
            return self._spread(data, weights, bias, out)
        return self._gather("forward", self.table, data, weights, bias, out)

    def data_gradient(self, grad: Any, weights: Any, out: Any) -> None:
        if self.is_adjoint:
            self._gather("forward", self.table, grad, weights, None, out)
        else:
            self._spread(grad, weights, None, out)

    def weight_gradient(self, grad: Any, data: Any, out: Any) -> GradientRecipe | None:
        if len(data) and len(grad):
            return self.engine.weight_gradient(*((grad, data) if self.is_adjoint else (data, grad)), self.table, out)
        out[...] = 0
        return None

    def bias_gradient(self, grad: Any, out: Any) -> None:
        if len(grad):
            self.engine.bias_gradient(grad, out)
        else:
            out[...] = 0
