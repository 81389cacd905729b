"""Indexing at the sizes that reach each of the GPU's paths, and what only the GPU has."""

import numpy as np
import pytest

from cupymix import indexing
from cupymix._cuda.arena import Layout
from cupymix._groups.sort import Sorter

pytestmark = pytest.mark.gpu
f4, rng = np.float32, np.random.default_rng

# The shapes of the input and index, the dim, and whether the index is expanded along its rows.
SHAPES = [
    ((1500, 2050), (1400, 2049), 0, False),
    ((8000, 500), (9000, 500), 0, False),
    ((70_000, 150), (9000, 150), 0, False),
    ((300, 8190), (300, 9001), 1, False),
    ((10,), (3_000_001,), 0, False),
    ((3, 50, 70), (3, 20_000, 70), 1, False),
    *[((targets, 32), (140_001, 32), 0, True) for targets in (1, 16, 1024, 200_000)],
    ((1025, 3), (400_000, 3), 0, True),
]


def drawn_index(cupy, data_shape, shape, dim, expanded):
    index = rng(0).integers(data_shape[dim], size=(shape[0], 1) if expanded else shape)
    return np.broadcast_to(index, shape), cupy.broadcast_to(cupy.asarray(index), shape)


@pytest.mark.parametrize(("data_shape", "shape", "dim", "expanded"), SHAPES, ids=str)
def test_large_problems_agree_with_the_cpu(cupy, data_shape, shape, dim, expanded):
    index, gpu_index = drawn_index(cupy, data_shape, shape, dim, expanded)
    data, src = (rng(len(its)).integers(-3, 4, its).astype(f4) for its in (data_shape, shape))
    gpu_data, gpu_src = cupy.asarray(data), cupy.asarray(src)
    assert (indexing.gather(gpu_data, dim, gpu_index).get() == indexing.gather(data, dim, index)).all()
    got = indexing.scatter(gpu_data, dim, gpu_index, gpu_src, deterministic=True)
    assert (got.get() == indexing.scatter(data, dim, index, src)).all()
    got = indexing.scatter(gpu_data, dim, gpu_index, gpu_index.astype(f4))  # whose duplicates agree
    assert (got.get() == indexing.scatter(data, dim, index, index.astype(f4))).all()
    for reduction, include_self in ("sum", True), ("amin", False):
        wanted = indexing.scatter_reduce(data, dim, index, src, reduction, include_self)
        for deterministic in False, True:
            arguments = gpu_data, dim, gpu_index, gpu_src, reduction, include_self
            assert (indexing.scatter_reduce(*arguments, deterministic=deterministic).get() == wanted).all()


@pytest.mark.parametrize(("data_shape", "shape", "dim", "expanded"), SHAPES[3::2], ids=str)
@pytest.mark.parametrize("reduction", ["sum", "prod", "mean"])
def test_deterministic_results_are_the_same_bits_in_twenty_runs(cupy, data_shape, shape, dim, expanded, reduction):
    _, index = drawn_index(cupy, data_shape, shape, dim, expanded)
    data, src = (cupy.asarray(1 + rng(1).standard_normal(its, f4) / 1000) for its in (data_shape, shape))
    first, *others = (indexing.scatter_reduce(data, dim, index, src, reduction, deterministic=True) for _ in range(20))
    assert all(bool((first.view("u4") == other.view("u4")).all()) for other in others)
    wide = indexing.scatter_reduce(data.astype("f8"), dim, index, src.astype("f8"), reduction)
    assert float(abs(first / wide - 1).max()) < 1e-3


@pytest.mark.parametrize("labels", [1, 2, 1024, 1025, 2**20 + 1, 2**31])
@pytest.mark.parametrize("count", [1, 2048, 300_001])
def test_the_sort_is_stable(cupy, count, labels):
    members = np.c_[labels - 1 - (rng(0).random(count) ** 3 * labels).astype(int), np.arange(count)].astype("u4")
    sorter = Sorter(layout := Layout(), count, labels)
    scratch = cupy.empty(layout.size, "u1")
    scratch[sorter.unsorted :][: members.nbytes].set(members.ravel().view("u1"))
    for launch in sorter.launches(scratch.data.ptr, cupy.cuda.Device().id):
        launch.queue()
    got = scratch[sorter.sorted :][: members.nbytes].get().view("u4").reshape(-1, 2)
    assert (got == members[members[:, 0].argsort(kind="stable")]).all()


