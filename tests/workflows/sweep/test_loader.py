"""Loading a sweep from a preset, a file and command-line options."""

import pytest

from jetray.config import load_study_config
from jetray.config.keys import KEYS
from jetray.config.sweep import SWEEP_PRESETS
from jetray.errors import JetrayError
from jetray.workflows.study.graph import resolve_steps
from jetray.workflows.sweep.loader import load_sweep, sweep_to_yaml
from jetray.workflows.sweep.measures import list_measure_steps


def load_sweep_text(directory, text, **options):
    path = directory / "sweep.yaml"
    path.write_text(text)
    return load_sweep(str(path), **options)


def describe_trials(sweep):
    return [(trial.name, trial.study, trial.measures) for trial in sweep.trials]


@pytest.mark.parametrize("preset", SWEEP_PRESETS)
def test_sweep_to_yaml_round_trips_trials(preset, tmp_path):
    sweep = load_sweep(preset, ["data.signals=top,w"], files=["some/where"])
    reloaded_sweep = load_sweep_text(tmp_path, sweep_to_yaml(sweep))
    assert describe_trials(reloaded_sweep) == describe_trials(sweep)
    assert len({trial.name for trial in sweep.trials}) == len(sweep.trials) > 1


def test_demo_sweep_runs_only_steps_of_limit():
    sweep = load_sweep()
    configs = [trial.study for trial in sweep.trials]
    points = [(config.density.network.width, config.data.train_jets) for config in configs]
    assert points == [(width, jet_count) for width in (32, 64) for jet_count in (612, 1225, 2450)]
    actual = {
        step.name
        for trial in sweep.trials
        for step in resolve_steps(list_measure_steps(trial.measures))
        if step.is_enabled(trial.study)
    }
    assert actual == {
        *("tokens", "densities", "synthetic_test", "source_log_probs", "loss", "optimum"),
        *("source_classifiers", "source_logits", "source"),
        *("matched_jets", "matched_classifiers", "matched_logits", "limit"),
    }


def test_load_sweep_merges_study_in_several_grids_into_one_trial():
    sweep = load_sweep("laptop")
    trial_ids = sweep.trial_ids_by_grid_index
    (common_id,) = set(trial_ids["scaling"].values()) & set(trial_ids["seeds"].values())
    actual = [trial.measures for trial in sweep.trials if trial.id == common_id]
    assert actual == [("gap", "limit", "verdict")]


@pytest.mark.parametrize(
    "axes",
    [
        "{density.network.width: [32, 48], seed: [0, 1]}",
        "{Density: {Network: {Width: [32, 48]}}, SEED: '0, 1'}",
        "{density.network: [{width: 32}, {width: 48}], seed: 0;1}",
        "{size: [{density.network.width: 3.2e1}, {density: {network.width: 48}}], seed: [0, 1]}",
    ],
)
def test_load_sweep_accepts_equivalent_grid_spellings(axes, tmp_path):
    expected = load_sweep("paper", axes=["density.network.width=32,48", "seed=[0, 1]"])
    actual = load_sweep_text(tmp_path, f"preset: paper\nsweep:\n  axes: {axes}")
    assert describe_trials(actual) == describe_trials(expected)
    assert expected.trials[3].study == load_study_config(
        "paper", ["density.network.width=48", "seed=1"]
    )


def test_axis_option_replaces_axis_with_same_key():
    sweep = load_sweep("demo", ["density.network.heads=3"], ["density.network.width=24,48,96"])
    assert {trial.study.density.network.width for trial in sweep.trials} == {24, 48, 96}
    assert len(sweep.trials) == 9


def test_override_applies_to_points_that_do_not_set_its_key(tmp_path):
    sweep = load_sweep_text(
        tmp_path, "sweep: {axes: {x: [{seed: 1}, {emd.jets: 9}]}}", overrides=["seed=5"]
    )
    assert [trial.study.seed for trial in sweep.trials] == [1, 5]


