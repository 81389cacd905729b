"""A stand-in for CuPy and a card, which records what the host asks of them and runs no kernel.

Its memory is the host's, and starts as zeros. CuPy's own array operations are done by NumPy. So the host code runs from
end to end, as if every kernel had found nothing wrong and written zeros.
"""

import collections
import contextlib
import ctypes
import functools
import re
import sys
import threading
import weakref
from types import SimpleNamespace
from unittest import mock

import numpy as np

from cupymix._cuda import compiler, driver, holds, kernel, streams
from cupymix._pairs import self_test
from tests.support.cards import HOPPER

_MOST_ARGUMENT_BYTES = 4096


class Record:
    """Each event is a kind and a detail: a "launch" or a "cupy" operation by name, "allocate" in bytes, or a "wait"."""

    def __init__(self):
        self.events, self.used_bytes, self.peak_bytes = [], 0, 0
        self.freed = []  # The blocks are kept, so that no address is used twice.

    def of(self, kind):
        return [detail for its_kind, detail in self.events if its_kind == kind]

    def clear(self):
        self.events.clear()
        self.peak_bytes = self.used_bytes

    def allocate(self, size):
        block = np.zeros(size + 512, np.uint8)
        block = block[-block.ctypes.data % 256 :][:size]
        self.events.append(("allocate", size))
        self.used_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        weakref.finalize(pointer := _Pointer(block.ctypes.data, block), self._free, block)
        return pointer

    def _free(self, block):
        self.used_bytes -= block.size
        self.freed.append((block.ctypes.data, block.size, block))

    def launch(self, name, grid, block, arguments, shared_bytes):
        packed = [argument.tobytes() for argument in arguments]
        assert all(0 < blocks < most for blocks, most in zip(grid, (2**31, 2**16, 2**16), strict=False)), (name, grid)
        assert block[0] in range(32, 1025, 32), (name, block)
        assert sum(map(len, packed)) <= _MOST_ARGUMENT_BYTES, name
        assert shared_bytes < HOPPER.shared_bytes, name
        words = np.concatenate([np.frombuffer(each, np.uint64, len(each) // 8) for each in packed])[:, None]
        starts, sizes = np.array([each[:2] for each in self.freed], np.uint64).reshape(-1, 2).T
        assert not (words - starts < sizes).any(), f"{name} is given memory that has been freed"
        self.events.append(("launch", name))


class _Pointer:
    device_id = 0

    def __init__(self, ptr, block):
        self.ptr, self.block = ptr, block

    def __add__(self, offset):
        return _Pointer(self.ptr + offset, self.block)

    def memset_async(self, value, size):
        ctypes.memset(self.ptr, value, size)


record = Record()
_state = threading.local()


def _alloc(size):
    return _allocator()(size)


def _allocator():
    return getattr(_state, "allocator", None) or record.allocate


def _plain(value):
    """With NumPy's arrays in place of the stand-in's."""
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    return value.values if isinstance(value, ndarray) else value


def _on_card(result, sources):
    """A view of one of the sources, or else a copy in new memory."""
    if isinstance(result, list | tuple):
        return tuple(_on_card(each, sources) for each in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for source in sources:
        if isinstance(source, ndarray) and isinstance(result, np.ndarray) and source.holds(result):
            return ndarray.over(result, source.memory)
    copy = ndarray(result.shape, result.dtype, order="F" if np.isfortran(np.asarray(result)) else "C")
    copy.values[...] = result
    return copy


def _operation(function, name):
    def call(*arguments, **options):
        with np.errstate(all="ignore"):
            result = function(*_plain(arguments), **_plain(options))
        before, outs = len(record.events), options.get("out", ())
        result = _on_card(result, [*arguments, *(outs if isinstance(outs, tuple) else [outs])])
        if len(record.events) > before or result is None or "out" in options:
            record.events.append(("cupy", name))
        return result

    return call


def _read(convert):
    def read(self, *arguments):
        record.events.append(("wait", "a copy"))
        return convert(self.values, *arguments)

    return read


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, shape, dtype=float, order="C", strides=None):
        if isinstance(order, _Pointer):  # which CuPy takes in that place, for a view
            self.memory = order.block
            self.values = np.ndarray(shape, dtype, self.memory.block, order.ptr - self.memory.ptr, strides)
            return
        self.memory = _alloc(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self.values = self.memory.block.view(dtype).reshape(shape, order=order)

    @classmethod
    def over(cls, values, memory):
        view = cls.__new__(cls)
        view.values, view.memory = values, memory
        return view

    def holds(self, values):
        return 0 <= values.ctypes.data - self.memory.ptr < max(self.memory.block.size, 1)

    data = property(lambda self: _Pointer(self.values.ctypes.data, self.memory))
    device = property(lambda self: _Device())
    __bool__, __int__, __index__, __float__ = _read(bool), _read(int), _read(int), _read(float)
    tolist, item = _read(np.ndarray.tolist), _read(np.ndarray.item)

    def __len__(self):
        return len(self.values)

    def __array__(self, *_, **__):
        raise TypeError("an array on the card was taken for one on the host")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        assert not any(isinstance(each, np.ndarray) and each.ndim for each in arguments), "it mixes host and card"
        return _operation(getattr(ufunc, method), ufunc.__name__)(*arguments, **options)

    def __getitem__(self, index):
        return _operation(np.ndarray.__getitem__, "index")(self, index)

    def __setitem__(self, index, values):
        _operation(np.ndarray.__setitem__, "assign")(self, index, values)

    def __getattr__(self, name):
        if name.startswith("_") or name == "values":
            raise AttributeError(name)
        if callable(found := getattr(self.values, name)):
            return functools.partial(_operation(getattr(np.ndarray, name), name), self)
        return _on_card(found, [self]) if isinstance(found, np.ndarray) else found

    def get(self, out=None, order="C"):
        record.events.append(("wait", "a copy"))
        if out is None:
            return self.values.copy(order)
        out[...] = self.values
        return out

    def set(self, values):
        self.values[...] = values


class _Device(contextlib.nullcontext):
    id, mem_info = 0, (70 * 2**30, 80 * 2**30)

    def __init__(self, _=0):
        super().__init__(self)


class _Event:
    done = True

    def __init__(self, **_):
        pass

    def record(self, _=None):
        pass

    def synchronize(self):
        record.events.append(("wait", "an event"))


class _Stream:
    done = True

    def __init__(self, non_blocking=False, ptr=None):
        self.is_non_blocking, self.ptr = non_blocking, id(self) if ptr is None else ptr

    def use(self):
        _state.stream = self
        return self

    def __enter__(self):
        vars(_state).setdefault("outer", []).append(_current_stream())
        return self.use()

    def __exit__(self, *_):
        _state.outer.pop().use()

    def is_capturing(self):
        return False

    def record(self):
        return _Event()

    def wait_event(self, _):
        pass

    def synchronize(self):
        record.events.append(("wait", "a stream"))


_NULL_STREAM = _Stream(ptr=0)


def _current_stream():
    return getattr(_state, "stream", _NULL_STREAM)


class _Pinned(bytearray):
    def __init__(self, size, _flags=0):
        super().__init__(size)
        self.ptr = np.frombuffer(self, np.uint8).ctypes.data


def _cubin_path(source, _architecture):
    """The source's text stands for its cubin."""
    return b"".join(source.files().values()).decode()


def _module(path):
    def get_function(name):
        assert re.search(rf"\b{name}[(,]", path), f"there is no kernel {name}"
        return SimpleNamespace(max_dynamic_shared_size_bytes=0, kernel=lambda *launch: record.launch(name, *launch))

    return SimpleNamespace(get_function=get_function)


class _Library:
    """cuBLAS or cuSOLVER. Its settings are not recorded."""

    def __getattr__(self, name):
        is_setting = name.startswith(("get", "set")) or name.endswith("bufferSize")
        return lambda *_: 0 if is_setting else record.events.append(("launch", name))


class _NumPy:
    """The functions of NumPy, or of one of its modules, for the stand-in's arrays."""

    def __init__(self, module, **own):
        vars(self).update(own, _module=module)

    def __getattr__(self, name):
        return _operation(getattr(self._module, name), name)


def _cupy():
    facts = {"name": b"Stand-in", "major": 9, "minor": 0, "multiProcessorCount": HOPPER.multiprocessors}
    runtime = SimpleNamespace(
        **dict.fromkeys(["hostAllocPortable", "hostAllocMapped"], 0),
        **dict.fromkeys(["memcpyHostToDevice", "memcpyDeviceToHost", "memcpyDeviceToDevice"], 0),
        getDevice=lambda: 0,
        setDevice=lambda _: None,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda _: {**facts, "sharedMemPerMultiprocessor": HOPPER.shared_bytes},
        memsetAsync=lambda address, value, size, _: ctypes.memset(address, value, size),
        memcpyAsync=lambda to, source, size, *_: ctypes.memmove(to, source, size),
    )
    memory = SimpleNamespace(
        get_allocator=_allocator,
        _get_thread_local_allocator=lambda: getattr(_state, "allocator", None),
        _set_thread_local_allocator=lambda allocator: setattr(_state, "allocator", allocator),
    )
    cuda = SimpleNamespace(
        **{"runtime": runtime, "memory": memory, "alloc": _alloc, "get_allocator": _allocator},
        **{"Device": _Device, "Event": _Event, "Stream": _Stream, "get_current_stream": _current_stream},
        **{"PinnedMemory": _Pinned, "alloc_pinned_memory": _Pinned},
        device=SimpleNamespace(get_cublas_handle=int, get_cusolver_handle=int),
    )
    pool = SimpleNamespace(free_bytes=int)
    own = {
        "__file__": None,
        "ndarray": ndarray,
        "empty": ndarray,
        "RawModule": _module,
        "get_default_memory_pool": lambda: pool,
    }
    return _NumPy(np, cuda=cuda, linalg=_NumPy(np.linalg), **own)


def _forget_the_card():
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("cupymix.") else ():
            if hasattr(value, "cache_clear") and not isinstance(value, type):
                value.cache_clear()


@contextlib.contextmanager
def recording():
    """Puts the stand-in in CuPy's place, and yields it with its record."""
    libraries = SimpleNamespace(cublas=_Library(), cusolver=_Library())
    modules = {"cupy": _cupy(), "cupy.cublas": libraries, "cupy_backends.cuda.libs": libraries}
    before = {name: sys.modules.get(name) for name in modules}
    with contextlib.ExitStack() as stack:
        for owner, name, stand_in in [
            (driver, "sees_a_gpu", lambda: True),
            (driver, "_call", lambda *_: None),
            (compiler, "known_capabilities", lambda: (80, 90)),
            (kernel, "cubin_path", _cubin_path),
            (kernel, "_compiled", set()),
            (holds, "pending", collections.deque()),
            (streams.HostFlag, "_of_thread", threading.local()),
            (self_test, "multiply_on_card", lambda _, __, x, y: x.astype(float) @ y.astype(float).T),
        ]:
            stack.enter_context(mock.patch.object(owner, name, stand_in))
        _forget_the_card()
        sys.modules.update(modules)
        record.freed.clear()
        try:
            yield modules["cupy"], record
        finally:
            for name, module in before.items():
                sys.modules.pop(name) if module is None else sys.modules.update({name: module})
            _forget_the_card()
