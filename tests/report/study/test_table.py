"""The summary that `jetray run` and `jetray compare` print."""

import json
import re

import pytest

from jetray.jet_classes import JETCLASS_CLASS_NAMES
from jetray.report.study.table import format_summary, print_summary
from jetray.stats import tagging
from tests.compatibility.archive import FIXTURE_DIRECTORY, extract_archive
from tests.stats.simulated_results import (
    TEST_NAMES,
    add_limits,
    add_source_tagger,
    compute_distance,
    simulate_results,
)

INFLATED = {"density_shift": [2, 1.5]}


def get_block(text, title):
    """Return the lines of the paragraph or table that starts with `title`, with single spaces."""
    block = next(block for block in text.split("\n\n") if block.startswith(title))
    return [" ".join(line.split()) for line in block.splitlines()]


def join_lines(text):
    return " ".join(text.split())


@pytest.fixture
def results():
    return add_limits(simulate_results({"top": INFLATED, "w": {}}))


def test_format_summary_starts_with_one_line_for_each_task(results):
    add_source_tagger(results["tasks"]["top"], "ParT", auc=0.9301)
    add_source_tagger(results["tasks"]["w"], "trees", auc=0.85)
    text = format_summary(results, 80)
    assert text.startswith("Tagging limits against QCD\n\nAUC on source jets\n")
    top_line, w_line = get_block(text, "AUC on source jets")[-2:]
    assert top_line == "top 0.941 [0.933, 0.949] ParT 0.930 0.011 [0.003, 0.019]"
    assert w_line.startswith("W 0.941 [0.933, 0.949] classifier 0.92")
    top_line, _ = get_block(text, "Rejection at 50%")[-2:]
    assert re.fullmatch(r"top 61 \[49, 74\] ParT \d\d 1\.\d\d× \[1\.\d\d, 1\.\d\d\]", top_line)
    assert "above the limit" not in text


def test_format_summary_excludes_unbinned_control_from_best_tagger(results):
    task = results["tasks"]["w"]
    task["unbinned_on_source"] = task["classifier_on_source"] | {"auc": 0.99}
    text = format_summary(results, 80)
    assert " classifier " in get_block(text, "AUC on source jets")[-1]
    assert get_block(text, "On source jets")[-1].startswith("unbinned 0.99")


def test_format_summary_marks_user_tagger_named_like_builtin_score(results):
    add_source_tagger(results["tasks"]["w"], "classifier", auc=0.93)
    assert "classifier (yours)" in get_block(format_summary(results, 80), "AUC on source")[-1]


def test_format_summary_warns_of_tagger_above_limit(results):
    add_source_tagger(results["tasks"]["top"], "ParT", auc=0.945)  # within the limit's interval
    add_source_tagger(results["tasks"]["w"], "ParT", auc=0.96)
    assert "Significantly above the limit: ParT for W." in format_summary(results, 80)


def test_format_summary_shows_unconstrained_limit_as_bound(results):
    limit = results["tasks"]["w"]["limit"]
    limit |= {"auc": 0.9189, "auc_interval": [0.9189, None], "auc_is_bound": True}
    limit |= {"r50": 38.9, "r50_interval": [38.9, None], "r50_is_bound": True}
    text = format_summary(results, 80)
    assert re.fullmatch(r"W at least 0\.918 classifier \S+ unknown", get_block(text, "AUC on")[-1])
    assert re.fullmatch(r"W at least 38 classifier \S+ unknown", get_block(text, "Rejection")[-1])
    assert "do not constrain that limit" in join_lines(text)


def test_format_summary_lists_checks_that_invalidate_optimum():
    scenarios = {"top": {"null_shift": 1.6}, "w": {}, "z": {"midpoint_loss": 103.0}}
    results = add_limits(simulate_results(scenarios, {"w": ["ks_mass"]}))
    text = join_lines(format_summary(results, 80))
    assert "Quote the limit" in text
    assert "Failed checks 1 and 2 make the synthetic optimum unquotable for top and Z." in text
    assert "3. Two-sample tests tell synthetic jets from source jets: 1 of 36 reject." in text
    assert "Z: validation loss -2.9% Remedy: Raise density.training.epochs." in text


@pytest.mark.parametrize(
    ("rejected_tests", "expected"),
    [({}, "No check failed"), ({"qcd": ["energy"]}, "leave the synthetic optimum unconfirmed")],
)
def test_format_summary_calls_optimum_unquotable_only_if_biased(rejected_tests, expected):
    text = join_lines(format_summary(simulate_results({"top": {}}, rejected_tests), 80))
    assert expected in text
    assert "unquotable" not in text


