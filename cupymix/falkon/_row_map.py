"""What happens to each row's value between a product with K and the next with its transpose."""

from typing import Any, NamedTuple


class RowMap(NamedTuple):
    """Takes K v to weights * J (K v + shift + offsets). Any part may be None, and may lie on the host.

    J is the identity, or with `chances` the Jacobian of the softmax that gave them.
    """

    shift: Any = None  # one for each column
    offsets: Any = None  # a row for each row of K
    weights: Any = None  # one column
    chances: Any = None  # as `offsets`
    sums: bool = False  # Whether the product gets two more rows: the sums of the results, and of results * inputs.

    def apply(self, rows: slice, products: Any, xp: Any) -> tuple[Any, Any]:
        """The results for some rows, and their `sums` or None. It may write over `products`, which is None for 0."""
        inputs = products
        if self.offsets is not None:
            inputs = xp.asarray(self.offsets[rows])
            inputs = inputs if products is None else xp.add(products, inputs, out=products)
        if self.shift is not None:
            inputs += xp.asarray(self.shift)
        results = inputs
        if self.chances is not None:
            chances = xp.asarray(self.chances[rows])
            inputs -= (chances * inputs).sum(axis=1, keepdims=True)
            results = chances * inputs
            del chances
        if self.weights is not None:
            results = results * xp.asarray(self.weights[rows])
        if not self.sums:
            return results, None
        return results, xp.stack([_column_sums(results), _column_sums(results * inputs)])


def _column_sums(matrix: Any) -> Any:
    """CuPy sums a whole array with all of the card, and along an axis with little of it."""
    return matrix.sum()[None] if matrix.shape[1] == 1 else matrix.sum(axis=0)
