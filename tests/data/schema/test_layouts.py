"""The LHC Olympics, JetNet, weaver, Delphes, MOD and NanoAOD layouts."""

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pytest
import uproot

import jetray
from tests.data import format_writers
from tests.data.format_writers import (
    COUNTS,
    ENTRY,
    P4,
    SHARED,
    P,
    make_lists,
    needs_shared,
    pad_columns,
)

pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")
MASSLESS_P4 = np.stack([P.px, P.py, P.pz, P.p])
PT_ETA_PHI = np.stack([P.pt, P.eta, P.phi], axis=1)


@pytest.mark.parametrize("storage", ["fixed", "table"])
@pytest.mark.parametrize("labels", [format_writers.IS_FIRST_CLASS, None])
def test_lhc_olympics_layout_reads_labelled_events(tmp_path, storage, labels):
    rows = np.pad(pad_columns(P.pt, P.eta, P.phi), ((0, 0), (0, 691), (0, 0))).reshape(5, 2100)
    frame = pd.DataFrame(rows if labels is None else np.c_[rows, labels])
    frame.to_hdf(tmp_path / "events.h5", key="df", format=storage, complib="blosc", complevel=1)
    for events in jetray.read(tmp_path), jetray.to_jets(frame):
        assert events.p4 == pytest.approx(MASSLESS_P4)
        expected = [""] * 5 if labels is None else np.where(labels, "signal", "background").tolist()
        assert events.label.tolist() == expected
    with pytest.raises(jetray.JetrayError, match="events stay whole"):
        jetray.read(tmp_path, min_pt=10)


@pytest.mark.parametrize(("stem", "label"), [("g", "gluon"), ("t150", "top"), ("mine", "")])
def test_jetnet_layout_restores_absolute_momenta(tmp_path, stem, label):
    jet_pt = np.linspace(20, 40, 5)
    jet_eta = np.linspace(-1, 1, 5)
    features = (P.eta - jet_eta[ENTRY], P.phi, P.pt / jet_pt[ENTRY])
    with h5py.File(tmp_path / f"{stem}.hdf5", "w") as file:
        file["particle_features"] = np.dstack(
            [pad_columns(*features, fill=0.1), pad_columns(P.pt) > 0]
        )
        file["jet_features"] = np.stack([jet_pt, jet_eta, np.ones(5), COUNTS], axis=1)
    jets = jetray.read(tmp_path)
    assert jets.p4 == pytest.approx(MASSLESS_P4)
    assert jets.jet_pt.tolist() == jet_pt.tolist()
    assert jets.label.tolist() == [label] * 5


def make_channels_first(columns, width):
    return np.pad(pad_columns(*columns), ((0, 0), (0, width - 9), (0, 0))).swapaxes(1, 2)


@pytest.mark.parametrize("width", [16, 128])
def test_infer_vector_columns_selects_masked_weaver_particles(tmp_path, width):
    mask = make_channels_first([P.pt > 0], width)
    arrays = {
        "pf_points": make_channels_first([P.eta, P.phi], width),
        "pf_features": make_channels_first([P.eta, P.phi, np.log(P.pt), np.log(P.energy)], width),
        "pf_vectors": np.where(mask, make_channels_first(P4, width), P4[:, :1]),
        "pf_mask": mask,
        "sv_vectors": make_channels_first(2 * P4, width),
        "sv_mask": mask & (np.arange(width) < 2),
        "y": np.eye(2)[format_writers.IS_FIRST_CLASS],
    }
    np.savez(tmp_path / "jets.npz", **arrays)
    for jets in jetray.read(tmp_path), jetray.to_jets(arrays):
        assert jets.p4 == pytest.approx(P4)
        assert jets.label.tolist() == list("10010")


@pytest.mark.parametrize(
    "columns", [MASSLESS_P4, MASSLESS_P4[[3, 0, 1, 2]], [*PT_ETA_PHI.T, P.p]], ids=range(3)
)
def test_infer_vector_columns_infers_component_order(tmp_path, columns):
    array = make_channels_first(columns, 128)
    np.save(tmp_path / "jets.npy", array)
    for jets in jetray.read(tmp_path), jetray.to_jets(array):
        assert jets.p4 == pytest.approx(MASSLESS_P4)


