"""The commands that go from a user's file to an answer."""

import io
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.metrics import silhouette_score

import cupymix
from cupymix.cli import main
from tests.support import ROOT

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
    assert "new.csv: using 'b', 'a'; left out 'name' as text\ncupymix: items.csv: using 'b', 'a'\n" in notes
    assert run("cdist points.npy --dtype float32 -o d.npy").out == ""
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
    assert run("predict k.model items.csv").out == out
    assert (tmp_path / "k.png").read_bytes().startswith(b"\x89PNG")


def test_cosine_clusters_are_drawn_among_their_centres_on_the_unit_circle(run, monkeypatch):
    drawn = []
    monkeypatch.setattr("matplotlib.axes.Axes.scatter", lambda _, x, y, *__, **___: drawn.append(np.hypot(x, y)))
    run("kmeans points.npy -k 3 --metric cosine --plot k.png")
    np.testing.assert_allclose(np.concatenate(drawn), np.ones(303))


def test_falkon_fits_columns_in_any_units_and_predicts_new_rows(run):
    out, notes = run("falkon items.csv new.csv --target price --save price.model")
    assert "left out '1' as an index" in notes
    assert "a regression" in notes
    np.testing.assert_allclose(table(out).prediction, FRAME.price[:9], atol=0.05)
    assert run("predict price.model new.csv").out == out


def test_two_labels_make_a_classifier_and_stay_text(run):
    found = table(run("falkon items.csv --target verdict --columns a,b --centers 40").out)
    assert (found.prediction == FRAME.verdict.replace("=SUM(1)", "'=SUM(1)")).mean() > 0.98
    assert ((found["probability_=SUM(1)"] > 0.5) == (FRAME.a > 0)).mean() > 0.98
    np.testing.assert_allclose(found["probability_=SUM(1)"] + found["probability_no, thanks"], 1)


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
        ("falkon items.csv --target verdict --regress", "is not a finite number"),
        ("falkon items.csv --target price --regress --classify", "not allowed with"),
        ("knn items.csv --id nmae", "did you mean 'name'"),
        ("knn - -", "only one file"),
        ("predict items.csv new.csv", "not a cupymix model"),
        ("predict absent.model new.csv", "absent.model: No such file"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(run, line, message):
    out, err = run(line, 2)
    (mistake,) = [
        text for text in err.splitlines() if ": using " not in text and "holds" not in text and "taking" not in text
    ]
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
        assert (b"pipe" in process.stderr.read(), process.wait()) == (False, 141)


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


def write(name, text):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text.replace(" / ", "\n") + "\n")


def test_an_index_or_an_id_is_no_feature(run):
    write("t.csv", ",a / 0,0.10 / 1,0.50 / 0,0.51 / 1,0.11")
    assert table(run("knn t.csv -k 1").out).neighbor_1.tolist() == [3, 2, 1, 0]
    write("t.csv", "customer_id,a / 101,0.1 / 102,0.9 / 103,0.5 / 104,0.9 / 105,0.1")
    out, notes = run("knn t.csv -k 1")
    assert (table(out).neighbor_1[0], notes) == (4, "cupymix: t.csv: using 'a'; left out 'customer_id' as an id\n")


def test_ids_label_the_rows_and_stand_for_the_neighbours(run):
    write("t.csv", "code,a / 007,1 / =x,2 / -3,9 / می\u200cخ,20")
    write("q.csv", "a / 8.5")
    assert run("knn t.csv -k 1 --id code").out == (
        "code,neighbor_1,distance_1\n007,'=x,1.0\n'=x,007,1.0\n-3,'=x,7.0\nمی\u200cخ,-3,11.0\n"
    )
    assert run("knn q.csv t.csv -k 1 --id code").out == "neighbor_1,distance_1\n-3,0.5\n"
    assert run("cdist t.csv --id code").out.startswith("code,007,'=x,-3,می\u200cخ\n007,0.0,1.0,8.0,19.0\n")
    run("kmeans t.csv -k 2 --id code -o c.parquet --save k.model")
    assert pd.read_parquet("c.parquet").code.tolist() == ["007", "=x", "-3", "می\u200cخ"]
    run("predict k.model t.csv --id code -o c.npz")
    assert (np.load("c.npz")["id"][0], np.load("c.npz")["cluster"].shape) == ("007", (4,))


