import contextlib

import pytest


@pytest.fixture
def kernels_on_cpu(cpu_card, monkeypatch):
    """The gradient of distances and the chamfer loss take host tensors through their CUDA kernels, on the CPU."""
    import torch

    from cupymix.distances import _gradient
    from cupymix.torch import _fused_chamfer

    monkeypatch.setattr(torch.Tensor, "get_device", lambda _: 0)
    for module in _gradient, _fused_chamfer:
        monkeypatch.setattr(
            module, "on_its_stream", lambda _: contextlib.nullcontext(cpu_card.cuda.get_current_stream())
        )
        monkeypatch.setattr(module, "_has_kernels", lambda _: True)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    pytest.importorskip("torch").manual_seed(0)
    if request.param == "cuda" and request.config.getoption("--cpu-card"):
        request.getfixturevalue("kernels_on_cpu")
        return "cpu"
    return request.param
