"""Lookup of a table's columns by name or alias, and cached samples of their first values."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

import numpy as np

from jetray.data.formats.base import SAMPLE_ENTRY_COUNT, JaggedColumn, Table
from jetray.data.schema.layouts import ColumnNames
from jetray.errors import JetrayError, suggest_name
from jetray.ragged import Array

UNIT_PATTERN = re.compile(r"[\W_]+([kmgt]ev)(?:/c(?:\^?2|²)?)?\W*$|[\W_]+rad\W*$", re.IGNORECASE)
_MAX_LISTED_NAMES = 80
_MAX_HINT_CHARACTERS = 2000
_MOMENTUM_RECORD = re.compile(r"(?<![^./])p(?=[./])")  # `p.t` is an energy, but `p_t` is a pT
_LIKELY_MOMENTUM = re.compile(r"(?i)(?<![a-z])f?(pt|p[xyz]|eta|phi|mass|energy)_?$")


@lru_cache(maxsize=2**14)
def normalise_name(name: str) -> str:
    """Return `name` in lower case, without punctuation or unit.

    >>> normalise_name("Part_pT [GeV]"), normalise_name("p.x")
    ('partpt', 'p4x')
    """
    name = UNIT_PATTERN.sub("", name).lower()
    name = _MOMENTUM_RECORD.sub("p4", name)
    return re.sub(r"[\W_]", "", name)


def format_names(names: Sequence[str]) -> str:
    """Join `names` for a message. If the list must be truncated, likely momenta come first."""
    if len(names) <= _MAX_LISTED_NAMES:
        return ", ".join(names) or "nothing"
    ranked_names = sorted(names, key=lambda name: not _LIKELY_MOMENTUM.search(name))
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{', '.join(ranked_names[:_MAX_LISTED_NAMES])} and {omitted_count:,} more"


class ColumnIndex:
    """The columns of `table`, by their lower-case names and by their normalised names."""

    def __init__(self, table: Table) -> None:
        self.table = table
        # The last component of a path identifies a column too, unless it is another's full name.
        self.names_by_lower_case = {name.rpartition("/")[2].lower(): name for name in table.names}
        self.names_by_lower_case |= {name.lower(): name for name in table.names}
        self._has_lists_cache: dict[str, bool] = {}
        self._sample_cache: dict[tuple[str, int], Array | JaggedColumn] = {}

    @cached_property
    def _names_by_normalised_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.table.names:
            names.setdefault(normalise_name(name), []).append(name)
        return names

    def has_column(self, name: str) -> bool:
        """Return whether the table has the column `name`, in any letter case."""
        return name.lower() in self.names_by_lower_case

    def get_stored_name(self, name: str) -> str:
        """Return the table's name of a column for which `has_column` is true."""
        return self.names_by_lower_case[name.lower()]

    def select_existing(self, columns: ColumnNames) -> dict[str, str]:
        """Return those of `columns` that the table has, under their stored names."""
        return {
            role: self.get_stored_name(name)
            for role, name in columns.items()
            if self.has_column(name)
        }

    def resolve_name(self, name: str, role: str) -> str:
        """Return the stored name of the column that the user named for `role`, or raise."""
        if name in self.table.names:
            return name
        if self.has_column(name):
            return self.get_stored_name(name)
        matches = self.find_columns([normalise_name(name)])
        if len(matches) == 1:
            return matches[0]
        hint = suggest_name(name, self.names_by_lower_case.values())[:_MAX_HINT_CHARACTERS]
        raise JetrayError(f"it has no {self.table.noun} '{name}' to give {role}. {hint}")

    def find_columns(self, aliases: Iterable[str], prefix: str = "") -> list[str]:
        """Return the columns whose normalised name is `prefix` and an alias, in alias order."""
        names = self._names_by_normalised_name
        return [name for alias in aliases for name in names.get(prefix + alias, [])]

    def has_lists(self, name: str) -> bool:
        """Return whether each entry of `name` is a list. In an empty table, every column's is."""
        if name not in self._has_lists_cache:
            has_list_size = self.table.get_list_size(name) is not None
            self._has_lists_cache[name] = has_list_size or self.table.count_entries([name]) == 0
        return self._has_lists_cache[name]

    def is_other_collection(self, prefix: str, anchor: str, aliases: Iterable[str]) -> bool:
        """Return whether `prefix` and an alias name lists of momenta other than `anchor`."""
        momentum_columns = self.find_columns(aliases, prefix)
        return anchor not in momentum_columns and any(map(self.has_lists, momentum_columns))

    def read_sample(self, name: str, entry_count: int = SAMPLE_ENTRY_COUNT) -> Array | JaggedColumn:
        """Return about the first `entry_count` entries of `name`."""
        if (name, entry_count) not in self._sample_cache:
            sample = self.table.read_first_chunk(name, entry_count)
            self._sample_cache[name, entry_count] = np.empty(0) if sample is None else sample
        return self._sample_cache[name, entry_count]

    def read_values(self, name: str, entry_count: int = SAMPLE_ENTRY_COUNT) -> Array:
        """Return the values of `read_sample`, flattened."""
        sample = self.read_sample(name, entry_count)
        return sample.values if isinstance(sample, JaggedColumn) else sample

    def has_equal_counts(self, first_name: str, second_name: str) -> bool:
        """Return whether two columns' sampled lists have equal lengths, or both are scalar."""
        first, second = self.read_sample(first_name), self.read_sample(second_name)
        if isinstance(first, JaggedColumn) and isinstance(second, JaggedColumn):
            return np.array_equal(first.counts, second.counts)
        return not isinstance(first, JaggedColumn) and not isinstance(second, JaggedColumn)
