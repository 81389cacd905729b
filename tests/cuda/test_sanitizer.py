"""compute-sanitizer over every route, layout, repair regime and seeding, at sizes around the tile edges."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

SETTING = """
import cupy, numpy, cupymix
from cupymix._pairs.switches import switched

cupy.cuda.set_allocator(None)  # A pool would hide a read past the end of an array.
rng = numpy.random.default_rng(0)

def blobs(rows, features, count):
    centres = numpy.random.default_rng(1).standard_normal((count, features))
    return cupy.asarray((centres[rng.integers(count, size=rows)] + 1e-6 * rng.random((rows, features))).astype("f4"))

"""

DISTANCES = """
for route in [("three_products",), ("three_products", "sm80"), ("float64",), ("direct_tiles",), ("direct_pairs",)]:
    with switched(*route):
        for n, m, features, count in [(1, 1, 1, 1), (127, 129, 17, 99), (128, 256, 36, 9), (257, 127, 20, 3)]:
            x, y = blobs(n, features, count), blobs(m, features, count)
            cupymix.cdist(x, y), cupymix.cdist(y), cupymix.pdist(x)
        cupymix.cdist(cupy.asarray(rng.random((2, 129, 20), "f4") * 1e-30))
# Several tiles to a persistent block, and rows that take several warps to prepare.
cupymix.cdist(blobs(2176, 20, 999), blobs(2176, 20, 999))
cupymix.cdist(blobs(130, 600, 50), blobs(129, 600, 50))
# Fans of several chunks, in one pass and in several.
for count in 25, 5:
    cupymix.cdist(blobs(130, 70, count), blobs(200, 70, count))
# Features in runs.
x = blobs(130, 3100, 999)
cupymix.cdist(x[:128], x, "cosine"), cupymix.pdist(x, "sqeuclidean")
for n, m, features, count in [(1, 1, 1, 1), (63, 65, 17, 99), (129, 64, 130, 2)]:
    x, y = blobs(n, features, count), blobs(m, features, count)
    cupymix.pairwise_squared_distances(x, y, return_info=True), cupymix.direct_squared_distances(x, y)
    for backend in ("cublas", "sequential"):
        cupymix.controlled_squared_distances(x, y, backend=backend, return_info=True)
"""

LOCAL_CENTRES = """
for loop in None, "sm80":
    with switched("local_centres", loop):
        for n, m, features, count in [(33, 33, 17, 2), (127, 129, 37, 99), (128, 256, 36, 40), (130, 40, 600, 50)]:
            x, y = blobs(n, features, count), blobs(m, features, count)
            cupymix.cdist(x, y), cupymix.cdist(y)
# Offsets and repair take turns in the memory of a persistent block, with and without rows on whole sectors.
with switched("local_centres"):
    cupymix.cdist(blobs(2304, 20, 60), blobs(2304, 20, 60)), cupymix.cdist(blobs(2300, 20, 999), blobs(2303, 20, 999))
    cupymix.cdist(x, y, "cosine"), cupymix.silhouette_samples(x, numpy.arange(130) % 3)
"""

NEIGHBOURS = """
for route in [("scan",), ("sweep",), ("sweep", "sm80")]:
    with switched(*route):
        for n, m, features, count in [(1, 1, 1, 1), (33, 257, 3, 999), (129, 385, 20, 999), (40, 700, 272, 9)]:
            x, y = blobs(n, features, count), blobs(m, features, count)
            cupymix.nearest(x, y), cupymix.knn(x, y, k=min(m, 2)), cupymix.radius_neighbors(x, y, radius=1)
        cupymix.knn(blobs(300, 7, 99), k=2, metric="cosine"), cupymix.knn(x[:2], y, k=70)
        for features in 3, 20:
            x = blobs(900, features, 999)
            cupymix.knn(x.reshape(3, 300, -1), k=4), cupymix.nearest(x.reshape(3, 300, -1), x.reshape(3, 300, -1))
            cupymix.radius_neighbors(x, radius=x[:, 0] ** 2, x_offsets=[0, 1, 1, 600, 900])
            x[::9] = cupy.nan
            for offsets in [0, 130, 130, 900], [7, 2**40, -5, 3], [0, 899, 2, 901]:
                cupymix.knn(x, k=3, x_offsets=cupy.asarray(offsets), include_self=True, check_finite=False)
