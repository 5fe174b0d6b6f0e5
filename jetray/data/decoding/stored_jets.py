"""The jets that a file stores as references to its events' particles."""

import numpy as np

from jetray.data.decoding.chunk import Chunk
from jetray.data.decoding.particles import Particles
from jetray.data.options import ALGORITHMS, CLUSTERING_EXAMPLE
from jetray.data.schema.layouts import Layout, StoredJets
from jetray.errors import JetrayError, suggest_name
from jetray.ragged import Array, compute_offsets, concatenate_ranges


def select_stored_jets(layout: Layout, requested: str) -> StoredJets | None:
    """Return the stored jets that the option `jets=requested` selects, or None for the entries."""
    if requested in ("auto", "stored"):
        selected = next(iter(layout.stored.values()), None)
    else:
        selected = layout.stored.get(requested)
    if selected:
        return selected
    if layout.partial_reason and not layout.stored:
        raise JetrayError(f"{layout.partial_reason}, and it lacks the table that assigns them")
    choices = list(layout.stored)
    if not layout.partial_reason:
        choices += ["whole", *ALGORITHMS]
    elif requested in ("whole", *ALGORITHMS):
        raise JetrayError(
            f"{layout.partial_reason}, so it has no whole events to keep or to cluster. "
            f"Choose --read jets={', '.join(choices)}"
        )
    are_entries_jets = requested == "stored" and layout.entry_type != "events"
    if requested != "auto" and requested not in choices and not are_entries_jets:
        raise JetrayError(
            f"it ties no particles to {requested} jets, which --read jets={requested} requires. "
            + suggest_name(requested, choices)
        )
    return None


def decode_jet_columns(chunk: Chunk, stored_jets: StoredJets) -> dict[str, Array]:
    """Return the (jets,) columns of `stored_jets` by role, with `raw_factor` converted to `jec`."""
    columns = {
        role: chunk.convert_to_gev(name, chunk.get_list_column(name).values)
        for role, name in stored_jets.jets.items()
    }
    if "raw_factor" in columns:
        columns["jec"] = 1 / (1 - columns.pop("raw_factor"))
    return columns


def assign_particles(
    chunk: Chunk, stored_jets: StoredJets, events: Particles
) -> tuple[Particles, Array]:
    """Return the particles of `events` grouped by jet, and each event's number of jets."""
    members = chunk.get_list_column(stored_jets.members)
    # For each member: the index of its jet within the event, and the index of its event.
    local_jet_indices = members.parent_indices
    if stored_jets.parent_indices:
        local_jet_indices = chunk.get_list_column(stored_jets.parent_indices).values
    assert local_jet_indices is not None
    event_indices = np.arange(len(members.counts)).repeat(members.counts)

    jet_counts = np.zeros(len(members.counts), np.int64)
    np.maximum.at(jet_counts, event_indices, local_jet_indices + 1)
    for name in stored_jets.jets.values():  # these also count the jets that have no members
        counts = chunk.get_list_column(name).counts
        message = f"{stored_jets.members} refers to a jet that is missing from {name}"
        chunk.require_all(counts >= jet_counts, message)
        jet_counts = counts

    is_assigned = (local_jet_indices >= 0) & (members.values >= 0)
    uids = events.attributes.get("uid", concatenate_ranges(0, events.counts))
    particle_keys = _pack_keys(events.entry_indices, uids)
    member_keys = _pack_keys(event_indices, members.values)[is_assigned]
    # If two collections have the same id, the stable sort selects the first one's particle.
    order = np.argsort(particle_keys, kind="stable")
    ranks = particle_keys.searchsorted(member_keys, sorter=order)
    if not np.array_equal(np.append(particle_keys[order], -1)[ranks], member_keys):
        raise JetrayError(
            f"{stored_jets.members} refers to particles that are missing from the file. Read whole "
            f"events with --read jets=whole, or cluster them, as with {CLUSTERING_EXAMPLE}"
        )
    jet_indices = (compute_offsets(jet_counts)[event_indices] + local_jet_indices)[is_assigned]
    particle_indices = order[ranks][np.argsort(jet_indices, kind="stable")]
    particle_counts = np.bincount(jet_indices, minlength=jet_counts.sum())
    return events.take_indices(particle_indices, particle_counts), jet_counts


def _pack_keys(event_indices: Array, particle_ids: Array) -> Array:
    return event_indices << 32 | particle_ids.astype(np.int64)
