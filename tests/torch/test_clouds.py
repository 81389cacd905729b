"""The point-cloud operations, against a loop over the clouds that compares every pair."""

import pytest

torch = pytest.importorskip("torch")

from cupymix.torch import (  # noqa: E402
    ball_query,
    chamfer_distance,
    knn_gather,
    knn_graph,
    knn_points,
    sample_farthest_points,
)

X_LENGTHS, Y_LENGTHS = [7, 0, 3, 5], [9, 4, 2, 0]


def padded(lengths, device, padding=torch.nan):
    """float64 clouds that need gradients, and their lengths."""
    points, lengths = torch.randn(len(lengths), max(lengths), 3, dtype=torch.float64), torch.tensor(lengths)
    points[torch.arange(points.shape[1]) >= lengths[:, None]] = padding
    return points.to(device).requires_grad_(), lengths.to(device)


def squares(x, y):
    return (x[:, None] - y).square().sum(-1)


@pytest.mark.parametrize("radius", [None, 1.5, 0])
@pytest.mark.parametrize("k", [1, 3, 12])
def test_neighbours_and_their_gradients(device, k, radius):
    (x, n), (y, m) = padded(X_LENGTHS, device), padded(Y_LENGTHS, device)
    found = knn_points(x, y, n, m, K=k, return_nn=True) if radius is None else ball_query(x, y, n, m, k, radius)
    wanted = (
        torch.zeros_like(found.dists),
        torch.full_like(found.idx, 0 if radius is None else -1),
        torch.zeros_like(found.knn),
    )
    for b in range(4):
        for q, row in enumerate(squares(x[b, : n[b]], y[b, : m[b]])):
            order = row.argsort()[: k if radius is None else min(k, int((row < radius**2).sum()))]
            for whole, part in zip(wanted, (row[order], order, y[b, order]), strict=True):
                whole[b, q, : len(order)] = part
    torch.testing.assert_close(tuple(found), wanted)
    weights = torch.rand_like(found.dists)
    gradients = (torch.autograd.grad((each[0] * weights).sum() + each[2].sum(), (x, y)) for each in (found, wanted))
    torch.testing.assert_close(*gradients)
    if radius is None:
        torch.testing.assert_close(knn_gather(y, found.idx, m)[0], found.knn[0])


@pytest.mark.parametrize("is_tracked", [False, True])
def test_more_neighbours_than_points_are_padded_with_no_lengths_given(device, is_tracked):
    line = torch.tensor([[[0.0], [3], [1]]], device=device, requires_grad=is_tracked)
    found = knn_points(line[:, :1], line, K=5)
    assert (found.dists.tolist(), found.idx.tolist()) == ([[[0, 1, 9, 0, 0]]], [[[0, 2, 1, 0, 0]]])


def test_a_point_on_the_ball_is_outside_it(device):
    line = torch.arange(4.0, device=device).reshape(1, 4, 1)
    assert ball_query(line[:, :1], line, K=4, radius=2).idx.tolist() == [[[0, 1, -1, -1]]]


def test_neighbours_are_right_far_from_the_origin(device):
    x = (1000 + 0.01 * torch.randn(2, 300, 3)).to(device)
    wanted = torch.stack([squares(cloud, cloud).argsort(dim=1, stable=True)[:, :4] for cloud in x.double()])
    assert (knn_points(x, x, K=4).idx == wanted).all()
    assert (torch.cdist(x, x).topk(4, largest=False).indices != wanted).any()


def test_a_nan_that_is_not_padding_shows_in_the_loss(device):
    x, y = torch.randn(2, 2, 5, 3, device=device)
    x[1, 2, 0] = torch.nan
    assert chamfer_distance(x, y, batch_reduction=None)[0].isnan().tolist() == [False, True]


