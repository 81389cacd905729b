"""`cupymix run`."""

from argparse import Namespace

from cupymix.cli._parser import note
from cupymix.experiments.run import run_file
from cupymix.experiments.runner import Failure


def run(options: Namespace) -> int:
    try:
        run_file(options.file)
    except Failure as failure:
        note(str(failure))
        return 1
    return 0
