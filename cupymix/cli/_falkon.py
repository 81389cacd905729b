"""`cupymix falkon`: a regression or a classifier on a table, with a score on rows that it has not seen."""

import sys
from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.base import clone

from cupymix._io.choice import Choice, Names, is_category
from cupymix._io.columns import listed
from cupymix._io.features import Features, check_distinct, coded
from cupymix._io.results import write_result
from cupymix.cli import _inputs
from cupymix.cli._parser import note
from cupymix.cli._set_up import check_set_up
from cupymix.cli._target import Target, target_of
from cupymix.cli._tasks import predictions, save_model
from cupymix.falkon import Falkon, GaussianKernel, LogisticFalkon

_ROWS_FOR_ONE_ASIDE, _MOST_ASIDE = 5, 2**16


def _categories(given: _inputs.Input, choice: Choice) -> list[list[str] | None]:
    included, categories = set(map(Names(given.table).get, choice.include)), list[list[str] | None]()
    for column in given.columns:
        is_text = column.kind == "text" and getattr(column.cells, "type", None) == "string"
        levels = coded(column)[0] if is_category(column) or (is_text and column in included) else None
        if levels and column not in included:
            check_distinct(column, levels, f"--include {column.name!r}")
        categories.append(levels)
    if names := [column.name for column, levels in zip(given.columns, categories, strict=True) if levels]:
        note(f"{given.table.file}: taking {listed(names)} as categories")
    return categories


def _score_on_new(model: Any, target: Target, new: _inputs.Input, points: Any) -> str | None:
    if new.target is None or len(points) < 2 - target.classifies:
        return None
    try:
        truth = target.read(new.target)
    except ValueError as error:
        note(f"{error}. So the score is not on that file")
        return None
    return f"on the {len(points)} rows of {new.table.file}, {_measure(model, points, truth)}"


def _score_on_rows_aside(model: Any, points: Any, y: Any, seed: int) -> str:
    """A second model is fitted on the other rows, which keep one of each class."""
    order = np.random.RandomState(seed).permutation(len(y))
    spare = np.delete(order, np.unique(y[order], return_index=True)[1]) if hasattr(model, "classes_") else order
    if len(aside := np.sort(spare[: min(len(y) // _ROWS_FOR_ONE_ASIDE, _MOST_ASIDE)])) < 2:
        return "the rows are too few to set any aside for a score"
    other = clone(model).fit(np.delete(points, aside, 0), np.delete(y, aside, 0))
    return f"on {len(aside)} rows set aside from a fit on the others, {_measure(other, points[aside], y[aside])}"


def _measure(model: Any, points: Any, truth: Any) -> str:
    return f"the held-out {'accuracy' if hasattr(model, 'classes_') else 'R^2'} is {model.score(points, truth):.4f}"


def falkon(options: Namespace) -> None:
    check_set_up(options)
    choice, tables = (
        _inputs.choice_of(options),
        [_inputs.read(path, options) for path in (options.x, options.y) if path],
    )
    first = _inputs.first_input(tables[0], tables[1] if options.y else None, choice, takes_categories=True)
    assert first.target
    target = target_of(first.target, options.classify)
    y, features = target.read(first.target), Features.of(first.table, first.columns, _categories(first, choice))
    features = features.standardising(points := _inputs.unscaled_points(first, features))
    new, new_points = first, (points := _inputs.final_points(points, first, features, options))
    if options.y:
        new = _inputs.matched_input(tables[1], features, choice, first)
        unscaled = _inputs.unscaled_points(new, features, first.table.file)
        new_points = _inputs.final_points(unscaled, new, features, options)

    kernel, ids = None if options.sigma is None else GaussianKernel(options.sigma), new.ids()
    settings = {"max_iter": options.max_iter, "random_state": options.seed, "verbose": sys.stderr.isatty()}
    model = (LogisticFalkon if target.classifies else Falkon)(kernel, options.penalty, options.centers, **settings)
    model.fit(points, y)
    kind = "a regression"
    if target.classifies:
        kind = f"a classifier of {len(model.classes_)} classes ({listed(model.classes_.tolist())})"
    remedy = "; --regress takes them as numbers" * (target.classifies and first.target.kind == "number")
    note(
        f"fitted {kind} on {len(model.components_)} centres, "
        f"with sigma {model.kernel_.sigma:.3g} and penalty {model.penalty_:.3g}{remedy * (options.classify is None)}"
    )
    score = _score_on_new(model, target, new, new_points) if options.y else None
    note(score or _score_on_rows_aside(model, points, y, options.seed))
    result = predictions(model, new_points)
    save_model(features, model, options.save)
    write_result(result, options.output, ids)
