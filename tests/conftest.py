import contextlib
import os
import tempfile
import uuid
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
from hypothesis import HealthCheck, settings

from cupymix._arrays.placement import gpu_obstacle
from cupymix._cuda.streams import read_back
from cupymix._pairs import recipes, structs
from cupymix._pairs.resident import CheckedWork
from tests.support import ROOT
from tests.support.cpu_card import running_kernels
from tests.support.engines import SWEEPS, Engine

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")
os.environ["CUPYMIX_TUNING_FILE"] = os.path.join(tempfile.gettempdir(), f"cupymix-{uuid.uuid4().hex}", "absent.json")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers fill the cores already, and BLAS's idle threads would spin on them.
    threadpoolctl.threadpool_limits(1)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def pytest_addoption(parser):
    parser.addoption("--cpu-card", action="store_true", help="run GPU tests on tests/support/cpu_card")


@pytest.fixture(autouse=True)
def _on_cpu_card(request):
    if request.config.getoption("--cpu-card") and request.node.get_closest_marker("gpu"):
        request.getfixturevalue("cpu_card")


@pytest.fixture
def cpu_card():
    """The search's kernels run on the CPU. It yields the stand-in for CuPy."""
    with running_kernels() as cupy:
        yield cupy


@pytest.fixture(params=[pytest.param("cpu", marks=pytest.mark.exhaustive), pytest.param("gpu", marks=pytest.mark.gpu)])
def tile_loops(request):
    """The tile loops to run: sm80's on the CPU, and then that and the card's own on a GPU."""
    if request.param == "cpu":
        request.getfixturevalue("cpu_card")
    return ("sm80", None)[: 1 + (request.param == "gpu")]


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def engines_for(request):
    """engines_for(*routes) lists the CPU's engine; and then the GPU's, with each of those routes."""
    return lambda *routes: [Engine(False)] if request.param == "cpu" else [Engine(True, route) for route in routes]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not item.config.getoption("--cpu-card") and (obstacle := gpu_obstacle()):
        if os.environ.get("CUPYMIX_REQUIRE_CUDA") == "1":
            pytest.fail(f"CUPYMIX_REQUIRE_CUDA=1, but {obstacle}", pytrace=False)
        pytest.skip(obstacle)


def _params(engines):
    return [pytest.param(engine, id=str(engine), marks=[pytest.mark.gpu] * engine.gpu) for engine in engines]


# With no loop named, a Hopper card runs the sm90 loop. Any route keeps the CPU off its small-matrix path.
PLANNED = [Engine(False), Engine(True)]
HALF_ROUTES = [Engine(True, route, loop) for route in ("one_product", "three_products") for loop in (None, "sm80")]
EXPANDED = [Engine(False, "float64"), *HALF_ROUTES, Engine(True, "float64"), Engine(True, "float64", "sm80")]
LOCAL = [Engine(True, "local_centres"), Engine(True, "local_centres", "sm80")]
DIRECT = [Engine(True, "direct_tiles"), Engine(True, "direct_pairs")]


@pytest.fixture(params=_params(PLANNED + EXPANDED + LOCAL + DIRECT), scope="session")
def engine(request):
    """Every route and loop, and the CPU."""
    return request.param


_TOGETHER = [PLANNED[:1], [engine for engine in PLANNED + EXPANDED + LOCAL + DIRECT if engine.gpu]]


@pytest.fixture(params=[_TOGETHER[0], pytest.param(_TOGETHER[1], marks=pytest.mark.gpu)], ids=["cpu", "gpu"])
def every_engine(request):
    """The CPU, or a list of all the GPU's routes and loops."""
    return request.param


@pytest.fixture(params=_params(PLANNED), scope="session")
def planned(request):
    """The CPU and the GPU, each as users get it."""
    return request.param


@pytest.fixture(params=_params(EXPANDED), scope="session")
def expanded(request):
    """Every engine that estimates, tests and repairs."""
    return request.param


@pytest.fixture
def on_each_device(planned):
    """Host arrays are computed by the CPU, and then on the GPU."""
    with planned.active():
        yield


SEARCHES = [
    *PLANNED,
    Engine(True, "scan"),
    *(Engine(True, route) for route in ("tree", "cells", "query_cells", "half", "codes")),
    *SWEEPS,
]


@pytest.fixture(params=_params(SEARCHES), scope="session")
def searcher(request):
    """Every route and loop of the neighbour search, and the CPU."""
    return request.param


@pytest.fixture(params=[SEARCHES[:1], pytest.param(SEARCHES[1:], marks=pytest.mark.gpu)], ids=["cpu", "gpu"])
def every_searcher(request):
    """The CPU, or a list of all the GPU's routes and loops."""
    return request.param


@pytest.fixture(params=_params(SWEEPS), scope="session")
def sweeper(request):
    return request.param


@pytest.fixture(params=_params([*PLANNED, Engine(True, "direct"), *SWEEPS]), scope="session")
def fuser(request):
    """Every route and loop of the fused kernel products, and the CPU."""
    return request.param


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)], scope="session")
def _cluster(request):
    from tests.support import dask_clusters

    with dask_clusters.started(request.param == "gpu") as site:
        yield site


@pytest.fixture
def site(_cluster):
    """Two Dask workers: with NumPy blocks, and then with CuPy's under dask-cuda."""
    with _cluster.client.as_current():
        yield _cluster


@pytest.fixture
def scanned(monkeypatch):
    """How many queries each call has given to the scan."""
    counts, finish = [], CheckedWork.finish

    def count_and_finish(work):
        counts.append(read_back(structs.Status(), work.status, work.stream).rejected)
        finish(work)

    monkeypatch.setattr(CheckedWork, "finish", count_and_finish)
    monkeypatch.setattr(recipes, "_MOST_BYTES", 0)  # A packed call has no status to read.
    return counts


@pytest.fixture
def pool_limit(cupy):
    """pool_limit(size) is a `with` block in which this thread can take no more than that from the GPU."""

    @contextlib.contextmanager
    def limited(size):
        pool = cupy.cuda.MemoryPool()
        pool.set_limit(int(size))
        with cupy.cuda.using_allocator(pool.malloc):
            yield pool

    return limited


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("CUPYMIX_TEST_DATA") or ROOT.parent / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("CUPYMIX_TEST_DATA does not name a folder of data sets")
    return folder


@pytest.fixture(scope="session")
def golden(data_folder):
    with np.load(data_folder / "octree_golden.npz") as arrays:
        return dict(arrays)


@pytest.fixture
def cupy():
    import cupy

    return cupy


def pytest_terminal_summary(terminalreporter):
    """Reports the largest error that each kind of test saw, as a share of what it allowed."""
    largest = {}
    for report in terminalreporter.stats.get("passed", []):
        for name, share in report.user_properties:
            largest[name] = max(largest.get(name, 0), share)
    for name, share in sorted(largest.items()):
        terminalreporter.write_line(f"largest share of its bound, {name}: {share:.3f}")
