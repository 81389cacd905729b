"""The points of a case: a bundled sample, a generator or a file."""

import functools
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cupymix._arrays.results import empty_on_host
from cupymix._io.choice import Choice, Names, chosen_columns, columns_note
from cupymix._io.columns import Column, Options
from cupymix._io.features import Features, mean_and_deviation
from cupymix._io.tables import read_table
from cupymix._io.text import printable
from cupymix.experiments.entry import Entry, Skipped
from cupymix.experiments.nodes import Node, Parser, one_of, whole_number

Array = NDArray[Any]
Draw = Callable[[int | None], Array]  # so many rows, or all there are

_PATCH_SIDE, _SURFACE_DIMENSIONS = 6, 6


class Points(NamedTuple):
    x: Any
    y: Any  # None for X against itself


@dataclass(frozen=True)
class Source:
    open: Callable[[Entry, np.random.Generator], Draw] | None  # None for cases that are not points
    options: Mapping[str, Parser]
    required: tuple[str, ...] = ()
    dtype: str | None = None  # None keeps the data's own
    y: str = "self"


def _shift(node: Node, what: str) -> float | tuple[float, ...]:
    return tuple(item.number(what) for item in node.items(what)) if node.is_list else node.number(what)


def _names(node: Node, what: str) -> tuple[str, ...]:
    return tuple(item.text(what) for item in (node.items(what) if node.is_list else [node]))


_COMMON: dict[str, Parser] = {
    "rows": whole_number(1),
    "y_rows": whole_number(1),
    "y": one_of("self", "copy", "separate"),
    "dtype": one_of("uint8", "int32", "float16", "float32", "float64"),
    "shift": _shift,
    "stray": Node.number,
    "repeated": Node.number,
    "standardize": Node.boolean,
}


def _in_order(table: Array) -> Draw:
    """Each draw takes the rows after the last one's."""
    taken = 0

    def draw(rows: int | None) -> Array:
        nonlocal taken
        first, taken = taken, len(table) if rows is None else taken + rows
        if taken > len(table) or first == taken:
            raise Skipped(f"the data has only {len(table)} rows; lower rows or y_rows")
        return np.array(table[first:taken])

    return draw


def _sample(entry: Entry, _: np.random.Generator) -> Draw:
    from sklearn import datasets

    return _in_order(getattr(datasets, f"load_{entry.name}")().data)


def _photo(_: Entry, rng: np.random.Generator) -> Draw:
    from sklearn.datasets import load_sample_image

    return _in_order(rng.permutation(load_sample_image("china.jpg").reshape(-1, 3)))


class Stored(NamedTuple):
    points: Array
    target: Column | None
    notes: list[str]


def way_of_reading(entry: Entry) -> tuple[Path | None, Options, Choice]:
    given = ({key: entry.settings[key] for key in kind._fields if key in entry.settings} for kind in (Options, Choice))
    return entry.file, Options(**next(given)), Choice(**next(given))


def read_file(entry: Entry, usual_target: str | None = None) -> Stored:
    """`usual_target` names an array of a .npz file, for an entry that names no target."""
    path, options, choice = way_of_reading(entry)
    assert path
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise ValueError(f"{path} is not a plain file, and an experiment reads its data more than once; save it first")
    table = read_table(path.absolute() if str(path) == "-" else path, options, [choice.target or usual_target or ""])
    columns, left_out = chosen_columns(table, choice)
    notes = [*table.notes, columns_note(table, columns, left_out)]
    target = Names(table).get(choice.target or (usual_target if table.matrix is not None else None))
    return Stored(Features.of(table, columns).unscaled(table, columns), target, notes)


