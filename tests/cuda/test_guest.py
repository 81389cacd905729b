"""Every public function as a guest: on the caller's streams, in its graphs, on a full card, and among its tensors.

The calls are those of `public_calls`, which a test holds to the list of public names.
"""

import gc
import inspect
import os

import numpy as np
import pytest

import cupymix
from cupymix import falkon, indexing, linalg, octree
from cupymix._cuda import arena, holds
from cupymix._pairs.self_test import rounds_as_modelled
from cupymix._search.plan import _usable_plan
from tests.support.public_calls import (
    ARRAYS,
    CALLS,
    IN_PLACE,
    KERNEL,
    WITHOUT_ARRAYS,
    converted,
    each_call,
    expected,
    outcome,
)

gpu = pytest.mark.gpu
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def tensors(torch, device):
    return converted(lambda array: torch.from_numpy(array).to(device))


def listed(found):
    return [part.tolist() for part in (found if isinstance(found, tuple) else (found,))]


@gpu
@each_call
@pytest.mark.parametrize("kind", ["cupy", "torch"])
def test_the_stream_and_the_allocator_are_left_as_found(name, kind, cupy, request):
    wanted = expected(name, "cuda")
    arrays = converted(cupy.asarray) if kind == "cupy" else tensors(request.getfixturevalue("torch"), "cuda")
    cupy.cuda.Device().synchronize()
    rounds_as_modelled.cache_clear(), _usable_plan.cache_clear()  # as at a process's first call
    stream, allocator = cupy.cuda.Stream(non_blocking=True).use(), cupy.cuda.get_allocator()
    try:
        found = (CALLS | IN_PLACE)[name](arrays)
        assert cupy.cuda.get_current_stream() is stream
        assert cupy.cuda.get_allocator() == allocator
        stream.synchronize()
        assert listed(found) == [values for _, values in wanted]
    finally:
        cupy.cuda.Stream.null.use()


def _layer(kind, stride):
    def prepare(a):
        tree, layer = octree.Octree.from_points(a.x, 3), kind(3, 3, stride=stride, use_bias=True, random_state=0)
        layer.weights, layer.bias, data = a.filters, a.v[:3], a.features[: tree.nnum[2]]
        return lambda: (out := layer(data, tree, 2), *layer.backward(out, data, tree, 2))

    return prepare


def _with_table(call):
    def prepare(a):
        table = octree.NeighborTable(a.index)
        return lambda: call(a, table)

    return prepare


def _with_tree(call, counts):
    def prepare(a):
        tree = octree.Octree.from_points(a.x, 3)
        data = a.features[: getattr(tree, counts)[3]]
        return lambda: call(data, tree, 3)

    return prepare


def _fitted(make, method):
    def prepare(a):
        model = make(a)
        return lambda: getattr(model, method)(a.y)

    return prepare


