import pytest
from typer.testing import CliRunner

from jetray.cli import app


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect missing --jets 10.000", "--jets is ambiguous"),
        ("sample missing --out missing --jets=10,000", "Write 10000 or 10."),
        ("emd missing --out missing --total 1.000", "Write 1000 or 1."),
        ("emd missing --out missing -R 0,4", "Write 0.4."),
        ("inspect missing --jets 10_000", "There is no file"),
    ],
)
def test_numeric_options_follow_config_rules(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code == 1
    assert message in result.stderr
