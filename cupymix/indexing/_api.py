"""`gather` and the scatters.

With p a position in `index`, and q the same position with index[p] as its coordinate on axis `dim`, a gather
sets result[p] from input[q], and a scatter combines src[p] into result[q].
"""

from typing import Any

from cupymix._arrays.host_data import plain_scalar
from cupymix._arrays.tracking import is_tracked
from cupymix.indexing._calls import Mode, run_gather, run_scatter
from cupymix.indexing._rules import is_scalar

_SCATTER_MODES = {None: "assign", "add": "sum", "multiply": "prod"}
_REDUCTIONS = {**{name: name for name in ("sum", "prod", "mean", "amax", "amin")}, "max": "amax", "min": "amin"}


def _operation(reduce: Any, choices: dict[Any, str]) -> str:
    if not isinstance(reduce, str | None) or reduce not in choices:
        raise ValueError(f"reduce must be one of {', '.join(map(repr, choices))}, not {reduce!r}")
    return choices[reduce]


def _source(src: Any, value: Any) -> Any:
    if (src is None) == (value is None):
        raise TypeError("scatter needs either src, an array or a number, or value, a number")
    if getattr(value, "requires_grad", False):
        raise TypeError("value must be a number, and takes no gradient; expand it to the index's shape, as src")
    if value is not None and not is_scalar(number := plain_scalar(value)):
        raise TypeError(f"value must be a number, not a {type(value).__name__}; pass an array as src")
    return src if value is None else number


def _scatter(input: Any, dim: int, index: Any, src: Any, mode: Mode, *, in_place: bool) -> Any:
    if is_tracked(input, index, src):
        from cupymix.indexing import _operators

        return _operators.scatter(input, dim, index, src, mode, in_place=in_place)
    return run_scatter(input, dim, index, src, mode, in_place=in_place)


def gather(input: Any, dim: int, index: Any, out: Any = None, *, check_indices: bool = True) -> Any:
    """The values of `input` that `index` names along `dim`, in the index's shape.

    Args:
        index: int64 or int32, of the input's rank, and no longer than it on any other axis.
        out: An array of the index's shape and the input's dtype, to fill and return.
        check_indices: If False, a value out of range gathers zero instead of raising IndexError, and the
            call does not wait for the GPU.
    """
    if is_tracked(input, index):
        from cupymix.indexing import _operators

        return _operators.gather(input, dim, index, out, check_indices)
    return run_gather(input, dim, index, out, check_indices)


def scatter(
    input: Any,
    dim: int,
    index: Any,
    src: Any = None,
    reduce: str | None = None,
    *,
    value: Any = None,
    check_indices: bool = True,
    deterministic: bool = False,
) -> Any:
    """A copy of `input`, with the values of `src` put where `index` says along `dim`.

    Args:
        index: int64 or int32, of the input's rank; no longer than `src`, nor than the input on any other axis.
        src: An array of the input's dtype, or a number.
        reduce: None to replace the old value, or "add" or "multiply" to combine every contribution with it.
        value: A number, in place of `src`, as in PyTorch.
        check_indices: If False, a position whose value is out of range is ignored instead of raising
            IndexError, and the call does not wait for the GPU.
        deterministic: Gives the same bits on every run. Of several values for one place, the last along `dim` wins.
    """
    mode = Mode(_operation(reduce, _SCATTER_MODES), True, check_indices, deterministic)
    return _scatter(input, dim, index, _source(src, value), mode, in_place=False)


def scatter_(
    input: Any,
    dim: int,
    index: Any,
    src: Any = None,
    reduce: str | None = None,
    *,
    value: Any = None,
    check_indices: bool = True,
    deterministic: bool = False,
) -> Any:
    """`scatter` into `input` itself, which it returns. If it raises, nothing has been written."""
    mode = Mode(_operation(reduce, _SCATTER_MODES), True, check_indices, deterministic)
    return _scatter(input, dim, index, _source(src, value), mode, in_place=True)


def scatter_add(
    input: Any, dim: int, index: Any, src: Any, *, check_indices: bool = True, deterministic: bool = False
) -> Any:
    """`scatter` with reduce="add"."""
    return _scatter(input, dim, index, src, Mode("sum", True, check_indices, deterministic), in_place=False)


def scatter_add_(
    input: Any, dim: int, index: Any, src: Any, *, check_indices: bool = True, deterministic: bool = False
) -> Any:
    """`scatter_` with reduce="add"."""
    return _scatter(input, dim, index, src, Mode("sum", True, check_indices, deterministic), in_place=True)


def scatter_reduce(
    input: Any,
    dim: int,
    index: Any,
    src: Any,
    reduce: str,
    include_self: bool = True,
    *,
    check_indices: bool = True,
    deterministic: bool = False,
) -> Any:
    """A copy of `input` in which each place that `index` names becomes the reduction of its values from `src`.

    Args:
        reduce: "sum", "prod", "mean", "amax" or "amin".
        include_self: Whether a place's old value joins the reduction. Places that are not named keep theirs.

    The other arguments are as in `scatter`.
    """
    mode = Mode(_operation(reduce, _REDUCTIONS), bool(include_self), check_indices, deterministic)
    return _scatter(input, dim, index, src, mode, in_place=False)


def scatter_reduce_(
    input: Any,
    dim: int,
    index: Any,
    src: Any,
    reduce: str,
    include_self: bool = True,
    *,
    check_indices: bool = True,
    deterministic: bool = False,
) -> Any:
    """`scatter_reduce` into `input` itself, which it returns. If it raises, nothing has been written."""
    mode = Mode(_operation(reduce, _REDUCTIONS), bool(include_self), check_indices, deterministic)
    return _scatter(input, dim, index, src, mode, in_place=True)
