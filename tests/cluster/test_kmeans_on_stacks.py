"""`kmeans` gives each matrix of a stack what `KMeans` gives it."""

import numpy as np
import pytest

import cupymix
from tests.support.recording_cuda import recording

rng = np.random.default_rng
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fitted(engine, stack, clusters, **options):
    with engine.active():
        return [engine.get(array) for array in cupymix.kmeans(engine.put(stack), clusters, **options)]


def check_against_a_loop(engine, stack, starts, **options):
    centres, labels, inertias = fitted(engine, stack, starts.shape[-2], init=starts, **options)
    starts, steps = np.broadcast_to(starts, centres.shape), set()
    for at in np.ndindex(stack.shape[:-2]):
        with engine.active():
            model = cupymix.KMeans(starts.shape[-2], init=starts[at], **options).fit(stack[at])
        np.testing.assert_array_equal(labels[at], model.labels_, strict=True)
        np.testing.assert_array_equal(centres[at], model.cluster_centers_, strict=True)
        assert inertias[at] == pytest.approx(model.inertia_, rel=1e-12, abs=0)
        steps.add(model.n_iter_)
    return steps


@pytest.mark.parametrize("options", [{}, {"tol": 0}, {"tol": 0.01}, {"max_iter": 2}], ids=str)
@pytest.mark.parametrize(("features", "dtype"), [(3, "f4"), (8, "f8")])
def test_problems_that_end_at_different_steps(features, dtype, options, planned):
    stack = (rng(0).standard_normal((2, 3, 200, features)) * 10.0 ** rng(1).integers(-3, 4, (2, 3, 1, 1))).astype(dtype)
    assert len(check_against_a_loop(planned, stack, stack[..., :7, :], **options)) > 1 or "max_iter" in options


@pytest.mark.parametrize("tol", [0, 1e-4])
def test_empty_clusters_and_too_few_distinct_rows(tol, planned):
    stack = rng(2).standard_normal((4, 90, 5), "f4")
    stack[1], stack[2] = stack[1, np.arange(90) % 3], 7
    check_against_a_loop(planned, stack, np.vstack([np.eye(5), np.full((2, 5), 99)]).astype("f4"), tol=tol)


def test_a_cluster_that_empties_after_another_problem_has_ended(planned):
    stack = np.array([[4, 4, 6, 14, 16, 18], [0, 0, 10, 10, 20, 20]], "f4")[..., None]
    assert check_against_a_loop(planned, stack, np.array([[0], [10], [20]], "f4"), tol=0) == {1, 3}


@pytest.mark.parametrize("scale", [1e-200, 1e200, 1e307])
@pytest.mark.parametrize("tol", [0, 1e-4])
def test_a_problem_whose_squares_leave_the_range(scale, tol, planned):
    stack = rng(3).standard_normal((2, 60, 2)) * np.array([1, scale])[:, None, None]
    check_against_a_loop(planned, stack, stack[:, :3], tol=tol)


def test_seeding_finds_every_blob_and_repeats_with_its_seed(planned):
    places = 1000 * rng(4).standard_normal((5, 12, 1, 4))
    stack = (places + rng(5).standard_normal((5, 12, 30, 4))).reshape(5, 360, 4).astype("f4")
    for init in "random", "k-means++":
        found, again = (fitted(planned, stack, 12, init=init, random_state=1) for _ in range(2))
        assert all(map(np.array_equal, found, again))
        assert (found[1] == cupymix.nearest(stack, found[0])[1]).all()
    assert (found[2] < 1.2 * 360 * 4).all()


def test_one_matrix_has_no_leading_axis(planned):
    centres, labels, inertia = fitted(planned, np.array([[0], [1], [10]]), 2, init=[[0], [9]])
    assert (centres.tolist(), labels.tolist(), inertia.tolist()) == ([[0.5], [10]], [0, 0, 1], 0.5)


def test_launches_do_not_grow_with_the_problems():
    with recording() as (cupy, record):
        counts = []
        for problems in 2, 2, 50:
            record.clear()
            cupymix.kmeans(cupy.ones((problems, 40, 3), "f4"), 4, max_iter=1)
            counts.append(len(record.of("launch")) + len(record.of("cupy")))
    assert counts[2] <= counts[1] + 4  # A longer sum may take another level.


@pytest.mark.usefixtures("on_each_device")
def test_bad_arguments():
    stack = np.ones((2, 5, 3))
    for arguments, options, message in [
        ((stack, 6), {}, "n_clusters=6 must be from 1 to the number of points"),
        ((stack[:0], 2), {}, "no matrix to cluster"),
        ((stack, 2), {"init": stack[:, :3]}, r"the centres need \(2, 2, 3\)"),
        ((stack, 2), {"init": "best"}, "init must be one of"),
        ((stack, 2), {"tol": -1}, "tol must be"),
        ((stack * [[[1]], [[np.nan]]], 2), {}, r"X has NaN at row 0, column 0 of matrix \[1\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            cupymix.kmeans(*arguments, **options)
