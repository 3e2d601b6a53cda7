"""The look of every figure: one column wide, in colours that colour-blind readers tell apart."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from wd_lightning.evaluation.baselines import REFERENCE
from wd_lightning.reports.words import shortened

COLUMN_IN, WIDE_IN = 3.5, 7.2
COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#882255",
    "#332288",
    "#999933",
    "#44AA99",
    "#AA4499",
)  # Okabe and Ito's, and then some of Tol's
DASHES = ("-", "--", "-.", ":")
BEST = {"color": "#000000", "linestyle": (0, (4, 1.5)), "linewidth": 0.8}
ENDS: dict[str, dict[str, Any]] = {
    "random": {"color": "#888888", "linestyle": (0, (1, 1.5)), "linewidth": 0.8},
    "optimum": BEST,
    REFERENCE: BEST,
}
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
    """Return the colour and the dashes of a figure's line number `index`."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


def pale(name: str) -> Any:
    """A colour map from white, without the dark end on which routes would not show. Its few bands suit a GIF."""
    colours = ["white", *matplotlib.colormaps[name](np.linspace(0.1, 0.7, 7))]
    return LinearSegmentedColormap.from_list(name, colours, N=12)


@contextmanager
def canvas(height_in: float, width_in: float = COLUMN_IN) -> Iterator[Figure]:
    """Yield a figure of this size in inches, in our style. It needs no screen and leaves pyplot's state alone."""
    with matplotlib.rc_context(RC):
        yield Figure((width_in, height_in), layout="constrained")


def legend_below(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Put a legend under a figure, in as many columns as fit. The figure grows, so that the plot is not squeezed."""
    names = [shortened(name) for name in names]
    room, widths = figure.get_figwidth() / COLUMN_IN, np.array([len(name) + 7 for name in names])  # in characters
    counts = range(1, min(len(names), int(4 * room)) + 1)
    columns = max((n for n in counts if sum(map(max, np.array_split(widths, n))) <= 60 * room), default=1)
    figure.set_figheight(figure.get_figheight() + 0.15 * -(-len(names) // columns))
    figure.legend(handles, names, loc="outside lower center", ncols=columns, columnspacing=1, handletextpad=0.5)


def styles(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return each policy's line style. The random and the best always look the same, and the rest take turns."""
    others = [name for name in names if name not in ENDS]
    return {name: ENDS.get(name) or line(others.index(name)) for name in names}


def encode(figure: Figure, file_format: str = "png") -> bytes:
    """Return the bytes of a figure's file in this format."""
    data = BytesIO()
    with matplotlib.rc_context(RC):
        figure.savefig(data, format=file_format, dpi=200)
    return data.getvalue()


def pixels(figure: Figure, dpi: int) -> np.ndarray:
    """Render a figure as RGB bytes, (height, width, 3)."""
    figure.set_dpi(dpi)
    screen = FigureCanvasAgg(figure)
    with matplotlib.rc_context(RC):
        screen.draw()
    return np.array(screen.buffer_rgba())[..., :3]


def encodings(figures: Mapping[str, Figure]) -> dict[str, bytes]:
    """Return each figure as a PNG and a PDF, by file name."""
    return {f"{name}.{kind}": encode(figure, kind) for name, figure in figures.items() for kind in ("png", "pdf")}
