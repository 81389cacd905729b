"""Result rows as a table for the terminal."""

import itertools
from collections.abc import Callable

from cupymix._io.text import printable
from cupymix.experiments.runner import Row
from cupymix.experiments.tasks import TASKS


def _percent(share: float) -> str:
    return "<0.01%" if 0 < share < 1e-4 else f"{round(100 * share, 2):.3g}%"


_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "milliseconds": ("ms", "{:.3f}".format),
    "ratio": ("ratio", "{:.2f}x".format),
    "from_idle": ("from idle", "{:.3f}".format),
    "worst_error": ("worst error", "{:.1e}".format),
    "beyond_rtol": ("beyond rtol", _percent),
    "recomputed": ("recomputed", _percent),
    "kept": ("kept", _percent),
    "wrong": ("wrong", _percent),
    "inertia": ("inertia", "{:.6g}".format),
    "steps": ("steps", "{:.0f}".format),
    "ari": ("ARI", "{:.4f}".format),
    "ami": ("AMI", "{:.4f}".format),
    "loss": ("held-out loss", "{:.6g}".format),
    "megabytes": ("GPU MB", "{:.0f}".format),
    "torch_megabytes": ("PyTorch MB", "{:.0f}".format),
}


def _cells(row: Row, figures: list[str]) -> tuple[str, ...]:
    seed = f" seed={row.seed}" * (len(row.experiment.seeds) > 1)
    names = row.case.title() + seed, row.method.title()
    if row.skipped is not None:
        return *names, f"skipped: {row.skipped}"
    values = ((getattr(row, figure), _COLUMNS[figure][1]) for figure in figures)
    return *names, *("-" if value is None else show(value) for value, show in values), row.card


def format_table(rows: list[Row]) -> str:
    """A table for each run of rows of one task, since tasks have different figures."""
    runs = itertools.groupby(rows, lambda row: row.experiment.task)
    return "\n\n".join(_table(list(some), task) for task, some in runs)


def _table(rows: list[Row], task: str) -> str:
    figures = ["milliseconds", "ratio", "from_idle", *TASKS[task].figures]
    header = ("case", "method", *(_COLUMNS[figure][0] for figure in figures), "card")
    lines = [header, *(tuple(map(printable, _cells(row, figures))) for row in rows)]
    # A reason for skipping runs across the columns of figures, and does not widen them.
    widths = [
        max(len(line[column]) for line in lines if column < 2 or len(line) == len(header))
        for column in range(len(header))
    ]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if 2 <= column < len(header) - 1 else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=False))
        ).rstrip()
        for line in lines
    )
