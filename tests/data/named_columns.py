"""The particles of `format_writers` as lists by column name."""

import awkward as ak

from tests.data.format_writers import P, make_lists

CARTESIAN = {name: make_lists(getattr(P, name)) for name in ("px", "py", "pz", "energy")}
POLAR = {name: make_lists(getattr(P, name)) for name in ("pt", "eta", "phi", "mass")}
RECORDS = ak.zip(POLAR)
VERTEX = {
    name: make_lists(value + 0.01 * P.pt) for name, value in zip("xyzt", (1, 1, 3, 9), strict=True)
}


def rename_columns(columns, names):
    """Return `columns` under the space-separated `names`, in order."""
    return dict(zip(names.split(), columns.values(), strict=True))


def add_prefix(prefix, columns):
    return {prefix + name: column for name, column in columns.items()}
