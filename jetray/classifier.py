"""The public interface to a study's trained tagger: `Classifier` and `load_classifier`."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from jetray.density.inference.scoring import compute_logits
from jetray.density.nn.network import Network
from jetray.density.tokenizer import Tokens
from jetray.ragged import Array
from jetray.scorer import InputConfig, JetScorer, load_input_config
from jetray.storage.directory import Directory
from jetray.storage.run_index import TrainingJets, find_classifier_weights, find_density_weights
from jetray.storage.stage import Stage
from jetray.taggers.loading import load_network


class Classifier(JetScorer):
    """The tagger of one study, with the options that define its input.

    `load_classifier` returns the classifier of a study.

    Args:
        networks: One network for all classes, or one for each signal. They have the same binning,
            and the same background as their first class.
        trained_on: See the attribute.
        inputs: The study's read options and training range.

    Attributes:
        classes: The background, then the signals. These are the columns of `predict_logits`.
        trained_on: The training jets: "source", "synthetic" or "unbinned".
        binning: The bin edges.
        read_options: The study's options of `jetray.read` that differ from the defaults.
        pt_range: The range of the source jets' scalar pT sum in GeV, or None if it is unknown.

    Example:
        >>> classifier = jetray.load_classifier("runs/demo")  # doctest: +SKIP
        >>> jets = classifier.read("new_jets.root")  # doctest: +SKIP
        >>> classifier.predict_logits(jets)[:, classifier.classes.index("top")]  # doctest: +SKIP
    """

    def __init__(
        self, networks: Iterable[Network[Any]], trained_on: TrainingJets, inputs: InputConfig
    ) -> None:
        self.networks = tuple(networks)
        self.trained_on = trained_on
        signals = [signal for network in self.networks for signal in network.classes[1:]]
        first_network = self.networks[0]
        super().__init__((first_network.classes[0], *signals), first_network.binning, inputs)
        self.is_unbinned = trained_on == "unbinned"

    def predict_logits(self, jets: Any) -> Array:
        """Return each class's logit, relative to the background's.

        Column 0 is therefore 0, and a signal's column is its score against the background:

            logit(class) ≈ ln p(class | jet) − ln p(background | jet)

        The softmax of a row gives the probabilities of `classes`, with the class fractions of the
        training jets as priors. Particles are selected as in `Model.log_prob`.

        Args:
            jets: Any input of `emds`, with momenta in GeV. Unless it stores the jets' axes, as
                `Jets` do, each axis is the direction of the summed constituents.

        Returns:
            The logits in the order of `jets`, as (jets, classes) float64. The row of a jet without
            constituents is NaN.

        Raises:
            JetrayError: If `jets` are invalid, are far outside the training range, or were read
                without an option of the study that cannot be applied afterwards, such as
                `charged_only`.

        Example:
            >>> classifier.predict_logits(jets[:100]).shape  # doctest: +SKIP
            (100, 5)
        """
        token_chunks = self._encode_jets(jets, keep_unbinned=self.is_unbinned)
        logits = (compute_relative_logits(self, tokens) for tokens in token_chunks)
        return np.concatenate([np.empty((0, len(self.classes))), *logits])

    def __repr__(self) -> str:
        return f"<Classifier of {', '.join(self.classes)}, trained on {self.trained_on} jets>"


def compute_relative_logits(classifier: Classifier, tokens: Tokens) -> Array:
    """Return the result of `Classifier.predict_logits` for jets that are already encoded."""
    is_nonempty = tokens.counts > 0
    nonempty_tokens = tokens[is_nonempty]
    columns = [np.zeros((len(nonempty_tokens), 1))]
    for network in classifier.networks:
        network_logits = compute_logits(network, nonempty_tokens)
        columns.append(network_logits[:, 1:] - network_logits[:, :1])
    logits = np.full((len(tokens), len(classifier.classes)), np.nan)
    logits[is_nonempty] = np.hstack(columns)
    return logits


def load_classifier(
    path: str | os.PathLike[str],
    device: str | torch.device | None = None,
    *,
    trained_on: TrainingJets = "source",
    architecture: type[torch.nn.Module] | str | None = None,
) -> Classifier:
    """Load a classifier of a study.

    Args:
        path: A run directory.
        device: The torch device. The default is the GPU if torch can use one, and else the CPU.
        trained_on: "source" selects the classifier that was trained on the user's jets, and
            "synthetic" the one that the study compares with the optimum. "unbinned" was trained on
            source jets without binning, and exists if the study had `controls.unbinned`.
        architecture: If the study trained a user's module, its class or its
            `package.module:ClassName`. Code that a run directory names is never imported.

    Returns:
        The classifier, with the study's read options and training range.

    Raises:
        JetrayError: If `path` has no finished study or no such classifier, a stored file is
            corrupt, or `architecture` is missing or does not match the study's.

    Example:
        >>> load_classifier("runs/demo", device="cpu")  # doctest: +SKIP
        <Classifier of qcd, top, w, z, hgg, trained on source jets>
    """
    directory = Directory(path)
    weight_files = find_classifier_weights(directory, trained_on)
    networks = [load_network(file, device, architecture) for file in weight_files]
    density_weights, *_ = find_density_weights(directory).values()
    inputs = load_input_config(directory, Stage(density_weights.directory), networks[0].binning)
    return Classifier(networks, trained_on, inputs)
