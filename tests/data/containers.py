"""Helpers for the tests that read files through `open_table`."""

import numpy as np

from jetray.data.formats import open_table
from jetray.data.formats.base import JaggedColumn


def convert_to_list(column):
    if not isinstance(column, JaggedColumn):
        return column.tolist()
    return [row.tolist() for row in np.split(column.values, column.counts.cumsum())[:-1]]


def read_columns(path, names=None, tree=None, step=3):
    """Return each column as nested Python lists."""
    with open_table(str(path), tree) as table:
        columns = {name: [] for name in names or table.names}
        for chunk in table.read(list(columns), step):
            for name, rows in columns.items():
                rows += convert_to_list(chunk[name])
    return columns


def mutate_bytes(content, rng, alphabet=bytes(range(256))):
    """Truncate `content`, or replace, delete or insert one byte."""
    index = rng.randrange(len(content))
    byte = bytes([rng.choice(alphabet)])
    before, after = content[:index], content[index + 1 :]
    return rng.choice(
        [before, before + byte + after, before + after, before + byte + content[index:]]
    )
