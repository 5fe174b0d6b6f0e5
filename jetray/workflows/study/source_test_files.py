"""Finding a finished study's source test jets in its input files, and reading them unbinned."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jetray.data.files import MAX_ENTRIES, SourceFile, find_files
from jetray.data.options import ReadOptions
from jetray.data.read import open_jet_reader
from jetray.data.schema.layouts import EXPORTED_ID
from jetray.data.splits import infer_split
from jetray.errors import JetrayError
from jetray.jets import Jets
from jetray.ragged import Array
from jetray.workflows.study.held_out_jets import NOT_FOUND, HeldOutJets
from jetray.workflows.study.scoring import compute_kinematics
from jetray.workflows.study.shards import load_binning

_VERIFIED_COLUMNS = ("constituents", "pt", "mass")  # of the binned jet
_KINEMATICS_TOLERANCE = 1e-3  # in GeV
_REMEDY = "Restore it, run the study again on the present files, or score only synthetic jets"


class HeldOutFile(NamedTuple):
    """A source file that has test jets."""

    file: SourceFile
    indices: Array  # of its test jets in `HeldOutJets`


def list_recorded_files(held_out: HeldOutJets) -> list[SourceFile]:
    """Return all the study's input files, with the sizes and times that they had in the study."""
    settings = held_out.tokens_stage.manifest["recipe"]["settings"]
    return [SourceFile(**fields) for fields in settings["files"]]


def find_held_out_files(held_out: HeldOutJets) -> list[HeldOutFile]:
    """Return the files that have the source test jets. The study's other files need not exist.

    Raises:
        JetrayError: If a file with test jets is missing or has changed.
    """
    recorded_files = list_recorded_files(held_out)
    recorded_files.sort(key=lambda file: infer_split(file.uri) != "test")
    is_found = np.zeros(len(held_out.ids), bool)
    held_out_files = []
    causes = []
    for recorded_file in recorded_files:
        try:
            file = replace(find_files(recorded_file.uri)[0], label=recorded_file.label)
        except JetrayError:
            causes.append(f"{recorded_file.uri} is missing")
            continue
        indices = _find_jet_indices(held_out, file)
        if len(indices):
            held_out_files.append(HeldOutFile(file, indices))
            is_found[indices] = True
            if is_found.all():
                return held_out_files
        elif file != recorded_file:
            causes.append(f"{file.uri} has changed since the study read it")
    cause = causes[0] if causes else "a source file has changed since the study read it"
    if len(causes) > 1:
        cause += f" ({len(causes):,} of its files are missing or have changed)"
    raise JetrayError(
        f"{np.count_nonzero(~is_found):,} of the run's {len(is_found):,} source test jets cannot "
        f"be found: {cause}. {_REMEDY}"
    )


def iterate_source_jets(
    held_out: HeldOutJets, files: Sequence[HeldOutFile], class_name: str
) -> Iterator[Jets]:
    """Yield the source test jets of one class, unbinned, with `id` as their only column.

    Raises:
        JetrayError: If a file no longer gives the jets that the study tokenised.
    """
    binning = load_binning(held_out.tokens_stage)
    first_index = held_out.class_ranges[class_name].start
    expected = {name: held_out.read_column(class_name, name) for name in _VERIFIED_COLUMNS}
    is_pending = np.ones(len(held_out.ids), bool)  # a stored id recurs in a jet's removed copies
    for file, file_indices in files:
        file_indices = np.unique(file_indices[held_out.is_in_class(file_indices, class_name)])
        remaining_count = np.count_nonzero(is_pending[file_indices])
        if not remaining_count:
            continue
        for chunk in _iterate_chunks(file, held_out.config.read):
            indices = held_out.id_index.find_indices(chunk.id)
            is_selected = np.zeros(len(chunk), bool)
            is_selected[np.unique(indices, return_index=True)[1]] = True
            is_selected &= held_out.is_in_class(indices, class_name) & is_pending[indices]
            if not is_selected.any():
                continue
            jets = chunk[is_selected]
            actual = compute_kinematics(binning, binning.encode(jets))
            rows = indices[is_selected] - first_index
            if not all(
                np.allclose(actual[name], values[rows], atol=_KINEMATICS_TOLERANCE)
                for name, values in expected.items()
            ):
                break
            yield replace(jets.in_order(), columns={"id": jets.id})
            is_pending[indices[is_selected]] = False
            remaining_count -= len(jets)
            if not remaining_count:
                break
        if remaining_count:
            raise JetrayError(
                f"{file.uri} no longer gives the {class_name} test jets that the study read from "
                f"it. {_REMEDY}"
            )


def read_ids_and_entries(file: SourceFile, read_options: ReadOptions) -> tuple[Array, Array]:
    """Return the id and the entry of each jet in `file` that passes the cuts."""
    first_id = file.compute_first_id()
    with open_jet_reader(file, read_options) as reader:
        if reader.is_direct and EXPORTED_ID not in reader.layout.entries:
            entries = np.arange(reader.entry_count or 0)
            return first_id + entries, entries
        chunks = [np.stack([jets.id, jets.entry]) for jets in reader.iterate_jets(first_id)]
    ids, entries = np.hstack([np.empty((2, 0), np.int64), *chunks])
    return ids, entries


def _find_jet_indices(held_out: HeldOutJets, file: SourceFile) -> Array:
    """Return the indices of the test jets in `file`, without reading jets unless it stores ids."""
    first_id = file.compute_first_id()
    indices = held_out.id_index.find_range(first_id, first_id + MAX_ENTRIES - 1)
    if len(indices) or not _has_stored_ids(file, held_out.config.read):
        return indices
    ids, _ = read_ids_and_entries(file, held_out.config.read)
    indices = held_out.id_index.find_indices(ids)
    return indices[indices != NOT_FOUND]


def _has_stored_ids(file: SourceFile, read_options: ReadOptions) -> bool:
    with open_jet_reader(file, read_options) as reader:
        return EXPORTED_ID in reader.layout.entries


def _iterate_chunks(file: SourceFile, read_options: ReadOptions) -> Iterator[Jets]:
    with open_jet_reader(file, read_options) as reader:
        yield from reader.iterate_jets(file.compute_first_id())
