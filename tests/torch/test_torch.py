"""`cupymix.torch`: autograd, autocast, and ocnn's networks after `convert`."""

import copy
import importlib.util
import itertools
import sys
from unittest import mock

import numpy as np
import pytest

from cupymix.octree import Octree
from cupymix.octree._windows import Window
from tests.support.octree_layers import GOLDEN_LAYERS, GOLDEN_RESULTS, sphere
from tests.support.octrees import KERNEL_COLUMNS

torch = pytest.importorskip("torch")
layers, _products, _trees = (pytest.importorskip(f"cupymix.torch{part}") for part in ("", "._products", "._trees"))
prune = pytest.importorskip("torch.nn.utils.prune")

on_each = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.fixture
def ocnn():
    if not importlib.util.find_spec("torchvision"):  # which ocnn imports for one network that no test uses
        sys.modules.setdefault("torchvision.models", mock.Mock())
    return pytest.importorskip("ocnn")


@on_each
@pytest.mark.parametrize("case", GOLDEN_LAYERS)
def test_autograd_matches_the_reference_values_on_a_side_stream(golden, case, device):
    kind, *shape, depth = GOLDEN_LAYERS[case]
    with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
        tree = Octree.from_points(torch.tensor(golden["points"], device=device), 5, batch_id=golden["batch_id"])
        layer = getattr(layers, kind.__name__)(5, 7, *shape, use_bias=True).to(device)
        layer.load_state_dict({name: torch.tensor(golden[f"{case}_{name}"]) for name in ("weights", "bias")})
        data, grad = (
            torch.tensor(golden[f"{case}_{name}"], device=device).float() for name in ("input", "grad_output")
        )
        out = layer(data.requires_grad_(), tree, depth)
        out.backward(grad)
        for got, name in zip(
            (out.detach(), data.grad, layer.weights.grad, layer.bias.grad), GOLDEN_RESULTS, strict=True
        ):
            expected = golden[f"{case}_{name}"]
            np.testing.assert_allclose(got.cpu(), expected, rtol=0, atol=1e-6 * abs(expected).max())
        assert tree.keys[5].tolist() == golden["keys_d5"].tolist()
        assert tree.keys[5].device == tree.get_neigh(5).device == data.device


@on_each
@pytest.mark.parametrize("kind", ["OctreeConv", "OctreeDeconv"])
@pytest.mark.parametrize("shape", [([3], 1, True), ([3], 2, False), ([2], 2, True)], ids=str)
def test_gradcheck(device, kind, shape):
    tree = Octree.from_points(sphere(3), 3, full_depth=1)
    layer = getattr(layers, kind)(2, 3, *shape, use_bias=True).to(device, torch.float64)
    data = torch.rand((tree.nnum_nempty if shape[2] else tree.nnum)[2], 2, dtype=torch.float64, device=device)

    def call(data, weights, bias):
        return torch.func.functional_call(layer, {"weights": weights, "bias": bias}, (data, tree, 2))

    assert torch.autograd.gradcheck(call, (data.requires_grad_(), layer.weights, layer.bias), fast_mode=True)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["OctreeConv", "OctreeDeconv"])
