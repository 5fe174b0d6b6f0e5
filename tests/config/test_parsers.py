"""Numbers, YAML's implicit types and size limits, through every loader."""

import re
from operator import attrgetter

import numpy as np
import pytest

from jetray import errors
from jetray.config import load_explore_config, load_study_config, to_yaml
from jetray.config.numbers import parse_float
from jetray.errors import JetrayError, suggest_name
from jetray.workflows.sweep.loader import load_sweep

LONG_TEXT = "ab1" * 33_000


@pytest.fixture
def write_config(tmp_path):
    def write_text(text):
        path = tmp_path / "config.yaml"
        path.write_text(text, encoding="utf-8")
        return str(path)

    return write_text


@pytest.mark.parametrize(
    ("key", "text", "advice"),
    [
        ("seed", "10.000", "Write 10000 or 10."),
        ("seed", "10,000", "Write 10000 or 10."),
        ("seed", "2.500", "Write 2500."),
        ("seed", "1.000.000", "Write 1000000."),
        ("seed", "1,00,000", "Write 100000."),
        *(("seed", f"10{separator}000", "Write 10000.") for separator in " '’\xa0\u202f"),
        *(("seed", text, "an integer") for text in ("1:30", "0x10", "0o10", "yes", "1e999")),
        ("read.min_pt", "1.000", "Write 1000 or 1."),
        ("read.min_pt", "1,500", "Write 1500 or 1.5."),
        ("read.min_pt", "1.000,5", "Write 1000.5."),
        ("read.min_pt", "1,000.5", "Write 1000.5."),
        ("read.max_eta", "2,5", "Write 2.5."),
        *(("read.max_eta", text, "a number") for text in ("1:30", "on", "true")),
    ],
)
def test_loaders_reject_invalid_number(key, text, advice, write_config):
    for load_config in (load_study_config, load_explore_config, load_sweep):
        with pytest.raises(JetrayError, match=f"line 1: {key} .*{re.escape(advice)}"):
            load_config(write_config(f"{key}: {text}"))
        with pytest.raises(JetrayError, match=re.escape(advice)):
            load_config(overrides=[f"{key}={text}"])
    with pytest.raises(JetrayError, match=re.escape(advice)):
        load_sweep(write_config(f"sweep:\n  axes:\n    {key}:\n      - {text}"))


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("seed", "010", 10),
        ("seed", "10.0", 10),
        ("seed", "1.500e3", 1500),
        ("seed", "9007199254740993e0", 2**53 + 1),
        ("read.min_pt", "0.100", 0.1),
        ("read.min_pt", "1.125", 1.125),
        ("read.min_pt", "500.000", 500),
        ("read.max_eta", "2.500", 2.5),
        ("density.training.clip", "1.000", 1),
        ("read.tree", "no", "no"),
        ("read.tree", "1:30", "1:30"),
        ("data.signals", "[on, 010]", ("on", "010")),
        ("data.files", "~", ()),
        ("analysis.working_points", "[0.7,0.8, 0.9]", (0.7, 0.8, 0.9)),
    ],
)
def test_load_study_config_parses_value_by_field_type(key, text, expected, write_config):
    assert attrgetter(key)(load_study_config(write_config(f"{key}: {text}"))) == expected


def test_parse_float_round_trips_written_floats(write_config):
    for value in (np.random.default_rng(0).integers(0, 10**5, 2000) / 1000).tolist():
        assert parse_float("read.min_pt", repr(value)) == value
    config = load_explore_config("cms", ["read.min_pt=1.125", "prepare.pt=1e3", "emd.r=1e-5"])
    assert load_explore_config(write_config(to_yaml(config))) == config


