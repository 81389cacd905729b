"""Choosing among a kernel's plans: a saved winner if there is one, else by timing if asked to, else the default."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from cupymix._cuda import tuning_file
from cupymix._cuda.streams import is_capturing

Choice = TypeVar("Choice")  # a number, or a tuple of them
Decision = TypeVar("Decision")

ANY_CARD = "*"

_WARM_UPS, _TIMED_RUNS = 3, 10
_MOST_DECISIONS = 4096

# For the whole process, since PyTorch computes gradients on threads of its own.
_open_blocks: list[object] = []


@contextlib.contextmanager
def autotune() -> Iterator[None]:
    """Within a `with` block, calls time the plans of any problem that has no saved winner, and save the best.

    Later calls use it, in other processes too. Nothing is ever timed outside such a block.
    """
    _open_blocks.append(token := object())
    try:
        yield
    finally:
        _open_blocks.remove(token)


def is_tuning() -> bool:
    return bool(_open_blocks)


class Question(NamedTuple):
    card: str
    kernel: str
    key: tuple[int | str, ...]  # what the best plan depends on


@functools.cache
def _winners(path: Path) -> tuning_file.Winners:
    return tuning_file.load(path)


@functools.lru_cache(maxsize=16)
def _decisions(*settings: str | None) -> dict[Hashable, Any]:
    """The remembered decisions, for one state of the variables that name the file."""
    return {}


def remembered(key: Hashable, decide: Callable[[], Decision]) -> Decision:
    """What `decide` makes of some calls of `choose`, which take longer than a small kernel does. Tuning forgets it."""
    if is_tuning():
        try:
            return decide()
        finally:
            _decisions.cache_clear()
    chosen = os.environ.get("CUPYMIX_TUNING_FILE")
    decisions = _decisions(chosen, None if chosen else os.environ.get("CUPYMIX_CACHE_DIR"))
    if (decision := decisions.get(key)) is None:
        if len(decisions) >= _MOST_DECISIONS:
            decisions.clear()
        decision = decisions[key] = decide()
    return cast(Decision, decision)


def _as_saved(choice: Any) -> Any:
    return list(choice) if isinstance(choice, tuple) else choice


def mean_milliseconds(run: Callable[[], object]) -> float:
    """Times `run` on the current stream."""
    import cupy

    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    for number in range(_WARM_UPS + _TIMED_RUNS):
        if number == _WARM_UPS:
            start.record()
        run()
    end.record()
    end.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, end)) / _TIMED_RUNS


def _fastest(question: Question, tried: Sequence[Choice], run: Callable[[Choice], object]) -> Choice | None:
    times = {}
    if (cupy := sys.modules.get("cupy")) and is_capturing(cupy.cuda.get_current_stream()):
        return None  # Timing waits for the GPU.
    for choice in tried:
        with contextlib.suppress(MemoryError):
            times[choice] = mean_milliseconds(functools.partial(run, choice))
    if os.environ.get("CUPYMIX_TUNING_VERBOSE") == "1":
        shown = ", ".join(f"{_as_saved(choice)}: {time:.4f} ms" for choice, time in times.items())
        print(f"cupymix: {question.kernel} {question.key}: {shown}", file=sys.stderr)
    return min(times, key=times.__getitem__, default=None)


def choose(
    question: Question,
    valid: Sequence[Choice],
    default: Choice,
    run: Callable[[Choice], object],
    *,
    tried: Sequence[Choice] | None = None,
) -> Choice:
    """Returns the saved choice if it is `valid`, or else the default.

    Tuning times the default and the `tried` ones, or else all. `run` must be safe to repeat.
    """
    path, key = tuning_file.tuning_path(), ",".join(map(str, question.key))
    winners = _winners(path)
    for card in question.card, ANY_CARD:
        if (saved := winners.get(card, {}).get(question.kernel, {}).get(key)) is not None:
            for choice in valid:
                if _as_saved(choice) == saved:
                    return choice
    if not is_tuning() or len(choices := list(dict.fromkeys([default, *(valid if tried is None else tried)]))) == 1:
        return default
    if (best := _fastest(question, choices, run)) is None:
        return default
    winners.setdefault(question.card, {}).setdefault(question.kernel, {})[key] = _as_saved(best)
    if os.environ.get("CUPYMIX_TUNING_SAVE") != "0":
        tuning_file.save(path, question.card, question.kernel, key, _as_saved(best))
    return best
