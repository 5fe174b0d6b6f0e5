"""Finding copies of a jet by content.

A hash cannot match a copy in another float precision, and tokens match distinct small jets. So
each jet gets a signature of a few continuous values, and signatures match within a tolerance.
"""

from enum import IntEnum

import numpy as np

from jetray.jets import Jets
from jetray.ragged import Array, compute_offsets, concatenate_ranges, sort_rows, sum_rows
from jetray.seeds import hash_splitmix64

MAX_COMPARED_COUNT = 20  # of the hardest constituents, so that a truncated copy matches
HARDEST_COUNT = 8  # constituents whose pT is in the signature
# The columns of a signature. All but the direction are invariant under the order of the
# constituents, and under translations, rotations and reflections in the η-φ plane.
_COUNT_COLUMN = 0
_LEADING_LOG_PT_COLUMN = 1
_DIRECTION_COLUMNS = slice(-3, None)
SIGNATURE_SIZE = 1 + HARDEST_COUNT + 3 + 3 + 3

# Fewer constituents give fewer independent values, so chance matches need a tighter tolerance.
# The largest one admits float16 and decimal text.
MAX_TOLERANCE = 1e-3
_TOLERANCE_BY_COUNT = np.array([1e-5, 1e-5, 1e-4, 1e-4, 1e-4, 1e-4, MAX_TOLERANCE])
_MAX_COUNT_WITH_DIRECTION = 3  # jets of up to this size must also match in direction
_MIN_COUNT_OF_SAMPLED_JET = 8  # independent draws of fewer cells can be identical
_PARTITION_WIDTH = 0.008  # in the leading constituent's ln pT
_NEIGHBOUR_COUNT = 4  # bounds the query time for a jet that has many copies
_QUERY_CHUNK_SIZE = 2**16


class DuplicateStatus(IntEnum):
    """The result of `classify_duplicates` for one jet. Stages store the integer values."""

    KEPT = 0  # includes copies within the training split, which only weight the jet
    REPEATED = 1  # a further copy in one held-out split, which an interval would count twice
    ACROSS_SPLITS = 2  # a copy of a jet in an earlier split
    ACROSS_CLASSES = 3  # any copy of a jet that is in two classes, so that its class is unknown


def is_identifiable(jets: Jets) -> Array:
    """Return whether each jet has enough content to distinguish a copy from a chance match."""
    is_centred = (abs(jets.axis) < 1e-6).all(axis=0)
    # Centred jets whose order is final are sampled jets, with constituents on a grid.
    min_centred_count = _MIN_COUNT_OF_SAMPLED_JET if jets.ordered else 2
    return jets.counts >= np.where(is_centred, min_centred_count, 1)


def compute_signatures(jets: Jets) -> Array:
    """Return (jets, SIGNATURE_SIZE) float32 signatures of jets that are not empty."""
    momenta = jets.p4[:3].astype(np.float32)
    momenta = sort_rows(momenta, np.hypot(momenta[0], momenta[1]), jets.offsets)
    counts = np.minimum(jets.counts, MAX_COMPARED_COUNT)
    offsets = compute_offsets(counts)
    px, py, pz = momenta.take(concatenate_ranges(jets.offsets[:-1], counts), axis=1)
    pt = np.sqrt(px * px + py * py)
    eta = np.arcsinh(pz / pt)
    log_pt = np.log(pt)
    total_pt = sum_rows(pt, offsets)

    def compute_mean(values: Array) -> Array:
        return sum_rows(values, offsets) / counts

    def compute_weighted_mean(values: Array) -> Array:
        return sum_rows(pt * values, offsets) / total_pt

    def repeat_per_constituent(values: Array) -> Array:
        return values.astype(np.float32).repeat(counts)

    jet_px = repeat_per_constituent(sum_rows(px, offsets))
    jet_py = repeat_per_constituent(sum_rows(py, offsets))
    phi = np.arctan2(jet_px * py - jet_py * px, jet_px * px + jet_py * py)
    deta = eta - repeat_per_constituent(compute_weighted_mean(eta))
    dphi = phi - repeat_per_constituent(compute_weighted_mean(phi))
    squared_radius = deta * deta + dphi * dphi
    ranks = np.minimum(np.arange(HARDEST_COUNT)[:, None], counts - 1)  # (HARDEST_COUNT, jets)
    # With pT² weights, even a centred jet has a non-zero direction, which gives its orientation.
    total_squared_pt = sum_rows(pt * pt, offsets)
    columns = [
        counts,
        *log_pt[offsets[:-1] + ranks],
        np.log(total_pt),
        compute_mean(log_pt),
        compute_weighted_mean(log_pt),
        np.sqrt(compute_weighted_mean(squared_radius)),
        np.sqrt(compute_mean(squared_radius)),
        compute_mean(np.sqrt(squared_radius)),
        *(sum_rows(pt * value, offsets) / total_squared_pt for value in (px, py, pt * eta)),
    ]
    return np.stack(columns, axis=1, dtype=np.float32)


