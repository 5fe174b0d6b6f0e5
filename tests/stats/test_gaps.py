"""Gaps from stored values and intervals, against closed forms and simulated scores."""

import math

import numpy as np
import pytest
from scipy.special import ndtr

from jetray.stats import tagging
from jetray.stats.gaps import compose_limit_gap, compute_unpaired_gap
from jetray.stats.results import Gap
from jetray.stats.roc import Roc
from tests.stats.validation import assert_matches_type

POINTS = {"r50": 0.5}


def make_curve(auc, rejection, is_bound=False):
    """Return a curve with errors of 0.01 in AUC, and of a factor of 2 in rejection."""
    return {
        "auc": auc,
        "auc_interval": [auc - 0.01, auc + 0.01],
        "r50": rejection,
        "r50_interval": [rejection, None] if is_bound else [rejection / 2, 2 * rejection],
        "r50_is_bound": is_bound,
    }


def make_gap(auc, auc_errors, ratio, log_errors):
    interval = [None, None]
    if ratio:
        interval = [ratio * math.exp(-log_errors[0]), ratio * math.exp(log_errors[1])]
    return {
        "auc": auc,
        "auc_interval": [auc - auc_errors[0], auc + auc_errors[1]],
        "r50_ratio": ratio,
        "r50_ratio_interval": interval,
    }


LIMIT = make_curve(0.95, 200) | {"auc_is_bound": False}
AUC_BOUND = {"auc_interval": [0.95, None], "auc_is_bound": True}
CLASSIFIER = make_curve(0.93, 100) | {"to_limit": make_gap(0.02, (0.003, 0.005), 2, (0.3, 0.5))}
TAGGER = make_curve(0.97, 400)  # has more inputs, and exceeds the limit
PAIRED_GAP = make_gap(-0.04, (0.004, 0.012), 0.25, (0.4, 1.2))


def test_compose_limit_gap_adds_asymmetric_errors_in_quadrature():
    actual = compose_limit_gap(LIMIT, CLASSIFIER, TAGGER, PAIRED_GAP, POINTS)
    expected = make_gap(-0.02, (0.005, 0.013), 0.5, (0.5, 1.3))
    assert actual == {key: pytest.approx(value) for key, value in expected.items()}


@pytest.mark.parametrize(
    ("is_limit_bound", "is_tagger_bound", "expected"),
    [(True, False, [0.25, None]), (False, True, [None, 1]), (True, True, [None, None])],
)
def test_compose_limit_gap_gives_one_sided_ratio_for_bound(
    is_limit_bound, is_tagger_bound, expected
):
    limit = LIMIT | make_curve(0.95, 200, is_limit_bound)
    tagger = make_curve(0.97, 400, is_tagger_bound)
    actual = compose_limit_gap(limit, CLASSIFIER, tagger, PAIRED_GAP, POINTS)
    assert (actual["r50_ratio"], actual["r50_ratio_interval"]) == (None, expected)
    assert_matches_type(actual, Gap)


def test_compose_limit_gap_uses_unpaired_errors_if_classifier_has_only_bound():
    paired_gap = make_gap(-0.04, (0.004, 0.012), None, None)
    actual = compose_limit_gap(LIMIT, CLASSIFIER, TAGGER, paired_gap, POINTS)
    factor = 2 ** math.sqrt(2)
    assert actual["r50_ratio_interval"] == pytest.approx([0.5 / factor, 0.5 * factor])


def test_compose_limit_gap_keeps_open_end_of_partial_gap():
    to_limit = CLASSIFIER["to_limit"] | {"r50_ratio_interval": [2 * math.exp(-0.3), None]}
    classifier = CLASSIFIER | {"to_limit": to_limit}
    actual = compose_limit_gap(LIMIT, classifier, TAGGER, PAIRED_GAP, POINTS)
    assert actual["r50_ratio_interval"] == [pytest.approx(0.5 * math.exp(-0.5)), None]


def test_gaps_from_auc_bound_reach_perfect_limit():
    limit = LIMIT | AUC_BOUND
    composed_gap = compose_limit_gap(limit, CLASSIFIER, TAGGER, PAIRED_GAP, POINTS)
    assert composed_gap["auc_interval"] == pytest.approx([-0.025, 1 - 0.96])
    unpaired_gap = compute_unpaired_gap(limit, TAGGER, POINTS)
    assert unpaired_gap["auc_interval"] == pytest.approx([-0.03, 1 - 0.96])


def test_compose_limit_gap_covers_true_gap_of_gaussian_scores():
    """The limit is the classifier's AUC plus a correction of 0.02 with an independent error."""
    generator = np.random.default_rng(0)
    expected = ndtr(1.5 / 1.25**0.5 / 2**0.5) + 0.02 - ndtr(1.5 / 2)
    is_covered = []
    for _ in range(200):
        scores = generator.normal([[1.5], [0]], 1, (2, 500))
        classifier_roc, tagger_roc = (Roc(*generator.normal(scores, noise)) for noise in (0.5, 1.0))
        correction = generator.normal(0.02, 0.01)
        classifier = tagging.summarise_roc(classifier_roc, {})
        classifier["to_limit"] = make_gap(correction, (0.0196, 0.0196), None, None)
        limit = {"auc": classifier["auc"] + correction, "auc_is_bound": False}
        paired_gap = tagging.compute_paired_gap(classifier_roc, tagger_roc, {})
        tagger = tagging.summarise_roc(tagger_roc, {})
        low, high = compose_limit_gap(limit, classifier, tagger, paired_gap, {})["auc_interval"]
        is_covered.append(low < expected < high)
    assert 0.91 <= np.mean(is_covered) < 0.99
