"""The types of the keyword arguments of `read` and `to_jets`. `ReadOptions` documents them."""

from typing import TypedDict

from numpy.typing import ArrayLike


class _CommonKeywords(TypedDict, total=False):
    jets: str
    radius: float | None
    min_pt: float | None
    max_pt: float | None
    max_eta: float | None
    min_quality: int | None
    particle_min_pt: float | None
    particle_max_eta: float | None
    charged_only: bool
    keep_neutrinos: bool
    remove_pileup: bool
    corrected: bool
    unit: str
    tree: str | None
    px: str | None
    py: str | None
    pz: str | None
    energy: str | None
    pt: str | None
    eta: str | None
    rapidity: str | None
    phi: str | None
    mass: str | None
    pid: str | None
    charge: str | None
    status: str | None
    event: str | None
    jet: str | None
    unweighted: bool
    unmasked: bool
    all_statuses: bool


class ReadKeywords(_CommonKeywords, total=False):
    mask: str | None
    label: str | None
    weight: str | None


class ArrayKeywords(_CommonKeywords, total=False):
    """`mask`, `label` and `weight` may be the values themselves, as well as column names."""

    mask: ArrayLike | None
    label: ArrayLike | None
    weight: ArrayLike | None
