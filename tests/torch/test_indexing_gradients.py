"""The gradients of `cupymix.indexing` are PyTorch's."""

import pytest

from cupymix import indexing

torch = pytest.importorskip("torch")

REDUCTIONS = "sum", "prod", "mean", "amax", "amin"


def small_integers(device, *shape):
    """They tie often, and many are zero."""
    return torch.randint(-1, 3, shape, device=device).double().requires_grad_()


def assert_as_pytorch(ours, theirs, *inputs):
    found, wanted = ours(*inputs), theirs(*inputs)
    torch.testing.assert_close(found, wanted)
    grad = torch.randn_like(wanted)
    torch.testing.assert_close(*(torch.autograd.grad(each, inputs, grad) for each in (found, wanted)))


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_gather_select_and_assignment(device, dim):
    x, src = small_integers(device, 4, 5, 6), small_integers(device, 3, 4, 4)
    index, distinct = torch.randint(4, (3, 5, 2), device=device), torch.rand(3, 4, 4, device=device).argsort(dim)
    for call in (
        lambda module, x, src: module.gather(x, dim, index) + src.sum(),
        lambda module, x, src: module.select(x, dim, -2) + src.sum(),
        lambda module, x, src: module.select_scatter(x, x.sum(dim) * src.sum(), dim, 1),
        lambda module, x, src: module.scatter(x, dim, distinct, src),
        lambda module, x, src: module.scatter(x * src.sum(), dim, index, 2.5),
        lambda module, x, src: module.scatter_add(x, dim, distinct // 2, src),
    ):
        assert_as_pytorch(lambda *both, f=call: f(indexing, *both), lambda *both, f=call: f(torch, *both), x, src)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("dim", [0, 1])
def test_reductions_with_ties_and_zeros(device, reduce, include_self, dim):
    x, src, index = (
        small_integers(device, 30, 30),
        small_integers(device, 25, 28),
        torch.randint(9, (25, 28), device=device),
    )
    for ours in indexing.scatter_reduce, lambda x, *rest, **options: indexing.scatter_reduce_(x * 1, *rest, **options):
        assert_as_pytorch(
            lambda x, src, f=ours: f(x, dim, index, src, reduce, include_self=include_self),
            lambda x, src: x.scatter_reduce(dim, index, src, reduce, include_self=include_self),
            x,
            src,
        )


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_first_and_second_derivatives_match_differences(device, reduce):
    """PyTorch has none for a `src` that is larger than the index."""
    x, src = (torch.randn(*shape, dtype=torch.float64, device=device) for shape in [(3, 2), (5, 3)])
    index = torch.tensor([[0, 1], [0, 1], [2, 1], [0, 2]], device=device)
    if reduce == "prod":
        src[0, 0] = src[1, 0] = src[2, 1] = 0

    def call(x, src):
        return indexing.gather(indexing.scatter_reduce(x, 0, index, src, reduce), 0, index)

    assert torch.autograd.gradcheck(call, (x.requires_grad_(), src.requires_grad_()))
    assert torch.autograd.gradgradcheck(call, (x, src), fast_mode=True)


def test_an_unchecked_bad_index_takes_no_part(device):
    x, index = small_integers(device, 3), torch.tensor([2, -1, 7, 2], device=device)
    assert torch.autograd.grad(indexing.gather(x, 0, index, check_indices=False).sum(), x)[0].tolist() == [0, 0, 2]
    src = small_integers(device, 4)
    total = indexing.scatter_add(x, 0, index, src, check_indices=False).sum()
    assert torch.autograd.grad(total, src)[0].tolist() == [1, 0, 0, 1]


def test_what_would_lose_a_gradient_is_refused(device):
    x, index = small_integers(device, 3), torch.tensor([0], device=device)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        indexing.scatter_add_(x, 0, index, x.detach().clone())
    with pytest.raises(TypeError, match="must be a tensor, to take a gradient"):
        indexing.scatter_add_(x.detach().cpu().numpy(), 0, index, x)
    with pytest.raises(TypeError, match="takes no gradient"):
        indexing.scatter(x, 0, index, value=x[0])
    with pytest.raises(ValueError, match="out cannot take"):
        indexing.gather(x, 0, index, out=x.new_empty(1))
