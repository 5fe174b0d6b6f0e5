import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from jetray.errors import JetrayError
from jetray.stats.roc import Roc


def sample_roc(generator, shift, signal_count, background_count):
    """Return the curve of unit Gaussians whose means differ by `shift`."""
    return Roc(generator.normal(shift, 1, signal_count), generator.normal(0, 1, background_count))


@pytest.mark.parametrize("decimal_count", [0, 1, 8], ids=["many ties", "some ties", "no ties"])
@pytest.mark.parametrize("seed", range(5))
def test_roc_matches_scikit_learn(seed, decimal_count):
    generator = np.random.default_rng(seed)
    signal = generator.normal(1, 1, 301).round(decimal_count)
    background = generator.normal(0, 1, 777).round(decimal_count)
    labels = np.repeat([1, 0], [301, 777])
    scores = np.concatenate([signal, background])
    weights = 1 / np.where(labels, 301, 777)
    expected_loss = metrics.log_loss(labels, 1 / (1 + np.exp(-scores)), sample_weight=weights)
    false_rates, true_rates, _ = metrics.roc_curve(labels, scores, drop_intermediate=False)

    roc = Roc(signal, background)
    assert roc.compute_auc().value == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert roc.compute_cross_entropy().value == pytest.approx(expected_loss)
    for efficiency in (0.3, 0.5, 0.9):
        expected = 1 / np.interp(efficiency, true_rates, false_rates)
        assert roc.compute_rejection(efficiency).value == pytest.approx(expected)


@pytest.mark.parametrize(("signal_count", "background_count"), [(800, 800), (200, 5000)])
def test_roc_intervals_cover_closed_form(signal_count, background_count):
    generator = np.random.default_rng(0)
    shift = 1.8
    truths = stats.norm.cdf(shift / 2**0.5), 1 / stats.norm.sf(shift)
    is_covered = []
    for _ in range(600):
        roc = sample_roc(generator, shift, signal_count, background_count)
        intervals = roc.compute_auc_interval(), roc.compute_rejection(0.5).interval
        pairs = zip(intervals, truths, strict=True)
        is_covered.append([low < truth < high for (low, high), truth in pairs])
    assert np.mean(is_covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)


def test_rejection_is_bound_if_no_background_passes():
    roc = Roc(np.arange(1000.0) + 5000, np.arange(3000.0))
    rejection = roc.compute_rejection(0.5)
    assert rejection.is_bound
    assert rejection.value == pytest.approx(1 / (1 - 0.05 ** (1 / 3000)))  # the rule of three
    assert rejection.interval == [rejection.value, None]
    low, high = roc.compute_auc_interval()
    assert 0.99 < low < high == 1


def test_rejection_bound_covers_true_value():
    generator = np.random.default_rng(0)
    shift = 2.8
    rejections = [sample_roc(generator, shift, 800, 800).compute_rejection(0.5) for _ in range(500)]
    bounds = np.array([rejection.value for rejection in rejections if rejection.is_bound])
    assert len(bounds) > 400
    assert np.mean(bounds > 1 / stats.norm.sf(shift)) <= 0.05


def test_roc_treats_constant_score_as_random():
    roc = Roc(np.zeros(50), np.zeros(70))
    assert roc.compute_auc().value == 0.5
    assert roc.compute_rejection(0.5).value == 2


@pytest.mark.parametrize("signal", [[1.0], [1.0, np.nan], [1.0, np.inf]])
def test_roc_rejects_single_or_non_finite_scores(signal):
    with pytest.raises(JetrayError):
        Roc(np.array(signal), np.zeros(5))
