"""Scoring of jets with a trained network, in float32 regardless of the training precision."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jetray.density.nn.network import Network
from jetray.density.nn.transformer import Density
from jetray.density.tokenizer import Tokens
from jetray.ragged import Array


def compute_log_probs(density: Density, tokens: Tokens, class_name: str) -> Array:
    """Return each jet's exact log-likelihood under `class_name`, as (jets,) float64."""
    labels = np.full(len(tokens), density.classes.index(class_name))
    return apply_in_batches(density, density.compute_log_probs, tokens, labels)


def compute_prefix_log_probs(
    density: Density, tokens: Tokens, class_name: str, lengths: Sequence[int]
) -> Array:
    """Return the exact log-likelihoods of each jet's prefixes of `lengths`, as (jets, lengths)."""
    labels = np.full(len(tokens), density.classes.index(class_name))
    score_batch = partial(density.compute_prefix_log_probs, lengths=lengths)
    return apply_in_batches(density, score_batch, tokens, labels)


def compute_logits(classifier: Network[Any], tokens: Tokens) -> Array:
    """Return (jets, classes) logits. A difference of columns estimates a log-likelihood ratio."""
    labels = np.zeros(len(tokens), np.int64)
    logits = apply_in_batches(classifier, classifier.compute_logits, tokens, labels)
    return logits.reshape(-1, len(classifier.classes))  # an empty result has one dimension


@torch.no_grad()
def apply_in_batches[BatchType](
    network: Network[BatchType],
    score_batch: Callable[[BatchType], Tensor],
    tokens: Tokens,
    labels: Array,
) -> Array:
    """Return the result of `score_batch` for each jet, from batches of jets of similar length."""
    if not len(tokens):
        return np.empty(0)
    network.eval()
    max_row_count = network.compute_max_scoring_rows()
    order = np.argsort(tokens.counts, kind="stable")
    batch_numbers = np.cumsum(tokens.counts[order] + 1) // max_row_count  # (jets,)
    scores = []
    for indices in np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1):
        scores.append(score_batch(network.pack_batch(tokens[indices], labels[indices])))
    return torch.cat(scores).double().cpu().numpy()[np.argsort(order)]
