"""The columns of an array `X` whose entries are two-dimensional.

`X/2` is index 2 of the last dimension of (entries, particles, features). If the last dimension is
too long for features, `X/2` is a channel: index 2 of the middle dimension of (entries, features,
particles). If both interpretations are possible, the channel is named `X/2/:`.
"""

from typing import NamedTuple

import numpy as np

from jetray.data.formats.base import JaggedColumn
from jetray.errors import JetrayError
from jetray.ragged import Array, compute_offsets, concatenate_ranges

MAX_FEATURE_COUNT = 64  # a longer dimension indexes particles

type EntryShape = tuple[int | None, int | None]  # None for a variable size


class Feature(NamedTuple):
    """Index `position` of the dimension `axis` of an entry, which has `size` elements."""

    axis: int
    position: int
    size: int


def list_channels(name: str, shape: tuple[int, ...]) -> list[str]:
    """Return the channels of the array `name`, if `shape` can be (entries, features, particles)."""
    if len(shape) != 3:
        return []
    _, feature_count, particle_count = shape
    if not 1 < feature_count < particle_count or feature_count > MAX_FEATURE_COUNT:
        return []
    suffix = "" if particle_count > MAX_FEATURE_COUNT else "/:"
    return [f"{name}/{index}{suffix}" for index in range(feature_count)]


def list_features(name: str, shape: EntryShape) -> dict[str, Feature]:
    """Return the columns of entries of shape (particles, features) or (features, particles)."""
    outer_size, inner_size = shape
    features = {}
    if inner_size and inner_size <= MAX_FEATURE_COUNT:
        features = {f"{name}/{index}": Feature(1, index, inner_size) for index in range(inner_size)}
    if outer_size:
        channels = list_channels(name, (0, outer_size, inner_size or MAX_FEATURE_COUNT + 1))
        for index, channel in enumerate(channels):
            features[channel] = Feature(0, index, outer_size)
    return features


def group_channels(features: dict[str, Feature]) -> dict[str, list[str]]:
    """Return `Table.channels` for a table with these `features`."""
    channels: dict[str, list[str]] = {}
    for name, feature in features.items():
        if feature.axis == 0:
            array_name = name.removesuffix("/:").rpartition("/")[0]
            channels.setdefault(array_name, []).append(name)
    return channels


def select_feature(
    name: str, feature: Feature, values: Array, outer_counts: Array, inner_counts: Array
) -> JaggedColumn:
    """Return `feature` of the lists of lists whose flat content is `values`.

    A null or empty list on the feature's axis gives NaN if inner, and an empty list if outer.
    """
    sizes = outer_counts if feature.axis == 0 else inner_counts
    is_complete = sizes == feature.size
    other_sizes = sizes[~is_complete]
    if other_sizes.any():
        raise JetrayError(
            f"{name} needs lists of one size, but there are sizes {feature.size} and "
            f"{other_sizes.max()}"
        )
    if feature.axis == 0:
        rows = slice(feature.position, None, feature.size)
        counts = np.zeros(len(sizes), np.int64)
        counts[is_complete] = inner_counts[rows]
        starts = compute_offsets(inner_counts)[:-1][rows]
        return JaggedColumn(values[concatenate_ranges(starts, inner_counts[rows])], counts)
    feature_values = values[feature.position :: feature.size]
    if is_complete.all():
        return JaggedColumn(feature_values, outer_counts)
    filled_values = np.full(len(sizes), np.nan)
    filled_values[is_complete] = feature_values
    return JaggedColumn(filled_values, outer_counts)
