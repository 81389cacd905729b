"""Machines that are old, short of memory, broken or have two cards. Stand-ins play their parts, so no GPU is needed."""

import builtins
import collections
import contextlib
import importlib
import math
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import cupymix
from cupymix._arrays import placement, results
from cupymix._arrays.operand import Kind, Operand
from cupymix._cuda import arena, cache, capacity, compiler, driver, holds
from cupymix._cuda.budget import Budget
from cupymix._cuda.card import Card
from cupymix._pairs.switches import switched
from cupymix._triangular import gpu as linalg_cuda
from cupymix.cli import _info, main
from cupymix.experiments import peers
from cupymix.experiments.entry import Skipped
from cupymix.falkon import FalkonPreconditioner, GaussianKernel
from cupymix.falkon import _cuda as falkon_cuda
from cupymix.falkon._samples import Samples
from cupymix.octree import NeighborTable
from cupymix.octree._kept import Kept
from cupymix.octree._repeats import Repeat, repeat_of
from tests.support.cards import HOPPER


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def on_gpu(name, device):
    return Operand(name, None, Kind.CUPY, None, device)


@pytest.fixture
def machine(monkeypatch):
    """A CuPy whose card 0 is an Ampere and whose card 1 is a Turing, each with 10 GB free."""
    machine = SimpleNamespace(current=0, limit=0, free=1e10, stream=mock.MagicMock(ptr=0))

    class Device(contextlib.nullcontext):
        def __init__(self, number=0):
            super().__init__(self)
            self.id = number

        mem_info = property(lambda _: (machine.free, 1e10))

    class Pool:
        cached = 0

        def malloc(self, size):
            if size > machine.free + self.cached:
                raise MemoryError
            return SimpleNamespace(ptr=size)

        def free_all_blocks(self):
            machine.free, self.cached = machine.free + self.cached, 0

        free_bytes, used_bytes, get_limit = lambda self: self.cached, lambda _: 4e8, lambda _: machine.limit

    machine.default_pool, machine.pool, machine.local = Pool(), Pool(), None
    memory = SimpleNamespace(
        get_allocator=lambda: machine.local or machine.pool.malloc,
        _get_thread_local_allocator=lambda: machine.local,
        _set_thread_local_allocator=lambda allocator: setattr(machine, "local", allocator),
    )
    runtime = SimpleNamespace(getDevice=lambda: machine.current, setDevice=lambda to: setattr(machine, "current", to))
    cuda = SimpleNamespace(Device=Device, runtime=runtime, get_current_stream=lambda: machine.stream)
    cuda.memory, cuda.get_allocator = memory, memory.get_allocator
    cuda.alloc = lambda size: memory.get_allocator()(size)
    cupy = SimpleNamespace(cuda=cuda, get_default_memory_pool=lambda: machine.default_pool)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(arena, "torch_cuda", lambda: None)
    monkeypatch.setattr(holds, "pending", collections.deque())
    monkeypatch.setattr(driver, "relaxed_capture", contextlib.nullcontext)
    monkeypatch.setattr(compiler, "known_capabilities", lambda: (75, 80))
    monkeypatch.setattr(placement, "card_of", lambda number: Card("a card", (80, 75)[number], 1, 1))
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
        machine.stream.is_capturing, machine.stream.is_non_blocking = bool, True
        assert kept.get("key", 0, lambda: machine.stream.ptr) == first
    assert waits == [f"made on {first}"]
    del kept
    assert [hold.value for hold in holds.pending] == [first]


def test_a_hold_lasts_until_its_streams_work_is_done(machine, monkeypatch):
    mark, barred = SimpleNamespace(done=False), {1}
    monkeypatch.setattr(driver, "takes_events", lambda stream: stream not in barred)
    holds.hold_for_streams("memory", [SimpleNamespace(ptr=1, done=False, record=lambda: mark)], 0)
    for step in (lambda: None), barred.clear, (lambda: setattr(mark, "done", True)):
        assert holds.pending
        step()
        holds.release_finished(1)
        assert holds.pending
        with placement.OnDevice(0, []):
            pass
    assert not holds.pending


