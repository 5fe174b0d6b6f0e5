"""The schema of a config's `sweep` section, and the parser of its axes."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainValidator

from jetray.config.keys import KEYS, SECTIONS, STUDY_SCHEMA
from jetray.config.loader import list_preset_paths
from jetray.config.numbers import validate_list_separators
from jetray.config.parsers import get_number_type
from jetray.config.schema import Schema
from jetray.config.values import RawValue, error_context
from jetray.errors import JetrayError, shorten_text

SWEEP_PRESETS = list_preset_paths("sweeps", ["demo", "laptop", "full", "gap", "learning_rate"])
MAX_TRIALS = 1000


@dataclass(frozen=True)
class GridConfig:
    """One grid of the `sweep` section."""

    name: str  # the prefix of its trials' names
    # What each trial measures. The generic list parser would read the measure `null` as empty.
    measure: Annotated[list[str], PlainValidator(lambda value: value.list_texts("measure"))]
    # The values of each axis by its name, for `parse_axis`.
    axes: Annotated[dict[str, RawValue], PlainValidator(lambda value: value.to_dict(SECTIONS))]


_GRID_SCHEMA = Schema(GridConfig)


def parse_grid(value: RawValue, default_name: str) -> GridConfig:
    """Return the validated grid for one item of the `sweep` section."""
    settings = value.to_dict()
    _GRID_SCHEMA.validate_keys(settings)
    empty = RawValue.from_text("", value.source)
    defaults = {"name": default_name, "measure": empty, "axes": empty}
    return _GRID_SCHEMA.validate_config(defaults | settings)


def parse_axis(name: str, value: RawValue) -> list[dict[str, Any]]:
    """Return the points of an axis, each as a dictionary from a study's dotted keys to values.

    `name` is a key that takes each item of `value`, a section that contains the keys of each item,
    or any other label if the items have full keys.
    """
    if value.is_scalar:
        texts = filter(None, map(str.strip, re.split("[,;]", value.get_text(name))))
        items = [RawValue.from_text(text, value.source, value.line) for text in texts]
    else:
        items = value.to_list()
    with error_context(value.origin):
        if not 0 < len(items) <= MAX_TRIALS:
            raise JetrayError(f"the axis {shorten_text(name)} takes 1 to {MAX_TRIALS:,} values.")
        if name not in KEYS and all(item.is_mapping for item in items):
            prefix = f"{name}." if name in SECTIONS else ""
            raw_points = [item.to_dict(SECTIONS, prefix) for item in items]
        else:
            raw_points = [{name: item} for item in items]
        if number_type := get_number_type(KEYS.get(name)):
            validate_list_separators(name, value.join_items(), is_integer=number_type is int)
        for raw_point in raw_points:
            STUDY_SCHEMA.validate_keys(raw_point)
        points = [STUDY_SCHEMA.validate_values(raw_point) for raw_point in raw_points]
        if not all(points):
            raise JetrayError(f"a point of the axis {shorten_text(name)} sets nothing.")
        if len({frozenset(point.items()) for point in points}) < len(points):
            raise JetrayError(f"the axis {shorten_text(name)} has the same value twice.")
    return points
