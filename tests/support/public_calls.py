"""A small call of every public name, for tests that must hold for them all."""

from types import SimpleNamespace

import numpy as np
import pytest

import cupymix
from cupymix import falkon, indexing, linalg, octree, paper

RNG = np.random.default_rng(0)
POINTS = RNG.uniform(-1, 1, (40, 3)).astype("f4")
ARRAYS = {
    "x": POINTS,
    "y": RNG.uniform(-1, 1, (12, 3)).astype("f4"),
    "target": POINTS[:, 0].round(),
    "labels": POINTS[:, 0] > 0,
    "whole": RNG.integers(-9, 9, (12, 12)).astype("f4"),  # Their sums have the same bits in any order.
    "index": np.argsort(RNG.random((12, 12)), axis=0).astype("i4"),
    "definite": np.eye(12, dtype="f4") + 0.25,
    "v": RNG.standard_normal(12).astype("f4"),
    "weights": RNG.standard_normal((12, 3, 3)).astype("f4"),
    "filters": RNG.standard_normal((27, 3, 3)).astype("f4"),
    "features": RNG.standard_normal((512, 3)).astype("f4"),
}
KERNEL = falkon.GaussianKernel(1.0)


def _convolved(a, layer):
    tree = octree.Octree.from_points(a.x, 3)
    made = layer(3, 3, nempty=True, use_bias=True, random_state=0)
    leaves = tree.points[3]
    return made(leaves, tree, 3), *made.backward(leaves, leaves, tree, 3)


def _padded(a):
    tree = octree.Octree.from_points(a.x, 3)
    return octree.octree_depad(padded := octree.octree_pad(tree.points[3], tree, 3), tree, 3), padded


def _tree(a):
    tree = octree.Octree.merge([octree.Octree.from_points(points, 3, normals=points) for points in (a.x, a.y)])
    return tree.keys[3], tree.children[3], tree.normals[3], tree.point_to_leaf


def _clustered(a):
    model = cupymix.KMeans(12, init=a.y).fit(a.x)
    return model.cluster_centers_, model.labels_, model.predict(a.y), model.transform(a.y)


def _classified(a):
    model = cupymix.KNeighborsClassifier(weights="distance").fit(a.x, a.labels)
    return model.predict(a.y), model.predict_proba(a.y)


def _products(kernel):
    return lambda a: (kernel(a.x, a.y), kernel.mmv(a.x, a.y, a.v), kernel.dmmv(a.x, a.y, a.v, a.target))