# Each makes what keeps memory from call to call, and returns a later call that is all that refers to it.
WITH_STATE = {
    "NeighborTable": _with_table(lambda a, table: octree.neighbor_conv(a.y, a.weights, table)),
    "neighbor_conv": _with_table(lambda a, table: octree.neighbor_conv(a.y, a.weights, table, a.v[:3], split_k=2)),
    "neighbor_conv_backward": _with_table(lambda a, table: octree.neighbor_conv_backward(a.y, a.y, a.weights, table)),
    "Octree": _layer(octree.OctreeConv, 1),
    "OctreeConv": _layer(octree.OctreeConv, 2),
    "OctreeDeconv": _layer(octree.OctreeDeconv, 2),
    "octree_pad": _with_tree(octree.octree_pad, "nnum_nempty"),
    "octree_depad": _with_tree(octree.octree_depad, "nnum"),
}
ESTIMATORS = {
    "NearestNeighbors": _fitted(lambda a: cupymix.NearestNeighbors().fit(a.x), "kneighbors"),
    "KNeighborsTransformer": _fitted(lambda a: cupymix.KNeighborsTransformer().fit(a.x), "kneighbors"),
    "KNeighborsClassifier": _fitted(lambda a: cupymix.KNeighborsClassifier().fit(a.x, a.labels), "predict_proba"),
    "KNeighborsRegressor": _fitted(lambda a: cupymix.KNeighborsRegressor().fit(a.x, a.target), "predict"),
    "KMeans": _fitted(lambda a: cupymix.KMeans(12, init=a.y).fit(a.x), "transform"),
    "Falkon": _fitted(lambda a: cupymix.Falkon(KERNEL, 1e-3, centers=a.y).fit(a.x, a.target), "predict"),
    "LogisticFalkon": _fitted(
        lambda a: cupymix.LogisticFalkon(KERNEL, 1e-3, centers=a.y).fit(a.x, a.labels), "decision_function"
    ),
    "FalkonPreconditioner": _fitted(lambda a: falkon.FalkonPreconditioner(1e-3, KERNEL).init(a.y), "apply"),
    "LogisticPreconditioner": _fitted(lambda a: falkon.LogisticPreconditioner(KERNEL).init(a.y, a.v, 1, 40), "apply"),
}
UNCHECKED = {
    "knn": lambda a: cupymix.knn(a.x, k=3, check_finite=False),
    "nearest": lambda a: cupymix.nearest(a.x, a.y, check_finite=False),
    "cdist": lambda a: cupymix.cdist(a.x.reshape(2, 1, 20, 3), a.y.reshape(3, 4, 3), check_finite=False),
    "pdist": lambda a: cupymix.pdist(a.weights.reshape(4, 27), check_finite=False),
    "gather": lambda a: indexing.gather(a.whole, 0, a.index, check_indices=False),
    "scatter": lambda a: indexing.scatter(a.definite, 0, a.index, a.whole, check_indices=False, deterministic=True),
    "scatter_add": lambda a: indexing.scatter_add(a.whole, 1, a.index, a.whole, check_indices=False),
    "scatter_reduce": lambda a: indexing.scatter_reduce(a.whole, 1, a.index, a.whole, "mean", check_indices=False),
    "scatter_": lambda a: indexing.scatter_(a.definite + 0, 0, a.index, value=2, check_indices=False),
    "scatter_add_": lambda a: indexing.scatter_add_(a.whole + 0, 1, a.index, a.whole, check_indices=False),
    "scatter_reduce_": lambda a: indexing.scatter_reduce_(
        a.whole + 0, 1, a.index, a.whole, "mean", check_indices=False
    ),
}
NEVER_WAIT = ("select", "select_scatter", "copy_triang", "zero_triang", "mul_triang", "vec_mul_triang")


def test_every_public_class_that_keeps_memory_is_listed():
    classes = {name for name in CALLS if name[0].isupper() and not name.endswith("Kernel")}
    assert classes - WITHOUT_ARRAYS - {"DBSCAN"} <= {*WITH_STATE, *ESTIMATORS}  # It has no call but `fit`.


def bystanders(cupy):
    """Arrays that get whatever small blocks the current stream's pool has free."""
    return [cupy.zeros(512 * size, "u1") for size in (1, 2, 4, 16, 64, 512) for _ in range(60)]


def prepared(name, arrays):
    if name in WITH_STATE | ESTIMATORS:
        return (WITH_STATE | ESTIMATORS)[name](arrays)
    return lambda: (CALLS | IN_PLACE | UNCHECKED)[name](arrays)


@gpu
@each_call
@pytest.mark.parametrize("blocking", [False, True], ids=["non-blocking", "blocking"])
def test_a_graph_captures_it_safely_or_it_is_refused(name, blocking, cupy):
    arrays = converted(cupy.asarray)
    wanted, call = listed(prepared(name, arrays)()), prepared(name, arrays)  # The second has never been called.
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=not blocking) as stream:
        stream.begin_capture()
        if name not in {*WITH_STATE, *UNCHECKED, *NEVER_WAIT}:
            with pytest.raises(ValueError, match="a CUDA graph cannot capture"):
                call()
            stream.end_capture().launch()
            assert listed(call()) == wanted
            return
        if name not in IN_PLACE:
            call()  # A result that is dropped is written all the same.
        found, graph = call(), stream.end_capture()
        del call
        gc.collect()
        others = bystanders(cupy)
        with cupy.cuda.Stream.null:
            others += bystanders(cupy)
        cupy.cuda.Device().synchronize()
        for _ in range(2):
            graph.launch()
            assert listed(found) == wanted
        assert not cupy.concatenate(others).any()


@gpu
@pytest.mark.parametrize("name", UNCHECKED)
def test_a_call_that_would_wait_names_the_option_that_lets_a_graph_capture_it(name, cupy):
    arrays = converted(cupy.asarray)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        with pytest.raises(ValueError, match=r"pass check_(finite|indices)=False"):
            (CALLS | IN_PLACE)[name](arrays)
        with pytest.raises(ValueError, match="Y is on the host"):
            cupymix.cdist(arrays.x, ARRAYS["y"], check_finite=False)
        stream.end_capture()


