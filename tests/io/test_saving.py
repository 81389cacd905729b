"""`save` and `load`."""

import io
import json
import pickle
import subprocess
import sys
import warnings
import zipfile

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.pipeline import make_pipeline

import cupymix
from cupymix.falkon import Falkon, LogisticFalkon, MaternKernel, PolynomialKernel
from tests.support import ROOT

X = np.float32([[np.sin(row * step) for step in (1, 2.3, 3.7)] for row in range(1, 25)])
Y = X[:, 0] * X[:, 1]
CASES = {
    "KMeans": (
        cupymix.KMeans(3, init=X[:3], metric="cosine", random_state=np.random.RandomState(1)),
        None,
        "transform",
    ),
    "NearestNeighbors": (cupymix.NearestNeighbors(n_neighbors=2, radius=np.inf), None, "kneighbors"),
    "KNeighborsTransformer": (cupymix.KNeighborsTransformer(metric="cosine"), None, "kneighbors"),
    "Falkon": (Falkon(MaternKernel((1, 2, 3), np.inf), 1e-3, 8, random_state=0), np.column_stack([Y, -Y]), "predict"),
    "LogisticFalkon": (
        LogisticFalkon(PolynomialKernel(), 1e-2, centers=X[:6], class_weight={"no": 2, "yes": 1}),
        np.where(Y > 0, "yes", "no").astype(object),
        "predict_proba",
    ),
}


