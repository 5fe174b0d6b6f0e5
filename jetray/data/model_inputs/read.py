"""Choosing how to read a file, so that its jets match a model's training jets."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jetray.data.files import SourceFile
from jetray.data.model_options import (
    JET_CUTS,
    JET_DEFINITION,
    LAYOUT_OPTIONS,
    PARTICLE_OPTIONS,
    Options,
    format_options,
)
from jetray.data.options import ALGORITHMS, ENTRY_COLUMN_OPTIONS, ReadOptions
from jetray.data.read import open_jet_reader
from jetray.data.schema.layouts import EXPORTED_ID
from jetray.errors import JetrayError
from jetray.jet_arrays import are_sampled
from jetray.jets import Jets

_PROBED_JET_COUNT = 1000
# For an explicit option, the study's layout option that it contradicts.
_CONTRADICTED_OPTIONS = {
    "eta": "rapidity",
    "rapidity": "eta",
    "weight": "unweighted",
    "unweighted": "weight",
    "mask": "unmasked",
    "unmasked": "mask",
    "status": "all_statuses",
    "all_statuses": "status",
}


def contains_events(file: SourceFile, options: Options) -> bool:
    """Return whether the entries of `file` are whole events, with the layout in `options`."""
    layout = {name: value for name, value in options.items() if name in LAYOUT_OPTIONS}
    try:
        with open_jet_reader(file, ReadOptions.from_keywords(**layout)) as reader:
            if reader.finds_jets:
                return True
            first_chunk = next(reader.iterate_jets(), None)
            return first_chunk is None or reader.contains_events(first_chunk)
    except JetrayError:  # as for events without a default jet collection
        return True


def choose_read_options(
    file: SourceFile,
    study_options: Options,
    overrides: Options,
    reclusters: bool,
    is_in_range: Callable[[Jets, Options], bool],
) -> dict[str, Any]:
    """Return the options with which to read `file` for a model trained with `study_options`.

    - The options that change a jet's constituents always apply.
    - The jet definition applies to whole events; and to jets if the study `reclusters` jets.
    - Column names and the unit apply if the file can be read with them, and gives jets for which
      `is_in_range` holds. Otherwise the file's detected layout is used.
    - Cuts on jets do not apply, except for the `min_pt` of clustering.
    - `overrides` take precedence over all of these.
    """
    contradicted = {_CONTRADICTED_OPTIONS.get(name) for name in overrides}
    study_options = {
        name: value for name, value in study_options.items() if name not in contradicted
    }
    if study_options.keys() <= set(JET_CUTS) or _contains_exported_jets(file):
        return dict(overrides)
    readable_options = []
    errors = []
    for layout in _list_layouts(study_options, overrides):
        options = layout | {
            name: study_options[name] for name in PARTICLE_OPTIONS if name in study_options
        }
        needs_definition = "jets" in study_options and "jets" not in overrides
        if needs_definition and (reclusters or contains_events(file, {**layout, **overrides})):
            options |= get_jet_definition(study_options)
        options |= overrides
        try:
            first_chunk = _read_first_chunk(file, options)
        except JetrayError as error:
            errors.append(f"With {format_options(options) or 'no read options'}: {error}")
            continue
        if first_chunk is None or is_in_range(first_chunk[:_PROBED_JET_COUNT], options):
            return options
        readable_options.append(options)
    if not readable_options:
        raise JetrayError("\n".join(dict.fromkeys([errors[0], errors[-1]])))
    return readable_options[0]


def get_jet_definition(options: Options) -> dict[str, Any]:
    """Return the options that turn events into jets."""
    names = [*JET_DEFINITION, "min_pt"] if options.get("jets") in ALGORITHMS else JET_DEFINITION
    return {name: options[name] for name in names if name in options}


def _list_layouts(study_options: Options, overrides: Options) -> list[dict[str, Any]]:
    """Return the distinct sets of the study's layout options to try, the most complete first."""
    names = [name for name in LAYOUT_OPTIONS if name in study_options and name not in overrides]
    omissions = [(), ENTRY_COLUMN_OPTIONS, ("unit",), ("unit", *ENTRY_COLUMN_OPTIONS)]
    omissions += [*(("tree", *omitted) for omitted in omissions), LAYOUT_OPTIONS]
    subsets = (tuple(name for name in names if name not in omitted) for omitted in omissions)
    return [{name: study_options[name] for name in subset} for subset in dict.fromkeys(subsets)]


def _contains_exported_jets(file: SourceFile) -> bool:
    """Return whether `file` has sampled jets, which already include all selections."""
    with suppress(JetrayError), open_jet_reader(file) as reader:
        if reader.layout.is_native:
            first_chunk = next(reader.iterate_jets(), None)
            return first_chunk is not None and are_sampled(first_chunk)
        return EXPORTED_ID in reader.layout.entries
    return False


def _read_first_chunk(file: SourceFile, options: Options) -> Jets | None:
    with open_jet_reader(file, ReadOptions.from_keywords(**options)) as reader:
        return next(reader.iterate_jets(all_columns=True), None)
