"""The key classifier.architecture."""

import re

import pytest

from jetray.config import from_yaml, load_study_config, to_yaml
from jetray.errors import JetrayError
from jetray.workflows.sweep.loader import load_sweep, sweep_to_yaml


def load_architecture(text):
    return load_study_config("demo", [f"classifier.architecture={text}"]).classifier.architecture


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" Transformer", "transformer"),
        ("weaver.nn.Part:ParT", "weaver.nn.Part:ParT"),
        ("my_tagger: Tagger", "my_tagger:Tagger"),
    ],
)
def test_architecture_keeps_case_of_import_path_only(text, expected):
    assert load_architecture(text) == expected


@pytest.mark.parametrize(
    ("text", "expected_suggestion"),
    [
        ("pairwize", "pairwise"),
        ("my_tagger.Tagger", "my_tagger:Tagger"),
        ("my_tagger.py:Tagger", "my_tagger:Tagger"),
        ("./models/net.py::Net", "models.net:Net"),
        ("models\\net.py:Net", "models.net:Net"),
        ("my_tagger:Tagger(width=3)", "my_tagger:Tagger"),
        ("my_tagger.py", None),
        ("my-tagger:Tagger", None),
        ("__main__:Tagger", None),
        (".net:", None),
        ("", None),
    ],
)
def test_invalid_architecture_gets_suggestion(text, expected_suggestion):
    with pytest.raises(JetrayError, match=r"transformer or package\.module:ClassName") as error:
        load_architecture(text)
    suggestions = re.findall("Did you mean '(.*?)'", str(error.value))
    assert suggestions == ([expected_suggestion] if expected_suggestion else [])


def test_saved_config_without_architecture_means_transformer(tmp_path):
    path = tmp_path / "saved.yaml"
    text = re.sub(" *architecture: .*\n", "", to_yaml(load_study_config()))
    path.write_text(text)
    assert load_study_config(str(path)).classifier.architecture == "transformer"
    assert from_yaml(text.encode()).classifier.architecture == "transformer"
    path.write_text(re.sub(" *architecture: .*\n", "", sweep_to_yaml(load_sweep("gap"))))
    trials = load_sweep(str(path)).trials
    assert {trial.study.classifier.architecture for trial in trials} == {"transformer"}

    path.write_text("classifier: {mode: shared, training: {epochs: 2}}")
    assert load_study_config(str(path)).classifier.architecture == "pairwise"


@pytest.mark.parametrize("architecture", ["pairwise", "my_tagger:Tagger"])
def test_unbinned_control_needs_kinematics_only_for_transformer(architecture):
    overrides = ["controls.unbinned=true", "classifier.network.kinematics=false"]
    assert load_study_config("demo", [*overrides, f"classifier.architecture={architecture}"])
    with pytest.raises(JetrayError, match="kinematics=true"):
        load_study_config("demo", [*overrides, "classifier.architecture=transformer"])
