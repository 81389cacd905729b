"""Checks, before any work, for all that could lose the work or a file at the end."""

import sys
from argparse import Namespace

from cupymix._arrays.placement import device_for_host_data
from cupymix._files import is_stream
from cupymix._io.outputs import check_output
from cupymix._io.results import FORMATS

_IMAGES = (".png", ".svg", ".pdf")


def check_set_up(options: Namespace) -> None:
    given = vars(options)
    taken = [given[name] for name in ("x", "y", "model") if given.get(name)]
    if list(map(str, taken)).count("-") > 1:
        raise ValueError("standard input can stand for only one file")
    if options.output is None and sys.stdout.closed:
        raise ValueError("standard output is closed; set --output")
    for name, endings in ("output", FORMATS), ("plot", _IMAGES), ("save", None):
        if (path := given.get(name)) is None:
            continue
        if endings and path.suffix.lower() not in endings and (path.suffix or not is_stream(path)):
            hint = "; --save keeps the model" * (name == "output" and "save" in given)
            raise ValueError(f"--{name} {path} must end in one of {', '.join(endings)}{hint}")
        check_output(path, taken, is_model=name == "save")
        taken.append(path)
    try:
        device_for_host_data(repays_copy=False)
    except RuntimeError as error:
        raise ValueError(f"{error}; see cupymix info") from None
