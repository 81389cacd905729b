"""One case or one method of an experiment, after its sweeps are expanded."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cupymix.experiments.nodes import Node


class Skipped(Exception):
    """A row that cannot be run here, with the reason."""


def show(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(show, value[:3]))}{', ...' * (len(value) > 3)}]"
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    return f"{value:.10g}" if isinstance(value, float) else str(value)


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    label: str | None
    settings: dict[str, Any]
    swept: tuple[str, ...]
    file: Path | None = None
    file_node: Node | None = None  # for errors

    def with_file(self, path: Path, node: Node) -> "Entry":
        return replace(self, name=path.name, file=path, file_node=node)

    @property
    def size(self) -> int:
        """The values in its lists, and the letters in its texts."""
        parts = (self.name, self.label, str(self.file), *self.settings.values())
        return sum(len(part) for part in parts if isinstance(part, str | tuple))

    def title(self, without: str | None = None) -> str:
        """A label stands for all the settings that are not swept."""
        keys = self.swept if self.label else self.settings
        return " ".join([self.label or self.name, *(f"{k}={show(self.settings[k])}" for k in keys if k != without)])
