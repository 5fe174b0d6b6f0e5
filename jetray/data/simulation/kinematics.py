"""Conversions between four-vectors (px, py, pz, E) and collider coordinates."""

import numpy as np

from jetray.data.simulation.records import Floats

_MIN_PT = 1e-12  # avoids a division by zero for beam remnants


def compute_pt_eta_phi(momentum: Floats) -> tuple[Floats, Floats, Floats]:
    """Return pT, pseudorapidity and azimuth of (..., 4) four-vectors."""
    px, py, pz = momentum[..., 0], momentum[..., 1], momentum[..., 2]
    pt = np.hypot(px, py)
    return pt, np.arcsinh(pz / np.maximum(pt, _MIN_PT)), np.arctan2(py, px)


def build_four_vectors(pt: Floats, eta: Floats, phi: Floats, mass: Floats | float = 0.0) -> Floats:
    """Return (n, 4) four-vectors from collider coordinates."""
    energy = np.hypot(pt * np.cosh(eta), mass)
    return np.stack([pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta), energy], axis=1)


def wrap_angle(angle: Floats) -> Floats:
    """Return the equivalent angles in [-pi, pi).

    `jets.wrap_phi` rounds differently, so using it here would change a seed's output.
    """
    return (angle + np.pi) % (2 * np.pi) - np.pi