def _tiled(table: Array, rng: np.random.Generator, rows: int | None) -> Array:
    """Copies side by side along the first two features, shuffled."""
    tile, copies = table - table.min(axis=0), np.arange(-(-(rows or len(table)) // len(table)))
    places = np.zeros((len(copies), 1, max(tile.shape[1], 2)))
    places[:, 0, 1], places[:, 0, 0] = np.divmod(
        copies, math.ceil(math.sqrt(len(copies))) if tile.shape[1] > 1 else len(copies)
    )
    return rng.permutation(np.concatenate(tile + places[..., : tile.shape[1]] * tile.max(axis=0))[:rows])


def _jittered(table: Array, rng: np.random.Generator, rows: int | None) -> Array:
    """Rows drawn again and again, with each value moved by about 1%."""
    return np.asarray((1 + 0.01 * _noise(table.shape[1], rng, rows := rows or len(table))) * rng.choice(table, rows))


def _blended(table: Array, rng: np.random.Generator, rows: int | None) -> Array:
    """Sums of three rows with random weights, at unit length."""
    count = rows or len(table)
    sums = sum(rng.choice(table, count) * rng.random((count, 1), np.float32) for _ in range(3))
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


_GROWERS = {"tile": _tiled, "jitter": _jittered, "blend": _blended}


def _patches(pixels: Array, width: int, rng: np.random.Generator) -> Array:
    """All the square patches of an image's eight turns and flips, shuffled, with its brightest value as 1."""
    if len(pixels) % width or min(width, len(pixels) // width) < _PATCH_SIDE:
        raise Skipped(f"{len(pixels)} pixels make no image that is {width} wide and holds a patch")
    image = pixels.reshape(-1, width, pixels.shape[1]) / np.float32(pixels.max() or 1)
    views = (np.rot90(side, turns) for side in (image, image[::-1]) for turns in range(4))
    windows = (np.lib.stride_tricks.sliding_window_view(view, (_PATCH_SIDE,) * 2, axis=(0, 1)) for view in views)
    return rng.permutation(np.concatenate([each.reshape(-1, each[0, 0].size) for each in windows]))


def _file(entry: Entry, rng: np.random.Generator) -> Draw:
    assert entry.file
    if not entry.file.exists():
        raise Skipped(f"{entry.file} does not exist")
    table, grower = read_file(entry).points, _GROWERS.get(entry.settings.get("grow", ""))
    if "patches" in entry.settings:
        table = _patches(table, entry.settings["patches"], rng)
    return functools.partial(grower, table, rng) if grower else _in_order(table)


def _noise(features: int, rng: np.random.Generator, rows: int | None) -> Array:
    return np.asarray(rng.standard_normal(out=empty_on_host((rows or 0, features), np.dtype(np.float64))))


def _gaussian(entry: Entry, rng: np.random.Generator) -> Draw:
    return functools.partial(_noise, entry.settings["features"], rng)


def _uniform(entry: Entry, rng: np.random.Generator) -> Draw:
    return lambda rows: rng.random(out=empty_on_host((rows or 0, entry.settings["features"]), np.dtype(np.float64)))


def _blobs(entry: Entry, rng: np.random.Generator) -> Draw:
    features, count = entry.settings["features"], entry.settings.get("centers", 10)
    spread = entry.settings.get("spread", 10)
    centres = 2 * spread * rng.random(out=empty_on_host((count, features), np.dtype(np.float64))) - spread
    return lambda rows: _noise(features, rng, rows) + centres[rng.integers(count, size=rows)]


def _surface(entry: Entry, rng: np.random.Generator) -> Draw:
    waves = 2 * _noise(features := entry.settings["features"], rng, _SURFACE_DIMENSIONS)

    def draw(rows: int | None) -> Array:
        phases = empty_on_host((rows or 0, features), np.dtype(np.float64))
        return np.asarray(np.sin(np.matmul(rng.random((len(phases), len(waves))), waves, out=phases), out=phases))

    return draw


_GENERATED = {**_COMMON, "features": whole_number(1)}
SOURCES = {
    **dict.fromkeys(("breast_cancer", "diabetes", "digits", "iris", "wine"), Source(_sample, _COMMON)),
    "gaussian": Source(_gaussian, _GENERATED, ("rows", "features"), "float32", "separate"),
    "uniform": Source(_uniform, _GENERATED, ("rows", "features"), "float32"),
    "blobs": Source(
        _blobs,
        {**_GENERATED, "centers": whole_number(1), "spread": Node.number},
        ("rows", "features"),
        "float32",
        "copy",
    ),
    "photo": Source(_photo, _COMMON),
    "surface": Source(_surface, _GENERATED, ("rows", "features"), "float32"),
}
FILE_OPTIONS: dict[str, Parser] = {
    "optional": Node.boolean,
    **dict.fromkeys(("columns", "include", "exclude"), _names),
    "delimiter": one_of(",", ";", "|", "\t", " ", "whitespace"),
    "decimal": one_of(".", ","),
    "header": Node.boolean,
    "quotes": Node.boolean,
    "encoding": Node.text,
    "sheet": Node.text,
}
FILE = Source(_file, {**_COMMON, **FILE_OPTIONS, "grow": one_of(*_GROWERS), "patches": whole_number(1)})


def check_file(entry: Entry) -> None:
    """And says which of its columns are used."""
    for text in read_file(entry).notes:
        print(f"cupymix: {printable(text)}", file=sys.stderr)


def _shifted_and_cast(points: Array, shift: Any, dtype: Any) -> Array:
    if np.size(shift) not in (1, points.shape[1]):
        raise Skipped(f"shift has {np.size(shift)} values, but the data has {points.shape[1]} features")
    with np.errstate(all="ignore"):
        shifted = points + np.float64(shift) if np.any(shift) else points
        cast = shifted.astype(dtype, copy=False)
    if not (np.isfinite(cast) if cast.dtype.kind == "f" else cast == shifted).all():
        raise Skipped(f"{cast.dtype} cannot hold the data; choose another dtype")
    return cast


def make_points(entry: Entry, seed: int) -> Points:
    source, settings = FILE if entry.file else SOURCES[entry.name], entry.settings
    pairing = settings.get("y", "separate" if "y_rows" in settings else source.y)
    if pairing != "separate" and "y_rows" in settings:
        raise Skipped("y_rows needs y: separate")
    assert source.open
    draw = source.open(entry, np.random.default_rng(seed))

    def points(rows: int | None) -> Array:
        drawn = draw(rows)
        drawn[: round(max(settings.get("repeated", 0), 0) * len(drawn))] = drawn[-1]
        if settings.get("standardize"):
            mean, deviation = mean_and_deviation(drawn)
            drawn = (drawn - mean) / np.where(deviation > 0, deviation, 1)
        if "stray" in settings:
            drawn = drawn.astype(np.result_type(drawn, np.float32), copy=False)
            drawn[len(drawn) // 2] = settings["stray"]
        dtype = settings.get("dtype") or source.dtype or drawn.dtype.newbyteorder("=")
        return _shifted_and_cast(drawn, settings.get("shift", 0), dtype)

    x = points(settings.get("rows"))
    if pairing == "separate":
        return Points(x, points(settings.get("y_rows", len(x))))
    return Points(x, x.copy() if pairing == "copy" else None)
