"""`ReadOptions`: the jet definition, cuts and column names with which files are read."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal, get_args, get_origin

from jetray.errors import JetrayError, suggest_name

ALGORITHMS = ("antikt", "kt", "cambridge")
CLUSTERING_EXAMPLE = "--read jets=antikt --read radius=0.4 --read min_pt=30"
# The options that name a column. Each is also the role of that column.
PARTICLE_COLUMN_OPTIONS = (
    *("px", "py", "pz", "energy", "pt", "eta", "rapidity", "phi", "mass"),
    *("pid", "charge", "status", "mask"),
)
ENTRY_COLUMN_OPTIONS = ("label", "weight", "event", "jet")
_DISABLING_FLAGS = {"weight": "unweighted", "mask": "unmasked", "status": "all_statuses"}


@dataclass(frozen=True)
class ReadOptions:
    """The options of `jetray.read`. The defaults select every jet or event in a file."""

    # The jet definition: auto, whole, stored, a jet collection's name, or a clustering algorithm.
    jets: str = "auto"
    radius: float | None = None  # of clustering
    # Cuts on jets.
    min_pt: float | None = None
    max_pt: float | None = None
    max_eta: float | None = None
    min_quality: int | None = None
    # Cuts on particles, and corrections.
    particle_min_pt: float | None = None
    particle_max_eta: float | None = None
    charged_only: bool = False
    keep_neutrinos: bool = False
    remove_pileup: bool = False
    corrected: bool = False
    # The unit and the column names, for a tree or table of an unknown layout.
    unit: Literal["auto", "gev", "mev"] = "auto"
    tree: str | None = None
    px: str | None = None
    py: str | None = None
    pz: str | None = None
    energy: str | None = None
    pt: str | None = None
    eta: str | None = None
    rapidity: str | None = None
    phi: str | None = None
    mass: str | None = None
    pid: str | None = None
    charge: str | None = None
    status: str | None = None
    mask: str | None = None
    label: str | None = None
    weight: str | None = None
    event: str | None = None
    jet: str | None = None
    unweighted: bool = False  # ignore any weights
    unmasked: bool = False  # ignore any mask
    all_statuses: bool = False  # ignore any generator status

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not field.default:
                _validate_field(field.name, value, field.type)
        object.__setattr__(self, "jets", normalise_choice(self.jets))
        is_clustering = self.jets in ALGORITHMS
        if is_clustering and not (self.radius and self.min_pt is not None):
            raise JetrayError(f"jets={self.jets} needs radius and min_pt, such as 0.4 and 30")
        if self.radius is not None and not is_clustering:
            raise JetrayError(f"radius is for clustering: add jets={', '.join(ALGORITHMS)}")
        if self.max_pt is not None and (self.min_pt or 0) >= self.max_pt:
            raise JetrayError("min_pt must be below max_pt")
        if self.eta and self.rapidity:
            raise JetrayError("eta and rapidity are two ways to give one direction: name only one")
        for column, flag in _DISABLING_FLAGS.items():
            if getattr(self, column) and getattr(self, flag):
                raise JetrayError(f"{column} and {flag} contradict each other")

    @classmethod
    def from_keywords(cls, **options: Any) -> ReadOptions:
        """Build options from keywords, normalising choices and rejecting unknown names."""
        field_types = {field.name: field.type for field in fields(cls)}
        for name, value in options.items():
            if name not in field_types:
                suggestion = suggest_name(name, field_types)
                raise JetrayError(f"Reading has no option '{name}'. {suggestion}")
            if get_origin(field_types[name]) is Literal and isinstance(value, str):
                options[name] = normalise_choice(value)
        try:
            return cls(**options)
        except JetrayError as error:
            raise JetrayError(f"{error}.") from None

    @property
    def named_columns(self) -> dict[str, str]:
        """The explicit column names, by role."""
        return {
            role: name
            for role in PARTICLE_COLUMN_OPTIONS + ENTRY_COLUMN_OPTIONS
            if (name := getattr(self, role))
        }

    @property
    def has_jet_cuts(self) -> bool:
        return {self.min_pt, self.max_pt, self.max_eta, self.min_quality} != {None}


def normalise_choice(value: str) -> str:
    """Return an option's `value` in lower case, without hyphens or underscores."""
    return value.lower().replace("-", "").replace("_", "")


def _validate_field(name: str, value: Any, field_type: Any) -> None:
    """Raise unless `value` is of `field_type` and, if it is a number, finite and not negative."""
    choices = get_args(field_type)
    if get_origin(field_type) is Literal:
        if value not in choices:
            suggestion = suggest_name(str(value), choices)[:-1]  # the caller adds punctuation
            raise JetrayError(f"{name} cannot be {value!r}. {suggestion}")
    elif field_type is bool:
        if value not in (True, False):
            raise JetrayError(f"{name} must be true or false, not {value!r}")
    elif field_type is str or (value is not None and str in choices):
        if not isinstance(value, str):
            raise JetrayError(f"{name} must be a name in the file, not {value!r}")
    elif value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise JetrayError(f"{name} must be a number that is not negative, not {value!r}")


DEFAULT_READ_OPTIONS = ReadOptions()