@pytest.mark.parametrize("key", [key for key in KEYS if not key.startswith("resources.")])
def test_load_sweep_accepts_every_key_as_axis(key):
    value = load_sweep("paper", axes=["seed=0"]).trials[0].settings[key]
    text = f"[{','.join(value)}]" if isinstance(value, tuple) else str(value)
    actual = load_sweep("paper", axes=[f"{key}=[{text}]"]).trials[0].study
    assert actual == load_study_config("paper")


@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        ("data.train_jets=5,9", ("optimum", "limit")),
        ("synthetic.train_jets=5,9", ("optimum", "gap")),
        ("classifier.training.epochs=5,9", ("optimum", "gap")),
        ("controls.jets=5,9", ("optimum", "null")),
        ("emd.jets=5,9", ("optimum", "verdict")),
    ],
)
def test_load_sweep_adds_measures_that_axes_affect(axis, expected):
    assert load_sweep("paper", axes=[axis]).trials[0].measures == expected


def test_load_sweep_reads_null_as_measure_name(tmp_path):
    sweep = load_sweep_text(tmp_path, "sweep: {measure: null, axes: {seed: 1}}")
    assert sweep.trials[0].measures == ("null",)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("seed: 1", {}, "sweep.yaml: there are no axes"),
        (
            "sweep: {axes: {sead: [1, 2]}}",
            {},
            "line 1: there is no key 'sead'. Did you mean 'seed'",
        ),
        ("sweep: {axis: {seed: [1, 2]}}", {}, "Did you mean 'axes'"),
        ("sweep: {axes: [seed]}", {}, "line 1: expected 'key: value' pairs"),
        ("sweep:\n  axes:\n    emd.jets: [5, 1]", {}, "line 3: emd.jets must be between 2 and"),
        ("sweep: {axes: {seed: []}}", {}, "takes 1 to 1,000 values"),
        ("sweep: {axes: {seed: [1, 1]}}", {}, "same value twice"),
        ("sweep: {axes: {seed: [1], Seed: [2]}}", {}, "seed is set twice"),
        ("sweep: {axes: {seed: [1], x: [{seed: 2}]}}", {}, "two axes set seed"),
        ("sweep: {axes: {x: [{preset: full}]}}", {}, "no key 'preset'"),
        ("sweep: {axes: {data.train_jets: [5,000, 10,000]}}", {}, "not 10,000"),
        ("sweep: {axes: {density.network.width: [32, 33]}}", {}, "width=33: .*multiple of heads"),
        ("sweep: {axes: {resources.workers: [1, 2]}}", {}, "changes no result"),
        ("sweep: {measure: limit, axes: {emd.jets: [5, 9]}}", {}, "Also measure verdict"),
        ("sweep: {measure: limit, axes: {synthetic.train_jets: [5, 9]}}", {}, "Also measure gap"),
        ("sweep: {measure: limt, axes: {seed: 1}}", {}, "Did you mean 'limit'"),
        ("sweep: [{name: a, axes: {seed: 1}}, {name: a}]", {}, "two grids are named 'a'"),
        ("sweep: &a {axes: *a}", {}, "sweep.yaml"),
        ("sweep: {axes: {seed: [1, 2]}}", {"overrides": ["seed=3"]}, "--axis seed="),
        ("sweep: {axes: {data.files: [a, b]}}", {"files": ["c"]}, "an axis sets data.files"),
        ("seed: 1", {"axes": ["seed"]}, "--axis seed: write key=value,value"),
        (
            "seed: 1",
            {"axes": [f"{key}={list(range(2, 99))}" for key in ("seed", "emd.jets")]},
            "9,409 trials, and the limit is 1,000",
        ),
    ],
)
def test_load_sweep_reports_cause_of_error(text, options, message, tmp_path):
    with pytest.raises(JetrayError, match=message):
        load_sweep_text(tmp_path, text, **options)


def test_load_study_config_rejects_sweep_file():
    with pytest.raises(JetrayError, match="is for `jetray sweep`"):
        load_study_config(str(SWEEP_PRESETS["gap"]))