def test_format_summary_groups_nine_signals_in_80_columns():
    scenarios = dict.fromkeys(JETCLASS_CLASS_NAMES[1:], INFLATED)
    rejected_tests = dict.fromkeys(JETCLASS_CLASS_NAMES, TEST_NAMES)
    results = add_limits(simulate_results(scenarios, rejected_tests))
    add_source_tagger(results["tasks"]["hqql"], "particle_transformer", auc=0.96)
    text = format_summary(results, 80)
    assert all(len(line) <= 80 and line == line.rstrip() for line in text.splitlines())
    checks = "\n".join(get_block(text, "Failed checks\n"))
    assert re.findall(r"^(\d+)\. ", checks, re.MULTILINE) == ["1", "2", "3", "4", "5"]
    assert checks.count("H→bb: ") == 5
    assert checks.count("QCD: 9 of 9 tests, in mass, multiplicity, pT, τ21, τ32") == 1
    assert "90 of 90 reject" in checks
    assert re.findall(r"As for check (\d)", checks) == ["1", "2"]


def test_format_summary_separates_source_from_synthetic_results(results):
    task = results["tasks"]["top"]
    add_source_tagger(task, "ParT", auc=0.93)
    synthetic_curve = task["classifier"] | {"auc": 0.7123, "auc_interval": [0.70, 0.72]}
    gap = compute_distance(task["optimum"], synthetic_curve)
    task["taggers"]["ParT"] |= synthetic_curve | {"gap": gap}
    text = format_summary(results, 80)
    source = "\n".join(get_block(text, "On source jets"))
    synthetic = "\n".join(get_block(text, "On synthetic jets"))
    assert re.search(r"ParT 0\.930 .*\nto limit 0\.011 .*\ngap -0\.0", source)
    assert re.search(r"gap 0\.0.*\nParT 0\.712 .*\ngap 0\.2", synthetic)
    assert "optimum" not in source
    assert "limit" not in synthetic


@pytest.mark.parametrize(("width", "expected_interval_count"), [(40, 1), (70, 2), (120, 3)])
def test_format_summary_omits_intervals_that_do_not_fit(results, width, expected_interval_count):
    lines = get_block(format_summary(results, width), "On source jets")
    limit_line = next(line for line in lines if line.startswith("top limit"))
    assert limit_line.count("[") == expected_interval_count
    assert "\n".join(lines).count("[95% interval]") == expected_interval_count
    assert " 245" in limit_line  # the rejection at 30%


def test_format_summary_prints_every_working_point():
    results = simulate_results({"top": {}})
    results["analysis"]["working_points"] = tagging.name_working_points([0.7, 0.125])
    results["tasks"]["top"]["source_bound"] |= {"r70": 7.7, "r12p5": 990}
    text = format_summary(results, 80)
    assert "at least 7.7" in text
    assert "at least 990" in text
    assert max(map(len, text.splitlines())) <= 80


def test_format_summary_compares_limit_and_optimum_with_truth(results):
    for task in results["tasks"].values():
        task["truth"] = task["optimum"] | {"auc": 0.9202, "auc_interval": [0.91, 0.93]}
        task["closure"] = {
            name: compute_distance(task[name], task["truth"]) for name in ("limit", "optimum")
        }
    text = format_summary(results, 80)
    closure = "\n".join(get_block(text, "Closure"))
    assert re.search(r"top limit − truth 0\.021 .*\noptimum − truth 0\.04", closure)
    assert re.search(r"top limit .*\ntruth 0\.920", "\n".join(get_block(text, "On source jets")))


def test_print_summary_gives_lower_bound_for_released_results(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    extract_archive(FIXTURE_DIRECTORY / "jetray-0.1.0.tar.xz", tmp_path)
    results = json.loads((tmp_path / "run/results.json").read_text())
    print_summary(results)
    text = capsys.readouterr().out
    bound = float(re.search(r"top +at least (\S+)", text)[1])
    assert 0 <= results["tasks"]["top"]["source_bound"]["auc"] - bound < 0.001
    assert "`jetray run RUN/config.yaml --out RUN`" in join_lines(text)
    assert "Quote only the lower bound." in text
    assert "\nFailed checks\n1. " in text
    assert max(map(len, text.splitlines())) <= 80
