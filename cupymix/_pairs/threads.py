"""Sharing out blocks of the CPU's work. BLAS would spread only the products, and leave all else to one core."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Block = TypeVar("Block")

# BLAS has one setting for the process, and two callers could not both put it back.
_changing_blas = threading.Lock()


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """The threads to use: as many as the user lets BLAS have."""
    return min((int(library["num_threads"]) for library in _blas().info()), default=1)


def for_each_block(work: Callable[[Block], None], blocks: Sequence[Block], *, most_threads: float = math.inf) -> None:
    """Calls `work` on each block from several threads, with floating-point warnings silenced.

    With `most_threads` of 1 or less, it takes them one at a time, in order.
    """

    def quietly(block: Block) -> None:
        with np.errstate(all="ignore"):
            work(block)

    threads = int(min(thread_count(), len(blocks), most_threads)) if min(len(blocks), most_threads) > 1 else 1
    if threads == 1 or not _changing_blas.acquire(blocking=False):
        for block in blocks:
            quietly(block)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        with _blas().limit(limits=1):
            list(pool.map(quietly, blocks))
    finally:
        pool.shutdown(cancel_futures=True)
        _changing_blas.release()
