"""Pickled estimators of the first release name this module."""

from cupymix._search import restored

__all__ = ["restored"]
