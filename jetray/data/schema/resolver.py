"""The layout of a table: a declared one, or else one inferred from column names and values.

Files, `to_jets` and the records that the distance functions take all go through `resolve_layout`.
"""

import re
from dataclasses import replace

from jetray.data.formats.base import Table
from jetray.data.formats.views import GroupedTable, ListElementTable
from jetray.data.options import ALGORITHMS, ENTRY_COLUMN_OPTIONS, ReadOptions
from jetray.data.schema.attributes import infer_attribute_columns
from jetray.data.schema.columns import ColumnIndex
from jetray.data.schema.declared import detect_declared_layout
from jetray.data.schema.entries import infer_entry_columns
from jetray.data.schema.grouping import infer_group_keys
from jetray.data.schema.layouts import ColumnNames, Layout, list_momentum_columns
from jetray.data.schema.momenta import MOMENTUM_ALIASES, has_momentum_role, infer_momentum_columns
from jetray.data.schema.vectors import infer_vector_columns
from jetray.errors import JetrayError


def resolve_layout(index: ColumnIndex, read_options: ReadOptions) -> tuple[Table, Layout]:
    """Return a table with a list of particles in each entry, and its layout.

    The layout has only the columns that the table has, under their stored names.

    Raises:
        JetrayError: If a named column is missing, or the role of a column is ambiguous.
    """
    named_columns = {
        role: _resolve_named_column(index, name, role)
        for role, name in read_options.named_columns.items()
    }
    layout = detect_declared_layout(index, named_columns, read_options.jets)
    if layout is None:
        layout = _infer_layout(index, named_columns)

    momentum_columns = list_momentum_columns(layout.particles[0])
    has_lists = not layout.infers_columns or any(map(index.has_lists, momentum_columns))
    if has_lists and "jet" in named_columns:
        raise JetrayError(
            "the option jet needs a table with a row for each particle, but this one has lists"
        )
    layout = replace(
        layout,
        particles=_resolve_particle_columns(index, layout, named_columns, read_options),
        entries=_resolve_entry_columns(index, layout, named_columns, read_options, has_lists),
        classes=None if "label" in named_columns else layout.classes,
    )
    if has_lists:
        return ListElementTable(index.table), layout
    return _group_rows(index, layout, named_columns, read_options)


def _resolve_named_column(index: ColumnIndex, name: str, role: str) -> str:
    """Return the column for `role`. A weight may be one element of a list, as in `weights/0`."""
    match = re.fullmatch(r"(?P<column>.+)/(?P<element>\d{1,9})", name)
    if role == "weight" and match and name not in index.table.names:
        return f"{index.resolve_name(match['column'], role)}/{match['element']}"
    return index.resolve_name(name, role)


def _infer_layout(index: ColumnIndex, named_columns: ColumnNames) -> Layout:
    """Return a layout with the momentum columns of a table that has no declared layout."""
    columns = None if has_momentum_role(named_columns) else infer_vector_columns(index)
    if columns:
        title = "an array of four-vectors"
    else:
        title = "a table of particles"
        columns = infer_momentum_columns(index, named_columns)
    return Layout(title, (columns,), entry_type="either", infers_columns=True)


def _resolve_particle_columns(
    index: ColumnIndex, layout: Layout, named_columns: ColumnNames, read_options: ReadOptions
) -> tuple[ColumnNames, ...]:
    """Return the collections of `layout` with their attributes, and without ignored roles."""
    attributes = infer_attribute_columns(
        index, layout.particles[0], named_columns, read_options, layout.infers_columns
    )
    ignored_roles = set()
    if read_options.unmasked:
        ignored_roles.add("mask")
    if read_options.all_statuses:
        ignored_roles.add("status")
    return tuple(
        {role: name for role, name in columns.items() if role not in ignored_roles} | attributes
        for columns in layout.particles
    )


def _resolve_entry_columns(
    index: ColumnIndex,
    layout: Layout,
    named_columns: ColumnNames,
    read_options: ReadOptions,
    has_lists: bool,
) -> ColumnNames:
    """Return the entry columns. Named ones override declared ones, which override inferred ones."""
    columns = infer_entry_columns(index, has_lists) if layout.infers_columns else {}
    columns |= layout.entries
    columns |= {role: named_columns[role] for role in ENTRY_COLUMN_OPTIONS if role in named_columns}
    if read_options.unweighted:
        columns.pop("weight", None)
    return columns


def _group_rows(
    index: ColumnIndex, layout: Layout, named_columns: ColumnNames, read_options: ReadOptions
) -> tuple[Table, Layout]:
    """Return a table of particle rows grouped into entries, and `layout` with the key columns."""
    (particles,) = layout.particles
    entries = dict(layout.entries)
    keys = infer_group_keys(index, named_columns, particles, entries)
    if keys.event and read_options.jets in ("whole", *ALGORITHMS):
        entries = {role: name for role, name in entries.items() if not role.startswith("jet")}
        keys = keys._replace(jet=None)
    if keys.event:
        entries["event"] = keys.event
    if keys.jet:
        entries["jet"] = keys.jet
    roles_by_name = {name: role for role, name in particles.items()}
    table = GroupedTable(
        index.table,
        keys=keys.adjacent,
        jet_key=keys.jet if keys.event else None,
        particle_columns=set(roles_by_name),
        varying_columns={name for name, role in roles_by_name.items() if role in MOMENTUM_ALIASES},
    )
    return table, replace(layout, entries=entries)
