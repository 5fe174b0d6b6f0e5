"""The preprocessing and the metric of an exploration, with unset options inferred from the data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import cast

import numpy as np

from jetray.config import ExploreConfig
from jetray.data.read import describe_mixed_entry_types
from jetray.errors import JetrayError
from jetray.geometry.metric import Metric
from jetray.geometry.packing import PackedEvents
from jetray.geometry.preprocessing import prepare
from jetray.jets import Jets, compute_pt_y_phi
from jetray.ragged import Array, sum_rows
from jetray.report.explore.results import SpaceRecord
from jetray.workflows.explore.shards import ShardMetadata, ShardSums

_RADIUS_SAMPLE_SIZE = 250  # jets of each shard


@dataclass(frozen=True)
class JetSpace:
    """The resolved options. The field names are part of stage keys and of results.json."""

    are_events: bool
    centre: bool
    rotate: bool
    reflect: bool
    radius: float | None
    pt: float | None  # in GeV: each jet's pT after rescaling, or its energy on the sphere
    R: float
    beta: float
    measure: str

    @classmethod
    def from_config(cls, config: ExploreConfig, shards: Sequence[ShardMetadata]) -> JetSpace:
        """Return the options of `config`, with those that are unset inferred from `shards`."""
        options = config.prepare
        jet_count = sum(shard["filled"] for shard in shards)
        if config.read.jets == "whole":
            are_events = True
        else:
            _require_same_entry_type(shards)
            are_events = sum(shard["events"] for shard in shards) > jet_count / 2

        is_euclidean = config.emd.measure == "euclidean"
        centre = is_euclidean and not are_events if options.centre is None else options.centre
        aligns_by_default = centre and not are_events
        rotate = aligns_by_default if options.rotate is None else options.rotate
        reflect = aligns_by_default if options.reflect is None else options.reflect
        if not centre and (rotate or reflect or options.radius):
            raise JetrayError(
                f"prepare.rotate, reflect and radius need centred jets, and these "
                f"{'whole events' if are_events else 'jets'} are not. Set prepare.centre=true."
            )

        pt = None
        if options.rescale:
            total = sum(shard["pt"] if is_euclidean else shard["energy"] for shard in shards)
            mean = total / sum(shard["weight"] for shard in shards)
            pt = options.pt or float(f"{mean:.3g}")

        mean_radius = sum(shard["reach"] for shard in shards) / jet_count
        jet_radius = options.radius or config.read.radius or max(0.1, round(mean_radius, 1))
        return cls(
            are_events=are_events,
            centre=centre,
            rotate=rotate,
            reflect=reflect,
            radius=options.radius,
            pt=pt,
            R=config.emd.r or (1.0 if are_events else jet_radius),
            beta=config.emd.beta,
            measure=config.emd.measure,
        )

    def to_record(self) -> SpaceRecord:
        return cast(SpaceRecord, asdict(self))

    @property
    def scale(self) -> float:
        """The factor that converts distances between the results of `pack_jets` to GeV."""
        return self.pt or 1.0

    def prepare_jets(self, jets: Jets) -> Jets:
        # The spherical measure weights by energy, and `prepare` would drop the particles' masses.
        if self.measure == "spherical":
            return jets
        return prepare(jets, self.centre, self.rotate, self.reflect, self.radius)

    def has_particles(self, jets: Jets) -> Array:
        """Return a mask of the jets whose total weight is positive after preprocessing."""
        return (
            PackedEvents.from_events(self.prepare_jets(jets), Metric(measure=self.measure)).totals
            > 0
        )

    def pack_jets(self, jets: Jets) -> PackedEvents:
        """Return `jets` preprocessed for the solver, and normalised if `pt` is set."""
        metric = Metric(self.R, self.beta, self.pt is not None, self.measure)
        return PackedEvents.from_events(self.prepare_jets(jets), metric)


def _require_same_entry_type(shards: Sequence[ShardMetadata]) -> None:
    """Raise if one source has a majority of whole events, and another does not."""
    event_surplus = Counter[str]()  # whole events minus jets
    for shard in shards:
        if shard["filled"]:
            event_surplus[shard["source"]] += int(2 * shard["events"] - shard["filled"])
    event_sources = [source for source, surplus in event_surplus.items() if surplus > 0]
    jet_sources = [source for source, surplus in event_surplus.items() if surplus <= 0]
    if event_sources and jet_sources:
        reason = describe_mixed_entry_types(True, jet_sources[-1])
        raise JetrayError(f"Cannot use {event_sources[-1]}: {reason}.")


def compute_shard_sums(jets: Jets) -> ShardSums:
    """Return the sums from which `JetSpace.from_config` infers options."""
    jets = jets[jets.counts > 0]
    sums = ShardSums(
        filled=float(len(jets)),
        events=float(len(jets)) if jets.are_events else 0.0,
        reach=float(len(jets) * _estimate_radius(jets[:_RADIUS_SAMPLE_SIZE])),
        weight=float(jets.weight.sum()),
        pt=float(jets.weight @ sum_rows(np.hypot(*jets.p4[:2]), jets.offsets)),
        energy=float(jets.weight @ sum_rows(jets.p4[3], jets.offsets)),
    )
    if not np.isfinite(np.array(list(sums.values()))).all():
        raise JetrayError("A jet has a momentum that is NaN or infinite.")
    return sums


def _estimate_radius(jets: Jets) -> float:
    """Return the angle from the jet axis that contains nearly all constituents."""
    centred_jets = prepare(jets, rotate=False, reflect=False)
    _, y, phi = compute_pt_y_phi(centred_jets.p4).T
    angles = np.hypot(y, phi)
    if not len(angles):
        return 0
    inner_radius, outer_radius = np.quantile(angles, [0.98, 0.997])
    has_distant_outliers = outer_radius > 1.5 * inner_radius
    return inner_radius if has_distant_outliers else outer_radius
