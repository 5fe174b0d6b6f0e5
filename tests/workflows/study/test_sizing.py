"""The rule that chooses sizes, without a run directory."""

import random
import re
from dataclasses import replace

import pytest

from jetray.config import load_study_config
from jetray.config.auto import apply_sizes, load_study_request
from jetray.config.durations import parse_duration
from jetray.errors import JetrayError
from jetray.workflows.study.cost_model import Cost, Hardware, SourceSize, estimate_wall_seconds
from jetray.workflows.study.size_messages import describe_unused_jets
from jetray.workflows.study.sizing import choose_sizes, estimate_study_seconds

LAPTOP = Hardware(cpu_count=8)
CLUSTER = Hardware(cpu_count=96, gpu_count=8)
HOUR = 3600


def make_source_size(train_count, constituent_count=45):
    counts = {"train": train_count, "val": train_count // 7, "test": 2 * train_count // 7}
    return SourceSize(dict.fromkeys(("qcd", "top", "w", "z", "hgg"), counts), constituent_count)


def choose_config(source_size, hardware=LAPTOP, time_budget=None, overrides=()):
    base, request = load_study_request("auto", overrides, time_budget=time_budget)
    sizes = choose_sizes(base, source_size, hardware, request)
    return apply_sizes(base, sizes, request.explicit_keys)


def test_choose_sizes_gives_demo_networks_for_3000_jets():
    demo = load_study_config("demo")
    config = choose_config(make_source_size(3000))
    assert config.density == demo.density
    assert config.classifier.network == demo.classifier.network
    assert config.classifier.training == replace(
        demo.classifier.training, epochs=demo.controls.source_epochs
    )


def test_choose_sizes_gives_full_preset_for_jetclass_on_gpus():
    full = load_study_config("full")
    counts = {"train": 10**7, "val": 500_000, "test": 2 * 10**6}
    config = choose_config(SourceSize(dict.fromkeys(full.data.classes, counts)), CLUSTER)
    assert config == replace(full, data=replace(full.data, train_jets=None))


def test_choose_sizes_gives_laptop_hours_for_million_jets():
    source_size = make_source_size(10**6)
    config = choose_config(source_size)
    assert HOUR < estimate_study_seconds(config, source_size, LAPTOP) < 8 * HOUR
    cluster_width = choose_config(source_size, CLUSTER).density.network.width
    assert 64 < config.density.network.width < cluster_width


def test_choose_sizes_uses_fewer_jets_at_higher_multiplicity():
    short_jets, long_jets = (choose_config(make_source_size(10**7, n)) for n in (20, 100))
    assert short_jets.data.train_jets > 2 * long_jets.data.train_jets


def test_choose_sizes_fits_budget_and_matches_classifiers():
    generator = random.Random(0)
    for _ in range(25):
        train_count = round(10 ** generator.uniform(1.5, 7))
        source_size = make_source_size(train_count, generator.uniform(10, 60))
        hardware = generator.choice([Hardware(2), LAPTOP, Hardware(16, 1), CLUSTER])
        time_budget = HOUR * 10 ** generator.uniform(0, 2)
        config = choose_config(source_size, hardware, time_budget)
        assert estimate_study_seconds(config, source_size, hardware) <= time_budget
        assert config.synthetic.train_jets == (config.data.train_jets or train_count)
        assert config.synthetic.val_jets == (config.data.val_jets or train_count // 7)
        assert config.controls.source_epochs is None
        if config.data.train_jets:
            assert config.density.training.epochs == 1


def test_choose_sizes_scales_with_budget_in_both_directions():
    source_size = make_source_size(70_000)
    default_seconds = estimate_study_seconds(choose_config(source_size), source_size, LAPTOP)
    for factor in (1 / 4, 4):
        config = choose_config(source_size, time_budget=factor * default_seconds)
        seconds = estimate_study_seconds(config, source_size, LAPTOP)
        assert 0.5 < seconds / (factor * default_seconds) <= 1


def test_choose_sizes_limits_epochs_under_long_budget():
    config = choose_config(make_source_size(3000), time_budget=1000 * HOUR)
    assert config.density.training.epochs == 2 * load_study_config().density.training.epochs


def test_choose_sizes_names_smallest_sufficient_budget():
    source_size = make_source_size(10**7)
    with pytest.raises(JetrayError, match=r"too short.* on 8 CPU cores") as error:
        choose_config(source_size, time_budget=300)
    time_budget = parse_duration("x", re.search(r"at least (\w+)", str(error.value))[1])
    choose_config(source_size, time_budget=time_budget)
    with pytest.raises(JetrayError, match="too short"):
        choose_config(source_size, time_budget=time_budget - 60)


def test_choose_sizes_follows_explicit_jet_limits():
    overrides = ["data.train_jets=3000", "data.val_jets=428", "data.test_jets=857"]
    config = choose_config(make_source_size(10**6), overrides=overrides)
    assert config == choose_config(make_source_size(3000), overrides=overrides)

    config = choose_config(make_source_size(10**7), overrides=["data.train_jets=all"])
    assert (config.data.train_jets, config.synthetic.train_jets) == (None, 10**7)


def test_choose_sizes_counts_explicit_sizes_against_budget():
    source_size = make_source_size(10**6)
    config = choose_config(source_size, LAPTOP, HOUR, ["density.network.width=256"])
    assert config.density.network.width == 256
    assert estimate_study_seconds(config, source_size, LAPTOP) <= HOUR


def test_describe_unused_jets_counts_classes_of_unequal_size():
    config = load_study_config("demo", ["data.train_jets=100", "data.val_jets=30"])
    jet_counts = {
        "qcd": {"train": 250, "val": 30, "test": 9},
        "top": {"train": 80, "val": 30, "test": 9},
    }
    (sentence,) = describe_unused_jets(config, jet_counts)
    assert sentence.startswith("150 of the 330 source training jets are left out")


def test_estimate_wall_seconds_runs_only_networks_on_gpus():
    costs = [Cost(core_seconds=1000, gpu_seconds=10), Cost(core_seconds=50)]
    startup_seconds = estimate_wall_seconds([], Hardware(1))
    assert estimate_wall_seconds(costs, Hardware(1)) == startup_seconds + 1050
    assert estimate_wall_seconds(costs, Hardware(1, gpu_count=1)) == startup_seconds + 60
