"""The exact search, under the neighbours, k-means and their Dask forms. docs/architecture.md traces a call.

Features use what is named here, and the modules `inputs`, `reference`, `labelling`, `merging` and `farthest`.
"""

from cupymix._search.goals import Labels, Nearest, Within
from cupymix._search.index import Index
from cupymix._search.points import FittedIndex, restored
from cupymix._search.progress import showing_progress
from cupymix._search.run import find, find_whole
from cupymix._search.scope import Clouds, Scope

__all__ = [
    "Clouds",
    "FittedIndex",
    "Index",
    "Labels",
    "Nearest",
    "Scope",
    "Within",
    "find",
    "find_whole",
    "restored",
    "showing_progress",
]
