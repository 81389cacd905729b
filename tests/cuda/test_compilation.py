"""Every kernel compiles, with no GPU, for each architecture that it serves, and none spills."""

import ctypes
import functools
import importlib
import itertools
import math
import os
import re

import ml_dtypes
import numpy as np
import pytest

from cupymix._cuda import compiler
from cupymix._cuda.card import Card
from cupymix._cuda.sources import Source, kernel_root
from cupymix._groups import reduce, sort
from cupymix._pairs import local_centres, structs
from cupymix._pairs.rows import DTYPES
from cupymix._pairs.sweeps import sweep_loop
from cupymix._pairs.switches import Switches
from cupymix._pairs.tolerance import Accuracy
from cupymix._search import Nearest, Within, cell_structs, codes, farthest, groups, hiding, masks, merging, survey, tree
from cupymix._search import structs as search_structs
from cupymix._search.batch import SearchShape
from cupymix._search.plan import all_sources
from cupymix._search.routes import codes as code_route
from cupymix._search.routes import half
from cupymix._search.routes.cells import Cells
from cupymix._search.routes.closest_in_cells import ClosestInCells
from cupymix._search.routes.tree import COUNTERS_BYTES, ITEM_BYTES, Tree, Walk
from cupymix._search.sources import STORED_TYPES, Storage, rows_source
from cupymix._triangular import gpu as linalg_structs
from cupymix.cluster import _components, _means
from cupymix.cluster._cuda import cluster_sources
from cupymix.cluster._greedy_cuda import Round, Seeding
from cupymix.distances import _cuda as distance_structs
from cupymix.distances import _gradient_cuda as gradients
from cupymix.distances import _segments
from cupymix.distances._plan import LAYOUTS, PARTS, DistanceProblem, plan_distances, sources_for_any_rows
from cupymix.falkon import _fused, _local_frames, _matrix
from cupymix.falkon import _plan as falkon_plans
from cupymix.falkon._formulas import PROFILES
from cupymix.indexing import _plan as indexing_plans
from cupymix.indexing import _structs as indexing_structs
from cupymix.octree import _cuda as octree_builder
from cupymix.octree import _plan as octree_plans
from cupymix.octree import _recipes
from cupymix.octree import _structs as octree_structs
from cupymix.paper import _cuda as paper_structs
from cupymix.paper._method import DIRECT_OPTIONS, LIST_OPTIONS, MASK_OPTIONS, Method

pytest.importorskip("cuda.bindings.nvrtc")

TUNED_COMPILERS = ("12.9", "13.0")

HOPPER = Card("Hopper", 90, 132, 228 * 1024)
OTHERS = [Card("A100", 80, 108, 164 * 1024), Card("Ada", 89, 128, 100 * 1024), Card("RTX 50", 120, 170, 100 * 1024)]
FLOAT32, NARROWED, FLOAT64 = ("float32", True), ("float32", False), ("float64", False)


def sources(card, types, layouts, loop=None, unit_stride=True):
    found = set()
    for (result, exact), layout, route, features in itertools.product(
        types, layouts, [*PARTS, "direct_tiles"], (9, 999)
    ):
        problem = DistanceProblem(Accuracy("euclidean", 1e-2, result, features), 1, 1, 1, layout, exact)
        for switches in (Switches(route, loop), Switches("direct_pairs")):
            found |= sources_for_any_rows(problem, card, switches, unit_stride=unit_stride)
    return found


def run_sources(card, forms):
    """Each form has a metric and a layout."""
    problems = (
        DistanceProblem(Accuracy(metric, 1e-5, "float32", 8192), 1, 999, 999, layout, True) for metric, layout in forms
    )
    return {plan_distances(problem, card, Switches()).source(problem) for problem in problems}


def gradient_sources(layouts):
    forms = [("float32", 3, True), ("float32", 128, True), ("float32", 128, False), ("float64", 128, False)]
    plans = (
        gradients.GradientPlan(real, real, layout, False, features, tensor_cores)
        for real, features, tensor_cores in forms
        for layout in (layouts if tensor_cores else layouts[:1])
    )
    return {source for plan in plans for source in plan.sources()}


