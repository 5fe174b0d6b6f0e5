"""Verdicts on simulated tasks in which the densities' errors are known."""

import re

import pytest

from jetray.stats.results import Verdict
from jetray.stats.verdict import compute_verdict
from tests.stats.simulated_results import simulate_task
from tests.stats.validation import assert_matches_type


def simulate_verdict(p_value=0.5, **scenario):
    task, null = simulate_task(**scenario)
    return compute_verdict(task, [null, null], [p_value, 1.0])


@pytest.mark.parametrize(
    ("scenario", "expected_code", "expected_text"),
    [
        ({}, "consistent", "does not make it a bound on nature"),
        # The densities differ along a dimension in which the source's classes do not.
        ({"density_shift": [2, 1.5]}, "inflated", "the best score reaches"),
        ({"density_shift": [2.4, 0]}, "inflated", "the best score reaches"),
        ({"null_shift": 1.6}, "inflated", "two halves of one class"),
        ({"density_shift": [1.3, 0]}, "undertrained", "is too low"),
        # The shift has the correct length, and so the correct optimum, but the wrong direction.
        ({"density_shift": [1.73, 1]}, "undertrained", "miss information"),
        (
            {"density_shift": [1.45, 1.4], "classifier_shift": [1.45, 1.4]},
            "inflated",
            "looks inflated",
        ),
        ({"midpoint_shift": [1.5, 0]}, "undertrained", "has not settled"),
        ({"midpoint_loss": 103.0}, "undertrained", "validation loss by -2.9%"),
        ({"p_value": 0.01}, "mismodelled", "1 of 2 tests"),
        ({"jet_count": 100}, "inconclusive", "too few test jets"),
    ],
)
def test_compute_verdict_identifies_density_error(scenario, expected_code, expected_text):
    verdict = simulate_verdict(**scenario)
    assert verdict["code"] == expected_code, verdict["sentence"]
    assert expected_text in verdict["sentence"]
    assert verdict["sentence"].startswith("The synthetic optimum (AUC 0.")
    assert_matches_type(verdict, Verdict)


def test_compute_verdict_detects_missing_rare_background():
    """2% of the source's background is distributed as signal, which lowers the AUC by 0.008."""
    verdict = simulate_verdict(signal_like_fraction=0.02, jet_count=20_000)
    assert verdict["beyond_source"] < 0.1
    assert verdict["code"] == "inflated"
    match = re.search(r"rejection at 50%, (\d+): on source .* (\d+)\.$", verdict["sentence"])
    assert list(map(int, match.groups())) == pytest.approx([44, 31], rel=0.1)


@pytest.mark.parametrize("jet_count", [50, 500, 5000])
def test_compute_verdict_rarely_rejects_correct_densities(jet_count):
    codes = [simulate_verdict(jet_count=jet_count, seed=seed)["code"] for seed in range(60)]
    assert sum(code not in ("consistent", "inconclusive") for code in codes) <= 4


def test_compute_verdict_reports_perfect_separation_as_inflated():
    assert simulate_verdict(density_shift=[30, 0], jet_count=50)["code"] == "inflated"
