"""The published file formats, read end to end from small files with the same particles."""

import logging
from functools import partial
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pytest

import jetray
from jetray.data import reader
from jetray.data.formats import hepmc
from tests.data import format_writers
from tests.data.format_writers import CHARGE, COUNTS, ENTRY, JEC, P4, VERTEX, P

pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")
TOP_TAGGING_LABELS = ["top", "qcd", "qcd", "top", "qcd"]
PARTON_LABELS = ["quark", "gluon", "gluon", "quark", ""]
WRITERS = {
    "MOD": (format_writers.write_mod, PARTON_LABELS),
    "MOD, generated": (partial(format_writers.write_mod, particles="gens"), PARTON_LABELS),
    "Aspen": (format_writers.write_aspen, None),
    "Top Tagging": (
        partial(format_writers.write_top_tagging, format="table", complib="blosc", complevel=5),
        TOP_TAGGING_LABELS,
    ),
    "Top Tagging, fixed": (format_writers.write_top_tagging, TOP_TAGGING_LABELS),
    "AOD 2011": (format_writers.write_aod, None),
    "AOD 2015": (
        partial(
            format_writers.write_aod,
            prefix="m_state.p4Polar_.fCoordinates.",
            names=("fPt", "fEta", "fPhi", "fM"),
        ),
        None,
    ),
    "PFNano": (format_writers.write_nano_aod, None),
    "Delphes": (format_writers.write_delphes, None),
    "HepMC 3": (format_writers.write_hepmc, None),
    "HepMC 2 in MeV": (partial(format_writers.write_hepmc, version="hepmc2", unit="MEV"), None),
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "JETS_PER_CHUNK", 2)
    monkeypatch.setattr(hepmc, "_BLOCK_BYTES", 700)
    return tmp_path / "no_suffix"


@pytest.mark.parametrize(("write", "labels"), WRITERS.values(), ids=WRITERS)
def test_read_returns_same_particles_for_each_format(path, write, labels):
    write(path)
    jets = jetray.read(path, jets="whole")
    assert jets.counts.tolist() == COUNTS.tolist()
    assert jets.p4 == pytest.approx(P4, abs=1e-9)
    assert np.concatenate(list(jets))[:, 1] == pytest.approx(P.rapidity)
    assert jets.label.tolist() == (labels or [""] * 5)
    assert jets.entry.tolist() == (jets.id - jets.id[0]).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("write", [write for write, _ in WRITERS.values()], ids=WRITERS)
