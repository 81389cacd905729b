"""The paper's methods on a card: bit for bit with the CPU, in chunks, and beside other users of cuBLAS."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cupymix
from cupymix import controlled_squared_distances as controlled
from cupymix import direct_squared_distances as direct
from cupymix.paper import _chunks, _cuda
from cupymix.paper import pairwise_squared_distances as listed
from cupymix.paper._method import MASK_OPTIONS
from tests.support import ROOT
from tests.support.paper_cases import every, hard_points

pytestmark = pytest.mark.gpu


def integers(rows, features, seed=0):
    """Their sums of products are exact, so every back end and chunk size must agree."""
    return np.random.default_rng(seed).integers(-3, 4, (rows, features)).astype("f4")


def on_host(function, *arguments, **options):
    with cupymix.use_device("cpu"):
        return function(*arguments, **options)


@every({key: values for key, values in MASK_OPTIONS.items() if key != "backend"})
@pytest.mark.parametrize("features", [1, 21, 150])
def test_the_sequential_back_end_equals_the_cpu(cupy, options, features):
    x, y = hard_points(features)
    options = {**options, "backend": "sequential", "rho": 1.7, "return_info": True}
    on_cpu, card = on_host(controlled, x, y, **options), controlled(cupy.asarray(x), cupy.asarray(y), **options)
    assert (card.fallback_mask.get() == on_cpu.fallback_mask).all()
    assert card.distances.get().tobytes() == on_cpu.distances.tobytes()
    np.testing.assert_array_equal(card.absolute_bound.get(), on_cpu.absolute_bound)


@pytest.mark.parametrize("precision", ["fp32", "fp64"])
@pytest.mark.parametrize("features", [1, 21, 150])
def test_the_direct_function_equals_the_cpu(cupy, precision, features):
    x, y = hard_points(features)
    on_cpu = on_host(direct, x, y, precision=precision)
    assert direct(cupy.asarray(x), cupy.asarray(y), precision=precision).get().tobytes() == on_cpu.tobytes()
    assert ((on_cpu > 0) & (on_cpu < np.finfo("f4").smallest_normal)).any()


def test_subnormals_survive_conversion_from_float64(cupy):
    assert direct(cupy.asarray([[2.0**-149], [0.0]])).get()[0, 1] == 2.0**-298


@pytest.mark.parametrize("function", [listed, controlled, direct])
def test_chunks_change_nothing(cupy, function, monkeypatch):
    x, y = integers(301, 5), integers(403, 5, 1)
    x[200:], y[250:] = x[0], x[0]
    options = {} if function is direct else {"return_info": True}
    on_cpu = on_host(function, x, y, **options)
    monkeypatch.setattr(_chunks, "_COLUMNS", 128)
    monkeypatch.setattr(_chunks, "_PRODUCT_BYTES", 4 * 128 * 128)
    card = function(cupy.asarray(x), cupy.asarray(y), **options)
    _cuda._pipeline.cache_clear()
    for name, value in ({"": card} if function is direct else vars(card)).items():
        np.testing.assert_array_equal(cupy.asnumpy(value), getattr(on_cpu, name) if name else on_cpu)


def test_host_arrays_and_tensors_come_back_as_they_went(cupy):
    x = integers(70, 9)
    on_cpu = on_host(controlled, x, return_info=True)
    with cupymix.use_device("auto"):
        host = controlled(x, return_info=True)
    assert _cuda._pipeline.cache_info().currsize
    assert type(host.fallback_mask) is np.ndarray
    assert (host.absolute_bound == on_cpu.absolute_bound).all()
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        result = controlled(torch.from_numpy(x).cuda(), x, return_info=True)
        assert result.fallback_mask.dtype == torch.bool
        assert (result.distances.cpu().numpy() == on_cpu.distances).all()


@pytest.mark.parametrize("fault", [None, "input", "launch"])
def test_cublas_and_the_stream_are_left_as_found(cupy, fault, monkeypatch):
    from cupy.cublas import cublas

    x, handle = integers(100, 20), cupy.cuda.device.get_cublas_handle()
    expected = on_host(listed, x, precision="fp32")
    x[0, 0] = np.nan if fault == "input" else x[0, 0]
    if fault == "launch":
        monkeypatch.setattr(_cuda.Pipeline, "_launch", lambda *_: int("a failure in mid-call"))
    before, tf32, on_device = (cublas.getMathMode(handle), cublas.getPointerMode(handle)), 3, 1
    cublas.setMathMode(handle, tf32)
    cublas.setPointerMode(handle, on_device)
    try:
        with cupy.cuda.Stream(non_blocking=True) as stream:
            if fault:
                with pytest.raises(ValueError, match=r"NaN|mid-call"):
                    listed(cupy.asarray(x), precision="fp32")
            else:
                assert (listed(cupy.asarray(x), precision="fp32").get() == expected).all()
            assert cupy.cuda.get_current_stream() is stream
        assert (cublas.getMathMode(handle), cublas.getPointerMode(handle)) == (tf32, on_device)
    finally:
        cublas.setMathMode(handle, before[0])
        cublas.setPointerMode(handle, before[1])


def test_two_threads_on_their_own_streams(cupy):
    def work(seed):
        x = integers(300, 30, seed)
        expected = on_host(controlled, x)
        with cupy.cuda.Stream(non_blocking=True):
            return all((controlled(cupy.asarray(x)).get() == expected).all() for _ in range(30))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, range(2))) == [True, True]


def test_tf32_settings_change_nothing():
    program = """
import cupy, numpy, cupymix
x = cupy.asarray(numpy.full((512, 256), 1 + 2**-12, "f4"))
print((x @ x.T)[0, 0], cupymix.pairwise_squared_distances(x, -x, precision="fp32")[0, 0])
"""
    (plain, ours), (plain_tf32, ours_tf32) = (
        subprocess.check_output(
            [sys.executable, "-c", program], cwd=ROOT, env={**os.environ, "CUPY_TF32": flag}
        ).split()
        for flag in "01"
    )
    assert plain != plain_tf32
    assert ours == ours_tf32
    assert float(ours) == pytest.approx(1024 * (1 + 2**-12) ** 2, rel=1e-6)


def test_more_than_2_to_the_31_pairs_in_bounded_scratch(cupy):
    if cupy.cuda.Device().mem_info[1] < 20e9:
        pytest.skip("needs 20 GB of GPU memory")
    x = integers(46401, 12)
    for function, options in [(listed, {"precision": "fp32"}), (controlled, {}), (direct, {"precision": "fp32"})]:
        points, pool = cupy.asarray(x), cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            result = function(points, **options)
        assert pool.total_bytes() - result.nbytes < 512e6
        assert (result[-3:].get() == ((x[-3:, None] - x) ** 2).sum(axis=2)).all()
        del result
        pool.free_all_blocks()