@pytest.mark.parametrize("fourth_feature", [P.mass, 0 * P.pt + 211])
def test_infer_vector_columns_rejects_other_features(tmp_path, fourth_feature):
    np.savez(tmp_path / "jets.npz", x=make_channels_first([*PT_ETA_PHI.T, fourth_feature], 128))
    with pytest.raises(jetray.JetrayError, match="It holds x/0, x/1, x/2, x/3"):
        jetray.read(tmp_path)
    assert jetray.read(tmp_path, pt="x/0", eta="x/1", phi="x/2").p4 == pytest.approx(MASSLESS_P4)


def make_delphes_columns(**first_references):
    """Return collections of one jet for each event, whose ids start at `first_references`."""
    positions = ak.local_index(make_lists(P.pt))
    columns = {}
    for name, first_id, scale in ("Tower", 100, 1), ("Particle", 200, 2):
        leaves = {"ET" if name == "Tower" else "PT": scale * P.pt, "Eta": P.eta, "Phi": P.phi}
        columns |= {f"{name}.{leaf}": make_lists(values) for leaf, values in leaves.items()}
        columns[f"{name}.fUniqueID"] = first_id + positions
    for name, first_id in first_references.items():
        columns[f"{name}.PT"] = np.ones((5, 1))
        columns[f"{name}.Constituents"] = ak.unflatten(first_id + positions, 1)
    return columns


def test_delphes_layout_selects_requested_jet_collection(caplog):
    columns = make_delphes_columns(GenJet=200, Calo_Jet=100, Jet=100)
    for option, scale in {"auto": 1, "Calo_Jet": 1, "GenJet": 2, "whole": 1}.items():
        assert jetray.to_jets(columns, jets=option).p4 == pytest.approx(scale * MASSLESS_P4)
    assert not caplog.messages
    with pytest.raises(jetray.JetrayError, match=r"no particles to genjets jets.* 'genjet'"):
        jetray.to_jets(columns, jets="GenJets")


def test_delphes_layout_skips_unresolved_default_collection(caplog):
    columns = make_delphes_columns(GenJet=200, FatJet=900, Jet=100)
    assert jetray.to_jets(columns).p4 == pytest.approx(MASSLESS_P4)
    assert caplog.messages == [
        "Jets from Jet.Constituents, as it lacks the particles of FatJet.Constituents: 5."
    ]
    with pytest.raises(
        jetray.JetrayError, match=r"FatJet\.Constituents .* jets=jet, genjet, whole"
    ):
        jetray.to_jets(columns, jets="fatjet")


@needs_shared
def test_delphes_layout_reproduces_generator_jet_pt():
    path = SHARED / "delphes_uproot-issue513.root"
    with uproot.open(path) as file:
        expected = ak.ravel(file["Delphes/GenJet.PT"].array()).to_numpy()
    jets = jetray.read(path, jets="GenJet", keep_neutrinos=True)
    assert jets.pt == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("jet_prefix", ["jet", "gen_jet"])
def test_mod_layout_cuts_on_stored_generator_kinematics(tmp_path, jet_prefix):
    format_writers.write_mod(tmp_path / "gen.h5", particles="gens", jet=jet_prefix)
    jets = jetray.read(tmp_path, min_pt=350, max_eta=1.9)
    assert jets.entry.tolist() == [0, 2, 4]
    assert jets.jet_pt.tolist() == [364, 400, 380]


@pytest.mark.parametrize(
    "options",
    [
        {"jets": "whole"},
        {"jets": "antikt", "radius": 0.4, "min_pt": 1},
        {"jets": "whole", "pt": "PFCand_pt"},
    ],
)
def test_nanoaod_layout_rejects_event_level_options(tmp_path, options):
    format_writers.write_nano_aod(tmp_path / "nano.root", candidates="PFCand", index="pfCandIdx")
    with pytest.raises(jetray.JetrayError, match="only the PUPPI-weighted constituents of AK8"):
        jetray.read(tmp_path, **options)


def test_nanoaod_layout_does_not_reapply_puppi_weights(tmp_path):
    format_writers.write_nano_aod(tmp_path / "nano.root", candidates="PFCand", index="pfCandIdx")
    expected = P4[:, np.argsort(3 * ENTRY + format_writers.JET, kind="stable")]
    for remove_pileup in False, True:
        assert jetray.read(tmp_path, remove_pileup=remove_pileup).p4 == pytest.approx(expected)
    with pytest.raises(jetray.JetrayError, match="lacks the table that assigns them"):
        jetray.to_jets(
            {f"PFCand_{name}": make_lists(getattr(P, name)) for name in ("pt", "eta", "phi")}
        )
