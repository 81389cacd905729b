"""Times the import and the first `cdist` call in new processes, and finds the call's scratch memory. It needs a GPU."""

import os
import subprocess
import sys
import tempfile

_FIRST_CALL = """
import time
start = time.perf_counter()
import cupymix
imported = time.perf_counter() - start

import cupy
X, Y = cupy.random.standard_normal((2, 16384, 128), dtype="float32")
cupy.cuda.Device().synchronize()
start = time.perf_counter()
D = cupymix.cdist(X, Y)
cupy.cuda.Device().synchronize()
called = time.perf_counter() - start

with cupy.cuda.using_allocator((pool := cupy.cuda.MemoryPool()).malloc):
    cupymix.cdist(X, Y, out=D)
print(f"import {1e3 * imported:.1f} ms, first call {called:.2f} s, scratch {pool.total_bytes() / 1e6:.0f} MB")
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        # NVRTC has a cache of its own, which would hide most of the compiling.
        variables = {**os.environ, "CUPYMIX_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        for state in "compiling", "from the disk cache":
            print(f"{state}: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", _FIRST_CALL], env=variables, check=True)


if __name__ == "__main__":
    main()