def paper_methods():
    for path, options in [("list", LIST_OPTIONS), ("mask", MASK_OPTIONS), ("direct", DIRECT_OPTIONS)]:
        yield from (Method(path, *values) for values in itertools.product(*options.values()))


def search_sources(card, widths, loop=None):
    found = set()
    for real, features, goal in itertools.product(("float32", "float64"), widths, (Within(), Nearest(1))):
        found |= all_sources(shape := SearchShape(1, 1, features, real, goal), card, Switches(loop=loop))
        sweep = sweep_loop(card, shape.steps, loop)
        found |= {*Cells.sources(shape, sweep), *half.HalfSweep.sources(shape, sweep), rows_source("survey", real)}
        found |= {
            *Cells.sources(shape._replace(excludes=features >= 128), sweep),
            *ClosestInCells.sources(shape, sweep),
        }
        found |= cluster_sources(real) | {rows_source("normalise", real)}
        found |= {rows_source("farthest", real), *(rows_source("farthest", real, FEATURES=width) for width in (3, 6))}
        found |= {_components.COMPONENTS_SOURCE, _segments.segment_sums_source(real)}
        found |= {Source.of("neighbors/chamfer.cu", "strict", FEATURES=width) for width in (3, 4)}
        found |= {masks.GROUPS_SOURCE, hiding.HIDING_SOURCE, merging.MERGE_SOURCE}
    return found | set(Tree.sources(SearchShape(1, 10**8, 3, "float32", Nearest(1)), sweep_loop(card, 1, loop)))


def fitted_sources(card, forms):
    """Each form has the features, the dtype that they are compared in, their storage, and whether for products."""
    found = set()
    for features, real, storage, by_product in forms:
        shape = SearchShape(1, 1, features, real, Nearest(1), by_product=by_product, storage=storage, has_codes=True)
        found |= all_sources(shape, card, Switches()) | {shape.source("encode"), rows_source("survey", real, storage)}
        found |= {rows_source("normalise", real, storage)}
        for route in () if by_product else (Cells, ClosestInCells):
            found |= set(route.sources(shape, sweep_loop(card, shape.steps, None)))
    return found


def stored_lengths_source(dtype):
    return rows_source("normalise", "float64", Storage(dtype, True))


FITTED_FORMS = [
    (128, "float32", None, False),
    (128, "float32", None, True),
    (128, "float64", Storage("float32", True), False),
    (128, "float32", Storage("float16", False), False),
]


def indexing_sources():
    """Each kind of value and atomic, and the most registers."""
    direct = "gather B, gather D, assign f, assign D, sum f, sum b, sum D, prod F, prod e, amax q, amin d, sum ?"
    ordered = "assign D 1, sum f 4, mean D 1, mean b 8, mean Q 2, prod D 1, amax e 8"
    found = {indexing_plans.CHECK_SOURCE}
    for path, cases in ("indexing/direct.cu", direct), ("indexing/ordered.cu", ordered):
        for operation, code, *values in map(str.split, cases.split(",")):
            constants = {"LANE_VALUES": int(values[0])} if values else {}
            found.add(indexing_plans.source_of(path, operation, np.dtype(code), np.dtype(code).itemsize, **constants))
    return found | {indexing_plans.source_of(path, "sum", np.dtype(ml_dtypes.bfloat16), 16, LANE_VALUES=8)}


def falkon_sources(card, cases, loop=None):
    """Each case has the features, targets, nu, result and route. The sweep has float64 rows for odd features."""
    found = {linalg_structs.triangle_source(real) for real in ("float32", "float64")}
    for features, targets, nu, real, route in cases:
        problem = falkon_plans.ProductProblem(
            1, 1, features, targets, real, nu, route == "sweep" and features % 2, False
        )
        found |= falkon_plans.plan_route(problem, card, Switches(route, loop)).all_sources()
        found |= {_matrix.matrix_source(real, nu), _local_frames.frames_source(real)}
    return found


