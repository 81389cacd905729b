"""select, gather and scatter, against plain loops and PyTorch."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from cupymix import indexing
from cupymix.indexing import _cuda, _geometry, _passes, _plan
from tests.support import indexing_reference as loops
from tests.support.engines import Engine
from tests.support.indexing_reference import DTYPES, REDUCTIONS, Problem, assert_same

f4, rng = np.float32, np.random.default_rng
MODES = [pytest.param(False, id="default"), pytest.param(True, id="deterministic")]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def get(engine, array):
    """With any strides and dtype."""
    if engine.gpu and array.itemsize < 16:
        return array.view(f"u{array.itemsize}").get().view(array.dtype)
    return engine.get(array)


@pytest.fixture(params=["cpu", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("gpu", "slabs", "parts"))])
def engine(request, monkeypatch):
    """Small problems reach the GPU's other paths when its thresholds are lowered."""
    if request.param == "slabs":
        monkeypatch.setattr(_plan, "_LEAST_BLOCK_POSITIONS", 1)
        monkeypatch.setattr(_plan, "_LEAST_BUSY_SHARE", 0)
    if request.param == "parts":
        monkeypatch.setattr(_plan, "_STRIP_BYTES", 200)
        monkeypatch.setattr(_plan, "_LEAST_STRIP_BYTES", 16)
        monkeypatch.setattr(_geometry, "MOST_POSITIONS", 1000)
        monkeypatch.setattr(_passes, "_WINDOW", 700)
    _cuda._sequence.cache_clear(), _cuda._checks.cache_clear()
    yield Engine(request.param != "cpu")
    _cuda._sequence.cache_clear(), _cuda._checks.cache_clear()


def drawn(dtype, reduction):
    """With whether the indices can be checked: a third of the problems have bad ones."""
    return ((Problem.drawn(dtype, reduction, seed, 0.2 * (seed % 3 == 0)), seed % 3 > 0) for seed in range(12))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_drawn_gathers(engine, dtype):
    for (data, dim, index, _), checks in drawn(dtype, "gather"):
        wanted, data, index = loops.gather(data, dim, index), engine.put(data), engine.put(index)
        assert_same(get(engine, indexing.gather(data, dim, index, check_indices=checks)), wanted)
        out = engine.put(loops.laid_out(np.ones(index.shape, dtype), rng(index.size), may_expand=False))
        assert indexing.gather(data, dim - data.ndim, index, out=out, check_indices=checks) is out
        assert_same(get(engine, out), wanted)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_drawn_plain_scatters(engine, dtype):
    for (data, dim, index, src), checks in drawn(dtype, None):
        arguments = engine.put(data), dim, engine.put(index), engine.put(src)
        got = indexing.scatter(*arguments, check_indices=checks, deterministic=True)
        assert_same(get(engine, got), wanted := loops.scatter(data, dim, index, src))
        # Otherwise any one of a target's values may stay.
        got = get(engine, indexing.scatter(*arguments, check_indices=checks))
        for target, values in loops.contributions(data.shape, dim, index, src).items():
            assert repr(got[target].item()) in map(repr, values)
            got[target] = wanted[target]
        assert_same(got, wanted)
        got = indexing.scatter(*arguments[:3], 1, check_indices=checks)
        assert_same(get(engine, got), loops.scatter(data, dim, index, np.ones(index.shape, dtype)))


@pytest.mark.parametrize(
    ("dtype", "reduction"), [pair for pair in itertools.product(DTYPES, REDUCTIONS) if loops.supports(*pair)], ids=str
)
def test_drawn_reductions(engine, dtype, reduction):
    for number, ((data, dim, index, src), checks) in enumerate(drawn(dtype, reduction)):
        include_self, ordered = number % 5 < 3, number % 2 == 0
        wanted, there = loops.scatter(data, dim, index, src, reduction, include_self), engine.put(data)
        arguments = there, dim, engine.put(index), engine.put(src), reduction, include_self
        copy = indexing.scatter_reduce(*arguments, check_indices=checks, deterministic=ordered)
        assert indexing.scatter_reduce_(*arguments, check_indices=checks, deterministic=not ordered) is there
        assert_same(get(engine, copy), wanted)
        assert_same(get(engine, there), wanted)


@pytest.mark.parametrize("deterministic", MODES)
@pytest.mark.parametrize("reduction", ["sum", "amin"])
def test_a_long_line_leaves_its_old_values_out_only_once(engine, deterministic, reduction):
    data, index, src = np.full(900, -99, f4), rng(0).integers(800, size=4500), rng(1).integers(9, size=4500).astype(f4)
    got = indexing.scatter_reduce(engine.put(data), 0, index, src, reduction, False, deterministic=deterministic)
    assert_same(engine.get(got), loops.scatter(data, 0, index, src, reduction, False))
    got = indexing.scatter(engine.put(data), 0, index, src, deterministic=True)
    assert_same(engine.get(got), loops.scatter(data, 0, index, src))


