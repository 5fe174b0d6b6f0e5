"""The dotted keys of a study's config, such as `density.training.epochs`."""

from operator import attrgetter
from typing import Any

from jetray.config.schema import Schema
from jetray.config.study import StudyConfig

STUDY_SCHEMA = Schema(StudyConfig)
KEYS = STUDY_SCHEMA.field_types
SECTIONS = STUDY_SCHEMA.sections


def flatten_config(study: StudyConfig) -> dict[str, Any]:
    """Return the value of each dotted key."""
    return {key: attrgetter(key)(study) for key in KEYS}


def is_in_sections(key: str, *sections: str) -> bool:
    """Return whether `key` equals one of `sections` or is nested in one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)
