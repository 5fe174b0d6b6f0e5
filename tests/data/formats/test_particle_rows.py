"""Tables with a row for each particle, read in chunks that split their entries."""

import csv

import awkward as ak
import numpy as np
import pandas as pd
import pytest

import jetray
from jetray.data.formats import views
from tests.data import format_writers
from tests.data.format_writers import (
    ENTRY,
    P4,
    P,
    assert_matches_reference,
    make_particle_frame,
)

WRITERS = {
    "csv": lambda table, path: table.to_csv(path),
    "parquet": lambda table, path: table.to_parquet(path, row_group_size=3),
    "root": lambda table, path: format_writers.write_tree(
        path, "my tree", {name: ak.Array(table[name].tolist()) for name in table}
    ),
}
CSV = make_particle_frame().to_csv(index=False)
HEADER, ROWS = CSV.split("\n", 1)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(views, "_ROWS_PER_CHUNK", 3)
    monkeypatch.setattr("jetray.data.formats.csv._MAX_BLOCK_CHARACTERS", 200)
    return tmp_path / "jets.dat"


@pytest.mark.parametrize("file_format", WRITERS)
@pytest.mark.parametrize(
    "names",
    [
        "px py pz energy",
        "px py pz mass",
        "pt eta phi mass",
        "pt y phi mass",
        "pt eta phi energy",
        "pt rapidity phi energy",
    ],
)
def test_read_returns_same_particles_for_any_coordinates(path, file_format, names):
    WRITERS[file_format](make_particle_frame(*names.split()), path)
    assert_matches_reference(jetray.read(path))


