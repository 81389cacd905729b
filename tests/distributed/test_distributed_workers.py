"""What moves between Dask workers, and what happens when one is lost."""

import os
import pickle
import signal
import time

import numpy as np
import pytest

pytest.importorskip("dask.array")

from dask.sizeof import sizeof
from distributed import get_worker

import cupymix
from cupymix import distributed, falkon
from cupymix._cuda.budget import Budget
from cupymix.cluster._part import Centres
from cupymix.distributed import _candidates, _points, _shard, _system, _tasks
from cupymix.distributed._chunks import Chunks, Place
from tests.support import dask_clusters

X = np.random.default_rng(0).standard_normal((16000, 32)).astype(np.float32)


def _received(dask_worker):
    return [
        (key, entry["total"] / len(entry["keys"]))
        for entry in dask_worker.transfer_incoming_log
        for key in entry["keys"]
    ]


def _forget(dask_worker):
    dask_worker.transfer_incoming_log.clear()


def moved(site, work):
    """The keys that went from one worker to another, and their bytes."""
    site.client.run(_forget)
    work()
    transfers = [transfer for log in site.client.run(_received).values() for transfer in log]
    return {key for key, _ in transfers}, sum(size for _, size in transfers)


def keys_of(array):
    return {key for (key,) in array.__dask_keys__()}


def test_a_lloyd_step_moves_no_more_for_more_points_or_chunks(site):
    def bytes_of_a_step(rows):
        def fit(steps):
            assert distributed.KMeans(64, init=X[:64], max_iter=steps, tol=0).fit(rows).n_iter_ == steps

        (_, short), (keys, long) = moved(site, lambda: fit(1)), moved(site, lambda: fit(4))
        assert not keys & keys_of(rows)
        return (long - short) / 3

    # One total of 25 bytes an entry goes to the first worker, and float32 centres with their weights come back.
    expected = 64 * 33 * 25 + 64 * (32 * 4 + 8)
    for rows in site.dealt(X[:2000], 1000), site.dealt(X, 8000), site.dealt(X, 2000):
        assert bytes_of_a_step(rows) == pytest.approx(expected, rel=0.1)


@pytest.mark.exhaustive
def test_chunks_stay_on_a_busy_worker_while_another_is_idle(site):
    rows = site.dealt(X, 4000, workers=1)
    for work in [
        lambda: distributed.knn(X[:4000], rows, k=5)[1].compute(),
        lambda: distributed.nearest(rows, X[:4000])[1].compute(),
        lambda: distributed.KMeans(300, max_iter=2, random_state=0).fit(rows),
        lambda: distributed.Falkon(n_components=500, max_iter=2).fit(rows, X[:, 0]),
    ]:
        keys, size = moved(site, work)
        assert not keys & keys_of(rows)
        assert size < X.nbytes


@pytest.mark.parametrize("workers", [1, 2])
def test_chunks_that_share_a_task_give_the_same_bits_and_stay(site, workers, monkeypatch):
    rows, found = site.dealt(X[:2000].astype(float), 500, workers), []

    def fit():
        clustering = distributed.KMeans(9, init=X[:9], max_iter=3).fit(rows)
        regression = distributed.Falkon(n_components=40, max_iter=3, random_state=0).fit(rows, X[:2000, 0])
        found.append((clustering.cluster_centers_.tobytes(), regression.dual_coef_.tobytes()))

    for in_task in 1, 4:
        monkeypatch.setattr(Chunks, "in_task", in_task)
        assert not moved(site, fit)[0] & keys_of(rows)
    assert found[0] == found[1]


def _slowly_name_the_worker(_):
    time.sleep(0.4)  # Dask looks for work to steal once a second.
    return get_worker().address


def test_an_idle_worker_steals_no_slow_task_from_a_chunks_worker(site):
    chunks = Chunks("X", site.dealt(X[:80], 10, workers=1))
    workers = _tasks.gather(_tasks.start_each(_slowly_name_the_worker, chunks.homes, chunks.blocks))
    assert set(workers) == {min(site.client.nthreads())}


