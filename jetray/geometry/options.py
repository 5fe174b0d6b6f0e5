"""The options common to all distance functions, and their application to the inputs."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypedDict

from jetray.errors import JetrayError
from jetray.geometry.centring import EventTable, load_tables, validate_centre
from jetray.geometry.metric import Metric
from jetray.geometry.packing import PackedEvents
from jetray.geometry.pairwise import EventPairs
from jetray.geometry.parallel import resolve_thread_count


class EmdKeywords(TypedDict, total=False):
    """The `**options` of `emd` and `emds`. `Metric` and `DistanceOptions` describe them."""

    measure: str
    coords: str
    periodic_phi: bool
    gdim: int
    mask: bool
    n_jobs: int | None
    verbose: int


class MetricKeywords(EmdKeywords, total=False):
    """The `**metric` of a function that takes events."""

    R: float
    beta: float
    norm: bool


class MatrixKeywords(MetricKeywords, total=False):
    """The `**metric` of a function that takes a matrix, or `Jets` to pass to `emds`."""

    threads: int | None
    centre: bool | None


@dataclass(frozen=True)
class DistanceOptions:
    """The validated options of one call of a distance function."""

    metric: Metric
    centre: bool | None  # None: only `Jets` that are neither whole events nor prepared
    threads: int | None  # None: all cores
    verbose: bool

    @classmethod
    def from_options(
        cls,
        threads: int | None = None,
        centre: bool | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        **metric_options: Any,
    ) -> "DistanceOptions":
        """Validate the options. `n_jobs` is EnergyFlow's name for `threads`; −1 means all cores."""
        metric = Metric.from_options(**metric_options)
        if n_jobs is not None:
            if not isinstance(n_jobs, Integral) or not (n_jobs >= 1 or n_jobs == -1):
                raise JetrayError(
                    f"n_jobs must be at least 1, or -1 or None for all cores, not {n_jobs!r}."
                )
            if threads is not None and threads != n_jobs:
                raise JetrayError(f"threads={threads!r} contradicts n_jobs={n_jobs}. Pass one.")
            threads = None if n_jobs == -1 else int(n_jobs)
        if threads is not None:
            resolve_thread_count(threads)  # raises for an invalid count
        if not isinstance(verbose, Integral):
            raise JetrayError(f"verbose must be an integer or a boolean, not {verbose!r}.")
        return cls(metric, validate_centre(centre, metric), threads, bool(verbose > 0))

    def load_tables(self, *inputs: Any) -> list[EventTable]:
        """Return one or two inputs after centring, and print them if `verbose` is set."""
        tables = load_tables(inputs, self.metric, self.centre)
        self.print_summary(tables)
        return tables

    def load_events(self, events: Any) -> PackedEvents:
        """Return one input, centred and packed."""
        return self.load_tables(events)[0].to_packed_events(self.metric)

    def load_pairs(self, events: Any, others: Any) -> EventPairs:
        """Return the pairs within `events`, or between `events` and `others` if given."""
        tables = self.load_tables(events) if others is None else self.load_tables(events, others)
        sides = [table.to_packed_events(self.metric) for table in tables]
        return EventPairs(*sides, verbose=self.verbose)

    def print_summary(self, tables: list[EventTable]) -> None:
        """Print the sizes of the inputs and the metric, if `verbose` is set."""
        if self.verbose:
            sizes = [
                f"{len(table.is_centred):,} events ({table.is_centred.sum():,} centred)"
                for table in tables
            ]
            print(f"EMD of {' against '.join(sizes)}, with {self.metric}", flush=True)
