"""The operators under PyTorch's own checks and transforms."""

import gc
import pickle
import subprocess
import sys
import weakref

import pytest

from cupymix import cdist, indexing, knn, nearest, pdist, radius_neighbors
from cupymix.octree import Octree
from tests.support import ROOT
from tests.support.octree_layers import sphere

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from cupymix import torch as clouds  # noqa: E402


def _lengths(x):
    return x.shape[1] - 2 * torch.arange(len(x), device=x.device)


def _places(x):
    return (x.detach() * 5).long().clamp(max=4)


# Each takes two stacks of clouds, and its result carries gradients for both.
CAPTURABLE = {
    "cdist": lambda x, y: cdist(x, y[0], check_finite=False),
    "symmetric": lambda x, y: cdist(x + y, metric="cosine", check_finite=False),
    "pdist": lambda x, y: pdist(x[0] * y[1], "sqeuclidean", rtol=1e-4, check_finite=False),
    "knn": lambda x, y: knn(x, y, k=2, check_finite=False)[0],
    "nearest": lambda x, y: nearest(x, y, mask=y[..., 0] > 0.1, check_finite=False)[0],
    "gather": lambda x, y: indexing.gather(x * y, 1, _places(x), check_indices=False),
    "scatter": lambda x, y: indexing.scatter_reduce(x, -2, _places(x), y, "amax", check_indices=False),
    "chamfer": lambda x, y: clouds.chamfer_distance(x, y, _lengths(x))[0],
    "ball": lambda x, y: clouds.ball_query(x, y, None, _lengths(y), K=3, radius=0.6).dists,
    "farthest": lambda x, y: clouds.sample_farthest_points(x + y, _lengths(x), K=5)[0],
    "graph": lambda x, y: (x * y)[0][clouds.knn_graph(x[0], 2)[0]],
}
MAPPABLE = {**CAPTURABLE, "select": lambda x, y: indexing.select_scatter(x, indexing.select(y, 1, 0), 1, 2)}
CALLS = {
    **MAPPABLE,
    "radius": lambda x, y: radius_neighbors(x, y, radius=0.5)[0],
    "graphs": lambda x, y: (x * y)[0][clouds.knn_graph(x[0], 2, torch.arange(x.shape[1], device=x.device) // 4)[0]],
}


def inputs(device, *stack, rows=6):
    return [torch.rand(*stack, 2, rows, 3, device=device, requires_grad=True) for _ in "xy"]


def with_gradients(function, arguments, leaves=None):
    result = function(*arguments)
    return result.detach(), *torch.autograd.grad(result.square().sum(), leaves or arguments)


class Seen(TorchDispatchMode):
    """Lists the calls to our operators."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, _types, arguments, options=None):
        if operator.namespace == "cupymix":
            self.calls.append((operator, arguments))
        return operator(*arguments, **(options or {}))


def layer_and_data(device, tree):
    net = torch.nn.ModuleList(
        [clouds.OctreeConv(2, 3, [2], 2, use_bias=True), clouds.OctreeDeconv(3, 2, [3], 2), clouds.OctreeConv(2, 2)]
    ).to(device)

    def call(data, tree):
        return net[2](net[1](net[0](data, tree, 3), tree, 2), tree, 3)

    return call, [*net.parameters()], features_for(tree, device)


def features_for(tree, device):
    return torch.rand(tree.nnum[3], 2, device=device, requires_grad=True)


def tree_of(points, device):
    return Octree.from_points(torch.tensor(sphere(points), device=device), 3, full_depth=1)


@pytest.mark.exhaustive
def test_opcheck_passes_for_every_operator(device):
    call, parameters, data = layer_and_data(device, tree := tree_of(9, device))
    with Seen() as seen:
        for function in CALLS.values():
            with_gradients(function, inputs(device))
        with_gradients(call, (data, tree), parameters)
    calls = dict(reversed(seen.calls))
    assert {operator.name() for operator in calls} == {
        name for name in torch._C._dispatch_get_all_op_names() if name.startswith("cupymix::")
    }
    for operator, arguments in calls.items():
        is_first_order = not operator.name().endswith(("gradient", "points", "graph"))
        arguments = [
            each.detach().requires_grad_(is_first_order and each.is_floating_point()) if torch.is_tensor(each) else each
            for each in arguments
        ]
        torch.library.opcheck(operator, tuple(arguments))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64, torch.uint8, torch.int32], ids=str)
def test_fake_results_have_the_real_ones_forms(device, dtype):
    x = (1 + 9 * torch.rand(2, 1, 5, 2, device=device)).to(dtype)
    with Seen() as seen:
        for metric in "euclidean", "cosine":
            cdist(x, x[:, 0], metric), knn(x, x[:, 0], k=2, metric=metric), knn(x, k=1, metric="inner_product")
    assert len(seen.calls) == 6
    for operator, arguments in seen.calls:
        torch.library.opcheck(operator, arguments, test_utils="test_faketensor")


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CALLS)
def test_compiled_results_equal_eager_ones(device, name):
    torch.compiler.reset()
    compiled = torch.compile(CALLS[name], fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")
    for rows in 6, 7:  # The second is compiled for any size.
        arguments = inputs(device, rows=rows)
        torch.testing.assert_close(with_gradients(compiled, arguments), with_gradients(CALLS[name], arguments))


@pytest.mark.exhaustive
def test_the_first_call_may_be_a_compiled_one():
    program = """
import sys, cupymix
assert "torch" not in sys.modules
import torch
def call(x):
    return cupymix.cdist(x).sum() + cupymix.knn(x, k=1)[0].sum() + cupymix.indexing.gather(x, 0, x.long() * 0).sum()
x = torch.tensor([[0.0], [2.0]], requires_grad=True)
torch.compile(call, fullgraph=True, backend="aot_eager")(x).backward()
assert x.grad.tolist() == [[-2], [4]], x.grad
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


@pytest.mark.parametrize("name", MAPPABLE)
def test_vmap_equals_a_loop(device, name):
    (x, y), function = inputs(device, 3), MAPPABLE[name]
    for mapped, looped in [
        (torch.vmap(function), lambda x, y: torch.stack([function(*each) for each in zip(x, y, strict=True)])),
        (
            lambda x, y: torch.vmap(function, (None, 2))(x[0], y.movedim(0, 2)),
            lambda x, y: torch.stack([function(x[0], each) for each in y]),
        ),
    ]:
        torch.testing.assert_close(with_gradients(mapped, (x, y)), with_gradients(looped, (x, y)))
    of_each = torch.vmap(torch.func.grad(lambda x, y: function(x, y).square().sum(), (0, 1)))(x, y)
    torch.testing.assert_close(of_each, with_gradients(torch.vmap(function), (x, y))[1:])


@pytest.mark.parametrize("name", CALLS)
def test_autocast_and_checkpoints_change_nothing(device, name):
    arguments, function = inputs(device), CALLS[name]
    wanted = with_gradients(function, arguments)
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(with_gradients(function, arguments), wanted, rtol=0, atol=0)
    found = with_gradients(lambda *both: checkpoint(function, *both, use_reentrant=False), arguments)
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_rows_give_float32_distances_and_their_own_gradients(device, dtype):
    x = torch.rand(9, 8, device=device).to(dtype).requires_grad_()
    for function in cdist, lambda x: knn(x, k=2)[0]:
        (distances, gradient), wide = with_gradients(function, [x]), with_gradients(function, [x.float()])
        torch.testing.assert_close((distances, gradient), (wide[0], wide[1].to(dtype)))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_is_refused(device):
    x = torch.rand(4, 3, device=device)
    with pytest.raises((ValueError, NotImplementedError), match=r"forward mode"):
        torch.func.jvp(cdist, (x,), (x,))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="forward mode"):
        cdist(torch.autograd.forward_ad.make_dual(x.clone().requires_grad_(), x))


@pytest.mark.gpu
@pytest.mark.parametrize("name", CAPTURABLE)
def test_a_cuda_graph_captures_both_passes(name):
    graphed = torch.cuda.make_graphed_callables(CAPTURABLE[name], tuple(inputs("cuda", rows=70)))
    for _ in range(2):
        arguments = inputs("cuda", rows=70)
        torch.testing.assert_close(with_gradients(graphed, arguments), with_gradients(CAPTURABLE[name], arguments))


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_scratch_memory_is_pytorchs(cupy, name):
    with_gradients(CALLS[name], inputs("cuda"))  # Tensor cores are tested once, in CuPy's memory.
    cupy.get_default_memory_pool().free_all_blocks()
    before = cupy.get_default_memory_pool().total_bytes()
    with_gradients(CALLS[name], inputs("cuda", rows=300))
    assert cupy.get_default_memory_pool().total_bytes() == before


class TestOctreeLayers:
    @pytest.mark.exhaustive
    def test_one_compiled_graph_serves_tree_after_tree(self, device):
        torch.compiler.reset()
        call, parameters, _ = layer_and_data(device, tree_of(9, device))
        compiled = torch.compile(call, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")
        for number, points in enumerate([4, 9, 20, 14]):
            arguments = features_for(tree := pickle.loads(pickle.dumps(tree_of(points, device))), device), tree
            with torch._dynamo.config.patch(error_on_recompile=number > 2):
                found = with_gradients(compiled, arguments, [arguments[0], *parameters])
            torch.testing.assert_close(found, with_gradients(call, arguments, [arguments[0], *parameters]))

    def test_vmap_equals_a_loop(self, device):
        call, parameters, data = layer_and_data(device, tree := tree_of(9, device))
        several, leaves = torch.stack([data, data.square()]), [data, *parameters]
        mapped, looped = torch.vmap(call, (0, None))(several, tree), torch.stack([call(each, tree) for each in several])
        gradients = (torch.autograd.grad(each.square().sum(), leaves, retain_graph=True) for each in (mapped, looped))
        torch.testing.assert_close(*gradients)

    def test_a_step_keeps_its_tree_and_no_longer(self, device):
        call, _, data = layer_and_data(device, tree := tree_of(9, device))
        wanted, kept = with_gradients(call, (data, tree), [data])[1], weakref.ref(tree._kept)
        with Seen():
            loss = call(data, tree).square().sum()
        del tree, _
        gc.disable()
        try:
            torch.testing.assert_close(torch.autograd.grad(loss, data)[0], wanted)
            del loss
            assert kept() is None
        finally:
            gc.enable()
