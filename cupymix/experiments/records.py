"""Results as CSV and JSON files."""

import csv
import json
import math
import platform
import sys
from pathlib import Path
from typing import Any

from cupymix._files import replacing
from cupymix._io.text import spreadsheet_text
from cupymix.experiments.config import Experiment
from cupymix.experiments.entry import Entry, show
from cupymix.experiments.runner import Row
from cupymix.experiments.tasks import TASKS

# How each file begins, which tells an earlier run's from a user's own of that name.
STARTS = {"results.csv": b"case,method,seed,", "results.json": b'{\n "version": 1,\n "complete"'}

_LIBRARIES = ("cupymix", "numpy", "scipy", "sklearn", "cupy", "torch")
_TIMES = ("milliseconds", "ratio", "from_idle")


def _entry(entry: Entry) -> dict[str, Any]:
    return {
        "name": entry.name,
        "label": entry.label,
        **({"file": str(entry.file)} if entry.file else {}),
        **entry.settings,
    }


def _settings(experiment: Experiment) -> dict[str, Any]:
    return {
        "task": experiment.task,
        "device": experiment.device,
        "seed": experiment.seeds,
        "data": [_entry(case) for case in experiment.cases],
        "methods": [_entry(method) for method in experiment.methods],
        "baseline": experiment.baseline and experiment.baseline.title(),
        "repeats": experiment.repeats,
    }


def _summary(row: Row) -> dict[str, Any]:
    names = {"case": row.case.title(), "method": row.method.title()}
    figures = {name: getattr(row, name) for name in (*_TIMES, *TASKS[row.experiment.task].figures, "checked_rows")}
    return {**names, "seed": row.seed, "device": row.device, "card": row.card, **figures, "skipped": row.skipped}


def _versions() -> dict[str, str]:
    versions = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if sys.modules.get(name)}
    return {"python": platform.python_version(), **versions}


def write_json(path: Path, experiments: list[Experiment], rows: list[Row]) -> None:
    def record(row: Row) -> dict[str, Any]:
        # JSON has no infinity.
        summary = {key: "inf" if value == math.inf else value for key, value in _summary(row).items()}
        return {
            **summary,
            "times": [timing.milliseconds for timing in row.times],
            "data": _entry(row.case),
            "settings": _entry(row.method),
        }

    document = {
        "version": 1,
        "complete": len(rows) == sum(experiment.rows for experiment in experiments),
        "versions": _versions(),
        "experiments": [_settings(experiment) for experiment in experiments],
        "rows": [record(row) for row in rows],
    }
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def write_csv(path: Path, rows: list[Row]) -> None:
    def cell(value: Any) -> Any:
        return spreadsheet_text(value) if isinstance(value, str) else show(value) if isinstance(value, tuple) else value

    records = [
        _summary(row)
        | {f"data.{key}": value for key, value in row.case.settings.items()}
        | {f"method.{key}": value for key, value in row.method.settings.items()}
        for row in rows
    ]
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for record in records for key in record))
        writer.writeheader()
        writer.writerows({key: cell(value) for key, value in record.items()} for record in records)
