"""Machines that are old, short of memory, broken or have two cards. Stand-ins play their parts, so no GPU is needed."""

import contextlib
import importlib
import math
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from test_plans import HOPPER

import cupymix
from cupymix._arrays import placement, results
from cupymix._arrays.operand import Kind, Operand
from cupymix._cuda import cache, compiler
from cupymix._cuda.budget import Budget
from cupymix._pairs.switches import switched
from cupymix.cli import _info, main
from cupymix.experiments import peers
from cupymix.experiments.entry import Skipped
from cupymix.falkon import FalkonPreconditioner, GaussianKernel
from cupymix.falkon import _cuda as falkon_cuda
from cupymix.falkon._samples import Samples
from cupymix.linalg import _cuda as linalg_cuda
from cupymix.octree import NeighborTable
from cupymix.octree._kept import Kept
from cupymix.octree._repeats import Repeat, repeat_of
from cupymix.paper import _cuda as paper_cuda


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def on_gpu(name, device):
    return Operand(name, None, Kind.CUPY, None, device)


@pytest.fixture
def machine(monkeypatch):
    """A CuPy whose card 0 is an Ampere and whose card 1 is a Turing, each with 10 GB free."""
    machine = SimpleNamespace(current=0, limit=0, stream=SimpleNamespace(ptr=0))

    class Device(contextlib.nullcontext):
        def __init__(self, number=0):
            super().__init__(self)
            self.id, self.compute_capability, self.mem_info = number, ("80", "75")[number], (1e10, 1e10)

    runtime = SimpleNamespace(getDevice=lambda: machine.current, setDevice=lambda to: setattr(machine, "current", to))
    pool = SimpleNamespace(free_bytes=lambda: 0, used_bytes=lambda: 4e8, get_limit=lambda: machine.limit)
    cuda = SimpleNamespace(Device=Device, runtime=runtime, get_current_stream=lambda: machine.stream)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda, get_default_memory_pool=lambda: pool))
    monkeypatch.setattr(placement, "_card_obstacle", placement._card_obstacle.__wrapped__)
    return machine


def test_arrays_on_a_card_that_is_too_old_are_refused(machine):
    assert placement.device_of([on_gpu("X", 0)]) == 0
    with pytest.raises(RuntimeError, match=r"GPU 1 has compute capability 7\.5.* move X to the host"):
        placement.device_of([on_gpu("X", 1)])


def test_the_callers_card_is_current_again_after_a_call_on_another(machine):
    def call():
        with placement.OnDevice(1, [on_gpu("X", 1)]):
            raise LookupError(machine.current)

    with pytest.raises(LookupError, match="1"):
        call()
    assert machine.current == 0


def test_arrays_on_a_card_that_is_not_the_works_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="X is on GPU 1, which is not in devices"):
        Budget(devices=(0,)).check_holds("X", 1)
    monkeypatch.setattr(FalkonPreconditioner, "_ready", lambda _: SimpleNamespace(device=0))
    with pytest.raises(ValueError, match="v is on GPU 1, but the preconditioner on GPU 0"):
        FalkonPreconditioner(GaussianKernel(1), 1e-3)._at_home(on_gpu("v", 1))


def test_a_budget_keeps_within_the_pools_limit(machine):
    assert Budget().require(0, 7 * 10**8, "the work") > 5e9
    machine.limit = 1e9
    assert 4e8 < Budget().usable(0) <= 6e8
    with pytest.raises(MemoryError, match="the GPU has too little memory free for the work"):
        Budget().require(0, 7 * 10**8, "the work")


@pytest.mark.parametrize("first", [0, 1], ids=["default", "other"])
def test_a_kept_value_makes_another_stream_wait_for_its_own(machine, first):
    kept, waits = Kept(), []
    for pointer in first, first, 2:
        machine.stream = SimpleNamespace(ptr=pointer, record=f"made on {pointer}".strip, wait_event=waits.append)
        assert kept.get("key", 0, lambda: machine.stream.ptr) == first
    assert waits == [f"made on {first}"]


def test_a_repeated_convolution_leaves_host_arrays_and_a_full_card_to_the_whole_call(machine, monkeypatch):
    table, cupy, repeat = NeighborTable([[0]]), sys.modules["cupy"], Repeat()
    table._like, cupy.ndarray, cupy.empty = on_gpu("the table", 0), SimpleNamespace, raising(MemoryError())
    weights = np.ones((1, 8, 8), "f2")
    assert repeat_of(weights[0], weights, table, None, False, None) is None
    monkeypatch.setattr(table, "_ordered", lambda _: SimpleNamespace(members=None))
    repeat.recipe, data = "an earlier call's", SimpleNamespace(device=cupy.cuda.Device(), dtype="f2")
    assert repeat.run(data, weights, table, None) is None


