"""Identifying source test jets by the name of their file and their entry in it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jetray.data.files import MAX_ENTRIES, SourceFile
from jetray.data.read import open_jet_reader
from jetray.data.scores.identifiers import FileEntries
from jetray.errors import JetrayError
from jetray.ragged import Array
from jetray.workflows.study.held_out_jets import NOT_FOUND, HeldOutJets, KeyIndex
from jetray.workflows.study.source_test_files import (
    find_held_out_files,
    list_recorded_files,
    read_ids_and_entries,
)


class _NameMatch(NamedTuple):
    name_index: int
    suffix_length: int  # the number of trailing path components in common
    uris: list[str]  # of all the files that match the name equally well


class EntryIndex:
    """The file and entry of each source test jet. Building it opens the files that have them."""

    def __init__(self, held_out: HeldOutJets) -> None:
        if held_out.config.data.truth:
            raise JetrayError(
                "it identifies jets by file and entry, but a closure test has no source files"
            )
        read_options = held_out.config.read
        self._recorded_files = list_recorded_files(held_out)
        self.files = [file for file, _ in find_held_out_files(held_out)]
        self._entry_counts = []
        self._keys = np.full(len(held_out.ids), NOT_FOUND)  # file index × MAX_ENTRIES + entry
        self._shares_entry = np.zeros(len(held_out.ids), bool)
        for file_index, file in enumerate(self.files):
            with open_jet_reader(file, read_options) as reader:
                self._entry_counts.append(reader.entry_count or MAX_ENTRIES)
            ids, entries = read_ids_and_entries(file, read_options)
            indices = held_out.id_index.find_indices(ids)
            is_test_jet = indices != NOT_FOUND
            test_entries = entries[is_test_jet]
            self._keys[indices[is_test_jet]] = file_index * MAX_ENTRIES + test_entries
            self._shares_entry[indices[is_test_jet]] = np.bincount(entries)[test_entries] > 1
        self._key_index = KeyIndex(self._keys)

    def describe_jet(self, index: int) -> str:
        file_index, entry = divmod(int(self._keys[index]), MAX_ENTRIES)
        return f"entry {entry} of {self.files[file_index].uri}"

    def find_indices(self, rows: FileEntries) -> Array:
        """Return the index of each row's test jet, or `NOT_FOUND`.

        Raises:
            JetrayError: If a name fits several files, or an entry is beyond the end of its file or
                has several jets.
        """
        uris = [file.uri for file in self.files]
        file_index_by_name = match_file_names(rows.file_names, self._recorded_files, uris)
        file_indices = file_index_by_name[rows.name_indices]
        is_known = file_indices != NOT_FOUND
        is_beyond_end = is_known & (rows.entries >= np.take(self._entry_counts, file_indices))
        if is_beyond_end.any():
            row = is_beyond_end.argmax()
            file_index = file_indices[row]
            raise JetrayError(
                f"data row {row + 1} has entry {rows.entries[row]}, but {uris[file_index]} has "
                f"{self._entry_counts[file_index]:,} entries, which count from 0"
            )
        indices = np.full(len(file_indices), NOT_FOUND)
        keys = file_indices[is_known] * MAX_ENTRIES + rows.entries[is_known]
        indices[is_known] = self._key_index.find_indices(keys)
        is_ambiguous = (indices != NOT_FOUND) & self._shares_entry[indices]
        if is_ambiguous.any():
            raise JetrayError(
                f"{self.describe_jet(indices[is_ambiguous.argmax()])} has several jets, so file "
                "and entry do not identify one. Add the column id, as `jetray score` writes it "
                "and jetray.read returns it"
            )
        return indices


def match_file_names(
    names: Sequence[str], source_files: Sequence[SourceFile], test_uris: Sequence[str]
) -> Array:
    """Return the index into `test_uris` of the file that each name means, or `NOT_FOUND`.

    A name means the one of `source_files` with which it shares the most trailing path components,
    unless another name shares more with that file.

    Raises:
        JetrayError: If one of `test_uris` is not the only best match of a name.
    """
    files_by_base_name = defaultdict(list)
    for file in source_files:
        files_by_base_name[_split_path(file.uri)[-1]].append(file)
    matches_by_uri = defaultdict(list)
    for name_index, name in enumerate(names):
        suffix_lengths = {
            file.uri: _count_common_suffix(name, file.uri)
            for file in files_by_base_name[_split_path(name)[-1]]
            if not _is_other_local_file(name, file)
        }
        max_length = max(suffix_lengths.values(), default=0)
        uris = [uri for uri, length in suffix_lengths.items() if length == max_length]
        for uri in uris:
            matches_by_uri[uri].append(_NameMatch(name_index, max_length, uris))

    file_indices = np.full(len(names), NOT_FOUND)
    for file_index, uri in enumerate(test_uris):
        max_length = max((match.suffix_length for match in matches_by_uri[uri]), default=0)
        for match in matches_by_uri[uri]:
            if match.suffix_length < max_length:
                continue
            if len(match.uris) > 1:
                raise JetrayError(
                    f"the file name '{names[match.name_index]}' could mean {match.uris[0]} or "
                    f"{match.uris[1]}. Include its directory"
                )
            file_indices[match.name_index] = file_index
    return file_indices


def _split_path(path: str) -> list[str]:
    return re.split(r"[/\\]+", path)


def _count_common_suffix(first_path: str, second_path: str) -> int:
    pairs = zip(reversed(_split_path(first_path)), reversed(_split_path(second_path)), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _is_other_local_file(name: str, file: SourceFile) -> bool:
    """Return whether `name` is the path of another file, such as an export with JetClass names."""
    if len(_split_path(name)) == 1:
        return False
    path = Path(name)
    return path.is_file() and path.stat().st_size != file.size
