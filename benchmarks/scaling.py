"""The coverage of the scaling fit's 95% intervals for a known law, under correlated noise.

python -m benchmarks.scaling [--curves 1000]
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from jetray.ragged import Array
from jetray.stats.scaling.extrapolation import MAX_EXTRAPOLATION_FACTOR, fit_scaling_law


class NoiseModel(NamedTuple):
    correlated_error: float  # from the test jets, and correlated between similar networks
    scatter: float  # independent for each trial


SIZES = np.array(list(product([2e4, 5e4, 1.2e5, 4e5], [778, 2333, 7000, 21_000])))
COMMON_ERROR = 0.5
NOISE_MODELS = [
    NoiseModel(0.0, 0.1),
    NoiseModel(0.03, 0.1),
    NoiseModel(0.1, 0.1),
    NoiseModel(0.1, 0.0),
    NoiseModel(0.1, 0.5),
]
ASYMPTOTE = 150
ALPHA = 0.4
BETA = 0.5


def compute_true_loss(parameter_count: Array, jet_count: Array) -> Array:
    return ASYMPTOTE + 400 / parameter_count**ALPHA + 900 / jet_count**BETA


def check_coverage(noise: NoiseModel, seed: int) -> dict[str, bool]:
    """Fit one noisy curve. Return whether each interval that the fit reports contains the truth."""
    random = np.random.default_rng(seed)
    log_sizes = np.log(SIZES)
    correlations = np.exp(-np.linalg.norm(log_sizes[:, None] - log_sizes, axis=2) / 2)
    known_covariance = COMMON_ERROR**2 + noise.correlated_error**2 * correlations
    covariance = known_covariance + noise.scatter**2 * np.eye(len(SIZES))
    losses = random.multivariate_normal(compute_true_loss(*SIZES.T), covariance)
    fit, _ = fit_scaling_law(SIZES, losses, known_covariance)
    extrapolated_sizes = MAX_EXTRAPOLATION_FACTOR * SIZES.max(0)
    extrapolated_loss = compute_true_loss(*extrapolated_sizes) + noise.scatter * random.normal()
    is_covered = {}
    for name, estimate, truth in (
        ("alpha", fit["alpha"], ALPHA),
        ("beta", fit["beta"], BETA),
        ("asymptote", fit["asymptote"], ASYMPTOTE),
        ("prediction", fit["predictions"]["both"], extrapolated_loss),
    ):
        if "value" in estimate:
            low, high = estimate["interval"]
            is_covered[name] = bool(low <= truth <= high)
    return is_covered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--curves", type=int, default=1000)
    curve_count = parser.parse_args().curves
    with ProcessPoolExecutor() as pool:
        for noise in NOISE_MODELS:
            results = list(pool.map(partial(check_coverage, noise), range(curve_count)))
            interval_counts = Counter(name for result in results for name in result)
            coverages = []
            for name, interval_count in interval_counts.items():
                covered_count = sum(result.get(name, False) for result in results)
                coverages.append(f"{name} {covered_count / interval_count:.1%} of {interval_count}")
            title = f"correlated {noise.correlated_error}, scatter {noise.scatter}"
            print(f"{title}: {', '.join(coverages)}", flush=True)


if __name__ == "__main__":
    main()
