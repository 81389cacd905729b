"""Bad input gets a clear error and loses nothing."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import cupymix
from cupymix._arrays.operand import Kind, Operand
from cupymix._arrays.placement import device_of
from tests.support.reference import assert_within

X = np.random.default_rng(0).standard_normal((150, 20), np.float32)


def spoilt(value, dtype="f4"):
    x = (9 * X).astype(dtype)
    x[140, 19] = value
    return x


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (spoilt(np.nan), "Y has NaN at row 140, column 19"),
        (spoilt(-np.inf), "Y has infinity at row 140, column 19"),
        (spoilt(np.inf, "f2"), "Y has infinity at row 140, column 19"),
        (spoilt(np.nan, "f8"), "Y has NaN at row 140, column 19"),
        (spoilt(2**53 + 1, "i8"), "Y has 9007199254740993 at row 140, column 19, which float64 cannot hold"),
        (spoilt(-(2**63) + 1, "i8"), "which float64 cannot hold"),
        (np.full((150, 20), 2**64 - 1, "u8"), "which float64 cannot hold"),
    ],
    ids=["nan", "infinity", "half", "double", "int64", "negative", "uint64"],
)
def test_bad_values_are_located_and_nothing_is_written(engine, y, message):
    x_there, y_there, out = engine.put(X), engine.put(y), engine.poisoned((150, 150), "f4")
    with engine.active():
        with pytest.raises(ValueError, match=message):
            cupymix.cdist(x_there, y_there, out=out, dtype="f4")
        assert (engine.get(out) == -7).all()
        assert engine.get(y_there).tobytes() == y.tobytes()
        assert_within(engine.get(cupymix.cdist(x_there, x_there, out=out)), X, X)
    assert engine.get(x_there).tobytes() == X.tobytes()


def test_faults_in_stacks_and_zero_rows_for_cosine(planned):
    with pytest.raises(ValueError, match=r"X has NaN at row 40, column 19 of matrix \[2\]"):
        planned.cdist(spoilt(np.nan).reshape(3, 50, 20))
    x = X.copy()
    x[7] = 0
    with pytest.raises(ValueError, match="X is all zeros in row 7, which has no cosine"):
        planned.pdist(x, "cosine")
    assert np.isnan(planned.cdist(x, X, "cosine", check_finite=False)[7]).all()


@pytest.mark.gpu
def test_an_unchecked_inexact_integer_is_never_rounded_in_silence(cupy):
    got = cupymix.cdist(cupy.asarray(spoilt(2**53 + 1, "i8")), cupy.asarray(X), check_finite=False).get()
    assert np.flatnonzero(np.isnan(got).all(axis=1)).tolist() == [140]


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((X, X[:, :5]), {}, ValueError, "X has 20 features but Y has 5"),
        ((X[0],), {}, ValueError, r"X must be a matrix.*X\.reshape\(-1, 1\)"),
        ((X, X[0, 0][...]), {}, ValueError, "Y must be a matrix"),
        ((X[:, :0],), {}, ValueError, "X has 0 features"),
        ((X.reshape(3, 50, 20), X.reshape(2, 75, 20)), {}, ValueError, r"stack of shape \(3,\) and Y of shape \(2,\)"),
        ((X.astype("c8"),), {}, TypeError, "X must hold real numbers, not complex64"),
        ((X, None, "manhattan"), {}, ValueError, "euclidean, sqeuclidean, cosine, haversine, not 'manhattan'"),
        ((X, None, ["cosine"]), {}, ValueError, "metric must be one of"),
        ((X,), {"dtype": "f2"}, TypeError, "dtype must be float32 or float64, not float16"),
        ((X,), {"dtype": "big"}, TypeError, "dtype must be float32 or float64"),
        ((X,), {"rtol": 1e-7}, ValueError, "use rtol=2.4e-07 or more, or dtype='float64'"),
        ((X,), {"rtol": 5e-16, "dtype": "f8"}, ValueError, "cannot be promised for float64"),
        ((X, "cosine"), {}, TypeError, "pass metric='cosine'"),
        ((X,), {"rtol": 10**400}, ValueError, "positive and finite"),
        ((X,), {"rtol": 0}, ValueError, "rtol must be positive"),
        ((X,), {"rtol": float("nan")}, ValueError, "rtol must be positive"),
        ((X,), {"rtol": "1e-3"}, TypeError, "rtol must be a number"),
    ],
)
def test_bad_arguments(planned, arguments, options, error, message):
    there = [planned.put(value) if isinstance(value, np.ndarray) else value for value in arguments]
    with planned.active(), pytest.raises(error, match=message):
        cupymix.cdist(*there, **options)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        ([["1", "2"]], TypeError, "X must hold real numbers"),
        ("points.npy", TypeError, "X must hold real numbers"),
        (None, TypeError, "X must be an array of real numbers"),
        ([[1, None]], TypeError, "NoneType at row 0, column 1"),
        (np.array([[1, "2"]], object), TypeError, "str at row 0, column 1"),
        (np.zeros((2, 2), "M8[s]"), TypeError, "not datetime64"),
        ([[1, 2], [3]], ValueError, "not a rectangular array"),
        ([[0.5, 2**53 + 1]], ValueError, "9007199254740993 at row 0, column 1"),
        ([[1, 10**400]], ValueError, "float64 cannot hold"),
        (pd.DataFrame({"a": [1.0], "city": ["Oslo"]}), TypeError, "column 'city'"),
        (pd.DataFrame({"a": [1.0], "id": [2**53 + 1]}), ValueError, "row 0, column 1, which float64 cannot hold"),
        (pd.DataFrame({"a": pd.array([1, None], "Int32")}), ValueError, "NaN at row 1, column 0"),
        (np.ma.masked_equal([[1, 2]], 2), ValueError, "masked at row 0, column 1"),
        (scipy.sparse.eye(3), TypeError, "toarray"),
        (np.broadcast_to(np.float32(0), (2, 2**30 + 1)), ValueError, "it needs from 1 to"),
    ],
)
def test_bad_host_data(x, error, message):
    with pytest.raises(error, match=message):
        cupymix.cdist(x)


def test_an_out_of_objects_is_refused_even_when_they_are_floats():
    with pytest.raises(TypeError, match="out holds object, but the result is float64"):
        cupymix.cdist(np.eye(2), out=np.zeros((2, 2), object))


def test_pdist_takes_one_matrix():
    with pytest.raises(ValueError, match="X must be a matrix with one point a row, but"):
        cupymix.pdist(X.reshape(3, 50, 20))


def test_a_bad_out(planned):
    square = X[:20].copy()
    x, good = planned.put(square), planned.poisoned((20, 20), "f4")
    overlapping = type(x)((20, 20), "f4", good.data, strides=(4, 4))
    for out, error, message in [
        (good[1:], ValueError, r"out has shape \(19, 20\), but the result has shape \(20, 20\)"),
        (planned.poisoned((20, 20), "f8"), TypeError, "out holds float64, but the result is float32"),
        (square.astype(object), TypeError, "out holds object"),
        (square.tolist(), TypeError, "not a list"),
        (np.broadcast_to(square, (20, 20)), ValueError, "read-only"),
        (overlapping, ValueError, "cannot be written one by one"),
        (x.T, ValueError, "out shares memory with X"),
    ]:
        with planned.active(), pytest.raises(error, match=message):
            cupymix.cdist(x, out=out)
    assert (planned.get(x) == square).all()


@pytest.mark.gpu
def test_an_out_that_the_gpu_cannot_write(cupy):
    with pytest.raises(ValueError, match="out is on the host, but X is on a GPU"):
        cupymix.cdist(cupy.asarray(X[None]), out=np.empty((1, 150, 150), "f4"))
    with pytest.raises(ValueError, match="leading axes cannot be merged"):
        cupymix.cdist(cupy.asarray(X.reshape(3, 2, 25, 20)), out=cupy.empty((3, 3, 25, 25), "f4")[:, :2])


@pytest.mark.parametrize("rows", [2**21, 2**40])
def test_a_result_too_large_is_refused_at_once(planned, rows):
    x = planned.put(np.ones((1, 3), "f4"))
    x = np.broadcast_to(x, (rows, 3))
    for function in (cupymix.cdist, cupymix.pdist):
        with planned.active(), pytest.raises(MemoryError, match=r"GB, more than .* blocks of rows"):
            function(x)
    assert_within(planned.cdist(X), X)


def test_two_devices_are_an_error():
    with pytest.raises(ValueError, match="X is on GPU 0 but Y is on GPU 1"):
        device_of([Operand("X", None, Kind.CUPY, None, 0), Operand("Y", None, Kind.CUPY, None, 1)])
