"""TTrees and RNTuples. fixtures/write_objects.C defines the fixture file and its values."""

import random
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

from jetray.data.formats import open_table, root_baskets
from jetray.data.formats.base import JaggedColumn
from jetray.data.formats.root_objects import ObjectDecoder
from jetray.errors import JetrayError
from tests.data.containers import convert_to_list, read_columns

MUTATION_COUNT = 60
OBJECTS_PATH = Path(__file__).parent / "fixtures/objects.root"
FIRST_COMPONENT = [[10 * i + j + 1 for j in range((i + 2) % 4)] for i in range(7)]
COMPONENTS = [
    FIRST_COMPONENT,
    *([[value] * len(row) for row in FIRST_COMPONENT] for value in (2, 3, 100)),
]
COLLECTIONS = {
    "Event.tracks.p4.": "px py pz e",
    "rows/": "0 1 2 3",
    "jets.": "fP.fX fP.fY fP.fZ fE",
    "clones.": "fP.fX fP.fY fP.fZ fE",
    "cartesian.fCoordinates.": "fX fY fZ fT",
    "particles.p4.fCoordinates.": "fPt fEta fPhi fM",
}


@pytest.mark.parametrize("tree", ["split0", "split1", "split99", "ntuple"])
def test_open_table_exposes_object_members(tree):
    expected = {"Event.number": list(range(7))}
    prefixes = ["Event.tracks.p4.", "rows/"] if tree == "ntuple" else list(COLLECTIONS)
    for prefix in prefixes:
        names = [prefix + field for field in COLLECTIONS[prefix].split()]
        expected |= dict(zip(names, COMPONENTS, strict=True))
    if tree != "ntuple":
        expected |= dict.fromkeys(["met.fP.fX", "leaf_list.px"], expected["Event.number"])
        expected["particles.charge"] = [list(range(len(row))) for row in FIRST_COMPONENT]
        expected["channels/1"] = [[0] * 69 + [i] for i in range(7)]
    assert read_columns(OBJECTS_PATH, expected, tree) == expected


@pytest.mark.parametrize("tree", ["split0", "split99"])
def test_open_table_reads_or_describes_every_branch(tree):
    messages = {}
    with open_table(str(OBJECTS_PATH), tree) as table:
        assert "Event" not in table.names
        for name in table.names:
            try:
                table.get_list_size(name)
            except JetrayError as error:
                messages[name] = str(error)
    assert messages.keys() - {"particles.tag"} == {"nested"}
    assert "vector<std::vector<TLorentzVector>>" in messages["nested"]


def test_open_table_does_not_report_caller_error_as_corruption():
    with (
        pytest.raises(JetrayError, match="unexpected error"),
        open_table(str(OBJECTS_PATH), "split0"),
    ):
        raise KeyError("pt")


@pytest.mark.parametrize("tree", ["split0", "split1"])
def test_object_decoder_confines_mutation_to_one_value(tree):
    rng = random.Random(0)
    with open_table(str(OBJECTS_PATH), tree) as table:
        for prefix, fields in COLLECTIONS.items():
            column = table.columns[prefix + fields.split()[0]]
            leaf = column.leaf
            if not leaf or (tree, prefix) == ("split0", "clones."):
                continue
            entries = next(root_baskets.iterate_bytes(column.branch, 0, 7, 7))
            for _ in range(MUTATION_COUNT):
                data = entries.values.copy()
                data[rng.randrange(len(data))] = rng.randrange(256)
                decoder = ObjectDecoder(JaggedColumn(data, entries.counts), has_class_name=False)
                try:
                    actual = decoder.decode_leaf(leaf.framing, leaf.path)
                except ValueError, IndexError:
                    continue
                assert actual.counts.tolist() == list(map(len, FIRST_COMPONENT))
                assert np.count_nonzero(actual.values != np.concatenate(FIRST_COMPONENT)) <= 1


def test_basket_reader_agrees_with_uproot_on_mutated_baskets(tmp_path):
    """The file is uncompressed, so that no checksum precedes the parser."""
    path = tmp_path / "input.root"
    rng = random.Random(0)
    lists = ak.values_astype(ak.Array(FIRST_COMPONENT), np.float32)
    with uproot.recreate(path, compression=None) as file:
        tree = file.mktree("tree", {"x": lists.type.content})
        tree.extend({"x": lists[:3]})
        tree.extend({"x": lists[3:]})
    with uproot.open(path) as file:
        branch = file["tree/x"]
        start = int(branch.member("fBasketSeek")[1])
        size = int(branch.member("fBasketBytes")[1])
    original = path.read_bytes()
    error_count = 0
    for _ in range(MUTATION_COUNT):
        content = bytearray(original)
        content[start + rng.randrange(size)] = rng.choice([0, 1, 4, 64, 255, rng.randrange(256)])
        path.write_bytes(content)
        try:
            actual = read_columns(path, ["x"])["x"]
        except JetrayError:
            error_count += 1
            continue
        if actual != FIRST_COMPONENT:
            with path.open("rb") as stream:
                np.testing.assert_equal(actual, uproot.open(stream)["tree/x"].array().tolist())
    assert 0 < error_count < MUTATION_COUNT


def test_basket_reader_rejects_unordered_entry_offsets():
    with uproot.open(OBJECTS_PATH) as file:
        branch = file["split0/count"]
        actual = next(root_baskets.iterate_baskets(branch, 0, 7, 7))
        assert convert_to_list(actual) == [2, 3, 0, 1, 2, 3, 0]
        branch.members["fBasketEntry"] = np.array([0, 9, 7])
        with pytest.raises(ValueError, match="do not cover"):
            next(root_baskets.iterate_baskets(branch, 0, 7, 7))
