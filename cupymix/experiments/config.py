"""The schema of experiment files. A whole file is checked here, before any work."""

import itertools
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cupymix._arrays.placement import DEVICE_NAMES
from cupymix.experiments import data
from cupymix.experiments.entry import Entry
from cupymix.experiments.nodes import Node, Parser, read_documents, whole_number
from cupymix.experiments.tasks import TASKS, Task

MAX_ROWS, MAX_VALUES = 10_000, 2**22

_KEYS = ("version", "task", "device", "seed", "data", "methods", "baseline", "repeats", "output")


@dataclass(frozen=True)
class Experiment:
    task: str
    device: str
    seeds: list[int]
    cases: list[Entry]
    methods: list[Entry]
    baseline: Entry | None
    repeats: int
    output: Path | None

    @property
    def rows(self) -> int:
        return len(self.seeds) * len(self.cases) * len(self.methods)

    @property
    def values(self) -> int:
        """In the settings of all its rows, which the results repeat."""
        cases, methods = (sum(entry.size for entry in entries) for entries in (self.cases, self.methods))
        return len(self.seeds) * (cases * len(self.methods) + methods * len(self.cases))


def load_experiments(path: Path) -> list[Experiment]:
    """One experiment for each of the file's documents."""
    experiments: list[Experiment] = []
    rows = values = 0
    for document in read_documents(path):
        experiments.append(_experiment(document))
        _check_size(document, rows := rows + experiments[-1].rows)
        if (values := values + experiments[-1].values) > MAX_VALUES:
            document.fail(f"the sweeps repeat more than {MAX_VALUES} values and letters; shorten the lists or labels")
    _check_files([case for experiment in experiments for case in experiment.cases])
    return experiments


def _check_files(cases: list[Entry]) -> None:
    """Once for each way of reading each."""
    wanted = (case for case in cases if case.file and (case.file.exists() or not case.settings.get("optional")))
    for case in {data.way_of_reading(case): case for case in wanted}.values():
        try:
            data.check_file(case)
        except ValueError as error:
            assert case.file_node
            case.file_node.fail(str(error))


def _check_size(node: Node, rows: int) -> None:
    if rows > MAX_ROWS:
        node.fail(f"the sweeps make more than {MAX_ROWS} result rows; shorten the lists")


def _experiment(document: Node) -> Experiment:
    keys = document.mapping("an experiment", _KEYS)
    if "version" in keys and (version := keys["version"].text("version")) != "1":
        keys["version"].fail(f"this cupymix reads version 1, not {version}; a newer file needs a newer cupymix")
    for required in ("version", "task", "data", "methods"):
        if required not in keys:
            document.fail(f"the key {required!r} is missing; configs/quickstart.yaml is an example")
    task_name = keys["task"].choice("task", TASKS)
    task = TASKS[task_name]
    cases: list[Entry] = []
    for node in keys["data"].items("data"):
        cases += _cases(node, task)
        _check_size(node, len(cases))
    methods: list[Entry] = []
    for node in keys["methods"].items("methods"):
        if "name" not in node.mapping("a method"):
            options = dict.fromkeys(key for method in task.methods.values() for key in method.options)
            node.mapping("a method", ["name", "label", *options])  # so that a misspelt "name" is named
        name = _required(node, "a method", "name").choice("method", task.methods)
        methods += _entries(node, name, "name", task.methods[name].options)
        _check_size(node, len(methods))
    return Experiment(
        task=task_name,
        device=keys["device"].choice("device", DEVICE_NAMES) if "device" in keys else "auto",
        seeds=_values(keys["seed"], "seed", whole_number(0, 2**53 - 1)) if "seed" in keys else [0],
        cases=cases,
        methods=methods,
        baseline=_baseline(keys["baseline"], methods) if "baseline" in keys else None,
        repeats=keys["repeats"].whole("repeats", 1, 10_000) if "repeats" in keys else 5,
        output=_path(keys["output"], "output") if "output" in keys and not keys["output"].is_null else None,
    )


def _required(node: Node, what: str, key: str) -> Node:
    keys = node.mapping(what)
    if key not in keys:
        node.fail(f"{what} needs the key {key!r}, and has only {', '.join(map(repr, keys)) or 'braces'}")
    return keys[key]


def _path(node: Node, what: str) -> Path:
    text = node.text(what)
    if "\0" in text:
        node.fail(f"{what} is not a path")
    return node.path.parent / os.path.expandvars(os.path.expanduser(text))


def _values(node: Node, key: str, parser: Parser) -> list[Any]:
    """A list sweeps, and {value: ...} passes one thing whole."""

    def parse(item: Node) -> Any:
        if item.is_mapping:
            item.mapping(key, ["value"])
            return parser(_required(item, key, "value"), key)
        return parser(item, key)

    return [parse(item) for item in node.items(key)] if node.is_list else [parse(node)]


def _entries(node: Node, name: str, naming_key: str, options: Mapping[str, Parser]) -> list[Entry]:
    keys = node.mapping(name, [naming_key, "label", *options])
    label = keys["label"].text("label") if "label" in keys else None
    values = {key: _values(keys[key], key, options[key]) for key in keys if key in options}
    _check_size(node, math.prod(map(len, values.values())))
    swept = tuple(key for key in values if len(values[key]) > 1)
    return [
        Entry(name, label, dict(zip(values, chosen, strict=True)), swept)
        for chosen in itertools.product(*values.values())
    ]


def _case_options(source_options: Mapping[str, Parser], task: Task) -> dict[str, Parser]:
    options = {key: parser for key, parser in source_options.items() if task.takes_y or key not in ("y", "y_rows")}
    return {**options, **task.case_options}


def _cases(node: Node, task: Task) -> list[Entry]:
    cases = _cases_of_source(node, task)
    for key in task.case_options:
        _required(node, "in this task a data entry", key)
    return cases


def _cases_of_source(node: Node, task: Task) -> list[Entry]:
    keys = node.mapping("a data entry")
    if "file" not in keys or not task.file_source:
        if "name" not in keys:
            sources = [*task.sources.values(), *filter(None, [task.file_source])]
            known = [*["file"] * bool(task.file_source), *(key for source in sources for key in source.options)]
            node.mapping("a data entry", list(dict.fromkeys(["name", "label", *known, *task.case_options])))
        name = _required(node, "a data entry without a file", "name").choice("data set", task.sources)
        source = task.sources[name]
        cases = _entries(node, name, "name", _case_options(source.options, task))
        for key in source.required:
            _required(node, name, key)
        return cases

    cases, options = [], _case_options(task.file_source.options, task)
    for key in task.file_source.required:
        _required(node, "in this task a data entry", key)
    entries = _entries(node, "a data entry", "file", options)
    for file in keys["file"].items("file") if keys["file"].is_list else [keys["file"]]:
        cases += [entry.with_file(_path(file, "file"), file) for entry in entries]
        _check_size(node, len(cases))
    return cases


def _baseline(node: Node, methods: list[Entry]) -> Entry:
    wanted = node.choice(
        "baseline", dict.fromkeys(text for entry in methods for text in (entry.label, entry.name) if text)
    )
    matches = [entry for entry in methods if entry.label == wanted] or [e for e in methods if e.name == wanted]
    if len(matches) > 1:
        node.fail(f"the baseline {wanted!r} is swept or listed twice; give one unswept method a label, and name that")
    return matches[0]
