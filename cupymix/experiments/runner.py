"""Runs an experiment: for each case, checks every method and then times them in turn."""

import contextlib
import dis
import statistics
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cupymix._arrays.placement import device_for_host_data, use_device
from cupymix._search.choice import watching_cells
from cupymix.experiments.config import Experiment
from cupymix.experiments.entry import Entry, Skipped
from cupymix.experiments.method import Bound
from cupymix.experiments.tasks import TASKS, Judge
from cupymix.experiments.timing import GpuClock, HostClock, Timing


@dataclass
class Row:
    experiment: Experiment
    case: Entry
    method: Entry
    seed: int
    device: str
    card: str
    skipped: str | None = None
    times: list[Timing] = field(default_factory=list)
    ratio: float | None = None  # the baseline's time over this one
    worst_error: float | None = None
    beyond_rtol: float | None = None
    recomputed: float | None = None
    kept: float | None = None
    wrong: float | None = None
    inertia: float | None = None
    steps: float | None = None
    ari: float | None = None
    ami: float | None = None
    loss: float | None = None
    megabytes: float | None = None
    torch_megabytes: float | None = None
    checked_rows: int | None = None

    @property
    def milliseconds(self) -> float | None:
        return statistics.median(timing.milliseconds for timing in self.times) if self.times else None

    @property
    def from_idle(self) -> float | None:
        times = [timing.from_idle for timing in self.times if timing.from_idle is not None]
        return statistics.median(times) if times else None


class Failure(Exception):
    """An error that no setting explains: a fault in the code that a row ran."""


def _is_refusal(error: Exception) -> bool:
    """Whether it tells of an invalid combination, a missing library or a result that does not fit."""
    if isinstance(error, Skipped | ImportError | MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    # A ValueError counts if a check raised it. One that comes out of NumPy's or Python's own code is a slip.
    innermost = error.__traceback__
    while innermost and innermost.tb_next:
        innermost = innermost.tb_next
    is_raised = innermost and dis.opname[innermost.tb_frame.f_code.co_code[innermost.tb_lasti]] == "RAISE_VARARGS"
    return isinstance(error, ValueError) and bool(is_raised)


@contextlib.contextmanager
def _skipping(rows: list[Row], what: str) -> Iterator[None]:
    """A refusal in the block marks the rows as skipped. Any other error is a `Failure`."""
    try:
        yield
    except Exception as error:
        if not _is_refusal(error):
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise Failure(f"{what} failed with {error!r}, at line {place.lineno} of {place.filename}") from error
        for row in rows:
            row.skipped = str(error)


def uses_gpu(experiment: Experiment) -> bool:
    """Never chosen by size. "auto" defers to CUPYMIX_DEVICE, and then takes any usable GPU."""
    if experiment.device == "auto":
        return device_for_host_data(repays_copy=True) is not None
    with use_device(experiment.device):
        return device_for_host_data(repays_copy=True) is not None


class Runner:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._on_gpu = experiment, uses_gpu(experiment)
        self._task, self._host_clock = TASKS[experiment.task], HostClock()
        self._clock = GpuClock() if self._on_gpu else self._host_clock

    def cases(self) -> Iterator[list[Row]]:
        """The finished rows of each case in turn."""
        for case in self._experiment.cases:
            for seed in self._experiment.seeds:
                with use_device(self._clock.device):
                    rows = self._run(case, seed)
                self._clock.release_memory()
                yield rows

    def _run(self, case: Entry, seed: int) -> list[Row]:
        experiment, clock = self._experiment, self._clock
        rows = [Row(experiment, case, method, seed, clock.device, clock.card) for method in experiment.methods]
        with _skipping(rows, case.title()):
            points = self._task.make_case(case, seed)
        if rows[0].skipped is not None:
            return rows

        judge = self._task.judge(points, seed)
        runnable = []
        for row in rows:
            with _skipping([row], f"{row.method.title()} on {case.title()}"):
                runnable.append((row, self._check(row, points, judge)))
        self._time(runnable)

        baseline = next((row.milliseconds for row in rows if row.method is experiment.baseline), None)
        for row in rows:
            row.ratio = baseline / row.milliseconds if baseline and row.milliseconds else None
        return rows

    def _check(self, row: Row, points: Any, judge: Judge) -> Bound:
        task = self._task
        shared = {key: row.case.settings[key] for key in task.case_options}
        shared |= {"seed": row.seed} if task.takes_seed else {}
        bound = task.methods[row.method.name].bind(points, self._on_gpu, **shared, **row.method.settings)
        if bound.on_host:
            row.device, row.card = self._host_clock.device, self._host_clock.card
        if "kept" in task.figures and self._on_gpu and not bound.on_host:
            with bound.context(), watching_cells() as shares:
                bound.call()
            row.kept = statistics.mean(shares) if shares else None
        if not bound.is_judged:
            return bound
        with bound.context():
            vars(row).update(judge.figures(bound) | bound.own_figures(), checked_rows=len(judge.rows))
            if "megabytes" in task.figures and isinstance(self._clock, GpuClock) and not bound.on_host:
                row.megabytes = self._clock.pool_megabytes(bound.call) or None
        return bound

    def _time(self, runnable: list[tuple[Row, Bound]]) -> None:
        # Methods take turns, so that all meet the same clocks and temperature. The first round warms up.
        for round_number in range(1 + self._experiment.repeats):
            for row, bound in runnable:
                with bound.context():
                    elapsed = (self._host_clock if bound.on_host else self._clock).time(bound.call)
                if round_number:
                    row.times.append(elapsed)
