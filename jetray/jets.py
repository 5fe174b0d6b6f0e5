"""The container for jets, and conversions between four-vectors and collider coordinates."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import pairwise
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import DTypeLike

from jetray.jet_arrays import PaddedJets, build_records, pad_constituents
from jetray.ragged import (
    Array,
    apply_blockwise,
    compute_offsets,
    iterate_row_blocks,
    sort_rows,
    sum_rows,
    take_rows,
)

if TYPE_CHECKING:
    import awkward as ak

_MAX_EVENT_PT_RATIO = 0.7  # of the vector sum of pT to the scalar sum
# The lookup table of `compute_cos_sin`: equally spaced points on the unit circle.
_TABLE_SIZE = 4096
_UNIT_CIRCLE = np.exp(
    2j * np.pi * np.fft.ifftshift(np.arange(-_TABLE_SIZE // 2, _TABLE_SIZE // 2)) / _TABLE_SIZE
)
_FRAME_DTYPE = np.dtype([("y", np.float64), ("phi", np.float64), ("state", np.int8)], align=True)


class FrameState(IntEnum):
    """The state of a jet's frame, which selects the offset that the distance functions subtract."""

    DETECTOR = 0  # as read: they subtract the jet's axis, unless it is a whole event
    CENTRED = 1  # they subtract the frame's y and φ, which are 0 after `prepare`
    FIXED = 2  # explicitly uncentred: they subtract nothing
    EVENT = 3  # read with whole events, so uncentred even in a slice that resembles a jet


