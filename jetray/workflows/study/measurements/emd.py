"""EMDs within and between source and synthetic test jets, both after the same binning."""

from collections.abc import Sequence
from enum import StrEnum
from functools import partial

import numpy as np

from jetray.config import StudyConfig
from jetray.density.tokenizer import Binning
from jetray.ragged import Array
from jetray.runtime.tasks import StageSpec, Task
from jetray.stats.plot_data import EmdDistribution
from jetray.stats.results import MeanEmds
from jetray.storage.arrays import pack_array
from jetray.storage.run_index import StageRole
from jetray.storage.stage import ArtifactRecord, Stage
from jetray.workflows.study import source_steps, steps
from jetray.workflows.study.cost_model import Cost, Workload
from jetray.workflows.study.graph import Measurement, Phase, ResultFragment, Step, StudyPlan
from jetray.workflows.study.kinematic_cuts import KinematicCuts
from jetray.workflows.study.shards import ShardSlice, count_jets, list_slice_artifacts

VERSION = 1
# For normalised jets at R = 1, the EMD is the mean angle through which pT is moved.
SCALES = np.geomspace(1e-3, 1, 49)
HISTOGRAM_EDGES = np.geomspace(1e-3, 1, 73)
_PAIR_SECONDS = 2.5e-5
_PAIR_BYTES = 6


class PairType(StrEnum):
    SOURCE = "source"
    SYNTHETIC = "synthetic"
    BETWEEN = "between"  # a source jet and a synthetic jet


def _build_stage(plan: StudyPlan) -> StageSpec:
    config = plan.config
    binning = source_steps.get_binning(plan)
    source_jets = source_steps.select_source_jets(plan, "test")
    synthetic_jets = steps.select_synthetic_jets(plan, "test")
    samples = {name: (source_jets[name], synthetic_jets[name]) for name in config.data.classes}
    jet_counts = {name: min(config.emd.jets, *map(count_jets, samples[name])) for name in samples}
    cuts = KinematicCuts(config.analysis.windows)
    settings = {
        "jets": list(jet_counts.items()),
        "binning": binning.to_json(),
        "windows": cuts.limits,
    }
    inputs = [artifact for pair in samples.values() for artifact in list_slice_artifacts(*pair)]
    stage = Stage.from_inputs(plan.run_directory, "emd", VERSION, settings, inputs)
    tasks = []
    for class_name, jet_count in jet_counts.items():
        for pair_type in PairType:
            pair_count = jet_count * (jet_count - 1) // 2
            if pair_type is PairType.BETWEEN:
                pair_count = jet_count**2
            run = partial(
                _write_matrix,
                stage,
                class_name,
                pair_type,
                binning,
                cuts,
                samples[class_name],
                jet_count,
            )
            tasks.append(Task(f"{class_name}-{pair_type}", pair_count, run))
    return StageSpec(stage, tasks, unit="pairs")


def _write_matrix(
    stage: Stage,
    class_name: str,
    pair_type: PairType,
    binning: Binning,
    cuts: KinematicCuts,
    source_and_synthetic: Sequence[Sequence[ShardSlice]],
    max_jet_count: int,
) -> list[ArtifactRecord]:
    from jetray.geometry.distances import emds
    from jetray.geometry.preprocessing import prepare

    samples = [
        cuts.load_first_jets(shards, binning, max_jet_count) for shards in source_and_synthetic
    ]
    jet_count = min(map(len, samples))
    source, synthetic = (prepare(binning.decode(tokens[:jet_count])) for tokens in samples)
    is_between = pair_type is PairType.BETWEEN
    rows = synthetic if pair_type is PairType.SYNTHETIC else source
    matrix = emds(rows, synthetic if is_between else None, norm=True, threads=1)
    stem = f"{class_name}/{pair_type}"
    metadata = {"jet_class": class_name, "pairs": pair_type.value}
    content = pack_array(matrix.astype(np.float32))
    summary = _summarise_matrix(matrix, is_between)
    return [
        stage.write_artifact(f"{stem}.npy", content, kind="matrix", **metadata),
        stage.write_json_artifact(f"{stem}.json", summary, kind="summary", **metadata),
    ]


def _summarise_matrix(matrix: Array, is_between: bool) -> EmdDistribution:
    from jetray.geometry.analysis.dimension import correlation_dimension

    distances = matrix.ravel() if is_between else matrix[~np.tri(len(matrix), dtype=bool)]
    counts, _ = np.histogram(distances.clip(*HISTOGRAM_EDGES[[0, -1]]), HISTOGRAM_EDGES)
    dimension = correlation_dimension(matrix, SCALES, is_between)
    return {
        "jets": len(matrix),
        "mean": float(distances.mean()),
        "edges": HISTOGRAM_EDGES.tolist(),
        "counts": counts.tolist(),
        "scales": dimension.scales.tolist(),
        "dimensions": dimension.dimensions.tolist(),
        "errors": dimension.errors.tolist(),
    }


def _estimate_cost(workload: Workload) -> Cost:
    test_jet_count = min(workload.source_jet_counts["test"], workload.synthetic_jet_counts["test"])
    jets_per_class = min(workload.config.emd.jets, test_jet_count / workload.class_count)
    pair_count = 2 * workload.class_count * jets_per_class**2
    return Cost(core_seconds=_PAIR_SECONDS * pair_count, stored_bytes=_PAIR_BYTES * pair_count)


def _collect_results(config: StudyConfig, stage: Stage) -> ResultFragment:
    summaries: dict[str, dict[str, EmdDistribution]] = {
        class_name: {} for class_name in config.data.classes
    }
    for pair_type in PairType:
        for name, summary in stage.read_json_by_class(kind="summary", pairs=pair_type).items():
            summaries[name][pair_type.value] = summary
    results = {
        class_name: MeanEmds(
            jets=by_pair_type[PairType.SOURCE]["jets"],
            mean_source=by_pair_type[PairType.SOURCE]["mean"],
            mean_synthetic=by_pair_type[PairType.SYNTHETIC]["mean"],
            mean_between=by_pair_type[PairType.BETWEEN]["mean"],
        )
        for class_name, by_pair_type in summaries.items()
    }
    return ResultFragment({"emd": results}, plot_data={"emd": summaries})


MEASUREMENT = Measurement(
    Step(
        "emd",
        "EMDs",
        Phase.EMD,
        _build_stage,
        dependencies=(steps.SYNTHETIC_TEST,),
        config_keys=("data.test_jets", "emd", "analysis"),
        estimate_cost=_estimate_cost,
        role=StageRole.EMD,
    ),
    _collect_results,
)