@pytest.mark.parametrize("dtype", ["bool", "int32", "int64", "float32", "complex128"])
@pytest.mark.parametrize("device", DEVICES)
def test_tensors_agree_with_pytorch(dtype, device):
    torch = pytest.importorskip("torch")
    for reduction, seed in itertools.product(REDUCTIONS, range(4)):
        if not loops.supports(np.dtype(dtype), reduction):
            continue
        problem = Problem.drawn(np.dtype(dtype), reduction, seed)
        data, index, src = (torch.tensor(array.copy()) for array in (problem.data, problem.indices, problem.src))
        theirs, keeps = (data, problem.dim, index.long(), src), bool(seed % 2)
        mine = data.to(device), problem.dim, index.to(device), src.to(device)
        for got, wanted in [
            (indexing.gather(*mine[:3]), torch.gather(*theirs[:3])),
            (indexing.scatter(*mine, deterministic=True), torch.scatter(*theirs)),
            (indexing.scatter(*mine[:3], 1, reduce="add"), torch.scatter(*theirs[:3], 1, reduce="add")),
            (
                indexing.scatter_reduce(*mine, reduction, keeps),
                torch.scatter_reduce(*theirs, reduction, include_self=keeps),
            ),
        ]:
            assert got.device.type == device
            # PyTorch divides a complex sum as a complex number, which rounds more.
            torch.testing.assert_close(got.cpu(), wanted, rtol=1e-15 * got.is_complex(), atol=0, equal_nan=True)


@pytest.mark.parametrize("deterministic", MODES)
@pytest.mark.parametrize(
    ("reduction", "with_self", "without"),
    [
        ("sum", [13, 24, 30], [3, 4, 30]),
        ("prod", [20, 80, 30], [2, 4, 30]),
        ("mean", [13 / 3, 12, 30], [1.5, 4, 30]),
        ("max", [10, 20, 30], [2, 4, 30]),
        ("min", [1, 4, 30], [1, 4, 30]),
    ],
)
def test_each_reduction_by_hand(planned, deterministic, reduction, with_self, without):
    arguments = planned.put(np.array([10.0, 20, 30])), 0, [0, 0, 1], [1.0, 2, 4], reduction
    for include_self, wanted in (True, with_self), (False, without):
        assert indexing.scatter_reduce(*arguments, include_self, deterministic=deterministic).tolist() == wanted


@pytest.mark.parametrize("deterministic", MODES)
def test_arithmetic_at_its_edges(planned, deterministic):
    def reduced(dtype, old, values, reduction, include_self=True):
        data, src = planned.put(np.array([old], dtype)), np.array(values, dtype)
        arguments = 0, np.zeros(len(values), int), src, reduction, include_self
        return get(planned, indexing.scatter_reduce(data, *arguments, deterministic=deterministic))[0].item()

    assert reduced("i4", 0, [-1, -2], "mean", False) == -2
    assert reduced("i1", 0, [100, 100], "sum") == -56
    assert reduced("u8", 0, [2**64 - 2], "mean") == 2**63 - 1
    assert reduced("f4", np.nan, [1, 2], "amax", False) == 2
    assert reduced("f4", 0, [-np.inf], "amax", False) == -np.inf
    assert reduced("f2", 0, [1] * 4096, "sum") == reduced(ml_dtypes.bfloat16, 0, [1] * 4096, "sum") == 4096
    assert reduced("f2", 0, [60000] * 4, "mean", False) == 60000
    assert reduced("f4", 2.0**-149, [2.0**-149, 0] * 50, "sum") == 51 * 2.0**-149
    assert reduced("f4", 2.0**-149, [2.0**-149] * 400_000, "sum") == 400_001 * 2.0**-149


@pytest.mark.parametrize(
    ("dtype", "scalar", "wanted"),
    [
        *[("i1", 2.7, 2), ("i8", -2.7, -2), ("?", 0.5, True), ("u8", 2**64 - 1, 2**64 - 1), ("f2", np.inf, np.inf)],
        *[("c8", 1 - 2j, 1 - 2j), ("c16", 3j, 3j), ("f4", np.int8(3), 3), ("f8", 2 + 0j, 2)],
    ],
)
@pytest.mark.parametrize("deterministic", MODES)
def test_a_scalar_takes_the_inputs_dtype(planned, dtype, scalar, wanted, deterministic):
    data, index = planned.put(np.zeros((2, 16), dtype)), np.broadcast_to(1, (1, 16))
    for reduce in None, "add":
        got = indexing.scatter(data, 0, index, scalar, reduce, deterministic=deterministic)
        assert got.tolist() == [[0] * 16, [wanted] * 16]


