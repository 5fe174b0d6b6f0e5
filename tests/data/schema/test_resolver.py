"""Inference of the momentum and generator status columns from ambiguous names."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest

import jetray
from tests.data import format_writers
from tests.data.format_writers import COUNTS, ENTRY, P4, PID, WEIGHTS, P, make_lists
from tests.data.named_columns import CARTESIAN, POLAR, VERTEX, add_prefix, rename_columns


@pytest.mark.parametrize(
    "columns",
    [
        CARTESIAN | VERTEX,
        POLAR | VERTEX,
        add_prefix("part_", POLAR) | add_prefix("part_", VERTEX),
        {"p": ak.zip(rename_columns(CARTESIAN, "x y z t")), "vertex": ak.zip(VERTEX)},
        {"momentum": ak.zip(rename_columns(CARTESIAN, "x y z E")), **VERTEX},
        {"mass": WEIGHTS, **rename_columns(POLAR, "pt eta phi m")},
        {**POLAR, "mass": WEIGHTS, "energy": CARTESIAN["energy"]},
        rename_columns(CARTESIAN, "p_x p_y p_z e") | {"p_t": POLAR["pt"]},
        rename_columns(POLAR, "fPt fEta fPhi fM"),
        rename_columns(CARTESIAN, "px py pz t"),
        rename_columns(POLAR, "part_pt part_eta part_phi mass"),
        rename_columns(POLAR, "pt eta phi tau"),
        rename_columns(POLAR, "rho eta phi tau") | {"log_pt": np.log(POLAR["pt"])},
        rename_columns(CARTESIAN, "fP.fX fP.fY fP.fZ fE"),
        rename_columns(CARTESIAN, "momentum_x momentum_y momentum_z energy"),
        rename_columns(POLAR, "pt z phi m") | {"y": make_lists(P.rapidity)},
        POLAR | {f"jet_track_{index}": POLAR["pt"][:, :2] for index in range(2)},
        rename_columns(CARTESIAN, "particles.fP.fX particles.fP.fY particles.fP.fZ particles.fE"),
    ],
    ids=" ".join,
)
def test_resolver_infers_momentum_columns(load_jets, columns):
    assert load_jets(columns).p4 == pytest.approx(P4)


@pytest.mark.parametrize(
    ("names", "option"),
    [
        ("trk.fP.fX trk.fP.fY trk.fP.fZ trk.fE", "trk.fP.fX"),
        ("trk.fP.fX trk.fP.fY trk.fP.fZ trk.fE", "trk/fP/fX"),
        (" ".join(f"v.fCoordinates.f{axis}" for axis in "XYZT"), "v.fCoordinates.fX"),
        ("MC.momentum.x MC.momentum.y MC.momentum.z MC.energy", "MC.momentum.x"),
        ("trkPx trkPy trkPz trkE", "trkPx"),
    ],
)
def test_resolver_finds_siblings_of_named_column(load_jets, names, option):
    columns = rename_columns(CARTESIAN, names) | {"trkPt": POLAR["pt"]}
    assert load_jets(columns, px=option).p4 == pytest.approx(P4)


@pytest.mark.parametrize(
    "columns",
    [add_prefix("trk_", POLAR) | VERTEX, {"pt": POLAR["pt"], "phi": POLAR["phi"]} | VERTEX],
)
def test_resolver_rejects_vertex_as_momentum(load_jets, columns):
    with pytest.raises(jetray.JetrayError, match="does not know its layout"):
        load_jets(columns)


def test_resolver_prefers_rapidity_to_eta_without_mass(load_jets):
    jets = load_jets(rename_columns(POLAR, "pt eta phi _") | {"y": make_lists(P.rapidity)})
    assert np.concatenate(list(jets))[:, 1] == pytest.approx(P.rapidity)


@pytest.mark.parametrize("extra", [{"y": make_lists(PID == 22)}, {"t": make_lists(0.01 * P.pt)}])
def test_resolver_ignores_label_and_time_columns(load_jets, extra):
    jets = load_jets(rename_columns(POLAR, "pt eta phi _") | extra)
    assert jets.p4 == pytest.approx(np.stack([P.px, P.py, P.pz, P.p]))


def test_emds_accepts_data_frames_of_single_jets():
    arrays = np.split(np.stack([P.pt, P.rapidity, P.phi], axis=1), COUNTS.cumsum()[:-1])
    expected = jetray.emds(arrays)
    named = [pd.DataFrame(array[:, ::-1], columns=["phi", "y", "pt"]) for array in arrays]
    for jets in named, list(map(pd.DataFrame, arrays)), pd.Series(arrays):
        assert jetray.emds(jets) == pytest.approx(expected)
        assert jetray.emd(jets[0], jets[2]) == pytest.approx(expected[0, 2])


def test_emd_does_not_centre_slice_of_events():
    phi = [[0.0, np.pi]] * 3 + [[1.0, 1.1], [2.0, 2.1]]  # the last two look like jets
    events = jetray.to_jets({"pt": np.ones((5, 2)), "eta": np.zeros((5, 2)), "phi": np.array(phi)})
    assert jetray.emds(events)[3, 4] == pytest.approx(2)
    assert jetray.emd(events[3:4], events[4:5]) == pytest.approx(2)


def test_emd_preserves_order_and_phi_of_records():
    records = ak.zip(
        {"pt": [[1.0, 0, 5], [6.0]], "y": [[0.0] * 3, [0.0]], "phi": [[3, 0, 3.3], [3.2]]}
    )
    distance, flow = jetray.emd(records[0], records[1], R=1, periodic_phi=False, return_flow=True)
    assert distance == pytest.approx(1 * 0.2 + 5 * 0.1)
    assert flow[:3, 0] == pytest.approx([1, 0, 5])


def test_resolver_infers_puppi_column(load_jets):
    columns = add_prefix("part_", CARTESIAN | {"puppiWeight": make_lists(0.5 * (PID != 22))})
    assert load_jets(columns).p4 == pytest.approx(P4)
    assert load_jets(columns, remove_pileup=True).p4 == pytest.approx(P4[:, PID != 22] / 2)


def make_generator_record(decayed_status, final_status):
    """Return columns in which each final particle follows its decayed copy."""
    columns = {name: make_lists(np.repeat(getattr(P, name), 2), 2 * COUNTS) for name in POLAR}
    return columns | {
        "status": make_lists(np.tile([decayed_status, final_status], len(P)), 2 * COUNTS)
    }


@pytest.mark.parametrize("statuses", [(2, 1), (62, 1), (-23, 83)])
@pytest.mark.parametrize("prefix", ["", "part_", "GenPart_"])
def test_resolver_selects_final_particles_by_status(load_jets, statuses, prefix):
    columns = add_prefix(prefix, make_generator_record(*statuses))
    assert load_jets(columns, pt=f"{prefix}pt").p4 == pytest.approx(P4)
    all_particles = load_jets(columns, pt=f"{prefix}pt", all_statuses=True)
    assert all_particles.counts.tolist() == (2 * COUNTS).tolist()


@pytest.mark.parametrize("name", ["mc_status", "part_status", "status_gen"])
def test_resolver_finds_status_under_other_prefix(load_jets, name):
    columns = make_generator_record(2, 1)
    columns[name] = columns.pop("status")
    assert load_jets(columns).p4 == pytest.approx(P4)


def test_resolver_applies_status_to_declared_layouts_rows_and_distances(load_jets):
    record = make_generator_record(2, 1)
    doubled = {name: make_lists(np.repeat(getattr(P, name), 2), 2 * COUNTS) for name in CARTESIAN}
    jetclass = add_prefix("part_", doubled | {"status": record["status"]})
    assert load_jets(jetclass).p4 == pytest.approx(P4)
    rows = {name: ak.flatten(x) for name, x in record.items()} | {"event": ENTRY.repeat(2)}
    assert load_jets(rows).p4 == pytest.approx(P4)
    assert jetray.emds(ak.zip(record)) == pytest.approx(jetray.emds(ak.zip(POLAR)))


@pytest.mark.parametrize("status", [0 * PID, abs(PID) % 2, 0 * PID + 83, np.where(PID == 22, 1, 7)])
def test_resolver_ignores_status_of_unknown_convention(load_jets, status):
    assert load_jets(POLAR | {"status": make_lists(status)}).p4 == pytest.approx(P4)


def test_to_jets_preserves_stored_indices_beside_zero_pt_particles():
    candidates = {"pt": [[0.0, 5, 7]], "eta": [[0.0] * 3], "phi": [[0.0] * 3]}
    columns = add_prefix("PFCands_", candidates) | {"HLT_Mu_1": [1], "HLT_Mu_2": [1]}
    columns |= {"FatJetPFCands_pFCandsIdx": [[1]], "FatJetPFCands_jetIdx": [[0]]}
    assert jetray.to_jets(columns).pt.tolist() == [5]


def test_to_jets_matches_read_for_numbered_columns(tmp_path):
    format_writers.write_top_tagging(tmp_path / "top.h5")
    jets = jetray.to_jets(pd.read_hdf(tmp_path / "top.h5", key="table"))
    assert jets.p4 == pytest.approx(P4)
    assert jets.label.tolist() == jetray.read(tmp_path / "top.h5").label.tolist()
