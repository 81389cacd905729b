"""The facts about a GPU that plans depend on."""

import functools
from dataclasses import dataclass

from cupymix._cuda import compiler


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
    def has_fast_float64(self) -> bool:
        """Whether float64 products run about as fast as float32's, as on an A100, H100 or B200; and not at 1/64."""
        return self.capability in (80, 90, 100)

    @functools.cached_property
    def architecture(self) -> str:
        """The newest that NVRTC knows and the card runs. A cubin runs on the later minor versions of its own major."""
        major = self.capability // 10
        if not (runs := [each for each in compiler.known_capabilities() if 10 * major <= each <= self.capability]):
            raise RuntimeError(
                f"NVRTC {compiler.version()} cannot compile for {self.name}, of compute capability "
                f"{self.capability / 10}; install a newer one: in cupymix's folder run pip install --upgrade "
                '--upgrade-strategy eager ".[cuda13]"'
            )
        return "sm_90a" if self.is_hopper else f"sm_{max(runs)}"


@functools.cache
def card_of(device: int) -> Card:
    import cupy

    facts = cupy.cuda.runtime.getDeviceProperties(device)
    capability = 10 * facts["major"] + facts["minor"]
    return Card(facts["name"].decode(), capability, facts["multiProcessorCount"], facts["sharedMemPerMultiprocessor"])