@gpu
def test_a_graph_reuses_its_own_memory_and_gives_it_back(cupy):
    x, pool = cupy.ones((1024, 64), "f4"), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc), cupy.cuda.Stream() as stream:
        stream.begin_capture()
        for _ in range(20):
            cupymix.cdist(x, check_finite=False)
        graph = stream.end_capture()
        graph.launch()
        arena.release_caches()
        assert 4 * 1024**2 < pool.used_bytes() < 8 * 1024**2
        del graph
        for _ in range(10_000):  # The driver reports from a thread of its own.
            cupy.cuda.Device().synchronize()
            arena.release_caches()
            if not pool.used_bytes():
                break
        assert not pool.used_bytes()


@gpu
@pytest.mark.parametrize("warm", [False, True])
def test_pytorch_captures_a_layers_step_and_distances(torch, cupy, warm):
    from cupymix.torch import OctreeConv

    x = torch.from_numpy(ARRAYS["x"]).cuda()
    layer, trees = OctreeConv(8, 8, stride=2).cuda(), [octree.Octree.from_points(x, 3) for _ in range(2)]
    data = torch.rand(trees[0].nnum[3], 8, device="cuda")

    def step(tree):
        out = layer(data, tree, 3)
        gradient = torch.autograd.grad(out.sum(), layer.weights)[0]
        return out.detach(), gradient, cupymix.cdist(out.detach(), check_finite=False)

    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        step(trees[warm])
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = step(trees[1])
    data.uniform_()
    graph.replay()
    assert listed(found) == listed(step(trees[0]))


def keep_busy(cupy):
    """Queues about 100 ms of work on the current stream."""
    code = 'extern "C" __global__ void spin() { for (long long end = clock64() + 200000000; clock64() < end;); }'
    cupy.RawKernel(code, "spin")((1,), (1,), ())


