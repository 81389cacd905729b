"""Running an experiment file."""

import json

from cupymix.cli import main


def results(path):
    assert main(["run", str(path)]) == 0
    return json.loads((path.parent / "out" / "results.json").read_text())
