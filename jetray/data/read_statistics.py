"""The counters of what a reader reads and what it excludes."""

from collections.abc import Mapping
from enum import Enum, StrEnum, auto
from typing import Self


class Severity(Enum):
    INFO = auto()  # a total, or the effect of a read option
    WARNING = auto()  # an effect that no read option requested


class ReadCounter(StrEnum):
    """The keys of the `Counter[str]` that `JetReader.iterate_jets` updates.

    A member's value is its description. Stages store it as a JSON key, so it must not change.
    A description with placeholders is a template: its `format` method returns the key.
    """

    description: str
    severity: Severity

    def __new__(cls, description: str, severity: Severity) -> Self:
        member = str.__new__(cls, description)
        member._value_ = description
        member.description = description
        member.severity = severity
        return member

    EVENTS_READ = "Events read", Severity.INFO
    ENTRIES_READ = "Entries read", Severity.INFO
    JETS_READ = "Jets read", Severity.INFO
    JETS_IN_EVENTS = "Jets found", Severity.INFO
    UNREAD_ENTRIES = "Further entries, not read", Severity.INFO

    NEUTRINOS = "Neutrinos, left out", Severity.INFO
    NON_FINAL_PARTICLES = "Particles whose status is not final, left out", Severity.INFO
    PILEUP_PARTICLES = "Particles left out by remove_pileup", Severity.INFO
    NEUTRAL_PARTICLES = "Particles left out by charged_only", Severity.INFO
    PARTICLES_BELOW_MIN_PT = "Particles left out by particle_min_pt", Severity.INFO
    PARTICLES_ABOVE_MAX_ETA = "Particles left out by particle_max_eta", Severity.INFO
    JETS_BELOW_MIN_PT = "Jets left out by min_pt", Severity.INFO
    JETS_ABOVE_MAX_PT = "Jets left out by max_pt", Severity.INFO
    JETS_ABOVE_MAX_ETA = "Jets left out by max_eta", Severity.INFO
    JETS_BELOW_MIN_QUALITY = "Jets left out by min_quality", Severity.INFO

    EMPTY_EVENTS = "Events with no particles", Severity.WARNING
    EVENTS_WITHOUT_JETS = "Events with no jet", Severity.WARNING
    EMPTY_JETS = "Jets with no constituents", Severity.WARNING
    UNASSIGNED_PARTICLES = "Particles in no jet, left out", Severity.WARNING
    ZERO_PT_PARTICLES = "Particles along the beam, left out", Severity.WARNING
    NON_FINAL_PARTICLES_WITHOUT_IDS = (
        "Particles whose status is not final, left out (see --read all_statuses)",
        Severity.WARNING,
    )
    JETS_FROM_FALLBACK_COLLECTION = (
        "Jets from {collection}, as it lacks the particles of {preferred}",
        Severity.WARNING,
    )
    JETS_WITH_UNUSED_WEIGHT = (
        "Jets whose {column} is not used, for want of --read weight={column}{alternatives}",
        Severity.WARNING,
    )


_SEVERITIES: dict[str, Severity] = {counter: counter.severity for counter in ReadCounter}


def get_severity(key: str) -> Severity:
    """Return the severity of a counter's `key`. Every formatted template is a warning."""
    return _SEVERITIES.get(key, Severity.WARNING)


def describe_read_statistics(counters: Mapping[str, int]) -> list[str]:
    """Return one sentence for each non-zero counter."""
    return [f"{description}: {count:,}." for description, count in counters.items() if count]
