"""`jetray inspect`: a summary of the contents of files, computed in bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from jetray.data.files import SourceFile
from jetray.data.options import ReadOptions
from jetray.data.read import open_jet_reader
from jetray.data.read_statistics import ReadCounter, describe_read_statistics
from jetray.data.reader import JetReader
from jetray.data.schema.layouts import ColumnNames
from jetray.jets import Jets, compute_pt_y_phi
from jetray.ragged import Array, sum_rows

_LISTED_ENTRY_ROLES = ("label", "weight", "event", "jet", "jec", "quality")


@dataclass
class RunningStatistics:
    minimum: float = np.inf
    maximum: float = -np.inf
    total: float = 0
    count: int = 0

    def add_values(self, values: Array) -> None:
        self.minimum = values.min(initial=self.minimum)
        self.maximum = values.max(initial=self.maximum)
        self.total += values.sum()
        self.count += len(values)


@dataclass
class Summary:
    """The statistics of the files of one layout."""

    file_counts: Counter[str] = field(default_factory=Counter)  # by format
    column_descriptions: dict[str, None] = field(default_factory=dict)  # an ordered set
    counters: Counter[str] = field(default_factory=Counter)  # by `ReadCounter`
    class_counts: Counter[str] = field(default_factory=Counter)
    statistics: dict[str, RunningStatistics] = field(default_factory=dict)  # by quantity
    are_events: bool = False
    is_partial: bool = False

    @property
    def lines(self) -> list[str]:
        """The description of the formats, the columns and the counts."""
        formats = ", ".join(
            f"{name}, {count:,} {'files' if count > 1 else 'file'}"
            for name, count in self.file_counts.items()
        )
        entry_type = "whole events" if self.are_events else "jets"
        lines = [
            f"Format: {formats}",
            *self.column_descriptions,
            *describe_read_statistics(self.counters),
            f"It gives {self.class_counts.total():,} {entry_type}.",
        ]
        if self.is_partial:
            lines.append("These figures are of each file's start; --jets reads more.")
        return lines

    @property
    def ranges(self) -> dict[str, tuple[float, float, float]]:
        """The minimum, mean and maximum of each quantity."""
        return {
            name: (statistics.minimum, statistics.total / statistics.count, statistics.maximum)
            for name, statistics in self.statistics.items()
            if statistics.count
        }

    def add_jets(self, jets: Jets) -> None:
        self.class_counts.update(jets.label.tolist())
        pt, rapidity, _ = compute_pt_y_phi(jets.p4).T
        quantities = {"particles in each": jets.counts}
        if self.are_events:
            quantities["summed pT [GeV]"] = sum_rows(pt, jets.offsets)
            quantities["energy [GeV]"] = sum_rows(jets.p4[3], jets.offsets)
        else:
            non_empty_jets = jets[jets.counts > 0]
            quantities["jet pT [GeV]"] = non_empty_jets.pt
            quantities["jet η"] = non_empty_jets.axis[0]
            quantities["jet mass [GeV]"] = non_empty_jets.mass
        quantities["particle pT [GeV]"] = pt
        quantities["particle rapidity"] = rapidity
        if "weight" in jets.columns:
            quantities["weight"] = jets.weight
        for name, values in quantities.items():
            self.statistics.setdefault(name, RunningStatistics()).add_values(values.astype(float))


def summarise_files(
    files: Sequence[SourceFile], read_options: ReadOptions, max_jets: int
) -> list[Summary]:
    """Return one summary for each layout, from about `max_jets / len(files)` jets of each file."""
    summaries = defaultdict[str, Summary](Summary)
    for file in files:
        with open_jet_reader(file, read_options) as reader:
            _summarise_file(reader, summaries[reader.layout.title], max_jets / len(files))
    return list(summaries.values())


def _summarise_file(reader: JetReader, summary: Summary, max_jets: float) -> None:
    summary.file_counts[f"{reader.layout.title} ({reader.table.format_name})"] += 1
    summary.column_descriptions |= dict.fromkeys(_describe_columns(reader))
    jet_count = 0
    for jets in reader.iterate_jets(0, summary.counters, all_columns=True):
        if not summary.class_counts:
            summary.are_events = reader.contains_events(jets)
        summary.add_jets(jets)
        jet_count += len(jets)
        if jet_count >= max_jets and jet_count != reader.entry_count:
            summary.is_partial = True
            if reader.entry_count:
                unread_count = reader.entry_count - int(jets.entry[-1]) - 1
                summary.counters[ReadCounter.UNREAD_ENTRIES] += unread_count
            return


def _describe_columns(reader: JetReader) -> list[str]:
    layout = reader.layout
    lines = [f"Particles: {_format_roles(names)}" for names in layout.particles]
    entries = {role: name for role, name in layout.entries.items() if role in _LISTED_ENTRY_ROLES}
    if entries:
        lines.append(f"Entries: {_format_roles(entries)}")
    if reader.stored_jets:
        choices = ", ".join([*layout.stored, "whole", "antikt"])
        lines.append(
            f"Stored jets: {reader.stored_jets.members}. --read jets= chooses from {choices}"
        )
    return lines


def _format_roles(names: ColumnNames) -> str:
    return ", ".join(role if role == name else f"{role} = {name}" for role, name in names.items())
