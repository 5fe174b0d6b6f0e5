"""The declared layouts: the role of each column in the known datasets and generators' files.

The columns of a particle's direction and energy must be in the file. Any other role is used if it
is there. `delphes.py` builds the layout of a Delphes file from its collections.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from jetray.data.formats import compact
from jetray.errors import JetrayError

type ColumnNames = Mapping[str, str]  # columns by role
type LabelDecoder = Callable[[float], str]  # maps a stored label to a class name

# A stored id. Outside the native layout, it marks sampled jets, whose particle order is final.
EXPORTED_ID = "jetray_id"
LIST_LENGTH_BRANCH = "npart"  # in the ROOT files that jetray writes
MOMENTA = ("part_px", "part_py", "part_pz", "part_energy")
DIRECTION = ("px", "py", "pz", "pt", "eta", "rapidity", "theta", "phi")
AXIS = ("jet_eta", "jet_phi")
JET_KINEMATICS = ("jet_pt", *AXIS)
_RELATIVE_ROLES = ("relative_pt", "relative_eta")  # pT / jet_pt and η − jet_eta
_REQUIRED_ROLES = (*DIRECTION, "energy", *compact.QUANTISATION_STEPS, *_RELATIVE_ROLES)


@dataclass(frozen=True)
class StoredJets:
    """The jets of an event, as references to its particles.

    Attributes:
        members: The column of references: a particle's `uid` if it has one, else its index.
        parent_indices: The column with the jet of each member. Without it, each jet has a list of
            members.
        jets: The columns that describe each jet.
    """

    members: str
    parent_indices: str | None
    jets: ColumnNames


@dataclass(frozen=True)
class Layout:
    """The columns of a table by role, and how to interpret them.

    Attributes:
        title: The name that `jetray inspect` prints.
        particles: The particle collections, which together form an entry.
        entries: The columns with one value for each entry.
        required_columns: Further columns that identify this layout.
        excluded_columns: Columns that rule this layout out.
        classes: Maps the numbers in the column `label` to class names.
        file_classes: Class names by the leading letters of a file name.
        entry_type: What one entry is.
        unit: The unit of momenta, if the format defines one.
        stored: The stored jets by the value of the option `jets`. The first is the default.
        unresolved: The `members` columns of preferred stored jets whose particles the file lacks.
        partial_reason: Why the particles do not form complete events, if they do not.
        is_puppi_weighted: Whether the momenta are stored with their PUPPI weights applied.
        infers_columns: Whether users write this layout too, so that labels, weights and other
            optional columns are inferred from their names.
        is_native: Whether the table is from `write_jets` or `Jets.to_awkward`, so that its columns
            are those of `Jets`, with all corrections applied.
    """

    title: str
    particles: tuple[ColumnNames, ...]
    entries: ColumnNames = field(default_factory=dict)
    required_columns: tuple[str, ...] = ()
    excluded_columns: tuple[str, ...] = ()
    classes: LabelDecoder | None = None
    file_classes: Mapping[str, str] = field(default_factory=dict)
    entry_type: Literal["jets", "events", "either"] = "jets"
    unit: str | None = None
    stored: Mapping[str, StoredJets] = field(default_factory=dict)
    unresolved: tuple[str, ...] = ()
    partial_reason: str | None = None
    is_puppi_weighted: bool = False
    infers_columns: bool = False
    is_native: bool = False


def list_momentum_columns(collection: ColumnNames) -> list[str]:
    """Return the columns of `collection` that give the particles' direction and energy."""
    return [name for role, name in collection.items() if role in _REQUIRED_ROLES]


def _format_columns(template: str, *roles: str, **fields: str | int) -> dict[str, str]:
    """Return columns by role. Each of `roles` is its own field, and `fields` maps other roles.

    >>> _format_columns("final.{}", "px", energy="e")
    {'px': 'final.px', 'energy': 'final.e'}
    """
    all_fields = {role: role for role in roles} | fields
    return {role: template.format(name) for role, name in all_fields.items()}


def _decode_jetclass_ii_label(label: float) -> str:
    return "qcd" if 161 <= label <= 187 else f"{label:.0f}"


def _decode_parton_label(pid: float) -> str:
    if pid == 21:
        return "gluon"
    return "quark" if 1 <= abs(pid) <= 6 else ""


def _make_binary_decoder(class_0: str, class_1: str) -> LabelDecoder:
    def decode_label(label: float) -> str:
        if label not in (0, 1):
            raise JetrayError(
                f"its label is {label:g}, where this layout has 0 for {class_0} and 1 for "
                f"{class_1}. To keep the numbers, name their column with --read label=NAME"
            )
        return class_1 if label == 1 else class_0

    return decode_label


def _build_mod_layout(title: str, collection: str, jet_prefix: str) -> Layout:
    """Return the MIT Open Data layout of `collection`, whose jets' columns have `jet_prefix`."""
    particles = _format_columns(
        collection + "/{}", "pt", "phi", "pid", "vertex", rapidity="y", mass="m"
    )
    entries = _format_columns(
        f"jets_f/{jet_prefix}_{{}}", jet_pt="pt", jet_eta="eta", jet_phi="phi", jet_mass="m"
    )
    entries |= _format_columns("jets_f/{}", "weight")
    if collection == "pfcs":
        entries |= _format_columns("jets_f/{}", "jec", "jet_area")
    entries |= _format_columns(
        "jets_i/{}", event="evn", label="hard_pid", quality="quality", npv="npv"
    )
    return Layout(
        title,
        (particles,),
        entries,
        required_columns=("jets_f/gen_jet_pt",) if jet_prefix == "gen_jet" else (),
        classes=_decode_parton_label,
    )


