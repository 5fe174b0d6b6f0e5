"""Identification of files that users mistake for input, so that the error can name the format."""

import re

# At the start of a line or after another tag, so that a mention in a comment does not match.
_LES_HOUCHES_TAG = re.compile(rb"(?:^|>)[ \t]*+<(?:LesHouchesEvents|init>|event>)", re.I | re.M)
_LES_HOUCHES_MESSAGE = (
    "it is a Les Houches (LHE) file, which holds the partons of the hard process before showering, "
    "and so no jets. Shower it with Pythia, Herwig or Sherpa, and read the HepMC or Delphes output"
)
_SUPPORTED_FORMATS = "ROOT, Parquet, HDF5, npz, HepMC or CSV"
_CONVERSION_HINT = "Save the data as Parquet, npz or CSV"
# Each pattern matches at the start of the decompressed content.
_MESSAGES_BY_PATTERN = {
    rb"(?s:.{257})ustar|7z\xbc\xaf|Rar!\x1a": "it is an archive; unpack it first",
    rb"\x04\x22\x4d\x18": "it is compressed with LZ4; unpack it first",
    rb"\x80[\x02-\x05]|\(dp\d+\n|\(lp\d+\n|cnumpy\.": (
        "it is a Python pickle, which can run code when loaded, so it is not read. "
        f"{_CONVERSION_HINT}"
    ),
    rb"version https://git-lfs": "it is a Git LFS pointer, not the data. Run git lfs pull",
    rb"(\.\./)*+(\.git)?/annex/objects/": (
        "it is a git-annex pointer, not the data. Run git annex get"
    ),
    rb"(?is)\s*+(<\?xml[^>]*+>\s*+|<!--.*?-->\s*+)*+<(!doctype html|html|head|body)": (
        f"it is not {_SUPPORTED_FORMATS}, but an HTML page. If a download saved an error page, "
        "download the file again"
    ),
    rb"\s*+<(\?xml|Error>)": (
        f"it is not {_SUPPORTED_FORMATS}, but XML. If it is an error response, "
        "download the file again"
    ),
    rb'\s*+(\{\s*+("[^"\n]*+"\s*+:|\})|\[\s*+[\[{\]"]|\[[-+\d\s.,eE]++\]\s*+\Z)': (
        f"it is not {_SUPPORTED_FORMATS}, but JSON. {_CONVERSION_HINT}"
    ),
    rb"ARROW1|FEA1": f"it is an Arrow IPC (Feather) file. {_CONVERSION_HINT}",
    rb"SQLite format 3\0": f"it is an SQLite database. {_CONVERSION_HINT}",
    rb"\xd0\xcf\x11\xe0": "it is a spreadsheet or another Office document; save it as CSV",
    rb"hmpb": "it is HepMC 3 in protobuf format. Convert it to HepMC 3's text format",
    rb"%PDF-|\x89PNG|\xff\xd8\xff": f"it is a PDF document or an image, not {_SUPPORTED_FORMATS}",
}


def is_text(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` is text, judging by null bytes."""
    return b"\0" not in prefix[:512]


def describe_unsupported_format(prefix: bytes) -> str | None:
    """Return an error message if `prefix` starts a file of a known, unsupported format."""
    # An archive that contains an LHE file is not text, and is reported as an archive.
    if is_text(prefix) and b"<" in prefix and _LES_HOUCHES_TAG.search(prefix):
        return _LES_HOUCHES_MESSAGE
    for pattern, message in _MESSAGES_BY_PATTERN.items():
        if re.match(pattern, prefix):
            return message
    return None