def test_named_columns_are_matched_by_name_always(run):
    write("ab.csv", ",a,größe / 0,1,10 / 0,10,1")
    with open("ba.csv", "wb") as file:
        file.write(",Größe,A\n0,10,1\n0,1,10\n".encode("cp1252"))
    assert table(run("knn ab.csv ba.csv -k 1").out).to_numpy().tolist() == [[0, 0], [1, 0]]
    labels = run("kmeans ab.csv -k 2 --save k.model").out
    assert run("predict k.model ba.csv").out == run("predict k.model ab.csv --columns größe,a").out == labels
    assert "found by name" in run("predict k.model ab.csv --columns a", 2).err
    assert "no column 'größe'" in run("knn ab.csv items.csv", 2).err

    pd.DataFrame({"v": [[1.0, 2], [9, 9]], "w": [5.0, 0]}).to_parquet("vw.parquet")
    pd.read_parquet("vw.parquet")[["w", "v"]].to_parquet("wv.parquet")
    assert run("kmeans vw.parquet -k 2 --save k.model").out == run("predict k.model wv.parquet").out


def test_row_numbers_in_the_second_file_alone_are_asked_about(run):
    write("q.csv", "n,a / 1,0.5")
    write("t.csv", "n,a / 1,9 / 2,8 / 3,7 / 4,6 / 5,0.5")
    assert "t.csv: column 'n' counts from 1" in run("knn q.csv t.csv -k 1", 2).err
    assert table(run("knn q.csv t.csv -k 1 --exclude n").out).distance_1[0] == 0
    assert table(run("knn q.csv t.csv -k 1 --include n").out).distance_1[0] == 4


def test_files_without_names_are_matched_by_position(run):
    FRAME[["price", "a", "b"]].to_csv("all.csv", index=False, header=False)
    np.save("new.npy", POINTS[:9])
    out, notes = run("falkon all.csv new.npy --target 1")
    np.testing.assert_allclose(table(out).prediction, FRAME.price[:9], atol=0.05)
    assert "new.npy: using columns 1 to 2, by position" in notes
    assert "on the 300 rows of all.csv" in run("falkon all.csv all.csv --target 1").err


def test_standardize_evens_out_the_columns_and_is_saved(run):
    assert "'b' holds 100.00% of the variance" in run("knn items.csv --columns a,b").err
    scaled = (POINTS - POINTS.mean(axis=0)) / POINTS.std(axis=0)
    out, notes = run("cdist new.csv items.csv --standardize")
    np.testing.assert_allclose(table(out, header=None), cdist(scaled[:9], scaled), rtol=1e-9, atol=1e-14)
    assert "of the variance" not in notes
    found = table(run("knn new.csv items.csv --standardize -k 2").out)
    assert found.neighbor_2.tolist() == cdist(scaled[:9], scaled).argsort()[:, 1].tolist()

    labels = table(run("kmeans items.csv --columns a,b --standardize --save k.model").out).cluster.tolist()
    assert labels == cupymix.KMeans(random_state=0).fit_predict(scaled).tolist()
    assert table(run("predict k.model new.csv").out).cluster.tolist() == labels[:9]
    cupymix.save(cupymix.load("k.model"), "again.model")
    for rows in POINTS, FRAME[["b", "name", "a"]]:
        assert cupymix.load("again.model").predict(rows).tolist() == labels


@pytest.mark.parametrize("size", [1e-170, 1, 1e160])
def test_standardize_takes_any_magnitude_and_a_constant_column(run, size):
    np.save("far.npy", np.column_stack([[-size, size], [0.1, 0.1]]))
    assert run("cdist far.npy --standardize").out == "0.0,2.0\n2.0,0.0\n"


