"""The code blocks of docs/tutorial.md, with the tiny study instead of the demo."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from jetray.cli import app
from tests.docs.pages import list_code_blocks
from tests.workflows.in_process import run_stages_in_process, train_networks_in_process

pytestmark = pytest.mark.ray


def test_tutorial_runs_and_records_its_tagger(study_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(study_directory, "runs/demo")
    monkeypatch.setenv("JETRAY_CONFIG", shutil.copy(study_directory / "config.yaml", "demo.yaml"))
    namespace = {}
    for language, code in list_code_blocks("tutorial"):
        if "(nn.Module)" in code:  # the next command trains it
            Path("my_tagger.py").write_text(code)
            run_stages_in_process(monkeypatch)
            train_networks_in_process(monkeypatch)
            continue
        if language == "python":
            exec(code, namespace)
            continue
        program, *arguments = shlex.split(code)
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert (program, result.exit_code) == ("jetray", 0), result.stderr

    taggers = json.loads(Path("runs/demo/results.json").read_text())["tasks"]["top"]["taggers"]
    scores = namespace["trees"].decision_function(namespace["features"])
    assert len(set(scores)) > 100
    expected_auc = roc_auc_score(namespace["test"].label == "top", scores)
    assert taggers["trees"]["auc"] == pytest.approx(expected_auc)
    assert set(namespace["jets"].label) == {"top", "qcd"}
    assert "architecture: my_tagger:DeepSets" in Path("runs/demo/config.yaml").read_text()
    assert len(list(filter(None, Path("my_tagger.py").read_text().splitlines()))) <= 8
    assert "Mass [GeV]" in Path("map.html").read_text()
