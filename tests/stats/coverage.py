"""Coverage of every interval of a study, by simulation against closed forms.

    python -m tests.stats.coverage [REPETITIONS]

prints the table for all scenarios and sample sizes.
"""

import sys
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

from jetray.stats import information, tagging, transfer
from jetray.stats.roc import Roc
from jetray.stats.scaling.losses import compute_mean_loss

TAGGER_NOISE = 0.6  # the tagger's input is x plus Gaussian noise of this width
TAGGER_WIDTH = np.hypot(1, TAGGER_NOISE)  # the standard deviation of that input
WORKING_POINTS = {"r90": 0.9, "r50": 0.5, "r30": 0.3}
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(150)


@dataclass(frozen=True)
class Scenario:
    """Background is N(0, 1). Signal is N(shift, 1), or N(0, 1) with probability `lost_fraction`.

    Scores are rounded to multiples of `step`, if it is positive, which gives ties.
    """

    shift: float
    lost_fraction: float = 0
    step: float = 0

    @property
    def is_exact(self):
        """Whether the score is the exact log-likelihood ratio."""
        return not (self.lost_fraction or self.step)

    def sample_rocs(self, generator, signal_count, background_count):
        """Return the optimum's and the tagger's curves on the same jets."""
        is_lost = generator.random(signal_count) < self.lost_fraction
        samples = [
            generator.normal(np.where(is_lost, 0, self.shift)),
            generator.normal(size=background_count),
        ]
        noisy_samples = [x + TAGGER_NOISE * generator.normal(size=len(x)) for x in samples]
        tagger_shift = self.shift / TAGGER_WIDTH
        return (
            Roc(*(self._compute_scores(x, self.shift) for x in samples)),
            Roc(*(self._compute_scores(x / TAGGER_WIDTH, tagger_shift) for x in noisy_samples)),
        )

    def _compute_scores(self, x, shift):
        if self.step:
            return np.round(x / self.step)
        return shift * x - shift**2 / 2 if shift else x

    def compute_truth(self, shift):
        """Return the AUC and the rejections of unit Gaussians whose means differ by `shift`."""
        lost_fraction = self.lost_fraction

        def compute_efficiency(cut):
            shifted, unshifted = stats.norm.sf(cut - shift), stats.norm.sf(cut)
            return (1 - lost_fraction) * shifted + lost_fraction * unshifted

        if self.step:
            cuts = (np.arange(40, -40, -1) + 0.5) * self.step
            efficiencies = compute_efficiency(cuts)
            rates = stats.norm.sf(cuts)
            truth = {
                name: 1 / np.interp(efficiency, efficiencies, rates)
                for name, efficiency in WORKING_POINTS.items()
            }
            return truth | {"auc": np.trapezoid(efficiencies, rates)}
        truth = {"auc": (1 - lost_fraction) * stats.norm.cdf(shift / 2**0.5) + lost_fraction / 2}
        for name, efficiency in WORKING_POINTS.items():
            cut = optimize.brentq(lambda x, e=efficiency: compute_efficiency(x) - e, -20, 20)
            truth[name] = 1 / stats.norm.sf(cut)
        return truth


def compute_cross_entropy(shift):
    return np.logaddexp(0, -shift * _NODES - shift**2 / 2) @ _WEIGHTS / _WEIGHTS.sum()


def iterate_intervals(scenario, optimum, tagger, true_optimum, true_tagger):
    """Yield each interval's name, its ends and the true value."""
    summary = tagging.summarise_roc(optimum, WORKING_POINTS)
    rocs = {"llr_on_source": optimum}
    bound = transfer.compute_lower_bound(rocs, rocs, WORKING_POINTS)
    for name, truth in true_optimum.items():
        yield name, summary[f"{name}_interval"], truth
        yield f"bound_{name}", [bound[name], None], truth
    auc_gap = optimum.compute_auc() - tagger.compute_auc()
    yield "gap_auc", auc_gap.interval, true_optimum["auc"] - true_tagger["auc"]
    shift = scenario.shift
    if not (scenario.is_exact and shift):
        return

    task = tagging.measure_task(optimum, tagger, {}, WORKING_POINTS)
    for name in WORKING_POINTS:
        true_ratio = true_optimum[name] / true_tagger[name]
        yield f"optimum_{name}", task["optimum"][f"{name}_interval"], true_optimum[name]
        yield f"gap_{name}", task["gap"][f"{name}_ratio_interval"], true_ratio
    true_loss = compute_cross_entropy(shift / TAGGER_WIDTH)
    true_loss_gap = true_loss - compute_cross_entropy(shift)
    yield "gap_loss", task["gap"]["cross_entropy_interval"], true_loss_gap
    losses = [np.logaddexp(0, -tagger.signal), np.logaddexp(0, tagger.background)]
    mean_loss = compute_mean_loss(losses, tagger.compute_cross_entropy().rare_influence)
    yield "loss", mean_loss["loss_interval"], true_loss
    divergences = information.compute_divergences(optimum)
    yield "divergence", divergences["divergence_interval"], shift**2 / 2
    yield "slope", transfer.fit_calibration(optimum)["slope_interval"], 1
    # A squared unit Gaussian gives a strongly skewed −ln p with a mean of 1.
    log_prob = -(((optimum.signal - shift**2 / 2) / shift) ** 2)
    yield "entropy", information.compute_entropy(log_prob, np.ones(1))["per_jet_interval"], 1


def measure_coverage(scenario, signal_count, background_count, repetition_count, seed=0):
    """Return, by name, whether each interval that has at least one end contains the truth."""
    generator = np.random.default_rng(seed)
    truths = [scenario.compute_truth(scenario.shift / width) for width in (1, TAGGER_WIDTH)]
    coverage = defaultdict(list)
    for _ in range(repetition_count):
        rocs = scenario.sample_rocs(generator, signal_count, background_count)
        for name, (low, high), truth in iterate_intervals(scenario, *rocs, *truths):
            if low is None and high is None:
                continue
            tolerance = 1e-9 * abs(truth)
            is_above_low = low is None or low <= truth + tolerance
            is_below_high = high is None or truth - tolerance <= high
            coverage[name].append(is_above_low and is_below_high)
    return coverage


def main():
    repetition_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    scenarios = [*map(Scenario, (0, 1, 2.5, 4.5)), Scenario(5, 0.03), Scenario(2, step=2)]
    sizes = [(2, 2), (2, 500), (3, 500), (500, 3), (10, 10), (20, 500), (500, 20), (50, 50)]
    for scenario in scenarios:
        for size in [*sizes, (300, 300), (2000, 2000)]:
            coverage = measure_coverage(scenario, *size, repetition_count)
            cells = (f"{name}={np.mean(x):.3f}/{len(x)}" for name, x in coverage.items())
            print(scenario, size, *cells, flush=True)


if __name__ == "__main__":
    main()