@dataclass(frozen=True, eq=False, repr=False)
class Jets:
    """Jets as ragged four-vectors, with an axis and any other columns for each jet.

    `jets[i]` is an (n, 3) array of pT, rapidity and φ. A slice, a mask or an index array gives
    `Jets`. Columns are attributes: `jets.label`, `jets.id`, `sample.log_prob`.

    Attributes:
        p4: (4, constituents) px, py, pz and E in GeV.
        offsets: (jets + 1,). Jet i has the constituents `offsets[i]:offsets[i + 1]`.
        axis: (2, jets) η and φ.
        columns: (jets,) arrays by name.
        ordered: Whether the order of the constituents is final.
        frames: (jets,) records from `create_frames`. None means `FrameState.DETECTOR` for all.

    Example:
        >>> p4 = np.array([[3.0, 5.0], [4.0, 0.0], [0.0, 0.0], [5.0, 5.0]])
        >>> jets = Jets.around_their_sums(p4, np.array([0, 1, 2]))
        >>> len(jets), jets.pt.tolist(), jets[1].tolist()
        (2, [5.0, 5.0], [[5.0, 0.0, 0.0]])
    """

    p4: Array
    offsets: Array
    axis: Array
    columns: Mapping[str, Array] = field(default_factory=dict)
    ordered: bool = False
    frames: Array | None = None

    @classmethod
    def from_relative(cls, pt: Array, deta: Array, dphi: Array, counts: Array, axis: Array) -> Jets:
        """Build jets of massless constituents from the coordinates that `relative` returns.

        Args:
            pt: (constituents,) pT in GeV.
            deta: (constituents,) Δη from the axis, positive away from η = 0.
            dphi: (constituents,) Δφ from the axis.
            counts: (jets,) the number of constituents in each jet.
            axis: (2, jets) η and φ.
        """
        eta = deta * _compute_eta_sign(axis[0]).repeat(counts)
        eta += axis[0].repeat(counts)
        phi = axis[1].repeat(counts) + dphi
        return cls(build_massless_p4(pt, eta, phi), compute_offsets(counts), axis)

    @classmethod
    def around_their_sums(cls, p4: Array, offsets: Array) -> Jets:
        """Build jets whose axes are the η and φ of their summed momenta.

        Args:
            p4: (4, constituents) px, py, pz and E in GeV.
            offsets: (jets + 1,). Jet i has the constituents `offsets[i]:offsets[i + 1]`.
        """
        px, py, pz = (sum_rows(component, offsets) for component in p4[:3])
        pt = np.hypot(px, py)
        eta = np.arcsinh(np.divide(pz, pt, out=np.zeros_like(pz), where=pt > 0))
        return cls(p4, offsets, np.stack([eta, np.arctan2(py, px)]))

    @classmethod
    def concatenate(cls, parts: Sequence[Jets]) -> Jets:
        """Concatenate one or more `parts`, keeping the columns that all of them have."""
        names = [name for name in parts[0].columns if all(name in jets.columns for jets in parts)]
        frames = None
        if any(jets.frames is not None for jets in parts):
            frames = np.concatenate([jets._get_frames() for jets in parts])
        return cls(
            np.concatenate([jets.p4 for jets in parts], axis=1),
            compute_offsets(np.concatenate([jets.counts for jets in parts])),
            np.concatenate([jets.axis for jets in parts], axis=1),
            {name: np.concatenate([jets.columns[name] for jets in parts]) for name in names},
            all(jets.ordered for jets in parts),
            frames,
        )

    def _get_frames(self) -> Array:
        return create_frames(len(self), FrameState.DETECTOR) if self.frames is None else self.frames

    @property
    def counts(self) -> Array:
        """The number of constituents in each jet."""
        return np.diff(self.offsets)

    @property
    def pt(self) -> Array:
        """The pT of each jet's summed constituents."""
        return np.hypot(*(sum_rows(component, self.offsets) for component in self.p4[:2]))

    @property
    def mass(self) -> Array:
        """The mass of each jet's summed constituents."""
        px, py, pz, energy = (sum_rows(component, self.offsets) for component in self.p4)
        return np.sqrt(np.maximum(energy**2 - px**2 - py**2 - pz**2, 0))

    @property
    def are_events(self) -> bool:
        """Whether these are whole events: in over half, pT's vector sum < 0.7 × its scalar sum."""
        scalar_pt = sum_rows(compute_pt(self.p4), self.offsets)
        is_balanced = self.pt < _MAX_EVENT_PT_RATIO * scalar_pt
        return bool(is_balanced.sum() > np.count_nonzero(scalar_pt) / 2)

    def relative(self) -> tuple[Array, Array, Array]:
        """Return each constituent's pT, and its Δη and Δφ from the jet's axis.

        As in JetClass (arXiv:2202.03772), Δη increases away from η = 0. It is η − η_jet if
        η_jet > 0, and η_jet − η otherwise.
        """
        eta, phi = self.axis.astype(np.float64)
        counts = self.counts
        jet_columns = (column.repeat(counts) for column in (eta, _compute_eta_sign(eta), phi))
        pt, deta, dphi = apply_blockwise(_compute_relative_block, *self.p4[:3], *jet_columns)
        return pt, deta, dphi

    def in_order(self) -> Jets:
        """Return the jets with constituents in descending pT, or unchanged if `ordered` is set."""
        if self.ordered:
            return self
        if self._is_sorted():
            return replace(self, ordered=True)
        return replace(self, p4=sort_rows(self.p4, compute_pt(self.p4), self.offsets), ordered=True)

    def to_padded(
        self, max_particles: int | None = None, *, dtype: DTypeLike = "float32"
    ) -> PaddedJets:
        """Return the constituents as a zero-padded array and a mask, as weaver's models take them.

        The constituents are those of `in_order()`, so truncation keeps the hardest.

        Args:
            max_particles: The number of slots for each jet. None is the longest jet's length.
            dtype: The floating-point type of the momenta.

        Returns:
            `p4`, with the shape (jets, 4, max_particles) and the rows px, py, pz and E, and the
            boolean `mask`, with the shape (jets, max_particles). Both are new arrays.

        Raises:
            JetrayError: If `max_particles` is not a positive integer, or `dtype` is not a float.

        Example:
            >>> p4 = np.array([[3.0, 6.0], [4.0, 8.0], [0.0, 0.0], [5.0, 10.0]])
            >>> p4, mask = Jets.around_their_sums(p4, np.array([0, 2])).to_padded(3)
            >>> p4[0, 3].tolist(), mask.tolist()
            ([10.0, 5.0, 0.0], [[True, True, False]])
        """
        return pad_constituents(self, max_particles, dtype)

    def to_awkward(self) -> ak.Array:
        """Return an awkward array with one record for each jet, which `to_jets` converts back.

        Returns:
            Records with a copy of each column, and of the `constituents` of `in_order()`. These are
            `Momentum4D` records of px, py, pz and E, which get the methods of scikit-hep's vector
            from `vector.register_awkward()`. The fields `jetray_*` have the axis, order and frame.

        Raises:
            JetrayError: If a column's name is reserved, or it has not one value for each jet.

        Example:
            >>> p4 = np.array([[3.0, 6.0], [4.0, 8.0], [0.0, 0.0], [5.0, 10.0]])
            >>> Jets.around_their_sums(p4, np.array([0, 2])).to_awkward().constituents.E.tolist()
            [[10.0, 5.0]]
        """
        return build_records(self)

    def _is_sorted(self) -> bool:
        """Return True if a fast float32 test proves the order. Close pairs are compared exactly."""
        if self.p4.dtype != np.float32:
            return False
        squared_pt = np.einsum("ij,ij->j", self.p4[:2], self.p4[:2])
        is_close = np.zeros(len(squared_pt) + 1, bool)
        np.greater_equal(squared_pt[1:], squared_pt[:-1] * 0.99999, out=is_close[1:-1])
        is_close[self.offsets] = False
        indices = np.flatnonzero(is_close)
        if len(indices) > len(squared_pt) / 100:
            return False
        previous_pt = compute_pt(self.p4[:2, indices - 1])
        return bool((compute_pt(self.p4[:2, indices]) <= previous_pt).all())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Array]:
        for first_jet, stop_jet in iterate_row_blocks(self.offsets):
            block = self[first_jet:stop_jet]
            rows = np.ascontiguousarray(compute_pt_y_phi(block.p4))
            yield from (rows[start:stop] for start, stop in pairwise(block.offsets.tolist()))

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Array: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> Jets: ...
    def __getitem__(self, index: Any) -> Array | Jets:
        starts, stops = self.offsets[:-1][index], self.offsets[1:][index]
        if starts.ndim == 0:
            p4 = self.p4[:, starts:stops].astype(np.float64)
            return np.array(_compute_pt_y_phi_block(*p4)).T.copy()
        p4, offsets = take_rows(self.p4, self.offsets, index)
        columns = {name: column[index] for name, column in self.columns.items()}
        frames = None if self.frames is None else self.frames[index]
        return Jets(p4, offsets, self.axis[:, index], columns, self.ordered, frames)

    def __getattr__(self, name: str) -> Array:
        columns = self.__dict__.get("columns", {})
        if name not in columns:
            raise AttributeError(f"These jets have no column '{name}', only {list(columns)}.")
        return columns[name]

    def __repr__(self) -> str:
        return f"<{len(self):,} jets, {self.p4.shape[1]:,} constituents, {list(self.columns)}>"


