"""Assigning jets to the train, val and test splits, and inferring splits and classes from URIs."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

import numpy as np

from jetray.errors import JetrayError
from jetray.jet_classes import ALIASES, CLASSES, SPLITS
from jetray.jets import Jets
from jetray.ragged import Array, sum_rows
from jetray.seeds import hash_splitmix64

HASHED_SPLIT_FRACTION = 0.1  # for each of val and test, if that split has no files

_SPLITS_BY_ALIAS = {
    **{split.directory_name.lower(): split_name for split_name, split in SPLITS.items()},
    **{"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"},
}
_JETCLASS_PREFIXES = "|".join(jet_class.prefix for jet_class in CLASSES.values())
_JETCLASS_STEM_PATTERN = re.compile(rf"(?:{_JETCLASS_PREFIXES})_(\d{{3}})", re.IGNORECASE)


def infer_split(uri: str) -> str | None:
    """Return a file's split, from its directory, a word in its name, or its JetClass number."""
    path = PurePosixPath(uri.lower())
    directory = path.parent
    if directory.name in ALIASES:  # as in train/top/
        directory = directory.parent
    if directory.name in _SPLITS_BY_ALIAS:
        return _SPLITS_BY_ALIAS[directory.name]
    split_names = {_SPLITS_BY_ALIAS[word] for word in _split_stem(path) if word in _SPLITS_BY_ALIAS}
    if len(split_names) == 1:
        return split_names.pop()
    if match := _JETCLASS_STEM_PATTERN.fullmatch(path.stem):
        file_number = int(match[1])
        return next(
            (name for name, split in SPLITS.items() if file_number in split.file_numbers), None
        )
    return None


def infer_class_name(uri: str) -> str | None:
    """Return the class in a file's name, or else in its directory's. None if it is ambiguous."""
    if partition := re.search(r"/(?:label|class)=([^/]+)/", uri):  # as pandas and Spark write
        label = unquote(partition[1])
        return ALIASES.get(label.lower(), label)
    path = PurePosixPath(uri.lower())
    words = [word for word in _split_stem(path) if word not in (*_SPLITS_BY_ALIAS, "jet", "jets")]
    # A single letter is a class only as the first word: dijet_w_pileup has no W jets.
    words[1:] = [word for word in words[1:] if len(_strip_digits(word)) > 1]
    class_names = {ALIASES.get(word) or ALIASES.get(_strip_digits(word)) for word in words} - {None}
    if not class_names:
        return ALIASES.get(path.parent.name)
    return class_names.pop() if len(class_names) == 1 else None


def _split_stem(path: PurePosixPath) -> list[str]:
    return re.split(r"[\W_]+", path.stem)


def _strip_digits(word: str) -> str:
    return word.rstrip("0123456789")


def plan_splits(uris: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the splits of each file. `assign_splits` divides a file's jets among several.

    If every URI names a split and one names train, each file belongs to the split that it names,
    and the training files also supply any split that has no files. Otherwise every file supplies
    all splits.

    Raises:
        JetrayError: If one URI names val or test, and another names no split.
    """
    file_splits = [infer_split(uri) for uri in uris]
    if None in file_splits:
        for uri, split in zip(uris, file_splits, strict=True):
            if split in ("val", "test"):
                raise JetrayError(
                    f"{uri} is held out by its name, but the name of "
                    f"{uris[file_splits.index(None)]} gives no split. Move that file into a "
                    "directory named train, val or test."
                )
    if None in file_splits or "train" not in file_splits:
        return [tuple(SPLITS)] * len(uris)
    train_splits = tuple(split for split in SPLITS if split == "train" or split not in file_splits)
    return [train_splits if split == "train" else (str(split),) for split in file_splits]


def assign_splits(jets: Jets, splits: Sequence[str]) -> Array:
    """Return each jet's index into `splits`, from a hash of its event number or else its content.

    Neither depends on the file, so the jets of one event, or copies of one jet, get one split.
    """
    if "event" in jets.columns:
        keys = jets.event.astype(np.uint64)
    else:
        eta, phi = jets.axis.astype(np.float32).view(np.uint32).astype(np.uint64)
        keys = (eta << 32 | phi) + hash_splitmix64(_sum_energy_bits(jets))
    indices = (hash_splitmix64(keys) / 2.0**64 / HASHED_SPLIT_FRACTION).astype(int) + 1
    return np.where(indices < len(splits), indices, 0)


def _sum_energy_bits(jets: Jets) -> Array:
    """Return a key that is independent of the constituents' order, and differs for centred jets."""
    bits = jets.p4[3].astype(np.float32).view(np.uint32)
    return sum_rows(bits, jets.offsets).astype(np.uint64)
