"""Haversine distances are within rtol plus 2e-15 of the exact angle, and ordered alike on every device."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import haversine_distances

import cupymix
from cupymix._pairs import sphere
from tests.support.engines import Engine
from tests.support.reference import HAS_WIDE_FLOATS, reference_order, reference_squares

pytestmark = pytest.mark.skipif(not HAS_WIDE_FLOATS, reason="long double is only float64 here")
rng, MILLIMETRE = np.random.default_rng, 1e-3 / 6.371e6
RTOL = {"f4": 1e-5, "f8": 1e-11}


def exact_angles(x, y):
    """By the wider type, whose errors are under 1e-18."""
    (x_up, x_around), (y_up, y_around) = (np.moveaxis(side.astype(np.longdouble), -1, 0) for side in (x, y))
    a = np.stack([np.cos(x_up) * np.cos(x_around), np.cos(x_up) * np.sin(x_around), np.sin(x_up)], -1)[..., :, None, :]
    b = np.stack([np.cos(y_up) * np.cos(y_around), np.cos(y_up) * np.sin(y_around), np.sin(y_up)], -1)[..., None, :, :]
    return 2 * np.arctan2(np.sqrt(((a - b) ** 2).sum(-1)), np.sqrt(((a + b) ** 2).sum(-1)))


def hard_places(dtype):
    """Poles, both sides of the date line, many turns round and a grid; their antipodes; and a millimetre from each."""
    random, pole = rng(0), np.pi / 2
    grid = np.radians([(up, around) for up in (-90, -45, 0, 45, 90) for around in (-180, -90, 0, 90, 179.999, 180)])
    places = np.vstack(
        [grid, random.uniform(-1, 1, (60, 2)) * [pole, np.pi], random.uniform(-1, 1, (10, 2)) * [pole, 1e6]]
    )
    places = np.vstack([places, places * [-1, 1] + [0, np.pi]])
    moved = places + MILLIMETRE * random.standard_normal(places.shape)
    return np.vstack([places, moved]).clip([-pole, -np.inf], [pole, np.inf]).astype(dtype)


def is_accurate(found, exact, rtol):
    return bool((abs(found - exact) <= rtol * exact + 2e-15).all())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_cdist_and_pdist(planned, dtype):
    places = hard_places(dtype)
    exact, whole = exact_angles(places, places), planned.cdist(places, None, "haversine")
    assert (whole.dtype, is_accurate(whole, exact, RTOL[dtype])) == (dtype, True)
    assert (planned.pdist(places, "haversine") == whole[np.triu_indices(len(places), 1)]).all()
    assert is_accurate(planned.cdist(places[:9], places, "haversine", dtype="f8", rtol=4e-15), exact[:9], 4e-15)
    stack = places.reshape(4, -1, 2)
    assert is_accurate(planned.cdist(stack, stack[0, :7], "haversine"), exact_angles(stack, stack[0, :7]), RTOL[dtype])
    # The usual formula misses the promise, so the check can fail.
    assert not is_accurate(haversine_distances(places), exact, 1e-11)
    np.testing.assert_allclose(whole[:90, :90], haversine_distances(places[:90].astype("f8")), atol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_searches_are_ordered_by_the_chord_and_give_the_hosts_bits(every_searcher, dtype):
    places, options = hard_places(dtype), {"metric": "haversine"}
    order = reference_order(reference_squares(sphere.unit_vectors(places), None, "euclidean"), True)
    exact = np.take_along_axis(exact_angles(places, places), order, axis=1)
    on_host = Engine(False).search(cupymix.knn, places, k=len(places) - 1, **options)[0]
    for engine in {*every_searcher, Engine(every_searcher[0].gpu, "tree")}:
        for k in 1, 7, len(places) - 1:
            found, indices = engine.search(cupymix.knn, places, k=k, **options)
            assert (indices == order[:, :k]).all(), engine
            assert is_accurate(found, exact[:, :k], RTOL[dtype])
            assert (found == on_host[:, :k]).all()
        radii = on_host[:, 20]
        _, indices, offsets = engine.search(cupymix.radius_neighbors, places, radius=engine.put(radii), **options)
        assert all(
            own in indices[begin:end] for own, begin, end in zip(order[:, 20], offsets, offsets[1:], strict=False)
        )
        queries = np.arange(len(places)).repeat(np.diff(offsets))
        assert (exact_angles(places, places)[queries, indices] <= radii[queries] * (1 + RTOL[dtype]) + 2e-15).all()


def test_the_nearest_city_is_scikit_learns(planned, data_folder):
    from sklearn.neighbors import NearestNeighbors

    cities = np.radians(np.load(data_folder / "cities_latlon.npz")["X"].astype("f8"))
    places = rng(0).uniform(-1, 1, (3000, 2)) * [np.pi / 2, np.pi]
    with planned.active():
        found = cupymix.NearestNeighbors(n_neighbors=3, metric="haversine").fit(cities).kneighbors(places)[0]
    np.testing.assert_allclose(
        found, NearestNeighbors(metric="haversine").fit(cities).kneighbors(places, 3)[0], rtol=1e-9
    )


@pytest.mark.parametrize("function", [cupymix.nearest, lambda *sides, metric: [cupymix.cdist(*sides, metric)]])
@pytest.mark.parametrize(
    ("places", "message"),
    [
        ([[0, 0], [48.85, 2.35]], "X has the latitude 48.85, beyond pi/2, at row 1, column 0. Is it in degrees"),
        ([[float(np.float32(np.pi / 2)), 0]], "beyond pi/2"),
        (np.float32([[np.nextafter(np.float32(-np.pi / 2), -9), 0]]), "beyond pi/2"),
        ([[0, 2e6]], r"longitude 2000000.0, beyond 2\^20"),
        ([[0, np.nan]], "X has NaN at row 0, column 1"),
        ([[0.0, 0, 0]], "haversine takes two features"),
    ],
)
def test_bad_coordinates(planned, function, places, message):
    with pytest.raises(ValueError, match=message):
        planned.search(function, np.asarray(places), np.zeros_like(places), metric="haversine")


def test_unchecked_places_off_the_map_find_nothing(planned):
    places = np.array([[0.0, 0], [50, 0], [0.1, 0]])
    assert planned.search(cupymix.knn, places, k=2, metric="haversine", check_finite=False)[1].tolist() == [
        [2, -1],
        [-1, -1],
        [0, -1],
    ]


def test_kmeans_refuses_it():
    with pytest.raises(ValueError, match="metric must be one of euclidean, sqeuclidean, cosine, not 'haversine'"):
        cupymix.KMeans(1, metric="haversine").fit(np.zeros((2, 2)))
