"""The data of the interactive map, which map.js draws."""

import base64
from collections.abc import Sequence
from typing import TypedDict

import matplotlib
import numpy as np

from jetray.jets import Jets
from jetray.ragged import Array
from jetray.report.canvas import Viewport
from jetray.report.explore.labels import format_label, shorten_paths
from jetray.report.explore.map import ColourScale, JetMap, compute_dot_sizes, normalise_positions

_MAX_PARTICLES = 400  # for each jet; those with the highest pT are kept
_COLOUR_STOP_COUNT = 33


class _ClassData(TypedDict):
    title: str
    colour: str


class _ColourScaleData(TypedDict):
    title: str
    values: list[float | None]
    limits: tuple[float, float]
    colours: list[str]  # evenly spaced between the limits


class _TextColumn(TypedDict):
    """A dictionary-encoded column: jet i has the value `texts[indices[i]]`."""

    title: str
    texts: list[str]
    indices: list[int]


class _ViewportData(TypedDict):
    maxY: float
    maxPhi: float
    isRound: bool


class InteractiveMapData(TypedDict):
    """The JSON that map.js reads. Lengths are in units of the map's width."""

    x: list[float]
    y: list[float]
    height: float
    dotSizes: list[float]
    medoids: list[int]
    classes: list[_ClassData]
    classIndices: list[int]
    colourScales: list[_ColourScaleData]
    textColumns: list[_TextColumn]
    viewport: _ViewportData
    particleCounts: list[int]
    particles: str  # base64, with three bytes for each particle


def build_interactive_map_data(
    jet_map: JetMap, colour_scales: Sequence[ColourScale]
) -> InteractiveMapData:
    """Return the page's data, including any columns `id`, `file`, `entry`, `event` and `weight`."""
    jets, viewport, palette = jet_map.jets, jet_map.viewport, jet_map.palette
    labels = jets.label.tolist()
    class_names = sorted(set(labels), key=palette.ranks.__getitem__)
    class_indices = {class_name: index for index, class_name in enumerate(class_names)}
    encoded_jets = [_encode_particles(jet, viewport) for jet in jets]
    positions, height = normalise_positions(jet_map.positions)
    x, y = positions.round(4).T.tolist()
    return {
        "x": x,
        "y": y,
        "height": height,
        "dotSizes": compute_dot_sizes(jet_map.weights).round(4).tolist(),
        "medoids": [int(index) for index in jet_map.medoid_indices],
        "classes": [
            {"title": format_label(class_name), "colour": palette.get_unique_colour(class_name)}
            for class_name in class_names
        ],
        "classIndices": [class_indices[label] for label in labels],
        "colourScales": [_serialise_colour_scale(scale) for scale in colour_scales],
        "textColumns": _build_text_columns(jets),
        "viewport": {
            "maxY": viewport.max_y,
            "maxPhi": viewport.max_phi,
            "isRound": viewport.is_round,
        },
        "particleCounts": [len(particles) for particles in encoded_jets],
        "particles": base64.b64encode(np.concatenate(encoded_jets).tobytes()).decode(),
    }


def _encode_particles(jet: Array, viewport: Viewport) -> Array:
    """Return (n, 3) bytes: y and φ within `viewport`, and the square root of the pT fraction."""
    positions, pt_fractions = viewport.project_particles(jet)
    table = np.column_stack([127 * (positions + 1), 255 * np.sqrt(pt_fractions)])
    return table[np.argsort(-pt_fractions)[:_MAX_PARTICLES]].round().astype(np.uint8)


def _serialise_colour_scale(scale: ColourScale) -> _ColourScaleData:
    stops = matplotlib.colormaps[scale.colour_map](np.linspace(0, 1, _COLOUR_STOP_COUNT))
    return {
        "title": scale.title,
        "values": [float(f"{x:.4g}") if np.isfinite(x) else None for x in scale.values],
        "limits": scale.limits,
        "colours": [matplotlib.colors.to_hex(stop) for stop in stops],
    }


def _build_text_columns(jets: Jets) -> list[_TextColumn]:
    """Return the identifiers and weights as text: JavaScript numbers cannot hold every int64."""
    columns = []
    for name in ("file", "entry", "event", "id", "weight"):
        if name not in jets.columns:
            continue
        values, indices = np.unique(jets.columns[name], return_inverse=True)
        texts = [f"{value:.4g}" if name == "weight" else str(value) for value in values]
        if name == "file":
            texts = shorten_paths(texts)
        is_unit_weight = name == "weight" and texts == ["1"]
        if any(texts) and not is_unit_weight:
            columns.append(_TextColumn(title=name, texts=texts, indices=indices.tolist()))
    return columns
