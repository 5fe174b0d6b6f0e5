import re
from pathlib import Path

import pytest

from jetray.config import PRESETS, load_study_config, to_yaml
from jetray.config.keys import KEYS
from jetray.density.config import TransformerConfig
from jetray.errors import JetrayError

CANONICAL_TEXT = """preset: paper
data:
  signals: [top, w]
density:
  mode: shared
  training:
    epochs: 1000
"""


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, *overrides):
        path = tmp_path / "study.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_study_config(str(path), overrides)

    return write_and_load


@pytest.mark.parametrize("preset", PRESETS)
def test_to_yaml_round_trips_study_config(load_text, preset):
    overrides = ["density.training.learning_rate=1e-5", "analysis.working_points=0.7, 12.5 %"]
    files = [] if preset == "closure" else ["a b/c: #d", "s3://b/k"]
    study = load_study_config(preset, overrides, files)
    assert study.analysis.working_points == (0.7, 0.125)
    assert load_text(to_yaml(study)) == study


def test_paper_preset_matches_published_hyperparameters():
    study = load_study_config("paper")
    training = study.density.training
    assert (study.density.mode, study.density.head) == ("per_class", "joint")
    assert (
        study.density.network
        == study.classifier.network
        == TransformerConfig(256, 8, 4, 256, False)
    )
    assert (training.optimizer, training.batch_size, training.weight_decay) == ("adam", 100, 1e-5)
    assert (training.learning_rate, training.final_learning_rate, training.clip) == (
        1e-3,
        1e-6,
        None,
    )
    assert study.data.train_jets == study.synthetic.train_jets == 10**7


@pytest.mark.parametrize(
    "text",
    [
        CANONICAL_TEXT.upper(),
        CANONICAL_TEXT.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CANONICAL_TEXT.encode("utf-16"),
        "# My study\n---\n" + CANONICAL_TEXT + "synthetic:\n",
        CANONICAL_TEXT.replace("[top, w]", "TTBar, WToQQ"),
        CANONICAL_TEXT.replace("[top, w]", "\n    - Tbqq\n    - W"),
        CANONICAL_TEXT.replace("1000", "1e3"),
        CANONICAL_TEXT.replace("1000", "'1_000'"),
        "preset: paper\ndata.signals: top w\ndensity.mode: shared\ndensity.training.epochs: 1000",
    ],
)
def test_load_study_config_accepts_equivalent_spellings(load_text, text):
    overrides = ["data.signals=top,w", "density.mode = Shared", "density.training.epochs=1000"]
    assert load_text(text) == load_text(CANONICAL_TEXT) == load_study_config("paper", overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("densty:\n  mode: shared", "line 1: there is no key 'densty'. Did you mean 'density'"),
        ("density:\n  epochs: 3", "line 2: .* Did you mean 'density.training.epochs'"),
        ("density:\n  head: jont", "Did you mean 'joint'"),
        ("data:\n  signals: [top, TTBar]", "two are 'top'"),
        ("data:\n  signals: [top, qcd]", "two are 'qcd'"),
        ("data:\n  signals: []", "at least one class"),
        ("preset: papr", "Did you mean 'paper'"),
        ("seed: 1\nSeed: 2", "line 2: seed is set twice"),
        ("seed: true", "seed must be an integer, not 'true'"),
        ("seed: 1.5", "must be an integer"),
        ("seed: [1]", "one value"),
        ("seed: {a: 1}", "nothing nested"),
        ("density: 3", "line 1: 'density' is a section"),
        ("density.training.learning_rate: nan", "learning_rate must be between"),
        ("density.training.learning_rate: 0,001", "must be a number, not '0,001'"),
        ("density.network.width: 63", r"density.network.width \(63\) must be a multiple of heads"),
        ("synthetic.test_jets: 0", "synthetic.test_jets must be between 2 and"),
        ("seed: 1\nemd.jets: 5001", "line 2: emd.jets must be between 2 and 5,000, not 5001"),
        ("data.val_jets: 1", "line 1: data.val_jets must be between 2 and 1,000,000,000, not 1"),
        ("analysis.min_pt: nan", "line 1: analysis.min_pt must be between 0 and"),
        ("analysis.working_points: [0.7, 2]", "points must be between 0.001 and 0.999, not 2"),
        (f"analysis.working_points: {[0.7] * 21}", "has 21 values, and the limit is 20"),
        (
            "controls.unbinned: maybe",
            "line 1: controls.unbinned must be true or false, not 'maybe'",
        ),
        ("preset: closure\ncontrols.unbinned: true", ": controls.unbinned needs data.files"),
        ("read.min_pt: -1", ": read.min_pt must be"),
        ("binning: {pt_edges: 999, eta_edges: 999}", "the limit is"),
        ("data:\n\tsignals: top", "malformed on line 2"),
        ("", "there are no settings"),
        ("# seed: 1", "there are no settings"),
        ("- a", "'key: value' pairs"),
        ("density: &a {<<: *a}", r"the alias \*a is recursive"),
        (b"seed: 1 # \xe9", "not text in UTF-8"),
        pytest.param("seed: " + "[" * 2000, "nested too deeply", id="deep"),
        pytest.param("#" * 2**21, "at most 1,048,576 bytes", id="large"),
    ],
)
def test_load_study_config_reports_file_and_cause_of_error(load_text, text, message):
    with pytest.raises(JetrayError, match=rf"study\.yaml.*{message}"):
        load_text(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dem"], "Did you mean 'demo'"),
        (["missing.yaml"], "no preset or config file 'missing.yaml'"),
        (["demo", ["seed"]], "write key=value"),
        (["demo", ["density=3"]], "is a section"),
        (["demo", ["resources.worker=2"]], "Did you mean 'resources.workers'"),
        (["demo", ["emd.jets=1"]], "^--set emd.jets=1: emd.jets must be between 2 and 5,000"),
        (["demo", ["density.network.heads=3"]], "^In demo with --set: density.network.width"),
        (["demo", [], [""]], "path is empty"),
    ],
)
def test_load_study_config_rejects_invalid_arguments(arguments, message):
    with pytest.raises(JetrayError, match=message):
        load_study_config(*arguments)


@pytest.mark.parametrize(
    ("overrides", "files", "expected"),
    [
        (["data.files=/set"], ["/option"], ("/option",)),
        (["data.files=[/a, /b]"], [], ("/a", "/b")),
        ([], [], ("/env",)),
    ],
)
def test_load_study_config_prefers_files_to_overrides_to_default_files(overrides, files, expected):
    assert load_study_config("demo", overrides, files, ["/env"]).data.files == expected


def test_load_study_config_validates_after_merging_overrides(load_text):
    assert load_text("emd.jets: 1", "emd.jets=5").emd.jets == 5


def test_docs_describe_every_study_key():
    for key in KEYS:
        page = "formats" if key.startswith("read.") else "configuration"
        manual = (Path(__file__).parents[2] / f"docs/{page}.md").read_text()
        assert re.search(rf"`([\w.]+\.)?{key.rpartition('.')[2]}`", manual), key