@pytest.mark.parametrize("deterministic", [False, True])
def test_more_than_2_to_the_32_targets_and_2_to_the_31_positions(cupy, deterministic):
    data, places = cupy.zeros(2**32 + 9, "i1"), [0, 2**31 - 1, 2**31, 2**32, 2**32 + 8]
    indexing.scatter_(data, 0, places, np.int8([1, 2, 3, 4, 5]), deterministic=deterministic)
    assert indexing.gather(data, 0, places).tolist() == [int(data[place]) for place in places] == [1, 2, 3, 4, 5]
    assert int(cupy.count_nonzero(data)) == 5

    rows = data[: 2**31 + 2**20].reshape(-1, 2**20)[:, ::-1]
    backwards = cupy.broadcast_to(cupy.arange(len(rows))[::-1, None], rows.shape)
    mirrored = indexing.gather(rows, 0, backwards)
    assert [int(mirrored[corner]) for corner in ((0, -1), (1, 0), (-1, -1))] == [3, 2, 1]
    assert int(cupy.count_nonzero(mirrored)) == 3
    indexing.scatter_reduce_(rows, 0, backwards, mirrored, "mean" if deterministic else "sum")
    assert indexing.gather(data, 0, places[:3]).tolist() == ([1, 2, 3] if deterministic else [2, 4, 6])


def test_more_than_2_to_the_31_positions_along_dim(cupy):
    index = cupy.zeros(2**31 + 3, "i4")
    index[-2:] = 1
    assert indexing.scatter_reduce(cupy.full(3, 7, "u4"), 0, index, 1, "sum", False).tolist() == [2**31 + 1, 2, 7]
    with pytest.raises(ValueError, match="a mean takes up to"):
        indexing.scatter_reduce(cupy.ones(3), 0, index, 1, "mean")
    index[-1] = 3
    with pytest.raises(IndexError, match=rf"has 3 at position \({2**31 + 2},\)"):
        indexing.scatter_add(cupy.ones(3), 0, index, 1)


def test_the_default_mode_takes_no_scratch_and_copies_no_operand(cupy):
    data, src = cupy.zeros((900, 700), f4).T, cupy.ones((1400, 1800), f4)[::2, ::-2]
    index, out = cupy.asarray(rng(0).integers(700, size=(900, 700))).T, cupy.empty((700, 900), f4)
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        indexing.gather(data, 0, index, out=out)
        for reduction in "sum", "prod", "amax":
            indexing.scatter_reduce_(data, 0, index, src, reduction, include_self=False)
        assert pool.total_bytes() == 0
        indexing.scatter_add_(data, 0, index, src, deterministic=True)
        assert 0 < pool.total_bytes() < 24 * index.size


@pytest.mark.parametrize("deterministic", [False, True])
def test_unchecked_calls_can_be_captured(cupy, deterministic):
    data, index, stream = cupy.zeros(4, f4), cupy.asarray([1, 3, 3]), cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    with stream:
        stream.begin_capture()
        indexing.scatter_add_(data, 0, index, 1, check_indices=False, deterministic=deterministic)
        with pytest.raises(ValueError, match="pass check_indices=False"):
            indexing.scatter_add_(data, 0, index, 1)
        graph = stream.end_capture()
        graph.launch(), graph.launch()
        assert data.tolist() == [0, 2, 0, 4]


def test_tensors_are_used_on_their_own_stream():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        data = torch.zeros(3, device="cuda")
        torch.cuda._sleep(40_000_000)
        late = torch.ones(5, dtype=torch.long, device="cuda") + 1
        assert indexing.scatter_add(data, 0, late, 1, check_indices=False).tolist() == [0, 0, 5]


def test_a_host_input_is_not_changed_in_place_from_a_gpu(cupy):
    with pytest.raises(ValueError, match="input is on the host, but index is on a GPU"):
        indexing.scatter_(np.zeros(3), 0, cupy.asarray([0]), 1)
