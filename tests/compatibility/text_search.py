"""Searching the text of an archive's members, whatever their encoding."""

import base64
import io
import re
import tarfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import uproot

# Two path components after a delimiter, or a file URI. Other URIs and HTML tags do not match.
ABSOLUTE_PATH_PATTERN = r"""(?<![^\s"'`=(\[>])/[a-zA-Z][\w.-]+/[\w.-]{2,}|file:/"""


def extract_text(name, content):
    """Yield the text in a file, including that in its compressed and encoded parts."""
    for printable in re.findall(rb"[ -~]{8,}", content):
        yield printable.decode()
    if name.endswith(".parquet"):
        table = pq.read_table(pa.BufferReader(content))
        yield f"{table.schema.metadata} {table.to_pydict()}"
    elif name.endswith(".npz"):
        yield from (str(array.tolist()) for array in np.load(io.BytesIO(content)).values())
    elif name.endswith(".npy"):
        yield str(np.load(io.BytesIO(content)).tolist())
    elif name.endswith(".root"):
        with uproot.open(io.BytesIO(content)) as file:
            yield from (f"{tree.title} {tree.arrays().to_list()}" for tree in file.values())
    elif name.endswith(".pdf"):
        for stream in re.findall(rb">>\s*stream\n(x.*?)\nendstream", content, re.DOTALL):
            yield from extract_text("stream", zlib.decompress(stream))
    elif name.endswith(".html"):
        for image in re.findall(rb"base64,([\w+/=]+)", content):
            yield from extract_text("image", base64.b64decode(image))


def search_archive(archive_path, pattern):
    """Return the matches of the regular expression `pattern`, by member name."""
    matches_by_name = {}
    with tarfile.open(archive_path) as archive:
        for member in archive:
            text = "\n".join(extract_text(member.name, archive.extractfile(member).read()))
            if matches := re.findall(pattern, text):
                matches_by_name[member.name] = matches
    return matches_by_name
