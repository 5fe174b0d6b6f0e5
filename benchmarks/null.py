"""The null control with a shared network, with one per class, and with an injected difference.

python -m benchmarks.null [--data DIRECTORY] [--set KEY=VALUE]... [--seeds 0 1 2]
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
import torch
from scipy import special

from benchmarks.splits import TokensByClass, read_splits, train_network
from jetray.config import StudyConfig, load_study_config
from jetray.data.files import BUNDLED_SAMPLE
from jetray.density.inference.sampling import sample_tokens
from jetray.density.inference.scoring import compute_log_probs
from jetray.density.model_config import ModelConfig
from jetray.density.nn.transformer import Density
from jetray.density.tokenizer import Binning, Tokens
from jetray.jet_classes import get_half_class_names
from jetray.ragged import Array
from jetray.seeds import derive_seed
from jetray.stats.roc import Roc

VARIANTS = ("shared", "per_class", "planted")
# The log-odds that a jet is in the first half, per standard deviation of its multiplicity.
PLANTED_LOG_ODDS = 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=BUNDLED_SAMPLE, help="a directory in JetClass's layout")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    options = parser.parse_args()
    print("AUCs for", ", ".join(load_study_config("demo", options.set).data.classes))
    variants, seeds = zip(*product(options.variants, options.seeds), strict=True)
    with ProcessPoolExecutor(2) as pool:
        for summary in pool.map(partial(run_trial, options.data, options.set), variants, seeds):
            print(summary, flush=True)


def run_trial(data_directory: str, overrides: list[str], variant: str, seed: int) -> str:
    """Train densities on two halves of each class, and return a summary of their separation."""
    torch.set_num_threads(1)
    mode = "per_class" if variant == "per_class" else "shared"
    study = load_study_config("demo", [*overrides, f"seed={seed}", f"density.mode={mode}"])
    rng = np.random.default_rng(seed)
    classes = study.data.classes
    train, val, test = (
        split_into_halves(jets, variant, rng) for jets in read_splits(data_directory, classes)
    )
    densities = train_densities(study, train, val)

    def compute_llr(tokens: Tokens, first: str, second: str) -> Array:
        first_log_probs = compute_log_probs(densities[first], tokens, first)
        return first_log_probs - compute_log_probs(densities[second], tokens, second)

    def format_aucs(jets: TokensByClass, score_jets: Callable[[Tokens, str, str], Array]) -> str:
        aucs = []
        for first, second in map(get_half_class_names, classes):
            scores = (score_jets(jets[half], first, second) for half in (first, second))
            aucs.append(Roc(*scores).compute_auc().value)
        return " ".join(f"{auc:.3f}" for auc in aucs)

    samples = {}
    losses = []
    for class_name, density in densities.items():
        class_seed = derive_seed(seed, class_name)
        samples[class_name], _ = sample_tokens(density, class_name, study.controls.jets, class_seed)
        losses.append(-compute_log_probs(density, test[class_name], class_name).mean())
    optimum_aucs = format_aucs(samples, compute_llr)
    summary = f"{variant:9} seed {seed}: optimum {optimum_aucs}, test loss {np.mean(losses):.2f}"
    if variant == "planted":
        llr_aucs = format_aucs(test, compute_llr)
        # The true likelihood ratio is monotonic in the multiplicity.
        true_aucs = format_aucs(test, lambda tokens, *_: tokens.counts)
        summary += f"\n  held-out jets: LLR {llr_aucs}, true ratio {true_aucs}"
    return summary


def split_into_halves(jets: TokensByClass, variant: str, rng: np.random.Generator) -> TokensByClass:
    """Split each class at random. With "planted", the split depends on the multiplicity."""
    halves = {}
    for class_name, tokens in jets.items():
        is_first = rng.permutation(len(tokens)) % 2 == 0
        if variant == "planted":
            z_scores = (tokens.counts - tokens.counts.mean()) / tokens.counts.std()
            is_first = rng.random(len(tokens)) < special.expit(PLANTED_LOG_ODDS * z_scores)
        first, second = get_half_class_names(class_name)
        halves[first] = tokens[is_first]
        halves[second] = tokens[~is_first]
    return halves


def train_densities(
    study: StudyConfig, train: TokensByClass, val: TokensByClass
) -> dict[str, Density]:
    """Return the trained density of each class."""
    config = study.density
    if config.mode == "shared":
        class_groups = [tuple(train)]
    else:
        class_groups = [(class_name,) for class_name in train]
    densities = {}
    for classes in class_groups:
        seed = derive_seed(study.seed, "density", *classes)
        model_config = ModelConfig(classes, Binning(), config.network, config.head)
        density = train_network(model_config, config.training, train, val, seed)
        densities |= dict.fromkeys(classes, density)
    return densities


if __name__ == "__main__":
    main()
