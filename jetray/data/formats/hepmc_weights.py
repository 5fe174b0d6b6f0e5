"""The weight names of HepMC files, and the column of each weight."""

import re
from collections.abc import Sequence
from functools import lru_cache

from jetray.data.formats.nominal_weight import select_nominal_weight
from jetray.errors import JetrayError

NOMINAL_COLUMN = "weight"
_COLUMN_PREFIX = "weights/"
_MAX_LISTED_NAMES = 20

type WeightNames = tuple[str, ...]


@lru_cache(maxsize=8)  # every event repeats the line
def parse_hepmc2_names(line: bytes) -> WeightNames:
    """Parse `N 2 "first name" "second name"`."""
    _, name_count, *remainder = line.decode(errors="backslashreplace").split(maxsplit=2)
    text = "".join(remainder).strip()
    names = re.split(r'"\s+"', text[1:-1]) if text.startswith('"') else text.split()
    if len(names) != int(name_count):
        raise ValueError(f"its N line declares {name_count} weight names, but has {len(names)}")
    return tuple(names)


def parse_hepmc3_names(line: bytes) -> WeightNames:
    r"""Parse `W first\|second`. Without that separator, the result has one element."""
    text = line[2:].decode(errors="backslashreplace").strip()
    return tuple(text.split(r"\|")) if text else ()


def align_names(names: WeightNames, weight_count: int) -> WeightNames:
    """Return one name for each weight. Unnamed weights are named by index, as in HepMC."""
    if not names:
        return tuple(map(str, range(weight_count)))
    if len(names) != weight_count:  # HepMC 3 also accepts whitespace between names
        names = tuple(" ".join(names).split())
    if len(names) != weight_count:
        raise ValueError(f"it has {weight_count} weights for {len(names)} weight names")
    return names


def list_weight_columns(names: Sequence[str]) -> list[str]:
    return [_COLUMN_PREFIX + name.strip() for name in names]


@lru_cache(maxsize=64)
def find_weight_index(column: str, names: WeightNames) -> int:
    """Return the index of the weight that `column` refers to."""
    columns = list_weight_columns(names)
    if column == NOMINAL_COLUMN:
        index = select_nominal_weight(names)
        cause = "its weight names do not identify the nominal weight"
    else:
        index = columns.index(column) if column in columns else None
        cause = f"some of its events have no weight '{column}'"
    if index is not None:
        return index
    # There can be hundreds of names, so the likeliest come first. They are quoted for a shell.
    columns.sort(key=lambda name: not name.lower().startswith(f"{_COLUMN_PREFIX}weight"))
    choices = ", ".join(f"'{name}'" for name in columns[:_MAX_LISTED_NAMES]) or "none"
    if len(columns) > _MAX_LISTED_NAMES:
        choices += f" and {len(columns) - _MAX_LISTED_NAMES:,} more"
    raise JetrayError(
        f"{cause}. Ignore weights with --read unweighted=true, or select one with "
        f"--read weight=NAME from: {choices}"
    )
