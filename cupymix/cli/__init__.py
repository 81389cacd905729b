"""The `cupymix` command."""

import contextlib
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

from cupymix.cli._parser import make_parser, note

__all__ = ["main"]

_HOMES = {"run": "_run", "info": "_info", "falkon": "_falkon", "kmeans": "_clusters", "dbscan": "_clusters"}
_MISTAKES = ValueError, TypeError, OSError, MemoryError, ImportError


def _explain(mistake: Exception) -> str:
    if isinstance(mistake, OSError) and mistake.filename:
        return f"{mistake.filename}: {mistake.strerror}"
    return " ".join(str(mistake).split("\n")) or "there is not enough memory"


class _StandardOutput:
    """Names itself in its errors, and drops what it could not write, or Python would complain again at exit."""

    def __init__(self) -> None:
        self._file, self.closed = sys.stdout, sys.stdout is None
        if isinstance(self._file, io.TextIOWrapper) and not self._file.isatty():
            self._file.reconfigure(encoding="utf-8")

    def _call(self, method: str, *arguments: str) -> object:
        try:
            return getattr(self._file, method)(*arguments)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._file.fileno())
            raise OSError(error.errno, error.strerror, "standard output") from error

    def write(self, text: str) -> object:
        if self.closed:
            raise ValueError("standard output is closed")
        return self._call("write", text)

    def flush(self) -> None:
        if not self.closed:
            self._call("flush")


def _dispatch(arguments: Sequence[str] | None) -> int:
    options = make_parser().parse_args(arguments)
    try:
        # Each command loads only what it needs, so that help is quick.
        home = importlib.import_module(f"cupymix.cli.{_HOMES.get(options.command, '_tasks')}")
        with warnings.catch_warnings(), contextlib.redirect_stdout(_StandardOutput()) as output:  # type: ignore[type-var]
            if options.command != "run":
                warnings.showwarning = lambda message, *_, **__: note(str(message))
            status = getattr(home, options.command)(options)
            output.flush()
    except BrokenPipeError:
        return 141
    except _MISTAKES as mistake:
        note(_explain(mistake))
        return 2
    except KeyboardInterrupt:
        note("interrupted" + "; finished rows are kept" * (options.command == "run"))
        return 130
    return status or 0


def main(arguments: Sequence[str] | None = None) -> int:
    # With standard error closed, `print` would send notes to standard output.
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(sys.stderr or nowhere):
        return _dispatch(arguments)