@pytest.mark.parametrize("shape", [([3], 1, True), ([2], 1, False), ([3], 2, False), ([2], 2, True)], ids=str)
@pytest.mark.parametrize(
    ("channels", "dtype", "weight_dtype"), [((8, 8), "float32", "float32"), ((3, 7), "bfloat16", "float64")], ids=str
)
def test_a_layer_repeats_its_first_calls_recipes_on_other_trees(
    kind, shape, channels, dtype, weight_dtype, monkeypatch
):
    torch.manual_seed(0)
    layer = getattr(layers, kind)(*channels, *shape, use_bias=True).to("cuda", getattr(torch, weight_dtype))

    def small_integers(like):  # Their sums are exact, so the host's differ in no bit.
        return torch.randint(-1, 2, like.shape).to(like)

    def results(layer, points, data, grad=None):
        tree = Octree.from_points(torch.tensor(points, device=data.device), 4)
        out = layer(data.requires_grad_(), tree, 3)
        grad = small_integers(out.T).T if grad is None else grad
        return grad, [out.detach(), *torch.autograd.grad(out, (data, layer.weights, layer.bias), grad)]

    monkeypatch.setattr(_products, "rounded_rows", lambda _: 0)
    for number, points in enumerate([sphere(200), sphere(40), sphere(900) / 2]):
        for parameter in layer.parameters():
            parameter.data = small_integers(parameter)
        tree = Octree.from_points(points, 4)
        rows = (tree.nnum_nempty if shape[2] else tree.nnum)[3]
        data = small_integers(torch.empty(rows, 2 * channels[0], dtype=getattr(torch, dtype), device="cuda"))
        data = data[:, number : number + channels[0]]
        with monkeypatch.context() as patch, torch.cuda.stream(torch.cuda.Stream()):
            if number:
                patch.setattr(_products, "Call", None)
            torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
            grad, got = results(layer, points, data)
        torch.cuda.synchronize()
        _, expected = results(
            copy.deepcopy(layer).to("cpu", torch.float64),
            points,
            *(each.detach().to("cpu", torch.float64) for each in (data, grad)),
        )
        for found, exact in zip(got, expected, strict=True):
            assert torch.equal(found.cpu(), exact.to(found.dtype))


@on_each
@pytest.mark.parametrize(
    "repack", [lambda saved: saved.mT.contiguous().mT, lambda saved: torch._neg_view(-saved)], ids=["strides", "sign"]
)
def test_gradients_hold_when_a_hook_stores_the_saved_tensors_another_way(device, repack):
    tree = Octree.from_points(torch.tensor(sphere(300), device=device), 4)
    layer = layers.OctreeConv(8, 8, nempty=True).to(device)
    data = torch.rand(tree.nnum_nempty[4], 8, device=device, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: repack(saved.detach()), lambda saved: saved):
        hooked = layer(data, tree, 4)
    grad = torch.rand_like(hooked)
    got, expected = (torch.autograd.grad(out, (data, layer.weights), grad) for out in (hooked, layer(data, tree, 4)))
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@on_each
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_narrows_the_products_and_keeps_the_gradients_wide(device, dtype):
    tree, layer = Octree.from_points(sphere(200), 3), layers.OctreeConv(3, 7, nempty=True, use_bias=True).to(device)
    data = torch.rand(tree.nnum_nempty[3], 3, device=device, requires_grad=True)
    inputs = data, layer.weights, layer.bias
    with torch.autocast(device, dtype):
        out = layer(data, tree, 3)
    wide = layer(data, tree, 3)
    assert out.dtype == dtype
    pairs = zip(
        (out.float(), *torch.autograd.grad(out.sum(), inputs)),
        (wide, *torch.autograd.grad(wide.sum(), inputs)),
        strict=True,
    )
    for got, expected in pairs:
        torch.testing.assert_close(got, expected, rtol=0, atol=2 * torch.finfo(dtype).eps * expected.abs().max().item())


def their_tree(ocnn, device, depth, *clouds):
    trees = [ocnn.octree.Octree(depth, device=device) for _ in clouds]
    for tree, cloud in zip(trees, clouds, strict=True):
        tree.build_octree(ocnn.octree.Points(torch.tensor(cloud, dtype=torch.float32, device=device)))
    merged = ocnn.octree.merge_octrees(trees)
    merged.construct_all_neigh()
    return merged


def assert_same_after_convert(model, run, dtype=torch.float64):
    """The model stays in float64, and its converted copy takes the dtype."""
    for module in model.modules():
        if hasattr(module, "method"):
            module.method = "block_gemm"  # Its Triton kernels have no float64.
    ours, found = layers.convert(copy.deepcopy(model)).to(dtype), []
    assert not [each for each in ours.modules() if type(each).__module__ == "ocnn.nn.octree_conv"]
    for network in ours, model:
        out = run(network)
        found.append([out.detach(), *torch.autograd.grad(out.square().sum(), [*network.parameters()])])
    for got, expected in zip(*found, strict=True):
        allowed = 100 * torch.finfo(dtype).eps * expected.abs().max().item()
        torch.testing.assert_close(got.double(), expected, rtol=0, atol=allowed)


