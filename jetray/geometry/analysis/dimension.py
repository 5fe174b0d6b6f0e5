"""The correlation dimension of a set of jets (arXiv:1902.02346)."""

from typing import Any, NamedTuple, Unpack

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.analysis.subsampling import normalise_weights, resolve_other_weights
from jetray.geometry.distances import resolve_distances
from jetray.geometry.inputs import convert_to_float_array
from jetray.geometry.options import MatrixKeywords
from jetray.geometry.solver.simd import compile_kernel
from jetray.geometry.validation import validate_choice
from jetray.jets import Jets
from jetray.ragged import Array

_MIN_PAIR_COUNT = 10  # a scale with fewer pairs below it gets no dimension
_TILE_SIZE = 64  # columns
_DEFAULT_CHUNK_SIZE = 64  # rows
_IGNORED_BIT_COUNT = 44  # the low bits of a float64; the others give 256 cells for each octave

_COLOUR_FACTORS = {"quark": 4 / 3, "gluon": 3}
_Z_MASS = 91.1876  # GeV
_ALPHA_S_AT_Z = 0.118
_FLAVOUR_COUNT = 5
_MIN_PERTURBATIVE_SCALE = 1.0  # GeV


class Dimension(NamedTuple):
    scales: Array  # the geometric centres of the intervals that have enough pairs
    dimensions: Array
    errors: Array  # one standard deviation


def correlation_dimension(
    distances: Any,
    scales: Any,
    between: bool = False,
    weights: Any = None,
    other_weights: Any = None,
    **metric: Unpack[MatrixKeywords],
) -> Dimension:
    """Return the correlation dimension between each two adjacent scales (arXiv:1902.02346).

        dim(Q) = d ln Σ w_i w_j Θ(EMD_ij < Q) / d ln Q

    Pairs with a common jet are not independent, so the errors come from a jackknife over jets.

    Args:
        distances: `Jets`, or a symmetric matrix from `emds` or `open_matrix`, which is read in
            chunks of rows.
        scales: At least two increasing positive values of Q.
        between: Treat the matrix's rows and columns as two different sets.
        weights: By default the column `weight` of `Jets`; False gives equal weights. With a matrix,
            pass an array or the `Jets` here.
        other_weights: With `between`, the weights of the columns.
        **metric: With `Jets`, the options of `emds`.

    Returns:
        The `scales`, `dimensions` and `errors` of the intervals that have enough pairs.

    Raises:
        JetrayError: If `distances`, `scales`, a weight or an option is invalid.

    Example:
        >>> line = np.linspace(0, 1, 1000)
        >>> result = correlation_dimension(abs(line - line[:, None]), [0.02, 0.04])
        >>> result.dimensions.round(1).tolist()
        [1.0]
    """
    scales = convert_to_float_array(scales, "scales")
    is_valid = scales.ndim == 1 and len(scales) >= 2 and np.isfinite(scales).all()
    if not is_valid or not (np.diff(scales, prepend=0) > 0).all():
        raise JetrayError("scales must be at least two increasing, positive, finite numbers.")
    if isinstance(distances, Jets) and (between or "others" in metric):
        raise JetrayError("For two sets, pass the matrix emds(jets, others) with between=True.")
    matrix = resolve_distances(distances, metric)
    shape: tuple[int, ...] = getattr(matrix, "shape", ())
    if len(shape) != 2 or (shape[0] != shape[1] and not between):
        raise JetrayError(f"Expected a square matrix, or between=True, not the shape {shape}.")
    if other_weights is not None and not between:
        raise JetrayError("other_weights needs between=True.")
    row_weights = column_weights = normalise_weights(weights, shape[0], source=distances)
    if between:
        other_weights = resolve_other_weights(weights, other_weights, shape[1], None)
        column_weights = normalise_weights(other_weights, shape[1], "other_weights")

    pair_counts, row_sums, column_sums = _sum_pairs_below_scales(
        matrix, scales, between, row_weights, column_weights
    )
    jet_sums = [row_sums[row_weights > 0]]  # (jets, scales) for each set
    if between:
        jet_sums.append(column_sums[column_weights > 0])
        totals = row_sums.sum(0)
    else:
        totals = row_sums.sum(0) / 2  # each pair is in two rows
    return _estimate_dimension(scales, pair_counts, totals, jet_sums)


def _estimate_dimension(
    scales: Array, pair_counts: Array, totals: Array, jet_sums: list[Array]
) -> Dimension:
    """Return the slopes of ln `totals` in ln `scales`, with jackknife errors.

    `jet_sums` has each jet's contribution to `totals`, as one (jets, scales) array for each set.
    """
    max_jet_sums = np.max([sums.max(0, initial=0) for sums in jet_sums], axis=0)
    # Omitting any one jet must leave a total that is more than rounding.
    is_usable = (pair_counts >= _MIN_PAIR_COUNT) & (totals > max_jet_sums * (1 + 1e-9))
    is_usable = np.logical_and.accumulate(is_usable[::-1])[::-1]
    scales, totals = scales[is_usable], totals[is_usable]
    log_steps = np.diff(np.log(scales))
    replicates = [np.diff(np.log(totals - sums[:, is_usable])) / log_steps for sums in jet_sums]
    variance = sum((len(x) - 1) * x.var(0) for x in replicates) if len(log_steps) else np.empty(0)
    centres = np.sqrt(scales[1:] * scales[:-1])
    return Dimension(centres, np.diff(np.log(totals)) / log_steps, np.sqrt(variance))


