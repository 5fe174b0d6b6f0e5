"""The default classifier beside gradient-boosted trees, trained and tested on the same tokens.

A weak classifier would show a spurious gap to the optimum, so it must beat trees that use all the
standard observables. The classifier has the demo's settings for source jets.

    python -m benchmarks.trees [--data DIRECTORY] [--seeds 0 1 2] [--set KEY=VALUE ...]
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.splits import TokensByClass, read_splits, train_network
from benchmarks.substructure import compute_substructure_features
from jetray.config import StudyConfig, load_study_config
from jetray.data.files import BUNDLED_SAMPLE
from jetray.density.inference.scoring import compute_logits
from jetray.density.model_config import ModelConfig
from jetray.density.tokenizer import Binning
from jetray.ragged import Array
from jetray.stats.estimates import Estimate
from jetray.stats.roc import Roc


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=BUNDLED_SAMPLE, help="a directory in JetClass's layout")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], help="overrides of the demo's config")
    options = parser.parse_args()
    torch.set_num_threads(1)
    study = load_study_config("demo", options.set)
    train, val, test = read_splits(options.data, study.data.classes)
    aucs_by_seed = []
    for seed in options.seeds:
        aucs_by_seed.append(evaluate_classifier(study, seed, train, val, test))
        print_aucs(f"Classifier, seed {seed}", aucs_by_seed[-1])
    trees_aucs = evaluate_trees(train, test)
    print_aucs("Trees", trees_aucs)
    for seed, aucs in zip(options.seeds, aucs_by_seed, strict=True):
        leads = [auc - trees_auc for auc, trees_auc in zip(aucs, trees_aucs, strict=True)]
        print_aucs(f"Classifier minus trees, seed {seed}", leads)


def print_aucs(title: str, aucs: Sequence[Estimate]) -> None:
    cells = ", ".join(f"{auc.value:.4f} ± {auc.error:.4f}" for auc in aucs)
    print(f"{title}: {cells}; mean {np.mean([auc.value for auc in aucs]):.4f}", flush=True)


def evaluate_classifier(
    study: StudyConfig, seed: int, train: TokensByClass, val: TokensByClass, test: TokensByClass
) -> list[Estimate]:
    """Train a classifier, and return its AUC for each signal."""
    config = study.classifier
    model_config = ModelConfig(
        study.data.classes, Binning(), config.network, "classifier", config.architecture
    )
    epoch_count = study.controls.source_epochs or config.training.epochs
    training_config = replace(config.training, epochs=epoch_count)
    classifier = train_network(model_config, training_config, train, val, seed)
    return compute_task_aucs([compute_logits(classifier, tokens) for tokens in test.values()])


def compute_task_aucs(class_logits: Sequence[Array]) -> list[Estimate]:
    """Return each signal's AUC from the (jets, classes) logits of each class's jets."""
    background, *signals = class_logits
    return [
        Roc(logits[:, i] - logits[:, 0], background[:, i] - background[:, 0]).compute_auc()
        for i, logits in enumerate(signals, 1)
    ]


def evaluate_trees(train_tokens: TokensByClass, test_tokens: TokensByClass) -> list[Estimate]:
    """Return each signal's AUC with multi-class or binary trees, whichever is better."""
    train, test = (
        [compute_substructure_features(Binning().decode(tokens)) for tokens in split.values()]
        for split in (train_tokens, test_tokens)
    )
    multiclass_trees = train_trees(train)
    return [
        max(
            compute_trees_auc(multiclass_trees, i, test[i], test[0]),
            compute_trees_auc(train_trees([train[0], train[i]]), 1, test[i], test[0]),
            key=lambda auc: auc.value,
        )
        for i in range(1, len(train))
    ]


def train_trees(class_features: Sequence[Array]) -> HistGradientBoostingClassifier:
    """Fit trees whose label for each array of `class_features` is that array's index."""
    trees = HistGradientBoostingClassifier(
        max_iter=1000,
        learning_rate=0.04,
        max_leaf_nodes=15,
        max_features=0.3,
        early_stopping=True,
        n_iter_no_change=30,
        random_state=0,
    )
    labels = np.repeat(range(len(class_features)), [len(rows) for rows in class_features])
    return trees.fit(np.vstack(class_features), labels)


def compute_trees_auc(
    trees: HistGradientBoostingClassifier, signal_label: int, signal: Array, background: Array
) -> Estimate:
    """Return the AUC of the log-probability ratio of `signal_label` to label 0."""

    def compute_scores(features: Array) -> Array:
        log_probs = np.log(trees.predict_proba(features))
        return log_probs[:, signal_label] - log_probs[:, 0]

    return Roc(compute_scores(signal), compute_scores(background)).compute_auc()


if __name__ == "__main__":
    main()
