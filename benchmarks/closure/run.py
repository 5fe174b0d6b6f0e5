"""How close the limit comes to known optima, and how often its interval covers them.

    python -m benchmarks.closure --out DIRECTORY [--data DIRECTORY] [--truths NAME ...]
        [--sizes 1000 3000 10000] [--seeds 0 1 2] [--processes 2]

Each trial's scores are stored, so a second call runs only the missing trials. Delete the directory
after a change to the networks or their training.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

from benchmarks.closure.summary import Trial, get_reference_path, print_summary
from benchmarks.closure.trial import Scores, run_trial, score_reference_jets
from benchmarks.closure.truths import TRUTH_NAMES, load_truth
from jetray.data.files import BUNDLED_SAMPLE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", default=BUNDLED_SAMPLE, help="the frozen densities' jets")
    parser.add_argument("--truths", nargs="+", choices=TRUTH_NAMES, default=TRUTH_NAMES)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 3000, 10_000])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    trials = [
        Trial(truth, size, seed)
        for seed, size, truth in product(options.seeds, options.sizes, options.truths)
    ]
    with ProcessPoolExecutor(options.processes, None, torch.set_num_threads, (1,)) as pool:
        list(pool.map(partial(store_reference, options.data, options.out), options.truths))
        for trial in pool.map(partial(store_trial, options.data, options.out), trials):
            print(f"Finished {trial}", flush=True)
    print_summary(options.out, trials)


def store_reference(data_directory: str, output_directory: Path, truth_name: str) -> None:
    path = get_reference_path(output_directory, truth_name)
    if not path.exists():
        truth = load_truth(truth_name, data_directory, output_directory)
        save_scores(path, score_reference_jets(truth))


def store_trial(data_directory: str, output_directory: Path, trial: Trial) -> Trial:
    path = trial.get_path(output_directory)
    if not path.exists():
        truth = load_truth(trial.truth, data_directory, output_directory)
        save_scores(path, run_trial(truth, trial.train_jet_count, trial.seed))
    return trial


def save_scores(path: Path, scores: Scores) -> None:
    partial_path = path.with_suffix(".partial.npz")
    np.savez(partial_path, allow_pickle=False, **scores)
    partial_path.rename(path)