def _build_aod_layout(**leaves: str) -> Layout:
    particles = _format_columns("recoPFCandidates_particleFlow__RECO.obj.{}", **leaves)
    return Layout("CMS AOD", (particles,), entry_type="events")


def _build_nanoaod_layout(
    title: str, collection: str, index_field: str, **extra_fields: str
) -> Layout:
    """Return a layout whose jets refer to the particles of `collection` through `index_field`."""
    stored = {
        jet_collection.lower(): StoredJets(
            members=f"{jet_collection}{collection}_{index_field}",
            parent_indices=f"{jet_collection}{collection}_jetIdx",
            jets=_format_columns(
                jet_collection + "_{}",
                jet_pt="pt",
                jet_eta="eta",
                jet_phi="phi",
                raw_factor="rawFactor",
            ),
        )
        for jet_collection in ("FatJet", "Jet")
    }
    particles = _format_columns(
        collection + "_{}", "pt", "eta", "phi", "mass", "charge", pid="pdgId", **extra_fields
    )
    entries = {"event": "event", "weight": "genWeight"}
    return Layout(title, (particles,), entries, entry_type="events", stored=stored)


_JETCLASS_PARTICLES = (_format_columns("part_{}", "px", "py", "pz", "energy"),)
_AOD_POLAR_LEAVES = _format_columns(
    "m_state.p4Polar_.fCoordinates.{}", pt="fPt", eta="fEta", phi="fPhi", mass="fM"
)

# A table has the first of these that matches.
LAYOUTS = (
    Layout(
        "JetClass-II",
        _JETCLASS_PARTICLES,
        required_columns=("jet_label",),
        classes=_decode_jetclass_ii_label,
        infers_columns=True,
    ),
    Layout("JetClass", _JETCLASS_PARTICLES, infers_columns=True),
    Layout(
        "compact JetClass",
        (_format_columns("{}", *compact.QUANTISATION_STEPS),),
        required_columns=AXIS,
        unit="gev",
        infers_columns=True,
    ),
    _build_mod_layout("MOD", "pfcs", "jet"),
    # The first of these two is simulation that was saved without its `pfcs`.
    _build_mod_layout("MOD at generator level", "gens", "gen_jet"),
    _build_mod_layout("MOD at generator level", "gens", "jet"),
    Layout(
        "JetNet",
        (_format_columns("particle_features/{}", relative_eta=0, phi=1, relative_pt=2, mask=3),),
        _format_columns("jet_features/{}", jet_pt=0, jet_eta=1, jet_mass=2),
        required_columns=("particle_features/3", "jet_features/3"),
        excluded_columns=("particle_features/4", "jet_features/4"),
        file_classes={"g": "gluon", "q": "quark", "t": "top", "w": "w", "z": "z"},
        unit="gev",
    ),
    Layout(
        "LHC Olympics",
        (_format_columns("{}:2100:3", pt=0, eta=1, phi=2),),
        {"label": "2100"},
        classes=_make_binary_decoder("background", "signal"),
        entry_type="events",
        unit="gev",
    ),
    Layout(
        "Aspen Open Jets",
        (_format_columns("PFCands/{}", px=0, py=1, pz=2, energy=3, charge=8, pid=9, puppi=10),),
        _format_columns("jet_kinematics/{}", jet_pt=0, jet_eta=1, jet_phi=2, jet_sdmass=3)
        | {"event": "event_info/2"},
        required_columns=("jet_kinematics/0",),
    ),
    Layout(
        "Top Tagging",
        (_format_columns("{}_*", px="PX", py="PY", pz="PZ", energy="E"),),
        {"label": "is_signal_new"},
        required_columns=("is_signal_new",),
        classes=_make_binary_decoder("qcd", "top"),
        infers_columns=True,
    ),
    Layout(
        "EnergyFlow quark/gluon",
        (_format_columns("X/{}", pt=0, rapidity=1, phi=2, pid=3),),
        {"label": "y"},
        required_columns=("y", "X/3"),
        classes=_make_binary_decoder("gluon", "quark"),
        infers_columns=True,
    ),
    _build_aod_layout(pt="pt_", eta="eta_", phi="phi_", mass="mass_", pid="pdgId_"),
    _build_aod_layout(**_AOD_POLAR_LEAVES, pid="m_state.pdgId_"),
    _build_nanoaod_layout("PFNano", "PFCands", "pFCandsIdx", puppi="puppiWeight"),
    replace(
        _build_nanoaod_layout("NanoAOD", "PFCand", "pfCandIdx"),
        partial_reason="PFCand holds only the PUPPI-weighted constituents of AK8 jets",
        is_puppi_weighted=True,
    ),
    Layout(
        "HepMC",
        (_format_columns("final.{}", "px", "py", "pz", "pid", energy="e"),),
        {"event": "event", "weight": "weight"},
        entry_type="events",
        unit="gev",
    ),
)
