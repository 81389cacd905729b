"""A kernel's three calls, from their arguments to a result in the caller's kind of array."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cupymix._arrays import results
from cupymix._arrays.frames import check_paired_frames
from cupymix._arrays.operand import Operand
from cupymix._arrays.placement import device_of, on_device_or_host
from cupymix._arrays.points import check_widths, real_dtype, take_real
from cupymix._cuda.budget import Budget
from cupymix.falkon._formulas import Formula
from cupymix.falkon._matrix import fill_matrix
from cupymix.falkon._products import Products, device_for_entries, open_products
from cupymix.falkon._row_map import RowMap
from cupymix.falkon._samples import Samples, common_real

MakeFormula = Callable[[Samples], Formula]


class _Call:
    def __init__(self, make_formula: MakeFormula, X: Any, Y: Any, max_gpu_mem: Any, **vectors: Any) -> None:
        self.x, self.budget = Samples.of("X", X), Budget.of(max_gpu_mem, None)
        self.y = self.x if Y is None or Y is X else Samples.of("Y", Y)
        check_widths(self.x.features, self.y.features)
        check_paired_frames(X, Y)
        self._vectors = {name: take_real(name, value) for name, value in vectors.items()}
        self.columns = self._columns()
        self.operands = [self.x.operand, self.y.operand, *self._vectors.values()]
        self.real = common_real(self.x.real, self.y.real, real_dtype(*self._vectors.values()).name)
        self.like = results.leading_operand(self.operands)
        self.device = device_of(self.operands)
        for samples in dict.fromkeys((self.x, self.y)):
            samples.check_finite(self.budget)
        self.formula = make_formula(self.y)
        if self.device is None:
            self.device = device_for_entries(self.x.count * self.y.count, self.budget)

    def _columns(self) -> tuple[int, ...]:
        """The result's shape after its first axis."""
        shapes = {name: operand.array.shape for name, operand in self._vectors.items()}
        for name, shape in shapes.items():
            points, count = ("Y", self.y.count) if name == "v" else ("X", self.x.count)
            if len(shape) not in (1, 2) or shape[0] != count:
                raise ValueError(
                    f"{name} has shape {shape}, but needs a row for each of the {count} points of {points}"
                )
        if len({shape[1:] for shape in shapes.values()}) > 1:
            raise ValueError(f"v has shape {shapes['v']} and w {shapes['w']}; give both the same columns")
        return next((shape[1:] for shape in shapes.values()), ())

    def vector(self, name: str) -> Any:
        """As a matrix, or None."""
        operand: Operand | None = self._vectors.get(name)
        if operand is None:
            return None
        array = operand.array.astype(self.real, copy=False) if operand.device is None else operand.array
        return array if array.ndim == 2 else array[:, None]

    def new_result(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        return results.empty_beside(shape, np.dtype(self.real), self.like)

    @contextlib.contextmanager
    def products(self) -> Iterator[Products]:
        targets = self.columns[0] if self.columns else 1
        with (
            on_device_or_host(self.device, self.operands),
            open_products(self.formula, self.x, self.y, self.real, targets, self.device, self.budget) as products,
        ):
            yield products


def matrix(make_formula: MakeFormula, X: Any, Y: Any, max_gpu_mem: Any) -> Any:
    call = _Call(make_formula, X, Y, max_gpu_mem)
    with on_device_or_host(call.device, call.operands):
        owner, out = call.new_result((call.x.count, call.y.count))
        fill_matrix(call.formula, call.x, call.y, out, call.device, call.budget)
    return results.hand_back(owner, call.like)


def mmv(make_formula: MakeFormula, X: Any, Y: Any, v: Any, max_gpu_mem: Any) -> Any:
    call = _Call(make_formula, X, Y, max_gpu_mem, v=v)
    with call.products() as products:
        owner, out = call.new_result((call.x.count, *call.columns))
        products.mmv(call.vector("v"), out if out.ndim == 2 else out[:, None])
    return results.hand_back(owner, call.like)


def dmmv(make_formula: MakeFormula, X: Any, Y: Any, v: Any, w: Any, max_gpu_mem: Any) -> Any:
    if not (given := {name: value for name, value in (("v", v), ("w", w)) if value is not None}):
        raise ValueError("dmmv needs v, w or both")
    call = _Call(make_formula, X, Y, max_gpu_mem, **given)
    with call.products() as products, np.errstate(over="ignore"):
        total = products.dmmv(call.vector("v"), RowMap(offsets=call.vector("w")))
        return results.copy_as_kind(total.reshape(call.y.count, *call.columns), call.like, call.real)