CALLS = {
    "cdist": lambda a: cupymix.cdist(a.x, a.y),
    "pdist": lambda a: cupymix.pdist(a.x),
    "nearest": lambda a: cupymix.nearest(a.x, a.y),
    "knn": lambda a: cupymix.knn(a.x, k=3),
    "farthest_points": lambda a: cupymix.farthest_points(a.x, k=5),
    "radius_neighbors": lambda a: cupymix.radius_neighbors(a.x, a.y, radius=1),
    "NearestNeighbors": lambda a: cupymix.NearestNeighbors().fit(a.x).kneighbors(a.y),
    "KNeighborsTransformer": lambda a: cupymix.KNeighborsTransformer().fit(a.x).kneighbors(a.y),
    "KNeighborsClassifier": _classified,
    "KNeighborsRegressor": lambda a: cupymix.KNeighborsRegressor().fit(a.x, a.target).predict(a.y),
    "KMeans": _clustered,
    "kmeans": lambda a: cupymix.kmeans(a.x.reshape(2, 20, 3), 3, max_iter=2, random_state=0),
    "DBSCAN": lambda a: cupymix.DBSCAN(0.6).fit_predict(a.x),
    "silhouette_samples": lambda a: cupymix.silhouette_samples(a.x, a.labels),
    "pairwise_distances": lambda a: (cupymix.pairwise_distances(a.x, a.y), paper.pairwise_distances(a.x, a.y)),
    "pairwise_squared_distances": lambda a: (
        cupymix.pairwise_squared_distances(a.x, a.y),
        cupymix.pairwise_squared_distances(a.x, a.y, "cosine"),
        paper.pairwise_squared_distances(a.x, a.y),
    ),
    "controlled_squared_distances": lambda a: cupymix.controlled_squared_distances(a.x, a.y),
    "direct_squared_distances": lambda a: cupymix.direct_squared_distances(a.x, a.y),
    "Falkon": lambda a: falkon.Falkon(KERNEL, 1e-3, centers=a.y).fit(a.x, a.target).predict(a.y),
    "LogisticFalkon": lambda a: falkon.LogisticFalkon(KERNEL, 1e-3, centers=a.y).fit(a.x, a.labels).predict_proba(a.y),
    "FalkonPreconditioner": lambda a: falkon.FalkonPreconditioner(1e-3, KERNEL).init(a.y).apply(a.v),
    "LogisticPreconditioner": lambda a: falkon.LogisticPreconditioner(KERNEL).init(a.y, a.v, 1e-3, 40).apply_t(a.v),
    "GaussianKernel": _products(KERNEL),
    "LaplacianKernel": _products(falkon.LaplacianKernel(1.0)),
    "MaternKernel": _products(falkon.MaternKernel(1.0, 1.5)),
    "LinearKernel": _products(falkon.LinearKernel()),
    "PolynomialKernel": _products(falkon.PolynomialKernel()),
    "SigmoidKernel": _products(falkon.SigmoidKernel()),
    "potrf": lambda a: linalg.potrf(a.definite),
    "lauum": lambda a: linalg.lauum(a.whole),
    "trsm": lambda a: linalg.trsm(a.definite, a.y),
    "select": lambda a: indexing.select(a.whole, 1, 2),
    "select_scatter": lambda a: indexing.select_scatter(a.whole, a.v, 1, 2),
    "gather": lambda a: indexing.gather(a.whole, 0, a.index),
    "scatter": lambda a: indexing.scatter(a.definite, 0, a.index, a.whole),
    "scatter_add": lambda a: indexing.scatter_add(a.whole, 1, a.index, a.whole),
    "scatter_reduce": lambda a: indexing.scatter_reduce(a.whole, 1, a.index, a.whole, "amax"),
    "Octree": _tree,
    "OctreeConv": lambda a: _convolved(a, octree.OctreeConv),
    "OctreeDeconv": lambda a: _convolved(a, octree.OctreeDeconv),
    "octree_pad": lambda a: _padded(a)[1],
    "octree_depad": lambda a: _padded(a)[0],
    "NeighborTable": lambda a: octree.neighbor_conv(a.y, a.weights, octree.NeighborTable(a.index)),
    "neighbor_conv": lambda a: octree.neighbor_conv(a.y, a.weights, a.index),
    "neighbor_conv_backward": lambda a: octree.neighbor_conv_backward(a.y, a.y, a.weights, a.index),
}
IN_PLACE = {
    "copy_triang": lambda a: linalg.copy_triang(a.whole + 0, upper=True),
    "zero_triang": lambda a: linalg.zero_triang(a.whole + 0, upper=True),
    "mul_triang": lambda a: linalg.mul_triang(a.whole + 0, 3, upper=True),
    "vec_mul_triang": lambda a: linalg.vec_mul_triang(a.whole + 0, a.v, upper=True, axis=0),
    "scatter_": lambda a: indexing.scatter_(a.definite + 0, 0, a.index, a.whole),
    "scatter_add_": lambda a: indexing.scatter_add_(a.whole + 0, 1, a.index, a.whole),
    "scatter_reduce_": lambda a: indexing.scatter_reduce_(a.whole + 0, 1, a.index, a.whole, "amin"),
}
WITHOUT_ARRAYS = {
    "silhouette_score",  # It returns a number, from the path of `silhouette_samples`.
    "autotune",
    "build_cuda",
    "get_include",
    "load",
    "save",
    "use_device",
    "CdistResult",
    "DistanceResult",
}

each_call = pytest.mark.parametrize("name", CALLS | IN_PLACE)


def converted(convert):
    return SimpleNamespace(**{name: convert(array.copy()) for name, array in ARRAYS.items()})


def outcome(name, arrays):
    found = (CALLS | IN_PLACE)[name](arrays)
    parts = found if isinstance(found, tuple) else (found,)
    assert {type(part) for part in parts} == {type(arrays.x)}
    return [(str(part.dtype).removeprefix("torch."), part.tolist()) for part in parts]


def expected(name, device):
    return outcome(name, converted(pytest.importorskip("cupy").asarray if device == "cuda" else np.asarray))