def create_frames(jet_count: int, state: FrameState) -> Array:
    """Return (jet_count,) records with the fields y = 0, phi = 0 and `state`."""
    frames = np.zeros(jet_count, _FRAME_DTYPE)
    frames["state"] = state
    return frames


def build_massless_p4(pt: Array, eta: Array, phi: Array) -> Array:
    """Return the (4, n) four-vectors of massless particles."""

    def convert_block(pt: Array, eta: Array, phi: Array) -> list[Array]:
        return [pt * factor for factor in (*compute_cos_sin(phi), *compute_sinh_cosh(eta))]

    return apply_blockwise(convert_block, pt, eta, phi)


def compute_pt(p4: Array) -> Array:
    """Return the (n,) pT of (4, n) four-vectors, in float64."""
    return apply_blockwise(lambda px, py: [compute_hypotenuse(px, py)], p4[0], p4[1])[0]


def compute_pt_y_phi(p4: Array) -> Array:
    """Return (n, 3) pT, rapidity and φ of (4, n) four-vectors. The rapidity is 0 where mT is."""
    return apply_blockwise(_compute_pt_y_phi_block, *p4).T


def _compute_pt_y_phi_block(
    px: Array, py: Array, pz: Array, energy: Array
) -> tuple[Array, Array, Array]:
    squared_pt = px * px + py * py
    # Rounding can leave E below |p|; the transverse mass is never below pT.
    transverse_mass = np.sqrt(np.maximum(energy * energy - pz * pz, squared_pt))
    transverse_mass[transverse_mass == 0] = np.inf
    return np.sqrt(squared_pt), _compute_arcsinh(pz / transverse_mass), _compute_azimuth(px, py)


def _compute_relative_block(
    px: Array, py: Array, pz: Array, jet_eta: Array, eta_sign: Array, jet_phi: Array
) -> tuple[Array, Array, Array]:
    pt = compute_hypotenuse(px, py)
    deta = (_compute_arcsinh(pz / pt) - jet_eta) * eta_sign
    return pt, deta, wrap_phi(_compute_azimuth(px, py) - jet_phi)


def _compute_eta_sign(eta: Array) -> Array:
    return np.where(eta > 0, 1.0, -1.0)


def wrap_phi(phi: Array) -> Array:
    """Return the equivalent angles in [−π, π]."""
    wrapped = np.rint(phi * (0.5 / np.pi))
    wrapped *= -2 * np.pi
    wrapped += phi
    return wrapped


# The functions below are faster than their NumPy equivalents, and agree with them to rounding.


def compute_hypotenuse(a: Array, b: Array) -> Array:
    return np.sqrt(a * a + b * b)


def compute_cos_sin(phi: Array) -> tuple[Array, Array]:
    """Return cos φ and sin φ: the nearest table entry, rotated by a Taylor series of the rest."""
    with np.errstate(invalid="ignore"):  # a NaN propagates through `residual`
        index = np.rint(phi * (_TABLE_SIZE / (2 * np.pi)))
        point = _UNIT_CIRCLE.take(index.astype(np.int64) & (_TABLE_SIZE - 1))
        residual = phi - index * (2 * np.pi / _TABLE_SIZE)
    squared = residual * residual
    rotation = np.empty_like(point)
    rotation.real = 1 + squared * (squared * (1 / 24) - 0.5)
    rotation.imag = residual * (1 - squared * (1 / 6))
    point *= rotation
    return point.real, point.imag


def compute_sinh_cosh(x: Array) -> tuple[Array, Array]:
    half_exp = np.exp(x) * 0.5
    half_inverse_exp = 0.25 / half_exp
    return half_exp - half_inverse_exp, half_exp + half_inverse_exp


def _compute_arcsinh(x: Array) -> Array:
    return np.copysign(np.log(abs(x) + np.sqrt(x * x + 1)), x)


def _compute_azimuth(px: Array, py: Array) -> Array:
    slope = py / (px + np.copysign(1e-200, px))  # avoids 0 / 0
    return np.arctan(slope) + np.copysign(np.pi, py) * np.signbit(px)
