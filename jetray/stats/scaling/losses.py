"""Held-out losses, in a form that is small enough to store and still gives their covariance."""

from collections.abc import Sequence

import numpy as np

from jetray.ragged import Array
from jetray.stats.estimates import compute_mean_interval
from jetray.stats.scaling.results import MeanLoss

BLOCK_COUNT = 200


def compute_mean_loss(losses_by_class: Sequence[Array], rare_loss: float = 0) -> MeanLoss:
    """Return the mean over classes of their jets' mean loss, and each block's term of its error.

    `rare_loss` is the contribution to the mean of a type of jet that the sample may lack.

    >>> compute_mean_loss([np.array([1.0, 3.0]), np.array([4.0, 6.0, 8.0])])["loss"]
    4.0
    """
    class_count = len(losses_by_class)
    block_errors = np.zeros(BLOCK_COUNT)
    for losses in losses_by_class:
        jet_count = len(losses)
        # Bessel's correction, because the blocks deviate from their sample mean.
        scale = (1 - 1 / min(jet_count, BLOCK_COUNT)) ** -0.5 / (jet_count * class_count)
        block_indices = np.arange(jet_count) * BLOCK_COUNT // jet_count
        block_errors += scale * np.bincount(block_indices, losses - losses.mean(), BLOCK_COUNT)
    loss = float(np.mean([losses.mean() for losses in losses_by_class]))
    samples = [losses / class_count for losses in losses_by_class]
    interval = compute_mean_interval(loss, samples, rare_loss)
    return {"loss": loss, "loss_interval": interval, "shares": block_errors.tolist()}


def compute_loss_covariance(losses: Sequence[MeanLoss]) -> Array:
    """Return the covariance matrix of several networks' `losses` on the same jets."""
    block_errors = np.array([loss["shares"] for loss in losses])
    return block_errors @ block_errors.T
