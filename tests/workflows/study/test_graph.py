"""The step graph: its order, its config keys and its extension. No test here starts Ray."""

import sys

import fsspec.config
import pytest

from jetray.config import load_study_config
from jetray.config.keys import KEYS, flatten_config
from jetray.runtime.session import Session
from jetray.storage.directory import Directory
from jetray.storage.run_index import StageRole, load_study_stages
from jetray.workflows.dry_run import preview_study
from jetray.workflows.study import measurements
from jetray.workflows.study.graph import Phase, Step, StudyPlan, list_config_keys, resolve_steps
from jetray.workflows.study.matched_steps import MATCHED_LOGITS
from jetray.workflows.study.results import gather_results
from jetray.workflows.study.run import list_study_steps
from jetray.workflows.study.source_steps import TOKENS, split_source_steps
from jetray.workflows.study.sources import find_source_files
from jetray.workflows.sweep.measures import MEASURES
from tests.compatibility.archive import FIXTURE_DIRECTORY, build_fsspec_config, extract_archive
from tests.workflows.in_process import run_stages_in_process, train_networks_in_process

MEASURE_STEPS = [measure.step for measure in MEASURES.values()]
# Every step lists the keys of `TOKENS`. test_pretrained.py tests `density.init_from`.
NON_SOURCE_KEYS = sorted(set(KEYS) - {*list_config_keys([TOKENS]), "density.init_from"})
# The loss does not depend on the working points, but the stage key of every sweep measure contains
# the complete section `analysis`.
UNLISTED_KEYS_BY_STEP_NAME = {"loss": ["analysis.working_points"]}
# Alternatives for the strings in the released study's config.
ALTERNATIVE_CHOICES = {
    "classifier.architecture": "pairwise",
    "density.mode": "per_class",
    "density.head": "joint",
    "classifier.mode": "per_task",
    "resources.device": "auto",
    **{
        f"{section}.training.{name}": value
        for section in ("density", "classifier")
        for name, value in (("optimizer", "adamw"), ("decay", "cosine"), ("precision", "float32"))
    },
}
MEASUREMENT_MODULE = """
from jetray.runtime.tasks import StageSpec, Task
from jetray.storage.stage import Stage
from jetray.workflows.study import steps
from jetray.workflows.study.graph import Measurement, Phase, ResultFragment, Step
from jetray.workflows.study.shards import count_jets, list_slice_artifacts


def build_stage(plan):
    shard_slices = steps.select_synthetic_jets(plan, "test")["top"]
    inputs = list_slice_artifacts(shard_slices)
    stage = Stage.from_inputs(plan.run_directory, "jet-count", 1, {}, inputs)

    def write_count():
        content = {"jet_count": count_jets(shard_slices)}
        return [stage.write_json_artifact("top.json", content, jet_class="top")]

    return StageSpec(stage, [Task("top", 1, write_count)])


def collect_results(config, stage):
    counts = stage.read_json_by_class()
    return ResultFragment({"tasks": counts}, plot_data={"jet_counts": counts})


MEASUREMENT = Measurement(
    Step(
        "jet_count",
        "Counting jets",
        Phase.EVALUATING,
        build_stage,
        dependencies=(steps.SYNTHETIC_TEST,),
        role="jet_count",
    ),
    collect_results,
)
"""


