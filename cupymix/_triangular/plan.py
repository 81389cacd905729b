"""How a triangle is cut up to fit in a GPU's memory. Pure, so it needs no GPU."""

from typing import NamedTuple

from cupymix._cuda.arguments import ceil_div
from cupymix._cuda.staging import SLOTS

_WIDEST_STRIP = 512  # Measured on an H100: narrower products are slower, and wider ones waste work at the diagonal.
_NARROWEST_STRIP = 8
_STRIPS_IN_MEMORY = 12  # so that at most a third of it goes to strips, and the rest to the panel
_SMALL_BYTES = 2**16  # for pivots, and the least workspace of cuSOLVER
_PANELS_PER_WORKER = 4  # fewer would leave workers waiting for each other


class Cut(NamedTuple):
    strip: int
    edges: tuple[int, ...]  # Panel i has the columns from edges[i] up to edges[i + 1].

    @property
    def panel_values(self) -> int:
        """Of the largest panel."""
        return max(
            (self.edges[-1] - first) * (end - first) for first, end in zip(self.edges, self.edges[1:], strict=False)
        )


def _strip_width(size: int, columns: int) -> int:
    """`columns` of `size` values fit in memory."""
    return min(
        size, max(_NARROWEST_STRIP, min(_WIDEST_STRIP, 1 << (columns // _STRIPS_IN_MEMORY | 1).bit_length() - 1))
    )


def least_bytes(size: int, itemsize: int, *, on_host: bool) -> int:
    """Scratch memory and a corner; and for a host matrix, the slots and a panel."""
    return _SMALL_BYTES + (2 + on_host * (SLOTS + 1)) * min(size, _NARROWEST_STRIP) * size * itemsize


def strip_in_core(size: int, itemsize: int, usable: int) -> int:
    """For a matrix that is on the GPU already. `usable` is at least `least_bytes`."""
    return _strip_width(size, (usable - _SMALL_BYTES) // (size * itemsize) * _STRIPS_IN_MEMORY // 2)


def plan_cut(size: int, itemsize: int, usable: int, workers: int) -> Cut:
    """Panels are as wide as fit, since all columns before one, or after it, travel once for it."""
    values = (usable - _SMALL_BYTES) // itemsize
    strip = _strip_width(size, values // size)
    room = values - (SLOTS + 1) * strip * size - strip * strip
    widest = size if workers == 1 else ceil_div(size, _PANELS_PER_WORKER * workers)
    edges = [0]
    while height := size - edges[-1]:
        width = min(room // height, max(widest, strip))
        edges.append(size if width >= height else edges[-1] + width // strip * strip)
    return Cut(strip, tuple(edges))
