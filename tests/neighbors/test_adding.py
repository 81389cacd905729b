"""`NearestNeighbors.add`: the index answers as if it had been fitted on all its rows."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import cupymix
from tests.support.embeddings import HARD_KINDS, METRICS, assert_exact, check_index, exact_lists, hard_rows
from tests.support.engines import Engine

f4, rng = np.float32, np.random.default_rng


def added(engine, index, rows, *, on_host=False):
    with engine.active():
        assert index.add(rows if on_host else engine.put(rows)) is index
    return index


def test_new_rows_get_the_next_indices():
    index = cupymix.NearestNeighbors(n_neighbors=2).add([[0.0], [10]]).add([[4.0]]).add(np.empty((0, 1)))
    assert index.n_samples_fit_ == 3
    assert [each.tolist() for each in index.kneighbors([[5.0]])] == [[[1, 5]], [[2, 0]]]
    assert index.radius_neighbors_graph([[5.0]], 1).toarray().tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_adding_searching_and_saving(seed, metric, engines_for, tmp_path):
    (engine,), random = engines_for("codes"), rng(seed)
    index, pieces = cupymix.NearestNeighbors(metric=metric), []
    for step in range(14):
        kind = "normal" if step == 0 else random.choice([kind for kind in HARD_KINDS if kind != "zero rows"])
        x, y = (side.astype(f4) for side in hard_rows(kind, 3, random.choice([1, 9, 33]) if step else 300, 37, random))
        pieces.append(y)
        added(engine, index, y, on_host=(seed + step) % 3 == 0)
        if random.random() < 0.15:
            cupymix.save(index, tmp_path / "index.npz")
            index = cupymix.load(tmp_path / "index.npz")
        if random.random() < 0.7:
            searcher = Engine(engine.gpu, random.choice(["codes", "codes", "sweep", "scan"]))
            check_index(searcher, index, x, np.vstack(pieces), 6)
    check_index(engine, pickle.loads(pickle.dumps(index)), None, np.vstack(pieces), 2)


@pytest.mark.parametrize("dtypes", ["f2 f2 f4 f2 f8 u1", "u1 u1 i1 i8 i8", "f8 f4 i8"])
def test_no_value_is_rounded_to_the_dtype_of_earlier_rows(dtypes, engines_for):
    (engine,), random = engines_for("codes"), rng(4)
    index, pieces = cupymix.NearestNeighbors(), []
    for dtype in dtypes.split():
        pieces.append(random.uniform(0, 100, (8 if pieces else 200, 37)).astype(dtype))
        check_index(engine, added(engine, index, pieces[-1]), pieces[-1], np.vstack(pieces), 3)


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(("metric", "features"), [("haversine", 2), ("cosine", 5), ("euclidean", 5)])
def test_a_tree_takes_in_the_new_rows(metric, features, on_host, engines_for):
    (engine,), points = engines_for("tree"), rng(5).uniform(-1, 1, (330, features))
    index = cupymix.NearestNeighbors(metric=metric)
    for first, end in (0, 300), (300, 310), (310, 320), (320, 330):
        added(engine, index, points[first:end], on_host=on_host)
        wanted = cupymix.knn(points[-40:], points[:end], k=3, metric=metric)[1]
        with engine.active():
            assert (engine.get(index.kneighbors(engine.put(points[-40:]), 3)[1]) == wanted).all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("rows", [4, 400], ids=["in spare room", "in new memory"])
def test_a_refused_addition_changes_nothing(rows, dtype, engines_for):
    (engine,), points = engines_for("codes"), rng(6).standard_normal((700, 37)).astype(dtype)
    index = added(engine, added(engine, cupymix.NearestNeighbors(metric="cosine"), points[:200]), points[200:201])
    for value, message in (np.nan, "X has NaN at row 3, column 0"), (0, "X is all zeros in row 3"):
        (bad := points[300 : 300 + rows].copy())[3] = value
        with pytest.raises(ValueError, match=message):
            added(engine, index, bad)
    with pytest.raises(ValueError, match="has 36 features"):
        added(engine, index, points[:4, 1:])
    assert index.n_samples_fit_ == 201
    check_index(engine, index, points[300:304], points[:201], 4)
    check_index(engine, added(engine, index, points[201:210]), points[205:209], points[:210], 4)


def test_columns_are_matched_by_name():
    index = cupymix.NearestNeighbors().fit(frame := pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4]}))
    with pytest.raises(ValueError, match="same order"):
        index.add(frame[["b", "a"]])
    assert index.add(frame).n_samples_fit_ == 4


def test_the_index_has_its_own_copy_and_so_has_a_copy_of_it(engines_for):
    (engine,), points = engines_for("codes"), rng(7).standard_normal((230, 37), f4)
    index = added(engine, added(engine, cupymix.NearestNeighbors(), points[:200]), points[200:210])
    check_index(engine, index, points[210:], points[:210], 2)
    other = copy.copy(index)
    added(engine, index, given := points[210:220].copy(), on_host=True)
    given.fill(0)
    added(engine, other, points[220:])
    check_index(engine, index, points[210:], points[:220], 2)
    check_index(engine, other, points[210:], np.vstack([points[:210], points[220:]]), 2)


def test_threads_search_while_others_add(planned):
    """Each search must be the answer for some number of whole additions."""
    points, x = rng(8).standard_normal((4200, 37), f4), rng(9).standard_normal((2, 37), f4)
    piece = np.vstack([x, points[:98]]) + f4(0.01)
    index = added(planned, cupymix.NearestNeighbors(n_neighbors=24), points)
    wanted = [exact_lists(x, np.vstack([points, *[piece] * count]), 24, "euclidean") for count in range(25)]

    def work(number):
        stream = pytest.importorskip("cupy").cuda.Stream(non_blocking=True) if planned.gpu else planned.active()
        with stream:
            if number % 5 == 0:
                return added(planned, index, piece)
            found = [planned.get(array) for array in index.kneighbors(planned.put(x))]
        additions = ((found[1][0] >= 4200) & (found[0][0] == found[0][0, 0])).sum()  # Each has a row by the query.
        return assert_exact(found, wanted[additions], "euclidean")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(100)))
    check_index(planned, index, x, np.vstack([points, *[piece] * 20]), 24)
