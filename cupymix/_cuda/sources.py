"""CUDA sources, and the settings that turn one into a binary."""

import functools
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

FLAG_SETS = {
    "strict": ("--ftz=false", "--fmad=false", "--prec-div=true", "--prec-sqrt=true"),
    "fast": ("--use_fast_math",),
}

_INCLUDE = re.compile(rb'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


@functools.cache
def kernel_root() -> Path:
    """The `kernels` folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "kernels" if (package / "kernels").is_dir() else package.parent / "kernels"


@dataclass(frozen=True)
class Source:
    """A file under `kernels/`, with its flag set and compile-time constants."""

    path: str
    flag_set: str
    constants: tuple[tuple[str, int | str], ...]

    @classmethod
    def of(cls, path: str, flag_set: str = "strict", **constants: int | str) -> "Source":
        return cls(path, flag_set, tuple(sorted(constants.items())))

    def options(self, architecture: str) -> list[str]:
        defines = (f"-D{name}={value if isinstance(value, str) else int(value)}" for name, value in self.constants)
        return [f"-arch={architecture}", "--std=c++17", "-default-device", *FLAG_SETS[self.flag_set], *defines]

    def files(self) -> dict[str, bytes]:
        """The file and every header that it can reach, by their names under `kernels/`."""
        found: dict[str, bytes] = {}
        pending = [self.path]
        while pending:
            name = pending.pop()
            if name not in found:
                found[name] = (kernel_root() / name).read_bytes()
                pending += (header.decode() for header in _INCLUDE.findall(found[name]))
        return found

    def fingerprint(self, architecture: str, compiler_version: str) -> str:
        """A hash of everything that shapes the binary."""
        inputs = (self.path, sorted(self.files().items()), self.options(architecture), compiler_version)
        return hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]
