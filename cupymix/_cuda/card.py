"""The facts about a GPU that plans depend on."""

import functools
from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    name: str
    capability: int  # 90 for compute capability 9.0
    multiprocessors: int
    shared_bytes: int  # of one multiprocessor

    @property
    def is_hopper(self) -> bool:
        return self.capability == 90

    @property
    def architecture(self) -> str:
        return "sm_90a" if self.is_hopper else f"sm_{self.capability}"


@functools.cache
def card_of(device: int) -> Card:
    import cupy

    facts = cupy.cuda.runtime.getDeviceProperties(device)
    capability = 10 * facts["major"] + facts["minor"]
    return Card(facts["name"].decode(), capability, facts["multiProcessorCount"], facts["sharedMemPerMultiprocessor"])
