"""Figures that are laid out in inches, and drawing many jet thumbnails cheaply."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Rectangle
from matplotlib.transforms import ScaledTranslation
from numpy.typing import ArrayLike

from jetray.jets import Jets, compute_pt_y_phi
from jetray.ragged import Array
from jetray.report.axes import get_size_inches, validate_axes
from jetray.report.style import STYLE

TEXT_COLOUR = "#1b1f23"
MUTED_COLOUR = "#57606a"
POINTS_PER_INCH = 72
_MAX_DOT_RADIUS = 0.3  # of a particle with all the pT, in half-widths of the thumbnail
_MIN_DOT_RADIUS = 0.007  # inches
_LEGEND_COLUMN_WIDTH = 1.5  # inches
_MIN_TEXT_SCALE = 0.7


@contextmanager
def use_figure_style(ax: Axes | None = None) -> Iterator[None]:
    """Apply `STYLE` for a new figure. For drawing in `ax`, keep the caller's style."""
    validate_axes(ax)
    with matplotlib.rc_context(STYLE if ax is None else None):
        yield


@dataclass(frozen=True)
class Viewport:
    """The region of the (y, φ) plane in a thumbnail: a disc for jets, a rectangle for events."""

    max_y: float
    max_phi: float
    is_round: bool

    @classmethod
    def from_jets(cls, jets: Jets, are_centred: bool, radius: float | None = None) -> Viewport:
        """Return a viewport that contains 99% of the particles, or has this `radius` if centred."""
        _, y, phi = compute_pt_y_phi(jets.p4).T
        distances = np.hypot(y, phi) if are_centred else abs(y)
        extent = 0.0
        if len(distances):
            extent = float(np.ceil(10 * np.quantile(distances, 0.99)) / 10)
        if not are_centred:
            return cls(max(1, extent), np.pi, is_round=False)
        radius = radius or max(0.1, extent)
        return cls(radius, radius, is_round=True)

    def project_particles(self, jet: Array) -> tuple[Array, Array]:
        """Return the (n, 2) positions, clipped to the viewport at ±1, and the (n,) pT fractions."""
        positions = jet[:, 1:3] / [self.max_y, self.max_phi]
        if self.is_round:
            positions /= np.maximum(np.hypot(*positions.T), 1)[:, None]
        return positions.clip(-1, 1), jet[:, 0] / (jet[:, 0].sum() or 1)


class NotebookFigure(Figure):
    """A figure that notebooks display. They display a plain one only once pyplot is imported."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Save with TrueType fonts in a PDF. Many journals refuse matplotlib's default, Type 3."""
        with matplotlib.rc_context({"pdf.fonttype": 42}):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=self.dpi * 2 / 3)
        return buffer.getvalue()


class Canvas(NotebookFigure):
    """A figure whose panels are positioned in inches, from its lower left corner."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=150)
        # Covers the figure, with data coordinates in inches.
        self.overlay = self.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height), zorder=2)
        self.overlay.set_axis_off()

    def add_panel(self, left: float, bottom: float, width: float, height: float) -> Axes:
        bounds = np.array([[left, bottom], [width, height]]) / self.get_size_inches()
        return self.add_axes(tuple(bounds.ravel()))


class DrawingArea:
    """Frameless axes for a drawing of `width` by `height` inches.

    Without `ax`, the drawing fills a new figure. With it, the drawing is scaled to fit `ax`, and
    positions and sizes remain those of the unscaled drawing.
    """

    def __init__(self, width: float, height: float, ax: Axes | None = None) -> None:
        self.ax = Canvas(width, height).overlay if ax is None else ax
        self.ax.set(xlim=(0, width), ylim=(0, height), aspect="equal")
        self.ax.set_axis_off()
        actual_width, actual_height = get_size_inches(self.ax)
        self.scale = min(actual_width / width, actual_height / height)
        self.text_scale = float(np.clip(self.scale, _MIN_TEXT_SCALE, 1))

    def add_text(self, x: float, y: float, text: str, size: float = 10, **style: Any) -> None:
        style = {"ha": "center", "va": "center", "color": TEXT_COLOUR} | style
        self.ax.text(x, y, text, size=size * self.text_scale, parse_math=False, **style)

    def draw_jet_thumbnail(
        self, jet: Array, viewport: Viewport, centre: ArrayLike, size: float, colour: str
    ) -> None:
        draw_jet_thumbnail(self.ax, jet, viewport, centre, size * self.scale, colour)


def draw_jet_thumbnail(
    ax: Axes, jet: Array, viewport: Viewport, centre: ArrayLike, size: float, colour: str
) -> None:
    """Draw each particle with an area proportional to its pT. Rapidity runs to the right.

    `centre` is in data coordinates and `size` in inches, so the shape is independent of `ax`.
    """
    half_size = size / 2
    x, y = np.asarray(centre)
    translation = ScaledTranslation(x, y, ax.transData)  # type: ignore[arg-type]  # any transform
    transform = ax.figure.dpi_scale_trans + translation
    style: Any = {"transform": transform, "clip_on": False, "in_layout": False}
    frame_style = style | {
        "facecolor": "white",
        "edgecolor": colour,
        "linewidth": min(0.9, 2 * size),
        "zorder": 2,
    }
    if viewport.is_round:
        ax.add_artist(Circle((0, 0), half_size, **frame_style))
    else:
        ax.add_artist(Rectangle((-half_size, -half_size), size, size, **frame_style))

    positions, pt_fractions = viewport.project_particles(jet)
    min_radius = min(_MIN_DOT_RADIUS, size / 70)
    radii = np.maximum(_MAX_DOT_RADIUS * half_size * np.sqrt(pt_fractions), min_radius)
    # A very short segment with round caps takes a fifth of the bytes of a circle.
    segments = (half_size * positions)[:, None] + [[0, 0], [1e-4, 0]]
    dots = LineCollection(
        list(segments),
        linewidths=POINTS_PER_INCH * 2 * radii,
        colors=colour,
        capstyle="round",
        alpha=0.7,
        zorder=3,
        **style,
    )
    dots.set_snap(False)
    ax.add_collection(dots, autolim=False)


def add_colour_legend(ax: Axes, texts_by_colour: Mapping[str, str], bottom: float = 1) -> None:
    """Draw a legend above `bottom`, a fraction of the height of `ax`, unless it would be empty."""
    if not texts_by_colour:
        return
    width, _ = get_size_inches(ax)
    dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in texts_by_colour]
    add_legend(
        ax,
        dots,
        list(texts_by_colour.values()),
        loc="lower center",
        bbox_to_anchor=(0.5, bottom),
        ncols=max(3, int(width / _LEGEND_COLUMN_WIDTH)),
        handletextpad=0.1,
        columnspacing=1,
        borderaxespad=0,
    )


def add_legend(ax: Axes, handles: Sequence[Artist], texts: Sequence[str], **options: Any) -> Legend:
    """Add a legend with all `texts` as plain text, even those that start with an underscore."""
    legend = ax.legend(handles, ["-"] * len(texts), frameon=False, **options)
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set(text=text, parse_math=False)
    return legend
