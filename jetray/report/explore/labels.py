"""The colours and titles of classes, and the short forms of file paths."""

import colorsys
from collections.abc import Iterable, Sequence
from os.path import commonprefix

from jetray.jet_classes import get_class_title

# Colour-blind readers can distinguish these too.
_CLASS_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#332288", "#882255", "#999933", "#663300"),
)
MAX_CLASS_COLOURS = len(_CLASS_COLOURS)
_OTHER_CLASSES_COLOUR = "#8c959f"
_GOLDEN_ANGLE = 0.381966  # in turns, between consecutive hues
_MAX_TITLE_LENGTH = 20


class ClassPalette:
    """Colours for `labels`, which are in descending order of importance."""

    def __init__(self, labels: Iterable[str]) -> None:
        self.ranks = {label: rank for rank, label in enumerate(labels)}

    @property
    def has_multiple_classes(self) -> bool:
        return len(self.ranks) > 1

    def get_colour(self, label: str) -> str:
        """Return the colour in static figures: grey after the first `MAX_CLASS_COLOURS` classes."""
        rank = self.ranks.get(label, 0)
        return _CLASS_COLOURS[rank] if rank < MAX_CLASS_COLOURS else _OTHER_CLASSES_COLOUR

    def get_unique_colour(self, label: str) -> str:
        """Return the colour on the interactive map, which can show any class on its own."""
        rank = self.ranks[label]
        if rank < MAX_CLASS_COLOURS:
            return self.get_colour(label)
        channels = colorsys.hls_to_rgb(rank * _GOLDEN_ANGLE % 1, 0.4 + rank % 3 / 10, 0.6)
        return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)

    def build_legend(self, labels: Iterable[str]) -> dict[str, str]:
        """Return the legend text of each colour of `labels`. A single class needs no legend."""
        if not self.has_multiple_classes:
            return {}
        ranked_labels = sorted(set(labels), key=self.ranks.__getitem__)
        legend = {self.get_colour(label): shorten_label(label) for label in ranked_labels}
        if _OTHER_CLASSES_COLOUR in legend:
            legend[_OTHER_CLASSES_COLOUR] = "other classes"
        return legend


def format_label(label: str) -> str:
    return get_class_title(label) if label else "no label"


def shorten_label(label: str, max_length: int = _MAX_TITLE_LENGTH) -> str:
    """Return a title that fits in a figure, without control characters, which SVG forbids."""
    title = "".join(c if c.isprintable() else " " for c in format_label(label))
    return title if len(title) <= max_length else f"{title[: max_length - 1]}…"


def shorten_paths(paths: Sequence[str]) -> list[str]:
    """Return `paths` without their common parent directory."""
    prefix_length = commonprefix(list(paths)).rfind("/") + 1  # noqa: RUF071
    return [path[prefix_length:] for path in paths]
