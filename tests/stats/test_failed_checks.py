"""Failed checks on simulated tasks in which the densities' errors are known."""

import math
import re

import numpy as np
import pytest
from scipy.stats import norm

from jetray.config.keys import KEYS
from jetray.stats.failed_checks import CHECK_TEXTS, list_failed_checks
from jetray.stats.results import CheckCode, Verdict
from tests.stats.simulated_results import simulate_results
from tests.stats.validation import assert_matches_type


def simulate_verdict(rejected_tests=None, **scenario):
    return simulate_results({"top": scenario}, rejected_tests)["tasks"]["top"]["verdict"]


def read_numbers(failure):
    return [float(text) for text in re.findall(r"\d+\.\d+", failure["evidence"])]


@pytest.mark.parametrize(
    ("scenario", "expected_codes"),
    [
        ({}, []),
        ({"null_shift": 1.6}, ["null_control"]),
        ({"midpoint_loss": 103.0}, ["convergence"]),
        ({"jet_count": 100}, ["test_sample_size"]),
        ({"signal_like_fraction": 0.02, "jet_count": 20_000}, ["rejection_above_source"]),
        ({"density_shift": [1.73, 1]}, ["llr_below_source"]),
        (
            {"density_shift": [1.3, 0], "midpoint_loss": 103.0},
            ["optimum_below_source", "slope_too_high", "convergence"],
        ),
        (
            {"density_shift": [2, 1.5]},
            ["optimum_above_source", "llr_below_source", "slope_too_low", "rejection_above_source"],
        ),
    ],
)
def test_list_failed_checks_returns_every_failure(scenario, expected_codes):
    verdict = simulate_verdict(**scenario)
    assert [failure["code"] for failure in verdict["failed_checks"]] == expected_codes
    assert_matches_type(verdict, Verdict)


def test_list_failed_checks_gives_closed_form_values():
    """The optimum has d = 2.5, the classifier 2, and the LLR 1.6 with a slope of 4 / 6.25."""
    above, below, slope, _ = simulate_verdict(density_shift=[2, 1.5])["failed_checks"]
    optimum_auc, classifier_auc, llr_auc = norm.cdf(np.array([2.5, 2, 1.6]) / math.sqrt(2))
    assert read_numbers(above) == pytest.approx([optimum_auc, classifier_auc], abs=0.007)
    assert read_numbers(below) == pytest.approx([llr_auc, classifier_auc], abs=0.007)
    assert read_numbers(slope) == pytest.approx([0.64], abs=0.03)
    assert re.search(r"\(top: LLR 0\.\d+, classifier 0\.\d+\)\.$", below["sentence"])


def test_list_failed_checks_converts_training_noise_to_auc():
    (failure,) = simulate_verdict(null_shift=1.6)["failed_checks"]
    noiseless_separation = math.sqrt(2**2 - 1.6**2 / 4)  # only one of the two classes has noise
    null_auc, auc, noiseless_auc = norm.cdf(np.array([1.6, 2, noiseless_separation]) / math.sqrt(2))
    assert read_numbers(failure) == pytest.approx([null_auc, auc - noiseless_auc], rel=0.1)
    assert "within top" in failure["evidence"]


def test_list_failed_checks_names_classes_and_observables_that_differ():
    rejected_tests = {"top": ["kernel"], "qcd": ["ks_mass", "ks_tau32", "classifier"]}
    top, qcd = simulate_verdict(rejected_tests)["failed_checks"]
    assert (top["jet_class"], qcd["jet_class"]) == ("top", "qcd")
    assert top["evidence"] == "1 of 9 tests, in joint distributions only"
    assert qcd["evidence"] == "3 of 9 tests, in mass, τ32, BDT AUC 0.74"
    (failure,) = simulate_verdict({"qcd": ["ks_pt"]})["failed_checks"]
    assert failure["jet_class"] == "qcd"


def test_list_failed_checks_reports_reweighting_failure():
    results = simulate_results({"top": {}})
    check = results["tasks"]["top"]["optimum"]["reweighting_checks"][1]
    check |= {"expected": 40.0, "counted": 90, "p_value": 1e-9}
    (failure,) = list_failed_checks(results, "top")
    assert failure["code"] == "reweighting"
    assert failure["evidence"] == "40.0 predicted, 90 counted, p = 1e-09"
    assert not failure["invalidates_optimum"]


def test_list_failed_checks_agrees_with_verdict_on_random_tasks():
    generator = np.random.default_rng(0)
    codes = set()
    for seed in range(20):
        verdict = simulate_verdict(
            {"qcd": ["energy"] if seed % 3 == 0 else []},
            density_shift=generator.normal([2, 0], 0.3).tolist(),
            jet_count=int(generator.choice([15, 300, 2000])),
            seed=seed,
        )
        failures = verdict["failed_checks"]
        is_invalid = any(failure["invalidates_optimum"] for failure in failures)
        assert is_invalid == (verdict["code"] in ("inflated", "undertrained"))
        assert (not failures) == (verdict["code"] == "consistent")
        codes.add(verdict["code"])
    assert len(codes) >= 4


@pytest.mark.parametrize("code", CheckCode)
def test_check_texts_name_existing_config_keys_or_a_command(code):
    remedy = CHECK_TEXTS[code].remedy
    keys = re.findall(r"\w+(?:\.\w+)+", remedy)
    assert keys or "`jetray check`" in remedy
    assert set(keys) <= KEYS.keys()