@gpu
@pytest.mark.parametrize("name", WITH_STATE | ESTIMATORS)
def test_what_one_stream_made_may_be_dropped_while_another_uses_it(name, cupy):
    arrays, side, main = converted(cupy.asarray), *(cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    wanted = listed(prepared(name, arrays)())
    keep_busy(cupy), bystanders(cupy), cupy.cuda.Device().synchronize()
    with side:
        call = prepared(name, arrays)
        call()
        side.synchronize()
    with main:
        keep_busy(cupy)
        found = call()
    del call
    with side:
        others = bystanders(cupy)
    cupy.cuda.Device().synchronize()
    assert listed(found) == wanted
    assert not cupy.concatenate(others).any()
    arena.release_caches(), arena.release_caches()
    assert all(isinstance(hold.value, holds.GraphMemory) for hold in holds.pending)


def _fill_card(allocate, out_of_memory):
    """Leaves all of the card's memory in a library's cache."""
    import cupy

    held, size = [], 2**29
    while size >= 2**21:
        if size > cupy.cuda.Device().mem_info[0]:  # A refusal takes the libraries a long time.
            size //= 2
            continue
        try:
            held.append(allocate(size))
        except out_of_memory:
            size //= 2


@pytest.fixture(scope="class")
def small_card():
    """Takes all but 1 GB of the card, so that filling it again and again is quick."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("it fills the card, so it runs only without -n")
    import cupy

    arena.release_caches()
    ballast = cupy.cuda.Memory(cupy.cuda.Device().mem_info[0] - 2**30)
    yield
    gc.unfreeze()
    del ballast


@pytest.mark.usefixtures("small_card")
class TestFullCard:
    @gpu
    @each_call
    @pytest.mark.parametrize(
        ("holder", "kind"), [("torch", "torch"), ("torch", "cupy"), ("pool", "torch"), ("pool", "cupy")]
    )
    def test_it_runs_while_an_idle_cache_holds_the_card(self, name, holder, kind, torch, cupy):
        wanted, pool = expected(name, "cuda"), cupy.cuda.MemoryPool()
        arrays = converted(cupy.asarray) if kind == "cupy" else tensors(torch, "cuda")
        call, target = (CALLS | IN_PLACE)[name], arrays.definite + 0
        if name in IN_PLACE:  # without the copy of its argument, which is not cupymix's work
            call, wanted = lambda a: WRITES[name](a, target), [(None, WRITES[name](arrays, target + 0).tolist())]
        arena.release_caches()
        gc.freeze()  # CuPy collects garbage whenever its pool finds no memory, which is slow with PyTorch loaded.
        with cupy.cuda.using_allocator(pool.malloc):
            if holder == "torch":
                _fill_card(
                    lambda size: torch.empty(size, dtype=torch.uint8, device="cuda"), torch.cuda.OutOfMemoryError
                )
            else:
                with cupy.cuda.Stream():
                    _fill_card(pool.malloc, MemoryError)
            assert cupy.cuda.Device().mem_info[0] < 2**26
            try:
                found = call(arrays)
            finally:
                arena.release_caches()
        assert listed(found) == [values for _, values in wanted]


@gpu
def test_what_does_not_fit_a_pools_limit_is_computed_on_the_host(pool_limit):
    x = np.random.default_rng(0).standard_normal((6000, 8), "f4")
    with cupymix.use_device("cpu"):
        wanted = cupymix.pdist(x)
    with pool_limit(2**25) as pool, cupymix.use_device("auto"):
        assert (cupymix.pdist(x) == wanted).all()
        assert cupymix.cdist(np.stack([x, x]), return_info=True).route == "numpy"
        assert not pool.total_bytes()


WRITES = {
    "cdist": lambda a, to: cupymix.cdist(a.y, out=to),
    "pdist": lambda a, to: cupymix.pdist(a.y[:3], out=to[0, :3]),
    "gather": lambda a, to: indexing.gather(a.whole, 0, a.index, out=to),
    "potrf": lambda a, to: linalg.potrf(to, overwrite=True),
    "lauum": lambda a, to: linalg.lauum(to, overwrite=True),
    "copy_triang": lambda a, to: linalg.copy_triang(to, upper=True),
    "zero_triang": lambda a, to: linalg.zero_triang(to, upper=True),
    "mul_triang": lambda a, to: linalg.mul_triang(to, 3, upper=True),
    "vec_mul_triang": lambda a, to: linalg.vec_mul_triang(to, a.v, upper=True, axis=0),
    "scatter_": lambda a, to: indexing.scatter_(to, 0, a.index, a.whole),
    "scatter_add_": lambda a, to: indexing.scatter_add_(to, 1, a.index, a.whole),
    "scatter_reduce_": lambda a, to: indexing.scatter_reduce_(to, 1, a.index, a.whole, "amin"),
}


def test_every_function_that_can_write_to_an_argument_is_listed():
    functions = {name: getattr(module, name) for module in (cupymix, indexing, linalg) for name in module.__all__}
    takes = {name for name in CALLS if {"out", "overwrite"} & {*_parameters(functions.get(name))}}
    assert takes | {*IN_PLACE} == {*WRITES}


def _parameters(function):
    return inspect.signature(function).parameters if inspect.isfunction(function) else ()


@each_device
@pytest.mark.parametrize("name", WRITES)
def test_autograd_learns_of_a_write(name, device, torch):
    arrays = tensors(torch, device)
    saved = arrays.definite.clone().requires_grad_().exp()
    WRITES[name](arrays, saved.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()
    with torch.inference_mode():
        WRITES[name](arrays, arrays.definite.clone())


@each_device
@each_call
def test_parameters_are_read_under_no_grad_and_never_changed(name, device, torch):
    def as_parameter(array):
        return torch.nn.Parameter(torch.from_numpy(array).to(device), requires_grad=array.dtype.kind == "f")

    arrays = converted(as_parameter)
    with torch.no_grad():
        found = (CALLS | IN_PLACE)[name](arrays)
    assert listed(found) == [values for _, values in expected(name, device)]
    assert not any(tensor._version for tensor in vars(arrays).values())


@each_call
def test_a_tangent_is_never_dropped(name, torch):
    forward = torch.autograd.forward_ad

    def dual(array):
        tensor = torch.from_numpy(array)
        return forward.make_dual(tensor, torch.ones_like(tensor)) if tensor.is_floating_point() else tensor

    with forward.dual_level(), torch.no_grad(), pytest.raises(ValueError, match="requires a gradient"):
        outcome(name, converted(dual))


def test_a_refused_write_leaves_the_graph_of_autograd_usable(torch):
    weights = torch.zeros(3, requires_grad=True)
    saved = weights.exp()
    with pytest.raises(IndexError):
        indexing.scatter_add_(saved.detach(), 0, torch.tensor([7]), torch.ones(1))
    saved.sum().backward()
    assert weights.grad.tolist() == [1, 1, 1]
