"""A model applies its study's read options, and refuses jets outside its training range."""

import json
import shutil
from dataclasses import replace

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from typer.testing import CliRunner

import jetray
from jetray.cli import app
from jetray.config import load_study_config
from jetray.data.files import find_files
from jetray.density.inference import scoring
from jetray.runtime.session import Session
from jetray.storage.directory import Directory
from jetray.workflows.study.graph import StudyPlan
from jetray.workflows.study.source_steps import TOKENS
from jetray.workflows.study.steps import DENSITIES
from jetray.workflows.study.training.worker import train_network
from tests.data.format_writers import write_tree
from tests.sources import TINY_STUDY, make_jet_table, write_table
from tests.workflows.in_process import run_stages_in_process

OPTIONS = {"particle_min_pt": 5, "charged_only": True}
COLUMNS = {"px": "u", "py": "v", "pz": "s", "energy": "r", "charge": "c"}


def make_table(class_name, jet_count, seed, scale=1.0):
    """Return jets of about 600 GeV with charges, and without a stored axis."""
    table = make_jet_table(class_name, [30] * jet_count, seed)
    columns = {key: table[key] * scale for key in table.fields if key.startswith("part_")}
    return ak.Array(columns | {"part_charge": ak.local_index(table.part_px) % 3 - 1})


def rename_columns(table):
    return ak.Array({name: table[f"part_{role}"] for role, name in COLUMNS.items()})


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """A run directory with only the tokens and density stages."""
    root = tmp_path_factory.mktemp("study")
    for seed, split in enumerate(("train", "val", "test")):
        for class_name in ("qcd", "top"):
            table = rename_columns(make_table(class_name, 30, seed))
            write_table(table, root / f"data/{split}/{class_name}.parquet")
    read_options = OPTIONS | COLUMNS | {"min_pt": 300}
    overrides = [f"read.{name}={value}" for name, value in read_options.items()]
    config = load_study_config("demo", [*TINY_STUDY, *overrides])
    directory = Directory(root / "run")
    plan = StudyPlan(directory, config, find_files(root / "data"))
    with pytest.MonkeyPatch.context() as patch, Session(directory, config.resources) as session:
        run_stages_in_process(patch)
        plan.run_steps(session, [TOKENS])
    density = plan.get_output(DENSITIES)["top"]
    train_network(density, torch.device("cpu"))
    stages = {"tokens": [plan.get_stage(TOKENS).name], "densities": [density.stage.name]}
    directory.write_json("run.json", {"stages": stages})
    return root / "run"


@pytest.fixture(scope="module")
def model(run_directory):
    return jetray.load_model(run_directory, "cpu")


@pytest.fixture(scope="module")
def jets_path(tmp_path_factory):
    return write_table(
        make_table("top", 40, seed=9), tmp_path_factory.mktemp("new") / "jets.parquet"
    )


def compute_log_prob(model, path, **options):
    """Score without `Model.log_prob`, with the reader's selection of particles."""
    tokens = model.binning.encode(jetray.read(path, **options))
    return scoring.compute_log_probs(model.densities["top"], tokens, "top")


def run_score_command(run_directory, path, output_directory, *options):
    output_path = output_directory / "scores.parquet"
    arguments = ["score", str(run_directory), str(path), "--out", str(output_path), *options]
    result = CliRunner().invoke(app, arguments)
    return result, pq.read_table(output_path).to_pydict() if output_path.exists() else None


def scale_jets(jets, factors):
    return replace(jets, p4=jets.p4 * np.broadcast_to(factors, len(jets)).repeat(jets.counts))


@pytest.mark.parametrize("has_training_layout", [True, False])
def test_score_applies_particle_cuts_but_no_jet_cuts(
    run_directory, model, jets_path, tmp_path, has_training_layout
):
    table = rename_columns(make_table("top", 40, seed=9))
    path = write_table(table, tmp_path / "renamed.parquet") if has_training_layout else jets_path
    files_before = {file: file.stat().st_mtime_ns for file in run_directory.rglob("*")}
    result, scores = run_score_command(run_directory, path, tmp_path)
    assert (jetray.read(jets_path, **OPTIONS).pt < 300).any()
    assert scores["log_prob_top"] == pytest.approx(compute_log_prob(model, jets_path, **OPTIONS))
    assert "not applied: min_pt=300" in result.stderr
    assert "beyond the angle edges" in result.stderr
    assert {file: file.stat().st_mtime_ns for file in run_directory.rglob("*")} == files_before


def test_read_applies_column_names_and_mask_to_different_tree(model, tmp_path):
    table = make_table("top", 40, seed=9)
    columns = {name: table[f"part_{role}"] for role, name in COLUMNS.items()}
    is_selected = ak.local_index(table.part_px) % 2 == 0
    write_tree(tmp_path / "test.root", "test", columns | {"good": is_selected})
    masked_model = model.with_read_options(tree="train", mask="good")
    expected = jetray.read(tmp_path / "test.root", mask="good", **COLUMNS, **OPTIONS)
    assert np.array_equal(masked_model.read(tmp_path / "test.root").p4, expected.p4)
    write_tree(tmp_path / "unmasked.root", "test", columns)
    with pytest.raises(jetray.JetrayError, match="no branch 'good' to give mask"):
        masked_model.read(tmp_path / "unmasked.root")
    assert len(masked_model.read(tmp_path / "unmasked.root", unmasked=True)) == 40


