"""`jetray.to_jets`: arrays in memory to jets, through the same reader as files."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Unpack

import awkward as ak
import numpy as np

from jetray.data.decoding.particles import Particles
from jetray.data.formats.memory import MemoryTable, convert_array
from jetray.data.formats.views import WideTable
from jetray.data.keywords import ArrayKeywords
from jetray.data.model_options import record_particle_flags
from jetray.data.options import ReadOptions
from jetray.data.read import concatenate_chunks
from jetray.data.reader import JetReader
from jetray.data.schema.attributes import ATTRIBUTE_ALIASES
from jetray.data.schema.columns import normalise_name
from jetray.data.schema.layouts import MOMENTA
from jetray.data.schema.momenta import MOMENTUM_ALIASES
from jetray.errors import JetrayError, suggest_name
from jetray.jet_arrays import IS_ORDERED_FIELD, PaddedJets
from jetray.jets import Jets

_ROLES_BY_ALIAS = {"y": "rapidity"} | {
    alias: role
    for role, aliases in {**MOMENTUM_ALIASES, **ATTRIBUTE_ALIASES}.items()
    for alias in aliases
}
_SKIPPED_FEATURE = "_"


def to_jets(
    array: Any, columns: str | Sequence[str] | None = None, **options: Unpack[ArrayKeywords]
) -> Jets:
    """Convert a padded array, records, a list of arrays, a dict of columns or a DataFrame to jets.

    Args:
        array: (jets, particles, features), padded or ragged; (jets, features, particles);
            awkward, `vector` or structured NumPy records; or the result of `Jets.to_padded` or
            `Jets.to_awkward`, which keeps its order.
        columns: The features, such as "pt y phi pid" or "px py pz e". "y" is the rapidity, "eta"
            the pseudorapidity, and "_" skips a feature. Records use their field names instead.
        **options: As for `read`. `label` and `weight` may also be one value, or one for each jet,
            and `mask` may be an array that is true for each particle.

    Returns:
        The jets without padding, with constituents in descending pT, and the columns of `read`.

    Raises:
        JetrayError: If the shape of `array` does not match `columns`, the momenta cannot be
            identified or are not finite, or an option is invalid.

    Example:
        >>> jets = to_jets([[[30, 0.1, 2], [0, 0, 0]], [[5, 0, 1], [20, 0.2, 1]]], "pt y phi")
        >>> jets.counts.tolist(), jets[1].round(9).tolist()
        ([1, 2], [[20.0, 0.2, 1.0], [5.0, 0.0, 1.0]])
    """
    reader = _create_reader(array, columns, options)
    counters = Counter[str]()
    with _add_error_context():
        chunks = reader.iterate_jets(0, counters, all_columns=True)
        jets = concatenate_chunks((chunk.in_order() for chunk in chunks), counters)
    return record_particle_flags(jets, reader.read_options)


def read_particle_slots(records: Any) -> Particles:
    """Return the particles of `to_jets(records)` in input order, with zeros in the other slots.

    Particles along the beam are included, since they have a direction on the sphere.
    """
    reader = _create_reader(records, None, {})
    with _add_error_context():
        return reader.read_slots()


def _create_reader(
    array: Any, columns: str | Sequence[str] | None, options: Mapping[str, Any]
) -> JetReader:
    options = dict(options)
    try:
        fields = _split_fields(array, columns)
        for role in ("label", "weight", "mask"):
            value = options.get(role)
            is_column_name = isinstance(value, str) and (role != "label" or value in fields)
            if value is not None and not is_column_name:
                jet_count = len(next(iter(fields.values())))
                fields[role] = np.full(jet_count, value) if np.isscalar(value) else value
                options[role] = role
        table = WideTable.wrap(MemoryTable(fields))
    except JetrayError:
        raise
    except (ValueError, TypeError, IndexError, StopIteration) as error:
        cause = " ".join(str(error).split())[:200]
        raise JetrayError(
            f"Expected (jets, particles, features) numbers, or records: {cause}"
        ) from None
    read_options = ReadOptions.from_keywords(**options)
    with _add_error_context():
        return JetReader(table, read_options)


@contextmanager
def _add_error_context() -> Iterator[None]:
    try:
        yield
    except JetrayError as error:
        raise JetrayError(f"Cannot use this array: {str(error).removesuffix('.')}.") from None


def _split_fields(array: Any, columns: str | Sequence[str] | None) -> dict[str, Any]:
    """Return the arrays in `array` by their field names, or by the roles in `columns`."""
    if isinstance(array, PaddedJets):
        p4 = np.where(array.mask[:, np.newaxis], array.p4, 0)
        fields = dict(zip(MOMENTA, p4.swapaxes(0, 1), strict=True))
        fields[IS_ORDERED_FIELD] = np.ones(len(p4), bool)
    elif hasattr(array, "to_dict") and hasattr(array, "columns"):  # a DataFrame
        fields = {str(name): array[name].to_numpy() for name in array}
    elif isinstance(array, Mapping):
        fields = dict(array)
    else:
        array = convert_array(array)
        names = array.dtype.names if isinstance(array, np.ndarray) else array.fields
        if not names:
            return _split_features(array, columns)
        if array.ndim == 3 and isinstance(array, ak.Array):  # events of jets, as from FastJet
            array = ak.flatten(array)
        fields = {name: array[name] for name in names}
    if columns is not None:
        raise JetrayError("Records go by their fields. Name those with options, as in pt='NAME'.")
    return fields


def _split_features(array: Any, columns: str | Sequence[str] | None) -> dict[str, Any]:
    is_rectangular = isinstance(array, np.ndarray) and array.ndim == 3
    if columns is None:
        if is_rectangular and array.shape[1] == 4 and array.shape[2] > 4:
            return {"array": array}  # weaver's layout: the resolver identifies the features
        raise JetrayError('Name the features, as in to_jets(array, "pt y phi").')
    roles = _parse_features(columns)
    if is_rectangular and array.shape[1] == len(roles) and array.shape[2] != len(roles):
        array = array.swapaxes(1, 2)
    if array.ndim == 3:
        feature_counts = array.shape[2] if is_rectangular else ak.num(array, axis=2)
        if np.all(feature_counts == len(roles)):
            return {
                role: array[:, :, i] for i, role in enumerate(roles) if role != _SKIPPED_FEATURE
            }
    raise JetrayError(f"Expected jets × particles × {len(roles)} features, not {ak.type(array)}.")


def _parse_features(columns: str | Sequence[str]) -> list[str]:
    """Return the role of each feature."""
    names = columns.replace(",", " ").split() if isinstance(columns, str) else columns
    roles = []
    for name in names:
        role = name if name == _SKIPPED_FEATURE else _ROLES_BY_ALIAS.get(normalise_name(name))
        if role is None:
            suggestion = suggest_name(name, dict.fromkeys(_ROLES_BY_ALIAS.values()))
            raise JetrayError(f"There is no feature '{name}'. {suggestion}")
        if role in roles and role != _SKIPPED_FEATURE:
            raise JetrayError(f"The feature {role} is named twice.")
        roles.append(role)
    return roles