def assign_partitions(signatures: Array, partition_count: int) -> Array:
    """Return (3, jets) partition indices: each jet's, then two that may contain its copies."""
    shifts = np.array([[0], [-MAX_TOLERANCE], [MAX_TOLERANCE]])
    cells = np.floor((signatures[:, _LEADING_LOG_PT_COLUMN] + shifts) / _PARTITION_WIDTH)
    count_hashes = hash_splitmix64(signatures[:, _COUNT_COLUMN].astype(np.uint64))
    keys = count_hashes + cells.astype(np.int64).view(np.uint64)
    return (hash_splitmix64(keys) % np.uint64(partition_count)).astype(np.int64)


def find_clusters(signatures: Array) -> Array:
    """Return a cluster index for each signature. Copies of one jet have the same index."""
    from scipy.sparse import coo_array, csgraph  # slow to import
    from scipy.spatial import KDTree

    if not len(signatures):
        return np.empty(0, np.int64)
    counts = signatures[:, _COUNT_COLUMN].astype(np.int64)
    points = signatures / _TOLERANCE_BY_COUNT.astype(np.float32).take(counts, mode="clip")[:, None]
    points[:, _COUNT_COLUMN] = 100 * counts
    points[counts > _MAX_COUNT_WITH_DIRECTION, _DIRECTION_COLUMNS] = 0
    # A k-d tree cannot split identical points, so it is built from the unique ones.
    rows = points.view(np.dtype((np.void, points.itemsize * SIGNATURE_SIZE))).ravel()
    _, first_indices, inverse = np.unique(rows, return_index=True, return_inverse=True)
    tree = KDTree(points[first_indices], balanced_tree=False)
    edges = []
    for start in range(0, tree.n, _QUERY_CHUNK_SIZE):
        indices = tree.indices[start : start + _QUERY_CHUNK_SIZE]  # in the tree's memory order
        _, neighbours = tree.query(
            tree.data[indices], _NEIGHBOUR_COUNT, p=np.inf, distance_upper_bound=1
        )
        row, column = np.nonzero((neighbours < tree.n) & (neighbours != indices[:, None]))
        edges.append([indices[row], neighbours[row, column]])
    sources, targets = np.concatenate(edges, axis=1)
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(tree.n, tree.n))
    _, cluster_indices = csgraph.connected_components(graph, directed=False)
    return cluster_indices[inverse]


def classify_duplicates(signatures: Array, classes: Array, splits: Array) -> tuple[Array, Array]:
    """Return each jet's `DuplicateStatus`, and the index of a jet that it is a copy of.

    `classes` and `splits` are indices, and split 0 is the training split.
    """
    clusters = find_clusters(signatures)

    def find_cluster_minimum(keys: Array) -> Array:
        """Return, for each jet, the index of the jet in its cluster with the lowest key."""
        order = np.lexsort((keys, clusters))
        _, cluster_starts = np.unique(clusters[order], return_index=True)
        return order[cluster_starts][clusters]

    originals = find_cluster_minimum(splits)
    in_lowest_class = find_cluster_minimum(classes)
    in_highest_class = find_cluster_minimum(-classes)
    statuses = np.full(len(signatures), DuplicateStatus.KEPT)
    directions = signatures[:, _DIRECTION_COLUMNS]
    # The two jets of a leading-order dijet event are mirror images, and not repeats.
    is_parallel = (abs(directions - directions[originals]) <= MAX_TOLERANCE).all(axis=1)
    is_copy = originals != np.arange(len(signatures))
    statuses[is_copy & (splits > 0) & is_parallel] = DuplicateStatus.REPEATED
    statuses[splits != splits[originals]] = DuplicateStatus.ACROSS_SPLITS
    is_ambiguous = classes[in_lowest_class] != classes[in_highest_class]
    statuses[is_ambiguous] = DuplicateStatus.ACROSS_CLASSES
    in_other_class = np.where(
        classes == classes[in_lowest_class], in_highest_class, in_lowest_class
    )
    return statuses, np.where(is_ambiguous, in_other_class, originals)
