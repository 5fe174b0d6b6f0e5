"""The stage that computes medoids, landmarks and dimensions from the reference's EMD matrix."""

import math
from collections.abc import Sequence
from typing import TypedDict, cast

import numpy as np

from jetray.config import ExploreConfig
from jetray.console import get_logger
from jetray.errors import JetrayError
from jetray.geometry.analysis.dimension import correlation_dimension
from jetray.geometry.analysis.landmarks import compute_landmark_moments, select_landmarks
from jetray.geometry.analysis.medoids import k_medoids
from jetray.jets import Jets
from jetray.ragged import Array
from jetray.report.explore.results import DimensionCurve, DimensionCurves, SampleSizes
from jetray.seeds import derive_seed
from jetray.storage.arrays import pack_arrays
from jetray.storage.directory import Directory
from jetray.storage.stage import Artifact, Stage
from jetray.workflows.explore.distances import load_matrix
from jetray.workflows.explore.shards import add_columns, encode_jets, load_jets

logger = get_logger(__name__)

VERSION = 2
_SCALES_PER_DECADE = 10
_DECADE_COUNT = 4
_MIN_JETS_FOR_CLASS_DIMENSION = 20
_ROW_CHUNK_SIZE = 256
_MIN_DISTINCT_DISTANCE = 1e-6  # GeV
_MAX_DEFAULT_MEDOIDS = 25
_MIN_JETS_PER_MEDOID = 4


class MedoidSummary(TypedDict):
    indices: list[int]  # in the reference, whose jets are the first of the map's
    shares: list[float]  # the fraction of the weight that is nearest to each medoid


class StructureSummary(TypedDict):
    """The summary in the manifest of the structure stage."""

    medoids: MedoidSummary
    cost: float  # the weighted mean EMD to the nearest medoid, in GeV
    landmarks: int
    landmark_error: float  # as in `SampleResults`
    dimension: DimensionCurves


def get_structure_summary(structure_stage: Stage) -> StructureSummary:
    return cast(StructureSummary, structure_stage.summary)


def choose_medoid_count(map_jet_count: int, reference_jet_count: int) -> int:
    """Return the default of `map.medoids`, low enough that their thumbnails leave the map visible.

    >>> [choose_medoid_count(count, count) for count in (2, 30, 100, 1000, 5000)]
    [1, 3, 5, 16, 25]
    """
    medoid_count = min(
        round(0.5 * math.sqrt(map_jet_count)),
        reference_jet_count // _MIN_JETS_PER_MEDOID,
        _MAX_DEFAULT_MEDOIDS,
    )
    return max(1, medoid_count)


def run_structure_stage(
    output_directory: Directory,
    config: ExploreConfig,
    reference: Artifact,
    matrix_stage: Stage,
    sizes: SampleSizes,
) -> Stage:
    """Compute the stage on the driver unless it is finished, and return it."""
    orders = config.anomaly.moments
    medoid_count = config.map.medoids or choose_medoid_count(sizes["map"], sizes["reference"])
    settings = [config.seed, orders, medoid_count, sizes["landmarks"]]
    inputs = [reference, *matrix_stage.list_artifacts()]
    stage = Stage.from_inputs(output_directory, "structure", VERSION, settings, inputs)
    if stage.is_finished:
        return stage

    jets = load_jets(reference)
    matrix = load_matrix(matrix_stage)
    if matrix.max() < _MIN_DISTINCT_DISTANCE:
        raise JetrayError(
            f"The {len(jets):,} reference jets, such as those of {jets.file[0]}, are all identical "
            "after preprocessing. An exploration needs at least two distinct jets."
        )
    weights = jets.stands_for
    medoids = k_medoids(matrix, medoid_count, weights, derive_seed(config.seed, "medoids"))
    landmark_indices, landmark_weights = select_landmarks(
        matrix, sizes["landmarks"], weights, derive_seed(config.seed, "marks")
    )
    scores = _compute_moments(matrix, landmark_indices, landmark_weights, orders)
    exact_means = _compute_moments(matrix, np.arange(len(jets)), weights, [1])[0]
    denominators = np.where(exact_means > 0, exact_means, 1)
    relative_errors = (scores[orders.index(1)] - exact_means) / denominators

    summary = StructureSummary(
        medoids={"indices": medoids.indices.tolist(), "shares": medoids.shares.tolist()},
        cost=medoids.cost,
        landmarks=len(landmark_indices),
        landmark_error=float(np.sqrt(np.average(relative_errors**2, weights=weights))),
        dimension=_compute_dimension_curves(matrix, jets),
    )
    landmarks = add_columns(jets[landmark_indices], stands_for=landmark_weights)
    records = [
        stage.write_artifact("landmarks.npz", encode_jets(landmarks)),
        stage.write_artifact("scores.npz", pack_arrays(rows=jets.row, scores=scores)),
    ]
    stage.write_manifest(records, **summary)
    logger.info(f"✓ Medoids and dimension: {len(jets):,} jets")
    return stage


def _compute_moments(
    matrix: Array, columns: Array, column_weights: Array, orders: Sequence[float]
) -> Array:
    """Return the (orders, jets) moments of each jet's distances to the other jets in `columns`."""
    chunks = []
    for start in range(0, len(matrix), _ROW_CHUNK_SIZE):
        rows = np.arange(start, min(start + _ROW_CHUNK_SIZE, len(matrix)))
        is_same_jet = rows[:, None] == columns
        distances = matrix[rows][:, columns]
        chunks.append(compute_landmark_moments(distances, column_weights, is_same_jet, orders))
    return np.hstack(chunks)


def _compute_dimension_curves(matrix: Array, jets: Jets) -> DimensionCurves:
    """Return the curve of all `jets` and, if they have several classes, of each large class."""
    scales = _choose_scales(matrix)
    class_names = np.unique(jets.label).tolist()
    class_curves = {}
    for class_name in class_names:
        indices = np.flatnonzero(jets.label == class_name)
        if len(class_names) > 1 and len(indices) >= _MIN_JETS_FOR_CLASS_DIMENSION:
            class_curves[class_name] = _compute_dimension_curve(
                matrix[np.ix_(indices, indices)], scales, jets.stands_for[indices]
            )
    overall_curve = _compute_dimension_curve(matrix, scales, jets.stands_for)
    return {"all": overall_curve, "classes": class_curves}


def _choose_scales(matrix: Array) -> Array:
    """Return log-spaced scales that end just above the largest distance in `matrix`."""
    last_step = np.log10(float(matrix.max())) * _SCALES_PER_DECADE // 1 + 1
    steps = np.arange(last_step - _DECADE_COUNT * _SCALES_PER_DECADE, last_step + 1)
    return 10 ** (steps / _SCALES_PER_DECADE)


def _compute_dimension_curve(matrix: Array, scales: Array, weights: Array) -> DimensionCurve:
    curve = correlation_dimension(matrix, scales, weights=weights)
    # Below the distance of the closest distinct jets, only duplicates count, and the slope is 0.
    start = np.argmax(curve.dimensions > 0) if curve.dimensions.any() else len(curve.scales)
    return DimensionCurve(
        jets=len(matrix),
        scales=curve.scales[start:].tolist(),
        dimensions=curve.dimensions[start:].tolist(),
        errors=curve.errors[start:].tolist(),
    )
