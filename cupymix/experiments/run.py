"""A whole experiment file, from loading it to printing and saving its results."""

import os
import sys
from pathlib import Path

from tqdm import tqdm

from cupymix._io.outputs import check_output
from cupymix.experiments import records
from cupymix.experiments.config import Experiment, load_experiments
from cupymix.experiments.nodes import ConfigError
from cupymix.experiments.plots import plot_names, write_plots
from cupymix.experiments.runner import Row, Runner, uses_gpu
from cupymix.experiments.table import format_table


def run_file(path: Path) -> None:
    experiments = load_experiments(path)
    for experiment in experiments:
        _check_machine(path, experiment)
    _check_outputs(path, experiments)
    rows: list[Row] = []
    try:
        # disable=None shows the bar only on a terminal.
        with tqdm(
            total=sum(experiment.rows for experiment in experiments), unit="row", leave=False, disable=None
        ) as bar:
            for experiment in experiments:
                for finished in Runner(experiment).cases():
                    rows += finished
                    bar.update(len(finished))
                    if experiment.output:
                        _save(experiment.output, experiments, rows)
    finally:
        if rows:
            print(format_table(rows), flush=True)
            _plot(rows)


def _check_machine(path: Path, experiment: Experiment) -> None:
    try:
        uses_gpu(experiment)
    except RuntimeError as error:
        raise ConfigError(f"{path}: {error}") from error
    if folder := experiment.output:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"{path}: cannot make the output folder {folder}: {error.strerror}") from error
        if not os.access(folder, os.W_OK):
            raise ConfigError(f"{path}: cannot write in the output folder {folder}")


def _check_outputs(path: Path, experiments: list[Experiment]) -> None:
    inputs = {path, *(case.file for experiment in experiments for case in experiment.cases if case.file)}
    for folder in {experiment.output for experiment in experiments if experiment.output}:
        entries = [entry for each in experiments if each.output == folder for entry in (*each.cases, *each.methods)]
        for name, start in (records.STARTS | dict.fromkeys(plot_names(entries).values(), b"")).items():
            check_output(folder / name, inputs, start=start)


def _save(folder: Path, experiments: list[Experiment], rows: list[Row]) -> None:
    """After every case, so that even a killed run keeps what it finished."""
    mine = [row for row in rows if row.experiment.output == folder]
    records.write_csv(folder / "results.csv", mine)
    records.write_json(folder / "results.json", [each for each in experiments if each.output == folder], mine)


def _plot(rows: list[Row]) -> None:
    for folder in dict.fromkeys(row.experiment.output for row in rows if row.experiment.output):
        try:
            write_plots(folder, [row for row in rows if row.experiment.output == folder])
        except ImportError:
            print('cupymix: plots need Matplotlib; in cupymix\'s folder run pip install ".[plot]"', file=sys.stderr)
            return
