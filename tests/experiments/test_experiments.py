"""`cupymix run`."""

import csv
import importlib
import json
import subprocess
import sys

import matplotlib.text
import numpy as np
import pytest

from cupymix.cli import main
from cupymix.experiments import data, plots, runner
from cupymix.experiments.config import load_experiments
from cupymix.experiments.scoring import Reference
from tests.support import ROOT
from tests.support.experiments import results

SMALL = """\
version: 1
task: distances
device: cpu
data:
  - {name: gaussian, rows: 40, features: 6}
methods:
  - {name: cdist}
repeats: 1
output: out
"""


@pytest.fixture
def write(tmp_path):
    def write(old="", new="", text=SMALL):
        assert old in text
        path = tmp_path / "experiment.yaml"
        path.write_text(text.replace(old, new, 1), encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_quickstart_shows_cdist_right_and_the_formula_wrong(device, write, monkeypatch):
    monkeypatch.setenv("CUPYMIX_DEVICE", device)
    text = (ROOT / "configs" / "quickstart.yaml").read_text()
    rows = results(write(text=text.replace("version: 1", "version: 1\noutput: out")))["rows"]
    assert len(rows) == 20
    for ours, plain in zip(rows[12::2], rows[13::2], strict=True):
        assert (ours["method"], ours["wrong"]) == ("knn", 0)
        assert plain["wrong"] > 0 or not plain["data"]["shift"]
    for ours, plain in zip(rows[:12:2], rows[1:12:2], strict=True):
        assert (ours["method"], ours["device"], ours["beyond_rtol"]) == ("cdist", device, 0)
        assert 0 < ours["worst_error"] <= 1e-5
        assert ours["ratio"] == plain["milliseconds"] / ours["milliseconds"]
        assert plain["worst_error"] > 1e-2 or not plain["data"]["shift"]


def test_the_module_runs_and_prints_every_column(write):
    done = subprocess.run([sys.executable, "-m", "cupymix", "run", write()], capture_output=True, text=True, check=True)
    header, row = done.stdout.splitlines()
    assert " ".join(header.split()) == "case method ms ratio from idle worst error beyond rtol recomputed card"
    assert row.startswith("gaussian rows=40 features=6  cdist")
    assert done.stderr == ""


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_files_load(path):
    assert all(experiment.rows for experiment in load_experiments(path))


def test_lists_sweep_as_a_product_and_value_does_not(write):
    path = write(
        "  - {name: gaussian, rows: 40, features: 6}\nmethods:\n  - {name: cdist}",
        "  - {name: gaussian, rows: [4, 5], features: 2, shift: {value: [0, 1000]}}\nseed: [3, 4]\n"
        "methods:\n  - {name: cdist, label: ours, rtol: [1e-5, 1.0e-3, null], metric: cosine}",
    )
    (experiment,) = load_experiments(path)
    assert experiment.rows == 12
    assert [method.title() for method in experiment.methods] == ["ours rtol=1e-05", "ours rtol=0.001", "ours rtol=null"]
    x, y = data.make_points(experiment.cases[1], 3)
    assert (x.shape, x.dtype) == ((5, 2), "f4")
    assert np.allclose(np.vstack([x, y]), [0, 1000], atol=6)
    assert (x == data.make_points(experiment.cases[1], 3).x).all()
    assert (x != data.make_points(experiment.cases[1], 4).x).any()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("repeats", "repaets", "line 8: unknown key in an experiment: 'repaets'; the nearest is 'repeats'"),
        ("{name: cdist}", "{name: cdist, rtoll: 1}", "line 7: unknown key in cdist: 'rtoll'; the nearest is 'rtol'"),
        ("name: cdist", "name: cdsit", "line 7: unknown method: 'cdsit'; the nearest is 'cdist'"),
        ("name: cdist", "nmae: cdist", "line 7: unknown key in a method: 'nmae'; the nearest is 'name'"),
        ("name: gaussian", "nmae: gaussian", "line 5: unknown key in a data entry: 'nmae'; the nearest is 'name'"),
        ("rows: 40, ", "", "line 5: gaussian needs the key 'rows'"),
        ("rows: 40", "rows: [40, 2.5]", "line 5: rows must be a whole number"),
        ("rows: 40", "rows: []", "line 5: rows must be a list with at least one entry"),
        ("rows: 40", "rows: 40, rows: 50", "line 5: the key 'rows' is given twice"),
        ("{name: cdist}", "{name: cdist, rtol: tight}", "line 7: rtol must be a finite number"),
        ("{name: cdist}", "{name: cdist, check_finite: maybe}", "line 7: check_finite must be true or false"),
        ("output: out", 'output: "a\\0b"', "output is not a path"),
        ("repeats: 1", "repeats: \x00", "is not YAML text"),
        ("{name: cdist}", "cdist", "line 7: a method must be a mapping"),
        ("task: distances", "task: DISTANCES", "the nearest is 'distances'"),
        ("version: 1", "version: 2", "line 1: this cupymix reads version 1"),
        ("task: distances\n", "", "the key 'task' is missing"),
        ("repeats: 1", "baseline: torch", "line 8: unknown baseline: 'torch'"),
        ("{name: cdist}", "{name: cdist, rtol: [1, 2]}\nbaseline: cdist", "line 8: the baseline 'cdist' is swept"),
        ("repeats: 1", "repeats: !!python/object/apply:os.getpid []", "line 8: the tag"),
        ("repeats: 1", "repeats: [", "not valid YAML"),
        ("repeats: 1", "seed: &again [*again]", "line 8: with its aliases written out"),
        ("repeats: 1", "seed: " + "[" * 5000, "line 8: nested more than 16 deep"),
        ("rows: 40, features: 6", f"rows: &all {list(range(1, 999))}, features: *all, shift: *all", "more than 10000"),
        ("repeats: 1", "#" * 300_000, "larger than 256 KiB"),
        ("name: gaussian, rows: 40, features: 6", "file: absent.npy", "line 5: cannot read"),
        ("name: gaussian, rows: 40, features: 6", "file: experiment.yaml", "the row has"),
        ("output: out", "output: experiment.yaml", "cannot make the output folder"),
        ("output: out", "output: out\n---\nversion: 1", "line 11: the key 'task' is missing"),
        (SMALL, "# nothing\n", "is empty"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_one_line_before_any_work(old, new, message, write, capsys, monkeypatch):
    monkeypatch.setattr(runner.Runner, "cases", lambda _: pytest.fail("started work"))
    assert main(["run", str(write(old, new))]) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(encoding, tmp_path):
    (tmp_path / "a.yaml").write_text(SMALL, encoding=encoding, newline="\r\n")
    assert results(tmp_path / "a.yaml")["complete"]


def test_points_from_files_beside_the_experiment(write, tmp_path, capsys):
    points = np.random.default_rng(0).integers(99, size=(30, 4)).astype(">i2")
    np.save(tmp_path / "a.npy", np.asfortranarray(points))
    np.savez_compressed(tmp_path / "b.npz", y=np.arange(30), X=points)
    path = write("name: gaussian, rows: 40, features: 6", "file: [a.npy, b.npz], rows: 20, y_rows: 10")
    for case in load_experiments(path)[0].cases:
        assert (np.vstack(data.make_points(case, 0)) == points).all()

    sound = (tmp_path / "b.npz").read_bytes()
    for spoil, message in [
        (lambda: (tmp_path / "b.npz").write_bytes(sound[:-40]), "cannot read"),
        (lambda: np.savez(tmp_path / "b.npz", a=points, b=points), "call the points X"),
        (lambda: np.save(tmp_path / "a.npy", np.array([[1, np.nan]])), "NaN at row 0, column 1"),
        (lambda: np.save(tmp_path / "a.npy", np.arange(3)), "it needs a matrix"),
        (lambda: np.save(tmp_path / "a.npy", np.array([[{}]])), "cannot read"),
    ]:
        spoil()
        assert main(["run", str(path)]) == 2
        assert message in capsys.readouterr().err


def test_what_cannot_run_is_a_skipped_row_with_the_reason(write, monkeypatch):
    importlib.import_module("sklearn.datasets")  # SciPy's import trips over a blocked module.
    monkeypatch.setitem(sys.modules, "torch", None)
    path = write(
        "methods:\n  - {name: cdist}",
        "  - {file: absent.npy, optional: true}\n  - {name: iris, rows: 151}\n  - {name: iris, dtype: uint8}\n"
        "methods:\n  - {name: cdist, rtol: [1e-9, 1e-5]}\n  - {name: torch.cdist}\nbaseline: torch.cdist",
    )
    rows = results(path)["rows"]
    assert (rows[1]["skipped"], rows[1]["ratio"]) == (None, None)
    reasons = {0: "cannot be promised", 2: "PyTorch is not installed", 4: "not exist", 7: "150 rows", 10: "cannot hold"}
    assert all(reason in rows[index]["skipped"] for index, reason in reasons.items())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_peer_computes_the_same_distances(device, write):
    methods = "".join(
        f"  - {{name: {name}}}\n"
        for name in (
            "cdist, metric: [sqeuclidean, cosine], repair_all: true",
            "formula, metric: [euclidean, sqeuclidean]",
            "torch.cdist, dtype: float64, on_host: [false, true]",
            "torch.cosine",
            "cdist, on_host: true",
            "sklearn.euclidean_distances",
            "scipy.cdist, metric: cosine",
        )
    )
    text = SMALL.replace("cpu", device).replace("rows: 40, features: 6", "rows: 60, features: 30")
    rows = results(write("  - {name: cdist}\n", methods, text))["rows"]
    assert all(row["skipped"] == "PyTorch is not installed" or row["worst_error"] < 1e-5 for row in rows)
    assert [row["device"] for row in rows] == [device] * 8 + ["cpu"] * 2
    assert rows[0]["recomputed"] == 1


def test_scores_count_wrong_zeros_and_nan():
    reference = Reference(data.Points(np.array([[0.0], [2.0]]), None), 0)
    assert reference.score(np.float32([[1e-3, 2], [2, 0]]), "euclidean", None) == (0, 0.25)
    assert reference.score(np.float32([[0, 3], [2, 0]]), "euclidean", None) == (0.5, 0.25)
    assert reference.score(np.float32([[0, np.nan], [2, 0]]), "euclidean", None) == (np.inf, 0.25)


def test_names_stay_text(write, capsys):
    path = write("{name: cdist}", '{name: cdist, label: "=1+1,\\e[2J é"}\n  - {name: cdist, label: 007}')
    assert [row["method"] for row in results(path)["rows"]] == ["=1+1,\x1b[2J é", "007"]
    assert "=1+1,\\x1b[2J é" in capsys.readouterr().out
    with (path.parent / "out" / "results.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["method"] == "'=1+1,\\x1b[2J é"


def test_an_interrupted_run_keeps_its_finished_rows(write, monkeypatch, capsys):
    def interrupt_the_second(features, rng, rows):
        if rows == 50:
            raise KeyboardInterrupt
        return rng.random((rows, features))

    monkeypatch.setattr(data, "_noise", interrupt_the_second)
    path = write("rows: 40", "rows: [40, 50]")
    assert main(["run", str(path)]) == 130
    assert "rows=40" in capsys.readouterr().out
    saved = json.loads((path.parent / "out" / "results.json").read_text())
    assert (saved["complete"], len(saved["rows"]), saved["versions"]["numpy"]) == (False, 1, np.__version__)


PAPER = """\
version: 1
task: paper
device: cpu
data:
  - {name: gaussian, label: "$\\\\frac{$ 点", rows: 30, features: [4, 300]}
methods:
  - {name: cdist, label: "_ours $x^$", metric: sqeuclidean}
  - {name: pairwise_squared_distances, rho: [0.5, 2, 5]}
  - {name: pairwise_distances, correction: same}
  - {name: controlled_squared_distances, backend: sequential}
  - {name: direct_squared_distances}
repeats: 1
output: out
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_paper_task_runs_and_plots_each_sweep(device, write):
    path = write("cpu", device, PAPER)
    rows = {(row["data"]["features"], row["method"]): row for row in results(path)["rows"]}
    assert "rho must be above 1" in rows[4, "pairwise_squared_distances rho=0.5"]["skipped"]
    assert rows[4, "pairwise_squared_distances rho=5"]["worst_error"] > 1e-4
    assert rows[300, "pairwise_squared_distances rho=5"]["recomputed"] == 1
    assert rows[300, "direct_squared_distances"]["worst_error"] < 1e-14
    names = sorted(plot.name for plot in (path.parent / "out").glob("*.png"))
    assert names == ["against_features.png", "against_rho.png", "time_against_error.png"]


def test_names_stay_text_in_plots(write, monkeypatch):
    texts = set()

    def collect(figure, _):
        figure.draw_without_rendering()
        texts.update((text.get_text(), text.get_parse_math()) for text in figure.findobj(matplotlib.text.Text))

    monkeypatch.setattr(plots, "_save", collect)
    results(write(text=PAPER))
    assert {("_ours $x^$", False), ("$\\frac{$ 点", False)} <= texts


def test_without_matplotlib_the_rows_are_saved_with_a_note(write, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert results(write())["complete"]
    assert '".[plot]"' in capsys.readouterr().err


def test_an_absent_file_and_a_read_only_output_folder_are_named(write, tmp_path, capsys, monkeypatch):
    assert main(["run", str(tmp_path / "absent.yaml")]) == 2
    assert "cannot read" in capsys.readouterr().err
    monkeypatch.setattr("os.access", lambda *_: False)  # Permissions would not stop root.
    assert main(["run", str(write())]) == 2
    assert "cannot write in the output folder" in capsys.readouterr().err