@pytest.mark.parametrize("option", ["charged_only=false", "Charged-Only=no"])
def test_score_lets_explicit_default_override_run_option(
    run_directory, model, jets_path, tmp_path, option
):
    result, scores = run_score_command(run_directory, jets_path, tmp_path, "--read", option)
    expected = compute_log_prob(model, jets_path, particle_min_pt=5)
    assert scores["log_prob_top"] == pytest.approx(expected)
    assert "charged_only=False overrides the run's charged_only=True" in result.stderr


def test_log_prob_applies_particle_min_pt(model, jets_path):
    all_particles_model = model.with_read_options(charged_only=False)
    expected = compute_log_prob(model, jets_path, particle_min_pt=5)
    assert all_particles_model.log_prob(jetray.read(jets_path), "top") == pytest.approx(expected)


def test_log_prob_refuses_jets_read_without_charged_only(model, jets_path):
    with pytest.raises(jetray.JetrayError, match=r"charged_only=True.*model\.read"):
        model.log_prob(jetray.read(jets_path), "top")
    expected = compute_log_prob(model, jets_path, **OPTIONS)
    assert model.log_prob(model.read(jets_path)[::2], "top") == pytest.approx(expected[::2])


def test_log_prob_skips_cuts_and_range_check_for_sampled_jets(model):
    sample = model.sample("top", 20)
    assert (sample.relative()[0] < 5).any()
    assert model.log_prob(sample, "top") == pytest.approx(sample.log_prob, abs=1e-3)


def test_load_model_restores_options_and_range_of_copied_density(run_directory, model, tmp_path):
    (stage_directory,) = run_directory.glob("stages/density-*")
    copied_model = jetray.load_model(shutil.copytree(stage_directory, tmp_path / "copy"), "cpu")
    assert copied_model.read_options == OPTIONS | COLUMNS | {"min_pt": 300}
    assert copied_model.pt_range == model.pt_range
    jets = model.read(run_directory.parent / "data/train", min_pt=300)
    scalar_pt = [jet[:, 0].sum() for jet in jets]
    assert model.pt_range == pytest.approx((min(scalar_pt), max(scalar_pt)), rel=0.1)


def test_load_model_uses_sibling_tokens_without_stored_source(run_directory, model, tmp_path):
    run_copy = shutil.copytree(run_directory, tmp_path / "run")
    for path in run_copy.glob("stages/*/manifest.json"):
        manifest = json.loads(path.read_text())
        manifest["recipe"].pop("source", None)
        manifest["summary"].pop("pt_range", None)
        path.write_text(json.dumps(manifest))
    old_model = jetray.load_model(next(run_copy.glob("stages/density-*")), "cpu")
    assert (old_model.read_options, old_model.pt_range) == (model.read_options, model.pt_range)


@pytest.mark.parametrize("factor", [1 / 400, 30 / 400, 0.2, 5, 1000])
@pytest.mark.parametrize("jet_count", [1, 40])
def test_log_prob_refuses_rescaled_jets(model, jets_path, factor, jet_count):
    with pytest.raises(jetray.JetrayError, match="outside the model's training range"):
        model.log_prob(scale_jets(model.read(jets_path)[:jet_count], factor), "top")


def test_log_prob_accepts_single_jet_and_outliers_below_limit(model, jets_path):
    jets = model.read(jets_path)
    expected = model.log_prob(jets, "top")
    assert model.log_prob(jets[:1], "top") == pytest.approx(expected[:1], abs=1e-3)
    actual = model.log_prob(scale_jets(jets, np.where(np.arange(40) < 3, 10, 1)), "top")
    assert actual[3:] == pytest.approx(expected[3:], abs=1e-3)
    with pytest.raises(jetray.JetrayError, match="15 of 40 jets"):
        model.log_prob(scale_jets(jets, np.where(np.arange(40) < 15, 10, 1)), "top")


def test_log_prob_without_pt_range_refuses_jets_beyond_bin_edges(model, jets_path):
    model_without_range = jetray.Model([model.densities["top"]])
    jets = jetray.read(jets_path)
    assert np.isfinite(model_without_range.log_prob(jets, "top")).all()
    with pytest.raises(jetray.JetrayError, match="beyond the bin edges"):
        model_without_range.log_prob(jetray.prepare(jets, total=1), "top")


def test_score_refuses_file_outside_range(run_directory, tmp_path):
    path = write_table(make_table("top", 20, seed=9, scale=0.05), tmp_path / "soft.parquet")
    result, scores = run_score_command(run_directory, path, tmp_path)
    assert scores is None
    assert f"In {path}: 20 of 20 jets are outside" in str(result.exception) + result.stderr


@pytest.mark.parametrize("has_events", [True, False])
def test_read_clusters_only_whole_events(model, tmp_path, has_events):
    table = make_table("qcd", 12, seed=9)
    if has_events:  # add a recoiling jet
        signs = {"part_px": -1, "part_py": -1}
        recoil = {key: table[key] * signs.get(key, 1) for key in table.fields}
        table = ak.Array({key: ak.concatenate([table[key], recoil[key]], axis=1) for key in recoil})
    path = write_table(table, tmp_path / "entries.parquet")
    clustering = {"jets": "antikt", "radius": 0.2, "min_pt": 100}
    actual = model.with_read_options(**clustering).read(path)
    expected = jetray.read(path, **OPTIONS, **(clustering if has_events else {}))
    assert len(actual) >= (24 if has_events else 12)
    assert np.array_equal(actual.p4, expected.p4)