def test_categories_are_features_and_are_saved(run):
    frame = FRAME[["a"]].assign(shop=np.array(["café", "north", ""])[np.arange(300) % 3])
    frame = frame.assign(y=frame.a + 5 * (frame.shop == "café"))
    frame.to_csv("shops.csv", index=False)
    write("q.csv", "shop,a / cafe\u0301,0 / North,0 / ,1 / south,0")
    out, notes = run("falkon shops.csv q.csv --target y --save s.model")
    np.testing.assert_allclose(table(out).prediction[:3], [5, 0, 1], atol=0.02)
    assert "taking 'shop' as categories" in notes
    assert "has not seen 'south'" in notes
    assert run("predict s.model q.csv").out == out
    np.testing.assert_allclose(cupymix.load("s.model").predict(frame), frame.y, atol=0.02)
    with pytest.raises(TypeError, match="must be a data frame"):
        cupymix.load("s.model").predict(POINTS)

    frame.assign(shop=["North", *frame.shop[1:]]).to_csv("shops.csv", index=False)
    assert "'North' and 'north' may be one value" in run("falkon shops.csv --target y", 2).err
    run("falkon shops.csv --target y --include shop --centers 20")


@pytest.mark.parametrize(
    ("labels", "option", "classes"),
    [
        (["007", "010"], "", ["007", "010"]),
        (["1", "none"], "", ["1", "none"]),
        (["NA", "EU", "AS"], "", ["AS", "EU", "NA"]),
        (["False", "True"], "", ["False", "True"]),
        (["3.0", "-1", "12"], "", ["-1", "3", "12"]),
        (["3", "1", "2"], "--regress", []),
        (["0.5", "1", "2"], "", []),
        (["0.5", "1", "2"], "--classify", ["0.5", "1.0", "2.0"]),
        (range(10), "", []),
        (range(9), "", list("012345678")),
    ],
)
def test_the_target_decides_between_classes_and_numbers(run, labels, option, classes):
    write("t.csv", "a,y / " + " / ".join(f"{row % len(labels)}.5,{labels[row % len(labels)]}" for row in range(100)))
    out, notes = run(f"falkon t.csv --target y --centers 30 {option}")
    found = table(out, dtype=str, keep_default_na=False)
    assert list(found) == ["prediction", *(f"probability_{label}" for label in classes)]
    assert ("a classifier" in notes, "20 rows set aside" in notes) == (bool(classes), True)
    assert not classes or set(found.prediction) == set(classes)


@pytest.mark.parametrize("gap", ["", "NA", "?"])
def test_a_gap_in_the_target_is_no_class(run, gap):
    write("t.csv", "a,y / " + "0.5,0 / 1.5,1 / " * 30 + f"2.5,{gap}")
    assert "line 62, column 'y': the value is missing" in run("falkon t.csv --target y", 2).err


def held_out(notes):
    return float(re.search(r"the held-out \S+ is (\S+)", notes)[1])


def test_digits_are_classified(run):
    load_digits(as_frame=True).frame[:600].to_csv("digits.csv")
    out, notes = run("falkon digits.csv --target target --centers 200")
    assert (table(out).shape, held_out(notes) > 0.95) == ((600, 11), True)


def test_the_score_is_on_rows_that_the_fit_has_not_seen(run):
    FRAME[["a", "b"]].assign(y=RNG.standard_normal(300)).to_csv("noise.csv", index=False)
    assert held_out(run("falkon noise.csv --target y --sigma 0.01 --penalty 1e-9").err) < 0.1
    FRAME[:9].assign(price="").to_csv("blank.csv")
    assert "rows set aside" in run("falkon items.csv blank.csv --target price").err


