"""The effect of each default setting on the test loss and on the AUC of the LLR.

python -m benchmarks.ablation [--data DIRECTORY] [--seeds 0 1] [--variants NAME ...]
"""

import argparse

import numpy as np
import torch

from benchmarks.splits import TokensByClass, read_splits, train_network
from jetray.config import StudyConfig, load_study_config
from jetray.data.files import BUNDLED_SAMPLE
from jetray.density.inference.scoring import compute_log_probs
from jetray.density.model_config import ModelConfig
from jetray.density.nn.transformer import Density
from jetray.density.tokenizer import Binning
from jetray.stats.roc import Roc

BASELINE = [
    "head=factorised",
    "training.learning_rate=0.005",
    "training.weight_decay=0.01",
    "training.decay=cosine",
]
# Overrides of `density`. Each variant adds a default setting to the previous one, but for `longer`,
# which takes about as long as `kernel`.
VARIANTS = {
    "adamw": [*BASELINE, "training.reflections=false", "training.optimizer=adamw"],
    "muon": [*BASELINE, "training.reflections=false"],
    "reflections": BASELINE,
    "schedule": ["head=factorised"],
    "longer": ["head=factorised", "training.epochs=9"],
    "kernel": [],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=BUNDLED_SAMPLE, help="a directory in JetClass's layout")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    splits = read_splits(options.data, load_study_config("demo").data.classes)
    for seed in options.seeds:
        for name in options.variants:
            overrides = [f"density.{override}" for override in VARIANTS[name]]
            loss, auc = evaluate_config(load_study_config("demo", overrides), seed, *splits)
            print(f"{name}, seed {seed}: {loss:.2f} nats per jet, mean AUC {auc:.4f}", flush=True)


def evaluate_config(
    study: StudyConfig, seed: int, train: TokensByClass, val: TokensByClass, test: TokensByClass
) -> tuple[float, float]:
    """Train a density. Return its mean test loss, and its LLR's mean AUC over the tasks."""
    config = study.density
    model_config = ModelConfig(study.data.classes, Binning(), config.network, config.head)
    density = train_network(model_config, config.training, train, val, seed)
    assert isinstance(density, Density)
    losses = [
        -compute_log_probs(density, tokens, class_name).mean()
        for class_name, tokens in test.items()
    ]
    aucs = []
    for signal, background in study.data.tasks:
        signal_llr, background_llr = (
            compute_log_probs(density, tokens, signal)
            - compute_log_probs(density, tokens, background)
            for tokens in (test[signal], test[background])
        )
        aucs.append(Roc(signal_llr, background_llr).compute_auc().value)
    return float(np.mean(losses)), float(np.mean(aucs))


if __name__ == "__main__":
    main()
