"""The look of every figure: one column wide, in colours that colour-blind readers tell apart."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.figure import Figure

COLUMN_IN = 3.5
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe and Ito
DASHES = ("-", "--", "-.", ":")
RC: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a $ in an arm's name is a $
    "pdf.fonttype": 42,
}


def line(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


@contextmanager
def canvas(height_in: float = 2.6) -> Iterator[Figure]:
    """A figure that needs no screen and leaves pyplot's state alone."""
    with matplotlib.rc_context(RC):
        yield Figure((COLUMN_IN, height_in), layout="constrained")


def encode(figure: Figure, file_format: str = "png", dpi: int = 200) -> bytes:
    data = BytesIO()
    with matplotlib.rc_context(RC):
        figure.savefig(data, format=file_format, dpi=dpi)
    return data.getvalue()


def encodings(figures: Mapping[str, Figure]) -> dict[str, bytes]:
    """Each figure as a PNG and a PDF, by file name."""
    return {f"{name}.{kind}": encode(figure, kind) for name, figure in figures.items() for kind in ("png", "pdf")}
