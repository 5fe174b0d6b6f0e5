"""The preset `auto`: loading a config whose sizes are chosen later, and merging those sizes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jetray.config.keys import STUDY_SCHEMA, flatten_config
from jetray.config.loader import (
    AUTO_PRESET,
    PRESETS,
    STUDY_LOADER,
    build_study,
    describe_config,
    find_config,
    load_study_config,
)
from jetray.config.study import StudyConfig
from jetray.config.values import RawValue, error_context, normalise_spelling
from jetray.errors import JetrayError

_NETWORK_SECTIONS = ("density", "classifier")
_FEEDFORWARD_RATIO = 2
_MAX_HEAD_COUNT = 256

type Sizes = dict[str, Any]  # values by dotted key


@dataclass(frozen=True)
class SizeRequest:
    """What constrains the automatic sizes of a study."""

    explicit_keys: frozenset[str] = frozenset()  # the user has set these, so they never change
    time_budget: float | None = None  # in seconds


def load_study_request(
    config: str,
    overrides: Sequence[str] = (),
    files: Sequence[str] = (),
    default_files: Sequence[str] = (),
    time_budget: float | None = None,
) -> tuple[StudyConfig, SizeRequest | None]:
    """Return a study's config and, if it is or inherits the preset `auto`, its size request.

    With a request, the config has the demo's sizes as placeholders for those to be chosen.
    `time_budget` is in seconds, and the other arguments are those of `load_study_config`.

    Raises:
        JetrayError: If the config is invalid, or has fixed sizes and `time_budget` is given.

    >>> load_study_request("auto", ["seed=3"])[1]
    SizeRequest(explicit_keys=frozenset({'seed'}), time_budget=None)
    """
    explicit_settings = _read_auto_settings(config)
    if explicit_settings is None:
        if time_budget is not None:
            raise JetrayError(
                f"--time-budget scales automatic sizes, and {config} has fixed sizes. Use the "
                "preset auto, or a config file with `preset: auto`."
            )
        return load_study_config(config, overrides, files, default_files), None
    explicit_settings |= STUDY_LOADER.read_overrides(overrides)
    settings = STUDY_LOADER.read_config("demo") | explicit_settings
    with error_context(describe_config(config, overrides)):
        values = _adapt_to_explicit_keys(STUDY_SCHEMA.validate_values(settings), explicit_settings)
        study = build_study(values, files, default_files)
    return study, SizeRequest(frozenset(explicit_settings), time_budget)


def apply_sizes(
    base: StudyConfig, sizes: Mapping[str, Any], explicit_keys: Collection[str] = ()
) -> StudyConfig:
    """Return `base` with `sizes`, except for `explicit_keys`, to which other sizes are adapted.

    >>> base, request = load_study_request("auto", ["density.network.heads=5"])
    >>> sizes = {"density.network.width": 96, "density.network.heads": 3}
    >>> network = apply_sizes(base, sizes, request.explicit_keys).density.network
    >>> network.width, network.heads, network.feedforward
    (100, 5, 200)
    """
    values = flatten_config(base)
    values |= {key: value for key, value in sizes.items() if key not in explicit_keys}
    return STUDY_SCHEMA.validate_config(_adapt_to_explicit_keys(values, explicit_keys))


def _read_auto_settings(config: str) -> dict[str, RawValue] | None:
    """Return the settings that `config` adds to the preset `auto`, or None for another preset."""
    if normalise_spelling(config) == AUTO_PRESET:
        return {}
    preset, settings = STUDY_LOADER.read_file_without_preset(find_config(config, PRESETS))
    if preset is None:
        return None
    with error_context(preset.origin):
        is_auto = normalise_spelling(preset.get_text("preset")) == AUTO_PRESET
    return settings if is_auto else None


def _adapt_to_explicit_keys(values: Sizes, explicit_keys: Collection[str]) -> Sizes:
    """Return `values` with the keys that depend on others made consistent, unless explicit."""
    values = dict(values)

    def set_unless_explicit(key: str, value: float) -> None:
        if key not in explicit_keys:
            values[key] = value

    for section in _NETWORK_SECTIONS:
        width_key, heads_key = f"{section}.network.width", f"{section}.network.heads"
        width, head_count = values[width_key], values[heads_key]
        if heads_key not in explicit_keys:
            values[heads_key] = max(n for n in range(1, head_count + 1) if width % n == 0)
        elif 0 < head_count <= _MAX_HEAD_COUNT:  # validation reports any other count
            set_unless_explicit(width_key, math.ceil(width / head_count) * head_count)
        feedforward = _FEEDFORWARD_RATIO * values[width_key]
        set_unless_explicit(f"{section}.network.feedforward", feedforward)
        rate_key = f"{section}.training.learning_rate"
        final_rate = values[f"{section}.training.final_learning_rate"]
        set_unless_explicit(rate_key, max(values[rate_key], final_rate))
    # With equal epochs, the classifier on synthetic jets is also the matched classifier.
    if "controls.source_epochs" in explicit_keys and values["controls.source_epochs"]:
        set_unless_explicit("classifier.training.epochs", values["controls.source_epochs"])
    return values
