"""One set of massive particles, written in each format with the library of that format."""

from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pytest
import uproot
import vector

SHARED = Path(__file__).parents[3] / "shared/data/formats"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs the public example files")

COUNTS = np.array([4, 1, 7, 3, 5])
ENTRY = np.arange(len(COUNTS)).repeat(COUNTS)
IS_FIRST_CLASS = np.array([1, 0, 0, 1, 0])
LABELS = ["top", "<b>x", "<b>x", "top", "<b>x"]
WEIGHTS = np.array([1.0, 0.5, 2.0, 3.0, 0.25])
_rng = np.random.default_rng(0)
# The masses are comparable to pT, so that rapidity and pseudorapidity differ by order 0.1.
P = vector.array(
    {
        "pt": np.concatenate([np.sort(_rng.uniform(1, 9, n))[::-1] for n in COUNTS]),
        "eta": _rng.uniform(-2, 2, 5)[ENTRY] + _rng.normal(0, 0.1, len(ENTRY)),
        "phi": _rng.uniform(-2.5, 2.5, 5)[ENTRY] + _rng.normal(0, 0.1, len(ENTRY)),
        "mass": _rng.uniform(1, 3, len(ENTRY)),
    }
)
P4 = np.stack([P.px, P.py, P.pz, P.energy])
PID = _rng.choice([211, -211, 22, 130], len(ENTRY))
CHARGE = np.sign(PID) * (abs(PID) == 211)
VERTEX = _rng.choice([0, 0, -1, 2], len(ENTRY))
JET = _rng.integers(0, 2, len(ENTRY))  # index within the event, for the formats that store jets
JEC = np.array([1.1, 1.2, 1.0, 1.3, 1.05])


def make_lists(values, counts=COUNTS):
    return ak.unflatten(np.ascontiguousarray(values), counts)


def pad_columns(*columns, fill=0):
    """Return an array of shape (5 entries, 9 slots, columns)."""
    padded_lists = [ak.pad_none(make_lists(column), 9, clip=True) for column in columns]
    return np.stack([ak.fill_none(lists, fill).to_numpy() for lists in padded_lists], axis=-1)


def write_tree(path, name, branches):
    with uproot.recreate(path) as file:
        types = {key: ak.type(values).content for key, values in branches.items()}
        file.mktree(name, types).extend(branches)


def write_mod(path, particles="pfcs", jet="jet"):
    """Write MIT Open Data, with the columns in a different order from the published files."""
    tables = {
        "jets_i": {"evn": np.arange(5), "hard_pid": [2, 21, 21, -1, 0], "quality": [3, 3, 1, 2, 0]},
        "jets_f": {
            "weight": WEIGHTS,
            f"{jet}_phi": np.zeros(5),
            f"{jet}_eta": np.array([0.5, -1, 1, 2.2, 0]),
            f"{jet}_pt": np.array([364.0, 300, 400, 308, 380]),
        }
        | ({"jec": JEC} if particles == "pfcs" else {}),
        particles: {"pid": PID, "pt": P.pt, "y": P.rapidity, "phi": P.phi + 2 * np.pi}
        | {"m": P.mass, "vertex": VERTEX},
    }
    with h5py.File(path, "w") as file:
        for name, columns in tables.items():
            file[name] = np.stack(list(columns.values()), axis=1)
            file[name].attrs["cols"] = np.array(list(columns), "S")
        file[f"{particles}_index"] = np.append(0, COUNTS.cumsum()).astype(np.uint32)


def write_aspen(path):
    zeros = 0 * P.pt
    with h5py.File(path, "w") as file:
        file["PFCands"] = pad_columns(*P4, *[zeros] * 4, CHARGE, PID, (VERTEX <= 0) * 0.5)
        file["jet_kinematics"] = np.ones((5, 4))


def write_top_tagging(path, **options):
    table = pad_columns(P.energy, P.px, P.py, P.pz).reshape(5, -1)
    frame = pd.DataFrame(
        table, columns=[f"{x}_{i}" for i in range(9) for x in ("E", "PX", "PY", "PZ")]
    )
    frame = frame.assign(truthE=1.0, ttv=0, is_signal_new=IS_FIRST_CLASS)
    frame.to_hdf(path, key="table", **options)


def write_aod(path, prefix="", names=("pt_", "eta_", "phi_", "mass_")):
    stem = f"recoPFCandidates_particleFlow__RECO.obj.{prefix}"
    values = map(make_lists, (P.pt, P.eta, P.phi, P.mass))
    write_tree(path, "Events", {stem + name: x for name, x in zip(names, values, strict=True)})


def write_nano_aod(path, candidates="PFCands", index="pFCandsIdx"):
    """Write three fat jets in each event, of which the last has no constituents."""
    leaves = {"pt": P.pt, "eta": P.eta, "phi": P.phi, "mass": P.mass, "pdgId": PID}
    branches = {f"{candidates}_{name}": make_lists(x) for name, x in leaves.items()}
    branches[f"FatJet{candidates}_jetIdx"] = make_lists(JET)[:, ::-1]
    branches[f"FatJet{candidates}_{index}"] = ak.local_index(make_lists(JET))[:, ::-1]
    branches["FatJet_pt"] = make_lists(np.arange(15.0), 3 * np.ones(5, int))
    write_tree(path, "Events", branches | {"genWeight": ak.Array(WEIGHTS)})


def write_delphes(path):
    leaves = {"PT": P.pt, "Eta": P.eta, "Phi": P.phi, "Mass": P.mass}
    branches = {f"ParticleFlowCandidate.{name}": make_lists(x) for name, x in leaves.items()}
    write_tree(path, "Delphes", branches)


def write_hepmc(path, version="hepmc3", unit="GEV", counts=COUNTS):
    """Write events that also have a beam particle, a neutrino, and a photon along the beam."""
    pyhepmc = pytest.importorskip("pyhepmc")
    scale = 1000 if unit == "MEV" else 1
    with pyhepmc.open(path, "w", format=version) as file:
        for number, rows in enumerate(np.split(np.arange(len(PID)), counts.cumsum()[:-1])):
            event = pyhepmc.GenEvent(getattr(pyhepmc.Units, unit), pyhepmc.Units.MM)
            event.event_number = number
            event.weights = [0.5 + number, 7]
            vertex = pyhepmc.GenVertex()
            vertex.add_particle_in(pyhepmc.GenParticle((0, 0, 9, 9), 2212, 4))
            final_particles = [(P4[:, i], PID[i]) for i in rows]
            final_particles += [((5, 0, 0, 5), 14), ((0, 0, 2, 2), 22)]
            for p4, pid in final_particles:
                vertex.add_particle_out(pyhepmc.GenParticle(scale * np.array(p4), int(pid), 1))
            if len(rows):
                event.add_vertex(vertex)
            file.write(event)


def make_particle_frame(*names):
    """Return a DataFrame with a row for each particle, and the momentum columns `names`."""
    columns = {"event": 100 + ENTRY, "label": np.array(LABELS)[ENTRY]}
    columns["weight"] = WEIGHTS[ENTRY]
    for name in names or ("pt", "eta", "phi", "mass"):
        columns[name] = getattr(P, {"y": "rapidity"}.get(name, name))
    return pd.DataFrame(columns)


def assert_matches_reference(jets):
    """Assert that `jets` have the particles, labels and weights of this module."""
    assert jets.counts.tolist() == COUNTS.tolist()
    assert jets.p4 == pytest.approx(P4)
    assert jets.label.tolist() == LABELS
    assert jets.weight.tolist() == WEIGHTS.tolist()