FALKON_SWEEPS = [(99, 6, 2.5, "float32", "sweep"), (28, 6, np.inf, "float32", "sweep")]
FALKON_CASES = [
    *FALKON_SWEEPS,
    *itertools.product((4, 9), [4], [2.5], ("float32", "float64"), ["direct"]),
    (3, 1, np.inf, "float32", "direct"),
]
HOPPER_FALKON_CASES = [*FALKON_CASES, (127, 3, 0.5, "float32", "sweep"), (999, 3, 1.5, "float32", "sweep")]


def octree_sources(card, cases, most=None):
    """Each case has an element and a number of channels. Stages are the same code, so one number of them will do."""
    found = {octree_builder.TABLES, _recipes.FORMAT_SOURCE, *map(octree_builder.tree_source, ("float32", "float64"))}
    for (element, channels), product in itertools.product(cases, ("forward", "weight_gradient")):
        problem = octree_plans.ConvolutionProblem(product, element, 1, 27, channels, channels)
        shapes = {
            tiles._replace(stages=0): tiles for tiles in reversed(octree_plans.tile_candidates(problem, card)[:most])
        }
        found |= set(map(problem.source, shapes.values()))
    return found


OCTREE_CASES = [("BFLOAT16", 128), ("TF32", 128), ("FLOAT32", 128), ("FLOAT16", 64), ("FLOAT16", 32)]


@functools.cache
def builds():
    """Each layout in float32 and float64 for Hopper; for the others, the largest code of each type."""
    chosen = {(source, "sm_90a") for source in sources(HOPPER, [FLOAT32, FLOAT64], LAYOUTS)}
    chosen |= {(source, "sm_90a") for source in sources(HOPPER, [FLOAT32], LAYOUTS, "sm80")}
    chosen |= {(source, "sm_90a") for source in sources(HOPPER, [NARROWED], ["FULL"], unit_stride=False)}
    chosen |= {(source, "sm_90a") for source in gradient_sources(LAYOUTS)}
    chosen |= {(source, "sm_90a") for source in run_sources(HOPPER, [("cosine", "FULL"), ("euclidean", "SYMMETRIC")])}
    chosen |= {(source, "sm_90a") for source in search_sources(HOPPER, (3, 16, 128, 170, 999))}
    chosen |= {(source, "sm_90a") for source in search_sources(HOPPER, [128], "sm80")}
    chosen |= {(source, "sm_90a") for source in fitted_sources(HOPPER, FITTED_FORMS)}
    chosen |= {(source, "sm_90a") for source in map(stored_lengths_source, STORED_TYPES)}
    chosen |= {(source, "sm_80") for source in fitted_sources(OTHERS[0], FITTED_FORMS[:1])}
    chosen |= {(source, "sm_90a") for source in falkon_sources(HOPPER, HOPPER_FALKON_CASES)}
    chosen |= {(source, "sm_90a") for source in falkon_sources(HOPPER, FALKON_SWEEPS, "sm80")}
    chosen |= {(source, "sm_90a") for source in octree_sources(HOPPER, OCTREE_CASES)}
    for card, layout in itertools.product((HOPPER, OTHERS[0]), LAYOUTS[:2]):
        angles = DistanceProblem(Accuracy("haversine", 1e-2, "float32", 3), 1, 1, 1, layout, True)
        chosen |= {(source, card.architecture) for source in sources_for_any_rows(angles, card, Switches())}
    for card in OTHERS:
        chosen |= {(source, card.architecture) for source in gradient_sources(LAYOUTS[:1])}
        chosen |= {(source, card.architecture) for source in run_sources(card, [("euclidean", "FULL")])}
        chosen |= {(source, card.architecture) for source in octree_sources(card, OCTREE_CASES[:3], 1)}
        chosen |= {(source, card.architecture) for source in falkon_sources(card, FALKON_CASES)}
        chosen |= {(source, card.architecture) for source in search_sources(card, (3, 128))}
        chosen |= {(source, card.architecture) for source in sources(card, [FLOAT32, FLOAT64], ["SYMMETRIC"])}
    for card in HOPPER, *OTHERS:
        expanded = (source for source in sources(card, [FLOAT32, FLOAT64], ["FULL"]) if "expanded" in source.path)
        chosen |= {(_segments.summed_source(source), card.architecture) for source in expanded}
    chosen |= {(source, card.architecture) for source in indexing_sources() for card in (HOPPER, *OTHERS[::2])}
    chosen |= {(method.source(), "sm_90a") for method in paper_methods()}
    chosen |= {(method.source(), card.architecture) for method in paper_methods() for card in OTHERS}
    return sorted(chosen, key=repr)


