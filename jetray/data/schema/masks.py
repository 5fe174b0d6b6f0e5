"""Inference of the padding mask's column, and of whether it is true for particles or padding."""

import re
from contextlib import suppress
from functools import cached_property

import numpy as np

from jetray.data.formats.base import JaggedColumn
from jetray.data.formats.numeric import convert_to_numeric
from jetray.data.schema.columns import ColumnIndex, normalise_name
from jetray.data.schema.layouts import ColumnNames
from jetray.data.schema.momenta import PARTICLE_PREFIX
from jetray.errors import JetrayError
from jetray.ragged import Array, compute_offsets
from jetray.sentinels import find_sentinels

_MASK_NAME = re.compile(
    r"(?P<prefix>.*?)(is)?"
    r"((?P<padding>pad(ded|ding)?(masks?)?)|((?P<mask>masks?)|valid|real)(?P<suffix>.*))"
)
_SAMPLE_ROW_COUNT = 2**12  # of a table with a row for each particle


class MaskInference:
    """Compares a sample of a table's flag columns with the same sample of its momenta.

    Args:
        index: The columns of the table.
        momenta: The columns of the particles' direction, by role.
        anchor: The pT or px column among them.
    """

    def __init__(self, index: ColumnIndex, momenta: ColumnNames, anchor: str) -> None:
        self.index = index
        self.momenta = momenta
        self.anchor = anchor

    def find_mask(self) -> str | None:
        """Return the mask among the columns that do not have the prefix of the momenta."""
        certain_masks: list[str] = []
        possible_masks: list[str] = []
        for name in self.index.table.names:
            match = _MASK_NAME.fullmatch(normalise_name(name))
            if not match or not self._has_flag_for_each_particle(name):
                continue
            collection = match["prefix"] + (match["suffix"] or "")
            if self.index.is_other_collection(collection, self.anchor, ("pt", "px", "vectors0")):
                continue
            if match["padding"] or (match["mask"] and PARTICLE_PREFIX.fullmatch(collection)):
                certain_masks.append(name)
            elif self._is_padding.any() or not self._read_numbers(name).any():
                continue  # the column selects something other than padding
            elif width := self._infer_width(name):
                if self._is_trailing_mask(name, width):
                    certain_masks.append(name)
                else:
                    possible_masks.append(name)
        samples = [self._read_is_particle(name) for name in certain_masks]
        if certain_masks and all(np.array_equal(sample, samples[0]) for sample in samples):
            return certain_masks[0]
        if candidates := certain_masks or possible_masks:
            raise JetrayError(
                f"{' or '.join(candidates)} may mark its padding. Name the mask with "
                "--read mask=NAME, or use none with --read unmasked=true"
            )
        return None

    def is_inverted(self, mask: str) -> bool:
        """Return whether `mask` is 0 for particles, as NumPy's masks and torch's often are."""
        flags = self._read_numbers(mask)
        momentum = self._read_numbers(self.anchor)
        if not len(flags) or len(flags) != len(momentum):
            return False  # decoding the mask raises a more specific error
        is_set = flags > 0
        if not is_set.any():  # an additive mask of 0 and −∞, or a mask of unpadded entries
            return True
        if self._is_padding.any() and not self._is_padding.all():
            return bool(is_set[self._is_padding].mean() > is_set[~self._is_padding].mean())
        match = _MASK_NAME.fullmatch(normalise_name(mask))
        if match and match["padding"]:
            # Libraries differ in the polarity of a padding mask, but lists begin with a particle.
            sample = self.index.read_sample(mask)
            if isinstance(sample, JaggedColumn):
                starts = compute_offsets(sample.counts)[:-1][sample.counts > 0]
            else:
                starts = np.zeros(1, np.int64)
            return bool(is_set[starts].mean() < 0.5)
        # Padding repeats one fill value, whereas particles have distinct momenta.
        set_value_count = len(np.unique(momentum[is_set]))
        unset_value_count = len(np.unique(momentum[~is_set]))
        return bool(is_set.sum() > 1) and set_value_count == 1 and unset_value_count > 1

    def _read_numbers(self, name: str) -> Array:
        """Return the sampled values of `name`, or an empty array if they are not numbers."""
        with suppress(JetrayError):
            if self.index.has_lists(name):
                return convert_to_numeric(self.index.read_values(name), name)
            return convert_to_numeric(self.index.read_values(name, _SAMPLE_ROW_COUNT), name)
        return np.empty(0)

    def _read_is_particle(self, mask: str) -> Array:
        flags = self._read_numbers(mask)
        return flags == 0 if self.is_inverted(mask) else flags > 0

    @cached_property
    def _momentum_samples(self) -> dict[str, Array]:
        samples = {role: self._read_numbers(name) for role, name in self.momenta.items()}
        length = min(map(len, samples.values()))
        return {role: values[:length] for role, values in samples.items()}

    @cached_property
    def _pt(self) -> Array:
        samples = self._momentum_samples
        return samples["pt"] if "pt" in samples else np.hypot(samples["px"], samples["py"])

    @cached_property
    def _is_padding(self) -> Array:
        """Whether the momentum in each sampled slot shows that it is padding."""
        is_padding = ~(self._pt > 0)
        is_padding[find_sentinels(self._momentum_samples)] = True
        return is_padding

    def _has_flag_for_each_particle(self, name: str) -> bool:
        if self.index.has_lists(name) != self.index.has_lists(self.anchor):
            return False
        flags = self._read_numbers(name)
        if len(flags) == 0 or len(flags) != len(self._pt):
            return False
        is_flag = bool((flags[flags > 0] == 1).all())
        return is_flag and self.index.has_equal_counts(name, self.anchor)

    def _infer_width(self, mask: str) -> int | None:
        """Return the number of slots in each entry, if that is fixed."""
        sample = self.index.read_sample(mask)
        if isinstance(sample, JaggedColumn):
            return int(sample.counts[0]) if np.ptp(sample.counts) == 0 else None
        # In a padded table of rows, runs of particles start at multiples of the width, but may end
        # at any row.
        steps = np.diff(self._read_is_particle(mask).astype(np.int8))
        run_starts = np.flatnonzero(steps > 0) + 1
        run_stops = np.flatnonzero(steps < 0) + 1
        width = np.gcd.reduce(run_starts)
        return int(width) if width > 2 and (run_stops % width).any() else None

    def _is_trailing_mask(self, mask: str, width: int) -> bool:
        """Return whether `mask` excludes only the last slots of entries, and is not a pT cut."""
        length = len(self._pt) // width * width
        is_particle = self._read_is_particle(mask)[:length].reshape(-1, width)
        pt = self._pt[:length].reshape(-1, width)
        is_pt_cut = not is_particle.all() and np.mean(pt[:, 1:] < pt[:, :-1]) > 0.99
        return bool((is_particle[:, 1:] <= is_particle[:, :-1]).all()) and not is_pt_cut
