"""Times reading a CSV file against pandas, and `cupymix --help`."""

import functools
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from cupymix._io.choice import Choice, chosen_columns
from cupymix._io.features import Features
from cupymix._io.tables import read_table
from cupymix.experiments.timing import HostClock

_ROUNDS, _COLUMNS = 7, 20

# In a new process. Unlike ru_maxrss, VmHWM does not start from the parent's peak.
_PEAK_GROWTH = """
import pathlib, sys
sys.path.append(sys.argv[2])
from files import read_points
peak = lambda: 1024 * int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
before = peak()
size = read_points(pathlib.Path(sys.argv[1])).nbytes
print((peak() - before) / size)
"""


def read_points(path: Path) -> np.ndarray:
    columns, _ = chosen_columns(table := read_table(path), Choice())
    return Features.of(table, columns).unscaled(table, columns)


def python(*arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=True, text=True).stdout


def median_seconds(*calls: Callable[[], object]) -> list[float]:
    """The calls take turns."""
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    print(f"{HostClock().card}; pandas {pd.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        for rows in 10**5, 10**6:
            path, values = Path(folder, "points.csv"), np.random.default_rng(0).standard_normal((rows, _COLUMNS))
            pd.DataFrame(values).add_prefix("x").to_csv(path, index=False)
            ours, theirs = median_seconds(functools.partial(read_points, path), functools.partial(pd.read_csv, path))
            growth = float(python("-c", _PEAK_GROWTH, str(path), str(Path(__file__).parent)))
            print(f"{rows} x {_COLUMNS}: {ours:.3f} s and {growth:.1f} times the array's memory; pandas {theirs:.3f} s")
    print(f"--help: {median_seconds(functools.partial(python, '-m', 'cupymix', '--help'))[0]:.3f} s")


if __name__ == "__main__":
    main()
