"""The stages that compute EMDs within the subsamples, and the t-SNE embedding of the map."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from itertools import starmap

import numpy as np

from jetray.config import ExploreConfig
from jetray.geometry.analysis.medoids import k_medoids
from jetray.geometry.analysis.neighbours import NeighbourIndex, Neighbours
from jetray.geometry.analysis.tsne import count_tsne_neighbours, find_neighbours_in_matrix, run_tsne
from jetray.geometry.pairwise import EventPairs, iterate_tiles
from jetray.ragged import Array
from jetray.runtime.tasks import StageSpec, Task
from jetray.seeds import derive_seed
from jetray.storage.arrays import load_arrays, pack_arrays
from jetray.storage.directory import Directory
from jetray.storage.stage import Artifact, ArtifactRecord, Stage
from jetray.workflows.emd.tasks import Tile, choose_tile_size
from jetray.workflows.explore.preprocessing import JetSpace
from jetray.workflows.explore.shards import load_jets
from jetray.workflows.explore.slices import build_slice_tasks, load_concatenated_arrays

VERSION = 1
_MAX_SEARCH_TASKS = 40  # each task rebuilds the neighbour index


def build_matrix_stage(
    output_directory: Directory, space: JetSpace, reference: Artifact
) -> StageSpec:
    """Return the stage of the upper triangle of the reference's EMD matrix, in tiles."""
    stage = Stage.from_inputs(output_directory, "matrix", VERSION, asdict(space), [reference])
    jet_count = reference.metadata["jets"]
    shape = (jet_count, jet_count)
    tiles = starmap(Tile, iterate_tiles(shape, choose_tile_size(shape), upper_only=True))
    solve_tile = partial(_solve_tile, stage, space, reference)
    tasks = [
        Task(tile.name, tile.count_pairs(is_symmetric=True), partial(solve_tile, tile))
        for tile in tiles
    ]
    return StageSpec(stage, tasks, {"jets": jet_count}, "pairs")


def _solve_tile(
    stage: Stage, space: JetSpace, reference: Artifact, tile: Tile
) -> list[ArtifactRecord]:
    jets = load_jets(reference)
    row_jets = space.pack_jets(jets[tile.rows])
    column_jets = None if tile.is_diagonal else space.pack_jets(jets[tile.columns])
    distances = space.scale * EventPairs(row_jets, column_jets).compute_matrix(threads=1)
    content = pack_arrays(distances=distances.astype(np.float32))
    bounds = [[side.start, side.stop] for side in tile]
    return [stage.write_artifact(f"{tile.name}.npz", content, place=bounds)]


def load_matrix(matrix_stage: Stage) -> Array:
    """Return the full symmetric matrix, in GeV."""
    jet_count = matrix_stage.summary["jets"]
    matrix = np.empty((jet_count, jet_count), np.float32)
    for artifact in matrix_stage.list_artifacts():
        rows, columns = starmap(slice, artifact.metadata["place"])
        distances = load_arrays(artifact)["distances"]
        matrix[rows, columns] = distances
        matrix[columns, rows] = distances.T
    return matrix


def build_neighbours_stage(
    output_directory: Directory,
    config: ExploreConfig,
    space: JetSpace,
    map_artifact: Artifact,
    matrix_stage: Stage,
) -> StageSpec:
    """Return the stage of the exact nearest neighbours of each jet on the map.

    They are read from `matrix_stage` if the reference contains all the map's jets.
    """
    jet_count = map_artifact.metadata["jets"]
    neighbour_count = count_tsne_neighbours(jet_count, config.map.perplexity)
    is_in_matrix = matrix_stage.summary["jets"] == jet_count
    settings = [asdict(space), neighbour_count, is_in_matrix]
    stage = Stage.from_inputs(output_directory, "neighbours", VERSION, settings, [map_artifact])
    if is_in_matrix:
        extract_neighbours = partial(_extract_neighbours, stage, matrix_stage, neighbour_count)
        return StageSpec(stage, [Task("all", jet_count, extract_neighbours)])
    search_neighbours = partial(_search_neighbours, stage, space, map_artifact, neighbour_count)
    jets_per_task = -(-jet_count // _MAX_SEARCH_TASKS)
    return StageSpec(stage, build_slice_tasks(search_neighbours, jet_count, jets_per_task))


def _extract_neighbours(
    stage: Stage, matrix_stage: Stage, neighbour_count: int
) -> list[ArtifactRecord]:
    neighbours = find_neighbours_in_matrix(load_matrix(matrix_stage), neighbour_count)
    return [stage.write_artifact("all.npz", pack_arrays(**neighbours._asdict()))]


def _search_neighbours(
    stage: Stage,
    space: JetSpace,
    map_artifact: Artifact,
    neighbour_count: int,
    rows: slice,
) -> list[ArtifactRecord]:
    events = space.pack_jets(load_jets(map_artifact))
    indices, distances = NeighbourIndex(events).find_neighbours(
        events[rows], neighbour_count, 1, rows.start
    )
    content = pack_arrays(indices=indices, distances=space.scale * distances)
    return [stage.write_artifact(f"{rows.start}.npz", content)]


def build_positions_stage(
    output_directory: Directory, config: ExploreConfig, neighbours_stage: Stage
) -> StageSpec:
    """Return the stage of the t-SNE positions of the jets on the map."""
    perplexity = config.map.perplexity
    seed = derive_seed(config.seed, "map")
    inputs = neighbours_stage.list_artifacts()
    stage = Stage.from_inputs(output_directory, "positions", VERSION, (perplexity, seed), inputs)
    task = Task("map", 1, partial(_embed_jets, stage, neighbours_stage, perplexity, seed))
    return StageSpec(stage, [task], unit="tasks")


def _embed_jets(
    stage: Stage, neighbours_stage: Stage, perplexity: float, seed: int
) -> list[ArtifactRecord]:
    neighbours = Neighbours(**load_concatenated_arrays(neighbours_stage))
    positions = run_tsne(neighbours, perplexity, seed)
    return [stage.write_artifact("positions.npz", pack_arrays(positions=positions))]


def build_bins_stage(
    output_directory: Directory,
    config: ExploreConfig,
    space: JetSpace,
    bin_artifacts: Sequence[Artifact],
) -> StageSpec:
    """Return the stage of each histogram bin's medoids. Its artifacts are named like its inputs."""
    medoid_count = config.histogram.medoids
    seed = derive_seed(config.seed, "bins")
    settings = [asdict(space), (medoid_count, seed), [artifact.name for artifact in bin_artifacts]]
    stage = Stage.from_inputs(output_directory, "bins", VERSION, settings, bin_artifacts)
    find_medoids = partial(_find_bin_medoids, stage, space, medoid_count, seed)
    tasks = [
        Task(artifact.name, artifact.metadata["jets"], partial(find_medoids, artifact))
        for artifact in bin_artifacts
    ]
    return StageSpec(stage, tasks)


def _find_bin_medoids(
    stage: Stage,
    space: JetSpace,
    medoid_count: int,
    seed: int,
    bin_artifact: Artifact,
) -> list[ArtifactRecord]:
    jets = load_jets(bin_artifact)
    matrix = EventPairs(space.pack_jets(jets)).compute_matrix(threads=1)
    medoids = k_medoids(matrix, medoid_count, jets.stands_for, seed)
    content = pack_arrays(indices=medoids.indices, shares=medoids.shares)
    return [stage.write_artifact(bin_artifact.name, content)]
