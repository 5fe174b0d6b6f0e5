"""The jets that an exploration's figures draw."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jetray.jets import Jets
from jetray.ragged import Array


class ExtremeJets(NamedTuple):
    """The jets at each end of a ranking, the most extreme first, with the column `score`."""

    typical: Jets
    anomalous: Jets


class PlotData(NamedTuple):
    """The preprocessed jets that accompany `ExploreResults`."""

    map_jets: Jets
    map_columns: Mapping[str, Array]  # `map_x`, `map_y`, and the values that colour the map
    medoid_indices: Sequence[int]  # in `map_jets`
    bin_medoids: Sequence[Jets]  # for each histogram bin
    extreme_jets: Sequence[ExtremeJets]  # for each order of the anomaly score
