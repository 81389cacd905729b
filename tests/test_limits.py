"""Input at or past a stated limit. Limits that no test could afford to reach are lowered."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import cupymix
from cupymix import falkon, indexing
from cupymix._arrays.operand import take
from cupymix._cuda import autotune
from cupymix._io import models
from cupymix._pairs import bounds
from cupymix._pairs.resident import InvalidValue
from cupymix._pairs.switches import Switches
from cupymix._pairs.tolerance import Accuracy
from cupymix._search import inputs
from cupymix.falkon import _plan as falkon_plans
from cupymix.indexing import _cuda as indexing_cuda
from cupymix.octree import Octree, _cloud, neighbor_conv_backward
from tests.support.cards import HOPPER

X = np.random.default_rng(0).uniform(-1, 1, (40, 3))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: indexing.scatter_(X.astype(object), 0, [[0]], 1.0), TypeError, "input holds object"),
        (lambda: indexing.scatter(X, 0, [[0]], np.str_("1")), TypeError, "src must be an array or a number"),
        (lambda: neighbor_conv_backward(None, X, np.ones((1, 3, 3)), [[0]]), TypeError, "grad must be an array"),
        (lambda: falkon.GaussianKernel(1)(scipy.sparse.csr_array((3, 0))), ValueError, r"has shape \(3, 0\)"),
        (
            lambda: falkon.LogisticPreconditioner(falkon.GaussianKernel(1)).init(X, X[:, 0], 1, 9, intercept=np.inf),
            ValueError,
            "intercept must be finite",
        ),
        (lambda: indexing_cuda._check_alignment(2, 4), ValueError, "do not lie on multiples of their size"),
    ],
)
def test_rare_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_too_many_points_or_nodes_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="the most is 2147483647"):
        Octree.from_points(np.broadcast_to(np.float32(0), (2**31, 3)), 3)
    with pytest.raises(ValueError, match="X has 4294967296 rows, and a GPU takes"):
        inputs.device_array(take("X", np.broadcast_to(0.0, (2**32, 1))))
    monkeypatch.setattr(_cloud, "MOST_NODES", 100)
    with pytest.raises(ValueError, match=r"the tree would have \d+ nodes at one depth; the most is 100"):
        Octree.from_points(X, 5)


def test_too_many_chunks_are_refused():
    sums = pytest.importorskip("cupymix.distributed._sums", exc_type=ImportError)
    with pytest.raises(ValueError, match="make them larger"):
        sums.start_sum(SimpleNamespace(homes=[None] * (sums.MOST_TERMS + 1)), abs, [])


def test_a_model_too_long_to_load_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "_MOST_DOCUMENT_BYTES", 1000)
    with pytest.raises(ValueError, match="too long to save"):
        cupymix.save(cupymix.KMeans(40, init=X.tolist()), tmp_path / "model")
    assert not [*tmp_path.iterdir()]


def test_decisions_are_forgotten_before_they_grow_past_their_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPYMIX_TUNING_FILE", str(tmp_path / "tuning.json"))
    monkeypatch.setattr(autotune, "_MOST_DECISIONS", 2)
    assert [autotune.remembered(key, [turn].pop) for turn, key in enumerate("abaca")] == [0, 1, 0, 3, 4]


@pytest.mark.parametrize(
    ("bound", "real", "unit"),
    [(bounds.float64_bound, "float64", 2.0**-53), (lambda each: bounds.half_bound(each, 1, 16), "float32", 2.0**-24)],
)
def test_no_bound_is_claimed_where_rounding_alone_could_use_up_the_tolerance(bound, real, unit):
    refused, accepted = unit / 2, 1e-3
    for _ in range(100):
        rtol = (refused + accepted) / 2
        if found := bound(Accuracy("sqeuclidean", rtol, real, 1)):
            accepted = rtol
            assert Fraction(found.theta) + 2 * Fraction(unit) < rtol
        else:
            refused = rtol
    assert unit < refused < accepted < 100 * unit


def test_kernel_products_of_very_many_features_sum_in_float64():
    problem = falkon_plans.ProductProblem(1, 1, 2**24, 1, "float32", np.inf, False, False)
    route = falkon_plans.plan_route(problem, HOPPER, Switches())
    assert (route.name, route.real) == ("direct", "float64")


@pytest.mark.parametrize(
    ("raised", "message"), [(InvalidValue(), "changed while it was being read"), (ValueError("own"), "own")]
)
def test_a_refusal_that_no_value_explains_still_reaches_the_caller(raised, message):
    with pytest.raises(ValueError, match=message), inputs.LocatedErrors([take("X", X)], "euclidean"):
        raise raised


def test_no_points_fit_the_default_box():
    assert Octree.from_points(np.empty((0, 3)), 3, bounds="auto").nnum_nempty[3] == 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("call", "search_for_it"),
    [
        (cupymix.cdist, "cupymix.distances._call.Call._check_values"),
        (lambda x: cupymix.paper.pairwise_squared_distances(x, x), "cupymix.paper._call._as_float32"),
        (lambda x: Octree.from_points(x, 3), "cupymix.octree._cuda.check_points"),
    ],
)
def test_a_refused_value_that_is_gone_when_it_is_looked_for_is_still_an_error(cupy, call, search_for_it, monkeypatch):
    monkeypatch.setattr(search_for_it, lambda *_: None)
    with pytest.raises(ValueError, match="changed while it was being read"):
        call(cupy.full((40, 3), np.nan, "f4"))
