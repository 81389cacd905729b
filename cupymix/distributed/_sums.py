"""Sums over chunks whose bits do not depend on how the terms are grouped.

So each worker can add its own chunks' terms before any travel, and where a chunk lies changes nothing. A term is cut
into digits at fixed binary places. An entry keeps the sums of the digits at its three highest places, with no carries.
Those sums are exact, and hold all 53 bits of the largest term.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays.library import module_of
from cupymix.distributed import _tasks
from cupymix.distributed._chunks import Chunks

_DIGIT_BITS, _PLACES = 32, 3
_BASE = 2.0**_DIGIT_BITS
_BEYOND = 40  # the places of float64, in both directions

MOST_TERMS = 2 ** (52 - _DIGIT_BITS)  # with a bit to spare for the carry


class Total(NamedTuple):
    top: Any  # for each entry, the place that all its terms are below
    digits: Any  # their sums, in float64, with the highest place first

    def value(self) -> Any:
        xp, (high, middle, low) = module_of(self.top), self.digits
        with np.errstate(all="ignore"):
            # Carry first, or the rounding of the lower places could be large beside a sum that cancels.
            carry = xp.rint(low / _BASE)
            middle, low = middle + carry, low - carry * _BASE
            carry = xp.rint(middle / _BASE)
            rounded = (high + carry) + ((middle - carry * _BASE) + low / _BASE) / _BASE
            return xp.ldexp(rounded, _DIGIT_BITS * (self.top.astype(np.int32) - 1))


def _top(xp: Any, term: Any) -> Any:
    place = -(-xp.frexp(term)[1] // _DIGIT_BITS)
    return xp.where(xp.isfinite(term), xp.where(term == 0, -_BEYOND, place), _BEYOND).astype(np.int8)


def add(parts: list[Any]) -> Total:
    """Of float64 arrays and totals. An entry with a term that is not finite comes to NaN."""
    xp = module_of(*(part.top if isinstance(part, Total) else part for part in parts))
    terms = [xp.asarray(part) for part in parts if not isinstance(part, Total)]
    totals = [Total(*map(xp.asarray, part)) for part in parts if isinstance(part, Total)]
    top = reduce(xp.maximum, [_top(xp, term) for term in terms] + [total.top for total in totals])
    digits = xp.zeros((_PLACES, *top.shape))
    with np.errstate(all="ignore"):
        for term in terms:
            rest = xp.ldexp(term, _DIGIT_BITS * (1 - top.astype(np.int32)))
            for place in range(_PLACES):
                digit = xp.trunc(rest)
                digits[place] += digit
                rest = (rest - digit) * _BASE
        for total in totals:
            for drop in range(_PLACES):
                digits[drop:] += xp.where(top - total.top == drop, total.digits[: _PLACES - drop], 0)
    return Total(top, digits)


def _finished(finish: Callable[..., Any], parts: list[Any], *extra: Any) -> Any:
    return finish(add(parts).value(), *extra)


def _total(term: Callable[..., Any], columns: Sequence[list[Any]]) -> Total:
    return add(list(map(term, *columns)))


def _sum_at_once(term: Callable[..., Any], finish: Callable[..., Any], columns: Any, *extra: Any) -> Any:
    return _finished(finish, list(map(term, *columns)), *extra)


def start_sum(
    chunks: Chunks,
    term: Callable[..., Any],
    columns: Sequence[Any],
    finish: Callable[..., Any] = _tasks.share,
    *extra: Any,
) -> _tasks.Handle:
    """finish(the sum of each chunk's term(*its columns), *extra). One total leaves a worker, whatever its chunks."""
    if len(chunks.homes) > MOST_TERMS:
        raise ValueError(f"X has {len(chunks.homes)} chunks, and the most is {MOST_TERMS}; make them larger")
    if max(map(len, _tasks.by_home(chunks.homes).values())) > chunks.in_task:
        term, columns = _tasks.share, [_tasks.start_each(term, chunks.homes, *columns)]
    homes, runs = _tasks.in_runs(MOST_TERMS, chunks.homes, *columns)
    of_homes = [list(its_columns) for its_columns in zip(*runs, strict=True)]
    if len(homes) == 1:
        return _tasks.start(partial(_sum_at_once, term, finish), homes[0], of_homes[0], *extra)
    totals = _tasks.start_each(partial(_total, term), homes, of_homes)
    return _tasks.reduce_in_tree(add, partial(_finished, finish), totals, homes, *extra)
