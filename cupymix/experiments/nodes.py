"""YAML as a tree of nodes that remember their lines. Nothing in a file is ever constructed or run."""

import difflib
import math
import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

MAX_FILE_BYTES, MAX_EXPANDED_BYTES = 256 * 1024, 2**20
MAX_NESTING = 16

_PLAIN_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|timestamp|seq|map|merge|value)")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class ConfigError(ValueError):
    """A mistake in an experiment file."""


@dataclass(frozen=True)
class Node:
    path: Path
    raw: yaml.Node

    def fail(self, message: str) -> NoReturn:
        raise ConfigError(f"{self.path}, line {self.raw.start_mark.line + 1}: {message}")

    def _child(self, raw: yaml.Node) -> "Node":
        child = Node(self.path, raw)
        if not _PLAIN_TAG.fullmatch(raw.tag):
            child.fail(f"the tag {raw.tag} is not allowed; write a plain value")
        return child

    @property
    def is_list(self) -> bool:
        return isinstance(self.raw, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.raw, yaml.MappingNode)

    @property
    def is_null(self) -> bool:
        return self.raw.tag.endswith(":null")

    def items(self, what: str) -> list["Node"]:
        if not self.is_list or not self.raw.value:
            self.fail(f"{what} must be a list with at least one entry")
        return [self._child(item) for item in self.raw.value]

    def mapping(self, what: str, keys: Collection[str] | None = None) -> dict[str, "Node"]:
        if not self.is_mapping:
            self.fail(f"{what} must be a mapping of keys to values")
        found: dict[str, Node] = {}
        for raw_key, raw_value in self.raw.value:
            node = self._child(raw_key)
            key = node.text("a key") if keys is None else node.choice(f"key in {what}", keys)
            if key in found:
                node.fail(f"the key {key!r} is given twice; keep one")
            found[key] = self._child(raw_value)
        return found

    def text(self, what: str) -> str:
        """As written, so that a label such as 007 or no stays text."""
        if not isinstance(self.raw, yaml.ScalarNode) or not self.raw.value:
            self.fail(f"{what} needs a single value")
        return str(self.raw.value)

    def choice(self, what: str, choices: Collection[str]) -> str:
        text = self.text(what)
        if text not in choices:
            nearest = difflib.get_close_matches(unicodedata.normalize("NFKC", text).lower(), choices, 1, 0)
            self.fail(f"unknown {what}: {text!r}; the nearest is {nearest[0]!r} (valid: {', '.join(choices)})")
        return text

    def number(self, what: str) -> float:
        """Also 1e-5, which YAML 1.1 reads as text."""
        text = self.text(what)
        try:
            if math.isfinite(number := float(text)):
                return number
        except ValueError:
            pass
        self.fail(f"{what} must be a finite number, not {text!r}")

    def whole(self, what: str, least: int, most: int) -> int:
        number = self.number(what)
        if not number.is_integer() or not least <= number <= most:
            self.fail(f"{what} must be a whole number from {least} to {most}, not {self.text(what)}")
        return int(number)

    def boolean(self, what: str) -> bool:
        text = self.text(what)
        if text.lower() not in _BOOLEANS:
            self.fail(f"{what} must be true or false, not {text!r}")
        return _BOOLEANS[text.lower()]


Parser = Callable[[Node, str], Any]


def one_of(*choices: str) -> Parser:
    return lambda node, what: node.choice(what, choices)


def whole_number(least: int, most: int = 2**31 - 1) -> Parser:
    return lambda node, what: node.whole(what, least, most)


def or_null(parser: Parser) -> Parser:
    return lambda node, what: None if node.is_null else parser(node, what)


def read_documents(path: Path) -> list[Node]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_FILE_BYTES // 1024} KiB; split it, or sweep with lists")
    try:
        _check_expansion(path, content)
        composed = list(yaml.compose_all(content, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not YAML text; save it as UTF-8") from error
    documents = [node for raw in composed if not (node := Node(path, raw)._child(raw)).is_null]
    if not documents:
        raise ConfigError(f"{path} is empty; configs/quickstart.yaml is an example")
    return documents


def _check_expansion(path: Path, content: bytes) -> None:
    """An alias counts as all that it stands for: one for each value, and one for each letter."""
    size, opened = 0, list[tuple[str | None, int]]()
    anchored: dict[str | None, float] = {}
    for event in yaml.parse(content, yaml.SafeLoader):
        where = f"{path}, line {event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.ScalarEvent):
            anchored[event.anchor] = 1 + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            anchored[event.anchor], size = math.inf, size + 1  # An alias inside its own anchor has no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            anchored[anchor] = size - start
        if isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
            size += int(min(anchored.get(event.anchor, 0), MAX_EXPANDED_BYTES + 1))
        if len(opened) > MAX_NESTING:
            raise ConfigError(f"{where}: nested more than {MAX_NESTING} deep")
        if size > MAX_EXPANDED_BYTES:
            raise ConfigError(
                f"{where}: with its aliases written out, the file is over 1 MiB; sweep with lists instead"
            )
