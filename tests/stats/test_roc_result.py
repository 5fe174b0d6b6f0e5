import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from jetray.errors import JetrayError
from jetray.stats.estimates import Z_SCORE
from jetray.stats.roc import Roc
from jetray.stats.roc_result import compute_roc
from jetray.stats.tagging import compute_rejection_curve, summarise_roc
from jetray.stats.weighted_roc import WeightedRoc
from tests.stats.weighted_coverage import SCHEMES, measure_weighted_coverage


def make_scores(seed, decimal_count=8, jet_count=1500):
    generator = np.random.default_rng(seed)
    labels = generator.random(jet_count) < 0.4
    return generator.normal(labels).round(decimal_count), labels, generator


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("decimal_count", [0, 1, 8], ids=["many ties", "some ties", "no ties"])
def test_compute_roc_matches_scikit_learn(decimal_count, is_weighted):
    scores, labels, generator = make_scores(decimal_count, decimal_count)
    weights = generator.exponential(size=len(scores)) if is_weighted else None
    rates, efficiencies, thresholds = metrics.roc_curve(
        labels, scores, sample_weight=weights, drop_intermediate=False
    )

    roc = compute_roc(scores, labels, weights)

    assert roc.auc == pytest.approx(metrics.roc_auc_score(labels, scores, sample_weight=weights))
    assert roc.thresholds.tolist() == thresholds.tolist()
    assert roc.signal_efficiency == pytest.approx(efficiencies)
    assert roc.background_efficiency == pytest.approx(rates)
    for efficiency in (0.3, 0.512, 0.9):
        point = roc.compute_rejection(efficiency)
        assert point.rejection == pytest.approx(1 / np.interp(efficiency, efficiencies, rates))
        assert point.threshold == thresholds[efficiencies.searchsorted(efficiency)]


@pytest.mark.parametrize("class_weights", [None, (1, 1), (1e-300, 7.5)])
def test_compute_roc_equals_study_with_constant_weights(class_weights):
    scores, labels, _ = make_scores(0, 1)
    weights = class_weights and np.where(labels, *class_weights)
    study_roc = Roc(scores[labels], scores[~labels])
    expected = summarise_roc(study_roc)

    roc = compute_roc(scores, labels, weights)

    point = roc.compute_rejection(0.3)
    assert (roc.auc, roc.auc_interval) == (expected["auc"], expected["auc_interval"])
    assert (point.rejection, point.interval) == (expected["r30"], expected["r30_interval"])
    assert roc.compute_rejection_curve() == compute_rejection_curve(study_roc.compute_rejection)
    assert (roc.signal_jets, roc.background_jets) == (labels.sum(), (~labels).sum())


@pytest.mark.parametrize("decimal_count", [0, 8])
@pytest.mark.parametrize("jet_count", [12, 60, 1500])
def test_weighted_roc_reduces_to_roc_with_unit_weights(jet_count, decimal_count):
    scores, labels, _ = make_scores(1, decimal_count, jet_count)
    samples = scores[labels], scores[~labels]
    expected = Roc(*samples)
    actual = WeightedRoc(*samples, *map(np.ones_like, samples))
    assert actual.compute_auc_interval() == pytest.approx(expected.compute_auc_interval())
    assert actual.compute_auc().error == pytest.approx(expected.compute_auc().error)
    for efficiency in (0.001, 0.04, 0.31, 0.52, 0.9, 0.999):
        rejection, expected_rejection = (
            x.compute_rejection(efficiency) for x in (actual, expected)
        )
        assert rejection.interval == pytest.approx(expected_rejection.interval)
        assert rejection.value == pytest.approx(expected_rejection.value)


def test_compute_roc_ignores_zero_weights_and_class_normalisation():
    scores, labels, generator = make_scores(2)
    weights = generator.integers(0, 4, len(scores))
    expected = compute_roc(scores[weights > 0], labels[weights > 0], weights[weights > 0])
    actual = compute_roc(scores, labels, weights * np.where(labels, 1e-200, 1e200))
    assert actual.auc_interval == pytest.approx(expected.auc_interval)
    assert actual.compute_rejection(0.5).interval == pytest.approx(
        expected.compute_rejection(0.5).interval
    )


def test_compute_roc_subtracts_negative_weights():
    scores, labels, generator = make_scores(3)
    weights = generator.exponential(size=len(scores))
    expected = compute_roc(scores, labels, weights)
    extra_scores, extra_labels = np.tile(generator.normal(size=50), 2), np.tile([0, 1], 50)
    actual = compute_roc(
        np.append(scores, extra_scores),
        np.append(labels, extra_labels),
        np.append(weights, np.repeat([3, -3], 50)),
    )
    assert actual.auc == pytest.approx(expected.auc)
    assert actual.compute_rejection(0.5).rejection == pytest.approx(
        expected.compute_rejection(0.5).rejection
    )
    assert np.ptp(actual.auc_interval) > np.ptp(expected.auc_interval)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_weighted_intervals_cover_closed_form_and_match_spread(scheme):
    values, low, high, truths = measure_weighted_coverage(scheme, 3000, repetition_count=200)
    covered_counts = np.sum((low <= truths) & (truths <= high), axis=0)
    assert stats.binom.cdf(covered_counts, 200, 0.95).min() > 1e-3
    errors = np.median(np.log(high / low), axis=0) / (2 * Z_SCORE)
    assert errors == pytest.approx(np.log(values).std(axis=0), rel=0.3)


