"""The search for absolute paths finds them in compressed and encoded members."""

import base64
import json
import zlib

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import uproot

from tests.compatibility.archive import write_archive
from tests.compatibility.text_search import ABSOLUTE_PATH_PATTERN, search_archive


def test_search_archive_finds_absolute_path_in_each_format(tmp_path):
    directory = tmp_path / "fixture"
    directory.mkdir()
    source_path = "/home/user/jets.root"
    text = f"source file {source_path}".encode()
    (directory / "a.json").write_text(json.dumps({"uri": source_path}))
    (directory / "a.html").write_bytes(b"<img src='data:;base64,%b'>" % base64.b64encode(text))
    (directory / "a.pdf").write_bytes(b"<<>>\nstream\n%b\nendstream" % zlib.compress(text))
    np.save(directory / "a.npy", [source_path])
    np.savez_compressed(directory / "a.npz", uri=[source_path])
    pq.write_table(pa.table({"file": [source_path]}), directory / "a.parquet")
    with uproot.recreate(directory / "a.root") as file:
        file.mktree("tree", {"file": ak.Array([source_path] * 100)})

    write_archive(directory, tmp_path / "fixture.tar.xz")

    matches = search_archive(tmp_path / "fixture.tar.xz", ABSOLUTE_PATH_PATTERN)
    assert matches.keys() == {path.name for path in directory.iterdir()}
