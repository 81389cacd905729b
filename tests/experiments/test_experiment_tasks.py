"""The tasks of `cupymix run` other than distances."""

import importlib.util
import os

import numpy as np
import pytest

from cupymix import cdist, cluster, linalg, neighbors, octree
from cupymix._cuda import autotune
from cupymix.cli import main
from cupymix.experiments import batch_task
from cupymix.experiments.data import make_points
from cupymix.experiments.entry import Entry
from cupymix.experiments.indexing_cases import IndexingReference, make_case
from cupymix.experiments.method import Bound, Method
from cupymix.experiments.search_scoring import share_wrong
from cupymix.experiments.tasks import TASKS
from tests.support import experiments

OUR_METHODS = {
    "farthest_points",
    "radius_neighbors",
    "even_stack",
    "cupymix",
    "cdist",
    "knn",
    "NearestNeighbors",
    "NearestNeighbors.fit",
    "NearestNeighbors.add",
    "KMeans",
    "kmeans",
    "paper.KMeans",
    "DBSCAN",
    "silhouette",
    "distributed.knn",
    "distributed.KMeans",
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def experiment(tmp_path, task, device, data, methods):
    path = tmp_path / "experiment.yaml"
    path.write_text(
        f"{{version: 1, task: {task}, device: {device}, repeats: 1, output: out, data: [{data}], methods: [{methods}]}}"
    )
    return path


def results(path, refusal=None):
    """A row of our own may be skipped only for the reason that the test expects."""
    found = experiments.results(path)
    for row in found["rows"]:
        if row["skipped"] is not None and row["settings"]["name"] in OUR_METHODS:
            assert refusal, row["skipped"]
            assert refusal in row["skipped"]
    return found


def has_flashlib(device):
    return device == "cuda" and importlib.util.find_spec("flashlib") is not None


def test_only_neighbours_that_are_farther_count_as_wrong():
    x, y, exact = np.zeros((5, 1)), np.array([[1.0], [2], [-2], [3]]), np.tile([0, 1], (5, 1))
    found = np.array([[0, 1], [2, 0], [0, 3], [0, 0], [0, -1]])
    assert [share_wrong(x[:1], y, row[None], exact[:1], "euclidean") for row in found] == [0, 0, 1, 1, 1]
    assert share_wrong(x, y, found, exact, "euclidean") == 0.6


@pytest.mark.parametrize("device", DEVICES)
def test_neighbors_counts_each_methods_wrong_answers(device, tmp_path, capsys):
    data = "{name: gaussian, rows: 300, features: 16, k: 3, shift: [0, 3000], y: [self, separate]}"
    methods = "{name: knn, metric: [euclidean, cosine]}, {name: NearestNeighbors}, {name: sklearn.NearestNeighbors}, "
    rows = results(
        experiment(tmp_path, "neighbors", device, data, methods + "{name: torch.topk}, {name: flashlib.knn}")
    )
    assert "wrong" in capsys.readouterr().out.splitlines()[0]
    assert (tmp_path / "out" / "against_shift.png").exists()
    for row in rows["rows"]:
        name = row["settings"]["name"]
        if name in ("torch.topk", "flashlib.knn"):
            present = has_flashlib(device) if name == "flashlib.knn" else importlib.util.find_spec("torch")
            assert (row["wrong"] > 0.5) == bool(row["data"]["shift"]) if present else row["skipped"]
        else:
            assert (row["wrong"], row["checked_rows"]) == (0, 256)
            assert (row["megabytes"] is not None) == (row["device"] == "cuda")


@pytest.mark.parametrize("device", DEVICES)
def test_a_streamed_search_is_timed_beside_its_copy(device, tmp_path):
    data = f"{{name: gaussian, rows: 256, y_rows: {1000 if device == 'cpu' else 10**6}, features: 64, k: 3}}"
    path = experiment(tmp_path, "neighbors", device, data, "{name: knn, pool_limit: 1e8}, {name: pinned_copy}")
    streamed, copy = results(path, "needs a GPU" * (device == "cpu"))["rows"]
    if device == "cpu":
        assert (streamed["skipped"], copy["skipped"]) == ("pool_limit needs a GPU", "pinned_copy needs a GPU")
    else:
        assert (streamed["wrong"], copy["wrong"]) == (0, None)
        assert min(streamed["milliseconds"], copy["milliseconds"]) > 0


@pytest.mark.parametrize("device", DEVICES)
def test_the_tree_is_timed_beside_the_other_routes_and_its_peers(device, tmp_path):
    cases = "{name: uniform, rows: 3000, features: 3, k: 4, stray: 1e12, repeated: 0.05}"
    methods = "{name: knn, dense: [false, true]}, {name: scipy.cKDTree}, {name: radius_neighbors, radius: 0.01}"
    rows = results(experiment(tmp_path, "neighbors", device, cases, methods))["rows"]
    assert [row["wrong"] for row in rows] == [0, 0, 0, None]
    assert all(row["milliseconds"] > 0 for row in rows)


@pytest.mark.parametrize("device", DEVICES)
def test_inner_products_are_judged_as_such_and_adding_is_timed(device, tmp_path):
    pytest.importorskip("torch")
    cases = "{name: gaussian, rows: 40, y_rows: 500, features: 8, k: 4, shift: 30}"
    methods = "{name: NearestNeighbors, metric: inner_product}, {name: torch.product}, "
    methods += "{name: NearestNeighbors.add, times: 3}"
    ours, in_fp16, adding = results(experiment(tmp_path, "neighbors", device, cases, methods))["rows"]
    assert ours["wrong"] == 0 < in_fp16["wrong"]
    assert (adding["wrong"], adding["milliseconds"] > 0) == (None, True)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("device", DEVICES)
def test_the_papers_kmeans_is_compared_with_the_exact_one(device, tmp_path):
    cases = "{name: blobs, rows: 200, features: 2, centers: 4, k: 4, shift: 200, standardize: true}"
    methods = "{name: KMeans}, {name: paper.KMeans, precision: bf16, rho: 1000}, "
    methods += "{name: paper.KMeans, precision: bf16, correction: null, max_iter: 5}"
    exact, corrected, baseline = results(experiment(tmp_path, "paper_kmeans", device, cases, methods))["rows"]
    assert [corrected[name] for name in ("ari", "wrong", "steps", "recomputed")] == [1, 0, exact["steps"], 1]
    assert (baseline["recomputed"], exact["recomputed"]) == (0, None)
    assert max(baseline["ari"], baseline["ami"]) < 0.9


def test_density_and_silhouettes_are_timed_beside_their_peers(tmp_path):
    pytest.importorskip("torch")
    methods = "{name: DBSCAN, eps: 1}, {name: sklearn.DBSCAN, eps: 1}, {name: silhouette}, {name: torch.silhouette}"
    rows = results(experiment(tmp_path, "kmeans", "cpu", "{name: blobs, rows: 200, features: 2, k: 3}", methods))[
        "rows"
    ]
    assert [row["milliseconds"] > 0 for row in rows] == [True] * 4


def test_patches_blends_and_surfaces_are_what_they_say(tmp_path):
    np.save(tmp_path / "rows.npy", pixels := np.arange(1.0, 43)[:, None] ** [1, 2])

    def made(**settings):
        return make_points(Entry("rows", None, settings, ()).with_file(tmp_path / "rows.npy", None), 0).x

    patches = made(patches=7)
    assert len({*map(tuple, patches)}) == 16
    assert (pixels / 42**2).reshape(6, 7, 2)[:, 1:].transpose(2, 0, 1).ravel().tolist() in patches.tolist()
    blends = made(grow="blend", rows=99)
    np.testing.assert_allclose(np.linalg.norm(blends, axis=1), 1)
    assert (blends[:, 1] >= blends[:, 0]).all()
    surface = make_points(Entry("surface", None, {"rows": 50, "features": 9}, ()), 0).x
    assert (surface.shape, abs(surface).max() <= 1) == ((50, 9), True)


def test_a_small_file_grows_into_a_large_case(tmp_path):
    np.save(tmp_path / "tile.npy", tile := np.array([[5.0, 5, 1], [7, 6, 3]]))

    def grown(**settings):
        return make_points(Entry("tile", None, settings, ()).with_file(tmp_path / "tile.npy", None), 0).x

    corners = [[0, 0, 0], [2, 0, 0], [0, 1, 0], [2, 1, 0]]
    assert sorted(grown(grow="tile", rows=8).tolist()) == sorted(
        (tile - tile[0] + np.c_[corners][:, None]).reshape(8, 3).tolist()
    )
    moved = grown(grow="jitter", rows=999)
    assert 0.005 < abs(moved[:, None] / tile - 1).max(axis=2).min(axis=1).mean() < 0.02
    spoilt = grown(grow="jitter", rows=100, stray=1e12, repeated=0.1)
    assert ((spoilt == spoilt[-1]).all(axis=1).sum(), (spoilt == 1e12).all(axis=1).sum()) == (11, 1)


@pytest.mark.parametrize("device", DEVICES)
def test_farthest_counts_samples_that_are_not_the_farthest(device, tmp_path):
    cases = "{name: clouds, clouds: 4, rows: 90, fewest_rows: [20, 90], features: 3, k: 5}"
    rows = results(experiment(tmp_path, "farthest", device, cases, "{name: farthest_points}"))["rows"]
    assert [row["wrong"] for row in rows] == [0, 0]
    batch = batch_task.Batch(np.float32([[[0], [1], [5], [9]]]), np.array([0, 4]))
    assert batch_task.SampleReference(batch, 0).figures(Bound(lambda: np.array([[0, 3, 1, 2]]))) == {"wrong": 0.25}


@pytest.mark.parametrize("device", DEVICES)
def test_kmeans_stacks_counts_wrong_labels(device, tmp_path, monkeypatch):
    cases = "{name: clouds, clouds: 4, rows: 90, fewest_rows: [90, 20], features: 3, k: 5}"
    path = experiment(tmp_path, "kmeans_stacks", device, cases, "{name: kmeans}")
    assert [row["wrong"] for row in results(path, "clouds of one size")["rows"]] == [0, None]

    def mislabelled(*arguments, real=cluster.kmeans, **options):
        centres, labels, inertias = real(*arguments, **options)
        return centres, (labels + 1) % 5, inertias

    monkeypatch.setattr(cluster, "kmeans", mislabelled)
    assert results(path, "clouds of one size")["rows"][0]["wrong"] == 1


def test_a_floor_is_timed_and_not_judged(tmp_path, monkeypatch):
    floor = Method(lambda points, on_gpu, k: Bound(points.x.copy, is_judged=False), {})
    monkeypatch.setitem(TASKS["neighbors"].methods, "pinned_copy", floor)
    data = "{name: gaussian, rows: 50, features: 4, k: 3}"
    _, row = results(experiment(tmp_path, "neighbors", "cpu", data, "{name: knn}, {name: pinned_copy}"))["rows"]
    assert row["milliseconds"] > 0
    assert (row["wrong"], row["checked_rows"]) == (None, None)


@pytest.mark.parametrize("device", DEVICES)
def test_kmeans_reports_wrong_labels_and_inertia(device, tmp_path):
    methods = '{name: KMeans, init: [first, "k-means||"]}, {name: sklearn.KMeans}, {name: flashlib.kmeans}'
    path = experiment(tmp_path, "kmeans", device, "{name: gaussian, rows: 2000, features: 16, k: 16}", methods)
    first, seeded, theirs, flash = results(path)["rows"]
    assert first["wrong"] == seeded["wrong"] == 0
    assert first["inertia"] == pytest.approx(theirs["inertia"], rel=1e-4)
    assert first["inertia"] != seeded["inertia"] < 0.9 * 2000 * 16
    assert flash["wrong"] < 0.02 if has_flashlib(device) else flash["skipped"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.exhaustive
def test_dask_methods_give_the_answers_of_one_machine(device, tmp_path):
    pytest.importorskip("dask_cuda" if device == "cuda" else "distributed")
    data, cluster = "{name: gaussian, rows: 600, features: 8, k: 5", "workers: 2, chunks: 3"
    searches = experiment(
        tmp_path, "neighbors", device, data + ", y: [self, separate]}", f"{{name: distributed.knn, {cluster}}}"
    )
    assert [(row["wrong"], row["checked_rows"]) for row in results(searches)["rows"]] == [(0, 256)] * 2
    methods = f"{{name: KMeans}}, {{name: distributed.KMeans, {cluster}}}"
    direct, sharded = results(experiment(tmp_path, "kmeans", device, data + "}", methods))["rows"]
    assert (sharded["wrong"], sharded["inertia"]) == (0, pytest.approx(direct["inertia"], rel=1e-6))


@pytest.mark.parametrize(
    ("task", "data", "message"),
    [
        ("neighbors", "{name: iris}", "needs the key 'k'"),
        ("kmeans", "{name: iris, k: 3, y: copy}", "'y'"),
        ("distances", "{name: iris, k: 3}", "'k'"),
        ("indexing", "{file: x.npy}", "'file'"),
        ("indexing", "{name: rows, operation: gather, rows: 9}", "needs the key 'features'"),
        (
            "indexing",
            "{name: elements, operation: gather, dim: 0, shape: {value: [1,1,1,1,1,1,1,1,1]}}",
            "from 1 to 8 sizes",
        ),
    ],
)
def test_the_keys_of_a_case_depend_on_the_task(task, data, message, tmp_path, capsys):
    assert main(["run", str(experiment(tmp_path, task, "cpu", data, "{name: knn}"))]) == 2
    assert message in capsys.readouterr().err


def test_too_large_a_k_is_a_skipped_row(tmp_path):
    methods = "{name: knn}, {name: sklearn.NearestNeighbors}, {name: torch.topk}"
    rows = results(experiment(tmp_path, "neighbors", "cpu", "{name: iris, k: 999}", methods), "k is more than")["rows"]
    assert all(row["skipped"] for row in rows)


@pytest.mark.parametrize("device", DEVICES)
def test_indexing_runs_and_checks_every_operation(device, tmp_path):
    operations = "operation: [gather, scatter, scatter_add]"
    data = f"{{name: elements, {operations}, shape: [99, {{value: [5, 40, 7]}}], dim: [0, 1], transposed: true}}, "
    data += f"{{name: rows, {operations}, rows: 300, features: 8, targets: 9, dtype: float64}}"
    methods = "{name: cupymix, deterministic: [false, true]}, {name: torch, deterministic: [false, true]}"
    rows = results(experiment(tmp_path, "indexing", device, data, methods), "dim")["rows"]
    assert len(rows) == 60
    for row in rows:
        lacks_torch = row["settings"]["name"] == "torch" and not importlib.util.find_spec("torch")
        too_few_axes = (row["data"].get("shape"), row["data"].get("dim")) == ([99], 1)
        assert row["skipped"] if lacks_torch or too_few_axes else row["wrong"] == 0


@pytest.mark.parametrize("operation", ["gather", "scatter", "scatter_add"])
def test_an_indexing_method_that_does_nothing_is_wrong(operation):
    case = make_case(Entry("elements", None, {"operation": operation, "shape": (30, 20)}, ()), 0)
    assert IndexingReference(case, 0).figures(Bound(lambda: case.data))["wrong"] > 0.5


@pytest.mark.parametrize("device", DEVICES)
def test_falkon_reports_errors_of_products_and_losses_of_fits(device, tmp_path):
    x = np.random.default_rng(0).normal(9, 3, (600, 20))
    np.savez(tmp_path / "table.npz", X=x, y=np.where(x[:, 0] > 9, 5, 2))
    shared = "n_components: 50, penalty: 1e-4, operation: [dmmv, ridge, logistic]"
    data = f"{{name: gaussian, rows: 600, features: 20, {shared}}}, {{file: table.npz, standardize: true, {shared}}}"
    methods = "{name: cupymix, max_iter: 40}, {name: sklearn.Nystroem}, {name: torch, max_iter: 40}"
    rows = results(experiment(tmp_path, "falkon", device, data, methods))["rows"]
    for ours, sklearn, torch in zip(rows[::3], rows[1::3], rows[2::3], strict=True):
        operation = ours["data"]["operation"]
        assert bool(torch["skipped"]) == (operation == "logistic" or not importlib.util.find_spec("torch"))
        if operation == "dmmv":
            assert sklearn["skipped"]
            assert all(row["worst_error"] < 1e-5 for row in (ours, torch) if not row["skipped"])
        else:
            assert 0 < ours["loss"] < (1.2 if operation == "ridge" and "file" in ours["data"] else 0.5)
            assert all(
                row["loss"] == pytest.approx(ours["loss"], 0.05) for row in (sklearn, torch) if not row["skipped"]
            )


@pytest.mark.parametrize("targets", [np.ones(3), np.full(9, np.nan), np.array(["a"] * 9), np.array([None] * 9)])
def test_a_files_bad_targets_are_a_skipped_row(targets, tmp_path):
    np.savez(tmp_path / "table.npz", X=np.eye(9), y=targets)
    path = experiment(
        tmp_path, "falkon", "cpu", "{file: table.npz, n_components: 2, operation: ridge}", "{name: cupymix}"
    )
    assert "table.npz" in results(path, "table.npz")["rows"][0]["skipped"]


@pytest.mark.parametrize("device", DEVICES)
def test_batches_counts_wrong_answers_in_stacks_and_ragged_clouds(device, tmp_path, monkeypatch):
    data = "{name: clouds, clouds: 5, rows: 90, fewest_rows: [90, 9], features: 3, k: 4}"
    path = experiment(tmp_path, "batches", device, data, "{name: knn}, {name: even_stack}")
    assert [row["wrong"] for row in results(path)["rows"]] == [0, None, 0, None]
    monkeypatch.setattr(
        neighbors, "knn", lambda *x, real=neighbors.knn, **options: [a + 1 for a in real(*x, **options)]
    )
    assert all(row["wrong"] > 0.9 for row in results(path)["rows"][::2])


@pytest.mark.parametrize("device", DEVICES)
def test_training_checks_gradients(device, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    data = "{name: step, loss: [cdist, cdist_in_itself, chamfer, dgcnn], clouds: 2, rows: 12, features: 3}"
    rows = results(path := experiment(tmp_path, "training", device, data, "{name: cupymix}, {name: torch}"))["rows"]
    assert all(row["worst_error"] < 1e-5 for row in rows[:6])
    assert all(row["milliseconds"] and bool(row["torch_megabytes"]) == (device == "cuda") for row in rows)
    monkeypatch.setattr("cupymix.experiments.training_task.cdist", lambda *sides: 2 * cdist(*sides))
    assert results(path)["rows"][0]["worst_error"] > 0.9


@pytest.mark.parametrize("device", DEVICES)
def test_linalg_reports_errors_and_memory(device, tmp_path, monkeypatch):
    methods = "{name: cupymix}, {name: cupymix, on_host: true, max_gpu_mem: 1e6, workers: [1, 2]}, {name: torch}"
    path = experiment(tmp_path, "linalg", device, "{name: matrix, rows: 500, operation: [potrf, lauum]}", methods)
    for row in results(path)["rows"]:
        assert row["worst_error"] < 1e-5 if not row["skipped"] else row["settings"]["name"] == "torch"
        if device == "cuda" and row["settings"].get("on_host"):
            assert 0 < row["megabytes"] <= 1
    for name in "potrf", "lauum":
        monkeypatch.setattr(linalg, name, lambda matrix, **_: matrix)
    assert all(row["worst_error"] > 0.5 for row in results(path)["rows"] if row["settings"]["name"] == "cupymix")


@pytest.mark.parametrize("device", DEVICES)
def test_octree_checks_tables_and_products(device, tmp_path):
    np.save(tmp_path / "cloud.npy", np.random.default_rng(0).normal(5e5, 30, (300, 3)))
    shared = "depth: 4, channels: 8, operation: [build, forward, backward]"
    data = f"{{name: sphere, rows: 500, dtype: float16, {shared}}}, {{file: cloud.npy, {shared}}}"
    for row in results(experiment(tmp_path, "octree", device, data, "{name: cupymix}"))["rows"]:
        assert (row["worst_error"] == 0) == (row["data"]["operation"] == "build")
        assert row["worst_error"] < (1e-3 if "dtype" in row["data"] else 1e-5)


def test_octree_runs_ocnn_beside_ours(tmp_path):
    pytest.importorskip("ocnn")
    data, methods = (
        "{name: sphere, rows: 500, depth: 4, channels: 4, operation: [build, train]}",
        "{name: cupymix}, {name: ocnn}",
    )
    rows = results(experiment(tmp_path, "octree", "cpu", data, methods))["rows"]
    assert [(row["skipped"], row["worst_error"]) for row in rows] == [(None, 0)] * 2 + [(None, None)] * 2
    data = "{name: sphere, rows: 500, depth: 4, dtype: float16, operation: [forward, train]}"
    reasons = [row["skipped"] for row in results(experiment(tmp_path, "octree", "cpu", data, "{name: ocnn}"))["rows"]]
    assert reasons == ["ocnn's Triton kernels need a GPU", "a training step is in float32"]


@pytest.mark.gpu
def test_ocnns_triton_kernels_are_given_the_same_problem(tmp_path, monkeypatch):
    tuner = pytest.importorskip("ocnn.nn.kernels.autotuner")
    # Its tuning would take minutes, so it gets the first of each list of candidates.
    monkeypatch.setattr(tuner, "AUTOSAVE_AUTOTUNE_CACHE", False)
    monkeypatch.setattr(tuner.PersistentCacheAutoTuner, "_benchmark", lambda *arguments: arguments[-1][0])
    monkeypatch.setattr(tuner.TritonPersistentCacheAutotuner, "prune_configs", lambda self, _: self.configs[:1])
    data = "{name: sphere, rows: 500, depth: 4, dtype: float16, operation: [forward, backward]}"
    forward, backward = results(experiment(tmp_path, "octree", "cuda", data, "{name: ocnn}"))["rows"]
    assert max(forward["worst_error"], backward["worst_error"]) < 1e-3


def test_a_tuned_method_tunes_before_it_is_timed_and_in_its_own_file(tmp_path, monkeypatch):
    calls, users = [], os.environ["CUPYMIX_TUNING_FILE"]

    def convolve(*arguments):
        calls.append((autotune.is_tuning(), os.environ["CUPYMIX_TUNING_FILE"] == users))
        return octree.neighbor_conv(*arguments)

    monkeypatch.setattr("cupymix.experiments.octree_methods.neighbor_conv", convolve)
    data = "{name: sphere, rows: 500, depth: 4, operation: forward}"
    results(experiment(tmp_path, "octree", "cpu", data, "{name: cupymix, tuned: true}"))
    assert (calls[0], set(calls[1:])) == ((True, False), {(False, False)})
    assert os.environ["CUPYMIX_TUNING_FILE"] == users


def test_keops_gives_the_same_product(tmp_path):
    pytest.importorskip("pykeops.torch")
    data = "{name: gaussian, rows: 600, features: 3, n_components: 50, operation: [dmmv, ridge]}"
    product, fit = results(experiment(tmp_path, "falkon", "cpu", data, "{name: keops}"))["rows"]
    assert product["worst_error"] < 1e-5
    assert fit["skipped"] == "this peer has only dmmv"


def test_a_peers_failed_factorisation_is_a_skipped_row(tmp_path, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("torch").linalg, "cholesky_ex", lambda matrix: (matrix, 3))
    data = "{name: gaussian, rows: 600, features: 3, n_components: 50, operation: ridge}"
    (row,) = results(experiment(tmp_path, "falkon", "cpu", data, "{name: torch}"))["rows"]
    assert "failed at pivot 2" in row["skipped"]


def test_a_main_loop_needs_a_gpu(tmp_path):
    path = experiment(tmp_path, "neighbors", "cpu", "{name: iris, k: 1}", "{name: knn, mainloop: sm80}")
    (row,) = results(path, "needs a GPU")["rows"]
    assert row["skipped"] == "mainloop needs a GPU"


@pytest.mark.parametrize(
    ("task", "data", "reason"),
    [
        ("neighbors", "{name: blobs, rows: 9, features: 3, k: 1, shift: {value: [1, 2]}}", "shift has 2 values"),
        ("neighbors", "{name: blobs, rows: 9, features: 3, k: 1, y: copy, y_rows: 5}", "y_rows needs y: separate"),
        ("falkon", "{name: iris, operation: ridge, n_components: 150}", "n_components is more than"),
        ("falkon", "{file: a.csv, target: kind, operation: logistic, n_components: 2}", "two values"),
        ("octree", "{file: a.csv, operation: build, depth: 3}", "2 coordinates, not 3"),
    ],
)
def test_a_case_that_cannot_be_made_is_skipped_with_the_reason(task, data, reason, tmp_path):
    (tmp_path / "a.csv").write_text("x,y,kind\n" + "0.5,1,a\n1.5,3,b\n2.5,2,c\n" * 9)
    method = "{name: knn}" if task == "neighbors" else "{name: cupymix}"
    (row,) = results(experiment(tmp_path, task, "cpu", data, method), reason)["rows"]
    assert reason in row["skipped"]
