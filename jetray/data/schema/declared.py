"""Detection of the declared layout that a table has, if any."""

from collections.abc import Iterable
from dataclasses import replace

from jetray.data.schema.attributes import has_particle_ids
from jetray.data.schema.columns import ColumnIndex
from jetray.data.schema.delphes import detect_delphes_layout
from jetray.data.schema.layouts import (
    LAYOUTS,
    ColumnNames,
    Layout,
    StoredJets,
    list_momentum_columns,
)
from jetray.data.schema.momenta import has_momentum_role
from jetray.data.schema.native import detect_native_layout


def detect_declared_layout(
    index: ColumnIndex, named_columns: ColumnNames, requested_jets: str
) -> Layout | None:
    """Return the first declared layout that matches the table, with the table's column names.

    Args:
        index: The columns of the table.
        named_columns: The columns that the user named, by role. Named momenta override a declared
            layout.
        requested_jets: The read option `jets`.
    """
    if has_momentum_role(named_columns):
        # Naming the pT of a partial layout must not turn its particles into complete events.
        named_pt = named_columns.get("pt", "").lower()
        partial_layouts = [
            layout
            for layout in LAYOUTS
            if layout.partial_reason and layout.particles[0].get("pt", "").lower() == named_pt
        ]
        return _match_first_layout(index, partial_layouts)
    return (
        detect_native_layout(index)
        or _match_first_layout(index, LAYOUTS)
        or detect_delphes_layout(index, requested_jets)
    )


def _match_first_layout(index: ColumnIndex, layouts: Iterable[Layout]) -> Layout | None:
    for layout in layouts:
        if _matches_table(index, layout):
            return _bind_layout(index, layout)
    return None


def _matches_table(index: ColumnIndex, layout: Layout) -> bool:
    required_columns = list(layout.required_columns)
    for columns in layout.particles:
        required_columns += list_momentum_columns(columns)
    if not all(map(index.has_column, required_columns)):
        return False
    if any(map(index.has_column, layout.excluded_columns)):
        return False
    # If only its position identifies the column of particle ids, its values must confirm that.
    pid_column = layout.particles[0].get("pid")
    if pid_column and pid_column in layout.required_columns:
        return has_particle_ids(index, index.get_stored_name(pid_column))
    return True


def _bind_layout(index: ColumnIndex, layout: Layout) -> Layout:
    """Return `layout` with only the columns that the table has, under their stored names."""
    stored_jets = {}
    for option, jets in layout.stored.items():
        required_columns = filter(None, [jets.members, jets.parent_indices])
        if all(map(index.has_column, required_columns)):
            stored_jets[option] = StoredJets(
                members=index.get_stored_name(jets.members),
                parent_indices=jets.parent_indices and index.get_stored_name(jets.parent_indices),
                jets=index.select_existing(jets.jets),
            )
    return replace(
        layout,
        particles=tuple(map(index.select_existing, layout.particles)),
        entries=index.select_existing(layout.entries),
        stored=stored_jets,
    )