@pytest.mark.parametrize("points", ["mean", "sum", "max"])
@pytest.mark.parametrize("batch", ["mean", "sum", None])
@pytest.mark.parametrize("one_way", [False, True])
def test_chamfer_distance(device, points, batch, one_way):
    (x, n), (y, m) = padded([7, 1, 3], device), padded([9, 4, 2], device)
    normals = None if points == "max" else (padded([7, 1, 3], device)[0], padded([9, 4, 2], device)[0])
    weights, reduce, losses = torch.tensor([1.0, 0, 3], dtype=x.dtype, device=device), getattr(torch, points), []
    found = chamfer_distance(x, y, n, m, *(normals or (None, None)), weights, batch, points, single_directional=one_way)
    for b in range(3):
        matrix, ways = squares(x[b, : n[b]], y[b, : m[b]]), []
        for side, table in [(0, matrix), (1, matrix.T)][: 2 - one_way]:
            least, nearest = table.min(1)
            turns = (
                1 - torch.cosine_similarity(normals[side][b, : len(table)], normals[1 - side][b, nearest]).abs()
                if normals
                else least
            )
            ways.append(torch.stack([reduce(least), reduce(turns)]))
        losses.append(weights[b] * (torch.stack(ways).amax(0) if points == "max" else sum(ways)))
    wanted = {None: torch.stack(losses).T, "sum": sum(losses), "mean": sum(losses) / 4}[batch]
    found, inputs = torch.stack(found if normals else found[:1]), (x, y, *(normals or ()))
    torch.testing.assert_close(found, wanted[: len(found)])
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), inputs) for each in (found, wanted[: len(found)])))


def test_first_and_second_derivatives_match_differences(device):
    x, y = padded([4, 4], device)[0], padded([5, 5], device)[0]
    for function in lambda *both: chamfer_distance(*both)[0], lambda *both: knn_points(*both, K=2).dists:
        assert torch.autograd.gradcheck(function, (x, y))
        assert torch.autograd.gradgradcheck(function, (x, y))


@pytest.mark.parametrize(("lengths", "k"), [([8, 8], 5), ([8, 8], 11), ([8, 0, 3], 5), ([8, 6, 3], [2, 7, 3])])
@pytest.mark.parametrize("is_random", [False, True])
def test_farthest_points(device, lengths, k, is_random):
    x, n = padded(lengths, device)
    picked, index = sample_farthest_points(x, None if min(lengths) == 8 else n, k, is_random)
    assert index.shape == (len(x), max(k) if isinstance(k, list) else k)
    for b, count in enumerate(torch.minimum(torch.tensor(k), n.cpu()).tolist()):
        chosen = [int(index[b, 0]) if is_random else 0]
        while len(chosen) < count:
            chosen.append(int(squares(x[b, : n[b]], x[b, chosen]).amin(1).argmax()))
        assert index[b].tolist() == chosen[:count] + [-1] * (index.shape[1] - count)
        assert torch.equal(picked[b, :count], x[b, chosen[:count]])
        assert not picked[b, count:].any()
    assert torch.autograd.grad(picked.sum(), x)[0].sum() == 3 * (index >= 0).sum()


def test_knn_graph(device):
    x, batch = torch.tensor([0.0, 1, 3, 0, 5, 9], device=device), torch.tensor([0, 0, 0, 2, 2, 7], device=device)
    assert knn_graph(x, 2, batch).tolist() == [[1, 2, 0, 2, 1, 0, 4, 3], [0, 0, 1, 1, 2, 2, 3, 4]]
    assert knn_graph(x[:2], 5, loop=True, flow="target_to_source").tolist() == [[0, 0, 1, 1], [0, 1, 1, 0]]
    assert knn_graph(x[:0], 5).shape == (2, 0)


def test_a_nan_that_is_not_padding_shows_in_samples_and_joins_no_graph(device):
    x = torch.arange(8.0, device=device).square().reshape(2, 4, 1)
    x[1, 2] = torch.nan
    assert sample_farthest_points(x, K=2)[0].isnan().flatten().tolist() == [False, False, True, True]
    assert knn_graph(x[1], 1).tolist() == [[1, 0, 2, 1], [0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: knn_points(x, x, norm=1), "norm must be 2"),
        (lambda x: chamfer_distance(x, x, norm=1), "norm must be 2"),
        (lambda x: knn_points(x[0], x), "p1 must be a tensor of shape"),
        (lambda x: knn_points(x, x[:1]), "must agree"),
        (lambda x: knn_points(x, x, K=0), "K=0"),
        (lambda x: knn_points(x, x, [1, 9]), "lengths1 must be from 0"),
        (lambda x: ball_query(x, x, None, [1]), "lengths2 must hold one integer"),
        (lambda x: ball_query(x, x, radius=-1), "zero or more"),
        (lambda x: chamfer_distance(x, x, point_reduction=None), "batch_reduction=None too"),
        (lambda x: chamfer_distance(x, x, weights=-torch.ones(2)), "zero or more"),
        (lambda x: knn_graph(x[:, 0], 1, torch.tensor([1, 0])), "rising order"),
    ],
)
def test_bad_arguments_are_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call(torch.zeros(2, 4, 3))
