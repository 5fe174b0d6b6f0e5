"""Running the stages of an exploration in order."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from jetray.config import ExploreConfig, load_explore_config
from jetray.console import get_logger
from jetray.data.files import BUNDLED_SAMPLE, Location, SourceFile, find_files
from jetray.data.options import DEFAULT_READ_OPTIONS
from jetray.data.read_statistics import describe_read_statistics
from jetray.errors import JetrayError
from jetray.report.explore import text
from jetray.report.explore.results import ExploreResults
from jetray.runtime.session import Session
from jetray.runtime.tasks import StageSpec
from jetray.storage.directory import Directory
from jetray.storage.run_index import EXPLORE_INDEX_FILE
from jetray.storage.stage import Stage
from jetray.workflows.explore.anomaly import AnomalyScores, build_scores_stage
from jetray.workflows.explore.distances import (
    build_bins_stage,
    build_matrix_stage,
    build_neighbours_stage,
    build_positions_stage,
)
from jetray.workflows.explore.ingest import (
    build_ingest_stage,
    load_read_statistics,
    summarise_pileup,
)
from jetray.workflows.explore.model_inputs import check_training_range, inherit_read_options
from jetray.workflows.explore.observables import (
    build_colours_stage,
    build_columns_stage,
    select_observables,
)
from jetray.workflows.explore.preprocessing import JetSpace
from jetray.workflows.explore.report import publish_exploration
from jetray.workflows.explore.results import FinishedExploration
from jetray.workflows.explore.shards import Shard, list_shards, load_jets
from jetray.workflows.explore.structure import run_structure_stage
from jetray.workflows.explore.study_scores import StudyTaggers, build_study_jets_stage, is_study
from jetray.workflows.explore.subsample import get_sample_summary, run_sample_stage
from jetray.workflows.job import ALL_CPUS, OutputSpec, open_job

if TYPE_CHECKING:
    from jetray.model import Model

logger = get_logger(__name__)

EXPLORE_OUTPUT = OutputSpec(
    "jetray explore",
    EXPLORE_INDEX_FILE,
    required_keys={"outputs": list},
    initial_record={"stages": [], "outputs": []},
)


def explore(
    files: Location | Sequence[Location],
    out: Location,
    config: str = "default",
    changes: Sequence[str] = (),
    run: Location | None = None,
) -> ExploreResults:
    """Run `jetray explore FILES --out DIR`: map the space of jets under the EMD.

    It computes medoids, a t-SNE map, anomaly scores and the correlation dimension (arXiv:1902.02346
    and arXiv:1908.08542). A repeated call reuses the stages that are in `out` already.

    Args:
        files: Files, directories, globs or URLs of jets, or the directory of one finished study.
        out: The output directory, local or a URI, for report.html, results.json and the tables.
        config: The name of a preset, or the path of a YAML file.
        changes: Config overrides as for `--set`, such as `["histogram.observable=tau21"]`.
        run: The directory of a finished study, whose networks score the jets on the map.

    Returns:
        The content of results.json.

    Raises:
        JetrayError: If the config or the files are invalid, fewer than two distinct jets have
            constituents and a positive weight, or `out` is neither empty nor an exploration's.

    >>> results = explore("jets.h5", "runs/jets", changes=["read.min_pt=500"])  # doctest: +SKIP
    >>> results["medoids"]["jets"][0]["entry"]  # doctest: +SKIP
    """
    sources = [files] if isinstance(files, str | os.PathLike) else files
    if not sources:
        raise JetrayError("No input files were given.")
    paths = [os.fspath(source) for source in sources]
    run_path = os.fspath(run) if run else None
    explore_config = load_explore_config(config, changes, paths, run=run_path)
    return run_exploration(explore_config, Directory(out), changes)


def run_exploration(
    config: ExploreConfig, output_directory: Directory, overrides: Sequence[str] = ()
) -> ExploreResults:
    """Run the stages that `output_directory` lacks. `overrides` are those applied to `config`."""
    taggers = model = None
    if config.data.run:
        from jetray.model import load_model  # imports torch

        taggers = StudyTaggers.from_run(Directory(config.data.run))
        model = load_model(config.data.run, "cpu")
    files = _find_source_files(config)
    if model and files:
        config = replace(config, read=inherit_read_options(model, files, config.read, overrides))

    source_taggers = None  # those whose scores are stored with the source's jets
    if files:
        ingest_spec = build_ingest_stage(output_directory, files, config.read)
    else:
        run_directory = Directory(config.data.files[0])
        ingest_spec = build_study_jets_stage(output_directory, run_directory)
        source_taggers = StudyTaggers.from_run(run_directory)

    resources = replace(ALL_CPUS, actors=config.resources.actors)
    with open_job(output_directory, EXPLORE_OUTPUT, resources, files) as job:
        exploration, intermediate_stages = _run_stages(
            job.session, config, ingest_spec, taggers, model
        )
        exploration = replace(exploration, taggers=taggers or source_taggers)
        return publish_exploration(job, exploration, intermediate_stages)


def _run_stages(
    session: Session,
    config: ExploreConfig,
    ingest_spec: StageSpec,
    taggers: StudyTaggers | None,
    model: Model | None,
) -> tuple[FinishedExploration, list[Stage]]:
    """Return the exploration, and the stages that only other stages read.

    `taggers` and `model` are those of `data.run`, if it is set.
    """
    directory = session.directory

    def run_stage(title: str, spec: StageSpec) -> Stage:
        return session.run_stages(title, spec)[0]

    ingest_stage = run_stage("Reading", ingest_spec)
    read_messages = describe_read_statistics(load_read_statistics(ingest_stage))
    if taggers:
        read_messages = [*read_messages, *taggers.describe_missing_scores()]
    pileup = summarise_pileup(ingest_stage, config.read)
    _log_sentences([*read_messages, *text.describe_pileup(pileup)])
    shards = list_shards(ingest_stage)
    _validate_weights(config, shards)
    space = JetSpace.from_config(config, [shard.metadata for shard in shards])
    if taggers and space.are_events:
        raise JetrayError("--run scores jets, but the sources contain whole events.")

    observables = select_observables(config, space, load_jets(shards[0].artifact))
    columns_stage = run_stage(
        "Preparing", build_columns_stage(directory, shards, space, observables[0])
    )
    sample_stage = run_sample_stage(directory, config, space, shards, columns_stage)
    sample = get_sample_summary(sample_stage)
    _log_sentences(text.describe_jet_counts(sample["census"]))
    _log_sentences([text.describe_space(space.to_record())])
    _log_sentences(text.describe_subsamples(sample["census"], sample["sizes"]))
    map_artifact, reference, *bin_artifacts = sample_stage.list_artifacts()
    if model:
        check_training_range(model, load_jets(map_artifact), config.read)

    colours_stage = run_stage(
        "Observables", build_colours_stage(directory, map_artifact, observables, taggers)
    )
    bins_stage = run_stage(
        "Medoids of each bin", build_bins_stage(directory, config, space, bin_artifacts)
    )
    matrix_stage = run_stage("Distances", build_matrix_stage(directory, space, reference))
    neighbours_stage = run_stage(
        "Neighbours", build_neighbours_stage(directory, config, space, map_artifact, matrix_stage)
    )
    structure_stage = run_structure_stage(
        directory, config, reference, matrix_stage, sample["sizes"]
    )
    # t-SNE occupies only one actor, so the others compute anomaly scores concurrently.
    positions_stage, scores_stage = session.run_stages(
        "t-SNE and anomaly scores",
        build_positions_stage(directory, config, neighbours_stage),
        build_scores_stage(directory, shards, space, config.anomaly.moments, structure_stage),
    )
    exploration = FinishedExploration(
        config=config,
        space=space,
        observables=observables,
        read_messages=read_messages,
        pileup=pileup,
        taggers=taggers,
        scores=AnomalyScores(shards, columns_stage, scores_stage, config.anomaly.moments),
        sample_stage=sample_stage,
        colours_stage=colours_stage,
        bins_stage=bins_stage,
        structure_stage=structure_stage,
        positions_stage=positions_stage,
    )
    return exploration, [ingest_stage, matrix_stage, neighbours_stage]


def _find_source_files(config: ExploreConfig) -> list[SourceFile]:
    """Return the files to read, or an empty list if the source is a finished study."""
    sources = config.data.files
    if len(sources) == 1 and is_study(sources[0]):
        if config.read != DEFAULT_READ_OPTIONS:
            raise JetrayError(f"{sources[0]} is a study, and --read does not apply to its jets.")
        logger.info(f"Source: the synthetic test jets of {sources[0]}")
        return []
    files = find_files(sources or BUNDLED_SAMPLE)
    logger.info(f"Source: {text.describe_sources(sources, len(files))}")
    return files


def _validate_weights(config: ExploreConfig, shards: Sequence[Shard]) -> None:
    """Raise if the total weight is zero, or only some sources have weights."""
    if not sum(shard.metadata["weight"] for shard in shards):
        sources = text.describe_sources(config.data.files)
        message = f"No jet in {sources} has constituents and a positive weight."
        if config.read != DEFAULT_READ_OPTIONS:
            message += " Check that the cuts in `read` suit these files."
        raise JetrayError(message)
    weighted_sources = [shard.source for shard in shards if shard.metadata["weighted"]]
    unweighted_sources = [shard.source for shard in shards if not shard.metadata["weighted"]]
    if weighted_sources and unweighted_sources:
        raise JetrayError(
            f"{weighted_sources[-1]} has weights and {unweighted_sources[-1]} has none, so they "
            "cannot be combined. Explore them separately, or add --read unweighted=true."
        )


def _log_sentences(sentences: Sequence[str]) -> None:
    for sentence in sentences:
        logger.info(f"  {sentence}")
