"""The particle cuts and `Binning.encode` as tensor operations, for the first part of the graph.

All coordinates are float64, as in `Binning.encode`. In float32, about one jet in 10,000 would have
a constituent in another cell.
"""

import math
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from jetray.density.tokenizer import Axis, Binning

_MAX_FINITE_VALUE = 1e30
_MAX_ETA = 50.0  # avoids an overflow in sinh
_GRID_TOLERANCE = 1e-5  # in Δη and Δφ; allows for float32 rounding
_ROUNDING_STEP_COUNT = 4  # two pT that differ by less, in units of the input's epsilon, are tied


class PaddedTokens(NamedTuple):
    """`Tokens` that are padded to the longest jet, or to a length of 1 if all jets are empty."""

    cells: Tensor  # (jets, length) int64
    coordinates: Tensor  # (jets, 3, length) float64: ln pT, Δη and Δφ before binning
    counts: Tensor  # (jets, 1) int64


class TensorTokenizer(nn.Module):
    """Selects, sorts, truncates and bins the constituents of padded jets.

    Args:
        binning: The token vocabulary.
        particle_min_pt: The cut on a constituent's pT in GeV, or None.
        particle_max_eta: The cut on a constituent's |η|, or None.
    """

    def __init__(
        self,
        binning: Binning,
        particle_min_pt: float | None = None,
        particle_max_eta: float | None = None,
    ) -> None:
        super().__init__()
        self.binning = binning
        self.particle_min_pt = particle_min_pt
        self.particle_max_eta = particle_max_eta

    def forward(self, p4: Tensor, mask: Tensor, jet_axis: Tensor) -> PaddedTokens:
        """Encode (jets, 4, n) four-vectors, of which those in the (jets, n) `mask` are used.

        `jet_axis` is (jets, 2) η and φ. NaN selects the direction of the summed constituents. A jet
        with a momentum that is not finite becomes empty.
        """
        momenta = torch.where(mask[:, None], p4[:, :3], 0).double()
        is_finite = momenta.abs().sum((1, 2), keepdim=True) < _MAX_FINITE_VALUE
        momenta = F.pad(torch.where(is_finite, momenta, 0), (0, 1))  # n may be 0
        px, py, pz = momenta.unbind(1)  # each (jets, n + 1)
        pt = (px * px + py * py).sqrt()
        eta, phi = _compute_direction(px, py, pz)

        jet_axis = jet_axis.double()
        is_synthetic = self._find_synthetic_jets(pt, eta, phi, jet_axis)
        is_selected = (pt > 0) & (is_synthetic | self._pass_cuts(pt, pz))
        summed_momenta = torch.where(is_selected[:, None], momenta, 0).sum(2, keepdim=True)
        summed_eta, summed_phi = _compute_direction(*summed_momenta.unbind(1))
        has_axis = jet_axis.abs().sum(1, keepdim=True) < _MAX_FINITE_VALUE
        jet_eta = torch.where(has_axis, jet_axis[:, :1], summed_eta)
        jet_phi = torch.where(has_axis, jet_axis[:, 1:], summed_phi)
        deta = torch.where(jet_eta > 0, eta - jet_eta, jet_eta - eta)  # as in `Jets.relative`
        dphi = phi - jet_phi
        full_turn = _make_constant(2 * math.pi)
        dphi = dphi - full_turn * (dphi / full_turn).round()
        log_pt = torch.where(is_selected, pt, 1).log()

        # The networks' cost is quadratic in the length, so padding that all jets have is dropped.
        counts = is_selected.sum(1, keepdim=True).clamp(max=self.binning.max_constituents)
        length = cast(int, counts.max().clamp(min=1).item())
        keeps_order = is_synthetic | _is_sorted(pt, torch.finfo(p4.dtype).eps)
        order = _compute_order(pt, is_selected, keeps_order, length)  # (jets, length)
        coordinates = [values.gather(1, order) for values in (log_pt, deta, dphi)]
        cells = self.binning.join_bins(*map(_find_bins, self.binning.axes, coordinates))
        return PaddedTokens(cells, torch.stack(coordinates, dim=1), counts)

    def _pass_cuts(self, pt: Tensor, pz: Tensor) -> Tensor:
        is_accepted = pt >= _make_constant(self.particle_min_pt or 0)
        if self.particle_max_eta is not None:
            max_slope = math.sinh(min(self.particle_max_eta, _MAX_ETA))
            is_accepted = is_accepted & (pz.abs() <= _make_constant(max_slope) * pt)
        return is_accepted

    def _find_synthetic_jets(
        self, pt: Tensor, eta: Tensor, phi: Tensor, jet_axis: Tensor
    ) -> Tensor:
        """Return (jets, 1) whether the axis is η = φ = 0, and all angles are bin centres."""
        offsets = torch.zeros_like(pt)
        for axis, angles in ((self.binning.deta, -eta), (self.binning.dphi, phi)):
            centres = torch.from_numpy(axis.centres)[_find_bins(axis, angles)]
            offsets = offsets + (angles - centres).abs()
        is_off_grid = (pt > 0) & (offsets > _GRID_TOLERANCE)
        is_at_origin = jet_axis.abs().sum(1, keepdim=True) <= 0
        return is_at_origin & (is_off_grid.sum(1, keepdim=True) == 0)


def _make_constant(value: float) -> Tensor:
    """Return a float64 tensor. The exporter would round a Python number to float32."""
    return torch.tensor([value], dtype=torch.float64)


def _compute_direction(px: Tensor, py: Tensor, pz: Tensor) -> tuple[Tensor, Tensor]:
    """Return η and φ, which are arbitrary but finite where pT is 0.

    This avoids Asinh, Atan and Cos, which not every version of ONNX Runtime has in float64.
    """
    px = torch.where(px.abs() + py.abs() > 0, px, 1)
    slope = pz.abs() / (px * px + py * py).sqrt()
    absolute_eta = (slope + (slope * slope + 1).sqrt()).log()
    # One Newton step takes the float32 estimate to the precision of float64.
    phi = torch.atan2(py.float(), px.float()).double()
    sin, cos = phi.sin(), (phi + _make_constant(math.pi / 2)).sin()
    phi = phi + (py * cos - px * sin) / (px * cos + py * sin)
    return torch.where(pz < 0, -absolute_eta, absolute_eta), phi


def _find_bins(axis: Axis, values: Tensor) -> Tensor:
    """Return the result of `Axis.find_bins`."""
    positions = (values - _make_constant(axis.low - axis.step)) * _make_constant(1 / axis.step)
    return positions.clamp(0, axis.edge_count).long()


def _is_sorted(pt: Tensor, epsilon: float) -> Tensor:
    """Return (jets, 1) whether `pt` descends, except for the rounding of the input.

    Files with quantised pT have many ties, which rounding to float32 must not reorder.
    """
    upper_bounds = pt[:, :-1] * _make_constant(1 + _ROUNDING_STEP_COUNT * epsilon)
    return (pt[:, 1:] > upper_bounds).sum(1, keepdim=True) == 0


def _compute_order(pt: Tensor, is_selected: Tensor, keeps_order: Tensor, length: int) -> Tensor:
    """Return the indices of each jet's first `length` constituents, followed by its padding."""
    keys = torch.where(keeps_order, 1, pt)
    # ONNX's TopK, unlike torch's, specifies that equal keys stay in their order.
    return torch.where(is_selected, keys, 0).topk(length, dim=1).indices
