import numpy as np
import pytest

from cupymix._arrays.operand import Kind, Operand


@pytest.fixture
def kernels_on_cpu(cpu_card, monkeypatch):
    """The gradient of distances takes host tensors through its CUDA kernels, which run on the CPU."""
    from cupymix.distances import _gradient

    def take(name, tensor):
        memory = cpu_card.empty(0).memory
        return Operand(name, tensor, Kind.CUPY, cpu_card.ndarray.over(np.asarray(tensor), memory), 0)

    monkeypatch.setattr(_gradient, "take", take)
    monkeypatch.setattr(_gradient, "_has_kernels", lambda _: True)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    pytest.importorskip("torch").manual_seed(0)
    if request.param == "cuda" and request.config.getoption("--cpu-card"):
        request.getfixturevalue("kernels_on_cpu")
        return "cpu"
    return request.param
