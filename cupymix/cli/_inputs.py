"""A command's files of points: their columns chosen, matched with each other, announced and scaled."""

from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays.points import take_points
from cupymix._io.choice import Choice, Names, check_not_in_doubt, chosen_columns, columns_note
from cupymix._io.columns import Column, Options, Table, listed
from cupymix._io.features import Features, mean_and_deviation
from cupymix._io.results import Part
from cupymix._io.tables import read_table
from cupymix._metrics import METRICS
from cupymix.cli._parser import note

_DOMINANT_SHARE, _SAMPLE_VALUES = 0.99, 2**21


class Input(NamedTuple):
    """A table, with the part that each of its columns plays in the command."""

    table: Table
    columns: list[Column]  # the features
    target: Column | None
    id: Column | None

    def ids(self) -> Part | None:
        """Whole numbers from a format that has types stay numbers. All others are text, as they were written."""
        if self.id is None:
            return None
        if getattr(self.id.cells, "ndim", 1) > 1:
            raise ValueError(f"{self.table.file}: --id needs one value for each row, and {self.id.name!r} has several")
        is_typed = self.id.lines is None and self.id.kind != "text" and self.id.values.dtype.kind in "iu"
        return Part("id", self.id.values if is_typed else np.asarray(self.id.text(), object), [self.id.name])


def choice_of(options: Namespace) -> Choice:
    return Choice(options.columns, options.include, options.exclude, vars(options).get("target"), options.id)


def read(path: Path, options: Namespace) -> Table:
    choice = choice_of(options)
    reading = Options(**{name: getattr(options, name) for name in Options._fields})
    table = read_table(path, reading, [name for name in (choice.target, choice.id) if name is not None])
    for text in table.notes:
        note(text)
    return table


def _present(choice: Choice, table: Table) -> Choice:
    """Without the names that this table lacks, which are another file's."""
    names = Names(table)
    include, exclude = ([name for name in each if names.get(name)] for each in (choice.include, choice.exclude))
    return choice._replace(include=include, exclude=exclude, id=choice.id if names.get(choice.id) else None)


def first_input(table: Table, second: Table | None, choice: Choice, *, takes_categories: bool = False) -> Input:
    """The file whose columns the rule chooses."""
    names, others = Names(table), Names(second or table)
    names.require(*(name for name in (*choice.include, *choice.exclude, choice.id) if not others.get(name)))
    choice = _present(choice, table)
    columns, left_out = chosen_columns(table, choice, takes_categories=takes_categories)
    if takes_categories and second and table.has_names and second.has_names and not choice.columns:
        lacking = [column for column in columns if column.kind != "number" and not others.get(column.name)]
        if 0 < len(lacking) < len(columns):
            columns = [column for column in columns if column not in lacking]
            left_out += f"; left out {listed([column.name for column in lacking])}, which {second.file} lacks"
    note(columns_note(table, columns, left_out))
    return Input(table, columns, names.get(choice.target), names.get(choice.id))


def _has_layout(table: Table, first: Input) -> bool:
    """Whether it can be taken to have the first file's columns, in their order."""
    if table.matrix is None:
        return [each.kind == "text" for each in table.columns] == [each.kind == "text" for each in first.table.columns]
    if first.table.matrix is not None:
        return [each.name for each in table.columns] == [each.name for each in first.table.columns]
    return (
        table.matrix.shape[1]
        == len(table.columns)
        == len(first.table.columns)
        == len(first.columns) + bool(first.target)
    )