def test_the_other_names_and_modes(planned):
    data, arguments = planned.put(np.array([1, 2, 3])), (0, [2, 2, 0], [4, 5, 6])
    assert indexing.scatter(data, *arguments, reduce="multiply").tolist() == [6, 2, 60]
    assert indexing.scatter_add(data, *arguments).tolist() == [7, 2, 12]
    assert data.tolist() == [1, 2, 3]
    assert indexing.scatter_add_(data, *arguments) is indexing.scatter_(data, 0, [1], 9) is data
    assert data.tolist() == [7, 9, 12]


def test_arrays_without_axes_or_elements(planned):
    put = planned.put
    assert indexing.gather(put(np.array(3.0)), -1, np.array(0)).shape == ()
    assert indexing.gather(put(np.array(3.0)), 0, [0, 0]).tolist() == [3, 3]
    assert indexing.scatter_add_(put(np.array(3.0)), 0, [0, 0], [1.0, 2]).tolist() == 6
    assert indexing.scatter(np.array(3.0), 0, put(np.array(0)), np.array(4.0)).tolist() == 4
    data = put(np.ones((2, 3)))
    assert indexing.gather(data, 1, np.ones((0, 9, 9), f4)).shape == (0, 9, 9)
    assert indexing.scatter(data, 0, [], np.ones(7)).tolist() == data.tolist()
    empty, index = put(np.ones((0, 2))), np.zeros((3, 2), int)
    assert indexing.gather(empty, 0, index, check_indices=False).tolist() == [[0, 0]] * 3
    assert indexing.scatter(empty, 0, index, 1, check_indices=False, deterministic=True).shape == (0, 2)
    with pytest.raises(IndexError, match="has size 0"):
        indexing.gather(empty, 0, index)


def test_copying_forms_take_an_expanded_input_and_any_byte_order(planned):
    got = indexing.scatter_add(
        planned.put(np.broadcast_to(f4(1), (2, 3))), 1, np.array([[2]], ">i4"), np.array([[4]], ">f4")
    )
    assert got.tolist() == [[1, 1, 5], [1, 1, 1]]
    assert indexing.gather(np.arange(3, dtype=">i2"), 0, planned.put(np.array([2]))).tolist() == [2]


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize("value", [-1, 5, 2**31 - 1])
def test_a_bad_index_is_named_and_nothing_is_written(engine, dtype, value):
    index = np.zeros((700, 3), dtype)
    index[650, 1] = index[660, 0] = value
    data, out, index = (engine.put(array) for array in (np.ones((5, 3)), np.ones((700, 3)), index))
    for call in (
        lambda: indexing.gather(2 * data, 0, index, out=out),
        lambda: indexing.scatter_(data, 0, index, 7),
        lambda: indexing.scatter_reduce_(data, 0, index, 7, "mean", False, deterministic=True),
    ):
        with pytest.raises(IndexError, match=rf"has {value} at position \(650, 1\), but axis 0 of input has size 5"):
            call()
    assert (data.min(), data.max(), out.max()) == (1, 1, 1)
    assert indexing.scatter_add_(data, 0, index[:9], 1)[0].tolist() == [10] * 3


def test_select_is_a_view(planned):
    values = np.arange(24).reshape(2, 3, 4)
    data = planned.put(values.copy())
    assert indexing.select(data, -2, -1).tolist() == values[:, 2].tolist()
    indexing.select(indexing.select(indexing.select(data, 0, 1), 0, 2), 0, 3)[...] = -5
    assert data[1, 2, 3] == -5
    copy = indexing.select_scatter(data, np.full((2, 4), 7), 1, 0)
    assert (copy[:, 0].min(), copy[:, 0].max(), data[0, 0, 0]) == (7, 7, 0)
    assert copy[:, 1:].tolist() == data[:, 1:].tolist()


@pytest.mark.parametrize("device", DEVICES)
def test_other_libraries_keep_their_kind(device):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    tensor = torch.zeros(2, 3, dtype=torch.bfloat16, device=device)
    indexing.select(tensor, 1, 2)[0] = 4
    assert indexing.scatter_add_(tensor, 0, [[1]], 2) is tensor
    assert tensor.tolist() == [[0, 0, 4], [2, 0, 0]]
    copy = indexing.select_scatter(tensor, tensor[0], 0, 1)
    assert (copy.dtype, copy.tolist()) == (torch.bfloat16, [[0, 0, 4]] * 2)
    array = jax.device_put(np.arange(4, dtype=f4), jax.devices({"cuda": "gpu"}.get(device, device))[0])
    for got in indexing.gather(array, 0, [3]), indexing.scatter(array, 0, [0], 3)[:1], indexing.select(array, 0, 3):
        assert (isinstance(got, jax.Array), got.sum()) == (True, 3)
    with pytest.raises(TypeError, match="immutable; use the function without the underscore"):
        indexing.scatter_(array, 0, [0], 1)


