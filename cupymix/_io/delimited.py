"""From a text file to a grid of cells. Beautiful Soup's UnicodeDammit decodes it, and Arrow parses it."""

import collections
import logging
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow
from bs4 import UnicodeDammit
from pyarrow import compute, csv

from cupymix._io.columns import Options
from cupymix._io.grid import Grid, is_number

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # Our own error says what it would print.

_ROW_BYTES = 2**24  # Arrow's blocks must hold a whole row.


def _parsed(text: bytes, delimiter: str, width: int, quotes: bool, threads: bool = False) -> tuple[Any, list[Any]]:
    """The rows of that width, as text; and the others. A `delimiter` of "" is any run of spaces and tabs."""
    if not delimiter:
        text = re.sub(rb"\A(\s*#) +", rb"\1", text.replace(b"\t", b" ").lstrip(b" "))
        for run, kept in (b"  ", b" "), (b"\n ", b"\n"), (b"\r ", b"\r"), (b" \n", b"\n"), (b" \r", b"\r"):
            while run in text:
                text = text.replace(run, kept)
    names, others = list(map(str, range(width))), list[Any]()

    def set_aside(row: Any) -> str:
        others.append(row)
        return "skip"

    rules = {"quote_char": quotes and '"', "newlines_in_values": quotes, "ignore_empty_lines": False}
    reading = csv.ReadOptions(column_names=names, block_size=_ROW_BYTES, use_threads=threads)
    parsing = csv.ParseOptions(delimiter=delimiter or " ", invalid_row_handler=set_aside, **rules)
    conversion = csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string()), check_utf8=False)
    cells = csv.read_csv(pyarrow.py_buffer(text if delimiter else text.rstrip(b" ")), reading, parsing, conversion)
    # Threads do not know the rows' numbers.
    return _parsed(text, delimiter, width, quotes) if threads and others else (cells, others)


class _Trial(NamedTuple):
    """What a delimiter makes of the first lines."""

    numbers: int  # of characters that are in cells of numbers
    cells: int  # in rows of the commonest width
    width: int
    delimiter: str
    leaves_commas: bool  # in cells of text


def _trial(head: bytes, delimiter: str, quotes: bool) -> _Trial:
    single, others = _parsed(head, delimiter, 1, quotes)
    widths = [1 for cell in single[0].to_pylist() if cell.strip()] + [row.actual_columns for row in others]
    width = collections.Counter(reversed(widths)).most_common(1)[0][0] if widths else 1
    columns = _parsed(head, delimiter, width, quotes)[0].columns if width > 1 else []
    cells = [
        cell.strip() for row in zip(*(each.to_pylist() for each in columns), strict=True) if any(row) for cell in row
    ]
    numbers, leaves = sum(len(cell) + 1 for cell in cells if is_number(cell)), (cell for cell in cells if "," in cell)
    return _Trial(numbers, len(cells), width, delimiter, not all(map(is_number, leaves)))


def _best_trial(text: bytes, given: str | None, quotes: bool) -> _Trial:
    lines = max(5, min(100, 2**18 // (len(text[: 2**20].splitlines()[:30][-1]) + 1)))
    head = re.findall(rb"\A(?:[\r\n]*[^\r\n]*){1,%d}" % lines, text[: 2 * _ROW_BYTES])[0] + b"\n"
    if given := given or b"".join(re.findall(rb"\Asep=(.)\s", head)).decode():
        return _trial(head, given.replace("whitespace", ""), quotes)
    best = max(
        (_trial(head, each, quotes) for each in ",\t;|" if each.encode() in head + b","), key=lambda trial: trial[:2]
    )
    if best.numbers and best.delimiter != ",":
        return best
    # Spaces are also found within texts, so they must part as many rows as commas do, and leave no comma but decimal.
    spaced = _trial(head, "", quotes)
    is_sound = not spaced.leaves_commas and spaced.cells * best.width >= best.cells * spaced.width
    if spaced.numbers > best.numbers and (is_sound or not best.numbers):
        return max(spaced, _trial(head, " ", quotes), key=lambda trial: trial[:2])
    return best


def _has_line_breaks(column: Any) -> bool:
    return any(b"\n" in (letters := bytes(chunk.buffers()[2] or b"")) or b"\r" in letters for chunk in column.chunks)


def read_grid(file: str, content: bytes, options: Options) -> Grid:
    """Decodes and parses a text file, and finds the line on which each row starts."""
    encodings = [options.encoding] if options.encoding else ["utf-8", "cp1252"]  # after that of a byte-order mark
    decoded = UnicodeDammit(content or b" ", user_encodings=encodings)
    encoding = decoded.original_encoding or ""
    text = decoded.markup if encoding == "utf-8" else (decoded.unicode_markup or "").encode()
    is_known = (
        encoding in (*encodings, decoded.detector.sniffed_encoding) and not decoded.contains_replacement_characters
    )
    if not is_known or b"\0" in text:
        raise ValueError(f"{file} has NULs or is not text in {' or '.join(encodings)}; --encoding names another")
    if text.isspace():
        raise ValueError(f"{file} has no rows")
    # Of the comments that start a file, only the last can be the header.
    text = re.sub(rb"\A(# .*\n)+(?=# )", lambda comments: b"\n" * comments[0].count(b"\n"), text)
    quotes = options.quotes is not False and b'"' in text
    try:
        _, _, width, delimiter, _ = _best_trial(text, options.delimiter, quotes)
        cells, others = _parsed(text, delimiter, width, quotes, threads=True)
    except pyarrow.ArrowInvalid as error:
        raise ValueError(f"{file} has a row of over 16 MiB, or a stray quotation mark; try --no-quotes") from error
    delimiter, places = delimiter or " ", [row.number - 1 for row in others]
    rows, heights = np.delete(np.arange(len(cells) + len(others)), places), np.ones(len(cells) + len(others), int)
    heights[places], doubts = [len(row.text.encode().splitlines()) or 1 for row in others], []
    for column in filter(_has_line_breaks, cells.columns if quotes else ()):
        for row in np.flatnonzero(compute.match_substring_regex(column, "[\r\n]")):
            parts = re.split(r"\r\n?|\n", cell := column[row].as_py())
            heights[rows[row]] += len(parts) - 1
            # A mark such as that of inches takes in whole rows, with their delimiters and their numbers.
            is_whole_rows = cell.count(delimiter) in [(width - 1) * sum(map(bool, parts[1:-1]), end) for end in (0, 1)]
            if is_whole_rows and any(is_number(each.strip()) for part in parts for each in part.split(delimiter)):
                doubts.append(rows[row])
    lines = heights.cumsum() - heights + 1
    if doubts and options.quotes is None:
        raise ValueError(
            f"{file}, line {lines[min(doubts)]}: a quotation mark takes in what look like rows; "
            "set --no-quotes if it is part of the text, or else --quotes"
        )
    ragged = {int(lines[row.number - 1]): row for row in others if row.text.replace(delimiter, "").strip()}
    notes = [f"{file}: read as cp1252; set --encoding if it is not"] * (encoding == "cp1252" != encodings[0])
    return Grid(file, cells.columns, lines[rows], heights[rows], ragged, delimiter, notes)
