"""As much of CuPy as staging needs, with streams that do their work at the worst moment.

A stream runs only when something waits for it or, if it is eager, as soon as it may. So a missing wait, which a real
GPU would seldom show, always gives wrong data under one of the two.
"""

import ctypes
from types import SimpleNamespace

import numpy as np


class Event:
    def __init__(self, **_):
        self.place = None

    def record(self, stream):
        self.place = stream, len(stream.work)

    def synchronize(self):
        if self.place:
            self.place[0].run_to(self.place[1])


class Stream:
    def __init__(self, eager):
        self.eager, self.work, self.done, self.ptr = eager, [], 0, self

    def queue(self, action):
        self.work.append(action)
        if self.eager:
            self.synchronize()

    def run_to(self, count):
        while self.done < count:
            self.done += 1
            self.work[self.done - 1]()

    def record(self):
        (event := Event()).record(self)
        return event

    def wait_event(self, event):
        (as_it_is_now := Event()).place = event.place
        self.queue(as_it_is_now.synchronize)

    def synchronize(self):
        self.run_to(len(self.work))


class DeviceArray(np.ndarray):
    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)


def lazy_cupy(eager_kernels, eager_copies):
    current = Stream(eager_kernels)
    runtime = SimpleNamespace(
        memcpyHostToDevice=1,
        memcpyDeviceToHost=2,
        memcpyAsync=lambda to, source, size, _, stream: stream.queue(lambda: ctypes.memmove(to, source, size)),
    )
    cuda = SimpleNamespace(
        runtime=runtime,
        Event=Event,
        Stream=lambda **_: Stream(eager_copies),
        get_current_stream=lambda: current,
        alloc_pinned_memory=bytearray,
    )
    return SimpleNamespace(cuda=cuda, empty=lambda size, dtype: np.zeros(size, dtype).view(DeviceArray))
