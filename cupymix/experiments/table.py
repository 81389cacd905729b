"""Result rows as a table for the terminal."""

from cupymix._io.writing import printable
from cupymix.experiments.runner import Row

_HEADER = ("case", "method", "ms", "ratio", "from idle", "worst error", "beyond rtol", "recomputed", "card")
_TEXT_COLUMNS = (0, 1, 8)


def _percent(share: float | None) -> str:
    if share is None:
        return "-"
    return "<0.01%" if 0 < share < 1e-4 else f"{round(100 * share, 2):.3g}%"


def _cells(row: Row) -> tuple[str, ...]:
    seed = f" seed={row.seed}" * (len(row.experiment.seeds) > 1)
    names = row.case.title() + seed, row.method.title()
    if row.skipped is not None:
        return *names, f"skipped: {row.skipped}"
    ratio = "-" if row.ratio is None else f"{row.ratio:.2f}x"
    from_idle = "-" if row.from_idle is None else f"{row.from_idle:.3f}"
    figures = f"{row.milliseconds:.3f}", ratio, from_idle, f"{row.worst_error:.1e}"
    return *names, *figures, _percent(row.beyond_rtol), _percent(row.recomputed), row.card


def format_table(rows: list[Row]) -> str:
    lines = [_HEADER, *(tuple(map(printable, _cells(row))) for row in rows)]
    # A reason for skipping runs across the columns of figures, and does not widen them.
    widths = [
        max(len(line[column]) for line in lines if column < 2 or len(line) == len(_HEADER))
        for column in range(len(_HEADER))
    ]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column in _TEXT_COLUMNS else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=False))
        ).rstrip()
        for line in lines
    )
