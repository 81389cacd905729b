"""The paper's k-means: Lloyd's loop with labels from the paper's distances."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import cupymix
from cupymix import paper

RNG = np.random.default_rng(0)
BLOBS = (RNG.uniform(-10, 10, (6, 3)).repeat(50, axis=0) + RNG.standard_normal((300, 3))).astype("f4")


@pytest.mark.usefixtures("on_each_device")
@pytest.mark.parametrize(("precision", "correction"), [("fp16", "fp64"), ("bf16", "same")])
def test_each_step_labels_by_the_papers_distances_and_takes_the_means(precision, correction):
    options, points = {"precision": precision, "correction": correction, "rho": 1.5}, BLOBS + 20
    model = paper.KMeans(6, init=points[::50], max_iter=1, **options).fit(points)
    first, last = (
        paper.pairwise_squared_distances(points, centres, return_info=True, **options)
        for centres in (points[::50], model.cluster_centers_)
    )
    means = [points[first.distances.argmin(axis=1) == label].mean(axis=0, dtype=float) for label in range(6)]
    np.testing.assert_array_equal(model.cluster_centers_, np.float32(means))
    assert model.labels_.tolist() == model.predict(points).tolist() == last.distances.argmin(axis=1).tolist()
    assert 0 < model.recomputed_ == (first.fallback_count + last.fallback_count) / 3600


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_far_from_zero_only_the_correction_keeps_the_clusters(planned):
    points = planned.put(BLOBS + 300)
    with planned.active():
        exact, corrected, baseline = (
            kind(6, random_state=0, max_iter=20, **options).fit(points)
            for kind, options in [
                (cupymix.KMeans, {}),
                (paper.KMeans, {"precision": "bf16"}),
                (paper.KMeans, {"precision": "bf16", "correction": None}),
            ]
        )
        assert (corrected.predict(points) == exact.labels_).all()
    assert (corrected.recomputed_, baseline.recomputed_) == (1, 0)
    assert adjusted_rand_score(planned.get(exact.labels_), planned.get(baseline.labels_)) < 0.6


def test_it_is_saved_and_loaded_as_the_papers(tmp_path):
    cupymix.save(model := paper.KMeans(4, correction=None, random_state=0).fit(BLOBS), tmp_path / "model")
    loaded = cupymix.load(tmp_path / "model")
    assert (type(loaded), loaded.get_params(), loaded.recomputed_) == (paper.KMeans, model.get_params(), 0)
    assert (loaded.predict(BLOBS) == model.labels_).all()


@pytest.mark.parametrize("options", [{"precision": "fp8"}, {"correction": "none"}, {"rho": 0}], ids=str)
def test_bad_options(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        paper.KMeans(2, **options).fit(BLOBS)


RANDOM_SEEDS = {"check_sample_weight_equivalence_on_dense_data": "as for scikit-learn's own KMeans, seeding is random"}


@parametrize_with_checks([paper.KMeans(3, max_iter=10)], expected_failed_checks=lambda _: RANDOM_SEEDS)
def test_scikit_learns_checks(estimator, check):
    with cupymix.use_device("cpu"):
        check(estimator)
