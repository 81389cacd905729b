"""`KNeighborsClassifier` and `KNeighborsRegressor`, beside scikit-learn's."""

import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, neighbors

import cupymix
from cupymix import KNeighborsClassifier, KNeighborsRegressor
from cupymix.cli import main
from cupymix.neighbors import _predictors

rng = np.random.default_rng
X = rng(0).random((60, 3))
LABELS = np.array(["007", "b", "=c"], object)[rng(1).integers(3, size=60)]
SEVERAL = np.c_[rng(2).integers(2, size=60), 10 * rng(3).integers(4, size=60)]
each_weighting = pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 / (1 + d)], ids=["u", "d", "f"])


def both(name, x, y, **options):
    """scikit-learn's tree takes the direct formula, and so has no errors of its own."""
    return getattr(cupymix, name)(**options).fit(x, y), getattr(neighbors, name)(algorithm="kd_tree", **options).fit(
        x, y
    )


def without_ties(reference, queries, k):
    distances = reference.kneighbors(queries, k + 1)[0]
    return queries[distances[:, -1] > distances[:, -2] * (1 + 1e-9)]


@each_weighting
@pytest.mark.parametrize("data", ["iris", "wine", "breast_cancer", "digits"])
def test_classes_and_chances_are_scikit_learns(planned, data, weights):
    x, y = getattr(datasets, f"load_{data}")(return_X_y=True)
    ours, theirs = both("KNeighborsClassifier", x[::2], y[::2], n_neighbors=4, weights=weights)
    queries = without_ties(theirs, x[:400], 4)  # Half of them are fitted points, at distance 0.
    assert len(queries) > 100
    chances = planned.get(ours.predict_proba(planned.put(queries)))
    np.testing.assert_allclose(chances, theirs.predict_proba(queries), rtol=1e-12, strict=True)
    np.testing.assert_array_equal(planned.get(ours.predict(planned.put(queries))), theirs.predict(queries), strict=True)


@each_weighting
@pytest.mark.parametrize("columns", [(), (1,), (3,)])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_means_are_scikit_learns(planned, weights, columns, dtype):
    x, y = datasets.load_diabetes(return_X_y=True)
    y = (np.multiply.outer(y, np.arange(1, 1 + columns[0])) if columns else y).astype(dtype)
    ours, theirs = both("KNeighborsRegressor", x[::2], y[::2], weights=weights)
    np.testing.assert_allclose(planned.get(ours.predict(planned.put(x))), theirs.predict(x), rtol=1e-7, strict=True)
    assert ours.score(planned.put(x), planned.put(y), x[:, 0] ** 2) == pytest.approx(theirs.score(x, y, x[:, 0] ** 2))


@pytest.mark.parametrize("y", [LABELS, SEVERAL], ids=["text", "several"])
def test_text_and_several_outputs_in_blocks(planned, y, monkeypatch):
    monkeypatch.setattr(_predictors, "_VOTES_AT_ONCE", 21)
    ours, theirs = both("KNeighborsClassifier", X, y, n_neighbors=4)
    assert ours.predict(planned.put(X + 0.01)).tolist() == theirs.predict(X + 0.01).tolist()
    assert ours.predict(None).tolist() == theirs.predict(None).tolist()
    assert list(map(np.ndarray.tolist, ours.predict_proba(X))) == list(map(np.ndarray.tolist, theirs.predict_proba(X)))
    assert ours.predict(planned.put(X[:0])).shape == (0, *y.shape[1:])


@pytest.mark.parametrize("scale", [2.0**-1060, 1, 2.0**1000])
def test_inverse_distances_do_not_overflow(on_each_device, scale):
    model = KNeighborsRegressor(2, weights="distance").fit(scale * np.array([[1], [-3], [99]]), [8, 4, 0])
    assert model.predict([[0], [scale]]).tolist() == pytest.approx([7, 8])


@pytest.mark.parametrize(
    ("kind", "y"),
    [(KNeighborsClassifier, LABELS), (KNeighborsClassifier, SEVERAL), (KNeighborsRegressor, np.float32(SEVERAL))],
)
def test_a_model_is_its_own_and_comes_back_whole(kind, y, tmp_path, capsys):
    frame, given = pd.DataFrame(X, columns=[*"abc"]), y.copy()
    wanted = (model := kind(3, weights="distance").fit(frame, given)).predict(frame + 0.1)
    given[...] = given[0]
    cupymix.save(model, tmp_path / "a.model")
    for each in model, cupymix.load(tmp_path / "a.model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(each.predict(frame + 0.1), wanted, strict=True)
    (frame + 0.1).to_parquet(tmp_path / "new.parquet")
    assert (
        main(
            [
                "predict",
                *(str(tmp_path / name) for name in ("a.model", "new.parquet")),
                "-o",
                str(tmp_path / "p.parquet"),
            ]
        )
        == 0
    )
    assert (
        pd.read_parquet(tmp_path / "p.parquet").filter(like="prediction").to_numpy().ravel().tolist()
        == wanted.ravel().tolist()
    )


def test_a_model_whose_targets_are_not_among_its_classes_is_damaged(tmp_path):
    cupymix.save(KNeighborsClassifier().fit(X, LABELS), tmp_path / "a.model")
    with zipfile.ZipFile(tmp_path / "a.model") as whole, zipfile.ZipFile(tmp_path / "b.model", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, whole.read(name).replace(json.dumps(["007", "=c", "b"]).encode(), b'["007"]'))
    with pytest.raises(ValueError, match="not among its classes"):
        cupymix.load(tmp_path / "b.model")


def test_a_function_of_weights_is_not_dropped_from_a_saved_model(tmp_path):
    with pytest.raises(TypeError, match="cannot be saved"):
        cupymix.save(KNeighborsRegressor(weights=lambda d: d + 1), tmp_path / "a.model")


@pytest.mark.parametrize(
    ("kind", "options", "y", "message"),
    [
        (KNeighborsClassifier, {"weights": "inverse"}, LABELS, "weights must be 'uniform', 'distance' or a function"),
        (KNeighborsClassifier, {"weights": lambda d: 0 * d}, LABELS, "no weight to any neighbour"),
        (KNeighborsClassifier, {"weights": lambda d: d[:, 0]}, LABELS, r"must keep the shape \(60, 5\)"),
        (KNeighborsClassifier, {"n_neighbors": 61}, LABELS, "n_neighbors=61 must be from 1"),
        (KNeighborsClassifier, {}, X[:, 0], "Unknown label type"),
        (KNeighborsClassifier, {}, LABELS[1:], "give each row a target"),
        (KNeighborsRegressor, {}, np.full(60, 2**53 + 1), "cannot hold"),
        (KNeighborsRegressor, {}, X[:, 0] * np.nan, "y has NaN at row 0"),
    ],
)
def test_bad_input(kind, options, y, message):
    with pytest.raises(ValueError, match=message):
        kind(**options).fit(X, y).predict(X)


def test_a_refused_fit_leaves_the_earlier_one_whole():
    model = KNeighborsClassifier(1).fit(X, LABELS)
    for x, y in (X[:9], X[:9, 0]), (X[:9] * np.nan, SEVERAL[:9]):
        with pytest.raises(ValueError, match=r"label type|NaN"):
            model.fit(x, y)
    assert (model.predict(X) == LABELS).all()
