"""mplhep's style, scaled to one column of a journal."""

from typing import Any

import mplhep

COLUMN_WIDTH = 3.4  # inches

_SCALE = COLUMN_WIDTH / mplhep.style.ROOT["figure.figsize"][0]
_LENGTH_KEYS = (
    *("font.size", "axes.linewidth", "xtick.major.pad"),
    *("xtick.major.size", "xtick.minor.size", "ytick.major.size", "ytick.minor.size"),
)

PAPER_STYLE: dict[Any, Any] = {
    **mplhep.style.ROOT,
    **{key: _SCALE * mplhep.style.ROOT[key] for key in _LENGTH_KEYS},
    # mplhep's default font has CFF outlines, which matplotlib cannot embed as a valid Type 42 font.
    # Unlike `font.sans-serif` and a custom font set, these two settings are stored in each text, so
    # they also apply when the figure is saved outside the style's context.
    "font.family": [mplhep.style.fira["font.sans-serif"], "DejaVu Sans"],
    "mathtext.fontset": "dejavusans",
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.minor.width": 0.4,
    "ytick.minor.width": 0.4,
    "ytick.major.pad": 2,
    "axes.labelpad": 2,
    "axes.titlepad": 4,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
}
