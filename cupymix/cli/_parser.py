"""The commands' arguments. This imports nothing heavy."""

import argparse
import codecs
import contextlib
import sys
from pathlib import Path
from typing import Any, NoReturn

from cupymix._io.text import printable
from cupymix._version import __version__

_FILES = "a text, .gz, .xlsx, .parquet, .npy, .npz, .fvecs or .bvecs file with one point a row, or - for standard input"


def note(text: str) -> None:
    with contextlib.suppress(OSError):  # There is nowhere else to say it.
        print(f"cupymix: {printable(text)}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"{message}; see {self.prog} --help")
        sys.exit(2)


def _names(text: str) -> list[str]:
    import csv

    return next(csv.reader([text], skipinitialspace=True))


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"needs a whole number from 1 up, not {text!r}")
    return int(text)


def _counts(text: str) -> range:
    """One count, or those from A to B in "A..B"."""
    first, dots, last = text.partition("..")
    counts = range(_count(first), _count(last if dots else first) + 1)
    if dots and not 2 <= counts.start < counts.stop - 1:
        raise argparse.ArgumentTypeError(f"needs a range that rises from 2 or more, such as 2..12, not {text!r}")
    return counts


def _delimiter(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if text != "whitespace" and (len(character) != 1 or not character.isascii() or character in '"\r\n'):
        raise argparse.ArgumentTypeError(f"needs one character, or tab, space or whitespace, not {text!r}")
    return character


def _encoding(text: str) -> str:
    try:
        "".encode(text)
        return codecs.lookup(text).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an encoding; try utf-8, cp1252 or utf-16") from None


def _on_files(commands: Any, name: str, summary: str, example: str) -> Any:
    command = commands.add_parser(name, help=summary, description=summary, epilog=f"example: cupymix {name} {example}")
    command.add_argument(
        "-o",
        "--output",
        type=lambda text: None if text == "-" else Path(text),
        metavar="FILE",
        help="a .csv, .tsv, .npy, .npz or .parquet file; by default, CSV goes to standard output",
    )
    columns = command.add_argument_group("choosing columns", "Without a header they are called 1, 2 and so on.")
    columns.add_argument("--columns", type=_names, metavar="A,B", help="use these; by default, numbers and booleans")
    several = {"type": _names, "action": "extend", "default": [], "metavar": "A,B"}
    columns.add_argument("--include", **several, help="use these too, though they look like ids or row numbers")
    columns.add_argument("--exclude", **several, help="leave these out")
    columns.add_argument("--id", metavar="NAME", help="its values label the output's rows, and stand for neighbours")
    columns.add_argument("--dtype", choices=("float32", "float64"), help="round the points to this; text is float64")

    reading = command.add_argument_group(
        "reading files", "Each is found from the file, unless that leaves it in doubt."
    )
    reading.add_argument(
        "--delimiter", type=_delimiter, help="a character, tab, space, or whitespace for any run of it"
    )
    reading.add_argument("--decimal", choices=(".", ","), metavar="MARK", help=". or ,")
    either = argparse.BooleanOptionalAction
    reading.add_argument("--header", action=either, help="whether the first row names the columns")
    reading.add_argument("--quotes", action=either, help='whether " encloses cells, or is part of their text')
    reading.add_argument("--encoding", type=_encoding, help="if it is not UTF-8, UTF-16 or cp1252")
    reading.add_argument("--sheet", metavar="NAME", help="of a spreadsheet; by default, the largest")
    return command


def _with_metric(command: Any, *, on_maps: bool = True, ranks: bool = False) -> Any:
    command.add_argument("x", type=Path, metavar="POINTS", help=_FILES)
    metrics = ("euclidean", "sqeuclidean", "cosine", *["haversine"] * on_maps, *["inner_product"] * ranks)
    command.add_argument("--metric", choices=metrics, default="euclidean")
    if on_maps:
        degrees = "for haversine: latitude and longitude are in degrees; distances are still angles in radians"
        command.add_argument("--degrees", action="store_true", help=degrees)
    command.add_argument("--standardize", action="store_true", help="bring each column to mean 0 and variance 1")
    return command


def _plotting(command: Any) -> None:
    command.add_argument("--plot", type=Path, metavar="IMAGE", help="draw the clusters in a .png, .svg or .pdf file")


def _fitting(command: Any) -> None:
    command.add_argument("--save", type=Path, metavar="MODEL", help="keep the model in this file, for predict")
    command.add_argument("--seed", type=int, default=0, help="the default is 0")


def make_parser() -> argparse.ArgumentParser:
    description = "Certified distances, exact neighbours, clustering and kernel regression, at tensor-core speed."
    parser = _Parser("cupymix", description=description, epilog="example: cupymix knn points.csv -k 5")
    parser.add_argument("--version", action="version", version=f"cupymix {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    command = _with_metric(
        _on_files(commands, "cdist", "the distance between every two rows", "a.csv b.csv -o distances.npy")
    )
    command.add_argument(
        "y", type=Path, nargs="?", metavar="OTHERS", help="the matrix's columns; by default, POINTS again"
    )
    command.add_argument("--rtol", type=float, help="the relative tolerance of every entry")

    command = _with_metric(
        _on_files(commands, "knn", "each row's exact nearest neighbours", "queries.csv points.npy -k 5"), ranks=True
    )
    command.add_argument("y", type=Path, nargs="?", metavar="SEARCHED", help="by default, the other rows of POINTS")
    command.add_argument("-k", type=_count, default=5, help="how many; the default is 5")

    command = _with_metric(_on_files(commands, "radius", "every pair of rows within a distance", "points.csv -r 0.5"))
    command.add_argument("y", type=Path, nargs="?", metavar="SEARCHED", help="by default, the other rows of POINTS")
    command.add_argument("-r", "--radius", type=float, required=True, help="the greatest distance")

    command = _with_metric(
        _on_files(commands, "kmeans", "each row's cluster", "points.csv -k 8 --plot clusters.png"), on_maps=False
    )
    clusters = "the number of clusters, by default 8; or a range such as 2..12, to compare inertias and silhouettes"
    command.add_argument("-k", type=_counts, default="8", help=clusters)
    command.add_argument("--init", choices=("k-means++", "k-means||", "random"), default="k-means++")
    _plotting(command)
    _fitting(command)

    summary = "each row's cluster by density, or -1 for noise"
    command = _with_metric(_on_files(commands, "dbscan", summary, "points.csv --eps 0.5 --plot clusters.png"))
    command.add_argument("--eps", type=float, required=True, help="the greatest distance between neighbours")
    core = "the neighbours of a core row, itself included; the default is 5"
    command.add_argument("--min-samples", type=_count, default=5, metavar="N", help=core)
    _plotting(command)

    summary = "fit a kernel regression or a classifier, score it on other rows, and predict"
    command = _on_files(commands, "falkon", summary, "sold.csv new.csv --target price --save prices.model")
    command.add_argument("x", type=Path, metavar="POINTS", help=_FILES)
    command.add_argument("y", type=Path, nargs="?", metavar="NEW", help="the rows to predict; by default, POINTS")
    command.add_argument("--target", required=True, metavar="NAME", help="its column, or its array in a .npz file")
    task = command.add_mutually_exclusive_group()
    few = "by default, for text, two values, or up to 20 whole numbers that are under a tenth of the rows"
    task.add_argument("--classify", action="store_true", default=None, help=f"take the target as classes; {few}")
    task.add_argument("--regress", action="store_false", dest="classify", default=None, help="take it as numbers")
    command.add_argument("--centers", type=_count, default=1000, metavar="M", help="the default is 1000")
    command.add_argument("--penalty", type=float, help="by default it is chosen from the data")
    command.add_argument(
        "--sigma",
        type=float,
        help="the Gaussian's width, in standard deviations of each column; by default it is chosen too",
    )
    command.add_argument("--max-iter", type=_count, metavar="N", help="by default the fit runs until it converges")
    _fitting(command)

    command = _on_files(commands, "predict", "apply a saved model to new rows", "prices.model new.csv")
    command.add_argument("model", type=Path, metavar="MODEL", help="from --save, or from cupymix.save")
    command.add_argument("x", type=Path, metavar="POINTS", help=_FILES)

    example = "example: cupymix run configs/quickstart.yaml"
    command = commands.add_parser("run", help="time and check methods on data, as a YAML file says", epilog=example)
    command.add_argument("file", type=Path, metavar="FILE.yaml", help="see docs/experiments.md for its keys")
    commands.add_parser("info", help="show the card, versions, cache and self-test", epilog="example: cupymix info")
    return parser
