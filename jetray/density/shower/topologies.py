"""The hard processes of the toy shower, and their fractions in each class."""

from typing import NamedTuple

import numpy as np

BEAM = -1  # the colour partner of a prong that radiates over the whole jet
NO_PRONG = -1
MAX_PRONG_COUNT = 3
QUARK_CHARGE = 4 / 3  # the colour factor C_F
GLUON_CHARGE = 3.0  # the colour factor C_A
_W_MASS = 80.4  # GeV
_HIGGS_MASS = 125.0
_TOP_MASS = 172.5
_MEAN_BOTTOM_QUARK_PAIR_MASS = 100.0  # of the b quark and one quark of the W, in a top decay


class Resonance(NamedTuple):
    """A peak in an invariant mass."""

    mass: float  # GeV; 0 for QCD's collinear spectrum instead
    relative_width: float = 0.07


NO_RESONANCE = Resonance(0.0)


class Topology(NamedTuple):
    """A hard process. Prongs are indexed in order of decreasing pT."""

    charges: np.ndarray  # (prongs,) colour factors
    colour_partners: np.ndarray  # (prongs,) the index of another prong, or BEAM
    leading_fraction: float  # the typical fraction of a parton's pT that remains in its prong
    z_exponent: float  # the prongs' pT fractions z have the density ∏ z^z_exponent d(ln z)
    pair: Resonance = NO_RESONANCE  # of prongs 0 and 1
    triplet: Resonance = NO_RESONANCE  # of all three prongs
    w_partner: int = NO_PRONG  # the prong that forms a W boson with prong 2

    @property
    def prong_count(self) -> int:
        return len(self.charges)


W_BOSON = Resonance(_W_MASS)


def _build_top_decay(bottom_index: int) -> Topology:
    """Return t → b W(→ q q′), where the b quark is the prong `bottom_index`."""
    first, second = (index for index in range(3) if index != bottom_index)
    partners = np.full(3, BEAM)
    partners[[first, second]] = second, first
    decay = Topology(np.full(3, QUARK_CHARGE), partners, 0.86, 2.0, W_BOSON, Resonance(_TOP_MASS))
    if bottom_index == 2:
        return decay
    return decay._replace(pair=Resonance(_MEAN_BOTTOM_QUARK_PAIR_MASS, 0.35), w_partner=first)


TOPOLOGIES = {
    "q→qg": Topology(np.array([QUARK_CHARGE, GLUON_CHARGE]), np.array([BEAM, 0]), 0.84, 1.0),
    "g→gg": Topology(np.full(2, GLUON_CHARGE), np.array([BEAM, 0]), 0.72, 1.5),
    "g→ggg": Topology(np.full(3, GLUON_CHARGE), np.array([BEAM, 0, 0]), 0.76, 1.5),
    "W→qq": Topology(np.full(2, QUARK_CHARGE), np.array([1, 0]), 0.85, 1.5, W_BOSON),
    "H→gg": Topology(np.full(2, GLUON_CHARGE), np.array([1, 0]), 0.74, 1.5, Resonance(_HIGGS_MASS)),
    "t→bqq": _build_top_decay(0),
    "t→qbq": _build_top_decay(1),
    "t→qqb": _build_top_decay(2),
}
# A few signal jets do not contain the whole decay. Every class has a two-prong QCD topology, whose
# support includes that of every other topology, so all likelihood ratios are finite.
CLASSES = {
    "qcd": {"q→qg": 0.4, "g→gg": 0.4, "g→ggg": 0.2},
    "w": {"W→qq": 0.96, "q→qg": 0.04},
    "top": {"t→bqq": 0.4, "t→qbq": 0.3, "t→qqb": 0.22, "W→qq": 0.05, "q→qg": 0.03},
    "hgg": {"H→gg": 0.96, "g→gg": 0.04},
}