def label(value):
    if isinstance(value, Source):
        return "-".join([value.path, *(str(setting) for name, setting in value.constants if name != "SHARED_BYTES")])
    return value


def marked_builds():
    """One build of each file for Hopper is a quick test.

    To keep CI short, a file gets six builds for Hopper and one for each other card, unless CUPYMIX_EVERY_BUILD=1.
    """
    variants, chosen = {}, []
    for build in builds():
        variants.setdefault((build[0].path, build[1]), []).append(build)
    for (_, architecture), found in variants.items():
        most = len(found) if os.environ.get("CUPYMIX_EVERY_BUILD") == "1" else 6 if architecture == "sm_90a" else 1
        chosen += found[:: -math.ceil(len(found) / most)]
    quick = {source.path: (source, architecture) for source, architecture in builds() if architecture == "sm_90a"}
    return [pytest.param(*build, marks=[pytest.mark.exhaustive] * (quick[build[0].path] != build)) for build in chosen]


@pytest.mark.parametrize(("source", "architecture"), marked_builds(), ids=label)
def test_compiles_without_spills(source, architecture):
    log = compiler.compile_source(source, architecture, report=True).log
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    assert frames, log
    # ptxas mentions serialised wgmma, or an ignored setmaxnreg, only in passing.
    assert not re.search("warning|Potential Performance Loss", log), log
    if set(frames) != {("0", "0")} and compiler.version() not in TUNED_COMPILERS:
        pytest.xfail(f"NVRTC {compiler.version()} allocates registers otherwise, and spills: {frames}")
    assert set(frames) == {("0", "0")}, log


def test_every_kernel_file_is_built():
    reached = {name for source, _ in builds() for name in source.files()}
    present = {path.relative_to(kernel_root()).as_posix() for path in kernel_root().rglob("*.cu*")}
    assert reached == {name for name in present if not name.startswith("include/")}


def mirrors(struct, name):
    """static_asserts that the C++ type `name` has the struct's size and members."""
    yield f'static_assert(sizeof({name}) == {ctypes.sizeof(struct)}, "size of {name}");'
    for member, _ in struct._fields_:
        field = getattr(struct, member)
        yield f'static_assert(__INTADDR__(&(({name}*)0)->{member}) == {field.offset}, "{name}: {member}");'
        yield f'static_assert(sizeof((({name}*)0)->{member}) == {field.size}, "{name}: size of {member}");'


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


SIZES = {
    "neighbors/refine.cu": {
        "Neighbour": search_structs.NEIGHBOUR_BYTES,
        "Hit": search_structs.HIT_BYTES,
        "FallbackQueries::Query": search_structs.FALLBACK_BYTES,
        "QueryTerms": search_structs.QUERY_TERMS_BYTES,
        "Extent": search_structs.EXTENT_BYTES,
        "SpanBest": search_structs.SPAN_BEST_BYTES,
        "Contenders[QUAD]": search_structs.CONTENDERS_BYTES,
    },
    "neighbors/cell_lists.cu": {
        "NearCentres": cell_structs.NEAR_CENTRES_BYTES,
        "Entry": cell_structs.ENTRY_BYTES,
        "QueryBounds": cell_structs.QUERY_BOUNDS_BYTES,
        "SlotLimit": cell_structs.SLOT_LIMIT_BYTES,
        "CellHit": cell_structs.CELL_HIT_BYTES,
        "char[MOST_CELLS]": cell_structs.MOST_CELLS,
    },
    "neighbors/quantise.cu": {"PanelRange": structs.PANEL_RANGE_BYTES},
    "neighbors/tree_build.cu": {"Part": tree.PART_BYTES, "Split": tree.SPLIT_BYTES, "Link": tree.LINK_BYTES},
    "neighbors/tree_walk.cu": {"Item": ITEM_BYTES, "Counters": COUNTERS_BYTES},
    "neighbors/farthest.cu": {"Claim": farthest.CLAIM_BYTES},
    "neighbors/code_scores.cu": {"CodeTerms": codes.TERMS_BYTES, "StripBest": code_route.STRIP_BEST_BYTES},
    "pairs/prepare_locally.cu": {"Offsets": local_centres.OFFSETS_BYTES},
    "groups/sort.cu": {"Member": sort.MEMBER_BYTES},
}

