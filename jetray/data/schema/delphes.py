"""Delphes files, whose jet collections each refer to the objects that they were clustered from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jetray.data.formats.base import SAMPLE_ENTRY_COUNT, JaggedColumn
from jetray.data.options import ALGORITHMS, normalise_choice
from jetray.data.schema.columns import ColumnIndex
from jetray.data.schema.layouts import ColumnNames, Layout, StoredJets
from jetray.errors import JetrayError
from jetray.ragged import Array

# Each of these groups of collections covers an event once. The first in a file is the default.
_EVENT_GROUPS = (
    ("eflowtrack", "eflowphoton", "eflowneutralhadron"),
    ("particleflowcandidate",),
    ("tower",),
    ("particle",),
)
_DISTINCTIVE_GROUPS = _EVENT_GROUPS[:2]  # identify a Delphes file even if it has no jets
_CARTESIAN_LEAVES = {"px": "px", "py": "py", "pz": "pz", "energy": "e"}
_POLAR_LEAVES = {"pt": "pt", "eta": "eta", "phi": "phi", "mass": "mass"}
_JET_LEAVES = {"jet_pt": "pt", "jet_eta": "eta", "jet_phi": "phi"}


def detect_delphes_layout(index: ColumnIndex, requested_jets: str) -> Layout | None:
    """Return the layout with the particles of `requested_jets`, if the table is from Delphes."""
    stored = _find_jet_collections(index)
    event_groups = [
        group
        for group in _EVENT_GROUPS
        if all(_find_particle_columns(index, collection) for collection in group)
    ]
    if not stored and not any(group in event_groups for group in _DISTINCTIVE_GROUPS):
        return None
    default_group = event_groups[0] if event_groups else ()
    layout = Layout(
        "Delphes",
        tuple(_find_particle_columns(index, collection) for collection in default_group),
        _find_leaves(index, "event", {"event": "number", "weight": "weight"}),
        entry_type="events",
        stored=stored,
    )
    candidates = list(stored) if requested_jets in ("auto", "stored") else [requested_jets]
    if requested_jets in ("whole", *ALGORITHMS) or stored.keys().isdisjoint(candidates):
        return layout if layout.particles else None

    unresolved: list[str] = []
    for option in candidates:
        if particles := _find_referenced_particles(index, stored[option], event_groups):
            return replace(
                layout,
                particles=particles,
                stored={option: stored[option]} | stored,
                unresolved=tuple(unresolved),
            )
        unresolved.append(stored[option].members)

    message = f"{unresolved[0]} refers to particles that it does not hold"
    alternatives = [name for name in stored if _find_referenced_particles(index, stored[name], [])]
    if layout.particles:
        alternatives += ["whole", *ALGORITHMS]
    if alternatives:
        message += f". Choose --read jets={', '.join(alternatives)}"
    raise JetrayError(message)


def _list_collections(index: ColumnIndex, leaf: str) -> list[str]:
    """Return the lower-case names of the collections that have `leaf`."""
    suffix = f".{leaf}"
    return [
        name.removesuffix(suffix) for name in index.names_by_lower_case if name.endswith(suffix)
    ]


def _find_jet_collections(index: ColumnIndex) -> dict[str, StoredJets]:
    """Return the jet collections by the value of the option `jets`.

    The order is FatJet, Jet, other detector-level collections, and generator-level ones.
    """
    collections = [
        collection
        for collection in _list_collections(index, "constituents")
        # A status identifies generator particles that are stored under the same name.
        if index.has_column(f"{collection}.pt") and not index.has_column(f"{collection}.status")
    ]
    collections.sort(key=lambda name: (name != "fatjet", name != "jet", name.startswith("gen")))
    return {
        normalise_choice(collection): StoredJets(
            members=index.get_stored_name(f"{collection}.constituents"),
            parent_indices=None,
            jets=_find_leaves(index, collection, _JET_LEAVES),
        )
        for collection in collections
    }


def _find_leaves(index: ColumnIndex, collection: str, leaves: ColumnNames) -> dict[str, str]:
    """Return the columns by role, for those of `leaves` that `collection` has."""
    return index.select_existing({role: f"{collection}.{leaf}" for role, leaf in leaves.items()})


def _find_particle_columns(index: ColumnIndex, collection: str) -> dict[str, str]:
    """Return the columns of `collection` by role, or an empty dict if it has no momenta."""
    # Cartesian components are preferred, because Eta is a sentinel for particles along the beam.
    columns = _find_leaves(index, collection, _CARTESIAN_LEAVES)
    if len(columns) < len(_CARTESIAN_LEAVES):
        columns = _find_leaves(index, collection, {"pt": "et"})
        columns |= _find_leaves(index, collection, _POLAR_LEAVES)
        if not columns.keys() >= {"pt", "eta", "phi"}:
            return {}
    columns |= _find_leaves(index, collection, {"charge": "charge", "uid": "funiqueid"})
    if index.has_column(f"{collection}.status"):
        columns |= _find_leaves(index, collection, {"pid": "pid", "status": "status"})
    return columns


def _find_referenced_particles(
    index: ColumnIndex, jets: StoredJets, preferred_groups: Sequence[Sequence[str]]
) -> tuple[ColumnNames, ...]:
    """Return the collections that contain the first constituents of `jets`.

    `preferred_groups` are searched first, and then every single collection. The result is empty if
    any reference is unresolved.
    """
    first_entry, references = _read_first_references(index, jets.members)
    unresolved_keys = _pack_keys(references)
    single_groups = [[collection] for collection in _list_collections(index, "funiqueid")]
    referenced: list[ColumnNames] = []
    for collections in (*preferred_groups, *single_groups):
        group = [_find_particle_columns(index, collection) for collection in collections]
        if any("uid" not in columns or columns in referenced for columns in group):
            continue
        keys = [_read_keys(index, columns["uid"], first_entry) for columns in group]
        is_resolved = np.isin(unresolved_keys, np.concatenate(keys))
        if is_resolved.any() or not len(unresolved_keys):
            referenced += group
            unresolved_keys = unresolved_keys[~is_resolved]
        if not len(unresolved_keys):
            # A jet's constituents are those that it refers to, regardless of their status.
            return tuple(
                {role: name for role, name in columns.items() if role != "status"}
                for columns in referenced
            )
    return ()


def _read_first_references(index: ColumnIndex, name: str) -> tuple[int, JaggedColumn]:
    """Return the first entry and the content of the first chunk of `name` with a reference."""
    for chunk_index, chunk in enumerate(index.table.read([name], SAMPLE_ENTRY_COUNT)):
        references = chunk[name]
        if isinstance(references, JaggedColumn) and len(references.values):
            return chunk_index * SAMPLE_ENTRY_COUNT, references
    return 0, JaggedColumn(np.empty(0, np.int64), np.empty(0, np.int64))


def _read_keys(index: ColumnIndex, name: str, first_entry: int) -> Array:
    """Return the packed ids in the column `name`, for the chunk that starts at `first_entry`."""
    stop = min(first_entry + SAMPLE_ENTRY_COUNT, index.table.count_entries([name]) or 0)
    chunks = index.table.read([name], SAMPLE_ENTRY_COUNT, first_entry, stop)
    uids = next((chunk[name] for chunk in chunks), None)
    return _pack_keys(uids) if isinstance(uids, JaggedColumn) else np.empty(0, np.int64)


def _pack_keys(uids: JaggedColumn) -> Array:
    """Return each id with its entry in the high bits, since ids repeat from event to event."""
    entries = np.arange(len(uids.counts)).repeat(uids.counts)
    return entries << 32 | uids.values.astype(np.int64)