def test_read_rejects_truncated_file(path, write):
    write(path)
    content = path.read_bytes()
    truncated_size = content.rindex(b"\nP ") if b"HepMC" in content else len(content) // 2
    path.write_bytes(content[:truncated_size])
    with pytest.raises(jetray.JetrayError, match=f"{path}: .*truncated"):
        jetray.read(path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_read_interprets_quark_gluon_arrays_as_rapidity(path, save, order):
    table = format_writers.pad_columns(P.pt, P.rapidity, P.phi, format_writers.PID)[:, ::-1]
    save(path, X=table.copy(order), y=format_writers.IS_FIRST_CLASS)
    jets = jetray.read(f"{path}.npz")
    assert np.concatenate(list(jets)) == pytest.approx(np.stack([P.pt, P.rapidity, P.phi], axis=1))
    assert jets.label.tolist() == ["quark", "gluon", "gluon", "quark", "gluon"]


@pytest.mark.parametrize("fourth_feature", [P.mass, 0 * P.mass, CHARGE])
def test_read_requires_particle_ids_for_quark_gluon_layout(path, fourth_feature):
    np.savez(
        path,
        X=format_writers.pad_columns(P.pt, P.eta, P.phi, fourth_feature, P.mass),
        y=format_writers.IS_FIRST_CLASS,
    )
    with pytest.raises(jetray.JetrayError, match="does not know its layout"):
        jetray.read(f"{path}.npz")
    jets = jetray.read(f"{path}.npz", pt="X/0", eta="X/1", phi="X/2", mass="X/4")
    assert jets.p4 == pytest.approx(P4)
    assert jets.label.tolist() == list("10010")


def test_read_rejects_pickled_array_without_loading_it(path):
    class UnpicklingProbe:
        def __reduce__(self):
            return Path.touch, (path,)

    np.savez(path, X=np.full((5, 2, 4), UnpicklingProbe()), y=np.zeros(5))
    with pytest.raises(jetray.JetrayError, match="pickled"):
        jetray.read(f"{path}.npz")
    assert not path.exists()


def test_read_applies_cms_cuts_and_corrections_to_mod(path):
    format_writers.write_mod(path)
    jets = jetray.read(path)
    assert jets.jet_pt == pytest.approx([400.4, 360, 400, 400.4, 399])
    assert jets.weight.tolist() == format_writers.WEIGHTS.tolist()
    window = {"min_pt": 399.5, "max_pt": 401}
    assert jetray.read(path, **window).entry.tolist() == [0, 2, 3]
    assert jetray.read(path, **window, min_quality=2).entry.tolist() == [0, 3]
    assert jetray.read(path, **window, max_eta=1.9).id.tolist() == jets.id[[0, 2]].tolist()
    tracks = jetray.read(
        path, remove_pileup=True, corrected=True, charged_only=True, particle_min_pt=3
    )
    is_selected = (VERTEX <= 0) & (CHARGE != 0) & (P.pt >= 3)
    assert tracks.p4 == pytest.approx((P4 * JEC[ENTRY])[:, is_selected])
    assert tracks.counts.tolist() == np.bincount(ENTRY[is_selected], minlength=5).tolist()


def test_read_scales_momenta_by_puppi_weights(path):
    format_writers.write_aspen(path)
    assert jetray.read(path, remove_pileup=True).p4 == pytest.approx(P4[:, VERTEX <= 0] / 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"min_quality": 2}, "no jet quality, so add --read min_quality=none"),
        ({"remove_pileup": True}, "no vertices or PUPPI weights"),
        ({"corrected": True}, "no jet energy corrections"),
        ({"charged_only": True}, "no charges"),
        ({"min_pt": 30}, "events stay whole"),
        ({"jets": "stored"}, "ties no particles to stored jets"),
        ({"jets": "anti-kt"}, "needs radius and min_pt"),
        ({"radius": 0.4}, "radius is for clustering"),
        ({"unit": "TeV"}, "unit cannot be"),
        ({"minpt": 1}, "Did you mean 'min_pt'"),
        ({"min_pt": "30"}, "must be a number"),
    ],
)
def test_read_rejects_inapplicable_option(path, options, cause):
    format_writers.write_aod(path)
    with pytest.raises(jetray.JetrayError, match=cause):
        jetray.read(path, **options)


def test_read_assigns_particles_to_stored_jets(path, caplog):
    format_writers.write_nano_aod(path)
    jets = jetray.read(path)
    jet_indices = 3 * ENTRY + format_writers.JET
    assert jets.counts.tolist() == np.bincount(jet_indices, minlength=15).tolist()
    assert jets.p4 == pytest.approx(P4[:, np.argsort(jet_indices, kind="stable")])
    assert jets.jet_pt.tolist() == list(range(15))
    assert jets.weight.tolist() == format_writers.WEIGHTS.repeat(3).tolist()
    assert len(set(jets.id)) == 15
    assert caplog.messages == [f"Jets with no constituents: {(jets.counts == 0).sum()}."]


@pytest.mark.parametrize("version", ["hepmc2", "hepmc3"])
def test_read_counts_empty_hepmc_events_and_continues(path, version, caplog):
    format_writers.write_hepmc(path, version, counts=np.array([4, 0, 0, 16]))
    with caplog.at_level(logging.WARNING):
        assert jetray.read(path).counts.tolist() == [4, 0, 0, 16]
    assert sorted(caplog.messages) == [
        "Events with no particles: 2.",
        "Particles along the beam, left out: 2.",
    ]
    assert jetray.read(path, keep_neutrinos=True).counts.tolist() == [5, 0, 0, 17]


@pytest.mark.parametrize(("version", "newline"), [("hepmc2", b"\r\n"), ("hepmc3", b"\r")])
def test_read_uses_units_and_weights_of_each_concatenated_listing(path, version, newline):
    texts = []
    for unit in ("GEV", "MEV"):
        format_writers.write_hepmc(path, version, unit)
        texts.append(path.read_bytes())
    path.write_bytes(texts[0] + texts[1].replace(b"\n", newline))
    events = jetray.read(path)
    assert events.p4 == pytest.approx(np.tile(P4, 2))
    assert events.weight.tolist() == (events.event + 0.5).tolist() == [0.5, 1.5, 2.5, 3.5, 4.5] * 2


