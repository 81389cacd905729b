"""The default penalty and width: those with the least leave-one-out error of ridge regression on a sample of the rows.

One eigendecomposition for each kernel gives that error for all penalties at once. It runs in float64, so devices
choose alike but for ties.
"""

import contextlib
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays.library import as_numpy, module_of
from cupymix._arrays.placement import use_device
from cupymix._cuda.budget import Budget
from cupymix._pairs.threads import for_each_block
from cupymix._triangular import lower as triangles
from cupymix._triangular.pivots import PivotError
from cupymix.distances import pdist
from cupymix.falkon._factors import OVERFLOW, Floats, default_epsilon
from cupymix.falkon._formulas import Formula, Radial
from cupymix.falkon._matrix import fill_matrix
from cupymix.falkon._samples import Samples

WIDTHS = (1, 0.5, 2, 0.25, 4)  # in medians
MOST_CENTRES, MOST_TARGETS = 512, 32
_MOST_ROWS, _MOST_VALUES = 2048, 2**25

# Smaller penalties would gain little, and take many more steps. A kernel of inner products has few directions to find.
_LEAST_PENALTY = {"float32": 1e-8, "float64": 1e-9, "inner products": 1e-12}
_PENALTIES_IN_DECADE = 3
_TIE = 1.002  # Among errors this near to the least, the largest penalty wins.
_SIGNIFICANT = 2  # standard errors, by which another kernel must beat the first. A few far rows can favour any.

# A point is a category that new rows will have too if it has so many rows, and their count times their share of the
# weight reaches this: 12 rows and 1%, or 4 rows and 3%. Rows that were merely copied seldom reach it.
_RECURRING_ROWS, _RECURRING_SHARE = 4, 0.12