def leading_log_dimension(scales: Any, parton: str, pt: float, R: float) -> Array:
    """Return the leading-logarithmic correlation dimension of quark or gluon jets.

        dim(Q) = −(8 α_s C / π) ln(Q / (pT / 2))

    This is the form in Metodiev's talk "Metric Methods with Open Collider Data" (NeurIPS 2019).
    α_s runs at one loop with five flavours, from 0.118 at the Z mass. It is evaluated at μ = Q R,
    the transverse momentum of an emission that moves a jet by Q.

    Args:
        scales: The values of Q, in GeV.
        parton: "quark", for C = 4/3, or "gluon", for C = 3.
        pt: The jets' transverse momentum, in GeV.
        R: The jets' radius.

    Returns:
        An array with the shape of `scales`. It is NaN where μ is below 1 GeV, or Q above pT / 2.

    Raises:
        JetrayError: If `parton` is unknown, or `pt` or `R` is not positive.

    Example:
        >>> leading_log_dimension([20, 200], "gluon", pt=400, R=0.5).round(1).tolist()
        [3.0, 0.0]
    """
    validate_choice("parton", parton, _COLOUR_FACTORS)
    if not (0 < pt < np.inf and 0 < R < np.inf):
        raise JetrayError(f"pt and R must be positive numbers, not {pt!r} and {R!r}.")
    scales = convert_to_float_array(scales, "scales")
    scales = np.where((scales * R >= _MIN_PERTURBATIVE_SCALE) & (scales <= pt / 2), scales, np.nan)
    running = (33 - 2 * _FLAVOUR_COUNT) / (6 * np.pi) * np.log(scales * R / _Z_MASS)
    coupling = 1 / (1 / _ALPHA_S_AT_Z + running)
    return 8 * coupling * _COLOUR_FACTORS[parton] / np.pi * np.log(pt / 2 / scales)


def compute_leading_log_curves(pt: float, R: float) -> dict[str, list[float]]:
    """Return the "scales" at which `leading_log_dimension` is defined, and each parton's values.

    The result is empty if there are no such scales.
    """
    scales = np.geomspace(1.001 * _MIN_PERTURBATIVE_SCALE / R, pt / 2, 60)
    if scales[0] >= scales[-1]:
        return {}
    curves = {"scales": scales.tolist()}
    for parton in _COLOUR_FACTORS:
        curves[parton] = leading_log_dimension(scales, parton, pt, R).tolist()
    return curves


def _sum_pairs_below_scales(
    matrix: Any, scales: Array, between: bool, row_weights: Array, column_weights: Array
) -> tuple[Array, Array, Array]:
    """Return the number of pairs below each scale, and their weight by row and by column."""
    row_count, column_count = matrix.shape
    bin_count = len(scales) + 1
    pair_counts = np.zeros(bin_count, np.int64)
    row_sums = np.zeros((row_count, bin_count))
    column_sums = np.zeros((column_count if between else 0, bin_count))
    # A table maps the leading bits of a distance to the bin at which a linear search starts.
    min_cell, max_cell = scales[[0, -1]].view(np.int64) >> _IGNORED_BIT_COUNT
    cell_starts = (np.arange(min_cell, max_cell + 1) << _IGNORED_BIT_COUNT).view(float)
    lookup = np.append(scales, np.nan), scales.searchsorted(cell_starts, "left"), min_cell
    chunk_size = getattr(matrix, "chunks", [_DEFAULT_CHUNK_SIZE])[0]
    for start in range(0, row_count, chunk_size):
        block = np.ascontiguousarray(matrix[start : start + chunk_size], np.float64)
        if not block.min(initial=0) >= 0:
            raise JetrayError("distances contains a NaN or a negative number.")
        _accumulate_pairs(
            block,
            block.view(np.int64),
            start,
            lookup,
            row_weights,
            column_weights,
            pair_counts,
            row_sums,
            column_sums,
        )
    return pair_counts.cumsum()[:-1], row_sums.cumsum(1)[:, :-1], column_sums.cumsum(1)[:, :-1]


@compile_kernel
def _accumulate_pairs(
    block: Array,
    block_bits: Array,
    start: int,
    lookup: tuple[Array, Array, int],
    row_weights: Array,
    column_weights: Array,
    pair_counts: Array,
    row_sums: Array,
    column_sums: Array,
) -> None:
    """Add the rows `block`, from row `start`, to the bins of `pair_counts` and of both sums.

    If `column_sums` is empty, the matrix is symmetric, and only its upper triangle is read.
    """
    scales, first_bins, min_cell = lookup
    between = len(column_sums) > 0
    other_sums = column_sums if between else row_sums
    column_count = len(column_weights)
    for tile_start in range(0, column_count, _TILE_SIZE):  # keeps `other_sums` in the cache
        for row in range(len(block)):
            i = start + row
            distances, bits = block[row], block_bits[row]
            sums = row_sums[i]
            first_column = tile_start if between else max(tile_start, i + 1)
            for j in range(first_column, min(tile_start + _TILE_SIZE, column_count)):
                cell = min(max((bits[j] >> _IGNORED_BIT_COUNT) - min_cell, 0), len(first_bins) - 1)
                # Unsigned indices need no check for negative values. The first step of the search
                # and the count are branch-free.
                bin_index = np.uint64(first_bins[np.uint64(cell)])
                bin_index += np.uint64(distances[j] >= scales[bin_index])
                while distances[j] >= scales[bin_index]:
                    bin_index += np.uint64(1)
                weight = row_weights[i] * column_weights[j]
                pair_counts[bin_index] += weight > 0
                sums[bin_index] += weight
                other_sums[j, bin_index] += weight
