"""Building JetClass's branches for the selected jets."""

from typing import Any

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from jetray.data.simulation.clustering import compute_substructure
from jetray.data.simulation.kinematics import compute_pt_eta_phi, wrap_angle
from jetray.data.simulation.records import Candidates, CandidateType, Integers, SelectedJets, Truth
from jetray.data.simulation.selection import JET_RADIUS

Columns = dict[str, NDArray[Any]]

_TYPES_BY_FLAG = {
    "isChargedHadron": CandidateType.CHARGED_HADRON,
    "isNeutralHadron": CandidateType.NEUTRAL_HADRON,
    "isPhoton": CandidateType.PHOTON,
    "isElectron": CandidateType.ELECTRON,
    "isMuon": CandidateType.MUON,
}
# The dtypes differ between JetClass's label branches.
_JETCLASS_LABELS: dict[str, type[np.generic]] = {
    "label_QCD": np.float32,
    **dict.fromkeys(("label_Hbb", "label_Hcc", "label_Hgg", "label_H4q", "label_Hqql"), np.bool_),
    **dict.fromkeys(("label_Zqq", "label_Wqq", "label_Tbqq", "label_Tbl"), np.int32),
}
_PARTON_LABELS: dict[str, type[np.generic]] = {"label_Quark": np.int32, "label_Gluon": np.int32}

_CHARM, _BOTTOM, _TOP, _Z, _W, _HIGGS, _SECOND_HIGGS = 4, 5, 6, 23, 24, 25, 36
_QCD_MATCH_CODE = 50


def build_ntuple(
    jets: SelectedJets, candidates: Candidates, truth: Truth | None, label: str
) -> ak.Array:
    """Return one record for each jet, with JetClass's branches and only the flag `label` set."""
    lists = {
        f"part_{name}": ak.unflatten(values, jets.sizes)
        for name, values in _build_constituent_columns(jets, candidates).items()
    }
    label_types = _JETCLASS_LABELS | (_PARTON_LABELS if label in _PARTON_LABELS else {})
    labels = {
        name: np.full(len(jets.sizes), name == label, dtype) for name, dtype in label_types.items()
    }
    scalars = _convert_to_float32(
        _build_jet_columns(jets, candidates) | _build_truth_columns(jets, truth)
    )
    return ak.Array(lists | labels | scalars)


def _convert_to_float32(columns: Columns) -> Columns:
    return {name: values.astype(np.float32) for name, values in columns.items()}


def _build_constituent_columns(jets: SelectedJets, candidates: Candidates) -> Columns:
    rows = jets.constituents
    momentum = candidates.momentum[rows]
    _, eta, phi = compute_pt_eta_phi(momentum)
    _, jet_eta, jet_phi = compute_pt_eta_phi(np.repeat(jets.momentum, jets.sizes, axis=0))
    measurements: Columns = {
        **dict(zip(("px", "py", "pz", "energy"), momentum.T, strict=True)),
        "deta": (eta - jet_eta) * np.where(jet_eta > 0, 1, -1),  # positive is towards the beam
        "dphi": wrap_angle(phi - jet_phi),
        **dict(
            zip(("d0val", "d0err", "dzval", "dzerr"), candidates.displacement[rows].T, strict=True)
        ),
        "charge": candidates.charge[rows],
    }
    candidate_types = candidates.candidate_type[rows]
    flags = {
        name: (candidate_types == candidate_type).astype(np.int32)
        for name, candidate_type in _TYPES_BY_FLAG.items()
    }
    return _convert_to_float32(measurements) | flags


def _build_jet_columns(jets: SelectedJets, candidates: Candidates) -> Columns:
    pt, eta, phi = compute_pt_eta_phi(jets.momentum)
    mass, taus = compute_substructure(
        candidates.momentum[jets.constituents], jets.sizes, JET_RADIUS
    )
    return {
        "jet_pt": pt,
        "jet_eta": eta,
        "jet_phi": phi,
        "jet_energy": jets.momentum[:, 3],
        "jet_nparticles": jets.sizes,
        "jet_sdmass": mass,
        **{f"jet_tau{n}": tau for n, tau in enumerate(taus.T, start=1)},
    }


def _build_truth_columns(jets: SelectedJets, truth: Truth | None) -> Columns:
    if truth is None:
        pt = eta = phi = np.zeros(len(jets.sizes))
        pid = np.zeros(len(jets.sizes), np.int64)
        code = np.full(len(jets.sizes), _QCD_MATCH_CODE)
    else:
        pt, eta, phi = compute_pt_eta_phi(truth.momentum[jets.parent])
        pid = truth.pid[jets.parent]
        pid = np.where(pid == _SECOND_HIGGS, _HIGGS, pid)
        code = _compute_match_codes(np.abs(pid), np.abs(truth.parton_pid[jets.parent]))
    return {
        "aux_genpart_eta": eta,
        "aux_genpart_phi": phi,
        "aux_genpart_pid": pid,
        "aux_genpart_pt": pt,
        "aux_truth_match": code,
    }


def _compute_match_codes(parent: Integers, partons: Integers) -> Integers:
    """Return JetClass's code for each decay, from absolute PDG codes (n,) and (n, k)."""
    has_charm = (partons == _CHARM).any(axis=1)
    has_bottom = (partons == _BOTTOM).any(axis=1)
    codes = {
        _TOP: np.where(has_charm, 11, 12),
        _W: np.where(has_charm, 21, 22),
        _Z: np.select([has_bottom, has_charm], [31, 32], 33),
        _HIGGS: np.full(len(parent), 44),
    }
    return np.select([parent == pid for pid in codes], list(codes.values()), _QCD_MATCH_CODE)