MEV_FRAME = make_particle_frame().assign(pt=1000 * P.pt, mass=1000 * P.mass)
TEXTS = {
    "semicolons and decimal commas": make_particle_frame().to_csv(sep=";", decimal=","),
    "quoted decimal commas": make_particle_frame().to_csv(
        index=False, decimal=",", quoting=csv.QUOTE_ALL
    ),
    "tabs": make_particle_frame().to_csv(sep="\t"),
    "aligned": make_particle_frame().to_string(index=False, float_format="%.12f"),
    "numpy's header": "# " + make_particle_frame().to_csv(sep=" ", index=False),
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "title": f"Run 1, 2, 3 of 2011\nmy jets,,,,,,\n\n{CSV}",
    "empty rows": CSV.replace("\n", "\n\n,,,,,,\n"),
    "upper case": f"{HEADER.upper().replace(',', ', ')}\n{ROWS}".rstrip(),
    "concatenated files": make_particle_frame()[:5].to_csv(index=False)
    + make_particle_frame()[5:].to_csv(index=False),
    "names for events": make_particle_frame().assign(event=[f"e{i}" for i in ENTRY]).to_csv(),
    "only jets": make_particle_frame().rename(columns={"event": "Jet ID"}).to_csv(),
    "one event number in several runs": make_particle_frame().assign(event=1, run=ENTRY).to_csv(),
    "units in headings": MEV_FRAME.rename(columns={"pt": "p_T [MeV]", "phi": "φ (rad)"}).to_csv(),
    "jet momenta beside particle momenta": make_particle_frame()
    .rename(columns=lambda name: name if name in ("event", "label", "weight") else f"part_{name}")
    .assign(pt=1.0 + ENTRY, eta=0, phi=0, mass=ENTRY)
    .to_csv(),
    "a jetId that is a quality": make_particle_frame()
    .assign(event=1, jetId=6, jet_index=ENTRY)
    .to_csv(),
    "awkward's index": make_particle_frame()
    .rename(columns={"event": "subentry"})
    .assign(entry=0, subsubentry=0)
    .to_csv(),
    "other label columns": make_particle_frame()
    .assign(label_id=1 + ENTRY, label_name="x")
    .to_csv(),
    "a pid that counts": make_particle_frame().assign(pid=np.arange(20)).to_csv(),
    "a spreadsheet's error first": make_particle_frame()
    .set_index(pd.Index(["#N/A"] * 20))
    .to_csv(),
    "a row of dashes": f"{HEADER}\n-,,,-,-,-,-\n{ROWS}",
    "a label in two cases": CSV.replace("top", "TOP", 1),
    "a row of units": f"{HEADER}\n,,,MeV,,,MeV\n{MEV_FRAME.to_csv(index=False, header=False)}",
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_read_accepts_common_text_dialects(path, text):
    path.write_bytes(text.encode())
    assert_matches_reference(jetray.read(path))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (MEV_FRAME, "looks like MeV. Add --read unit=MeV"),
        (make_particle_frame().assign(phi=np.degrees(P.phi)), "phi is not in radians in entry 0"),
        (make_particle_frame().sort_values("pt"), "rows with the same event are not adjacent"),
        (
            pd.concat([make_particle_frame(), make_particle_frame()[:1]]),
            "rows with the same event are not adjacent",
        ),
        (
            make_particle_frame().drop(columns="event"),
            "no column that identifies their jet or event",
        ),
        (make_particle_frame().assign(weight=P.pt), "weight is both .* within one jet"),
        (
            make_particle_frame().assign(eta=np.where(ENTRY == 2, np.nan, P.eta)),
            "eta is NaN or infinite in entry 2",
        ),
        (make_particle_frame().assign(event=np.where(ENTRY == 2, np.nan, ENTRY)), "event is empty"),
        (
            make_particle_frame().assign(pt=np.where(ENTRY == 2, "n/a", P.pt.astype(str))),
            "pt should hold numbers .*n/a",
        ),
        (make_particle_frame().assign(mass=ENTRY), "mass is the same for all particles"),
        (
            make_particle_frame().assign(event=[f"{12345670 + i:g}" for i in ENTRY]),
            "event has lost digits",
        ),
        (make_particle_frame().rename(columns={"pt": "pt [TeV]"}), "neither GeV nor MeV"),
        (make_particle_frame().assign(jet_pt=20_000), "jet pT is .* times its particles"),
        (make_particle_frame().assign(pt=-P.pt), "pt is negative"),
        (make_particle_frame().assign(pt="1,234"), "mix commas and points"),
        (
            make_particle_frame().rename(columns={"pt": "q"}),
            "It holds event, label, weight, q, eta, phi, mass. Name",
        ),
    ],
)
def test_read_rejects_invalid_particle_rows(path, table, cause, monkeypatch):
    if "same for all" in cause:  # this check needs larger chunks than the fixture sets
        monkeypatch.undo()
    table.to_csv(path, index=False)
    with pytest.raises(jetray.JetrayError, match=f"{path}: .*{cause}"):
        jetray.read(path)


def test_read_rejects_short_row(path):
    path.write_text(CSV + "105,top,1.0,3.2\n")
    with pytest.raises(jetray.JetrayError, match="Expected 7 columns, got 4: 105,top"):
        jetray.read(path)


def test_read_uses_named_columns(path):
    names = {"pt": "a", "rapidity": "eta", "phi": "c", "mass": "d", "event": "e", "label": "f"}
    make_particle_frame("pt", "rapidity", "phi", "mass").rename(columns=names).to_csv(path)
    assert_matches_reference(jetray.read(path, **names))
    with pytest.raises(
        jetray.JetrayError, match=r"no column 'etaa' to give eta. Did you mean 'eta'"
    ):
        jetray.read(path, eta="etaa")


def test_read_groups_interleaved_jets_within_event(path, caplog):
    jet = np.where(np.arange(20) == 6, -1, format_writers.JET)
    make_particle_frame().assign(jet=jet).to_csv(path)
    jet_indices = (2 * ENTRY + jet)[jet >= 0]
    jets = jetray.read(path)
    assert jets.p4 == pytest.approx(P4[:, jet >= 0][:, np.argsort(jet_indices, kind="stable")])
    assert jets.counts.tolist() == np.unique_counts(jet_indices).counts.tolist()
    assert caplog.messages == ["Particles in no jet, left out: 1."]
    assert_matches_reference(jetray.read(path, jets="whole"))
