"""All the launches of a call, packed for arrays of one set of forms, at any addresses."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from cupymix._cuda.launches import LaunchSequence
from cupymix._cuda.streams import HostFlag


class PackedCall(NamedTuple):
    launches: LaunchSequence  # Its bases are the scratch memory, the zeros in that, a `HostFlag`, and the arrays.
    scratch_bytes: int
    zeroed_bytes: int  # at the end of the scratch memory
    after_inspection: int  # launches that follow the last to inspect values
    device: int

    def run(self, scratch: int, addresses: Sequence[int], stream: Any, checks: bool) -> bool:
        """Queues the launches on the current stream, and returns whether a value was refused.

        A check waits only for the kernels that inspect values. The rest are queued behind them first, and stand down
        by themselves if it fails.
        """
        zeros = scratch + self.scratch_bytes - self.zeroed_bytes
        if self.zeroed_bytes:
            sys.modules["cupy"].cuda.runtime.memsetAsync(zeros, 0, self.zeroed_bytes, stream.ptr)
        if not checks:
            self.launches.queue((scratch, zeros, 0, *addresses))
            return False
        flag = HostFlag.cleared(self.device)
        before = -self.after_inspection, flag.writers_are_queued
        self.launches.queue((scratch, zeros, flag.address, *addresses), before)
        if not self.after_inspection:
            flag.writers_are_queued()
        return flag.wait(self.device)
