"""The default seeding of many points, which draws a sample, is as good as scikit-learn's greedy k-means++."""

import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster

import cupymix
from cupymix._pairs.resident import CheckedWork, read_rows
from cupymix.cluster import _greedy, _greedy_cuda, _seeding
from cupymix.cluster._cpu import HostPoints

rng = np.random.default_rng


@pytest.fixture(autouse=True)
def _small_sets_are_sampled(monkeypatch):
    monkeypatch.setattr(_seeding, "_LEAST_SAMPLED_POINTS", 1)


def final_inertias(points, clusters, seeds):
    """Ours, and scikit-learn's."""
    return np.array(
        [
            [kind(clusters, random_state=seed).fit(points).inertia_ for seed in range(seeds)]
            for kind in (cupymix.KMeans, cluster.KMeans)
        ]
    )


def test_only_the_sample_is_read_for_each_centre(monkeypatch):
    counts, greedy = [], HostPoints.plus_plus
    monkeypatch.setattr(
        HostPoints, "plus_plus", lambda points, *rest: counts.append(points.count) or greedy(points, *rest)
    )
    with cupymix.use_device("cpu"):
        for clusters in 16, 17, 200:
            cupymix.KMeans(clusters, max_iter=1).fit(rng(0).standard_normal((4000, 2)))
    assert counts[0] == counts[2] == 4000
    assert counts[1] <= 171


def test_small_far_clusters_each_get_a_centre(planned):
    random = rng(1)
    far = 1e4 * np.vstack([np.eye(4), -np.eye(4)]).repeat(3, axis=0)
    points = (np.vstack([far, np.zeros((100_000, 4))]) + random.standard_normal((100_024, 4))).astype("f4")
    with planned.active():
        labels, again = (cupymix.KMeans(20, max_iter=1, random_state=0).fit(points).labels_ for _ in range(2))
    assert (np.bincount(labels)[labels[:24]] <= 3).all()
    assert (labels == again).all()


def test_many_centres_are_picked_in_few_rounds_and_one_to_a_blob(planned, monkeypatch):
    random, rounds, picks = rng(3), [], _greedy.picks_in_round
    for module in _greedy, _greedy_cuda:
        monkeypatch.setattr(module, "picks_in_round", lambda *arguments: rounds.append(1) or picks(*arguments))
    points = (random.uniform(-1000, 1000, (600, 20)).repeat(4, axis=0) + random.standard_normal((2400, 20))).astype(
        "f4"
    )
    with planned.active():
        labels, again = (cupymix.KMeans(600, max_iter=1, random_state=0).fit(points).labels_ for _ in range(2))
    assert (np.bincount(labels) == 4).all()
    assert (labels == again).all()
    assert 0 < len(rounds) < 2 * 60


def picked_in_rounds(points, weights, first, uniforms):
    """The method of docs/methods.md in a plain loop. On small integers all its sums are exact."""
    clusters, chosen, drawn = len(uniforms), [first], 0
    squares = cdist(points[[first]], points, "sqeuclidean")[0]
    while len(chosen) < clusters:
        winners, running = [], np.cumsum(weights * squares)
        for pick in range(drawn, drawn := drawn + math.ceil(min(len(chosen), clusters - len(chosen)) / 2)):
            shifted = (uniforms[pick % clusters] + pick // clusters * (5**0.5 - 1) / 2) % 1
            trials = running.searchsorted(shifted * running[-1], "right")
            winners.append(
                trials[(np.minimum(cdist(points[trials], points, "sqeuclidean"), squares) @ weights).argmin()]
            )
        between = cdist(points[winners], points[winners], "sqeuclidean")
        kept = [row for place, row in enumerate(winners) if (between[place, :place] >= squares[row]).all()]
        squares, chosen = np.minimum(squares, cdist(points[kept], points, "sqeuclidean").min(axis=0)), chosen + kept
    return chosen


@pytest.mark.parametrize(
    "card", [pytest.param("cpu_card", marks=pytest.mark.exhaustive), pytest.param("cupy", marks=pytest.mark.gpu)]
)
@pytest.mark.parametrize(("dtype", "is_weighted"), [("f4", True), ("f8", False)])
def test_the_kernels_pick_what_a_plain_loop_does(card, dtype, is_weighted, request):
    cupy, random = request.getfixturevalue(card), rng(5)
    points, uniforms = random.integers(200, size=(4201, 3)).astype(dtype), random.random((520, 3))
    weights = random.integers(3, size=len(points)).astype("f8") if is_weighted else np.ones(len(points))
    work = CheckedWork(0, cupy.cuda.get_current_stream())
    rows = read_rows(work, cupy.asarray(points), points.dtype.name)
    found = _greedy_cuda.greedy_rows(work, rows, cupy.asarray(weights) if is_weighted else None, [7], uniforms[None])
    assert found.tolist() == picked_in_rounds(points, weights, 7, uniforms)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_many_centres_among_few_distinct_rows_of_some_weight(planned):
    points, weights = rng(4).integers(6, size=(900, 3)).astype("f4"), np.arange(900) % 5 / 4
    with planned.active():
        assert cupymix.KMeans(512, max_iter=1, random_state=0).fit(points, sample_weight=weights).inertia_ == 0


@pytest.mark.exhaustive
def test_blobs():
    random = rng(2)
    points = (random.uniform(-10, 10, (40, 8)).repeat(50, axis=0) + random.standard_normal((2000, 8))).astype("f4")
    ours, theirs = final_inertias(points, 40, 50)
    assert ours.mean() <= theirs.mean() + 2 * np.sqrt((ours.var(ddof=1) + theirs.var(ddof=1)) / 50)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["sift_photos", "diamonds"])
def test_real_rows(name, data_folder):
    ours, theirs = final_inertias(np.load(data_folder / f"{name}.npz")["X"][::10].astype("f4"), 32, 10)
    assert ours.mean() <= 1.01 * theirs.mean()
