"""Convolution through a neighbour table and its gradients, from any arrays to results of their kind."""

import contextlib
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.operand import Operand, take
from cupymix._arrays.placement import OnDevice, device_of, to_device
from cupymix.octree._chunks import USES_CUBLAS
from cupymix.octree._cloud import whole_number
from cupymix.octree._gemm import Gemm
from cupymix.octree._plan import MOST_SPLITS
from cupymix.octree._products import Products
from cupymix.octree._repeats import repeat_of
from cupymix.octree._structs import FORMATS, format_of
from cupymix.octree._table import NeighborTable


def _take_floats(name: str, value: Any, axes: int) -> Operand:
    operand = take(name, value)
    if format_of(operand.array.dtype) < 0:
        raise TypeError(f"{name} must hold {', '.join(FORMATS[:-1])} or float64, not {operand.array.dtype}; convert it")
    if operand.array.ndim != axes or not all(operand.array.shape[axes == 2 :]):
        meaning = {1: "(channels,)", 2: "(rows, channels)", 3: "(offsets, input channels, output channels)"}[axes]
        raise ValueError(f"{name} has shape {operand.array.shape}, but needs {meaning}, with at least one channel")
    return operand


def _require_shape(operand: Operand, wanted: tuple[int, ...]) -> None:
    if operand.array.shape != wanted:
        raise ValueError(
            f"{operand.name} has shape {operand.array.shape}, but the table and the others make it {wanted}"
        )


class Call:
    """The checked arguments of a convolution, or with `adjoint_rows` of its adjoint, which has so many output rows."""

    def __init__(
        self,
        data: Any,
        weights: Any,
        table: Any,
        *,
        bias: Any = None,
        grad: Any = None,
        adjoint_rows: int | None = None,
        allow_tf32: bool = False,
        split_k: int | None = None,
    ) -> None:
        given = {"data": (data, 2), "weights": (weights, 3), "bias": (bias, 1), "grad": (grad, 2)}
        self._operands = operands = {
            name: _take_floats(name, value, axes)
            for name, (value, axes) in given.items()
            if value is not None or name in ("data", "weights")
        }
        self._table = table = table if isinstance(table, NeighborTable) else NeighborTable(table)
        self._is_adjoint, self._dtype = adjoint_rows is not None, operands["data"].array.dtype.newbyteorder("=")
        channels, shape = operands["data"].array.shape[1], operands["weights"].array.shape
        self._out_shape = (table.shape[0], shape[2]) if adjoint_rows is None else (adjoint_rows, shape[1])
        _require_shape(
            operands["weights"], (table.shape[1], *((shape[1], channels) if self._is_adjoint else (channels, shape[2])))
        )
        for name, wanted in ("bias", self._out_shape[1:]), ("grad", self._out_shape):
            if name in operands:
                _require_shape(operands[name], wanted)
        splits = None if split_k is None else whole_number(split_k, "split_k", 1, MOST_SPLITS)

        self._all = [*operands.values(), table._like]
        self._device, self._like = device_of(self._all), results.leading_operand(self._all)
        self.recipe: Any = None  # of the result or the weights' gradient, if an implicit GEMM found it
        self._products = Products.of(table, self._is_adjoint, self._device, self._dtype, allow_tf32, splits)

    def _placed(self) -> contextlib.AbstractContextManager[Any]:
        if self._device is None:
            return np.errstate(all="ignore")
        return OnDevice(self._device, self._all, None if isinstance(self._products.engine, Gemm) else USES_CUBLAS)

    def _arrays(self) -> dict[str, Any]:
        if not self._is_adjoint:
            self._table._check_reach(len(self._operands["data"].array), "data")
        return {name: each.array if self._device is None else to_device(each) for name, each in self._operands.items()}

    def forward(self) -> Any:
        with self._placed():
            arrays = self._arrays()
            owner, out = results.empty_beside(self._out_shape, self._dtype, self._like)
            self.recipe = self._products.forward(arrays["data"], arrays["weights"], arrays.get("bias"), out)
        return results.hand_back(owner, self._like)

    def backward(self, wanted: tuple[bool, ...] = (True, True, True)) -> tuple[Any, ...]:
        """The gradients of the data, the weights and the bias; None for those that are not wanted."""
        owners: list[Any] = [None] * 3
        with self._placed():
            arrays = self._arrays()
            data, weights, grad = arrays["data"], arrays["weights"], arrays["grad"]
            weight_dtype = self._operands["weights"].array.dtype.newbyteorder("=")
            if wanted[0]:
                owners[0], out = results.empty_beside(data.shape, self._dtype, self._like)
                self._products.data_gradient(grad, weights, out)
            if wanted[1]:
                owners[1], out = results.empty_beside(weights.shape, weight_dtype, self._like)
                self.recipe = self._products.weight_gradient(grad, data, out)
            if wanted[2]:
                owners[2], out = results.empty_beside(grad.shape[1:], weight_dtype, self._like)
                self._products.bias_gradient(grad, out)
        return tuple(None if owner is None else results.hand_back(owner, self._like) for owner in owners)


def neighbor_conv(
    data: Any, weights: Any, table: Any, bias: Any = None, *, allow_tf32: bool = False, split_k: int | None = None
) -> Any:
    """out[n] = bias + the sum of data[table[n, v]] @ weights[v] over the offsets v whose entry is not -1.

    Args:
        data: Of shape (rows, input channels), in float16, bfloat16, float32 or float64. The result has its dtype.
        weights: Of shape (offsets, input channels, output channels). They and the bias are cast to the data's dtype.
        table: A `NeighborTable`; or an array of integers, which is then checked and ordered anew on each call.
        allow_tf32: Round float32 operands to 11 significant bits on a GPU, which takes a third of the products.
        split_k: Into how many parts a GPU cuts each sum. The default fills the card.

    Raises:
        IndexError: If an entry of the table is not a row of the data, or -1.
    """
    repeat = repeat_of(data, weights, table, bias, allow_tf32, split_k)
    if repeat and (out := repeat.run(data, weights, table, bias)) is not None:
        return out
    call = Call(data, weights, table, bias=bias, allow_tf32=allow_tf32, split_k=split_k)
    out = call.forward()
    if repeat:
        repeat.recipe = call.recipe
    return out


def neighbor_conv_backward(
    grad: Any, data: Any, weights: Any, table: Any, *, allow_tf32: bool = False, split_k: int | None = None
) -> tuple[Any, ...]:
    """The gradients of `neighbor_conv`'s data, weights and bias, from that of its result.

    The first has the data's dtype, and the others have the weights'.
    """
    if grad is None:
        raise TypeError("grad must be an array of the result's shape, not None")
    return Call(data, weights, table, grad=grad, allow_tf32=allow_tf32, split_k=split_k).backward()
