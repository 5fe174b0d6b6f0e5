"""Errors for files of unsupported formats, and for options that a format lacks."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import tarfile
from compression import zstd

import pytest

from jetray.errors import JetrayError
from tests.data.containers import read_columns

LHE = (
    b'<LesHouchesEvents version="3.0">\n<!--\nsettings of this run\nseed 7 1 2\n-->\n'
    b"<event>\n1 1 1.0 90 0.007 0.1\n21 1 0 0 501 502 30 0 40 50 0 0 9\n</event>\n"
)
PREAMBLES = {
    "none": b"",
    "declaration": b'\xef\xbb\xbf<?xml version="1.0"?>',
    "hash comment": b"# generated\r\n",
    "long comment": b"<!--\n" + b"a b c\n1 2 3\n" * 7000 + b"-->\n",
}


@pytest.mark.parametrize("preamble", PREAMBLES.values(), ids=PREAMBLES)
def test_open_table_identifies_les_houches_file(tmp_path, preamble):
    for compress in (bytes, gzip.compress, bz2.compress, lzma.compress, zstd.compress):
        (tmp_path / "input.csv").write_bytes(compress(preamble + LHE))
        with pytest.raises(JetrayError, match=r"input\.csv: .*Les Houches.*no jets\. Shower it"):
            read_columns(tmp_path / "input.csv")


def build_tar_archive():
    buffer, member = io.BytesIO(), tarfile.TarInfo("events.lhe")
    member.size = len(LHE)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(LHE))
    return buffer.getvalue()


FILES = [
    (build_tar_archive(), "archive"),
    (pickle.dumps({"pt": [1.0]}), "pickle"),
    (json.dumps({"pt": [1, 2, 3]}, indent=1).encode(), "JSON"),
    (b'["pt", "eta", "phi", "m", "q"]\n[1, 2, 3, 4, 5]\n', "JSON"),
    (b"[[1, 2, 3]]", "JSON"),
    (b"\n<!DOCTYPE html>\na b c\n1 2 3\n", "HTML"),
    (b'<?xml version="1.0"?><Error><Code>NoSuchKey</Code></Error>', "XML"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
    (gzip.compress(b""), "empty"),
]


@pytest.mark.parametrize(("content", "cause"), FILES, ids=[cause for _, cause in FILES])
def test_open_table_identifies_other_formats(tmp_path, content, cause):
    (tmp_path / "input.root").write_bytes(content)
    with pytest.raises(JetrayError, match=rf"input\.root: .*{cause}"):
        read_columns(tmp_path / "input.root")


def test_open_table_ignores_format_names_in_comments(tmp_path):
    text = "# from <LesHouchesEvents> through HepMC::Version 3\npt,eta,phi\n1,2,3\n"
    (tmp_path / "input.csv").write_text(text)
    assert read_columns(tmp_path / "input.csv") == {"pt": [1], "eta": [2], "phi": [3]}


def test_open_table_rejects_tree_option_for_text(tmp_path):
    (tmp_path / "input.csv").write_text("pt,eta,phi\n1,2,3\n")
    with pytest.raises(JetrayError, match="tree is for ROOT and HDF5, and this is text"):
        read_columns(tmp_path / "input.csv", tree="events")
