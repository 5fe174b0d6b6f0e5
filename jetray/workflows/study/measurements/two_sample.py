"""Two-sample tests of each class's synthetic jets against its held-out source jets."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from jetray.config import StudyConfig
from jetray.density.tokenizer import Binning
from jetray.jets import Jets
from jetray.ragged import Array
from jetray.runtime.tasks import StageSpec, Task
from jetray.seeds import derive_seed
from jetray.stats.checks import SIGNIFICANCE_LEVEL, apply_holm_correction
from jetray.stats.results import ClassTwoSampleTests, TwoSampleTest
from jetray.storage.arrays import load_array
from jetray.storage.run_index import StageRole
from jetray.storage.stage import ArtifactRecord, Stage
from jetray.workflows.study import source_steps, steps
from jetray.workflows.study.graph import Measurement, Phase, ResultFragment, Step, StudyPlan
from jetray.workflows.study.kinematic_cuts import KinematicCuts
from jetray.workflows.study.measurements.emd import MEASUREMENT as EMD_MEASUREMENT
from jetray.workflows.study.measurements.emd import PairType
from jetray.workflows.study.shards import ShardSlice, count_jets, list_slice_artifacts

VERSION = 2
MIN_JETS = 10
TESTS_PER_CLASS = 9


def _build_stage(plan: StudyPlan) -> StageSpec:
    config = plan.config
    emd_stage = plan.get_stage(EMD_MEASUREMENT.step)
    source_jets = source_steps.select_source_jets(plan, "test")
    synthetic_jets = steps.select_synthetic_jets(plan, "test")
    samples = {name: (source_jets[name], synthetic_jets[name]) for name in config.data.classes}
    jet_counts = {
        name: [min(config.controls.jets, count_jets(shard_slices)) for shard_slices in pair]
        for name, pair in samples.items()
    }
    settings = {
        "seed": config.seed,
        "jets": list(jet_counts.items()),
        "windows": config.analysis.windows,
    }
    inputs = [artifact for pair in samples.values() for artifact in list_slice_artifacts(*pair)]
    inputs += emd_stage.list_artifacts()
    stage = Stage.from_inputs(plan.run_directory, "two-sample", VERSION, settings, inputs)
    test_class = partial(_test_class, stage, config, source_steps.get_binning(plan), emd_stage)
    tasks = [
        Task(name, sum(jet_counts[name]), partial(test_class, name, pair))
        for name, pair in samples.items()
    ]
    return StageSpec(stage, tasks)


def _test_class(
    stage: Stage,
    config: StudyConfig,
    binning: Binning,
    emd_stage: Stage,
    class_name: str,
    source_and_synthetic: Sequence[Sequence[ShardSlice]],
) -> list[ArtifactRecord]:
    cuts = KinematicCuts(config.analysis.windows)
    max_jet_count = max(config.controls.jets, config.emd.jets)
    source, synthetic = (
        binning.decode(cuts.load_first_jets(shard_slices, binning, max_jet_count))
        for shard_slices in source_and_synthetic
    )
    emds = _load_pooled_matrix(emd_stage, class_name)
    emd_jet_count = len(emds) // 2
    pooled_pt = np.concatenate([source[:emd_jet_count].pt, synthetic[:emd_jet_count].pt])
    distances = add_pt_distance(emds, pooled_pt)
    source, synthetic = source[: config.controls.jets], synthetic[: config.controls.jets]
    tests = {}
    if min(len(source), len(synthetic)) >= MIN_JETS:
        # With this many, the smallest corrected p-value is half of the significance level.
        test_count = TESTS_PER_CLASS * len(config.data.classes)
        permutation_count = math.ceil(2 * test_count / SIGNIFICANCE_LEVEL)
        seed = derive_seed(config.seed, "two-sample", class_name)
        tests = run_all_tests(
            compute_features(source),
            compute_features(synthetic),
            distances,
            permutation_count,
            seed,
        )
    content = ClassTwoSampleTests(
        source_jets=len(source), synthetic_jets=len(synthetic), tests=tests
    )
    return [stage.write_json_artifact(f"{class_name}.json", content, jet_class=class_name)]


def _load_pooled_matrix(emd_stage: Stage, class_name: str) -> Array:
    """Return the EMDs among one class's source jets, followed by as many synthetic jets."""
    matrices = {
        artifact.metadata["pairs"]: load_array(artifact)
        for artifact in emd_stage.list_artifacts(kind="matrix", jet_class=class_name)
    }
    between = matrices[PairType.BETWEEN]
    return np.block(
        [[matrices[PairType.SOURCE], between], [between.T, matrices[PairType.SYNTHETIC]]]
    )


def compute_features(jets: Jets) -> dict[str, Array]:
    """Return the tested observables, and `shapes`, which only the classifier test uses."""
    from jetray.observables.features import compute_shape_features, compute_tested_observables

    return compute_tested_observables(jets) | {"shapes": compute_shape_features(jets)}


def add_pt_distance(emds: Array, pt: Array) -> Array:
    """Add the differences in ln pT, scaled to the same mean, since normalised EMDs ignore pT."""
    log_pt = np.log(pt).astype(emds.dtype)
    differences = abs(log_pt - log_pt[:, None])
    return emds + differences * ((emds.mean() or 1) / (differences.mean() or 1))


def run_all_tests(
    source: Mapping[str, Array],
    synthetic: Mapping[str, Array],
    distances: Array,
    permutation_count: int,
    seed: int,
) -> dict[str, TwoSampleTest]:
    """Return each test's result. `distances` are among some source jets, then as many synthetic."""
    from jetray.stats.two_sample import PermutationTest, run_classifier_test

    pooled = {
        key: np.concatenate([source[key], synthetic[key]]) for key in source if key != "shapes"
    }
    pooled_features = np.column_stack(list(pooled.values()))
    test = PermutationTest(len(source["pt"]), len(synthetic["pt"]), permutation_count, seed)
    results = {f"ks_{key}": test.run_kolmogorov_smirnov(values) for key, values in pooled.items()}
    results["sliced_wasserstein"] = test.run_sliced_wasserstein(pooled_features)
    results["classifier"] = run_classifier_test(
        np.column_stack(list(source.values())),
        np.column_stack(list(synthetic.values())),
        permutation_count,
        seed + 1,
    )
    results["kernel"] = test.run_kernel_likelihood_ratio(pooled_features)
    emd_jet_count = len(distances) // 2
    energy_test = PermutationTest(emd_jet_count, emd_jet_count, permutation_count, seed + 3)
    results["energy"] = energy_test.run_energy(distances)
    return {
        name: TwoSampleTest(effect=result.effect, expected=result.expected, p_value=result.p_value)
        for name, result in results.items()
    }


def _collect_results(config: StudyConfig, stage: Stage) -> ResultFragment:
    """Return the tests, with p-values that are corrected for all tests of all classes."""
    classes: dict[str, ClassTwoSampleTests] = stage.read_json_by_class()
    tests = [test for content in classes.values() for test in content["tests"].values()]
    corrected_p_values = apply_holm_correction([test["p_value"] for test in tests])
    for test, p_value in zip(tests, corrected_p_values, strict=True):
        test["corrected_p_value"] = p_value
    return ResultFragment({"controls": {"two_sample": classes}}, plot_data={})


MEASUREMENT = Measurement(
    Step(
        "two_sample",
        "Two-sample tests",
        Phase.TWO_SAMPLE,
        _build_stage,
        dependencies=(EMD_MEASUREMENT.step,),
        config_keys=("controls.jets",),
        role=StageRole.TWO_SAMPLE,
    ),
    _collect_results,
)
