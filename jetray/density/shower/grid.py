"""The geometry of the token grid, and sampling from weights on it."""

from typing import NamedTuple

import numba
import numpy as np

from jetray.density.tokenizer import Binning
from jetray.ragged import Array

JET_RADIUS = 0.8
COLLINEAR_CUTOFF = 0.03  # the angle below which the collinear divergence is regulated
_MIN_PT = 1.0  # GeV


class Grid(NamedTuple):
    """A `Binning` in a form that Numba accepts."""

    pt: Array  # (pT bins,) bin centres in GeV
    eta: Array  # (Δη bins,) bin centres
    phi: Array  # (Δφ bins,) bin centres
    eta_step: float
    phi_step: float
    min_pt_bin: int  # the lowest bin above the shower's cutoff
    max_constituents: int


def build_grid(binning: Binning) -> Grid:
    pt = np.exp(binning.log_pt.centres)
    return Grid(
        pt=pt,
        eta=binning.deta.centres,
        phi=binning.dphi.centres,
        eta_step=binning.deta.step,
        phi_step=binning.dphi.step,
        min_pt_bin=int(np.searchsorted(pt, _MIN_PT)),
        max_constituents=binning.max_constituents,
    )


def compute_acceptance(eta: Array, phi: Array) -> Array:
    """Return the jet's cone as (eta, phi) weights. They are positive outside `JET_RADIUS` too."""
    return 1 / (1 + (np.add.outer(eta**2, phi**2) / JET_RADIUS**2) ** 12)


@numba.njit(cache=True)
def sample_index(weights: Array, rng: np.random.Generator) -> int:
    """Return an index with a probability proportional to `weights`."""
    remainder = rng.random() * weights.sum()
    for index in range(len(weights) - 1):
        remainder -= weights[index]
        if remainder < 0:
            return index
    return len(weights) - 1
