"""The ways to compute: on the host, and by each of a GPU's routes and loops."""

import contextlib
from dataclasses import dataclass

import numpy as np

import cupymix
from cupymix._pairs.switches import switched


@dataclass(frozen=True)
class Engine:
    """One way to compute: takes and returns NumPy arrays, and keeps their strides on the GPU."""

    gpu: bool
    route: str | None = None
    loop: str | None = None

    def __str__(self):
        return "-".join(filter(None, ("gpu" if self.gpu else "cpu", self.route, self.loop)))

    @contextlib.contextmanager
    def active(self, repair_all=False):
        with switched(self.route, self.loop, repair_all), cupymix.use_device("cuda" if self.gpu else "cpu"):
            yield

    def put(self, array):
        if not self.gpu or array is None:
            return array
        import cupy

        array = owner = np.asarray(array)
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        memory = cupy.asarray(owner.ravel("K").view(np.uint8))
        start = array.ctypes.data - owner.ctypes.data if array.size else 0
        return cupy.ndarray(array.shape, array.dtype, memory.data + start, array.strides)

    def get(self, array):
        return array.get() if self.gpu else array

    def poisoned(self, shape, dtype):
        """An output in which an entry that is never written shows."""
        return self.put(np.full(shape, -7, dtype))

    def info(self, x, y=None, metric="euclidean", *, repair_all=False, **options):
        wide = any(not np.can_cast(part.dtype, np.float32) for part in (x, y) if part is not None)
        other = x if y is None else y
        shape = (*np.broadcast_shapes(x.shape[:-2], other.shape[:-2]), x.shape[-2], other.shape[-2])
        out = self.poisoned(shape, options.get("dtype") or ("f8" if wide else "f4"))
        with self.active(repair_all):
            info = cupymix.cdist(self.put(x), self.put(y), metric, out=out, return_info=True, **options)
        return cupymix.CdistResult(**{**vars(info), "distances": self.get(info.distances)})

    def cdist(self, *arguments, **options):
        return self.info(*arguments, **options).distances

    def search(self, function, x, y=None, **options):
        with self.active():
            return [self.get(array) for array in function(self.put(x), self.put(y), **options)]

    def pdist(self, x, metric="euclidean", **options):
        dtype = options.get("dtype") or ("f4" if np.can_cast(x.dtype, np.float32) else "f8")
        out = self.poisoned(len(x) * (len(x) - 1) // 2, dtype)
        with self.active():
            return self.get(cupymix.pdist(self.put(x), metric, out=out, **options))


SWEEPS = [Engine(True, "sweep"), Engine(True, "sweep", "sm80")]
