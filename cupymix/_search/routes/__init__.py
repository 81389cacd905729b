"""The ways to find candidates on a GPU. A search takes the first that suits it, and the scan suits all."""

from cupymix._search.routes.closest import Closest
from cupymix._search.routes.codes import Codes
from cupymix._search.routes.filter import Filter
from cupymix._search.routes.scan import Scan
from cupymix._search.routes.sort import Sort
from cupymix._search.routes.tree import Tree

ROUTES: tuple[type[Scan], ...] = (Sort, Tree, Codes, Closest, Filter, Scan)

__all__ = ["ROUTES", "Codes", "Scan", "Tree"]
