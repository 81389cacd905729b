"""Calls that repeat their forms are replayed, and must give what a first call would."""

from unittest import mock

import pytest

from cupymix import cdist
from tests.support.gradients import row_errors
from tests.support.searches import forget_plans

torch = pytest.importorskip("torch")

from cupymix._operators.replays import Replay  # noqa: E402


@pytest.fixture
def replayed():
    """Counts the replays."""
    forget_plans()
    with mock.patch.object(Replay, "run", autospec=True, side_effect=Replay.run) as run:
        yield run


def check(x, y=None, metric="euclidean"):
    sides = [side.requires_grad_() for side in (x, y) if side is not None]
    found, y = cdist(x, y, metric), sides[-1]
    exact = (x.double()[:, None] - y.double()).norm(dim=2) ** (1 + (metric == "sqeuclidean"))
    torch.testing.assert_close(found.double(), exact, rtol=1e-5, atol=0)
    gradients = torch.autograd.grad(found, sides, grad := torch.randn_like(found))
    incoming = [grad, grad.T] if sides[1:] else [grad.double() + grad.T]
    for gradient, its_grad, own, other in zip(gradients, incoming, sides, sides[::-1], strict=True):
        assert row_errors(gradient, its_grad, own, other, metric == "sqeuclidean").max() <= 1e-4


@pytest.mark.parametrize("features", [3, 20])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_new_values_at_new_addresses(card, replayed, features, metric):
    kept = [100 * turn + torch.randn(2, 72, features, device=card) for turn in range(3)]
    for x, y in kept:
        replayed.reset_mock()
        check(x, y[:40], metric)
        check(x.clone(), None, metric)
    assert replayed.call_count == 3 + 2


def test_other_forms_of_one_shape(card, replayed):
    memory = torch.randn(2 * 48 * 20 + 1, device=card)
    forms = [
        memory[: 48 * 20].view(48, 20),
        memory[: 48 * 20].view(20, 48).T,
        memory[1 : 48 * 20 + 1].view(48, 20),
        memory[:-1].view(48, 40)[:, ::2],
        memory[:20].expand(48, 20),
    ]
    forms += [torch._neg_view(forms[0])] * (card == "cuda")  # It needs DLPack, which the stand-in lacks.
    for x in forms * 3:
        check(x.detach(), torch.randn(30, 20, device=card))
    assert replayed.call_count > 2 * len(forms)


@pytest.mark.parametrize("features", [3, 20])
def test_a_bad_value_is_named_and_the_next_call_is_right(card, replayed, features):
    x, y = torch.randn(2, 40, features, device=card)
    check(x, y)
    spoilt = y.detach().clone()
    spoilt[7, 1] = torch.inf
    with pytest.raises(ValueError, match=r"Y has inf.* at row 7"):
        cdist(x, spoilt.requires_grad_())
    check(x, y)
    assert replayed.call_count >= 2


@pytest.mark.gpu
def test_they_follow_pytorchs_stream_and_refuse_to_wait_in_a_graph(replayed):
    x, y = torch.randn(2, 64, 20, device="cuda")
    for _ in range(2):
        check(x, y)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(x)
        torch.cuda._sleep(10**8)
        check(late.copy_(x.detach()), y)
    before = replayed.call_count
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.detach() + 1  # PyTorch warns of an empty graph.
        with pytest.raises(ValueError, match="check_finite=False"):
            cdist(x, y)
    assert replayed.call_count == before + 1
