"""One trial: the networks of a study, on jets from a truth, without Ray."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.closure.truths import DensityProcess, Process, Truth
from benchmarks.splits import TokensByClass, train_network
from jetray.config import StudyConfig, load_study_config
from jetray.config.auto import apply_sizes
from jetray.density.inference.scoring import compute_logits
from jetray.density.model_config import ModelConfig
from jetray.density.nn.network import Network
from jetray.density.nn.transformer import Density
from jetray.density.tokenizer import Binning
from jetray.ragged import Array
from jetray.seeds import derive_seed
from jetray.workflows.study.cost_model import Hardware, SourceSize
from jetray.workflows.study.sizing import choose_sizes

TWIN = "twin"  # a signal class that has the background's distribution
TEST_JET_COUNT = 4000
REFERENCE_JET_COUNT = 20_000  # for the true curves

# By `<curve>/<split>/<signal>`: the signal jets' scores, and the background jets'.
Scores = dict[str, Array]


def run_trial(truth: Truth, train_jet_count: int, seed: int) -> Scores:
    """Train as `jetray run --data` does, and return the scores of the held-out jets."""
    background = truth.classes[0]
    true_classes = {name: name for name in truth.classes} | {TWIN: background}
    classes = tuple(true_classes)
    jet_counts = {"train": train_jet_count, "val": train_jet_count // 9, "test": TEST_JET_COUNT}
    config = choose_config(classes, jet_counts)

    def sample_splits(process: Process, names: dict[str, str]) -> dict[str, TokensByClass]:
        prefix = seed, train_jet_count, "source" if process is truth.process else "synthetic"
        return {
            split: {
                label: process.sample_tokens(name, jet_count, derive_seed(*prefix, split, label))
                for label, name in names.items()
            }
            for split, jet_count in jet_counts.items()
        }

    def train_classifier(jets: dict[str, TokensByClass]) -> Network[Any]:
        settings = config.classifier
        model_config = ModelConfig(
            classes, Binning(), settings.network, "classifier", settings.architecture
        )
        return train_network(model_config, settings.training, jets["train"], jets["val"], seed)

    source = sample_splits(truth.process, true_classes)
    settings = config.density
    model_config = ModelConfig(classes, Binning(), settings.network, settings.head)
    density = train_network(model_config, settings.training, source["train"], source["val"], seed)
    assert isinstance(density, Density)
    learnt_process = DensityProcess(density)
    synthetic = sample_splits(learnt_process, {name: name for name in classes})
    source_classifier, matched_classifier = map(train_classifier, (source, synthetic))

    scores = _score_llr("optimum/test", learnt_process, synthetic["test"])
    scores |= _score_logits("matched_classifier/test", matched_classifier, synthetic["test"])
    for split in ("val", "test"):
        jets = source[split]
        scores |= _score_llr(f"llr_on_source/{split}", learnt_process, jets)
        scores |= _score_logits(f"classifier_on_source/{split}", source_classifier, jets)
        scores |= _score_logits(f"synthetic_classifier_on_source/{split}", matched_classifier, jets)
    return scores


def score_reference_jets(truth: Truth) -> Scores:
    """Return the true LLRs of a large sample, under the curve name `truth`."""
    jets = {
        name: truth.process.sample_tokens(name, REFERENCE_JET_COUNT, derive_seed(0, "truth", name))
        for name in truth.classes
    }
    return _score_llr("truth/test", truth.process, jets)


def choose_config(classes: tuple[str, ...], jet_counts: dict[str, int]) -> StudyConfig:
    """Return the study that the preset `auto` chooses for these jets on a laptop."""
    base = load_study_config("demo")
    base = replace(base, data=replace(base.data, background=classes[0], signals=classes[1:]))
    source_size = SourceSize(dict.fromkeys(classes, jet_counts))
    return apply_sizes(base, choose_sizes(base, source_size, Hardware(cpu_count=8)))


def _score_llr(prefix: str, process: Process, jets: TokensByClass) -> Scores:
    return _score_tasks(
        prefix, jets, lambda name, model: process.compute_log_probs(jets[name], model)
    )


def _score_logits(prefix: str, classifier: Network[Any], jets: TokensByClass) -> Scores:
    logits = {name: compute_logits(classifier, tokens) for name, tokens in jets.items()}
    get_label = classifier.classes.index
    return _score_tasks(prefix, jets, lambda name, model: logits[name][:, get_label(model)])


def _score_tasks(
    prefix: str, jets: TokensByClass, score_jets: Callable[[str, str], Array]
) -> Scores:
    """`score_jets(a, b)` is the score of the jets of class a under the hypothesis b."""
    background, *signals = jets
    background_scores = score_jets(background, background)
    return {
        f"{prefix}/{signal}": np.stack(
            [
                score_jets(signal, signal) - score_jets(signal, background),
                score_jets(background, signal) - background_scores,
            ]
        )
        for signal in signals
    }
