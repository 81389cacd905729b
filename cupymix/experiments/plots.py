"""Plots of result rows: time against error, and each figure against each number that is swept."""

import math
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from cupymix._files import replacing
from cupymix._io.figures import plain_text
from cupymix._io.text import printable
from cupymix.experiments.entry import Entry
from cupymix.experiments.runner import Row
from cupymix.experiments.tasks import TASKS

_FIGURES = {
    "worst_error": "worst relative error",
    "wrong": "share of wrong answers",
    "recomputed": "share recomputed",
    "inertia": "inertia",
    "steps": "steps",
    "ari": "ARI against the exact labels",
    "ami": "AMI against the exact labels",
    "loss": "held-out loss",
    "milliseconds": "time (ms)",
}
_MARKERS = "osD^vP*X<>"
_MOST_PANELS, _LONGEST_NAME = 12, 70


def plot_names(entries: list[Entry]) -> dict[str | None, str]:
    """The files that may be written, by the key that each sweeps."""
    return {None: "time_against_error.png", **{key: f"against_{key}.png" for entry in entries for key in entry.swept}}


def write_plots(folder: Path, rows: list[Row]) -> None:
    """Raises ImportError without Matplotlib."""
    rows = [row for row in rows if row.skipped is None]
    with plain_text():
        for key, name in plot_names([entry for row in rows for entry in (row.case, row.method)]).items():
            if key is None and rows:
                _save(_time_against_error(rows), folder / name)
            elif key and any(_swept_number(row, key) is not None for row in rows):
                _save(_against_setting(rows, key), folder / name)


def _figures_of(rows: list[Row]) -> list[str]:
    """The first is an error."""
    reported = {figure for row in rows for figure in TASKS[row.experiment.task].figures}
    return [figure for figure in _FIGURES if figure in reported or figure == "milliseconds"]


def _swept_number(row: Row, key: str) -> float | None:
    value = next((entry.settings[key] for entry in (row.case, row.method) if key in entry.swept), None)
    return value if type(value) in (int, float) else None


def _shown(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


class _Sheet:
    """A grid of panels with one legend, in which each method keeps its colour and marker."""

    def __init__(self, height: int, width: int, rows: list[Row]) -> None:
        from matplotlib.figure import Figure

        self.figure = Figure(figsize=(max(4.6 * width, 8), 3.6 * height + 1.2), layout="constrained")
        self.panels = self.figure.subplots(height, width, squeeze=False)
        self.figure.suptitle(_shown(", ".join(dict.fromkeys(row.card for row in rows))))
        self._lines: dict[str, Any] = {}
        self._numbers: dict[str, int] = {}

    def draw(self, panel: Any, name: str, x: list[float], y: list[float], linestyle: str) -> None:
        number = self._numbers.setdefault(name, len(self._numbers))
        style = {"color": f"C{number % 10}", "marker": _MARKERS[(number + number // 10) % 10], "alpha": 0.8}
        self._lines.setdefault(name, panel.plot(x, y, linestyle=linestyle, **style)[0])

    def finish(self) -> Any:
        names = list(self._lines)[:20]
        lines = [self._lines[name] for name in names]
        self.figure.legend(lines, map(_shown, names), loc="outside lower center", ncols=2, frameon=False, fontsize=9)
        return self.figure


def _logarithmic(panel: Any, name: str) -> None:
    """A logarithmic axis that also has room for zero, labelled in plain text."""
    from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, NullFormatter

    values = [value for line in panel.lines for value in getattr(line, f"get_{name}data")() if math.isfinite(value)]
    sizes = [abs(value) for value in values if value]
    axis, set_scale = getattr(panel, f"{name}axis"), getattr(panel, f"set_{name}scale")
    if sizes and min(values) > 0:
        set_scale("log")
        if max(sizes) < 100 * min(sizes):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(sizes) > 3 * min(sizes) else range(1, 10)))
    elif sizes:
        least, greatest = math.floor(math.log10(min(sizes))), math.ceil(math.log10(max(sizes)))
        step = math.ceil((greatest - least + 1) / 5)
        set_scale("symlog", linthresh=10.0**least, linscale=step)
        ticks = [10.0**exponent for exponent in range(least, greatest + 1, step)]
        axis.set_major_locator(FixedLocator([0, *ticks, *(-tick for tick in ticks)]))
    panel.autoscale_view()
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
    panel.grid(visible=True, alpha=0.3)


def _time_against_error(rows: list[Row]) -> Any:
    cases = list(dict.fromkeys(row.case.title() for row in rows))[:_MOST_PANELS]
    width = min(len(cases), 3)
    sheet = _Sheet(math.ceil(len(cases) / width), width, rows)
    for panel, case in zip(sheet.panels.flat, cases, strict=False):
        its_rows = [row for row in rows if row.case.title() == case]
        error = _figures_of(its_rows)[0]
        for row in its_rows:
            sheet.draw(panel, row.method.title(), [getattr(row, error) or 0], [row.milliseconds or 0], "none")
        panel.set(xlabel=_FIGURES[error], ylabel=_FIGURES["milliseconds"])
        panel.set_title(_shown(case), fontsize=10)
        _logarithmic(panel, "x")
        _logarithmic(panel, "y")
    for panel in sheet.panels.flat[len(cases) :]:
        panel.remove()
    return sheet.finish()


def _against_setting(rows: list[Row], key: str) -> Any:
    """Each point is a median over seeds. A method that does not have the setting is a level line."""
    by_case: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_case[row.case.title(without=key)].append(row)
    cases = [case for case, its in by_case.items() if any(_swept_number(row, key) is not None for row in its)]
    figures = _figures_of(rows)
    sheet = _Sheet(len(cases[:_MOST_PANELS]), len(figures), rows)
    for panels, case in zip(sheet.panels, cases, strict=False):
        swept = [value for row in by_case[case] if (value := _swept_number(row, key)) is not None]
        for panel, figure in zip(panels, figures, strict=True):
            series: dict[str, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
            for row in by_case[case]:
                value = _swept_number(row, key)
                for x in [value] if value is not None else [min(swept), max(swept)]:
                    if (y := getattr(row, figure)) is not None:
                        series[row.method.title(without=key)][x].append(y)
            for name, points in series.items():
                sheet.draw(panel, name, sorted(points), [statistics.median(points[x]) for x in sorted(points)], "-")
            panel.set(xlabel=key, ylabel=_FIGURES[figure])
            _logarithmic(panel, "x")
            if figure in ("recomputed", "wrong", "ari", "ami"):
                panel.set_ylim(-0.04, 1.04)
            else:
                _logarithmic(panel, "y")
        panels[1].set_title(_shown(case), fontsize=10)
    return sheet.finish()


def _save(figure: Any, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110, metadata={"Software": None})
