"""Streams, graphs, threads, memory and very large results."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cupymix
from cupymix._cuda import cache, compiler, kernel
from cupymix._pairs.switches import switched
from tests.support.reference import assert_within

pytestmark = pytest.mark.gpu


def points(rows, features, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, features), np.float32)


def keep_busy(cupy):
    """Queues about 20 ms of work on the current stream."""
    code = 'extern "C" __global__ void spin() { for (long long end = clock64() + 40000000; clock64() < end;); }'
    cupy.RawKernel(code, "spin")((1,), (1,), ())


@pytest.mark.parametrize("features", [8, 64])
def test_work_is_ordered_on_a_non_blocking_stream(cupy, features):
    x, y = cupy.zeros((4096, features), "f4"), cupy.ones((64, features), "f4")
    cupymix.cdist(x, y, "sqeuclidean").fill(2)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        keep_busy(cupy)
        x.fill(2)
        y.fill(0)
        squares = cupymix.cdist(x, y, "sqeuclidean", check_finite=False)
        assert cupy.cuda.get_current_stream() is stream
        np.testing.assert_allclose(squares.get(), 4 * features, rtol=1e-5)


@pytest.mark.parametrize(("features", "dtype"), [(3, "f4"), (50, "f4"), (50, "f8")])
def test_a_graph_replays_on_new_values_and_owns_its_scratch(cupy, features, dtype):
    x, y = cupy.zeros((301, features), dtype), cupy.zeros((203, features), dtype)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        full, condensed = cupymix.cdist(x, y, check_finite=False), cupymix.pdist(x, check_finite=False)
        graph = stream.end_capture()
        bystanders = [cupy.full(2**size, 7, "u1") for size in range(8, 21)]
        # Integers take one product and fractions three, so the choice must be made on the device.
        for transform in (
            lambda values: np.rint(9 * values),
            lambda values: values + 1000,
            lambda values: values * 1e-30,
        ):
            new_x, new_y = (transform(points(len(a), features, len(a))).astype(dtype) for a in (x, y))
            x.set(new_x)
            y.set(new_y)
            graph.launch()
            assert_within(full.get(), new_x, new_y)
            assert_within(condensed.get(), new_x)
        assert all((array.get() == 7).all() for array in bystanders)


@pytest.mark.parametrize("options", [{}, {"check_finite": False, "return_info": True}])
def test_a_capture_that_would_wait_is_refused_and_survives(cupy, options):
    x = cupy.asarray(points(100, 30))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with pytest.raises(ValueError, match="check_finite=False"):
            cupymix.cdist(x, **options)
        result = cupymix.cdist(x, check_finite=False)
        stream.end_capture().launch()
        assert_within(result.get(), x.get())


def test_threads_keep_their_results_and_their_errors_apart(cupy):
    def work(seed):
        x = points(300, 40, seed)
        x[0, 0] = np.nan if seed % 2 else 0
        with cupy.cuda.Stream(non_blocking=True):
            on_gpu = cupy.asarray(x)
            for _ in range(20):
                if seed % 2:
                    with pytest.raises(ValueError, match="NaN"):
                        cupymix.cdist(on_gpu)
                else:
                    assert_within(cupymix.cdist(on_gpu).get(), x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_new_row_counts_compile_nothing(cupy, monkeypatch):
    cupymix.cdist(cupy.asarray(points(500, 48)), cupy.asarray(points(400, 48)))
    monkeypatch.setattr(compiler, "compile_source", lambda *_: pytest.fail("compiled"))
    for n, m in [(1, 1), (2, 3000), (3000, 1), (777, 333), (1024, 2048)]:
        x, y = points(n, 48), points(m, 48, 1)
        assert_within(cupymix.cdist(cupy.asarray(x), cupy.asarray(y)).get(), x, y)


def test_build_cuda_leaves_default_calls_nothing_to_compile(cupy, monkeypatch):
    cupymix.build_cuda()
    assert list(cache.cache_folder().glob("expanded-*.cubin"))
    monkeypatch.setattr(kernel, "cubin_path", lambda *key: cache.cubin_path(*key) if key in kernel._compiled else None)
    monkeypatch.setattr(compiler, "compile_source", lambda *_: pytest.fail("compiled"))
    for features, dtype in [(3, "f4"), (90, "f4"), (700, "f4"), (3, "f8"), (90, "f8")]:
        x = points(140, features).astype(dtype)
        assert_within(cupymix.cdist(cupy.asarray(x)).get(), x)
        assert_within(cupymix.pdist(cupy.asarray(x)).get(), x)


def test_scratch_grows_with_the_rows_and_not_with_their_product(cupy):
    def scratch_bytes(rows):
        x, y, out = cupy.asarray(points(rows, 128)), cupy.asarray(points(rows, 128, 1)), cupy.empty((rows, rows), "f4")
        pool = cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            cupymix.cdist(x, y, out=out)
        cupy.cuda.Device().synchronize()
        return pool.total_bytes()

    scratch_bytes(1024)  # The first call also tests the card.
    assert 3.9 * scratch_bytes(1024) < scratch_bytes(4096) < 4.1 * scratch_bytes(1024)
    # These sizes have room for local centres too.
    assert 1.95 * scratch_bytes(8192) < scratch_bytes(16384) < min(2.05 * scratch_bytes(8192), 25e6)


def test_no_room_for_scratch_is_a_clear_error(cupy):
    x, out, pool = cupy.asarray(points(2000, 128)), cupy.empty((2000, 2000), "f4"), cupy.cuda.MemoryPool()
    cupymix.cdist(x, out=out)  # A first call also tests the card, which takes memory of its own.
    pool.set_limit(size=2**16)
    with cupy.cuda.using_allocator(pool.malloc), pytest.raises(MemoryError, match="prepared points"):
        cupymix.cdist(x, out=out)
    assert_within(cupymix.cdist(x[:99]).get(), x[:99].get())


@pytest.fixture
def room(cupy):
    if cupy.cuda.Device().mem_info[1] < 20e9:
        pytest.skip("needs 20 GB of GPU memory")
    yield
    cupy.get_default_memory_pool().free_all_blocks()


def test_more_than_2_to_the_31_entries(cupy, room):
    """One test, so that parallel workers do not each hold a result this large."""
    classes = (np.arange(46400) % 7).astype("f4")[:, None]
    assert (
        cupymix.cdist(cupy.asarray(classes), None, "sqeuclidean")[-3:].get() == (classes[-3:] - classes.T) ** 2
    ).all()

    for rows, loop in [(46400, None), (46401, None), (46401, "sm80")]:
        x = points(rows, 24)
        x[-1] = x[-2]
        for y in (None, x):
            cupy.get_default_memory_pool().free_all_blocks()
            with switched(loop=loop):
                last = cupymix.cdist(cupy.asarray(x), None if y is None else cupy.asarray(y))[-130:].get()
            assert_within(last, x[-130:], x)

    cupy.get_default_memory_pool().free_all_blocks()
    x = points(65600, 24)
    assert_within(cupymix.pdist(cupy.asarray(x))[-(200 * 199 // 2) :].get(), x[-200:])
    cupy.get_default_memory_pool().free_all_blocks()
    x = points(2**29 + 9, 1)
    assert_within(cupymix.cdist(cupy.asarray(x), cupy.asarray(x[:4]))[-99:].get(), x[-99:], x[:4])


def test_more_matrices_than_a_grid_axis_holds(cupy):
    x = points(70000 * 33, 17).reshape(70000, 33, 17)
    got = cupymix.cdist(cupy.asarray(x), return_info=True)
    assert got.route == "three_products"
    for index in (0, 65536, 69999):
        assert_within(got.distances[index].get(), x[index])


def test_large_host_results_are_the_cards_own(cupy):
    x = np.random.default_rng(0).standard_normal((3001, 20), np.float32)
    with cupymix.use_device("cuda"):
        for call in cupymix.cdist, cupymix.pdist, lambda x: cupymix.cdist(x[:3000].reshape(2, 1500, 20), x):
            assert np.array_equal(call(x), call(cupy.asarray(x)).get())
        assert np.array_equal(
            cupymix.cdist(x, x[:2000], out=np.empty((2000, 3001), "f4").T), cupymix.cdist(x, x[:2000])
        )
