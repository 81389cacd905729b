"""`mask` and `exclude` leave the same lists as taking the forbidden points out of the reference's order."""

import numpy as np
import pytest

import cupymix
from cupymix._cuda import capacity
from cupymix._search import host
from tests.support.batches import Batch
from tests.support.engines import Engine
from tests.support.searches import drawn_points

f4, rng = np.float32, np.random.default_rng


@pytest.mark.parametrize("share", [0, 0.002, 0.05, 0.7, 1])
@pytest.mark.parametrize("features", [3, 20])
def test_only_true_rows_are_found(every_searcher, share, features):
    random = rng(features)
    points, mask = drawn_points("duplicates", 1400, features, random).astype(f4), random.random(1400) < share
    batch = Batch(every_searcher, points[:90] + f4(0.1), points).restricted(mask)
    batch.knn(1)
    batch.knn(12)
    batch.knn(5, check_finite=False)
    batch.within(batch.radii(random))
    batch = Batch(every_searcher, points[:500]).restricted(mask[:500])
    batch.knn(4)
    batch.knn(4, include_self=True)
    batch.knn(600, radius=batch.radii(random))
    batch.within(batch.radii(random))


@pytest.mark.parametrize("classes", [1, 2, 9, 700])
@pytest.mark.parametrize("features", [3, 20])
def test_no_point_with_the_querys_label_is_found(every_searcher, classes, features):
    random = rng(classes)
    labels = random.integers(classes, size=1400)
    # A query's nearest points have its own label, and only the high half of the bits tells labels apart.
    points = (
        random.standard_normal((1400, features)) + 4 * random.standard_normal((classes, features))[labels]
    ).astype(f4)
    points[::5], labels = points[0], labels << 32
    batch = Batch(every_searcher, points[:90], points).restricted(None, (labels[:90], labels))
    batch.knn(1)
    batch.knn(12, check_finite=False)
    batch = Batch(every_searcher, points[:500])
    batch.restricted(None, (labels[:500],) * 2).knn(4)
    batch.restricted(random.random(500) < 0.6, (labels[:500], labels[900:])).knn(4, include_self=True)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_batches(every_searcher, metric):
    random = rng(0)
    x, y = random.standard_normal((2, 3, 40, 9)), random.standard_normal((3, 300, 9))
    labels = random.integers(3, size=40).astype("u1"), random.integers(3, size=(3, 300)).astype("i2")
    for mask in random.random(300) < 0.5, random.random((3, 300)) < [[0], [0.01], [0.9]]:
        Batch.of_stacks(every_searcher, x, y, metric).restricted(mask, labels).knn(6)
        Batch.of_stacks(every_searcher, y, None, metric).restricted(mask).within(0.4)
    sizes, points = [0, 5, 1300, 0, 200], random.standard_normal((1505, 9), f4)
    batch = Batch(every_searcher, points, None, sizes, metric=metric)
    batch.restricted(random.random(1505) < 0.9, (random.integers(4, size=1505),) * 2).knn(7)


@pytest.mark.parametrize("features", [2, 30])
def test_a_fitted_index_forgets_each_mask(planned, features):
    points = rng(0).standard_normal((5000, features), f4)
    batch = Batch([], points[:60], points)
    with planned.active():
        fitted = cupymix.NearestNeighbors(n_neighbors=6).fit(planned.put(points))
        for mask in rng(1).random(5000) < 0.5, None, np.arange(5000) < 3, None:
            found = fitted.kneighbors(planned.put(points[:60]), mask=mask)[1]
            assert (planned.get(found) == batch.restricted(mask).lists(6)[1]).all()


def test_blocks_and_halves(planned, monkeypatch):
    random = rng(0)
    points, mask, labels = (
        random.integers(4, size=(900, 5)).astype(f4),
        random.random(900) < 0.5,
        random.integers(3, size=(2, 900)),
    )
    monkeypatch.setattr(capacity, "planned_bytes", lambda device: 60_000 if device is None else 1e6)
    for batch in Batch([planned], points), Batch([planned], points, None, [100, 500, 300]):
        batch.on_host = True
        batch.restricted(mask, tuple(labels)).knn(5, include_self=True)
        batch.restricted(mask, tuple(labels)).knn(5)
        batch.restricted(mask).within(1)


def test_the_host_takes_no_reference_of_an_excluded_pair_when_lists_run_out(monkeypatch):
    counts, points, labels = [], rng(0).standard_normal((500, 20), f4), np.arange(500) < 2
    monkeypatch.setattr(
        host,
        "references",
        lambda *pairs, real=host.references: counts.append(len(pairs[2])) or real(*pairs),
    )
    Batch([Engine(False)], points[2:], points).restricted(None, (labels[2:], labels)).knn(5)
    assert sum(counts) == 2 * 498


def test_a_bad_value_is_refused_even_in_a_masked_row(searcher):
    points = rng(0).standard_normal((900, 20), f4)
    points[7, 1] = np.nan
    with pytest.raises(ValueError, match="row 7"):
        searcher.search(cupymix.knn, points[10:], points, k=2, mask=np.arange(900) > 7)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"mask": [0, 1, 1, 0, 1]}, TypeError, "must hold bools"),
        ({"mask": [True] * 3}, ValueError, r"in the shape \(5,\)"),
        ({"mask": [True]}, ValueError, "one bool for each point"),
        ({"exclude": np.arange(5)}, TypeError, "must be a pair"),
        ({"exclude": ([0.0, 1, 2], range(5))}, TypeError, "must hold integers"),
        ({"exclude": (np.arange(5), np.arange(3))}, ValueError, "one label for each query"),
        ({"exclude": (np.arange(3), np.arange(5, dtype="u8"))}, TypeError, "one dtype"),
    ],
)
def test_bad_masks_and_labels_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        cupymix.knn(np.zeros((3, 2)), np.zeros((5, 2)), k=1, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("share", [0.001, 0.5])
def test_masks_and_labels_leave_nothing_to_the_scan(share, scanned):
    random = rng(0)
    labels, mask = random.integers(5, size=300_000), random.random(300_000) < share
    points = (random.standard_normal((300_000, 32)) + 2 * random.standard_normal((5, 32))[labels]).astype(f4)
    options = {"k": 5, "mask": mask, "exclude": (labels[:600], labels)}
    found = Engine(True).search(cupymix.knn, points[:600], points, **options)[1]
    assert scanned == [0]
    assert (found == Engine(False).search(cupymix.knn, points[:600], points, **options)[1]).all()