DATA, INDEX = np.zeros((3, 4), f4), np.zeros((2, 4), int)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: indexing.gather(x, 2, INDEX), IndexError, "dim=2 is out of range .* use -2 to 1"),
        (lambda x: indexing.gather(x, 0.0, INDEX), TypeError, "dim must be an integer"),
        (lambda x: indexing.gather(x, 0, INDEX.astype("i2")), TypeError, "int64 or int32, not int16"),
        (lambda x: indexing.gather(x, 0, INDEX.astype("u8")), TypeError, "int64 or int32, not uint64"),
        (lambda x: indexing.gather(x, 0, INDEX[0]), ValueError, "index has 1 axes but input has 2"),
        (lambda x: indexing.gather(x, 0, np.zeros((1, 5), int)), ValueError, "longer on axis 1 than input"),
        (lambda x: indexing.gather(x, 0, INDEX, out=x.copy()), ValueError, "out has shape"),
        (lambda x: indexing.gather(x, 0, INDEX, out=x[:2].astype("f8")), TypeError, "out holds float64"),
        (lambda x: indexing.gather(x, 0, INDEX, out=x[:2]), ValueError, "out shares memory with input"),
        (lambda x: indexing.gather(x.reshape(1, 1, 1, 1, 1, 1, 1, 3, 4), 0, INDEX), ValueError, "limit is 8"),
        (lambda x: indexing.gather(np.array(["a"]), 0, [0]), TypeError, "input holds <U1"),
        (lambda x: indexing.scatter_(x, 0, INDEX, DATA[:1]), ValueError, "longer on axis 0 than src"),
        (lambda x: indexing.scatter_(x, 0, INDEX, np.array(1, f4)), ValueError, "src has 0"),
        (lambda x: indexing.scatter_(x, 0, INDEX, DATA.astype("f8")), TypeError, "src holds float64 but input"),
        (lambda x: indexing.scatter_(x, 0, INDEX, x), ValueError, "input shares memory with src"),
        (lambda x: indexing.scatter_(np.broadcast_to(x[0], (3, 4)), 0, INDEX, 1), ValueError, "read-only|one by one"),
        (lambda x: indexing.scatter_([1, 2], 0, [0], 1), TypeError, "not a list"),
        (lambda x: indexing.scatter_(x, 0, INDEX, 1, reduce="sum"), ValueError, "None, 'add', 'multiply', not 'sum'"),
        (lambda x: indexing.scatter_(x, 0, INDEX, 1e39), ValueError, "beyond what input's float32 can hold"),
        (lambda x: indexing.scatter_(x, 0, INDEX, 10**400), ValueError, "beyond what"),
        (lambda x: indexing.scatter_(x, 0, INDEX, 1j), ValueError, "beyond what"),
        (lambda x: indexing.scatter(x.astype("i1"), 0, INDEX, 300), ValueError, "src=300 is beyond"),
        (lambda x: indexing.scatter(x.astype("i4"), 0, INDEX, np.nan), ValueError, "src=nan is beyond"),
        (lambda x: indexing.scatter_reduce_(x, 0, INDEX, 1, "add"), ValueError, "reduce must be one of 'sum'"),
        (lambda x: indexing.scatter_reduce(x.astype("?"), 0, INDEX, 1, "mean"), TypeError, "bool, which has no mean"),
        (lambda x: indexing.scatter_reduce(x.astype("c8"), 0, INDEX, 1, "max"), TypeError, "which has no amax"),
        (lambda x: indexing.select(x, 0, 3), IndexError, "index=3 is out of range .* use -3 to 2"),
        (lambda x: indexing.select(x[0, 0, ...], 0, 0), IndexError, "no axes"),
        (lambda x: indexing.select_scatter(x, DATA[:1], 0, 0), ValueError, r"slice has shape \(4,\)"),
    ],
)
def test_bad_input(planned, call, error, message):
    data = planned.put(DATA.copy())
    with pytest.raises(error, match=message):
        call(data)
    assert not data.any()


def test_the_other_byte_order_is_read_as_its_values():
    data = np.arange(6, dtype=">f4").reshape(2, 3)
    assert indexing.scatter(data, 0, [[1, 0]], 9).tolist() == [[0, 9, 2], [9, 4, 5]]
