"""Compiling ahead of the first call, and from C++."""

import itertools

from cupymix._arrays.placement import gpu_obstacle
from cupymix._cuda.card import card_of
from cupymix._cuda.kernel import compile_all
from cupymix._cuda.sources import kernel_root
from cupymix._pairs.rows import C_TYPES
from cupymix._pairs.switches import current_switches
from cupymix._search import Nearest, Within
from cupymix._search.batch import SearchShape
from cupymix._search.plan import all_sources
from cupymix.distances._plan import usual_sources
from cupymix.paper._method import Method


def build_cuda() -> None:
    """Compiles, for the current GPU, the kernels that default calls on float32 and float64 points use.

    They go to the disk cache, so later processes start quickly too. Calling this is optional: any
    kernel is compiled when it is first needed, as are Falkon's, and the search's for some widths of rows.

    Raises:
        RuntimeError: If there is no usable GPU.
    """
    if obstacle := gpu_obstacle():
        raise RuntimeError(f"build_cuda needs a GPU, but {obstacle}")
    import cupy

    from cupymix.cluster._cuda import cluster_sources  # which loads scikit-learn

    card, switches = card_of(cupy.cuda.runtime.getDevice()), current_switches()
    paper = Method("list", "fp16"), Method("mask", "fp16", storage="fp32"), Method("direct", "fp64")
    sources = usual_sources(card, switches) | {method.source() for method in paper}
    goals: list[Nearest | Within] = [Nearest(1), Within()]
    for compute_dtype, features, goal in itertools.product(C_TYPES, (2, 3, 128, 1024), goals):
        sources |= all_sources(SearchShape(1, 1, features, compute_dtype, goal), card, switches)
        sources |= cluster_sources(compute_dtype)
    compile_all(sources, card.architecture)


def get_include() -> str:
    """The folder that holds `cupymix/distance.cuh` and, beside that header, its CMake file."""
    return str(kernel_root() / "include")
