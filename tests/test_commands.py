"""The commands that go from a user's file to an answer."""

import io
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from scipy.spatial.distance import cdist

import cupymix
from cupymix.cli import main

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"name": [f"item {row}" for row in range(300)], "a": RNG.normal(0, 1, 300), "b": RNG.normal(5e3, 900, 300)}
)
FRAME = FRAME.assign(price=FRAME.a**2 + FRAME.b / 900, verdict=np.where(FRAME.a > 0, "=SUM(1)", "no, thanks"))
POINTS = FRAME[["a", "b"]].to_numpy()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Takes a command line, and returns standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("items.csv")
    FRAME[["b", "name", "a"]][:9].to_csv("new.csv", sep=";", decimal=",", index=False)
    np.save("points.npy", POINTS)

    def run(line, status=0):
        try:
            found = main(line.split())
        except SystemExit as stop:
            found = stop.code
        captured = capsys.readouterr()
        assert found == status, captured.err
        return captured

    return run


def table(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def test_cdist_matches_columns_by_name_and_prints_every_digit(run):
    out, notes = run("cdist new.csv items.csv --metric sqeuclidean")
    np.testing.assert_allclose(table(out, header=None), cdist(POINTS[:9], POINTS, "sqeuclidean"), rtol=1e-11)
    assert notes == "cupymix: new.csv: left out these columns, which do not hold numbers: 'name'\n"
    assert run("cdist points.npy --dtype float32 -o d.npy") == ("", "")
    assert (np.load("d.npy") == cupymix.cdist(POINTS.astype("f4"))).all()


def test_distances_larger_than_memory_go_to_a_npy_file(run, monkeypatch, tmp_path):
    monkeypatch.setattr("cupymix._cuda.capacity.host_memory", lambda: 300_000)
    assert "--output FILE.npy" in run("cdist points.npy -o d.csv", 2).err
    run("cdist points.npy -o d.npy")
    np.testing.assert_allclose(np.load("d.npy"), cdist(POINTS, POINTS), rtol=1e-11)

    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "rtol" in run("cdist points.npy --rtol 1e-30 -o d.npy", 2).err
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**5))
    assert "d.npy: it takes 0.00072 GB, and its disk has 0.0001 GB free" in run("cdist points.npy -o d.npy", 2).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_knn_writes_the_same_in_every_format(run):
    printed = table(run("knn items.csv -k 2 --columns a,b").out)
    nearest = np.argsort(cdist(POINTS, POINTS), axis=1)[:, 1:3]
    assert list(printed) == ["neighbor_1", "neighbor_2", "distance_1", "distance_2"]
    assert (printed.to_numpy()[:, :2] == nearest).all()
    for ending in "tsv", "parquet", "npz", "npy":
        run(f"knn points.npy -k 2 --output found.{ending}")
    pd.testing.assert_frame_equal(pd.read_parquet("found.parquet"), printed)
    pd.testing.assert_frame_equal(pd.read_csv("found.tsv", sep="\t"), printed)
    assert (np.load("found.npz")["neighbor"] == nearest).all()
    assert (np.load("found.npy") == nearest).all()


@pytest.mark.parametrize("columns", ["a", "a,b", "a,b,price"])
def test_kmeans_draws_and_saves_a_model_that_predicts_its_labels(run, columns, tmp_path):
    out, notes = run(f"kmeans items.csv -k 3 --columns {columns} --plot k.png --save k.model")
    assert "3 clusters of 300 rows" in notes
    assert (table(out).cluster == cupymix.KMeans(3, random_state=0).fit_predict(FRAME[columns.split(",")])).all()
    assert run("predict k.model items.csv") == (out, "")
    assert (tmp_path / "k.png").read_bytes().startswith(b"\x89PNG")


def test_cosine_clusters_are_drawn_among_their_centres_on_the_unit_circle(run, monkeypatch):
    drawn = []
    monkeypatch.setattr("matplotlib.axes.Axes.scatter", lambda _, x, y, *__, **___: drawn.append(np.hypot(x, y)))
    run("kmeans points.npy -k 3 --metric cosine --plot k.png")
    np.testing.assert_allclose(np.concatenate(drawn), np.ones(303))


def test_falkon_fits_columns_in_any_units_and_predicts_new_rows(run):
    out, notes = run("falkon items.csv new.csv --target price --save price.model")
    assert "number the rows: 'column 1'" in notes
    assert "a regression" in notes
    np.testing.assert_allclose(table(out).prediction, FRAME.price[:9], atol=0.05)
    assert run("predict price.model new.csv").out == out


def test_two_labels_make_a_classifier_and_stay_text(run):
    found = table(run("falkon items.csv --target verdict --columns a,b --centers 40").out)
    assert (found.prediction == FRAME.verdict.replace("=SUM(1)", "'=SUM(1)")).mean() > 0.98
    assert found.probability.between(0.5, 1).all()


