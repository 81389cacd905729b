"""Packed launches give the kernels the right bytes. No GPU is needed, since a stand-in records them."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from cupymix._cuda.launches import Launch, LaunchSequence
from cupymix.indexing import _cuda, _passes, _structs
from cupymix.octree._structs import Features
from tests.support.cards import HOPPER


class Recorder(list):
    def queue(self, grid, threads, arguments):
        self.append((grid, arguments[0].tobytes()))


def test_each_call_fills_in_its_own_addresses_counts_and_grids():
    kernel = Recorder()

    def describe(bases):
        start, rows, stride = bases
        return [Launch(kernel, (grid,), 32, (Features(start + 256 * grid, rows, stride, 48),)) for grid in (1, 2)]

    sequence = LaunchSequence(describe, bases=3)
    sequence.queue((2**47, 5, -64), grids=[None, (9, 3)])
    sequence.queue((512, 2**33, 16), before=(-1, lambda: kernel.append("between")))
    assert kernel == [
        ((1,), bytes(Features(2**47 + 256, 5, -64, 48))),
        ((9, 3), bytes(Features(2**47 + 512, 5, -64, 48))),
        ((1,), bytes(Features(768, 2**33, 16, 48))),
        "between",
        ((2,), bytes(Features(1024, 2**33, 16, 48))),
    ]


def test_another_threads_call_in_the_middle_of_one_changes_nothing():
    kernel = Recorder()
    sequence = LaunchSequence(lambda bases: [Launch(kernel, (1,), 32, (Features(*bases),))] * 2, bases=1)
    other = threading.Thread(target=sequence.queue, args=[(32,)])
    sequence.queue((16,), before=(-1, lambda: (other.start(), other.join())))
    assert [job for _, job in kernel] == [bytes(Features(start)) for start in (16, 32, 32, 16)]


@pytest.mark.parametrize(
    ("operation", "value", "identity"),
    [
        *(("assign", value, None) for value in (np.uint64(2**64 - 1), np.float16(-1), np.complex64(1 - 2j), -1 - 2j)),
        ("sum", np.int64(-2), np.int64(0)),
        ("amax", np.int8(-1), np.int8(-128)),
        ("amax", np.float32(-3), np.float32(-np.inf)),
    ],
    ids=str,
)
def test_a_scatters_scalar_and_identity_keep_every_bit(operation, value, identity, monkeypatch):
    kernel, scalar = Recorder(), np.array(value)
    monkeypatch.setattr(_passes, "load_kernel", lambda *_: kernel)
    monkeypatch.setattr(_passes, "card_of", lambda _: HOPPER)
    monkeypatch.setattr(_cuda, "_sequence", _cuda._sequence.__wrapped__)

    def on_gpu(array):
        form = {name: getattr(array, name) for name in ("shape", "strides", "dtype", "itemsize")}
        return SimpleNamespace(data=SimpleNamespace(ptr=2**40), **form)

    target, index = on_gpu(np.empty(5, scalar.dtype)), on_gpu(np.empty(3, np.int64))
    _cuda.run(_cuda.Call(operation, target, 0, index, None, scalar, include_self=identity is None), 0)
    sent = [bytes(_structs.Operands.from_buffer_copy(job).scalar) for _, job in kernel]
    assert sent == [each.tobytes() * (16 // scalar.itemsize) for each in (identity, scalar) if each is not None]