def test_weighted_intervals_are_ordered_for_extreme_weights():
    generator = np.random.default_rng(0)
    result_count = 0
    for seed in range(300):
        scores, labels, _ = make_scores(seed, seed % 3, generator.integers(10, 200))
        scores += labels * generator.choice([-20, 0, 3, 20])
        weights = generator.lognormal(0, generator.choice([0.1, 2]), len(scores))
        weights[generator.random(len(scores)) < generator.choice([0, 0.2])] *= -1
        class_weights = weights[labels], weights[~labels]
        if any(len(w) < 2 or w.sum() <= np.sqrt(2 * w @ w) for w in class_weights):
            continue
        roc = compute_roc(scores, labels, weights)
        result_count += 1
        assert 0 <= roc.auc_interval[0] <= roc.auc <= roc.auc_interval[1] <= 1
        for point in map(roc.compute_rejection, (1e-9, 0.1, 0.5, 0.9, 1 - 1e-9)):
            low, high = point.interval
            assert 1 <= low <= point.rejection < np.inf
            assert point.is_bound if high is None else point.rejection <= high
    assert result_count > 150


def test_compute_rejection_is_bound_if_one_weight_dominates_passing_jets():
    scores = np.concatenate([np.linspace(1, 2, 100), np.linspace(3, 4, 20), np.zeros(1000)])
    labels = np.arange(len(scores)) < 100
    weights = np.ones(len(scores))
    assert not compute_roc(scores, labels, weights).compute_rejection(0.5).is_bound
    weights[100] = 30
    assert compute_roc(scores, labels, weights).compute_rejection(0.5).is_bound


def test_compute_roc_accepts_columns_lists_and_signed_labels():
    scores, labels, _ = make_scores(4)
    original_scores = scores.copy()
    expected = compute_roc(scores, labels)
    actual = compute_roc(scores[:, None], np.where(labels, 1, -1).tolist(), confidence=0.68)
    assert actual.auc == expected.auc
    assert np.ptp(actual.auc_interval) == pytest.approx(np.ptp(expected.auc_interval) / 2, rel=0.05)
    assert scores.tolist() == original_scores.tolist()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scores": [1, np.nan, 2, np.inf]}, "2 of the scores are NaN.*index 1"),
        ({"scores": np.ma.masked_equal([1, 2, 3, 4], 3)}, "masked. The first has the index 2"),
        ({"scores": np.ones((4, 2))}, r"one value for each jet, not the shape \(4, 2\)"),
        ({"scores": [[1], [2, 3], [4], [5]]}, "scores is not an array of numbers"),
        ({"labels": [0, 1, 1]}, "4 scores, but 3 labels"),
        ({"labels": [1, 1, 1, 1]}, "4 signal and 0 background jets"),
        ({"labels": [0, 1, 2, 1]}, "values include 0, 1, 2"),
        ({"labels": [0, 1, -1, 1]}, "values include -1, 0, 1"),
        ({"labels": ["top", "qcd"] * 2}, 'jets.label == "top"'),
        ({"scores": [], "labels": []}, "0 signal and 0 background jets"),
        ({"weights": [1, 2]}, "4 scores, but 2 weights"),
        ({"weights": [1, 1, np.nan, 1]}, "1 of the weights are NaN"),
        ({"weights": [1, 1, 0, 0]}, "0 signal and 2 background jets with a non-zero weight"),
        ({"weights": [1, 1, -1, -1]}, "signal jets must have a positive sum"),
        ({"weights": [1, 100, 1, 1]}, "background jets are equivalent to 1 unweighted jets"),
        ({"confidence": 95}, "confidence must be a number between 0 and 1"),
    ],
)
def test_compute_roc_rejects_invalid_input(changes, message):
    with pytest.raises(JetrayError, match=message):
        compute_roc(**{"scores": [1, 2, 3, 4], "labels": [0, 0, 1, 1]} | changes)


@pytest.mark.parametrize("efficiency", [0, 1, 50, np.nan, "0.5"])
def test_compute_rejection_rejects_invalid_efficiency(efficiency):
    with pytest.raises(JetrayError, match="efficiency must be a number between 0 and 1"):
        compute_roc([1, 2, 3, 4], [0, 0, 1, 1]).compute_rejection(efficiency)
