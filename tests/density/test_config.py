from dataclasses import MISSING, fields

import pytest

from jetray.density.config import TrainingConfig, TransformerConfig
from jetray.density.model_config import ModelConfig
from tests.networks import SMALL_BINNING, SMALL_TRANSFORMER


@pytest.mark.parametrize("config_type", [TrainingConfig, TransformerConfig])
def test_config_fields_have_no_defaults(config_type):
    """The presets are the only source of defaults."""
    assert [field.name for field in fields(config_type) if field.default is not MISSING] == []


def test_model_config_round_trips_through_json():
    config = ModelConfig(("qcd", "w"), SMALL_BINNING, SMALL_TRANSFORMER, "joint")
    assert ModelConfig.from_json(config.to_json()) == config