@pytest.fixture(scope="module")
def released_plan(tmp_path_factory):
    """The plan of the study that jetray 0.1.0 ran. All of the study's steps are ready."""
    root_directory = tmp_path_factory.mktemp("released")
    extract_archive(FIXTURE_DIRECTORY / "jetray-0.1.0.tar.xz", root_directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(fsspec.config.conf, "dir", build_fsspec_config(root_directory))
        run_stages_in_process(patch)
        config = load_study_config(str(root_directory / "run/config.yaml"))
        plan = StudyPlan(Directory(root_directory / "run"), config, find_source_files(config))
        source_steps, _ = split_source_steps(list_study_steps())
        run_steps(plan, source_steps)  # their stages have a newer version than the stored ones
        train_networks_in_process(patch)
        run_steps(plan, resolve_steps([MATCHED_LOGITS]))  # jetray 0.1.0 had no matched classifiers
        assert all(map(plan.is_ready, list_study_steps()))
        yield plan


@pytest.fixture
def added_measurement(tmp_path, monkeypatch):
    """Adds the module `jet_count` to the package `measurements`."""
    (tmp_path / "jet_count.py").write_text(MEASUREMENT_MODULE)
    monkeypatch.setattr(measurements, "__path__", [*measurements.__path__, str(tmp_path)])
    measurements.list_measurements.cache_clear()
    yield
    measurements.list_measurements.cache_clear()
    sys.modules.pop(f"{measurements.__name__}.jet_count", None)
    vars(measurements).pop("jet_count", None)


def run_steps(plan, steps):
    with Session(plan.run_directory, plan.config.resources) as session:
        plan.run_steps(session, steps)


def list_goal_steps():
    return [*(measurement.step for measurement in measurements.list_measurements()), *MEASURE_STEPS]


def collect_steps_by_id(steps):
    """Return `steps` and their dependencies by `id`. `resolve_steps` merges equal names."""
    steps_by_id = {}
    for step in steps:
        steps_by_id |= {id(step): step} | collect_steps_by_id(step.dependencies)
    return steps_by_id


def list_stage_names(plan, step):
    return [stage.name for stage in plan.list_stages(step)]


def override_config_key(plan, key):
    """Return the config of `plan` with another valid value for `key`."""
    match flatten_config(plan.config)[key]:
        case str():
            new_value = ALTERNATIVE_CHOICES[key]
        case bool(value):
            new_value = str(not value).lower()
        case int(value):
            new_value = 2 * value or 1
        case float(value):
            new_value = value / 2
        case ():
            new_value = 0.8
        case _:  # an unset limit
            new_value = 5
    overrides = [f"{key}={new_value}"]
    if key == "classifier.network.kinematics":  # the unbinned control requires it
        overrides.append("controls.unbinned=false")
    return load_study_config(f"{plan.run_directory}/config.yaml", overrides)


def describe_stage(stage_name, cache_key_inputs):
    """Return the name's prefix, the score type and the inputs' digest, but not the version."""
    prefix = stage_name.rpartition("-")[0]
    score_type = cache_key_inputs["settings"]["scores"] if prefix == "scores" else None
    return prefix, score_type, cache_key_inputs["inputs"]


def test_resolve_steps_orders_dependencies_first():
    goals = list_goal_steps()
    names = [step.name for step in resolve_steps(goals)]
    for step in collect_steps_by_id(goals).values():
        for dependency in step.dependencies:
            assert names.index(dependency.name) < names.index(step.name)
    assert [step.name for step in resolve_steps(reversed(goals))] == names


def test_step_names_are_unique():
    names = [step.name for step in collect_steps_by_id(list_goal_steps()).values()]
    assert sorted(names) == sorted(set(names))


@pytest.mark.parametrize("phase", [Phase.TOKENISING, Phase.BIN_EDGES], ids=["same", "earlier"])
def test_step_requires_later_phase_than_dependency(phase):
    with pytest.raises(ValueError, match="invalid must be in a later phase than tokens"):
        Step("invalid", "Invalid", phase, lambda _: (), dependencies=(TOKENS,))


@pytest.mark.parametrize("key", NON_SOURCE_KEYS)
def test_unlisted_config_key_changes_no_stage_name(released_plan, key):
    config = override_config_key(released_plan, key)
    original_values = flatten_config(released_plan.config)
    changed_keys = {
        name for name, value in flatten_config(config).items() if value != original_values[name]
    }
    assert key in changed_keys
    plan = StudyPlan(released_plan.run_directory, config, released_plan.files)
    for step in filter(released_plan.is_ready, resolve_steps(list_goal_steps())):
        step_keys = [*list_config_keys([step]), *UNLISTED_KEYS_BY_STEP_NAME.get(step.name, [])]
        if changed_keys.isdisjoint(step_keys):
            expected = list_stage_names(released_plan, step)
            assert list_stage_names(plan, step) == expected, f"{step.name} does not list {key}"


def test_stage_order_within_roles_matches_released_run_index(released_plan):
    stored_stages = load_study_stages(released_plan.run_directory)
    for role in (StageRole.TAGGERS, StageRole.COMPARISONS, StageRole.REPORT):  # made by no step
        del stored_stages[role]
    planned_stages = released_plan.group_stages_by_role(list_study_steps())
    for role, stages in stored_stages.items():
        expected = [describe_stage(stage.name, stage.manifest["recipe"]) for stage in stages]
        actual = [
            describe_stage(stage.name, stage.cache_key_inputs) for stage in planned_stages[role]
        ]
        assert actual[: len(expected)] == expected, role  # later releases append


def test_new_measurement_module_reaches_dry_run_and_results(
    released_plan, added_measurement, capsys
):
    config = released_plan.config
    preview_study(config, released_plan.run_directory)
    (row,) = [line for line in capsys.readouterr().out.splitlines() if "Counting jets" in line]
    assert "to do" in row

    new_steps = [step for step in list_study_steps() if step.name == "jet_count"]
    run_steps(released_plan, new_steps)
    stages = load_study_stages(released_plan.run_directory)
    stages |= released_plan.group_stages_by_role(new_steps)
    results, plot_data = gather_results(config, stages)

    task = results["tasks"]["top"]
    assert task["jet_count"] == config.synthetic.test_jets
    assert "optimum" in task  # the fragment is merged with the other measurements'
    assert plot_data["jet_counts"] == {"top": {"jet_count": config.synthetic.test_jets}}
