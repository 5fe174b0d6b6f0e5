"""The kinematic cuts on particles, which readers and models must apply identically."""

import numpy as np

from jetray.ragged import Array

_MAX_ETA_CUT = 50  # avoids an overflow in sinh


def is_below_min_pt(pt: Array, min_pt: float | Array) -> Array:
    return pt < min_pt


def is_above_max_eta(pt: Array, pz: Array, max_eta: float) -> Array:
    """Return whether |η| > `max_eta`, computed as |pz| > pT sinh(`max_eta`)."""
    return abs(pz) > np.sinh(min(max_eta, _MAX_ETA_CUT)) * pt
