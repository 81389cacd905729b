"""The host passes over rows whose label cannot have changed. Its labels must be exact however the centres move."""

import numpy as np
import pytest

from cupymix._pairs.switches import switched
from cupymix._search import labelling
from cupymix._search.reference import compared_rows
from tests.support.kmeans_reference import exact_labels
from tests.support.searches import KINDS, drawn_points

rng = np.random.default_rng


@pytest.fixture(autouse=True, params=[None, "tree"])
def _by_each_route(request):
    with np.errstate(all="ignore"), switched(request.param):
        yield


@pytest.mark.parametrize("kind", KINDS.split(","))
@pytest.mark.parametrize(("features", "clusters"), [(1, 2), (3, 1), (3, 17), (40, 70)])
def test_labels_are_exact_after_moves_of_every_size(kind, features, clusters):
    x, random = drawn_points(kind, 600, features, rng(0)).astype("f8"), rng(1)
    labeller, centres = labelling.HostLabeller(x, "euclidean"), x[:clusters].copy()
    for exponent in [0, *random.integers(-17, 0, 12), 0]:
        moved = random.random((clusters, 1)) < random.choice([0.1, 1])
        centres += moved * 10.0**exponent * (x[random.integers(len(x), size=clusters)] - centres)
        labels = labeller.labels(centres)
        assert (labels == exact_labels(x, centres)).all(), exponent
        labels[:] = 0  # Lloyd changes labels when it fills an empty cluster.


@pytest.mark.parametrize("scale", [1e-170, 1e-140, 1, 1e140, 1e170])
def test_a_row_changes_sides_when_both_centres_use_up_its_margin(scale):
    """On a line the triangle inequality is tight, and a tie goes to the lower label."""
    unit = 2.0 ** np.frexp(scale)[1]
    x = unit * np.arange(-64.0, 65)[:, None]
    labeller = labelling.HostLabeller(x, "euclidean")
    for middle in [0, 1, 2, 4, 3, 3 - 2.0**-40, 3, -9]:
        labels = labeller.labels(unit * (middle + np.array([[-100.0], [100.0]])))
        assert (labels == (x[:, 0] > unit * middle)).all(), middle


def test_cosine_margins_follow_the_centres_directions():
    x = compared_rows(rng(0).standard_normal((500, 3)), "cosine")
    labeller, centres = labelling.HostLabeller(x, "cosine"), 1e-6 * x[:5]
    for step in range(8):
        centres = centres + 1e-7 * rng(step).standard_normal(centres.shape)
        assert (labeller.labels(centres) == (x @ compared_rows(centres, "cosine").T).argmax(axis=1)).all()


def test_a_small_move_searches_for_few_rows(monkeypatch):
    x, found, closest = rng(0).random((5000, 3)), [], labelling.closest
    monkeypatch.setattr(labelling, "closest", lambda *given: found.append(closest(*given)) or found[-1])
    labeller = labelling.HostLabeller(x, "euclidean")
    for centres in x[:8], x[:8] + 1e-3, x[:9]:
        assert (labeller.labels(centres) == exact_labels(x, centres)).all()
    counts = [len(each.labels) for each in found]
    assert counts[0] == counts[2] == 5000
    assert 0 < counts[1] < 250


@pytest.mark.parametrize("clusters", [700, 1100])
def test_many_centres_on_a_grid_with_ties(clusters):
    x = rng(0).integers(14, size=(9000, 3)).astype("f8")
    labeller, centres = labelling.HostLabeller(x, "euclidean"), x[:clusters].copy()
    for shift in 0, 0, 0.5, 1e-9:
        centres[::50] += shift
        assert (labeller.labels(centres) == exact_labels(x, centres)).all()
