"""Trees, tables and padding, against ocnn's reference values and against sets of cells."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cupymix.octree import NeighborTable, Octree, octree_depad, octree_pad
from tests.support.octrees import KERNEL_COLUMNS, golden_tree


def test_everything_equals_the_reference_values(planned, golden):
    tree, get = golden_tree(planned, golden), planned.get
    for name in "nnum", "nnum_nempty", "batch_size", "full_depth":
        np.testing.assert_array_equal(getattr(tree, name), golden[name])
    for depth, name in itertools.product(range(6), ("keys", "children")):
        np.testing.assert_array_equal(get(getattr(tree, name)[depth]), golden[f"{name}_d{depth}"], strict=True)
    np.testing.assert_array_equal(get(tree.point_to_leaf), golden["point_to_leaf"], strict=True)
    np.testing.assert_allclose(get(tree.points[5]), golden["leaf_points"], rtol=1e-6)
    tables = [name for name in golden if name.startswith("neigh")]
    assert len(tables) == 10
    for name in tables:
        table = tree.get_neigh(int(name.split("_d")[1][0]), name[5:8], 1 + ("s2" in name), name.endswith("nempty"))
        np.testing.assert_array_equal(get(table), golden[name], strict=True)

    small, fill = planned.put(golden["pad_input"]), float(golden["pad_fill"])
    assert (get(octree_pad(small, tree, 4)) == golden["pad_output"]).all()
    assert (get(octree_pad(small, tree, 4, fill)) == golden["pad_output_fill"]).all()
    assert (get(octree_depad(planned.put(golden["depad_input"]), tree, 4)) == golden["depad_output"]).all()


def key_of(item, x, y, z):
    return item << 48 | sum(
        (x >> i & 1) << 3 * i + 2 | (y >> i & 1) << 3 * i + 1 | (z >> i & 1) << 3 * i for i in range(16)
    )


def nodes_by_sets(leaves, depth, last, full_depth, items):
    """The listed cells in order, and the non-empty ones."""

    def occupied(level):
        return {(item, *(place >> last - level for place in cell)) for item, *cell in leaves}

    if depth <= full_depth:
        listed = itertools.product(range(items), *[range(2**depth)] * 3)
    else:
        corners = list(itertools.product((0, 1), repeat=3))
        listed = [(b, 2 * x + i, 2 * y + j, 2 * z + k) for b, x, y, z in occupied(depth - 1) for i, j, k in corners]
    listed, full = sorted(listed, key=lambda cell: key_of(*cell)), occupied(depth)
    return listed, [cell for cell in listed if depth < full_depth or cell in full]


def table_by_sets(centres, cells, kernel):
    rows, offsets = {cell: row for row, cell in enumerate(cells)}, list(itertools.product((-1, 0, 1), repeat=3))
    chosen = [offsets[column] for column in KERNEL_COLUMNS[kernel]]
    return [[rows.get((b, x + i, y + j, z + k), -1) for i, j, k in chosen] for b, x, y, z in centres]


@settings(max_examples=12)
@given(st.sampled_from([0, 1, 2, 5, 40, 600]), st.sampled_from([0, 1, 3, 11, 16]), st.integers(0, 2), st.integers(1, 3))
def test_any_tree_matches_one_made_of_sets(planned, count, last, full_depth, items):
    rng, full_depth = np.random.default_rng(count), min(full_depth, last)
    cells = (rng.integers(0, 6, (count, 3)) + rng.choice([0, 2**last // 2 - 3, 2**last - 6], (count, 1))).clip(
        0, 2**last - 1
    )
    ids, inside = rng.integers(items, size=count), rng.random((count, 3)) * 0.9
    points = planned.put((cells + inside) / 2 ** (last - 1) - 1)
    tree = Octree.from_points(points, last, full_depth=full_depth, batch_id=planned.put(ids), batch_size=items)
    leaves = [tuple(leaf) for leaf in np.column_stack([ids, cells]).tolist()]
    for depth in range(last + 1):
        listed, non_empty = nodes_by_sets(leaves, depth, last, full_depth, items)
        ranks = {cell: rank for rank, cell in enumerate(non_empty)}
        assert tree.keys[depth].tolist() == [key_of(*cell) for cell in listed]
        assert tree.children[depth].tolist() == [ranks.get(cell, -1) for cell in listed]
        assert (tree.nnum[depth], tree.nnum_nempty[depth]) == (len(listed), len(non_empty))
        kernels = KERNEL_COLUMNS if depth == last else ["333"]
        for kernel, stride, nempty in itertools.product(kernels if depth else [], (1, 2), (False, True)):
            known = non_empty if nempty else listed
            expected = table_by_sets(known if stride == 1 else listed[::8], known, kernel)
            assert tree.get_neigh(depth, kernel, stride, nempty).tolist() == expected
    assert tree.point_to_leaf.tolist() == [ranks[leaf] for leaf in leaves]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("depth", [0, 3])
def test_leaves_hold_means_and_unit_normals(planned, dtype, depth):
    points, normals, features = (np.random.default_rng(n).uniform(-1, 1, (900, n)).astype(dtype) for n in (3, 3, 5))
    points[:300] = points[0]
    tree = Octree.from_points(planned.put(points), depth, full_depth=0, normals=normals, features=planned.put(features))
    leaves = planned.get(tree.point_to_leaf)
    for got, values in (
        (tree.points, (points + 1) * 2 ** (depth - 1)),
        (tree.features, features),
        (tree.normals, normals),
    ):
        means = np.array([values[leaves == leaf].mean(axis=0, dtype=float) for leaf in range(leaves.max() + 1)])
        means /= np.linalg.norm(means, axis=1, keepdims=True) if values is normals else 1
        assert got[depth].dtype == dtype
        np.testing.assert_allclose(planned.get(got[depth]), means, rtol=4 * np.finfo(dtype).eps, atol=1e-13)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_upper_face_belongs_to_the_last_cell(planned, dtype):
    points = np.array([[1, 1, 1], [np.nextafter(np.array(1, dtype), 0), 1, 1], [-1, -1, -1]], dtype)
    for options in {}, {"bounds": "auto"}, {"bounds": ([-1, -1, -1], 1)}:
        tree = Octree.from_points(planned.put(points), 4, **options)
        assert planned.get(tree.keys[4])[planned.get(tree.nempty_index(4))].tolist() == [0, 8**4 - 1]
        assert planned.get(tree.points[4]).max() < 16


def test_a_box_far_from_the_origin_has_cubic_cells(planned):
    points = planned.put(np.array([[0, 0, 0], [1.5, 2.5, 3.5], [8, 4, 4]]) + 6e8)
    for bounds in "auto", (6e8, [6e8 + 8, 6e8 + 4, 6e8 + 4]):
        tree = Octree.from_points(points, 3, bounds=bounds)
        assert planned.get(tree.keys[3])[planned.get(tree.nempty_index(3))].tolist() == [0, 29, key_of(0, 7, 4, 4)]
    assert Octree.from_points(points[:1], 3, bounds="auto").nnum_nempty[3] == 1


def test_merging_gives_the_tree_of_the_batch(planned):
    points, ids = np.random.default_rng(0).uniform(-1, 1, (90, 3)), np.repeat([0, 2, 3], 30)
    whole = Octree.from_points(planned.put(points), 4, batch_id=ids, features=points)
    parts = [Octree.from_points(planned.put(points[ids == item]), 4, features=points[ids == item]) for item in range(4)]
    merged = pickle.loads(pickle.dumps(Octree.merge(parts)))
    for name in "keys", "children", "features":
        for ours, expected in zip(getattr(merged, name), getattr(whole, name), strict=True):
            assert ours is expected is None or (ours.dtype, ours.tolist()) == (expected.dtype, expected.tolist())
    assert merged.point_to_leaf.tolist() == whole.point_to_leaf.tolist()
    assert merged.get_neigh(4, nempty=True).tolist() == whole.get_neigh(4, nempty=True).tolist()
    with pytest.raises(ValueError, match="same depths"):
        Octree.merge([whole, Octree.from_points(planned.put(points), 4)])


@pytest.mark.parametrize("dtype", [bool, "int8", ml_dtypes.bfloat16, "float64"])
def test_padding_keeps_any_dtype_and_is_undone(planned, dtype):
    tree = Octree.from_points(np.random.default_rng(0).uniform(-1, 1, (90, 3)), 4)
    data = np.arange(tree.nnum_nempty[4] * 3).reshape(3, -1).T.astype(dtype)
    padded = octree_pad(planned.put(data), tree, 4, 1)
    assert (planned.get(padded)[tree.children[4] < 0] == 1).all()
    np.testing.assert_array_equal(planned.get(octree_depad(padded, tree, 4)), data, strict=True)


POINTS = np.zeros((4, 3), "f4")


def changed(array, value):
    array = array.copy()
    array[2, 1] = value
    return array


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"points": changed(POINTS, np.nan)}, ValueError, "NaN at row 2, column 1"),
        ({"points": changed(POINTS, np.inf), "bounds": "auto"}, ValueError, "infinity at row 2, column 1"),
        ({"points": changed(POINTS, 1.0001)}, ValueError, "row 2, column 1, outside the box.*bounds='auto'"),
        ({"points": changed(POINTS, 0.5), "bounds": (0, [9, 0.4, 9])}, ValueError, "outside the box"),
        ({"points": POINTS[:, :2]}, ValueError, r"needs \(4, 3\)"),
        ({"normals": POINTS[:3]}, ValueError, "normals has shape"),
        ({"features": changed(POINTS, np.nan)}, ValueError, "features has NaN at row 2"),
        ({"batch_id": np.array([0, 0, -1, 0])}, ValueError, "batch_id has -1 at row 2"),
        ({"batch_id": np.arange(4), "batch_size": 3}, ValueError, "batch_id has 3 at row 3"),
        ({"batch_id": np.arange(4) * 2**14}, ValueError, "from 0 to 32767"),
        ({"batch_id": np.zeros(4)}, TypeError, "integers"),
        ({"depth": 17}, ValueError, "depth must be from 0 to 16"),
        ({"depth": 1}, ValueError, "full_depth must be from 0 to 1"),
        ({"depth": 12, "full_depth": 12}, ValueError, "lower it"),
        ({"depth": 4.0}, TypeError, "depth must be an integer"),
        ({"batch_id": np.arange(3)}, ValueError, "batch_id has shape"),
        ({"bounds": 1}, ValueError, "bounds must be"),
        ({"bounds": "tight"}, ValueError, "bounds must be"),
        ({"bounds": ([0, 0], 1)}, ValueError, "bounds must be"),
        ({"bounds": (1, -1)}, ValueError, "positive side"),
    ],
)
def test_a_bad_cloud_is_named(planned, options, error, message):
    options = {"points": POINTS, "depth": 4, **options}
    with pytest.raises(error, match=message):
        Octree.from_points(**{**options, "points": planned.put(options["points"])})


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda tree: tree.get_neigh(0), ValueError, "depth must be from 1 to 4"),
        (lambda tree: tree.get_neigh(4, "555"), ValueError, "kernel must be one of"),
        (lambda tree: tree.get_neigh(4, stride=3), ValueError, "stride"),
        (lambda tree: octree_pad(POINTS, tree, 4), ValueError, "4 rows, but depth 4 has 1 non-empty"),
        (lambda tree: octree_depad(POINTS, None, 4), TypeError, "Octree.from_points"),
        (lambda _: Octree.from_points(None, 4), TypeError, "not None"),
        (lambda tree: Octree.merge([tree, None]), TypeError, "at least one Octree"),
        (lambda _: NeighborTable(POINTS), TypeError, "integers"),
        (lambda _: NeighborTable([1, 2]), ValueError, "a column for each offset"),
        (lambda _: NeighborTable([[0, -2]]), IndexError, "-2 at row 0, column 1"),
        (lambda _: NeighborTable([[2**32]]), IndexError, "4294967296 at row 0"),
    ],
)
def test_other_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(Octree.from_points(POINTS, 4))
