"""A choice among the paper's methods, and the valid options."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cupymix._arrays.host_data import checked_number
from cupymix._cuda.sources import Source

LIST_OPTIONS = {"precision": ("fp16", "bf16", "fp32"), "correction": ("fp32", "fp64", "same")}
MASK_OPTIONS = {
    "precision": ("fp16", "bf16"),
    "correction": ("fp32", "fp64"),
    "storage": ("low", "fp32"),
    "test": ("original", "extended"),
    "backend": ("cublas", "sequential"),
}
DIRECT_OPTIONS = {"precision": ("fp32", "fp64")}

_OPTIONS: dict[str, Mapping[str, tuple[str, ...]]] = {
    "list": LIST_OPTIONS,
    "mask": MASK_OPTIONS,
    "direct": DIRECT_OPTIONS,
}
_C_TYPES = {"fp32": "float", "fp64": "double"}

UNTESTED = 0.0  # in place of rho: every finite estimate is accepted


class Method(NamedTuple):
    path: str  # "list", "mask" or "direct"
    precision: str
    correction: str = "fp64"
    storage: str = "low"
    test: str = "original"
    backend: str = "cublas"
    rho: float = 5.0
    root: bool = False

    @classmethod
    def checked(cls, path: str, *, rho: Any = 5.0, root: bool = False, **options: Any) -> "Method":
        for name, value in options.items():
            if not isinstance(value, str) or value not in _OPTIONS[path][name]:
                raise ValueError(f"{name} must be one of {', '.join(_OPTIONS[path][name])}, not {value!r}")
        if not 1 < checked_number(rho, "rho") <= 1e6:
            raise ValueError(f"rho must be above 1 and at most 1e6, not {rho}")
        return cls(path, rho=float(rho), root=root, **options)

    @property
    def stored(self) -> str:
        """The format of norms and inner products."""
        return self.precision if self.storage == "low" else "fp32"

    @property
    def model(self) -> str:
        """What an accepted entry's accuracy rests on."""
        if self.test == "original":
            return "original_empirical_test"
        return "sequential_fma_model" if self.backend == "sequential" else "conditional_library_model"

    def source(self) -> Source:
        if self.path == "direct":
            return Source.of("paper/direct.cu", "strict", REAL=_C_TYPES[self.precision])
        low = self.precision.capitalize()
        same = self.correction == "same"
        return Source.of(
            "paper/methods.cu",
            "strict" if self.path == "mask" else "fast",
            LOW=low,
            STORED=self.stored.capitalize(),
            CORRECTION=f"LowDifferences<{low}>" if same else f"FusedDifferences<{_C_TYPES[self.correction]}>",
            MASK_PATH=self.path == "mask",
        )