def sample_rows(features: int) -> int:
    """The most rows in a sample. Very wide ones are fewer, since they are held dense."""
    return max(MOST_CENTRES, min(_MOST_ROWS, _MOST_VALUES // features))


def penalty_relief(rows: int, sampled: int, centres: int) -> float:
    """A factor on the sample's penalty, which takes for noise all that its few rows cannot fit.

    More rows can fit some of that. Too small a penalty costs at most centres / rows of the noise's variance.
    """
    return min(1, max(sampled, centres) / rows)


def gpu_bytes(features: int) -> int:
    """More than a choice takes on a GPU."""
    return 2**28 + 64 * sample_rows(features) * features


def evenly(count: int, most: int) -> Any:
    """At most so many places, spread evenly."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def median_distance(centres: Floats) -> float:
    """Of those that are not 0, or 1 if all are."""
    with use_device("cpu"):
        distances = pdist(centres)
    distances = distances[distances > 0]
    return float(np.median(distances, overwrite_input=True)) if len(distances) else 1.0


class Sample(NamedTuple):
    """Distinct points, each with the rows that it stands for. Left apart, a row's twin would give it away."""

    points: Floats
    weights: Floats  # the rows' sum, in a column
    means: Floats  # of their targets
    spreads: Floats  # the weighted sums of squares about those means
    left_out: Floats  # the share of its weight that a point loses when it is left out, in a column

    @classmethod
    def of(cls, rows: Floats, targets: Floats, weights: Floats) -> "Sample":
        rows = rows + 0.0  # which turns -0 into 0
        whole_rows = rows.view(np.dtype((np.void, rows.strides[0])))[:, 0]
        _, firsts, groups, counts = np.unique(whole_rows, return_index=True, return_inverse=True, return_counts=True)

        def summed(values: Floats) -> Floats:
            return np.column_stack([np.bincount(groups, weights * column) for column in values.T])

        totals = summed(np.ones((len(rows), 1)))
        means = summed(targets) / totals
        recurs = (counts >= _RECURRING_ROWS) & (counts * totals[:, 0] >= _RECURRING_SHARE * totals.sum())
        spreads = summed((targets - means[groups]) ** 2)
        return cls(rows[firsts], totals, means, spreads, np.where(recurs, 1 / counts, 1)[:, None])


class Choice(NamedTuple):
    kernel: int  # its place among those tried
    penalty: float
    errors: Floats  # each point's part in the mean squared error

    @property
    def error(self) -> float:
        return float(self.errors.sum())

    def beats(self, other: "Choice") -> bool:
        gains = other.errors - self.errors
        return bool(gains.sum() > _SIGNIFICANT * gains.std() * math.sqrt(len(gains)))


class Selection(NamedTuple):
    sample: Sample
    centres: Floats
    rows: float  # the whole data's weight, in the sample's units
    real: str
    epsilon: float | None
    has_intercept: bool
    device: int | None = None  # which must be the current one
    relief: float = 1  # see `penalty_relief`

    def _matrix(self, formula: Formula, rows: Floats | None) -> Any:
        """The kernel between the rows, or else the centres, and the centres."""
        centres = Samples.of("centers", self.centres)
        points = centres if rows is None else Samples.of("X", rows)
        xp = np if self.device is None else sys.modules["cupy"]
        fill_matrix(formula, points, centres, matrix := xp.empty((points.count, centres.count)), self.device, Budget())
        if not xp.isfinite(matrix).all():
            raise ValueError(OVERFLOW)
        return matrix

    def _features(self, formula: Formula) -> Any:
        """K T^-1, in which the problem is linear."""
        among, across = self._matrix(formula, None), self._matrix(formula, self.sample.points)
        least = default_epsilon(formula, self.real if self.epsilon is None else "float64", among.diagonal())
        shift = max(least, self.epsilon or 0) * len(among)
        while True:  # It ends, since a large enough diagonal makes any matrix positive definite.
            with contextlib.suppress(PivotError):
                triangles.in_place(
                    "cholesky", lower := among + shift * module_of(among).eye(len(among)), Budget(), self.device
                )
                triangles.engine_of(lower).solve(lower, across.T)
                return across
            shift *= 10

    def _penalties(self, formula: Formula, mean_square: float, given: float | None) -> Floats:
        """From the largest down. `mean_square` is that of a row of features."""
        scale, kind = (1.0, self.real) if isinstance(formula, Radial) else (mean_square or 1, "inner products")
        least = _LEAST_PENALTY[kind]
        if given is not None:
            return np.array([max(given, least * scale)])
        first, last = (
            round(_PENALTIES_IN_DECADE * math.log10(each))
            for each in (10 * self.sample.weights.sum() / self.rows, least)
        )
        return np.asarray(scale * 10 ** (np.arange(max(first, last), last - 1, -1) / _PENALTIES_IN_DECADE))

    def errors(self, formula: Formula, penalty: float | None) -> tuple[Floats, Floats]:
        """The penalties to try, or the given one; and each point's part in each one's mean squared error."""
        xp = module_of(features := self._features(formula))
        sample, total = Sample(self.sample.points, *map(xp.asarray, self.sample[1:])), float(self.sample.weights.sum())
        targets, roots = sample.means, xp.sqrt(sample.weights)
        shares = sample.weights * (self.has_intercept / total)
        features, targets = ((each - shares.T @ each) * roots for each in (features, targets))
        values, vectors = xp.linalg.eigh(features.T @ features)
        values, turned = xp.maximum(values, 0), features @ vectors

        # What carries over from the sample is the penalty times the rows, which is the noise over the signal's prior.
        penalties = self._penalties(formula, float(values.sum()) / total, penalty)
        shrinking = 1 / (values[:, None] + xp.asarray(penalties * self.rows))
        fitted = turned @ (shrinking[:, :, None] * (turned.T @ targets)[:, None]).reshape(len(values), -1)
        squares = ((targets[:, None] - fitted.reshape(len(turned), len(penalties), -1)) ** 2).mean(axis=2)
        # Leaving a point out divides its residual by 1 less its leverage.
        growth = xp.maximum(1 - sample.left_out * (turned**2 @ shrinking + shares), 1e-12) ** -2
        # The spread about a point's mean is an error that no penalty changes, unless its rows are left out one by one.
        spreads = sample.spreads.mean(axis=1, keepdims=True) * xp.where(sample.left_out < 1, growth, 1)
        return penalties, as_numpy((squares * growth + spreads) / total)

    def best(self, formulas: Sequence[Formula], penalty: float | None) -> Choice:
        choices: dict[int, Choice] = {}

        def try_kernel(number: int) -> None:
            penalties, errors = self.errors(formulas[number], penalty)
            means = errors.sum(axis=0)
            best = int(np.argmax(means <= _TIE * means.min()))
            choices[number] = Choice(number, float(max(self.relief * penalties[best], penalties[-1])), errors[:, best])

        if self.device is None:
            for_each_block(try_kernel, range(len(formulas)))
        else:
            for number in range(len(formulas)):
                try_kernel(number)
        rivals = [choices[number] for number in sorted(choices) if choices[number].beats(choices[0])]
        return min(rivals, key=lambda choice: choice.error, default=choices[0])