@pytest.mark.parametrize("labels", [(0, 1), (0.5, 2)])
def test_two_numbers_make_a_classifier_of_those_numbers(run, labels):
    target = np.where(FRAME.a > 0, *labels)
    FRAME[["a", "b"]].assign(kind=target).to_csv("kinds.csv", sep="\t", index=False, encoding="utf-16-le")
    found = table(run("falkon kinds.csv --target kind --delimiter tab --encoding UTF-16-LE --sigma 1").out)
    assert found.prediction.dtype == target.dtype
    assert (found.prediction == target).mean() > 0.97


def test_a_broken_set_up_is_named_before_any_work(run, monkeypatch):
    cupymix.save(cupymix.KMeans(), "blank.model")
    assert "is not fitted" in run("predict blank.model points.npy", 2).err
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "cupymix.cli._plot", raising=False)
    assert '".[plot]"' in run("kmeans absent.npy --plot k.png", 2).err


def test_predict_takes_models_from_python(run):
    cupymix.save(cupymix.NearestNeighbors(n_neighbors=1).fit(FRAME[["a", "b"]]), "n.model")
    assert table(run("predict n.model new.csv").out).neighbor_1.tolist() == list(range(9))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("knn", "POINTS"),
        ("cluster points.npy", "invalid choice"),
        ("knn absent.csv", "cannot read absent.csv"),
        ("knn points.npy -k 0", "from 1 up"),
        ("knn points.npy -k 300", "k=300"),
        ("knn points.npy items.csv", "3 columns of numbers, and points.npy has 2"),
        ("cdist points.npy --rtol 1e-30", "cannot be promised"),
        ("cdist points.npy -o points.npy", "would write over"),
        ("cdist points.npy -o absent/d.npy", "folder that exists"),
        ("cdist points.npy --encoding hex", "not an encoding"),
        ("cdist new.csv --delimiter ;;", "needs one character"),
        ("kmeans points.npy --plot k.doc", ".png"),
        ("kmeans points.npy --seed -1", "Seed must be"),
        ("falkon items.csv --target price -o a.model", "--save keeps the model"),
        ("falkon items.csv --target name", "300 text values"),
        ("falkon items.csv --target prize", "did you mean 'price'"),
        ("falkon items.csv --target price --sigma -1", "sigma must be positive"),
        ("predict items.csv new.csv", "not a cupymix model"),
        ("predict absent.model new.csv", "absent.model: No such file"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(run, line, message):
    out, err = run(line, 2)
    (mistake,) = [text for text in err.splitlines() if "left out" not in text]
    assert (out, mistake[:9]) == ("", "cupymix: ")
    assert message in mistake


@pytest.mark.parametrize("command", ["", "cdist", "knn", "kmeans", "falkon", "predict", "run", "info"])
def test_help_has_an_example(run, command):
    assert f"example: cupymix {command}" in run(f"{command} --help").out


def test_the_readmes_commands_on_files_run(run):
    FRAME[["a", "b"]].to_csv("points.csv", index=False)
    FRAME[["a", "b", "price"]].to_csv("sold.csv", index=False)
    (script,) = re.findall(r"```sh\n(cupymix .*?)\n```", (ROOT / "README.md").read_text(), re.DOTALL)
    *_, predicted = [run(line.removeprefix("cupymix ")) for line in re.split(r"\n| && ", script)]
    assert pd.read_csv("neighbours.csv").shape == (300, 10)
    np.testing.assert_allclose(table(predicted.out).prediction, FRAME.price[:9], atol=0.1)


def test_help_loads_no_library_and_a_closed_pipe_is_quiet(run):
    program = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); from cupymix.cli import main\n"
        "assert 'numpy' not in sys.modules; sys.exit(main())"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program, "cdist", "points.npy"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout.read(4) == b"0.0,"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_info_says_how_to_mend_what_is_broken(run, monkeypatch):
    monkeypatch.setenv("CUPYMIX_CACHE_DIR", "items.csv/cache")
    monkeypatch.setattr("cupymix.cli._info.gpu_obstacle", lambda: "no driver was found")
    out = run("info").out
    assert all(text in out for text in (cupymix.__version__, "set CUPYMIX_CACHE_DIR", "because no driver was found"))


@pytest.mark.gpu
def test_info_shows_the_card_and_its_self_test(run):
    assert "self-test   passed" in run("info").out


def test_experiments_read_tables_too(run, tmp_path):
    data = "{file: items.csv, target: price, columns: {value: [a, b]}, standardize: true, operation: ridge, "
    data += "n_components: 50, sigma: 5}"
    (tmp_path / "e.yaml").write_text(
        f"{{version: 1, task: falkon, repeats: 1, output: ., data: [{data}], methods: [{{name: cupymix}}]}}"
    )
    run("run e.yaml")
    assert pd.read_csv("results.csv").loss[0] < 0.3
