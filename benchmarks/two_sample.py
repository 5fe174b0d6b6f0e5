"""Each two-sample test's rejection rate at the 5% level, without and with a 5% shift in pT.

python -m benchmarks.two_sample [--data FILES]
"""

import argparse

import numpy as np
from joblib import Parallel, delayed

import jetray
from jetray.data.files import BUNDLED_SAMPLE
from jetray.density.tokenizer import Binning
from jetray.jets import Jets
from jetray.ragged import Array
from jetray.workflows.study.measurements.two_sample import (
    add_pt_distance,
    compute_features,
    run_all_tests,
)

PT_SCALE = 1.05
PERMUTATION_COUNT = 99
NULL_SAMPLE_SIZE = 100
NULL_TRIAL_COUNT = 2000
POWER_SAMPLE_SIZES = (100, 150, 200, 300, 400, 600, 800, 1200)
POWER_TRIAL_COUNT = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=BUNDLED_SAMPLE, help="files with at least 2,400 QCD jets")
    jets = jetray.read(parser.parse_args().data)
    jets = jets[jets.label == "qcd"][: 2 * max(POWER_SAMPLE_SIZES)]
    shifted_jets = Jets(jets.p4 * PT_SCALE, jets.offsets, jets.axis)
    binning = Binning()
    pool = Jets.concatenate([binning.decode(binning.encode(x)) for x in (jets, shifted_jets)])
    features = compute_features(pool)
    emds = jetray.emds(jetray.prepare(pool), norm=True).astype(np.float32)

    with Parallel(n_jobs=-1) as parallel:

        def print_rejection_rates(sample_size: int, trial_count: int, is_shifted: bool) -> None:
            trials = parallel(
                delayed(run_trial)(features, emds, sample_size, is_shifted, seed)
                for seed in range(trial_count)
            )
            rates = ", ".join(
                f"{name} {np.mean([trial[name] for trial in trials]):.1%}" for name in trials[0]
            )
            title = "shifted" if is_shifted else "null"
            print(f"{title}, {sample_size} jets a side, {trial_count} trials: {rates}", flush=True)

        print_rejection_rates(NULL_SAMPLE_SIZE, NULL_TRIAL_COUNT, is_shifted=False)
        for sample_size in POWER_SAMPLE_SIZES:
            print_rejection_rates(sample_size, POWER_TRIAL_COUNT, is_shifted=True)


def run_trial(
    features: dict[str, Array], emds: Array, sample_size: int, is_shifted: bool, seed: int
) -> dict[str, bool]:
    """Draw two samples with no jet in common, and return whether each test rejects.

    `features` and `emds` are of the original jets, followed by the same jets shifted.
    """
    jet_count = len(emds) // 2
    random = np.random.default_rng([seed, sample_size])
    indices = random.choice(jet_count, 2 * sample_size, replace=False)
    if is_shifted:
        indices[sample_size:] += jet_count
    first = {name: values[indices[:sample_size]] for name, values in features.items()}
    second = {name: values[indices[sample_size:]] for name, values in features.items()}
    distances = add_pt_distance(emds[np.ix_(indices, indices)], features["pt"][indices])
    results = run_all_tests(first, second, distances, PERMUTATION_COUNT, 10 * seed)
    return {name: result["p_value"] <= 0.05 for name, result in results.items()}


if __name__ == "__main__":
    main()
