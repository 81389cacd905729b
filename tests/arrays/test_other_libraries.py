"""PyTorch and JAX arrays through each public function: the same bits as for NumPy's or CuPy's, in their own kind."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import cupymix
from cupymix import falkon, indexing, linalg, octree
from tests.support.public_calls import CALLS, IN_PLACE, WITHOUT_ARRAYS, converted, each_call, expected, outcome

each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def test_every_public_name_is_called():
    modules = cupymix, falkon, indexing, linalg, octree
    public = {name for module in modules for name in module.__all__ if callable(getattr(module, name))}
    assert public == {*CALLS, *IN_PLACE, *WITHOUT_ARRAYS}


@each_call
def test_tensors_on_the_host(name):
    assert outcome(name, converted(pytest.importorskip("torch").from_numpy)) == expected(name, "cpu")


@pytest.mark.gpu
@each_call
def test_tensors_that_a_side_stream_has_yet_to_fill(name):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    # This also compiles the kernels, which would outlast the delay below.
    wanted, sources = expected(name, "cuda"), converted(lambda array: torch.from_numpy(array).cuda())
    late = SimpleNamespace(**{key: torch.zeros_like(source) for key, source in vars(sources).items()})
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        for key, source in vars(sources).items():
            getattr(late, key).copy_(source)
        assert outcome(name, late) == wanted


@each_device
@each_call
def test_jax_arrays(name, device):
    jax = pytest.importorskip("jax")
    arrays = converted(lambda array: jax.device_put(array, jax.devices(device)[0]))
    if name in IN_PLACE:
        with pytest.raises(TypeError, match="immutable"):
            outcome(name, arrays)
    else:
        assert outcome(name, arrays) == expected(name, device)


def test_a_sharded_jax_array_is_gathered():
    pytest.importorskip("jax")
    program = """
import jax, numpy as np, cupymix
from jax.sharding import Mesh, NamedSharding, PartitionSpec
x = jax.device_put(np.float32([[0], [5], [1], [9]]), NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows")))
indices = cupymix.knn(x, k=1)[1]
print(len(x.devices()), isinstance(indices, jax.Array), indices.ravel().tolist())
"""
    settings = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=os.environ | settings)
    assert done.stdout.strip() == "2 True [2, 2, 0, 1]", done.stderr