def kill_a_worker(site, which):
    pids = site.client.run(os.getpid)
    os.kill(pids[sorted(pids)[which]], signal.SIGKILL)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def own_site(request):
    with dask_clusters.started(request.param == "gpu") as site, site.client.as_current():
        yield site


@pytest.mark.parametrize("which", [0, 1], ids=["first", "second"])
@pytest.mark.exhaustive
def test_a_worker_killed_during_kmeans_changes_nothing(own_site, which, monkeypatch):
    def fit(rows):
        model = distributed.KMeans(20, max_iter=6, tol=0, random_state=0).fit(rows)
        return model.cluster_centers_.tobytes(), own_site.get(model.labels_).tobytes(), model.inertia_

    x, average, steps = X[:3000].astype(float), _points.ShardedPoints.average, []

    def average_and_kill(points, *arguments):
        averages = average(points, *arguments)
        steps.append(points.count)
        if steps.count(len(x)) == 3:
            kill_a_worker(own_site, which)
        return averages

    expected, before = fit(own_site.array(x, 500)), set(own_site.client.nthreads())
    monkeypatch.setattr(_points.ShardedPoints, "average", average_and_kill)
    assert fit(own_site.dealt(x, 500)) == expected
    assert len(before - set(own_site.client.nthreads())) == 1


@pytest.mark.exhaustive
def test_killing_the_preconditioners_worker_changes_nothing(own_site):
    def fit(callback):
        model = distributed.Falkon(n_components=60, max_iter=6, tol=0, random_state=0, callback=callback)
        return model.fit(own_site.dealt(X[:3000], 500), np.sin(X[:3000, 0])).dual_coef_.tobytes()

    expected, before = fit(None), set(own_site.client.nthreads())
    assert fit(lambda step, *_: step == 3 and kill_a_worker(own_site, 0)) == expected
    assert len(before - set(own_site.client.nthreads())) == 1


@pytest.mark.exhaustive
def test_threads_of_one_worker_share_its_shards_and_the_model_outlives_them(tmp_path):
    x = X[:3000]
    with dask_clusters.started(workers=1, threads=4) as site, site.client.as_current():
        rows = site.array(x, 500)
        np.testing.assert_array_equal(site.get(distributed.knn(rows, k=3)[1]), cupymix.knn(x, k=3)[1])
        model = distributed.KMeans(9, init=x[:9], max_iter=3).fit(rows)
        labels = site.get(model.labels_)
    with pytest.warns(UserWarning, match="labels_ went with its cluster"):
        cupymix.save(model, tmp_path / "model")
    np.testing.assert_array_equal(cupymix.load(tmp_path / "model").predict(x), labels)


def test_the_callers_choice_of_device_reaches_the_workers(site):
    if site.gpu:
        pytest.skip("the workers have a GPU")
    rows = site.array(X[:50], 20)
    with cupymix.use_device("cuda"):
        lazy = distributed.cdist(rows), distributed.knn(rows, k=1)[1]
    for result in lazy:
        with pytest.raises(RuntimeError, match="the device 'cuda' was asked for"):
            result.compute()


def test_what_a_worker_holds_can_be_spilled_to_disk_and_counts_as_its_memory():
    x = X[:2000]
    place, centres = Place("X", 7, x.shape, x.dtype), Centres(x[:9])
    basis = _system._Basis(
        falkon.GaussianKernel(5.0)._formula(falkon._samples.Samples.of("C", x[:300])), x[:300], "float32", Budget()
    )
    for held, use in [
        (_shard.Shard(place, x, None, "euclidean", 9), lambda shard: shard.assign(centres)),
        (
            _candidates.Searched(place, x, "cosine"),
            lambda searched: _candidates.search(2, [searched], place, x).indices,
        ),
        (_system._factor(basis, 1e-5, np.ones(300), 1e-3), lambda factors: factors.solve(x[:300], "T", "A", "Tt")),
    ]:
        expected = use(held)
        assert sizeof(held) > x.nbytes
        np.testing.assert_array_equal(use(pickle.loads(pickle.dumps(held))), expected)
