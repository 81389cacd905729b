"""The convolution and its gradients, entry by entry against float64."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from scipy import ndimage

import cupymix
from cupymix._cuda import autotune
from cupymix.octree import (
    NeighborTable,
    Octree,
    OctreeConv,
    OctreeDeconv,
    _conv,
    _gemm,
    _plan,
    neighbor_conv,
    neighbor_conv_backward,
)
from tests.support.cards import ADA, HOPPER
from tests.support.engines import Engine
from tests.support.octree_layers import GOLDEN_LAYERS, GOLDEN_RESULTS, sphere
from tests.support.octrees import KERNEL_COLUMNS, golden_tree

DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32, "float64": np.float64}
# Of the sum of the terms' sizes. TF32 rounds both operands to 11 bits.
SUM_ERROR = {"float16": 2e-6, "bfloat16": 2e-6, "float32": 5e-7, "float64": 2e-15, "tf32": 2**-10}


def exact_products(data, weights, table, bias, grad):
    """The result, and the gradients of the data, the weights and the bias."""
    data, weights, bias, grad = (part.astype(float) for part in (data, weights, bias, grad))
    out, of_data, of_weights = np.tile(bias, (len(table), 1)), np.zeros_like(data), np.zeros_like(weights)
    for offset, entries in enumerate(table.T):
        rows = np.flatnonzero(entries >= 0)
        out[rows] += data[entries[rows]] @ weights[offset]
        np.add.at(of_data, entries[rows], grad[rows] @ weights[offset].T)
        of_weights[offset] = data[entries[rows]].T @ grad[rows]
    return out, of_data, of_weights, grad.sum(axis=0)


def operands(table, rows, channels, dtype):
    rng = np.random.default_rng(channels)
    shapes = (rows, channels[0]), (table.shape[1], *channels), (channels[1],), (len(table), channels[1])
    return [rng.standard_normal(shape).astype(DTYPES[dtype]) for shape in shapes]


def check_products(engine, table, arrays, given_table=None, **options):
    data, weights, bias, grad = arrays
    x, w, b, g = map(engine.put, arrays)
    given_table = NeighborTable(engine.put(table)) if given_table is None else given_table
    results = neighbor_conv(x, w, given_table, b, **options), *neighbor_conv_backward(g, x, w, given_table, **options)
    exact, sizes = (
        exact_products(data, weights, table, bias, grad),
        exact_products(abs(data), abs(weights), table, abs(bias), abs(grad)),
    )
    rounding = ml_dtypes.finfo(data.dtype)
    for got, value, size in zip(map(engine.get, results), exact, sizes, strict=True):
        assert (got.shape, got.dtype) == (value.shape, data.dtype)
        in_sum = SUM_ERROR["tf32" if options.get("allow_tf32") else data.dtype.name] * size
        allowed = in_sum + float(rounding.eps) / 2 * (abs(value) + in_sum) + float(rounding.smallest_subnormal)
        assert (abs(got.astype(float) - value) <= allowed).all()
    return [engine.get(result).tobytes() for result in results]


TREE = Octree.from_points(sphere(500), 4)
TABLE, ROWS = TREE.get_neigh(4, nempty=True), int(TREE.nnum_nempty[4])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [(3, 7), (64, 64), (72, 136)], ids=str)
def test_every_dtype_and_width_is_within_its_rounding(planned, dtype, channels):
    check_products(planned, TABLE, operands(TABLE, ROWS, channels, dtype))


@pytest.mark.parametrize("splits", [1, 2, 7, 40])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_every_split_count_is_right_and_repeatable_even_with_empty_splits(planned, dtype, splits):
    arrays = operands(TABLE, ROWS, (3, 7), dtype)
    assert check_products(planned, TABLE, arrays, split_k=splits) == check_products(
        planned, TABLE, arrays, split_k=splits
    )


@pytest.mark.gpu
def test_tf32_is_used_only_when_allowed():
    arrays = operands(TABLE, ROWS, (64, 64), "float32")
    rough, fine = (check_products(Engine(True), TABLE, arrays, allow_tf32=allowed) for allowed in (True, False))
    assert all(first != second for first, second in zip(rough[:3], fine, strict=False))


@pytest.mark.parametrize(
    ("kernel", "stride", "nempty"), [*itertools.product(KERNEL_COLUMNS, (1, 2), [True]), ("333", 1, False)]
)
def test_a_trees_own_tables_give_the_same(planned, kernel, stride, nempty):
    tree = Octree.from_points(planned.put(sphere(60)), 3)
    table = planned.get(tree.get_neigh(3, kernel, stride, nempty))
    arrays = operands(table, (tree.nnum_nempty if nempty else tree.nnum)[3], (3, 7), "float32")
    check_products(planned, table, arrays, tree.neighbor_table(3, kernel, stride, nempty))


@pytest.mark.parametrize(("rows", "inputs", "offsets"), [(0, 5, 3), (5, 0, 3), (1, 1, 1), (257, 9, 32), (40, 99, 33)])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_any_table_works_with_repeats_or_nothing_in_it(planned, rows, inputs, offsets, dtype):
    table = np.random.default_rng(0).integers(-1, inputs, (rows, offsets))
    check_products(planned, table, operands(table, inputs, (3, 7), dtype), planned.put(table))


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "offsets"), [(8192, 27), (2 * 8192 + 33, 32), (2**16 + 1, 8), (2**16 + 1, 10)])
def test_every_row_is_kept_however_a_long_table_is_sorted(rows, offsets):
    rng = np.random.default_rng(rows)
    table = np.where(rng.random((rows, offsets)) < 0.5, rng.integers(50, size=(rows, offsets)), -1)
    check_products(Engine(True), table, operands(table, 50, (8, 8), "float32"))


def test_strides_and_other_dtypes_of_weights_change_nothing(planned):
    data, weights, bias, grad = operands(TABLE, ROWS, (8, 8), "float16")
    expected = planned.get(neighbor_conv(planned.put(data), planned.put(weights), TABLE, bias))
    for view in np.asfortranarray(data), data[::-1].copy()[::-1], np.hstack([data, data, data])[:, 8:16]:
        wide = np.asfortranarray(weights.astype(float) * (1 + 1e-5))
        assert (
            planned.get(neighbor_conv(planned.put(view), planned.put(wide), TABLE, bias.astype("f4"))) == expected
        ).all()
    gradients = neighbor_conv_backward(planned.put(grad), planned.put(data), weights.astype("f4"), TABLE)
    assert [each.dtype for each in gradients] == ["f2", "f4", "f4"]


def test_nan_reaches_only_its_neighbours(planned):
    data, weights, _, _ = operands(TABLE, ROWS, (3, 7), "float32")
    data[[0, -1]] = np.nan
    out = planned.get(neighbor_conv(planned.put(data), weights, TABLE))
    assert (np.isin(TABLE, [0, ROWS - 1]).any(axis=1) == np.isnan(out).T).all()


def test_it_is_a_dense_convolution_on_the_occupied_cells(planned):
    tree = Octree.from_points(planned.put(sphere(500)), 4)
    layer, cells = OctreeConv(1, 1, nempty=True, random_state=0), tuple(planned.get(tree.points[4]).astype(int).T)
    data, grid = np.random.default_rng(0).standard_normal((ROWS, 1)), np.zeros((16, 16, 16))
    grid[cells] = data[:, 0]
    dense = ndimage.correlate(grid, layer.weights.reshape(3, 3, 3).astype(float), mode="constant")
    np.testing.assert_allclose(planned.get(layer(planned.put(data), tree, 4))[:, 0], dense[cells], atol=1e-14)
    assert 0.9 * (6 / 54) ** 0.5 < abs(layer.weights).max() <= (6 / 54) ** 0.5


@pytest.mark.parametrize("case", GOLDEN_LAYERS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 1e-6), ("float16", 2e-3)])
def test_layers_match_the_reference_values(planned, golden, case, dtype, tolerance):
    (kind, *shape, depth), tree = GOLDEN_LAYERS[case], golden_tree(planned, golden)
    layer = kind(5, 7, *shape, use_bias=True)
    data, grad, layer.weights, layer.bias = (
        planned.put(golden[f"{case}_{name}"].astype(dtype)) for name in ("input", "grad_output", "weights", "bias")
    )
    for got, name in zip(
        (layer(data, tree, depth), *layer.backward(grad, data, tree, depth)), GOLDEN_RESULTS, strict=True
    ):
        expected = golden[f"{case}_{name}"]
        np.testing.assert_allclose(planned.get(got), expected, rtol=0, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("count", [0, 60])
@pytest.mark.parametrize("shape", list(itertools.product([[3], [2], [3, 1]], (1, 2), (False, True))), ids=str)
def test_the_deconvolution_is_the_adjoint(planned, shape, count):
    tree, rng = Octree.from_points(planned.put(sphere(count)), 3), np.random.default_rng(0)
    down, up, coarse = OctreeConv(3, 7, *shape), OctreeDeconv(7, 3, *shape), 4 - shape[1]
    up.weights, rows = down.weights, tree.nnum_nempty if shape[2] else tree.nnum
    x, y = (planned.put(rng.standard_normal(each).astype("f4")) for each in ((rows[3], 3), (rows[coarse], 7)))
    of_down, of_up = down.backward(y, x, tree, 3), up.backward(x, y, tree, coarse)
    for first, second in (up(y, tree, coarse), of_down[0]), (down(x, tree, 3), of_up[0]), (of_down[1], of_up[1]):
        np.testing.assert_array_equal(planned.get(first), planned.get(second), strict=True)
    products = [np.vdot(planned.get(a).astype(float), planned.get(b)) for a, b in ((of_down[0], x), (of_up[0], y))]
    assert products[0] == pytest.approx(products[1], abs=1e-4)


DATA, WEIGHTS = np.ones((ROWS, 3), "f4"), np.ones((27, 3, 7), "f4")


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: neighbor_conv(x[:-1], WEIGHTS, TABLE), IndexError, f"{ROWS - 1} at row .*only {ROWS - 1} rows"),
        (lambda x: neighbor_conv(x[:9], WEIGHTS, TREE.neighbor_table(4)), IndexError, "only 9 rows"),
        (lambda x: neighbor_conv(x, WEIGHTS[:8], TABLE), ValueError, r"weights has shape \(8, 3, 7\)"),
        (lambda x: neighbor_conv(x[:, :2], WEIGHTS, TABLE), ValueError, r"\(27, 2, 7\)"),
        (lambda x: neighbor_conv(x[:, 0], WEIGHTS, TABLE), ValueError, r"\(rows, channels\)"),
        (lambda x: neighbor_conv(x, WEIGHTS, TABLE, np.ones(3)), ValueError, "bias has shape"),
        (lambda x: neighbor_conv(x.astype(int), WEIGHTS, TABLE), TypeError, "float16"),
        (lambda x: neighbor_conv(x, WEIGHTS, TABLE, split_k=0), ValueError, "split_k"),
        (lambda x: neighbor_conv_backward(x, x, WEIGHTS, TABLE), ValueError, "grad has shape"),
        (lambda x: OctreeConv(3, 7)(x, TREE, 4), ValueError, "nempty=False, a row for each node"),
        (lambda x: OctreeDeconv(3, 7, [2], 2, True)(x, TREE, 4), ValueError, "from 0 to 3"),
        (lambda x: OctreeConv(3, 7, [1]), ValueError, "kernel must be"),
        (lambda x: OctreeConv(0, 7), ValueError, "in_channels"),
    ],
)
def test_mistakes_are_named(planned, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(planned.put(DATA))


@pytest.mark.parametrize("card", [HOPPER, ADA], ids=lambda card: card.name)
def test_every_problem_has_plans_that_fit(card):
    widths = (1, 33, 64, 100, 4096)
    for case in itertools.product(
        ("forward", "weight_gradient"), ("FLOAT16", "FLOAT32"), (1, 10**8), [27], widths, widths
    ):
        problem = _plan.ConvolutionProblem(*case)
        candidates = _plan.tile_candidates(problem, card)
        assert all(problem.shared_bytes(tiles) + 1024 <= card.shared_bytes for tiles in candidates)
        assert {_plan.default_splits(problem, candidates[0], card), *_plan.split_candidates(problem, card)} <= set(
            _plan.ALL_SPLITS
        )
    assert _plan.split_candidates(_plan.ConvolutionProblem("forward", "FLOAT16", 60 * 128, 27, 9, 9), HOPPER) == (
        2,
        4,
        8,
        16,
        32,
        64,
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "width"), [("float16", 32), ("float16", 64), ("bfloat16", 128), ("float32", 128)])
def test_every_tile_that_tuning_can_choose_is_right(dtype, width, monkeypatch):
    arrays, tried, offered = operands(TABLE, ROWS, (width, width), dtype), set(), set()
    monkeypatch.setattr(autotune, "remembered", lambda _, decide: decide())
    for turn in range(20):

        def choose(question, valid, default, run, turn=turn, **_):
            if question.kernel.endswith("splits"):
                return 1
            offered.update(valid)
            tried.add(choice := valid[turn % len(valid)])
            return choice

        monkeypatch.setattr(autotune, "choose", choose)
        check_products(Engine(True), TABLE, arrays, split_k=None if turn % 2 else 3)
    assert len(tried) >= 8
    assert tried == offered


@pytest.mark.gpu
@pytest.mark.parametrize("splits", [1, 3])
def test_a_call_that_repeats_a_form_uses_its_own_arrays_and_is_still_checked(cupy, splits, monkeypatch):
    arrays, engine = operands(TABLE, ROWS, (16, 24), "float16"), Engine(True)
    check_products(engine, TABLE, arrays, split_k=splits)
    (data, weights, bias), other = (-part for part in arrays[:3]), TABLE[::-1].copy()
    expected = check_products(engine, other, [data, weights, bias, arrays[3]], engine.put(other), split_k=splits)[0]
    given, table = [engine.put(part) for part in (data, weights, bias)], NeighborTable(engine.put(other))

    def call(data=given[0], table=table, split_k=splits):
        return neighbor_conv(data, given[1], table, given[2], split_k=split_k).get().tobytes()

    with monkeypatch.context() as patch:
        patch.setattr(_conv, "Call", None)
        assert call() == expected
    misaligned = cupy.empty(data.size + 1, "f2")[1:].reshape(data.shape)
    misaligned[...] = given[0]
    assert call(misaligned) == call() == expected
    with pytest.raises(IndexError, match=f"only {ROWS} rows"):
        call(table=NeighborTable(engine.put(other + 1)))
    with pytest.raises((TypeError, ValueError), match="split_k"):
        call(split_k=float(splits))


@pytest.mark.gpu
@pytest.mark.parametrize("splits", [1, 3])
def test_tables_of_nearly_the_same_length_share_a_recipe_and_are_each_right(splits, monkeypatch):
    for rows in 4096, 4097, 4607:
        table = np.resize(TABLE, (rows, 27))
        data, *others = operands(table, ROWS + rows % 7, (16, 8), "float16")
        check_products(Engine(True), table, [data[::-1] if rows % 2 else data, *others], split_k=splits)
        monkeypatch.setattr(_gemm.Gemm, "_choose", None)


def test_saved_warp_tiles_stay_valid_on_hopper():
    for product, saved in ("forward", [256, 64, 4, 1, 2, 64]), ("weight_gradient", [64, 64, 2, 2, 4, 0]):
        assert saved in map(
            list, _plan.tile_candidates(_plan.ConvolutionProblem(product, "FLOAT16", 1, 27, 64, 64), HOPPER)
        )


@pytest.mark.gpu
def test_tuning_saves_winners_that_later_calls_use(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPYMIX_TUNING_FILE", str(tmp_path / "tuning.json"))
    arrays = operands(TABLE, ROWS, (32, 32), "float16")
    with cupymix.autotune():
        tuned = check_products(Engine(True), TABLE, arrays)
    assert (tmp_path / "tuning.json").read_text().count("octree.") == 6
    autotune._winners.cache_clear()
    autotune._decisions.cache_clear()
    assert check_products(Engine(True), TABLE, arrays) == tuned