def matched_input(table: Table, features: Features, choice: Choice, first: Input | None) -> Input:
    """A file that must have the features of the first one, or of a model: by name, if both have names."""
    names, present = Names(table), _present(choice, table)
    if features.names and table.has_names:
        columns = features.find(table)
        said = {names[name] for name in choice.columns} if choice.columns else set(columns)
        if first is None and (said != set(columns) or any(names[name] in said for name in present.exclude)):
            raise ValueError(
                f"the model's columns are {listed(features.names)}, and are found by name; drop the option"
            )
        for column in columns if first and not (choice.columns or first.target) else ():
            if len(columns) > 1 and column not in map(names.get, choice.include):
                check_not_in_doubt(column)
        note(columns_note(table, columns))
        return Input(table, columns, names.get(choice.target), names.get(choice.id))
    if first and _has_layout(table, first):
        same: dict[Column | None, Any] = dict(zip(first.table.columns, table.columns, strict=True))
        given = Input(table, [same[each] for each in first.columns], same.get(first.target), same.get(first.id))
        note(columns_note(table, given.columns, ", by position"))
        return given._replace(id=given.id or names.get(present.id))
    # A number names a place, and the target's place is another column's in a file that lacks the target.
    target = None if (choice.target or "").isdecimal() else names.get(choice.target)
    is_named = table.has_names or all(name.isdecimal() for name in choice.columns or ())
    present = present._replace(columns=choice.columns if is_named else None, target=target.name if target else None)
    columns, left_out = chosen_columns(table, present)
    if any(features.categories) and len(columns) != len(features.widths):
        raise ValueError(
            f"{table.file} must give {features!r} by position; name its {len(features.widths)} with --columns"
        )
    note(columns_note(table, columns, f", by position{left_out}"))
    return Input(table, columns, target, names.get(present.id))


def unscaled_points(given: Input, features: Features, source: str = "") -> Any:
    """`source` is where the features come from, if that is another file."""
    points, count = features.unscaled(given.table, given.columns), sum(features.widths)
    if points.shape[1] != count:
        raise ValueError(
            f"{given.table.file} has {points.shape[1]} columns of numbers, and {source} has {count}; use --columns"
        )
    return points


def final_points(points: Any, given: Input, features: Features, options: Namespace) -> Any:
    """Scaled, and then rounded to any --dtype."""
    final, metric = features.scaled(points), METRICS[vars(options).get("metric", "euclidean")]
    final = np.radians(final, dtype=np.float64) if vars(options).get("degrees") else final
    with np.errstate(over="ignore"):
        final = final.astype(options.dtype, copy=False) if options.dtype else final
    if final is not points or metric.on_unit_rows or metric.on_sphere or metric.is_product:
        metric.check(take_points(given.table.file, final, stacks=False))
    return final


def _note_dominant_column(points: Any, features: Features) -> None:
    deviations = mean_and_deviation(points[:: 1 + points.size // _SAMPLE_VALUES])[1]
    if len(deviations) > 1 and deviations.any():
        share, name = 1 / np.sum((deviations / deviations.max()) ** 2), features.feature_names()[deviations.argmax()]
        if share > _DOMINANT_SHARE:
            note(
                f"{name!r} holds {share:.2%} of the variance, so the others hardly count; --standardize evens them out"
            )


def _check_coordinates(features: Features, options: Namespace) -> None:
    names = features.feature_names()
    if options.standardize:
        raise ValueError("--standardize would move places on the map; drop it, or choose another metric")
    if len(names) != 2 or names[0].lower().startswith(("lon", "lng")) or names[1].lower().startswith("lat"):
        raise ValueError(f"haversine takes latitude and then longitude, not {listed(names)}; name them with --columns")


def points_to_compare(options: Namespace, *, by_second: bool = False) -> tuple[Features, list[Input], list[Any]]:
    """For one file or two. The scaling is that of the longer file, or of the second if `by_second`."""
    tables = [read(path, options) for path in (options.x, vars(options).get("y")) if path]
    inputs = [first_input(tables[0], tables[-1] if len(tables) > 1 else None, choice := choice_of(options))]
    features = Features.of(tables[0], inputs[0].columns)
    inputs += [matched_input(table, features, choice, inputs[0]) for table in tables[1:]]
    points = [unscaled_points(given, features, tables[0].file) for given in inputs]
    basis = len(points) - 1 if by_second or len(points[-1]) > len(points[0]) else 0
    if vars(options).get("degrees") and options.metric != "haversine":
        raise ValueError("--degrees is for latitudes and longitudes; add --metric haversine")
    if options.metric == "haversine":
        _check_coordinates(features, options)
    elif options.standardize:
        features = features.standardising(points[basis])
        note(f"standardised each column by its mean and deviation in {tables[basis].file}")
    else:
        _note_dominant_column(points[basis], features)
    return features, inputs, [final_points(*pair, features, options) for pair in zip(points, inputs, strict=True)]
