"""Kernels with a fault put in, to show that a test can fail."""

import contextlib
from unittest import mock

from cupymix._cuda import kernel
from cupymix._cuda.sources import Source
from cupymix.distances import _cuda as distances
from tests.support.searches import forget_plans


def _forget_kernels():
    kernel.load_kernel.cache_clear()
    distances._pipeline.cache_clear()
    forget_plans()


@contextlib.contextmanager
def altered(path, old, new):
    """Replaces some text in a kernel file, for the launches in a `with` block."""
    files = Source.files

    def with_fault(source):
        found = files(source)
        if path in found:
            if found[path].count(old.encode()) != 1:  # An AssertionError would pass for the fault's own.
                raise LookupError(f"{path} does not have {old!r} once")
            found[path] = found[path].replace(old.encode(), new.encode())
        return found

    _forget_kernels()
    try:
        with mock.patch.object(Source, "files", with_fault):
            yield
    finally:
        _forget_kernels()