@pytest.mark.exhaustive
def test_the_defaults_price_diamonds_from_150_rows(run, data_folder):
    diamonds, scores = pd.read_csv(data_folder / "diamonds_200.csv"), []
    for seed in range(50):
        rows = diamonds.sample(frac=1, random_state=seed)
        rows[:150].to_csv("sold.csv")
        rows[150:].to_csv("new.csv")
        out, notes = run("falkon sold.csv new.csv --target price")
        errors = table(out).prediction - rows.price[150:].to_numpy()
        scores.append(1 - (errors**2).mean() / rows.price[150:].var(ddof=0))
        assert held_out(notes) == pytest.approx(scores[-1], abs=1e-4)
    assert np.median(scores) >= 0.82


def shell(line):
    command = f"{sys.executable} -m cupymix {line}"
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(command, shell=True, capture_output=True, encoding="utf-8", env=variables)
    return done.returncode, done.stdout, done.stderr.splitlines()[-1:]


def test_standard_streams(run):
    write("t.csv", "n,a / é,1 / b,4")
    wanted = "n,é,b\né,0.0,3.0\nb,3.0,0.0\n"
    assert shell("cdist - --id n < t.csv 2>&-") == (0, wanted, [])
    assert shell("cdist t.csv --id n -o /dev/stdout")[:2] == (0, wanted)
    assert shell("cdist t.csv >&-") == (2, "", ["cupymix: standard output is closed; set --output"])
    assert shell("cdist t.csv > /dev/full") == (2, "", ["cupymix: standard output: No space left on device"])
    with open("binary.csv", "wb") as file:
        file.write(b"\x81\x00\xff\x8d" * 9)
    assert len(shell("cdist binary.csv 2>&1")[1].splitlines()) == 1
    assert "would write over" in shell("cdist - -o t.csv < t.csv")[2][0]


def test_no_input_and_no_file_of_another_kind_is_replaced(run, tmp_path):
    run("kmeans points.npy --save model.csv")
    os.link("items.csv", "same.csv")
    write("results.csv", "a,b / 1,2 / 3,5")
    write("photo.png", "text")
    for data in "file: results.csv", "name: iris":
        write(
            f"{data[0]}.yaml",
            f"{{version: 1, task: distances, output: ., data: [{{{data}}}], methods: [{{name: cdist}}]}}",
        )
    os.chmod("new.csv", 0o444)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for line, message in [
        ("kmeans points.npy --save items.csv", "something else than a model"),
        ("kmeans items.csv --save points.npy", "something else than a model"),
        ("knn points.npy -o model.csv", "something else than a .csv file"),
        ("kmeans points.npy --plot photo.png", "something else than a .png file"),
        ("knn items.csv -o same.csv", "would write over"),
        ("knn points.npy -o new.csv", "new.csv: it is read-only"),
        ("run f.yaml", "would write over"),
        ("run n.yaml", "something else than a table of results"),
    ]:
        assert message in run(line, 2).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize("slip", [lambda *_, **__: len(3), lambda *_, **__: np.ones(2) + np.ones(3)])
def test_a_slip_in_a_method_fails_the_run(run, monkeypatch, slip):
    monkeypatch.setattr("cupymix.distances._api.request_for", slip)
    write("e.yaml", "{version: 1, task: distances, data: [{name: iris}], methods: [{name: cdist}]}")
    assert "cdist on iris failed with" in run("run e.yaml", 1).err


CITIES = "name,lat,lon\nParis,48.857,2.352\nLondon,51.507,-0.128\n=Suva,-18.14,178.44\nApia,-13.83,-171.77\n"
ON_MAP = ["--metric", "haversine", "--id", "name"]


def test_radius_lists_pairs(tmp_path, capsys):
    (path := tmp_path / "line.csv").write_text("x,y\n0,0\n3,4\n3,5\n90,90\n")
    assert main(["radius", str(path), "-r", "5"]) == 0
    assert capsys.readouterr().out == "query,neighbor,distance\n0,1,5.0\n1,2,1.0\n1,0,5.0\n2,1,1.0\n"
    assert main(["radius", str(path), str(path), "-r", "1", "-o", str(tmp_path / "pairs.npy")]) == 0
    assert np.load(tmp_path / "pairs.npy").tolist() == [[0, 0], [1, 1], [1, 2], [2, 2], [2, 1], [3, 3]]
    for name in "none.csv", "none.parquet", "none.npz":
        assert main(["radius", str(path), "-r", "0.5", "-o", str(tmp_path / name)]) == 0
    assert (tmp_path / "none.csv").read_text() == "query,neighbor,distance\n"


