"""How a table's columns become points: numbers as they are, categories as indicators, and then any scaling."""

import dataclasses
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray

from cupymix._arrays.frames import column_labels
from cupymix._arrays.placement import to_host
from cupymix._arrays.points import check_values, narrowest_float, take_points
from cupymix._arrays.results import empty_or_mapped
from cupymix._io.choice import Names, loosely
from cupymix._io.columns import Column, Table, listed
from cupymix._io.tables import from_arrow

Array = NDArray[Any]

_BLOCK_VALUES = 2**17  # which stay in cache


def _blocks(rows: int, features: int) -> Iterator[slice]:
    step = max(256, _BLOCK_VALUES // features)
    return (slice(top, top + step) for top in range(0, rows, step))


def mean_and_deviation(points: Array) -> tuple[Array, Array]:
    """Of each column, in float64. Columns are first brought near 1, so that no square overflows or underflows."""
    low, high = points.min(axis=0).astype(np.float64), points.max(axis=0).astype(np.float64)
    unit, blocks = np.ldexp(0.5, np.frexp(np.maximum(-low, high))[1]), list(_blocks(*points.shape))
    mean = sum((points[rows] / unit).sum(axis=0) for rows in blocks) / len(points)
    variance = sum(((points[rows] / unit - mean) ** 2).sum(axis=0) for rows in blocks) / len(points)
    return mean * unit, np.sqrt(variance) * unit * (low < high)


def coded(column: Column) -> tuple[list[str], Array]:
    """The column's distinct texts in order, and each row's place among them. Accents count alike however stored."""
    found = pyarrow.chunked_array([column.text()]).combine_chunks().dictionary_encode()
    texts = [unicodedata.normalize("NFC", text) for text in found.dictionary.to_pylist()]
    levels, places = np.unique(np.array(texts, object), return_inverse=True)
    return levels.tolist(), places[found.indices.to_numpy()]


def check_distinct(column: Column, levels: Sequence[str], option: str) -> None:
    """Texts that differ only as a slip of typing would may be one, or two."""
    first: dict[str, str] = {}
    for level in levels:
        if (other := first.setdefault(loosely(level), level)) != level:
            raise ValueError(
                f"{column.file}, column {column.name!r}: {other!r} and {level!r} may be one value; "
                f"spell them alike, or set {option} to keep them apart"
            )


def _indicators(column: Column, categories: Sequence[str]) -> Array:
    levels, places = coded(column)
    known = {loosely(each): place for place, each in enumerate(categories)}
    found = [categories.index(each) if each in categories else known.get(loosely(each), -1) for each in levels]
    if new := [level for level, place in zip(levels, found, strict=True) if place < 0]:
        message = f"{column.file}, column {column.name!r}: the model has not seen {listed(new)}, which count as none"
        warnings.warn(f"{message} of its categories", stacklevel=2)
    return np.asarray(np.array(found)[places, None] == np.arange(len(categories)))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Features:
    """Called with a data frame, whose columns it finds by name, or with a matrix, it returns the points."""

    names: list[str] | None  # of the columns; None if the file had none
    widths: list[int]  # each one's number of features
    categories: list[list[str] | None]
    mean: Array | None = None
    scale: Array | None = None

    @classmethod
    def of(
        cls, table: Table, columns: Sequence[Column], categories: list[list[str] | None] | None = None
    ) -> "Features":
        categories = categories or [None] * len(columns)
        widths = [
            len(levels) if levels else np.shape(column.cells)[1] if getattr(column.cells, "ndim", 1) > 1 else 1
            for column, levels in zip(columns, categories, strict=True)
        ]
        return cls([column.name for column in columns] if table.has_names else None, widths, categories)

    @classmethod
    def of_estimator(cls, estimator: Any) -> "Features":
        """The inverse of `feature_names`, for one that was fitted on plain numbers."""
        names = getattr(estimator, "feature_names_in_", None)
        count = estimator.n_features_in_
        return cls(None if names is None else list(map(str, names)), [1] * count, [None] * count)

    def __repr__(self) -> str:
        return f"Features({listed(self.feature_names())})"

    def feature_names(self) -> list[str]:
        """`cut=Ideal` stands for a category, and `vector[0]` for a place in a list."""
        names = self.names or [f"column {place + 1}" for place in range(len(self.widths))]
        return [
            f"{name}={levels[place]}" if levels else f"{name}[{place}]" if width > 1 else name
            for name, width, levels in zip(names, self.widths, self.categories, strict=True)
            for place in range(width)
        ]

    def find(self, table: Table) -> list[Column]:
        """Its columns in a table that has names."""
        names, found = Names(table), list[Column]()
        for name in self.names or ():
            if names.get(name) or not (in_list := re.fullmatch(r"(.+)\[(\d+)\]", name)):
                found.append(names[name])
            elif in_list[2] == "0":
                found.append(names[in_list[1]])
        return found

    def unscaled(self, table: Table, columns: Sequence[Column]) -> Array:
        """The points that these columns make, checked, before any scaling."""
        if table.matrix is not None and all(column.name.isdecimal() for column in columns):
            places, matrix = [int(column.name) - 1 for column in columns], table.matrix
            points = matrix if places == list(range(matrix.shape[1])) else matrix[:, places]
            check_values(take_points(table.file, points, stacks=False), finite=True, nonzero_rows=False)
            return points
        categories = self.categories if any(self.categories) else [None] * len(columns)
        parts = [
            _indicators(column, levels) if levels else column.numbers()
            for column, levels in zip(columns, categories, strict=True)
        ]
        width = sum(part.size // table.rows for part in parts)
        points = empty_or_mapped((table.rows, width), narrowest_float(*{part.dtype for part in parts}))
        for rows in _blocks(*points.shape):
            points[rows] = np.vstack([part[rows].T for part in parts]).T
        return points

    def standardising(self, points: Array) -> "Features":
        """One that also brings these points' columns to mean 0 and variance 1."""
        mean, deviation = mean_and_deviation(points)
        return dataclasses.replace(self, mean=mean, scale=np.where(deviation > 0, deviation, 1))

    def scaled(self, points: Array) -> Array:
        if self.mean is None or self.scale is None:
            return points
        result = empty_or_mapped((len(points), points.shape[1]), narrowest_float(points.dtype))
        with np.errstate(over="ignore"):
            for rows in _blocks(*points.shape):
                result[rows] = (points[rows] - self.mean) / self.scale
        return result

    def __call__(self, X: Any) -> Array:
        labels = column_labels(X)
        if labels is not None and (any(self.categories) or (self.names and all(type(each) is str for each in labels))):
            table = from_arrow("X", pyarrow.table(X))
            points = self.unscaled(table, self.find(table) if self.names else table.columns[: len(labels)])
        elif any(self.categories):
            raise TypeError(f"the model has categories, so X must be a data frame; its features are {self!r}")
        else:
            given = to_host(take_points("X", X, stacks=False))
            check_values(given, finite=True, nonzero_rows=False)
            points = given.array
        if points.shape[1] != sum(self.widths):
            raise ValueError(f"X has {points.shape[1]} features, and the model has {sum(self.widths)}")
        return self.scaled(points)