SHARED_DECLARATIONS = {
    "octree/tree.cu": (named(octree_structs, "CompactKeys Locating Counting Level Filling Averaging"), []),
    "octree/tables.cu": (named(octree_structs, "Table Descending Selecting Inverting Ordered Ordering"), []),
    "octree/conv.cu": (named(octree_structs, "Features Convolution"), []),
    "octree/weight_gradient.cu": (named(octree_structs, "WeightGradient"), []),
    "octree/formats.cu": (
        named(octree_structs, "Strided Packing SlabSum ColumnSum"),
        [name.upper() for name in octree_structs.FORMATS],
    ),
    "linalg/triangles.cu": (named(linalg_structs, "Square Triangle Scaling Move"), []),
    "falkon/direct.cu": (named(_fused, "SpanSums DirectProduct"), list(PROFILES.values())),
    "falkon/swept.cu": ({"KernelSums::Arguments": _fused.SweptArguments}, []),
    "falkon/thresholds.cu": (named(_fused, "Bounding"), []),
    "falkon/local_frames.cu": (named(_local_frames, "Origins OriginSearch FramePlacing"), []),
    "falkon/matrix.cu": (named(_matrix, "Profiling"), []),
    "indexing/check.cu": (named(indexing_structs, "Offsets Axes Operands Check"), []),
    "indexing/direct.cu": (named(indexing_structs, "Walk Slabs"), []),
    "indexing/ordered.cu": (named(indexing_structs, "Ordering"), []),
    "neighbors/normalise.cu": (named(search_structs, "Normalising"), []),
    "neighbors/quantise.cu": (named(search_structs, "StridePermutation Framing Quantising"), []),
    "neighbors/filter.cu": (
        {"SampleMinima::Arguments": search_structs.SampleArguments, **named(structs, "Spans Sweeps")},
        [],
    ),
    "neighbors/closest.cu": ({"Closest::Arguments": search_structs.ClosestArguments}, []),
    "neighbors/refine.cu": (
        named(
            search_structs,
            "ScoreErrorBounds Results Metric Search FallbackQueries KeepNearest KeepWithin Shortlists Refinement "
            "SpanBests RowLabels",
        )
        | named(half, "HalfSweepTerms"),
        [],
    ),
    "neighbors/half_sweep.cu": ({"Round": half.Round, "ListBothWays::Arguments": half.BothWays}, []),
    "neighbors/survey.cu": (named(survey, "Tally Surveying") | named(hiding, "Numbering"), []),
    "neighbors/encode.cu": (named(codes, "Codes Encoding"), []),
    "neighbors/code_scores.cu": (named(code_route, "CodedPoints CodeFindings CodeScoring"), []),
    "neighbors/code_refine.cu": (named(code_route, "CodeRefinement"), []),
    "neighbors/hiding.cu": (named(hiding, "Hiding OwnFirst"), []),
    "neighbors/cell_lists.cu": (named(cell_structs, "CellBounds CellShortlists ListTotals CellLists Listing"), []),
    "neighbors/cell_centres.cu": (named(cell_structs, "CentreSweep"), []),
    "neighbors/cell_rows.cu": (named(cell_structs, "Selection Gathering LloydStep"), []),
    "neighbors/cell_refine.cu": (named(cell_structs, "CellRefinement"), []),
    "neighbors/cell_admit.cu": (named(cell_structs, "Admission"), []),
    "neighbors/chamfer.cu": (None, []),  # whose structs need PyTorch
    "neighbors/settle.cu": (named(search_structs, "Settlement"), []),
    "neighbors/scan.cu": (named(search_structs, "Scan"), []),
    "neighbors/report.cu": (named(search_structs, "Reporting"), []),
    "neighbors/groups.cu": (
        named(groups, "Clouds Grouping") | named(masks, "Masking") | named(search_structs, "Group Groups"),
        [],
    ),
    "neighbors/tree_build.cu": (named(tree, "Tree Building") | {"Planes<Box>": tree.Planes}, []),
    "neighbors/tree_walk.cu": ({"Walk": Walk}, []),
    "neighbors/farthest.cu": (named(farthest, "Sampling LeafClaims"), []),
    "neighbors/merge.cu": (named(merging, "Lists Merging"), []),
    "groups/sort.cu": (named(sort, "SortPass"), []),
    "cluster/ordered_sums.cu": (
        {"Movement": _means.MovementReport, "Level": reduce.Level, **named(_means, "Averaging Summing")},
        [],
    ),
    "cluster/exact_sums.cu": (named(_means, "Sizes Ledger"), []),
    "cluster/components.cu": (named(_components, "Uniting"), []),
    "distances/segment_sums.cu": (named(_segments, "SegmentSumming"), []),
    "distances/summed.cu": ({"SummedDistances::Arguments": _segments.SummedArguments}, []),
    "cluster/seeding.cu": ({"Seeding": Seeding}, []),
    "cluster/seeding_rounds.cu": ({"Round": Round}, []),
    "paper/direct.cu": (
        named(paper_structs, "Operand Thresholds Lists Chunk"),
        [],
    ),
    "pairs/convert.cu": (
        {"Strided": structs.Strided, "Conversion": structs.Conversion, "Reporter": structs.Reporter},
        [name.upper() for name in DTYPES],
    ),
    "pairs/prepare.cu": (
        {
            "Status": structs.Status,
            "Rows<Real>": structs.Rows,
            "RowPairs<Real>": structs.RowPairs,
            "Centring<Real>": structs.Centring,
            "Coefficients": structs.Coefficients,
            "Preparation": structs.Preparation,
        },
        [],
    ),
    "pairs/local_centres.cu": (named(local_centres, "CentreChoice"), []),
    "pairs/prepare_locally.cu": (named(local_centres, "LocalPreparation"), []),
    "pairs/probe.cu": (
        {
            "Product": structs.Product,
            "Schedule": structs.Schedule,
            "Divisor": structs.Divisor,
            "StoreProducts::Arguments": structs.ProbeArguments,
        },
        [],
    ),
    "distances/expanded.cu": ({"CertifiedDistances::Arguments": distance_structs.ExpandedArguments}, []),
    "distances/runs.cu": ({"AddSquares::Arguments": distance_structs.RunArguments, "Runs": distance_structs.Runs}, []),
    "distances/gradient_narrow.cu": (named(gradients, "PairValues Gradient"), list(LAYOUTS)),
    "distances/gradient_rows.cu": (named(gradients, "SplitRows Splitting SpanAdding"), []),
    "distances/direct_pairs.cu": (
        {"Output": distance_structs.Output, "DirectJob": distance_structs.DirectJob},
        [],
    ),
}


@pytest.mark.parametrize("path", SHARED_DECLARATIONS)
@pytest.mark.exhaustive
def test_python_and_cuda_agree_on_structs_and_enums(path, monkeypatch):
    declared, enum = SHARED_DECLARATIONS[path]
    if declared is None:
        pytest.importorskip("torch")
        declared = named(importlib.import_module("cupymix.torch._fused_chamfer"), "Side Chamfer")
    checks = [line for name, struct in declared.items() for line in mirrors(struct, name)]
    checks += [f'static_assert({name} == {value}, "{name}");' for value, name in enumerate(enum)]
    checks += [f'static_assert(sizeof({name}) == {size}, "{name}");' for name, size in SIZES.get(path, {}).items()]
    source = min((source for source, target in builds() if (source.path, target) == (path, "sm_80")), key=repr)
    files = source.files()

    monkeypatch.setattr(Source, "files", lambda _: {**files, path: files[path] + "\n".join(checks).encode()})
    assert compiler.compile_source(source, "sm_80").cubin
    checks.append(checks[0].replace("==", "!="))
    with pytest.raises(RuntimeError, match="static assertion failed"):
        compiler.compile_source(source, "sm_80")