def described(value):
    if hasattr(value, "get_params"):
        return type(value), {name: described(each) for name, each in vars(value).items() if not name.startswith("_")}
    if isinstance(value, np.random.RandomState):
        return value.get_state()[1].tolist()
    return (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else value


def again(model, tmp_path):
    cupymix.save(model, str(tmp_path / "a.model"))
    return cupymix.load(tmp_path / "a.model")


@pytest.mark.parametrize("name", CASES)
def test_every_estimator_comes_back_whole_fitted_or_not(name, tmp_path):
    model, y, method = CASES[name]
    assert described(again(model, tmp_path)) == described(model)
    frame = pd.DataFrame(X, columns=["a", "ß", "=c"])
    loaded = again(model := clone(model).fit(frame, y), tmp_path)
    assert described(loaded) == described(model)
    np.testing.assert_array_equal(getattr(loaded, method)(frame), getattr(model, method)(frame))
    assert loaded.fit(X[:, ::-1], y).n_features_in_ == 3


@pytest.mark.parametrize("name", CASES)
def test_files_of_version_1_still_load(name):
    model, _, method = CASES[name]
    saved = cupymix.load(ROOT / "tests" / "io" / "saved" / f"{name}-1.model")
    assert described(clone(saved))[1].keys() == described(model)[1].keys()
    np.testing.assert_allclose(getattr(saved, method)(X), pickled_in_version_1()[name][2], atol=1e-3)
    assert getattr(saved, "penalty_", None) == getattr(model, "penalty", None)


def pickled_in_version_1():
    """By name: an estimator that was fitted on X, one of its methods, and what that gave at the time."""
    pytest.importorskip("distributed")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        return pickle.loads((ROOT / "tests" / "io" / "saved" / "estimators-1.pickle").read_bytes())


def test_pickles_of_version_1_still_load_and_can_be_saved(tmp_path):
    estimators = pickled_in_version_1()
    assert len(estimators) == 8
    for model, method, result in estimators.values():
        for each in model, again(model, tmp_path):
            np.testing.assert_allclose(getattr(each, method)(X), result, atol=1e-6)
    saved = cupymix.load(ROOT / "tests" / "io" / "saved" / "DefaultFalkon-1.model")
    assert (saved.penalty, saved.penalty_, saved.max_iter) == (1e-6, 1e-6, 20)
    np.testing.assert_allclose(saved.predict(X), estimators["DefaultFalkon"][2], atol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_a_model_from_the_gpu_loads_as_numpy(name, tmp_path, cupy):
    model, y, method = CASES[name]
    loaded = again(model := clone(model).fit(cupy.asarray(X), y), tmp_path)
    assert not any(isinstance(value, cupy.ndarray) for value in vars(loaded).values())
    np.testing.assert_allclose(getattr(loaded, method)(X), getattr(model, method)(X), atol=1e-4)


def test_centres_that_the_user_has_replaced_are_saved(tmp_path):
    model = cupymix.KMeans(2).fit(X)
    model.cluster_centers_ = [[0, 0, 0], [1, 1, 1]]
    assert (again(model, tmp_path).predict(X) == model.predict(X)).all()


def test_numpy_scalars_are_saved_as_numbers_and_centres_of_another_width_are_refused(tmp_path):
    fitted = cupymix.KMeans(np.int64(3), tol=np.float32(0.5), random_state=0).fit(X)
    cupymix.save(fitted, path := tmp_path / "a.model")
    assert cupymix.load(path).get_params() == fitted.get_params()
    fitted.n_features_in_ = 4
    cupymix.save(fitted, path)
    with pytest.raises(ValueError, match=r"its points are float32 of shape \(3, 3\)"):
        cupymix.load(path)


def test_bfloat16_points_stay_so(tmp_path):
    loaded = again(cupymix.NearestNeighbors().fit(X.astype(ml_dtypes.bfloat16)), tmp_path)
    assert loaded._index.points.array.dtype == ml_dtypes.bfloat16


def test_a_function_is_left_out_with_a_warning_and_other_objects_are_refused(tmp_path):
    with pytest.warns(UserWarning, match="callback is a function"):
        assert again(Falkon(callback=print), tmp_path).callback is None
    for model, message in (
        (make_pipeline(Falkon()), "not Pipeline"),
        (Falkon(centers=object()), "object cannot be saved"),
    ):
        with pytest.raises(TypeError, match=message):
            cupymix.save(model, tmp_path / "a.model")


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    again(cupymix.KMeans(2), tmp_path)

    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", fail)
    with pytest.raises(OSError, match="No space"):
        cupymix.save(cupymix.KMeans(3).fit(X), tmp_path / "a.model")
    assert [cupymix.load(path).n_clusters for path in tmp_path.iterdir()] == [2]


SAVED = ROOT / "tests" / "io" / "saved" / "KMeans-1.model"


def rewritten(path, members=(), **changes):
    with zipfile.ZipFile(SAVED) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        contents = {name: old.read(name) for name in old.namelist()}
        contents["model.json"] = json.dumps(json.loads(contents["model.json"]) | changes)
        for name, content in (contents | dict(members)).items():
            new.writestr(name, content)
    return path


def test_foreign_newer_and_hostile_files_are_refused(tmp_path, monkeypatch):
    path, huge = (
        tmp_path / "a.model",
        b"\x93NUMPY\1\0\x46\0" + b"{'descr': '<f8', 'fortran_order': False, 'shape': (99999999999,)}".ljust(70),
    )
    assert cupymix.load(rewritten(path)).n_clusters == 3
    for changes, message in [
        ({"version": 3}, "version 3, and this cupymix reads up to 2; upgrade"),
        ({"format": "other"}, "not a cupymix model"),
        ({"estimator": "os.system"}, "damaged"),
        ({"parameters": {"kernel": ["Falkon", {"dict": []}]}}, "damaged"),
        ({"fitted": {"dict": [["cluster_centers_", 1]]}}, "cluster_centers_ is a int"),
        ({"members": {"0.npy": huge}}, "not of the size that it states"),
        ({"members": {"model.json": "[" * 10**5}}, "damaged"),
    ]:
        with pytest.raises(ValueError, match=message):
            cupymix.load(rewritten(path, **changes))
    np.savez(tmp_path / "a.npz", X=X)
    path.write_bytes(pickle.dumps(cupymix.KMeans()))
    for foreign in path, tmp_path / "a.npz":
        with pytest.raises(ValueError, match="not a cupymix model"):
            cupymix.load(foreign)
    monkeypatch.setattr("cupymix._cuda.capacity.host_memory", lambda: 10**6)
    with pytest.raises(ValueError, match=r"unpacks to 0\.002"):
        cupymix.load(rewritten(path, {"9.npy": bytes(2 * 10**6)}))


def test_no_cut_or_changed_byte_is_misread(tmp_path):
    path, content, whole = tmp_path / "a.model", SAVED.read_bytes(), described(cupymix.load(SAVED))
    for place in range(0, len(content), 7):
        for damaged in content[:place], content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :]:
            path.write_bytes(damaged)
            try:
                outcome = described(cupymix.load(path))
            except ValueError as error:
                outcome = str(error)
            assert outcome == whole or outcome.startswith(str(path))


def test_settings_beside_the_parameters_are_kept(tmp_path):
    random = np.random.RandomState(np.random.PCG64DXSM(1))
    model = cupymix.KMeans(2, random_state=random).set_output(transform="pandas").fit(pd.DataFrame(X))
    with sklearn.config_context(enable_metadata_routing=True):
        loaded = again(model.set_fit_request(sample_weight="w"), tmp_path)
        assert loaded.get_metadata_routing().fit.requests == {"sample_weight": "w"}
    assert isinstance(loaded.transform(X), pd.DataFrame)
    assert loaded.random_state.rand() == random.rand()
    with pytest.raises(ValueError, match="same order"):
        loaded.predict(pd.DataFrame(X)[[2, 1, 0]])


def test_centres_set_by_hand_with_no_fit_are_saved(tmp_path):
    model = cupymix.KMeans(2, metric="cosine")
    model.cluster_centers_ = X[:2]
    assert (again(model, tmp_path).predict(X) == model.predict(X)).all()


def test_a_file_of_version_2_still_loads():
    model = cupymix.load(ROOT / "tests" / "io" / "saved" / "Table-2.model")
    rows = pd.DataFrame({"shop": ["north", "south"], "size": [1000.0, 3000]})
    np.testing.assert_allclose(model.predict(rows), [1 + 5, 3], atol=0.01)


UNDER_CAPS = """
import resource, sys
from pathlib import Path
from cupymix import load
from cupymix.experiments.config import load_experiments

taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 30,) * 2)
for path in map(Path, sys.argv[1:]):
    try:
        print((load_experiments if path.suffix == ".yaml" else load)(path) and "loaded")
    except ValueError as error:
        print(error)
"""


@pytest.mark.exhaustive
def test_small_files_that_expand_without_end_are_refused_under_caps_on_memory_and_time(tmp_path):
    np.save(large := io.BytesIO(), np.zeros(10**7, "f4"))
    models = {
        "named twice": [{"narrow_array": [9, "bfloat16"]}] * 400,
        "a tuple is not a list": {"tuple": {"array": 9}},
        "among objects": {"objects": [{"array": 9}]},
    }
    cases = {
        rewritten(tmp_path / f"{number}.model", {"9.npy": large.getvalue()}, parameters=parameters): message
        for number, (message, parameters) in enumerate(models.items())
    }
    cases[rewritten(tmp_path / "lists.model", {"model.json": "[" + "[]," * 20_000_000 + "0]"})] = "values; the most"
    start, values = "version: 1\ntask: distances\nmethods: [{name: cdist}]\n", "[" + "0," * 40_000 + "0]"
    for number, (text, message) in enumerate(
        [
            (f"data: [&a {{name: iris, shift: {{value: {values}}}}}{', *a' * 9000}]", "with its aliases"),
            ("data: &a [*a]", "with its aliases"),
            (f"data: [{{name: iris, shift: {{value: {values}}}}}]\nseed: {[1] * 9000}", "the sweeps repeat"),
            (f"data: [{{file: {['a'] * 9000}, shift: {{value: {values}}}}}]", "the sweeps repeat"),
        ]
    ):
        (tmp_path / f"{number}.yaml").write_text(start + text)
        cases[tmp_path / f"{number}.yaml"] = message
    done = subprocess.run([sys.executable, "-c", UNDER_CAPS, *cases], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, message in zip(done.stdout.splitlines(), cases.values(), strict=True):
        assert message in line
