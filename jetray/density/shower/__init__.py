"""A toy parton shower with an exact likelihood: a jet-like truth that is not a transformer.

A jet has two latent variables: its topology (topologies.py) and the strength of its coupling. Its
first two or three constituents are the topology's hard prongs (prongs.py). Each later one is
emitted by a latent parent among the earlier ones, in non-increasing pT bin order (emissions.py):

    p(jet | class) = Σ_topology p(topology | class) · p(prongs | topology)
                     · Σ_coupling p(coupling) · p(emissions | prongs, topology, coupling)

Momentum is conserved only on average: an emission does not change its parent.
"""

from jetray.density.shower.process import ShowerProcess
from jetray.density.shower.topologies import CLASSES

__all__ = ["CLASSES", "ShowerProcess"]