def test_other_caches_are_emptied_only_when_they_are_in_the_way(machine):
    machine.free, machine.default_pool.cached = 6e9, 4e9
    with placement.OnDevice(0, []):
        assert Budget().require(0, 10**9, "the work") < 6e9
        assert (arena.Memory(10**9).address, machine.default_pool.cached) == (10**9, 4e9)
        assert (arena.Memory(7 * 10**9).address, machine.default_pool.cached) == (7 * 10**9, 0)
        with pytest.raises(MemoryError, match="no room for 20 GB"):
            arena.Memory(2 * 10**10)
    machine.free, machine.default_pool.cached = 6e9, 4e9
    assert Budget().require(0, 7 * 10**9, "the work") > 9e9
    assert machine.local is None


def test_whether_host_arrays_go_to_the_gpu_follows_the_pools_limit_and_not_what_is_free(machine, monkeypatch):
    monkeypatch.setattr(driver, "sees_a_gpu", lambda: True)
    for machine.free, machine.limit, device in (0, 0, 0), (1e10, 1e9, None):
        with cupymix.use_device("auto"):
            assert placement.device_for_host_data(repays_copy=True, bytes_needed=10**9) == device


@pytest.mark.parametrize(("capability", "architecture"), [(103, "sm_100"), (121, "sm_120"), (89, "sm_89")])
def test_a_card_that_nvrtc_does_not_know_gets_the_nearest_cubin(capability, architecture, monkeypatch):
    monkeypatch.setattr(compiler, "known_capabilities", lambda: (80, 86, 89, 90, 100, 120))
    assert Card("new", capability, 1, 1).architecture == architecture


def _cupy_cannot_start(monkeypatch):
    real = builtins.__import__
    fail = raising(OSError(30, "Read-only file system", "/home/user/.cupy"))
    monkeypatch.setattr(builtins, "__import__", lambda name, *rest: (fail if name == "cupy" else real)(name, *rest))


@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [
        (lambda patch: patch.setattr(compiler, "known_capabilities", lambda: (75,)), "install a newer one"),
        (_cupy_cannot_start, "set CUPY_CACHE_DIR"),
    ],
)
def test_host_arrays_fall_back_to_the_cpu_with_the_remedy(machine, spoil, remedy, monkeypatch):
    monkeypatch.setattr(driver, "sees_a_gpu", lambda: True)
    monkeypatch.setattr(compiler, "version", lambda: "12.0")
    placement._warn_once.cache_clear()
    spoil(monkeypatch)
    with cupymix.use_device("auto"), pytest.warns(RuntimeWarning, match=remedy):
        assert placement.device_for_host_data(repays_copy=True) is None


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "5000"}),
        ("0::/jobs/7/step", {"jobs/memory.max": "max", "jobs/7/memory.max": "5000", "jobs/7/step/memory.max": "9000"}),
        ("5:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "5000", "memory.max": "1"}),
    ],
)
def test_a_containers_or_jobs_limit_is_the_hosts_memory(groups, files, tmp_path):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert capacity.host_memory(tmp_path) == 5000


def test_a_repeated_convolution_leaves_host_arrays_and_a_full_card_to_the_whole_call(machine, monkeypatch):
    table, cupy, repeat = NeighborTable([[0]]), sys.modules["cupy"], Repeat()
    table._like, cupy.ndarray, cupy.empty = on_gpu("the table", 0), SimpleNamespace, raising(MemoryError())
    weights = np.ones((1, 8, 8), "f2")
    assert repeat_of(weights[0], weights, table, None, False, None) is None
    monkeypatch.setattr(table, "_ordered", lambda _: SimpleNamespace(members=None))
    repeat.recipe, data = "an earlier call's", SimpleNamespace(device=cupy.cuda.Device(), dtype="f2")
    assert repeat.run(data, weights, table, None) is None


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


def test_a_host_that_hides_its_memory_still_names_a_result_that_is_too_large(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sysconf", raising(ValueError()))
    assert capacity.host_memory.__wrapped__(tmp_path) == math.inf
    monkeypatch.setattr(capacity, "host_memory", lambda: math.inf)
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
