"""Example files that experiments and generators have published."""

import io
from compression import zstd

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot

import jetray
from tests.data.format_writers import SHARED, needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize(
    ("name", "expected_count", "are_events"),
    [
        ("2016H_job0_mini.h5", 100, False),
        ("JetClassII_example.parquet", 100, False),
        ("cms2010_ak5pfjets.csv", 92, True),
        ("cms2010_pfcandidate_flat.root", 100, True),
        ("delphes_uproot-issue513.root", 60, False),
        ("events.eeH.hepmc3.zst", 100, True),
        ("pfnano.root", 24, False),
        ("pfnano_rntuple.root", 24, False),
        ("sk_example_HS.hepmc.zst", 25, True),
        ("sk_example_PU.hepmc.zst", 100, True),
    ],
)
def test_read_counts_entries_of_public_files(name, expected_count, are_events):
    actual = jetray.read(SHARED / name)
    assert (len(actual), actual.are_events) == (expected_count, are_events)
    if not are_events:  # the summed constituents match the stored jet axis
        summed = jetray.Jets.around_their_sums(actual.p4, actual.offsets)
        assert summed.axis == pytest.approx(actual.axis, abs=0.1)


def test_read_agrees_with_pyhepmc_on_generator_file():
    pyhepmc = pytest.importorskip("pyhepmc")
    path = SHARED / "events.eeH.hepmc3.zst"
    with pyhepmc.open(io.BytesIO(zstd.decompress(path.read_bytes()))) as file:
        expected_energies = [
            [p.momentum.e for p in event.particles if p.status == 1] for event in file
        ]
    events = jetray.read(path, keep_neutrinos=True)
    for i, energies in enumerate(expected_energies):
        if len(energies) == events.counts[i]:  # else some lie along the beam
            assert sorted(events[i : i + 1].p4[3]) == sorted(energies)
    assert events.counts.sum() > 0.95 * sum(map(len, expected_energies))


def test_read_reproduces_cms_jets_by_clustering():
    jets = jetray.read(
        SHARED / "cms2010_pfcandidate_flat.root", jets="antikt", radius=0.5, min_pt=30
    )
    cms_jets = pd.read_csv(SHARED / "cms2010_ak5pfjets.csv", skipinitialspace=True)
    cms_jets = cms_jets[np.hypot(cms_jets.px, cms_jets.py) > 30]
    assert len(jets) == len(cms_jets) == 47
    for event, pt, phi in zip(jets.event, jets.pt, jets.axis[1], strict=True):
        rows = cms_jets[cms_jets.Event == event]
        assert abs(rows.px + 1j * rows.py - pt * np.exp(1j * phi)).min() < 1e-3 * pt


def test_read_reproduces_stored_pfnano_jet_pt():
    jets = jetray.read(SHARED / "pfnano.root", remove_pileup=True, corrected=True)
    with uproot.open(SHARED / "pfnano.root") as file:
        expected = ak.ravel(file["Events/FatJet_pt"].array()).to_list()
    assert jets.pt == pytest.approx(expected, rel=3e-3)


def test_read_conserves_energy_of_electron_collisions():
    events = jetray.read(SHARED / "events.eeH.hepmc3.zst", keep_neutrinos=True)
    assert np.median(events.mass) == pytest.approx(250, rel=1e-3)
