"""Runs kernels on the CPU, compiled by g++, under the recording stand-in for CuPy.

It tests their logic and bounds. It has no races, and of the main loops only sm80's, so it cannot replace a card.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from cupymix._cuda.cache import cache_folder
from tests.support import recording_cuda

_HERE = Path(__file__).parent
_FLAGS = "-std=c++17 -O2 -march=native -w -fpermissive -Wno-narrowing -ffp-contract=off -frounding-math"
_FLAGS += " -fno-strict-aliasing -fno-gnu-unique -U_FORTIFY_SOURCE -shared -fPIC"

# The PTX that the kernels reach, by the start of each instruction. Any other stops the process.
_INSTRUCTIONS = {
    "cvt.rn.f16x2.f32": "halves = from_bits<u16>(_Float16(first)) | u32(from_bits<u16>(_Float16(second))) << 16",
    "cvt.f32.f16": "value = from_bits<_Float16>(bits)",
    "sqrt.approx.ftz.f32": "root = sqrtf(value)",
    "ex2.approx": "return exp2f(exponent)",
    "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32": "multiply_bytes(sums, x, y)",
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32": "multiply_halves(upper, lower, x, y)",
    "rcp.approx.ftz.f32": "result = 1 / value",
    "rsqrt.approx.ftz.f32": "result = 1 / sqrtf(value)",
    "cp.async.cg.shared.global [%0], [%1], 16;": "copy_to_shared(to, from, true)",
    "cp.async.cg.shared.global [%0], [%1], 16, %2;": "copy_to_shared(to, from, present)",
    "{.reg .pred wanted; setp.ne.b32 wanted, %0, 0; @wanted cp.async": "if (wanted) copy_to_shared(to, from, true)",
    "cp.async.wait": "",
    "cp.async.commit_group": "",
    "ldmatrix.sync.aligned.m8n8.x4.shared.b16": "load_four_blocks(blocks, address)",
    "bar.sync": "__syncthreads()",
    "{.reg .pred mine, found;": "result = __syncthreads_or(condition)",
    "st.global.L1::no_allocate.f": "*to = value",
    "st.global.L1::no_allocate.v4.f32": "*static_cast<Vector<float>*>(to) = {a, b, c, d}",
    "rsqrt.approx.ftz.f64": "seed = 1 / sqrt(value)",
    "ld.global.nc": "words = *from",
    "prefetch": "",
    "mov.u32 %0, %%tid.x": "",
    '"': "",
}


def _as_cpp(source):
    """The kernel file with its headers inside it, and a function that launches each kernel by name."""
    files, seen = (
        source.files() | {"common/sweep.cuh": (_HERE / "sweep.h").read_bytes(), "common/loop_sm90.cuh": b""},
        set(),
    )

    def inlined(name):
        is_new = name not in seen and not seen.add(name)
        return re.sub(r'(?m)^#include "(.+)"', lambda found: inlined(found[1]), files[name].decode()) if is_new else ""

    def statement(found):
        known = (code for start, code in _INSTRUCTIONS.items() if found[1].startswith(start))
        return next(known, 'cpu_card::fail("this PTX has no counterpart")') + ";"

    text = re.sub(r'(?s)\basm(?: volatile)?\("(.*?)\);', statement, inlined(source.path).replace("#pragma once", ""))
    text = re.sub(r"extern __shared__ __align__\(\d+\) char (\w+)\[\]", r"alignas(128) static char \1[1 << 18]", text)
    names = re.findall(r'(?sm)^extern "C" __global__.*?void (\w+)\(', text)
    names += ["reduce_members", "reduce_partials"] * bool(re.search(r"(?m)^REDUCING_KERNELS", text))
    launchers = (
        f'extern "C" void {name}(int x, int y, int t, void** a) {{ cpu_card::launch(device::{name}, {{x, y}}, t, a); }}'
        for name in names
    )
    return "\n".join(["namespace device {", text.replace('extern "C" __global__', ""), "}", *launchers])


@functools.cache
def _compiled(text, defines):
    headers = [path.read_bytes() for path in sorted(_HERE.glob("*.h"))]
    path = cache_folder() / f"cpu-{hashlib.sha256(repr((text, defines, headers, _FLAGS)).encode()).hexdigest()[:32]}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        command = ["g++", *_FLAGS.split(), *defines, "-include", _HERE / "intrinsics.h", "-o", draft, "-xc++", "-"]
        done = subprocess.run(command, input=text, text=True, capture_output=True)
        if done.returncode:
            raise RuntimeError(done.stderr[:3000])
        draft.replace(path)
    return ctypes.CDLL(str(path))


def _launch(source, name, grid, block, arguments, _shared_bytes):
    recording_cuda.record.events.append(("launch", name))
    copies = [np.frombuffer(argument.tobytes(), np.uint8).copy() for argument in arguments]
    addresses = (ctypes.c_void_p * len(copies))(*(copy.ctypes.data for copy in copies))
    getattr(source(), name)(int(grid[0]), int(np.prod(grid[1:])), int(block[0]), addresses)


@functools.cache
def _has_compiler():
    command = ["g++", "-fsyntax-only", "-xc++", "-"]
    return shutil.which("g++") and not subprocess.run(command, input=b"_Float16 x;", capture_output=True).returncode


@contextlib.contextmanager
def running_kernels():
    """Yields the stand-in for CuPy, whose launches run. Memory starts as junk, and becomes junk when it is freed."""
    if not _has_compiler():
        pytest.skip("it needs a g++ that has _Float16")
    libraries, allocate = {}, recording_cuda.Record.allocate

    def cubin_path(source, _architecture):
        defines = tuple(option for option in source.options("") if option.startswith("-D"))
        libraries[repr(source)] = functools.cache(lambda: _compiled(_as_cpp(source), defines))
        return repr(source)

    def module(path):
        def get_function(name):
            launch = functools.partial(_launch, libraries[path], name)
            return SimpleNamespace(max_dynamic_shared_size_bytes=0, kernel=launch)

        return SimpleNamespace(get_function=get_function)

    def allocate_junk(record, size):
        (pointer := allocate(record, size)).block.fill(0xA5)
        return pointer

    with contextlib.ExitStack() as stack:
        for owner, name, stand_in in [
            (recording_cuda, "_cubin_path", cubin_path),
            (recording_cuda, "_module", module),
            (recording_cuda, "HOPPER", SimpleNamespace(multiprocessors=1, shared_bytes=228 * 1024)),
            (recording_cuda.Record, "allocate", allocate_junk),
            (recording_cuda.Record, "_free", lambda _, block: block.fill(0x5A)),
        ]:
            stack.enter_context(mock.patch.object(owner, name, stand_in))
        yield stack.enter_context(recording_cuda.recording())[0]
