"""The records of a loaded sweep: its axes, grids and trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jetray.config.keys import KEYS, flatten_config, is_in_sections
from jetray.config.study import StudyConfig
from jetray.storage.directory import compute_key

type GridIndex = tuple[int, ...]  # the index of one point on each axis of a grid


@dataclass(frozen=True)
class Axis:
    """A sequence of points, each of which sets one or more config keys."""

    name: str
    points: Sequence[Mapping[str, Any]]

    @cached_property
    def keys(self) -> list[str]:
        """The keys that any point sets."""
        return list(dict.fromkeys(key for point in self.points for key in point))

    def format_label(self, index: int) -> str:
        """Return the label of point `index`: its first key if that is unique, else all its keys.

        >>> sizes = [{"density.network.width": w, "density.network.heads": 2} for w in (8, 16)]
        >>> Axis("size", sizes).format_label(1)
        'density.width=16'
        """
        first_key = self.keys[0]
        point = self.points[index]
        is_unique = len({other.get(first_key) for other in self.points}) == len(self.points)
        if is_unique and first_key in point:
            point = {first_key: point[first_key]}
        return " ".join(f"{_shorten_key(key)}={format_value(point[key])}" for key in point)


@dataclass(frozen=True)
class Grid:
    """The Cartesian product of some axes, and the measures of each combination."""

    name: str
    measures: Sequence[str]
    axes: Sequence[Axis]


@dataclass(frozen=True)
class Trial:
    """One distinct study of a sweep."""

    name: str
    study: StudyConfig
    measures: tuple[str, ...]  # as requested, without those that they imply

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The value of each key that can affect the results."""
        values = flatten_config(self.study)
        return {key: values[key] for key in values if not is_in_sections(key, "resources")}

    @cached_property
    def id(self) -> str:
        """A short hash of `settings`."""
        return compute_key(self.settings)[:8]


@dataclass(frozen=True)
class Sweep:
    """A base study, grids of overrides to it, and the resulting trials."""

    name: str
    study: StudyConfig
    grids: Sequence[Grid]
    trials: Sequence[Trial]  # a study that is in several grids is one trial
    trial_ids_by_grid_index: Mapping[str, Mapping[GridIndex, str]]  # by grid name, then index

    @property
    def keys(self) -> list[str]:
        """The keys that any axis sets, in schema order."""
        swept_keys = {key for grid in self.grids for axis in grid.axes for key in axis.keys}
        return [key for key in KEYS if key in swept_keys]


def format_value(value: object) -> str:
    """Return a setting's value in the syntax of `--set`."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return "null" if value is None else str(value)


def _shorten_key(key: str) -> str:
    return key.replace(".network.", ".").replace(".training.", ".")