def test_the_papers_functions_refuse_a_stream_that_is_being_captured(machine):
    with pytest.raises(ValueError, match="a CUDA graph cannot capture them"):
        paper_cuda.compute(None, [], None, 0, SimpleNamespace(is_capturing=lambda: True))


def test_cholesky_narrows_until_its_workspace_fits(monkeypatch):
    monkeypatch.setattr(linalg_cuda.cublas, "cholesky_workspace", lambda matrix: matrix.size)
    tiles = SimpleNamespace(_scratch=SimpleNamespace(size=1100**2))
    assert linalg_cuda.DeviceTiles.widest_cholesky(tiles, np.empty((4096, 4096), "f4")) == 1024


@pytest.mark.parametrize(("passes", "route"), [(True, "sweep"), (False, "direct")])
def test_kernel_products_take_the_direct_route_on_a_card_that_fails_the_self_test(passes, route, monkeypatch):
    monkeypatch.setattr(falkon_cuda, "card_of", lambda _: HOPPER)
    monkeypatch.setattr(falkon_cuda, "compile_all", lambda *_: None)
    monkeypatch.setattr(falkon_cuda, "rounds_as_modelled", lambda *_: passes)
    x = Samples.of("X", np.ones((9, 28), "f4"))
    with switched("sweep"):
        assert falkon_cuda._planned(GaussianKernel(1)._formula(x), x, 9, "float32", 1, 0)[1].name == route


def test_info_says_when_the_self_test_cannot_run(machine, monkeypatch):
    monkeypatch.setattr(_info, "gpu_obstacle", lambda: None)
    monkeypatch.setattr(_info, "card_of", lambda _: HOPPER)
    monkeypatch.setattr(compiler, "version", raising(RuntimeError("no library")))
    assert dict(_info._gpu())["self-test"].startswith("could not run: no library. Check that the driver")


def test_asking_for_a_gpu_that_is_absent_is_one_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(placement, "gpu_obstacle", lambda: "there is none")
    monkeypatch.setenv("CUPYMIX_DEVICE", "cuda")
    np.save(points := tmp_path / "points.npy", np.eye(3))
    (experiment := tmp_path / "run.yaml").write_text(
        "{version: 1, task: distances, data: [{name: wine}], methods: [{name: cdist}]}"
    )
    for command in ["cdist", str(points)], ["run", str(experiment)]:
        assert main(command) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert "'cuda' was asked for, but there is none" in line


def test_a_pytorch_without_cuda_skips_its_rows(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: False)))
    with pytest.raises(Skipped, match="this PyTorch cannot use the GPU"):
        peers.pytorch(on_gpu=True)


def test_failures_of_nvrtc_are_named(monkeypatch):
    with pytest.raises(RuntimeError, match="NVRTC failed: 7"):
        compiler._checked((7, None))
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(ImportError, match=r'cannot load NVRTC.*"\.\[cuda12\]"'):
        compiler._nvrtc.__wrapped__()


def test_without_pytorch_its_layers_say_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "cupymix.torch", raising=False)
    with pytest.raises(ImportError, match="pip install torch"):
        importlib.import_module("cupymix.torch")


def test_the_cache_follows_xdg_and_then_the_home_folder(monkeypatch):
    monkeypatch.delenv("CUPYMIX_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", "elsewhere")
    assert cache.cache_folder() == Path("elsewhere/cupymix")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache.cache_folder() == Path.home() / ".cache" / "cupymix"


def test_a_host_that_hides_its_memory_still_names_a_result_that_is_too_large(monkeypatch):
    monkeypatch.setattr(os, "sysconf", raising(ValueError()))
    assert results.host_memory() == math.inf
    with pytest.raises(MemoryError, match="more than this machine has free"):
        results.empty_on_host((2**30, 2**30), np.dtype("f4"))


def test_a_tensor_that_the_gpu_has_no_room_for_is_named(machine, monkeypatch):
    full = type("OutOfMemoryError", (RuntimeError,), {})
    torch = SimpleNamespace(empty=raising(full()), float32=None, cuda=SimpleNamespace(OutOfMemoryError=full))
    monkeypatch.setitem(sys.modules, "torch", torch)
    like = Operand("X", SimpleNamespace(device=0), Kind.TORCH, None, 0)
    with pytest.raises(MemoryError, match="takes 40 GB, more than the GPU has free"):
        results.empty_on_device((10**5, 10**5), np.dtype("f4"), like)


def test_the_lazy_names_are_listed():
    assert {"cdist", "KMeans", "autotune"} <= set(dir(cupymix))
