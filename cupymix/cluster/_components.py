"""Connected components of a graph whose edges come a few at a time, on the host or a GPU."""

from ctypes import Structure, c_int64
from typing import Any

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from cupymix._arrays.library import module_of
from cupymix._cuda.arguments import Pointer, ceil_div, fields
from cupymix._cuda.kernel import load_kernel
from cupymix._cuda.launches import Launch
from cupymix._cuda.sources import Source

COMPONENTS_SOURCE = Source.of("cluster/components.cu")

_THREADS = 256  # as in the kernels


class Uniting(Structure):
    _fields_ = fields(Pointer, "parents members rows lists roots") + fields(c_int64, "points edges length")


class Components:
    """The components among the points that are true in `members`. `roots` has each one's least fellow member."""

    def __init__(self, members: Any) -> None:
        self._xp, self._members = module_of(members), members
        self.roots = self._xp.arange(len(members))
        self._parents = None if self._xp is np else self.roots.astype(np.uint32)

    def unite(self, rows: Any, lists: Any) -> None:
        """Joins each of those points to the points in its row of `lists`, in which -1 is a blank."""
        if self._parents is None:
            self._unite_on_host(rows, lists)
            return
        rows, lists, count = self._xp.ascontiguousarray(rows), self._xp.ascontiguousarray(lists), len(self.roots)
        self.roots = self._xp.empty(count, np.int64)
        addresses = (array.data.ptr for array in (self._parents, self._members, rows, lists, self.roots))
        job = Uniting(*addresses, points=count, edges=lists.size, length=lists.shape[1])
        for name, threads in ("unite", lists.size), ("find_roots", count):
            kernel = load_kernel(COMPONENTS_SOURCE, name, self.roots.device.id)
            Launch(kernel, (ceil_div(threads, _THREADS),), _THREADS, (job,)).queue()

    def _unite_on_host(self, rows: Any, lists: Any) -> None:
        counts = (lists >= 0) & self._members[rows, None] & self._members[lists]
        ends, size = (self.roots[rows.repeat(counts.sum(axis=1))], self.roots[lists[counts]]), len(self.roots)
        numbers = connected_components(coo_matrix((np.ones(len(ends[0]), bool), ends), (size, size)), directed=False)[1]
        self.roots = np.unique(numbers, return_index=True)[1][numbers[self.roots]]
