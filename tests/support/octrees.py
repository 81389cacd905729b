"""Trees, clouds and ocnn's reference values."""

from cupymix.octree import Octree

KERNEL_COLUMNS = {
    "333": range(27),
    "222": [13, 14, 16, 17, 22, 23, 25, 26],
    "311": [4, 13, 22],
    "131": [10, 13, 16],
    "113": [12, 13, 14],
    "331": range(1, 27, 3),
    "313": [3, 4, 5, 12, 13, 14, 21, 22, 23],
    "133": range(9, 18),
}


def golden_tree(engine, golden):
    return Octree.from_points(engine.put(golden["points"]), 5, batch_id=engine.put(golden["batch_id"]))
