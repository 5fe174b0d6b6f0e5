import random

import pytest

from jetray.config import load_study_config
from jetray.config.auto import apply_sizes, load_study_request
from jetray.config.keys import flatten_config
from jetray.errors import JetrayError


@pytest.mark.parametrize("preset", ["demo", "paper", "full", "closure"])
def test_load_study_request_keeps_fixed_sizes_and_rejects_budget(preset):
    assert load_study_request(preset) == (load_study_config(preset), None)
    with pytest.raises(JetrayError, match=f"{preset} has fixed sizes"):
        load_study_request(preset, time_budget=3600)


def test_load_study_request_excludes_inherited_keys_from_explicit_keys(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("density: {network: {layers: 5}}")
    assert load_study_request(str(path))[1] is None

    path.write_text("preset: Auto\ndensity: {network: {layers: 5}}")
    base, request = load_study_request(str(path), ["emd.jets=7"], time_budget=60)
    assert request.explicit_keys == {"density.network.layers", "emd.jets"}
    assert (base.density.network.layers, base.emd.jets, request.time_budget) == (5, 7, 60)
    with pytest.raises(JetrayError, match=r"line 1: .* Only `jetray run` chooses sizes"):
        load_study_config(str(path))


def test_apply_sizes_keeps_explicit_values_and_stays_valid():
    generator = random.Random(0)
    sizes = {
        "density.network.width": 96,
        "density.network.heads": 3,
        "density.training.learning_rate": 1e-3,
        "classifier.network.width": 256,
        "classifier.network.heads": 4,
        "classifier.training.epochs": 6,
    }
    for _ in range(20):
        explicit_values = {
            f"{section}.network.{generator.choice(['width', 'heads'])}": generator.randrange(4, 70)
            for section in ("density", "classifier")
        }
        explicit_values["density.training.final_learning_rate"] = generator.choice([0, 0.02])
        overrides = [f"{key}={value}" for key, value in explicit_values.items()]
        base, request = load_study_request("auto", overrides)
        config = apply_sizes(base, sizes, request.explicit_keys)
        assert flatten_config(config).items() >= explicit_values.items()
        assert config.classifier.training.epochs == 6
        for network in (config.density.network, config.classifier.network):
            assert network.width % network.heads == 0


def test_apply_sizes_gives_synthetic_classifier_explicit_source_epochs():
    base, request = load_study_request("auto", ["controls.source_epochs=9"])
    config = apply_sizes(base, {"classifier.training.epochs": 6}, request.explicit_keys)
    assert config.classifier.training.epochs == 9


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["density.network.width=50", "density.network.heads=4"], "must be a multiple of heads"),
        (["density.network.heads=0"], "heads must be between 1 and 256"),
        (["density.network.heads=300"], "heads must be between 1 and 256"),
        (["density.network.heads=10000"], "heads must be between 1 and 256"),
        (["density.network.width=0"], "width must be between"),
        (["emd.jets=many"], "--set emd.jets=many: emd.jets must be an integer"),
    ],
)
def test_load_study_request_reports_invalid_explicit_value(overrides, message):
    with pytest.raises(JetrayError, match=message):
        load_study_request("auto", overrides)
