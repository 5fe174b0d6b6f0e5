"""HepMC 2 and 3: weight names, concatenated listings and corrupt events."""

import io
import random
import re

import numpy as np
import pytest

import jetray
from jetray.data.formats import hepmc
from jetray.data.formats.nominal_weight import select_nominal_weight
from jetray.errors import JetrayError
from tests.data.containers import mutate_bytes, read_columns

MUTATION_COUNT = 200
COLUMNS = ["final.px", "final.py", "final.pz", "final.e", "final.pid", "event", "weight"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input.hepmc"


def format_listing(version, names, weights, unit="GEV"):
    """Return two events, each with a beam particle and two photons."""
    values = " ".join(map(str, weights))
    momenta = ["2212 0 0 90 90 0 4", "22 31.5 0 42 52.5 0 1", "22 -30 1 -40 51 0 1"]
    if version == 2:
        listing = "IO_GenEvent"
        lines = []
        event = [f"E {{}} -1 -1 -1 -1 0 0 1 0 0 0 {len(weights)} {values}"]
        if names:
            event.append(f"N {len(names)} " + " ".join(f'"{name}"' for name in names))
        event += [f"U {unit} MM", "V -1 0 0 0 0 0 1 2 0"]
        event += [f"P {i + 1} {p} 0 0 {0 if i else -1} 0" for i, p in enumerate(momenta)]
    else:
        listing = "Asciiv3"
        lines = ["W " + r"\|".join(names)] if names else []
        event = ["E {} 1 3", f"U {unit} MM", f"W {values}"]
        event += [f"P {i + 1} {min(i, 1)} {p}" for i, p in enumerate(momenta)]
    lines += [line.format(number) for number in (7, 8) for line in event]
    start, end = (f"HepMC::{listing}-{word}_EVENT_LISTING" for word in ("START", "END"))
    return "\n".join([f"HepMC::Version {version}.02.06", start, *lines, end, ""])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["MEWeight", "NTrials", "UserHook", "Weight", "WeightNormalisation"], 3),
        (["EXTRA__NTrials", " nominal "], 1),
        (["Default", ""], 1),
        (["0", "1", "10", "2"], 0),
        (["AUX_1001", "fsr:muRfac=0.5", "Baseline"], 2),
        (["Weight", "Weight_MERGING=0.000"], 0),
        (["MUF=2.0_MUR=1.0_PDF=247000_MERGING=0.000", "Weight_MERGING=0.000"], 1),
        (["Weight", "Weight_MERGING=45.000"], 1),
        (["Weight", "Weight_MERGING=45.000", "Weight_MERGING=67.500"], None),
        (["MUR1_MUF1_PDF13000", "MUR1_MUF1_PDF261000", "MUR2_MUF1_PDF261000"], 1),
        (["muR=0.20000E+01 muF=0.10000E+01", "muR=0.10000E+01 muF=0.10000E+01"], 1),
        (["ME_ONLY_MUR1_MUF1", "MUR2_MUF2"], None),
        (["NTrials", "sample_a"], 1),
        (["sample_a", "sample_b"], None),
        (["MUR0.5_MUF0.5"], None),
        ([], None),
    ],
)
def test_select_nominal_weight_follows_generator_conventions(names, expected):
    assert select_nominal_weight(names) == expected


@pytest.mark.parametrize("block_size", [50, 2**20])
def test_open_table_uses_weight_names_of_each_listing(path, monkeypatch, block_size):
    monkeypatch.setattr(hepmc, "_BLOCK_BYTES", block_size)
    listings = [
        format_listing(2, ["MUR0.5 MUF0.5", "Weight"], [9, 1.5]),
        format_listing(3, ["NTrials", "muR=2 muF=2", "Default"], [9, 9, -2.5], "MEV"),
        format_listing(3, [], [3.5, 9]),
        format_listing(3, ["NTrials Weight"], [9, 4.5]),
        format_listing(2, [], []),
    ]
    path.write_text("\ufeff" + "Pythia banner\n" * 200 + "".join(listings))
    actual = read_columns(path, COLUMNS)
    assert actual["weight"] == np.repeat([1.5, -2.5, 3.5, 4.5, 1], 2).tolist()
    assert actual["final.px"][::2] == [[31.5, -30], [0.0315, -0.03], *[[31.5, -30]] * 3]


@pytest.mark.parametrize("version", [2, 3])
def test_read_suggests_valid_options_for_ambiguous_weights(path, version):
    path.write_text(format_listing(version, ["AUX_1", "AUX_2", "muR=2 muF=0.5"], [2, 3, 4]))
    with pytest.raises(JetrayError, match=r"unweighted=true.*weight=NAME") as error:
        jetray.read(path)
    names = re.findall(r"'(weights/.*?)'", str(error.value))
    assert [jetray.read(path, weight=name).weight[0] for name in names] == [2, 3, 4]
    assert len(jetray.read(path, unweighted=True)) == 2


@pytest.mark.parametrize(
    ("version", "old", "new"),
    [
        (3, "E 7", "X 7"),
        (3, "W 9 1.5", "W 1.5"),
        (3, "31.5", "31 5"),
        (3, "E 8 1 3\nU MEV MM", "E 8 1 3"),
        (2, "2 9 1.5", "2 1.5"),
        (2, "31.5 0", "31.50"),
        (2, 'N 2 "NTrials"', "N 2"),
    ],
)
def test_open_table_rejects_inconsistent_event(path, version, old, new):
    text = format_listing(version, ["NTrials", "Weight"], [9, 1.5], "MEV")
    path.write_text(text.replace(old, new, 1))
    with pytest.raises(JetrayError, match=r"input\.hepmc: .*corrupt in entry"):
        read_columns(path, COLUMNS)


@pytest.mark.parametrize("version", [2, 3])
def test_open_table_confines_mutation_to_one_value(path, version):
    """pyhepmc is the reference for the original file only: it crashes on some mutated ones."""
    pyhepmc = pytest.importorskip("pyhepmc")
    rng = random.Random(0)
    original = format_listing(version, ["Weight", "NTrials"], [1.5, 9]).encode()
    with pyhepmc.open(io.BytesIO(original)) as file:
        events = list(file)
    expected = [
        [
            *(x for p in event.particles if p.status == 1 for x in (*p.momentum, p.pid)),
            event.event_number,
            event.weight("Weight"),
        ]
        for event in events
    ]
    error_count = 0
    for index in range(MUTATION_COUNT):
        content = mutate_bytes(original, rng, b"05-.e \n\0\xffEPUWH") if index else original
        path.write_bytes(content)
        try:
            columns = read_columns(path, COLUMNS)
        except JetrayError:
            error_count += 1
            continue
        difference_count = 0
        for *lists, number, weight, expected_row in zip(*columns.values(), expected, strict=False):
            actual = [*np.transpose(lists).ravel(), number, weight]
            if len(actual) == len(expected_row):
                difference_count += np.count_nonzero(np.not_equal(actual, expected_row))
            else:  # a mutated status
                assert abs(len(actual) - len(expected_row)) == 5, content
                difference_count += 1
        assert difference_count <= min(index, 1), content
        assert len(columns["event"]) == 2 or original.startswith(content), content
    assert 0 < error_count < MUTATION_COUNT