@on_each
@pytest.mark.parametrize("nempty", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
def test_tables_from_ocnns_tree_are_its_own(ocnn, device, stride, nempty):
    tree = their_tree(ocnn, device, 4, sphere(90), sphere(30) / 2)
    for depth, kernel in itertools.product((1, 3, 4), KERNEL_COLUMNS):
        table = _trees.table_of(tree, depth, Window(kernel, stride, nempty))
        assert table.entries.tolist() == tree.get_neigh(depth, kernel, stride, nempty).tolist()


@on_each
@pytest.mark.parametrize("nempty", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_a_converted_network_gives_the_same_outputs_and_gradients(ocnn, device, nempty, dtype):
    tree, nn = their_tree(ocnn, device, 4, sphere(90), sphere(30) / 2), ocnn.nn
    shapes = [
        (nn.OctreeConv, [3], 1, 4),
        (nn.OctreeConv, [2], 2, 4),
        (nn.OctreeDeconv, [3], 1, 3),
        (nn.OctreeConv, [3, 1], 1, 3),
    ]
    shapes += [(nn.OctreeConv, [3], 2, 3), (nn.OctreeDeconv, [3], 2, 2), (nn.OctreeDeconv, [2], 2, 3)]
    model = torch.nn.ModuleList(kind(4, 4, *shape, nempty, use_bias=True) for kind, *shape, _ in shapes)
    data = torch.rand((tree.nnum_nempty if nempty else tree.nnum)[4], 4, dtype=torch.float64, device=device)

    def run(network):
        values = data.to(network[0].weights.dtype)
        for layer, (*_, depth) in zip(network, shapes, strict=True):
            values = layer(values, tree, depth).tanh()
        return values

    assert_same_after_convert(model.to(device, torch.float64), run, dtype)


@on_each
def test_a_network_may_grow_and_split_its_tree_as_it_runs(ocnn, device):
    nn, start = ocnn.nn, torch.randn(64, 4, dtype=torch.float64, device=device)
    model = torch.nn.ModuleList([nn.OctreeConv(4, 4, nempty=True), nn.OctreeDeconv(4, 4, [3], 2, nempty=True)])

    def run(network):
        tree, values = ocnn.octree.init_octree(4, 2, device=device), start
        for depth in 2, 3:
            values = network[0](values, tree, depth)
            keeps = values[:, 0] > values[:, 0].mean()
            tree.octree_split(keeps.int(), depth)
            values = network[0](values[keeps], tree, depth)
            tree.octree_grow(depth + 1)
            values = network[1](values, tree, depth)
        return values

    assert_same_after_convert(model.to(device, torch.float64), run)


def test_convert_shares_parameters_and_keeps_precision_and_structure(ocnn):
    shared, triton = ocnn.nn.OctreeDeconv(2, 3, use_bias=True), ocnn.nn.OctreeConvTriton(2, 3, nempty=True)
    model = torch.nn.ModuleDict({"a": shared, "b": torch.nn.ModuleList([shared, triton]), "c": torch.nn.ReLU()}).eval()
    before, random_state = dict(model.named_parameters()), torch.get_rng_state()
    assert layers.convert(model) is model
    assert all(before[name] is each for name, each in model.named_parameters())
    assert (torch.get_rng_state() == random_state).all()
    first, (again, second) = model["a"], model["b"]
    assert (type(first), type(second), first is again, first.training) == (
        layers.OctreeDeconv,
        layers.OctreeConv,
        True,
        False,
    )
    assert (first.allow_tf32, second.allow_tf32, second.nempty) == (False, True, True)
    assert not layers.convert(triton, allow_tf32=False).allow_tf32


@on_each
def test_a_small_network_trains(device):
    torch.manual_seed(0)
    tree = Octree.from_points(torch.tensor(sphere(200), device=device).float(), 3)
    data, net = torch.randn(tree.nnum_nempty[3], 3, device=device), torch.nn.ModuleList()
    net.extend([layers.OctreeConv(3, 8, nempty=True, use_bias=True), layers.OctreeDeconv(8, 3, nempty=True)]).to(device)
    optimiser, losses = torch.optim.Adam(net.parameters(), 2e-2), []
    for _ in range(30):
        losses.append((net[1](net[0](data, tree, 3).relu(), tree, 3) - data).square().mean())
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.2 * losses[0]


@on_each
@pytest.mark.parametrize(("name", "shape"), [("weights", (27, 4, 5)), ("weights", (8, 3, 5)), ("bias", (4,))], ids=str)
def test_a_parameter_of_the_wrong_shape_is_named(device, name, shape):
    tree, layer = Octree.from_points(torch.zeros(1, 3, device=device), 3), layers.OctreeConv(3, 5, use_bias=True)
    setattr(layer, name, torch.nn.Parameter(torch.ones(shape)))
    with pytest.raises(ValueError, match=name):
        layer.to(device)(torch.ones(8, 3, device=device), tree, 3)


def test_mistakes_are_named(ocnn):
    layer, bare = layers.OctreeConv(3, 3), ocnn.octree.Octree(3)
    bare.build_octree(ocnn.octree.Points(torch.zeros(1, 3)))
    with pytest.raises(ValueError, match="construct_all_neigh"):
        layer(torch.ones(8, 3), bare, 3)
    bare.construct_all_neigh()
    with pytest.raises(ValueError, match=r"needs \(8, 3\)"):
        layer(torch.ones(1, 3), bare, 3)
    with pytest.raises(TypeError, match="cupymix's or ocnn's"):
        layer(torch.ones(8, 3), None, 3)
    with pytest.raises(RuntimeError, match="second derivatives"):
        torch.autograd.grad(layer(torch.ones(8, 3), bare, 3).sum(), layer.weights, create_graph=True)


def test_convert_leaves_other_models_alone_and_layers_describe_themselves(monkeypatch):
    monkeypatch.delitem(sys.modules, "ocnn.nn", raising=False)
    model = torch.nn.Sequential(layer := layers.OctreeConv(3, 5, nempty=True))
    assert layers.convert(model)[0] is layer
    assert "in_channels=3, out_channels=5" in repr(model)
    with pytest.raises(TypeError, match="not a dict"):
        layers.convert({"layer": layer})


def test_a_subclass_of_ocnns_tree_is_asked_for_its_tables(ocnn):
    class Lonely(ocnn.octree.Octree):
        def get_neigh(self, *window):
            return torch.full_like(super().get_neigh(*window), -1)

    tree = their_tree(ocnn, "cpu", 3, sphere(9))
    tree.__class__ = Lonely
    assert (_trees.table_of(tree, 3, Window("333", 1, False)).entries == -1).all()


def test_tensors_on_another_kind_of_device_are_refused():
    with pytest.raises(ValueError, match="data is on meta, but the layer is on cpu"):
        layers.OctreeConv(3, 3)(torch.ones(8, 3, device="meta"), Octree.from_points(np.zeros((1, 3)), 3), 3)
    with pytest.raises(TypeError, match="points is on the device 'meta'"):
        Octree.from_points(torch.ones(8, 3, device="meta"), 3)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda layer: prune.l1_unstructured(layer, "weights", 0.5), "its weights are computed"),
        (lambda layer: torch.nn.utils.weight_norm(layer, "weights"), "its weights are computed"),
        (lambda layer: torch.nn.utils.parametrizations.weight_norm(layer, "weights"), "its weights are computed"),
        (lambda layer: layer.register_forward_hook(lambda _, __, out: 2 * out), "it has hooks"),
    ],
)
def test_convert_leaves_a_layer_that_does_more_than_convolve(ocnn, change, reason):
    model = torch.nn.Sequential(ocnn.nn.OctreeConv(3, 3), changed := ocnn.nn.OctreeConv(3, 3))
    change(changed)
    with pytest.warns(UserWarning, match=f"left ocnn's layer 1 as it is, because {reason}"):
        layers.convert(model)
    assert (type(model[0]), model[1]) == (layers.OctreeConv, changed)


def test_convert_names_the_ocnn_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "ocnn.nn", type("ocnn 2.2", (), {"OctreeConv": None, "OctreeDeconv": None}))
    with pytest.raises(ImportError, match=r"ocnn 2\.3 or later"):
        layers.convert(torch.nn.Identity())
