import os
from itertools import product

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot

import jetray
from jetray.data.formats import compact
from jetray.data.writers import build_branches, write_branches
from jetray.density.inference.sampling import sample_tokens
from jetray.density.inference.scoring import compute_log_probs
from jetray.density.tokenizer import Binning, Tokens
from jetray.errors import JetrayError
from jetray.storage.directory import Directory
from tests.networks import list_sequences, make_network, make_tokens


@pytest.fixture(scope="module")
def table():
    """More jets than one basket or row group holds, with a column of each type."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(0, 4, size=10_500)

    def make_random_lists(low, high, dtype=np.float32):
        return ak.unflatten(rng.uniform(low, high, sizes.sum()).astype(dtype), sizes)

    return ak.Array(
        {
            "part_px": make_random_lists(1, 100),
            "part_py": make_random_lists(1, 100),
            "part_deta": make_random_lists(-0.8, 0.8),
            "part_dphi": make_random_lists(-0.8, 0.8),
            "part_isPhoton": make_random_lists(0, 2, np.int32),
            "label_Hgg": sizes > 1,
            "jet_pt": rng.uniform(500, 1000, len(sizes)).astype(np.float32),
            "event_no": 2**61 + np.arange(len(sizes)),
        }
    )


def test_write_branches_preserves_values_and_types_in_lz4_ttree(table, tmp_path):
    write_branches(table, Directory(tmp_path), "new/jets.root", "root")
    with uproot.open(tmp_path / "new/jets.root") as file:
        assert file.classname_of("tree") == "TTree"
        assert isinstance(file.file.compression, uproot.LZ4)
        assert set(file["tree"].keys()) == {*table.fields, "npart"}
        for name in table.fields:
            assert ak.array_equal(file["tree"][name].array(), table[name])


def test_write_branches_preserves_values_and_types_in_parquet(table, tmp_path):
    write_branches(table[3:], Directory(tmp_path), "jets.parquet", "parquet")
    assert ak.array_equal(ak.from_parquet(tmp_path / "jets.parquet"), table[3:])


def test_write_branches_quantises_compact_format_within_half_step(table, tmp_path):
    write_branches(table, Directory(tmp_path), "jets.parquet", "compact")
    metadata = pq.read_metadata(tmp_path / "jets.parquet")
    actual = ak.from_parquet(tmp_path / "jets.parquet")
    step = compact.QUANTISATION_STEPS["part_deta_q1"]
    assert metadata.row_group(0).column(0).compression == "ZSTD"
    assert ak.all(abs(actual.part_deta_q1 * step - table.part_deta) <= step / 2)
    assert actual.event_no.tolist() == table.event_no.tolist()


def test_write_branches_leaves_no_file_after_failure(table, tmp_path, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_branches(table, Directory(tmp_path), "jets.root", "root")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "file_format", "message"),
    [("jets.h5", "hdf5", "no file format 'hdf5'"), ("jets.root", "compact", "end in .parquet")],
)
def test_write_branches_rejects_invalid_format_or_suffix(
    table, tmp_path, name, file_format, message
):
    with pytest.raises(JetrayError, match=message):
        write_branches(table, Directory(tmp_path), name, file_format)


@pytest.mark.parametrize("file_format", ["root", "parquet"])
@pytest.mark.parametrize("head", ["factorised", "joint"])
def test_export_round_trip_preserves_tokens_and_likelihoods(tmp_path, head, file_format):
    binning = Binning()
    model = jetray.Model([make_network(head, binning, noise=0.1)])
    sampled_tokens, _ = sample_tokens(model.densities["top"], "top", 20, seed=0)
    corners = [binning.join_bins(*bins) for bins in product((40, 0), (0, 30), (0, 30))]
    tokens = Tokens.concatenate([sampled_tokens, make_tokens([corners, [20_000] * 128])])
    ids = 8 * 10**14 + np.arange(len(tokens))
    table = build_branches(binning.decode_preserving_order(tokens, id=ids), "top", ["qcd", "top"])
    write_branches(table, Directory(tmp_path), f"jets.{file_format}", file_format)

    jets = jetray.read(tmp_path)
    assert list_sequences(binning.encode(jets)) == list_sequences(tokens)
    assert (jets.id.tolist(), set(jets.label)) == (ids.tolist(), {"top"})
    assert np.array_equal(
        model.log_prob(jets, "qcd"), compute_log_probs(model.densities["qcd"], tokens, "qcd")
    )
    has_pt_ascent = False
    for jet, cells in zip(jets, list_sequences(tokens), strict=True):
        bins = binning.split_cells(np.array(cells))[0]
        assert all((np.diff(np.float32(jet[bins == b, 0])) < 0).all() for b in set(bins))
        has_pt_ascent |= (np.diff(bins) > 0).any()
    assert has_pt_ascent == (head == "joint")
