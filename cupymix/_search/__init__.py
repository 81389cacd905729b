"""The exact search, under the neighbours, k-means and their Dask forms. docs/architecture.md traces a call."""

from cupymix._search.goals import Labels, Nearest, Within
from cupymix._search.points import Index, restored
from cupymix._search.run import find
from cupymix._search.scope import Clouds, Scope

__all__ = ["Clouds", "Index", "Labels", "Nearest", "Scope", "Within", "find", "restored"]
