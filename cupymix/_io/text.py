"""Text that stays text."""

import re

_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With control characters escaped, so that they cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def spreadsheet_text(text: str) -> str:
    """With control characters escaped, and an apostrophe in front if a spreadsheet would take it for a formula."""
    text = _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+(\.\d+)?", text)
    return f"'{text}" if is_formula else text
