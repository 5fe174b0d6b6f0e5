"""Coverage of the intervals of `compute_roc` with weights, by simulation against closed forms.

    python -m tests.stats.weighted_coverage [REPETITIONS]

prints the table. In every scheme, the weighted classes are N(SHIFT, 1) and N(0, 1).
"""

import sys

import numpy as np
from scipy import stats

from jetray.stats.roc_result import compute_roc

SHIFT = 1.5
EFFICIENCIES = (0.3, 0.5, 0.9)
SCHEMES = ("lognormal", "negative", "oversampled tail", "undersampled tail")


def sample_weighted_class(generator, scheme, mean, jet_count):
    """Return scores, and the weights with which they follow N(`mean`, 1)."""
    if scheme == "lognormal":
        return generator.normal(mean, 1, jet_count), generator.lognormal(0, 1, jet_count)
    if scheme == "negative":
        weights = np.where(generator.random(jet_count) < 0.2, -1.0, 1.0)
        return generator.normal(mean, 1, jet_count), weights
    bias = 1.0 if scheme == "oversampled tail" else -0.5
    offsets = generator.normal(bias, 1, jet_count)
    return mean + offsets, np.exp(-bias * offsets)


def measure_weighted_coverage(scheme, jet_count, repetition_count, seed=0):
    """Return (repetitions, 4) values, lower ends and upper ends, and the four true values.

    The four are the AUC and the rejections at `EFFICIENCIES`. An open end is infinite.
    """
    generator = np.random.default_rng(seed)
    cuts = SHIFT + stats.norm.isf(EFFICIENCIES)
    truths = np.array([stats.norm.cdf(SHIFT / 2**0.5), *(1 / stats.norm.sf(cuts))])
    rows = []
    for _ in range(repetition_count):
        samples = [sample_weighted_class(generator, scheme, x, jet_count) for x in (SHIFT, 0)]
        scores, weights = np.hstack(samples)
        roc = compute_roc(scores, np.repeat([1, 0], jet_count), weights)
        row = [(roc.auc, *roc.auc_interval)]
        for point in map(roc.compute_rejection, EFFICIENCIES):
            row.append((point.rejection, point.interval[0], point.interval[1] or np.inf))
        rows.append(row)
    return *np.moveaxis(rows, 2, 0), truths


def main():
    repetition_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for scheme in SCHEMES:
        for jet_count in (100, 500, 5000):
            _, low, high, truths = measure_weighted_coverage(scheme, jet_count, repetition_count)
            print(scheme, jet_count, np.mean((low <= truths) & (truths <= high), axis=0))


if __name__ == "__main__":
    main()
