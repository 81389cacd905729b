"""The chamfer loss's own kernels, on a card and also on the CPU, against every pair in float64."""

import pytest

torch = pytest.importorskip("torch")

from cupymix.torch import _fused_chamfer, chamfer_distance  # noqa: E402


def by_every_pair(x, y, lengths, single_directional=False, point_reduction="mean", batch_reduction="mean"):
    total = 0 * (x[:, :0].sum() + y[:, :0].sum()).double()
    for own, other, n, m in zip(x.double(), y.double(), *lengths, strict=True):
        squares = (own[:n, None] - other[:m]).square().sum(-1)
        for table in [squares, squares.T][: 2 - single_directional] if n and m else []:
            total = total + getattr(torch, point_reduction)(table.gather(1, table.argmin(1, keepdim=True)))
    return total / len(x) if batch_reduction == "mean" else total


def check(card, x, y, lengths=None, **options):
    clouds = [side.float().requires_grad_() for side in (x, y)]
    placed = [side.detach().to(card).requires_grad_() for side in clouds]
    found = chamfer_distance(*placed, *(lengths or ()), **options)[0]
    assert "_Loss" in found.grad_fn.name()
    wanted = by_every_pair(*clouds, lengths or [[side.shape[1]] * len(x) for side in clouds], **options)
    torch.testing.assert_close(found.cpu(), wanted.float(), rtol=2e-7, atol=0)
    for ours, exact in zip(
        torch.autograd.grad(3 * found, placed), torch.autograd.grad(3 * wanted, clouds), strict=True
    ):
        torch.testing.assert_close(ours.cpu(), exact, rtol=2e-7, atol=1e-14 * float(exact.abs().max()))


@pytest.mark.parametrize("is_searched", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"single_directional": True, "point_reduction": "sum", "batch_reduction": "sum"}], ids=len
)
def test_padded_clouds(card, options, is_searched, monkeypatch):
    monkeypatch.setattr(_fused_chamfer, "_MOST_COMPARED_PAIRS", 0 if is_searched else 2**30)
    monkeypatch.setattr(_fused_chamfer, "_plan_for", _fused_chamfer._Plan)
    x, y, lengths = torch.randn(4, 300, 3), torch.randn(4, 1100, 3), ([300, 0, 257, 5], [1100, 9, 1025, 0])
    for side, its_lengths in zip((x, y), lengths, strict=True):
        side[torch.arange(side.shape[1]) >= torch.tensor(its_lengths)[:, None]] = torch.nan
    check(card, x, y, lengths, **options)


@pytest.mark.parametrize("features", [1, 2, 4])
def test_ties_go_to_the_first_row(card, features):
    check(card, torch.randint(4, (2, 90, features)) + 0.5, torch.randint(5, (2, 200, features)))


@pytest.mark.parametrize("scale", [1e-30, 1, 1e25])
def test_neighbours_that_float32_cannot_tell_apart(card, scale):
    """All of y lies on one sphere around x's points. Only the gradient shows which of them was taken."""
    y = scale * torch.nn.functional.normalize(torch.randn(3, 500, 3, dtype=torch.float64), dim=2)
    check(card, scale * 1e-9 * torch.randn(3, 20, 3), y, single_directional=True)


def test_a_nan_shows_in_the_loss_and_spoils_no_other_gradient(card):
    x, y = (torch.randn(2, 5, 3, device=card) for _ in "xy")
    x[1, 2, 0] = torch.nan
    loss = chamfer_distance(x.requires_grad_(), y.requires_grad_())[0]
    assert loss.isnan()
    assert all(each.isfinite().all() for each in torch.autograd.grad(loss, (x, y)))


def test_views_second_derivatives_and_one_wanted_side(card):
    x, y = torch.randn(2, 3, 7, device=card).mT.requires_grad_(), torch.randn(2, 9, 3, device=card)

    def derivatives(x, y):
        (first,) = torch.autograd.grad(loss := chamfer_distance(x, y)[0], x, retain_graph=True)
        (again,) = torch.autograd.grad(loss, x, create_graph=True)
        return [each.float() for each in (first, again, *torch.autograd.grad(again.square().sum(), x))]

    torch.testing.assert_close(derivatives(x, y), derivatives(x.double(), y.double()))
