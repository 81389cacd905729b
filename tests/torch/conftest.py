import contextlib

import pytest

from cupymix._pairs.switches import switched


@pytest.fixture
def kernels_on_cpu(cpu_card, monkeypatch):
    """Host tensors go through CUDA kernels, on the CPU: for the gradient of distances, chamfer losses and replays."""
    import torch

    from cupymix._operators import addresses, replays
    from cupymix.distances import _gradient
    from cupymix.torch import _fused_chamfer

    monkeypatch.setattr(torch.Tensor, "get_device", lambda _: 0)
    monkeypatch.setattr(addresses, "pytorchs_stream", lambda _: 0)
    monkeypatch.setattr(addresses, "tensor_stand_in", lambda _: None)
    for module in _gradient, _fused_chamfer, replays:
        monkeypatch.setattr(
            module, "on_its_stream", lambda _: contextlib.nullcontext(cpu_card.cuda.get_current_stream())
        )
    for module in _gradient, _fused_chamfer:
        monkeypatch.setattr(module, "_has_kernels", lambda _: True)
    with switched(loop="sm80"):
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    pytest.importorskip("torch").manual_seed(0)
    if request.param == "cuda" and request.config.getoption("--cpu-card"):
        request.getfixturevalue("kernels_on_cpu")
        return "cpu"
    return request.param


@pytest.fixture(params=[pytest.param("cpu", marks=pytest.mark.exhaustive), pytest.param("cuda", marks=pytest.mark.gpu)])
def card(request):
    """A device whose tensors go through our kernels."""
    pytest.importorskip("torch").manual_seed(0)
    if request.param == "cpu":
        request.getfixturevalue("kernels_on_cpu")
    return request.param
