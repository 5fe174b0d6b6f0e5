"""The inputs and outputs of the simulation's steps, for a batch of events.

Rows are in event order. Units are GeV and mm, and four-vectors are (px, py, pz, E).
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class CandidateType(IntEnum):
    """The particle type that the detector reconstructs."""

    CHARGED_HADRON = 0
    NEUTRAL_HADRON = 1
    PHOTON = 2
    ELECTRON = 3
    MUON = 4


@dataclass(frozen=True)
class Particles:
    """The generator's stable particles."""

    event: Integers  # (n,)
    pid: Integers  # (n,)
    charge: Floats  # (n,)
    momentum: Floats  # (n, 4)
    vertex: Floats  # (n, 3)


@dataclass(frozen=True)
class Truth:
    """The particles that jets are matched to, each with its k decay partons.

    For a quark or gluon, k is 1 and the parton is the particle itself.
    """

    event: Integers  # (n,)
    pid: Integers  # (n,)
    momentum: Floats  # (n, 4)
    parton_pid: Integers  # (n, k)
    parton_momentum: Floats  # (n, k, 4)


@dataclass(frozen=True)
class Candidates:
    """The tracks and calorimeter deposits that the detector reports."""

    event: Integers  # (n,)
    candidate_type: Integers  # (n,): values of `CandidateType`
    charge: Floats  # (n,)
    momentum: Floats  # (n, 4)
    displacement: Floats  # (n, 4): d0, its error, dz, its error


@dataclass(frozen=True)
class SelectedJets:
    """Jets, each a sequence of rows of `Candidates` in descending pT."""

    event: Integers  # (n,)
    momentum: Floats  # (n, 4)
    sizes: Integers  # (n,)
    constituents: Integers  # (sizes.sum(),)
    parent: Integers  # (n,): the matched row of `Truth`, or -1 without truth