def test_knn_ranks_by_inner_product(tmp_path, capsys):
    (path := tmp_path / "rows.csv").write_text("x,y\n1.5,0\n4,1\n-2,0.5\n")
    assert main(["knn", str(path), "-k", "2", "--metric", "inner_product"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines == ["neighbor_1,neighbor_2,product_1,product_2", "1,2,6.0,-3.0", "0,2,6.0,-7.5", "0,1,-3.0,-7.5"]


def test_dbscan_labels_and_draws_places(tmp_path, capsys):
    (path := tmp_path / "cities.csv").write_text(CITIES)
    line = ["dbscan", str(path), "--eps", "0.1", "--min-samples", "2", "--degrees", *ON_MAP]
    assert main([*line, "--plot", str(tmp_path / "map.svg")]) == 0
    out, notes = capsys.readouterr()
    assert dict(row.split(",") for row in out.splitlines()[1:]) == {
        "Paris": "0",
        "London": "0",
        "'=Suva": "-1",
        "Apia": "-1",
    }
    assert "1 cluster of 4 rows, with 2 left as noise" in notes
    assert (tmp_path / "map.svg").stat().st_size


def test_dbscan_says_what_to_do_about_no_clusters_and_cannot_predict(run):
    assert "raise --eps" in run("dbscan items.csv --eps 1e-9 --plot noise.png").err
    assert "eps must be finite and above zero" in run("dbscan points.npy --eps 0", 2).err
    cupymix.save(cupymix.DBSCAN().fit(POINTS), "density.model")
    assert "labels only its own rows" in run("predict density.model points.npy", 2).err


def test_kmeans_compares_a_range_of_k(run):
    table = pd.read_csv(io.StringIO(run("kmeans points.npy -k 2..4").out))
    models = [cupymix.KMeans(k, random_state=0).fit(POINTS) for k in (2, 3, 4)]
    assert table.k.tolist() == [2, 3, 4]
    assert table.inertia.tolist() == pytest.approx([model.inertia_ for model in models])
    assert table.silhouette.tolist() == pytest.approx([silhouette_score(POINTS, model.labels_) for model in models])
    for options, message in ("1..4", "rises from 2"), ("2..300", "lower -k"), ("2..3 --save a.model", "one model"):
        assert message in run(f"kmeans points.npy -k {options}", 2).err


def test_commands_take_places_in_degrees(tmp_path, capsys):
    (path := tmp_path / "cities.csv").write_text(CITIES)
    assert main(["radius", str(path), "-r", "0.2", "--degrees", *ON_MAP]) == 0
    rows = [line.split(",") for line in capsys.readouterr().out.splitlines()[1:]]
    assert [row[:2] for row in rows] == [
        ["Paris", "London"],
        ["London", "Paris"],
        ["'=Suva", "Apia"],
        ["Apia", "'=Suva"],
    ]
    assert 6371 * float(rows[0][2]) == pytest.approx(343.5, abs=0.5)
    for command in "knn -k 1", "cdist":
        assert main([*command.split(), str(path), "--degrees", *ON_MAP]) == 0
        assert rows[0][2] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (ON_MAP, "add --degrees"),
        (["--degrees"], "add --metric haversine"),
        ([*ON_MAP, "--degrees", "--columns", "lon,lat"], "latitude and then longitude"),
        ([*ON_MAP, "--degrees", "--standardize"], "would move places"),
        (["-r=-1"], "radius must be zero or more"),
    ],
)
def test_mistakes_about_places_and_radii_are_explained(tmp_path, capsys, options, message):
    (path := tmp_path / "cities.csv").write_text(CITIES)
    assert main(["radius", str(path), "-r", "1", *options]) == 2
    assert message in capsys.readouterr().err
