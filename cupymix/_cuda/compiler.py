"""NVRTC, which needs no GPU.

CuPy's own compiler will not do: it appends -ftz=true to any options, and never chooses sm_90a.
"""

import functools
from dataclasses import dataclass
from typing import Any

from cupymix._cuda.sources import Source


@dataclass(frozen=True)
class Binary:
    cubin: bytes
    log: str


@functools.cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # The library itself loads at the first call.
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"cupymix cannot load NVRTC, which compiles its kernels ({error}). In cupymix's folder run "
            'pip install ".[cuda12]", or ".[cuda13]" if your CuPy is built for CUDA 13'
        ) from error
    return nvrtc


def _checked(reply: tuple[Any, ...]) -> Any:
    status, *values = reply
    if status:
        raise RuntimeError(f"NVRTC failed: {status!r}")
    return values[0] if len(values) == 1 else values


def version() -> str:
    return "{}.{}".format(*_checked(_nvrtc().nvrtcVersion()))


@functools.cache
def known_capabilities() -> tuple[int, ...]:
    """The compute capabilities that this NVRTC compiles for, such as 90 for 9.0."""
    return tuple(_checked(_nvrtc().nvrtcGetSupportedArchs()))


def compile_source(source: Source, architecture: str, *, report: bool = False) -> Binary:
    """Compiles a source to a cubin. With `report`, the log has ptxas's count of registers and spills."""
    nvrtc = _nvrtc()
    headers = source.files()
    text = headers.pop(source.path)
    names = [name.encode() for name in headers]
    options = [option.encode() for option in source.options(architecture)]
    if report:
        options += [b"--ptxas-options=-v", b"--no-cache"]  # NVRTC's own cache would skip ptxas.
    program = _checked(nvrtc.nvrtcCreateProgram(text, source.path.encode(), len(names), [*headers.values()], names))
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        raw_log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
        _checked(nvrtc.nvrtcGetProgramLog(program, raw_log))
        log = raw_log.decode(errors="replace").rstrip("\0")
        if failed:
            raise RuntimeError(f"NVRTC {version()} could not compile {source.path} for {architecture}:\n{log}")
        cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return Binary(bytes(cubin), log)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
