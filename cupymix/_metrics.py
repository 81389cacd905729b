"""The metrics.

Each distance is a function of the squared Euclidean distance, between the rows as given or unit vectors. The inner
product is no distance, and serves only to rank points for a query.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from cupymix._arrays.operand import Operand
from cupymix._arrays.points import check_values, narrowest_float


class Metric(NamedTuple):
    on_unit_rows: bool  # Rows are first divided by their lengths, so a zero row is an error.
    takes_root: bool  # The metric is the root of the square; or else the square times `factor`.
    factor: float
    as_square: str  # the metric with the same order and no root, which k-means sums
    on_sphere: bool = False  # Rows are a latitude and a longitude, and the metric is the angle over the root's chord.
    is_product: bool = False  # The largest comes first, and minus the product takes the place of the square.

    def compute_dtype(self, *dtypes: np.dtype[Any]) -> str:
        """The dtype in which rows of these dtypes are subtracted. Unit rows would be rounded in float32."""
        return "float64" if self.on_unit_rows or self.on_sphere else narrowest_float(*dtypes)

    def compared_features(self, features: int) -> int:
        """The number of features in the rows that are subtracted."""
        if self.on_sphere and features != 2:
            raise ValueError(f"haversine takes two features, latitude and longitude in radians, not {features}")
        return 3 if self.on_sphere else features

    def check(self, points: Operand) -> None:
        """Raises for the first value that it cannot take."""
        check_values(
            points, finite=True, nonzero_rows=self.on_unit_rows, coordinates=self.on_sphere, factors=self.is_product
        )

    def square_of_radius(self, radius: Any) -> Any:
        """An upper bound on the reference square of any point within the radius."""
        square = radius * radius if self.takes_root else radius / self.factor
        return square * (1 + 2.0**-40) + 2.0**-1073


# Estimators and files hold a metric by its name.
METRICS = {
    "euclidean": Metric(on_unit_rows=False, takes_root=True, factor=1, as_square="sqeuclidean"),
    "sqeuclidean": Metric(on_unit_rows=False, takes_root=False, factor=1, as_square="sqeuclidean"),
    "cosine": Metric(on_unit_rows=True, takes_root=False, factor=0.5, as_square="cosine"),
    "haversine": Metric(on_unit_rows=False, takes_root=True, factor=1, as_square="", on_sphere=True),
    "inner_product": Metric(on_unit_rows=False, takes_root=False, factor=1, as_square="", is_product=True),
}
DISTANCES = tuple(name for name, metric in METRICS.items() if not metric.is_product)
ANY_WIDTH = tuple(name for name in DISTANCES if not METRICS[name].on_sphere)  # and with means
_OTHER_NAMES = {"l2": "euclidean", "minkowski": "euclidean"}  # as in scikit-learn


def refuse_metric_as_y(Y: object) -> None:
    if isinstance(Y, str) and (Y in METRICS or Y in _OTHER_NAMES):
        raise TypeError(f"the second argument is Y, a matrix of points; pass metric={Y!r}")


def checked_metric(metric: str, names: Collection[str] = DISTANCES) -> str:
    """The metric's name in METRICS."""
    if not isinstance(metric, str) or (name := _OTHER_NAMES.get(metric, metric)) not in names:
        raise ValueError(f"metric must be one of {', '.join(names)}, not {metric!r}")
    return name


def require_distance(metric: str, what: str, remedy: str = 'for rows of unit length, use metric="cosine"') -> None:
    if METRICS[metric].is_product:
        raise ValueError(f"{what} needs a distance, and an inner product is not one; {remedy}")