@pytest.mark.parametrize(
    "axis",
    [
        "seed=5.000,10.000",
        "seed=5,000,10,000",
        "seed=2,500; 7,250",
        "seed=[2,500, 7,250]",
        "read.min_pt=1,5; 2,25",
        "density.training.weight_decay=0,01",
    ],
)
def test_load_sweep_rejects_ambiguous_axis(axis):
    with pytest.raises(JetrayError, match="is ambiguous"):
        load_sweep("paper", axes=[axis])


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("seed", "64,128,256", [64, 128, 256]),
        ("seed", "[1,2, 3]", [1, 2, 3]),
        ("density.training.weight_decay", "0,0.01,1e-3", [0, 0.01, 0.001]),
    ],
)
def test_load_sweep_splits_axis_values_at_commas(key, text, expected):
    sweep = load_sweep("paper", axes=[f"{key}={text}"])
    assert [trial.settings[key] for trial in sweep.trials] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("anomaly.orders: [1,5, 2,5]", "is ambiguous"),
        ("anomaly.orders: 1,5; 2,5", "is ambiguous"),
        ("anomaly.orders:\n  - 1,5", "Write 1.5."),
        ("sample: {map_jets: 10,000}", "the comma in '10,000' ends the value"),
        ("map: {medoids: 3}\nmap: {medoids: 4}", "map.medoids is set twice"),
        ("data.files: ~no_such_user/jets", "unknown home directory"),
        ("map:\n\tmedoids: 3", "line 2: .* not tabs"),
        ("seed:\xa01\nmap:", "no-break space"),
        ("seed: 1\n---\nseed: 2", "single document"),
    ],
)
def test_load_explore_config_rejects_invalid_file(text, message, write_config):
    with pytest.raises(JetrayError, match=message):
        load_explore_config(write_config(text))


OVERSIZED_CONFIGS = {
    "key": (f"? {LONG_TEXT}\n: 1", "there is no key"),
    "preset": (f"preset: {LONG_TEXT}", "there is no preset"),
    "choice": (f"density.head: {LONG_TEXT}", "the limit is 4,096"),
    "path": (f"data.files: [{LONG_TEXT}]", "the limit is 4,096"),
    "number": ("seed: " + "1" * 4000, "at most 100 characters"),
    "list": ("data.signals: " + "a," * 50_000, "the limit is 1,000"),
    "list item": ("analysis.working_points: 1; 1," + "1" * 10**5 + ".", "the limit is 4,096"),
    "measure": (f"sweep: {{measure: {LONG_TEXT}}}", "there is no measure"),
    "nesting": ("seed: " + "[" * 40 + "]" * 40, "the limit is 32 levels"),
    "scalar aliases": (f"data.files: [&a {'a' * 4000}{', *a' * 2000}]", "aliases expanded"),
    "nested aliases": (
        "a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30)),
        "aliases expanded",
    ),
    "grids": (
        f"sweep: [&a {{axes: {{seed: '{str(list(range(999)))[1:-1]}'}}}}{', *a' * 500}]",
        "over 20,000 values",
    ),
}


@pytest.mark.parametrize("case", OVERSIZED_CONFIGS)
def test_load_sweep_gives_short_error_for_oversized_config(case, write_config):
    text, message = OVERSIZED_CONFIGS[case]
    path = write_config(text)
    with pytest.raises(JetrayError, match=message) as error_info:
        load_sweep(path)
    assert len(str(error_info.value)) < len(path) + 250


def test_load_study_config_gives_short_error_for_oversized_override():
    with pytest.raises(JetrayError) as error_info:
        load_study_config("demo", [f"{LONG_TEXT}=1"])
    assert len(str(error_info.value)) < 300


def test_load_study_config_accepts_ten_thousand_files(write_config):
    paths = [f"/store/data/Run2016H/JetHT/NANOAOD/{index:032x}.root" for index in range(10_000)]
    assert load_study_config(write_config(f"data.files: {paths}")).data.files == tuple(paths)


def test_suggest_name_bounds_comparisons_and_output(monkeypatch):
    compared_lengths = []

    def record_lengths(name, candidates, *_):
        compared_lengths.extend(map(len, [name, *candidates]))
        return []

    assert suggest_name("JET_PTT", ["Jet_pt", "other"]) == "Did you mean 'Jet_pt'?"
    monkeypatch.setattr(errors, "get_close_matches", record_lengths)
    message = suggest_name(LONG_TEXT, [LONG_TEXT, *(f"column_{index}" for index in range(5000))])
    assert max(compared_lengths) == 100
    assert len(message) < 1300
    assert message.endswith(" more.")
