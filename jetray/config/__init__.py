"""Schemas of study, sweep and exploration configs, and their loader."""

from jetray.config.explore import EXPLORE_PRESETS, ExploreConfig, load_explore_config
from jetray.config.loader import PRESETS, from_yaml, load_study_config, to_yaml
from jetray.config.study import ResourcesConfig, StudyConfig

__all__ = [
    "EXPLORE_PRESETS",
    "PRESETS",
    "ExploreConfig",
    "ResourcesConfig",
    "StudyConfig",
    "from_yaml",
    "load_explore_config",
    "load_study_config",
    "to_yaml",
]