@pytest.mark.parametrize("version", ["hepmc2", "hepmc3"])
@pytest.mark.parametrize("replacement", [b"", b"P 3 1 22\n", b"P 3 1 22 x 0 0 9 1 1 0 0 0 0\n"])
def test_read_rejects_corrupt_hepmc_particle(path, version, replacement):
    format_writers.write_hepmc(path, version)
    lines = path.read_bytes().splitlines(keepends=True)
    particle_indices = [index for index, line in enumerate(lines) if line.startswith(b"P ")]
    lines[particle_indices[9]] = replacement
    path.write_bytes(b"".join(lines))
    with pytest.raises(jetray.JetrayError, match="corrupt in entry"):
        jetray.read(path)


def test_read_rejects_mixture_of_jets_and_events(tmp_path):
    jets_path = tmp_path / "jets.h5"
    events_path = tmp_path / "events.root"
    jet_rows_path = tmp_path / "rows.csv"
    event_rows_path = tmp_path / "event_rows.csv"
    format_writers.write_mod(jets_path)
    format_writers.write_aod(events_path)
    frame = format_writers.make_particle_frame()
    frame.to_csv(jet_rows_path)
    # Balanced transverse momenta identify the entries as events.
    frame.assign(pt=5 + 0.01 * P.pt, phi=np.arange(len(ENTRY)) % 2 * np.pi).to_csv(event_rows_path)
    for first, second in [
        (jets_path, events_path),
        (jet_rows_path, events_path),
        (jet_rows_path, event_rows_path),
    ]:
        with pytest.raises(jetray.JetrayError, match=f"{second}: .*events, but {first} gives jets"):
            jetray.read([first, second], unweighted=True)
    jets = jetray.read([jets_path, jet_rows_path])
    events = jetray.read([events_path, event_rows_path], unweighted=True)
    assert len(jets) == len(events)


def test_read_locates_features_across_hdf5_chunks(path):
    format_writers.write_aspen(path)
    with h5py.File(path, "a") as file:
        table = file.pop("PFCands")[:]
        file.create_dataset("PFCands", data=table, chunks=(2, 4, 3), compression="gzip")
    assert jetray.read(path, charged_only=True).p4 == pytest.approx(P4[:, CHARGE != 0])


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2", "xz"])
def test_read_detects_compression_from_content(path, suffix):
    compressed_path = path.with_suffix(f".{suffix}")
    format_writers.write_hepmc(compressed_path)
    assert jetray.read(compressed_path.rename(path)).p4 == pytest.approx(P4)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(jetray.JetrayError, match="truncated"):
        jetray.read(path)


def test_read_clusters_each_event_like_fastjet(path):
    fastjet = pytest.importorskip("fastjet")
    counts = np.array([12, 0, 1, 7])
    format_writers.write_hepmc(path, counts=counts)
    jets = jetray.read(path, jets="kt", radius=0.6, min_pt=9)
    jet_definition = fastjet.JetDefinition(fastjet.kt_algorithm, 0.6)
    expected = []
    for entry, event in enumerate(np.split(P4.T, counts.cumsum()[:-1])):
        particles = [fastjet.PseudoJet(*p4) for p4 in event]
        clustered = jet_definition(particles) if particles else []
        expected += [(entry, jet.pt(), jet.eta(), jet.m()) for jet in clustered if jet.pt() > 9]
    assert len(expected) == 3
    actual = np.stack([jets.entry, jets.pt, jets.axis[0], jets.mass], axis=1)
    assert actual == pytest.approx(np.array(expected))


def test_read_merges_jetclass_ii_qcd_labels(path):
    columns = {
        f"part_{x}": format_writers.make_lists(getattr(P, x)) for x in ("px", "py", "pz", "energy")
    }
    ak.to_parquet(ak.Array(columns | {"jet_label": [0, 160, 161, 187, 9]}), path)
    assert jetray.read(path).label.tolist() == ["0", "160", "qcd", "qcd", "9"]


def test_read_accepts_named_columns_of_nan_padded_records(path):
    table = format_writers.pad_columns(1000 * P.pt, P.eta, P.phi, 1000 * P.energy, fill=np.nan)
    with h5py.File(path, "w") as file:
        file["flow"] = table.view([(name, float) for name in ("pt", "eta", "phi", "e")])[..., 0]
    with pytest.raises(jetray.JetrayError, match=r"It holds flow/pt, flow/eta.* --read pt=NAME"):
        jetray.read(path)
    with pytest.raises(jetray.JetrayError, match="looks like MeV"):
        jetray.read(path, pt="flow/pt")
    assert jetray.read(path, pt="flow/pt", unit="MeV").p4 == pytest.approx(P4)
