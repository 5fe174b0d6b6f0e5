"""The parameters that define an Energy Mover's Distance."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from jetray.errors import JetrayError, suggest_name
from jetray.geometry.validation import validate_choice, validate_positive

# The spaces of particle coordinates. In PERIODIC, the second coordinate is an angle. On the SPHERE,
# the three coordinates form a unit vector.
FLAT, PERIODIC, SPHERE = 0, 1, 2
_NON_METRIC_OPTIONS = "centre", "n_jobs", "verbose"  # of `DistanceOptions`, for suggestions

# Kernel arguments are plain tuples, which Numba dispatches on faster than named ones.
type CostParameters = tuple[int, float, float]  # space, R, β
type PackingOptions = tuple[int, int, float, bool]  # space, coordinate count, mask radius, norm


@dataclass(frozen=True)
class Metric:
    """EMD = min Σ f_ij (θ_ij / R)^β + |ΣE − ΣE′|. The field names are EnergyFlow's."""

    R: float = 1.0
    beta: float = 1.0
    norm: bool = False  # divide each event by its total first
    measure: str = "euclidean"  # in (y, φ); or "spherical": the opening angle
    coords: str = "hadronic"  # (pT, y, φ); or, on the sphere, "cartesian": (E, px, py, pz)
    periodic_phi: bool = True
    gdim: int = 2  # the number of coordinate columns after the weight
    mask: bool = False  # ignore particles beyond R from the origin

    def __post_init__(self) -> None:
        validate_positive("R", self.R)
        validate_positive("beta", self.beta)
        validate_choice("measure", self.measure, ("euclidean", "spherical"))
        validate_choice("coords", self.coords, ("hadronic", "cartesian"))
        for name in ("norm", "periodic_phi", "mask"):
            value = getattr(self, name)
            if np.ndim(value) or value not in (True, False):
                raise JetrayError(f"{name} must be True or False, not {value!r:.80}.")
        if self.gdim not in (1, 2, 3):
            raise JetrayError(f"gdim must be 1, 2 or 3, not {self.gdim!r}. For more, pass dists.")
        if self.measure == "spherical" and (self.mask or self.gdim != 2):
            raise JetrayError("mask and gdim do not apply to measure='spherical'.")
        if self.measure != "spherical" and self.coords == "cartesian":
            raise JetrayError("coords='cartesian' needs measure='spherical'.")

    @classmethod
    def from_options(
        cls, R: float = 1.0, beta: float = 1.0, norm: bool = False, **options: Any
    ) -> "Metric":
        """Return the metric, or raise with a suggestion if an option is unknown."""
        field_names = [field.name for field in fields(cls)]
        for name in options.keys() - field_names:
            suggestion = suggest_name(name, [*field_names, *_NON_METRIC_OPTIONS])
            raise JetrayError(f"The EMD has no option '{name}'. {suggestion}")
        return cls(R, beta, norm, **options)

    @property
    def space(self) -> int:
        if self.measure == "spherical":
            return SPHERE
        return PERIODIC if self.periodic_phi and self.gdim > 1 else FLAT

    @cached_property
    def coordinate_count(self) -> int:
        """The number of input columns that follow the weight."""
        return 3 if self.coords == "cartesian" else int(self.gdim)

    @cached_property
    def cost_parameters(self) -> CostParameters:
        return self.space, float(self.R), float(self.beta)

    @cached_property
    def packing_options(self) -> PackingOptions:
        mask_radius = float(self.R) if self.mask else math.inf
        return self.space, self.coordinate_count, mask_radius, bool(self.norm)
