"""Jet classes and data splits, with their names in JetClass."""

import re
from typing import NamedTuple

_MAX_CLASS_NAME_LENGTH = 60


class JetClass(NamedTuple):
    prefix: str  # of its file names
    label: str  # its branch is label_<label>
    title: str


CLASSES = {
    "qcd": JetClass("ZJetsToNuNu", "QCD", "QCD"),
    "top": JetClass("TTBar", "Tbqq", "top"),
    "w": JetClass("WToQQ", "Wqq", "W"),
    "z": JetClass("ZToQQ", "Zqq", "Z"),
    "hgg": JetClass("HToGG", "Hgg", "H→gg"),
    "hbb": JetClass("HToBB", "Hbb", "H→bb"),
    "hcc": JetClass("HToCC", "Hcc", "H→cc"),
    "h4q": JetClass("HToWW4Q", "H4q", "H→4q"),
    "hqql": JetClass("HToWW2Q1L", "Hqql", "H→ℓνqq"),
    "tbl": JetClass("TTBarLep", "Tbl", "t→bℓν"),
    # Not in JetClass: `jetray simulate` generates them.
    "quark": JetClass("Quark", "Quark", "quark"),
    "gluon": JetClass("Gluon", "Gluon", "gluon"),
    # The analytic processes of a closure test.
    "prong1": JetClass("Prong1", "Prong1", "1-prong"),
    "soft": JetClass("Soft", "Soft", "soft 1-prong"),
    "prong2": JetClass("Prong2", "Prong2", "2-prong"),
    "prong3": JetClass("Prong3", "Prong3", "3-prong"),
}
JETCLASS_CLASS_NAMES = tuple(CLASSES)[:10]

# Class names by lower-case alias.
ALIASES = {
    alias.lower(): class_name
    for class_name, jet_class in CLASSES.items()
    for alias in (class_name, jet_class.prefix, jet_class.label, f"label_{jet_class.label}")
}


class Split(NamedTuple):
    directory_name: str
    file_numbers: range  # in its file names


SPLITS = {
    "train": Split("train_100M", range(100)),
    "val": Split("val_5M", range(120, 125)),
    "test": Split("test_20M", range(100, 120)),
}


def normalise_class_name(label: object) -> str:
    """Return the name of the class in `CLASSES` for `label`, or else a name that is safe in a path.

    >>> normalise_class_name("TTBar"), normalise_class_name("W+ jets"), normalise_class_name(-1)
    ('top', 'w_plus_jets', 'minus_1')
    """
    text = str(label).strip().lower()
    without_signs = re.sub(r"^-|-$", "_minus_", text).replace("+", "_plus_")
    class_name = re.sub(r"[\W_]+", "_", without_signs).strip("_")[:_MAX_CLASS_NAME_LENGTH]
    if class_name == "all":  # reserved for the sum over all classes
        class_name = "class_all"
    return ALIASES.get(text) or ALIASES.get(class_name) or class_name or "unlabelled"


def get_jet_class(class_name: str) -> JetClass:
    """Return the entry of `CLASSES`. An unknown class has `class_name` in all three fields."""
    return CLASSES.get(class_name) or JetClass(class_name, class_name, class_name)


def get_class_title(class_name: str) -> str:
    return get_jet_class(class_name).title


def get_half_class_names(class_name: str) -> tuple[str, str]:
    """Return the names of a class's two halves in the null control."""
    return f"{class_name}-a", f"{class_name}-b"


def get_base_class_name(class_name: str) -> str:
    """Return `class_name` without the suffix that `get_half_class_names` adds, if it has one."""
    return class_name.partition("-")[0]