# Several sweeps to a persistent block, with their rings going round.
cupymix.nearest(blobs(34000, 8, 999), blobs(640, 8, 999))
cupymix.knn(blobs(2, 2, 99), blobs(4100, 2, 99), k=4100)
"""

TREE = """
with switched("tree"):
    for n, m, features, dtype in [(1, 1, 1, "f4"), (33, 1025, 3, "f8"), (40, 2100, 3, "f4")]:
        x, y = blobs(n, features, 9).astype(dtype), blobs(m, features, 9).astype(dtype)
        cupymix.knn(x, y, k=min(m, 3)), cupymix.knn(x, y, k=min(m, 40)), cupymix.radius_neighbors(x, y, radius=1)
        cupymix.farthest_points(y, k=min(m, 9))
    cupymix.knn(y[:300].round(), k=2), cupymix.nearest(y[:64].reshape(2, 32, 3), y.reshape(2, -1, 3))
    cupymix.farthest_points(y, k=5, offsets=[0, 0, 3, 1100, 2100])
    y[::9] = cupy.nan
    for offsets in [0, 30, 30, 2100], [7, 2**40, -5, 3], [0, 2099, 2, 2101]:
        sides = {"x_offsets": cupy.asarray([0, 1, 3, 40]), "y_offsets": cupy.asarray(offsets)}
        cupymix.knn(x, y, k=3, check_finite=False, **sides)
# Points in registers, a block for each cloud, and several blocks for one.
for shape in (3, 130, 3), (2, 600, 9), (7000, 20):
    cupymix.farthest_points(cupy.asarray(rng.random(shape, "f4")), k=4)
places = cupy.asarray(rng.uniform(-1, 1, (67, 2)))
cupymix.cdist(places, places[:33], "haversine"), cupymix.knn(places, k=2, metric="haversine")
"""

CELLS = """
for route in [("cells",), ("half",), ("cells", "sm80")]:
    with switched(*route):
        x = blobs(1100, 20, 5) + cupy.asarray(rng.random((1100, 20), "f4")) / 99
        x[::3], x[5] = x[1], 1e20
        cupymix.knn(x, k=3, include_self=True), cupymix.radius_neighbors(x, radius=0.01)
        labels, mask = cupy.arange(1100) % 3, cupy.arange(1100) % 4 > 0
        cupymix.knn(x[:33], x, k=2, mask=mask, exclude=(labels[:33], labels))
for route, features in ("sweep", 20), ("scan", 20), ("tree", 3):
    with switched(route):
        for some in mask, mask & False:
            cupymix.knn(x[:, :features], k=2, mask=some, exclude=(labels, labels), check_finite=False)
"""

INDEX = """
for metric, dtype, features in [("euclidean", "f4", 130), ("cosine", "f2", 37), ("inner_product", "f4", 64)]:
    x = cupy.asarray(rng.standard_normal((800, features)).astype(dtype))
    with switched("codes"):
        index = cupymix.NearestNeighbors(metric=metric).fit(x[:641]).add(x[641:642]).add(x[642:])
        index.kneighbors(x[:1]), index.kneighbors(x[:33], 40), index.kneighbors(x[:9], mask=x[:, 0] > 0)
    for route in "sweep", "scan":
        with switched(route):
            index.kneighbors(x[:33])
"""

KMEANS = """
x = blobs(2100, 9, 999)
for init, options in [("k-means++", {}), ("k-means||", {"metric": "cosine"}), ("random", {})]:
    fitted = cupymix.KMeans(3, init=init, n_init=1, max_iter=3, random_state=0, **options)
    fitted.fit(x).predict(x)
cupymix.KMeans(1025, init=x[:1025], max_iter=3).fit(x, sample_weight=2)
cupymix.KMeans(512, max_iter=1, random_state=0).fit(x[:777], sample_weight=x[:777, 0] ** 2)
cupymix.silhouette_samples(x[:301], cupymix.DBSCAN(2).fit_predict(x[:301]))
cupymix.KMeans(1, max_iter=1).fit(blobs(4300, 2, 9).astype("f8"))
cupymix.kmeans(x.reshape(3, 700, 9).astype("f8"), 4, max_iter=2, random_state=0)
x = blobs(700, 20, 5) + cupy.asarray(rng.random((700, 20), "f4")) / 999
cupymix.silhouette_samples(x[:301], numpy.arange(301) % 3)
x[5] = 1e12
with switched("query_cells"):
    cupymix.KMeans(130, init=x[:130], max_iter=3).fit(x).predict(x)
"""

INDEXING = """
from cupymix import indexing

# Slabs of their own and shared ones, rows as vectors, and a plain walk; all with bad values.
for targets, shape, dim, columns in [(40, (70, 2100), 1, 2100), (5, (2200, 128), 0, 1), (3, (33, 8), 0, 1),
                                     (900, (77, 4), 0, 4)]:
    index = rng.integers(-2, targets + 2, (shape[0], columns))
    index[-1] = 2**40
    index = cupy.broadcast_to(cupy.asarray(index), shape)
    for dtype in "f4", "i1", "f2":
        data, src = cupy.ones((*shape[:dim], targets, *shape[dim + 1 :]), dtype), cupy.ones(shape, dtype)
        indexing.gather(data, dim, index, check_indices=False)
        for options in {"check_indices": False}, {"check_indices": False, "deterministic": True}:
            indexing.scatter_(data, dim, index, src, **options)
            indexing.scatter_reduce_(data, dim, index, src, "sum", False, **options)
    indexing.gather(data, dim, abs(index) % targets)
