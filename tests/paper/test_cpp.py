"""The C++ header, built with nvcc where there is one."""

import itertools
import re
import shutil
import site
import subprocess
from pathlib import Path

import numpy as np
import pytest

import cupymix
from cupymix.paper._method import LIST_OPTIONS, MASK_OPTIONS
from tests.support import ROOT
from tests.support.paper_cases import hard_points

INCLUDE = Path(cupymix.get_include())

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("unit", ["index_list", "controlled", "direct"])
@pytest.mark.exhaustive
def test_each_path_compiles_cleanly_on_its_own(unit, tmp_path):
    options = "-std=c++17", "-arch=sm_80", "-Werror=all-warnings", f"-I{INCLUDE}", f"-I{INCLUDE.parent}"
    run("nvcc", "-c", *options, INCLUDE / "cupymix" / "src" / f"{unit}.cu", "-o", tmp_path / "unit.o")
    assert b"squared_distances" in (tmp_path / "unit.o").read_bytes()


def build(folder, architecture):
    """The docs' example, by the docs' own CMake file, and the test program beside it."""
    # A wheel for another major version of CUDA than nvcc's would not link.
    major = re.search(r"release (\d+)", run("nvcc", "--version"))[1]
    libraries = (
        path for root in site.getsitepackages() for path in Path(root).glob(f"nvidia/*/lib/libcublas.so.{major}")
    )
    wheels = [path.parent.parent for path in libraries if (path.parent.parent / "include" / "cublas_v2.h").exists()]
    in_toolkit = (Path(shutil.which("nvcc")).resolve().parent.parent / "include" / "cublas_v2.h").exists()
    if not shutil.which("cmake") or not (wheels or in_toolkit):
        pytest.skip("needs CMake, and cuBLAS for nvcc's version of CUDA")
    page = (ROOT / "docs" / "paper-methods.md").read_text()
    cmake, example = (re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1] for language in ("cmake", "cpp"))
    program = f'add_executable(run_methods "{ROOT}/tests/paper/cpp/run_methods.cpp")\n'
    (folder / "CMakeLists.txt").write_text(f"{cmake}{program}target_link_libraries(run_methods cupymix::distance)\n")
    (folder / "example.cpp").write_text(example)
    settings = {"CUPYMIX_INCLUDE": INCLUDE, "CMAKE_CUDA_ARCHITECTURES": architecture}
    settings["CMAKE_PREFIX_PATH"] = ";".join(map(str, wheels))
    run("cmake", "-S", folder, "-B", folder, *(f"-D{name}={value}" for name, value in settings.items()))
    run("cmake", "--build", folder, "--parallel", "4")


def test_the_cmake_file_builds_and_links(tmp_path):
    build(tmp_path, 80)
    assert (tmp_path / "example").exists()


@pytest.mark.gpu
def test_cpp_gives_pythons_results(cupy, tmp_path):
    build(tmp_path, cupy.cuda.Device().compute_capability)
    assert run(tmp_path / "example").strip() == "169"
    # The second shape has two chunks each way.
    wide_rows = np.random.default_rng(0).standard_normal((2, 70, 2**17), "f4")
    for x, y in (hard_points(), wide_rows):
        x.tofile(tmp_path / "x"), y.tofile(tmp_path / "y")
        run(tmp_path / "run_methods", tmp_path / "x", tmp_path / "y", x.shape[1], tmp_path / "out")
        with (tmp_path / "out").open("rb") as file:
            compare(cupy.asarray(x), cupy.asarray(y), file)


def compare(x, y, file):
    def expect(values):
        values = values.get() if hasattr(values, "get") else np.asarray(values)
        np.testing.assert_array_equal(np.fromfile(file, values.dtype, values.size).reshape(values.shape), values)

    def each(function, choices):
        for values in itertools.product(*choices.values()):
            options = dict(zip(choices, values, strict=True))
            result = function(x, y, **options, rho=1.7, return_info=True)
            expect(result.distances)
            expect(result.fallback_mask)
            yield options, result

    exact = {name: cupymix.direct_squared_distances(x, y, precision=name).get() for name in ("fp32", "fp64")}
    assert len(list(each(cupymix.pairwise_squared_distances, LIST_OPTIONS))) == 9
    for options, result in each(cupymix.controlled_squared_distances, MASK_OPTIONS):
        expect(result.absolute_bound)
        expect(np.uint64(result.fallback_count))
        expect(np.where(result.fallback_mask.get(), exact[options["correction"]], result.distances.get()).astype("f8"))
    expect(exact["fp32"])
    expect(exact["fp64"])
    assert file.read() == b""
