"""The gradients of the searches' distances, against PyTorch's for the same pairs in float64."""

import numpy as np
import pytest

import cupymix
from cupymix import knn, nearest, radius_neighbors

torch = pytest.importorskip("torch")


def _haversine(x, y):
    north, east = ((x - y) / 2).sin().square().unbind(-1)
    return 2 * (north + x[..., 0].cos() * y[..., 0].cos() * east).sqrt().asin()


FORMULAS = {
    "euclidean": lambda x, y: (x - y).norm(dim=-1),
    "sqeuclidean": lambda x, y: (x - y).square().sum(-1),
    "cosine": lambda x, y: 1 - torch.cosine_similarity(x, y, dim=-1),
    "haversine": _haversine,
    "inner_product": lambda x, y: (x * y).sum(-1),
}


def points(device, *shape, dtype=torch.float64):
    return torch.rand(*shape, 2, dtype=dtype, device=device, requires_grad=True)


def assert_gradients_of_pairs(distances, indices, queries, x, y, metric="euclidean"):
    """Flat lists give each pair's distance, index and query's number."""
    other, found, weights = x if y is None else y, indices >= 0, torch.randn_like(distances)
    stack = torch.broadcast_shapes(x.shape[:-2], other.shape[:-2])
    own, others = (each.double().expand(*stack, -1, -1).reshape(-1, *each.shape[-2:]) for each in (x, other))
    clouds, rows = queries[found] // x.shape[-2], queries[found] % x.shape[-2]
    exact, inputs = FORMULAS[metric](own[clouds, rows], others[clouds, indices[found]]), [x] if y is None else [x, y]
    torch.testing.assert_close(distances[found], exact.to(distances.dtype))
    wanted = torch.autograd.grad(exact, inputs, weights[found].double())
    torch.testing.assert_close(torch.autograd.grad(distances, inputs, weights.masked_fill(~found, torch.nan)), wanted)


def check_knn(x, y, k=3, metric="euclidean", **options):
    distances, indices = knn(x, y, k=k, metric=metric, **options)
    with torch.no_grad():
        assert torch.equal(indices, knn(x, y, k=k, metric=metric, **options)[1])
    queries = torch.arange(indices.numel(), device=x.device) // k
    assert_gradients_of_pairs(distances.flatten(), indices.flatten(), queries, x, y, metric)
    return indices


@pytest.mark.parametrize("metric", FORMULAS)
@pytest.mark.parametrize("stacks", [((), ()), ((3,), (3,)), ((2, 1), (3,)), ((), (2,)), ((2,), None)], ids=str)
def test_every_metric_and_stack(device, metric, stacks):
    x, y = points(device, *stacks[0], 5), None if stacks[1] is None else points(device, *stacks[1], 6)
    check_knn(x, y, metric=metric)
    if metric != "inner_product":
        distances, indices, offsets = radius_neighbors(x, y, radius=0.4, metric=metric)
        assert_gradients_of_pairs(distances, indices, torch.repeat_interleave(offsets.diff()), x, y, metric)


def test_short_lists_add_nothing(device):
    x, y = points(device, 6), points(device, 7)
    with torch.no_grad():
        y[6] = torch.nan
    for options in [
        {"radius": 0.3},
        {"radius": np.linspace(0, 1, 6)},
        {"x_offsets": [0, 2, 4, 6], "y_offsets": [0, 0, 2, 7]},
        {"mask": torch.arange(7, device=device) < 2},
        {"exclude": ([0, 0, 0, 1, 1, 1], [0, 0, 0, 0, 0, 1, 1])},
    ]:
        assert (check_knn(x, y, check_finite=False, **options) < 0).any()


def test_nearest_near_duplicates_and_copies(device):
    x = (1000 + 1e-3 * torch.randn(50, 8, device=device)).requires_grad_()
    y = (x.detach() + 1e-4 * torch.randn_like(x) * (torch.arange(50, device=device)[:, None] % 2)).requires_grad_()
    distances, indices = nearest(x, y)
    assert (distances == 0).sum() == 25
    assert_gradients_of_pairs(distances, indices, torch.arange(50, device=device), x, y)
    check_knn(x, None, include_self=True)


def test_blocks_add_up_and_repeat_bit_for_bit(device, monkeypatch):
    monkeypatch.setattr("cupymix.neighbors._gradient.block_values", lambda _: 1000)
    x, y = points(device, 2000, dtype=torch.float32), points(device, 4, dtype=torch.float32)
    check_knn(x, y)
    assert torch.equal(*(torch.autograd.grad(knn(x, y, k=3)[0].sum(), y)[0] for _ in range(2)))


def test_gradcheck(device):
    x, y = points(device, 2, 3), points(device, 4)
    for function in (
        lambda x, y: knn(x, y, k=2)[0],
        lambda x, y: nearest(x, y, metric="cosine")[0],
        lambda x, y: radius_neighbors(x, y, radius=0.5)[0],
    ):
        assert torch.autograd.gradcheck(function, (x, y))


def test_empty_results_and_errors(device):
    x = points(device, 3)
    for distances in knn(x[:0], x, k=1)[0], radius_neighbors(x, radius=0)[0]:
        assert not torch.autograd.grad(distances.sum(), x)[0].any()
    (first,) = torch.autograd.grad(knn(x, k=1)[0].sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        first.sum().backward()
    with pytest.raises(ValueError, match="k=3 must be from 1"):
        knn(x, k=3)
    with pytest.raises(TypeError, match="radius must be a number"):
        radius_neighbors(x, radius=None)
    with pytest.raises(ValueError, match="X requires a gradient, which this call does not compute"):
        cupymix.KMeans(2).fit(x)