"""

FALKON = """
from cupymix import falkon, linalg

# Tight blobs and a narrow kernel, so that some entries are repaired.
kernel = falkon.LaplacianKernel(0.5)
for route in [("direct",), ("sweep",), ("sweep", "sm80")]:
    with switched(*route):
        for n, m, features in [(1, 1, 3), (257, 130, 20), (130, 5, 140)]:
            kernel.dmmv(blobs(n, features, 9), blobs(m, features, 9), cupy.ones(m, "f4"))
kernel.dmmv(blobs(34000, 20, 999), blobs(640, 20, 999), cupy.ones(640, "f4"))
falkon._cuda._LEAST_FRAMED_PAIRS, falkon._cuda._LEAST_FRAME_ROWS, x = 0, 1, 100 * blobs(700, 20, 3)
kernel.dmmv(x, x[:130], cupy.ones(130, "f4"))  # in local frames
matrix = kernel(blobs(131, 20, 999)) + cupy.eye(131, dtype="f4")
for view in matrix, matrix.T[::-1, ::-1]:
    linalg.copy_triang(linalg.mul_triang(linalg.zero_triang(view.copy("K"), upper=True), 2, upper=False), upper=False)
    linalg.vec_mul_triang(view, cupy.ones(131), upper=True, axis=1)
linalg.lauum(linalg.potrf(matrix), write_opposite=True)
"""

OCTREE = """
from cupymix import octree

for count, depth in (0, 3), (1, 16), (700, 4):
    points, ids = cupy.asarray(rng.uniform(-1, 1, (count, 3))), cupy.arange(count) % 2
    tree = octree.Octree.from_points(points, depth, batch_id=ids, features=points)
    small, large = (("333", 1, True), (3, 7)), (("222", 2, False), (72, 136))
    for window, channels, dtype in (*small, "f2"), (*large, "f2"), (*large, "f4"):
        table, rows = tree.neighbor_table(depth, *window), (tree.nnum_nempty if window[2] else tree.nnum)[depth]
        data, weights = cupy.ones((rows, channels[0]), dtype), cupy.ones((table.shape[1], *channels), dtype)
        for splits in 1, 3:
            out = octree.neighbor_conv(data, weights, table, weights[0, 0], split_k=splits)
            octree.neighbor_conv_backward(out, data, weights, table, split_k=splits)
# Both ways to sort a table's rows.
for shape in (8200, 8), (65537, 10):
    octree.neighbor_conv(cupy.ones((3, 8), "f2"), cupy.ones((shape[1], 8, 8), "f2"), rng.integers(-1, 3, shape))
"""

GRADIENTS = """
from cupymix.distances._gradient_cuda import fill_gradient

def gradient(grad, distances, x, y, layout):
    arrays = [cupy.empty_like(x), grad, distances, x, y]
    fill_gradient(arrays, layout, 0, cupy.cuda.get_current_stream(), squared=False)

for n, m, features, dtype in [(1, 1, 1, "f4"), (63, 65, 3, "f4"), (65, 1100, 20, "f4"),
                              (3, 128, 131, "f4"), (9, 70, 5, "f8")]:
    x, y = (blobs(2 * rows, features, 9).astype(dtype) for rows in (n, m))
    distances = cupymix.cdist(x.reshape(2, n, -1), y.reshape(2, m, -1))
    gradient(distances + 1, distances, x, y, "FULL")
    gradient(*[distances.swapaxes(1, 2)] * 2, y, x, "FULL")
    gradient(*[cupymix.cdist(x)[None]] * 2, x, x, "SYMMETRIC")
    gradient(*[cupymix.pdist(x)[None, None]] * 2, x, x, "CONDENSED")
"""

CHAMFER = """
import torch
from cupymix.torch import chamfer_distance

x, y = (torch.randn(3, rows, 3, device="cuda", requires_grad=True) for rows in (257, 1025))
for lengths in (None, None), ([257, 0, 999], [3, 1025, -1]):
    chamfer_distance(x, y, *lengths)[0].backward()
"""

PROGRAMS = {
    "distances": DISTANCES,
    "local_centres": LOCAL_CENTRES,
    "gradients": GRADIENTS,
    "chamfer": CHAMFER,
    "neighbours": NEIGHBOURS,
    "tree": TREE,
    "cells": CELLS,
    "index": INDEX,
    "kmeans": KMEANS,
    "indexing": INDEXING,
    "falkon": FALKON,
    "octree": OCTREE,
}


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="compute-sanitizer is not installed")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("calls", PROGRAMS.values(), ids=PROGRAMS)
def test_the_sanitizer_finds_nothing(tool, calls):
    if "torch" in calls:
        pytest.importorskip("torch")
    program = f"{SETTING}{calls}cupy.cuda.Device().synchronize(); print('finished')"
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", sys.executable, "-c", program]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[:6000] + done.stderr[-2000:]
    assert "finished" in done.stdout
