"""Write `fixtures/jetray-<version>.tar.xz`: the outputs of each job of one release.

Run it once for each release, in an empty working directory outside the checkout:

    git -C $CHECKOUT archive --prefix=release/ $RELEASE_COMMIT | tar -x
    PYTHONPATH=$PWD/release $CHECKOUT/tests/isolated \\
        $CHECKOUT/.venv/bin/python -m tests.compatibility.generate_fixture release

It takes a few minutes, and resumes if interrupted. Every archived output is byte for byte what
the release wrote. `archive.py` lists the excluded files, and explains the `dir://` URIs.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import jetray
from tests.compatibility.archive import (
    EXPECTED_VALUES_FILE,
    FIXTURE_DIRECTORY,
    MODIFICATION_TIME,
    build_fsspec_config,
    write_archive,
)
from tests.compatibility.text_search import search_archive
from tests.sources import write_data_set

STUDY_CONFIG = """
data: {files: ["dir://sources"], signals: [top]}
binning: {max_constituents: 16}
density:
  network: {width: 8, layers: 1, feedforward: 8}
  training: {epochs: 6, batch_size: 16}
classifier:
  network: {width: 8, layers: 1, feedforward: 8}
  training: {epochs: 6, batch_size: 16}
synthetic: {train_jets: 40, val_jets: 10, test_jets: 40}
controls: {jets: 24, checkpoints: 2, source_epochs: 2, unbinned: true}
emd: {jets: 12}
resources: {device: cpu, workers: 1, actors: 1}
"""
# The first trial reuses the study's stages. The second covers the other layout of the weights.
SWEEP_CONFIG = """
sweep:
  measure: limit
  axes:
    variant:
      - {density.head: factorised}
      - density.head: joint
        density.mode: per_class
        density.network.kinematics: false
        binning.edges: fitted
        binning.pt_edges: 4
        binning.eta_edges: 3
        binning.phi_edges: 3
"""
EXPLORE_CONFIG = """
data: {files: ["dir://sources/test_20M"], run: "dir://run"}
sample: {map_jets: 24, reference_jets: 16, landmarks: 16}
histogram: {bins: 2, medoids: 1}
map: {medoids: 2, perplexity: 5, colours: [pt]}
anomaly: {orders: [1]}
resources: {actors: 1}
"""


def run_jetray(*arguments):
    executable = Path(sys.executable).with_name("jetray")
    subprocess.run([executable, *map(str, arguments)], check=True)


def write_sources(source_directory):
    if source_directory.exists():
        return
    write_data_set(source_directory, train=40, val=10, test=24)
    for path in source_directory.rglob("*"):
        os.utime(path, (MODIFICATION_TIME, MODIFICATION_TIME))


def run_jobs(root_directory):
    Path("study.yaml").write_text(STUDY_CONFIG)
    Path("variants.yaml").write_text(STUDY_CONFIG + SWEEP_CONFIG)
    Path("exploration.yaml").write_text(EXPLORE_CONFIG)
    run_directory = root_directory / "run"

    run_jetray("run", "study.yaml", "--out", run_directory)
    run_jetray("sample", run_directory, "--out", root_directory / "export")
    test_jets = jetray.read(root_directory / "export/test_20M")
    np.savez("mass.npz", id=test_jets.id, score=test_jets.mass)
    run_jetray("compare", run_directory, "mass.npz")
    run_jetray("sweep", "variants.yaml", "--out", run_directory)
    run_jetray("explore", "--config", "exploration.yaml", "--out", root_directory / "exploration")

    emd_arguments = ["emd", "dir://sources/val_5M", "-R", 0.8, "--actors", 1]
    run_jetray(*emd_arguments, "--out", root_directory / "matrix")
    run_jetray(*emd_arguments, "--neighbours", 3, "--out", root_directory / "neighbours")
    simulation_directory = root_directory / "simulation"
    run_jetray("simulate", "--classes", "qcd", "--jets", 10, "--out", simulation_directory)


def compute_log_probs(model_directory, jets):
    model = jetray.load_model(model_directory, "cpu")
    return {class_name: model.log_prob(jets, class_name).tolist() for class_name in model.classes}


def summarise_jets(directory):
    jets = jetray.read(directory)
    return {name: getattr(jets, name).tolist() for name in ("id", "label", "counts", "pt", "mass")}


def compute_expected_values(root_directory):
    """Return what the release itself reads and computes from the outputs."""
    test_jets = jetray.read(root_directory / "sources/test_20M")
    trials = pq.read_table(root_directory / "run/sweeps/variants/trials.parquet")
    model_paths = ["run", *(f"run/stages/{name}" for name in trials["density_stage"].to_pylist())]
    neighbours = jetray.open_matrix(root_directory / "neighbours")
    return {
        "log_probs": {
            path: compute_log_probs(root_directory / path, test_jets) for path in model_paths
        },
        "jets": {name: summarise_jets(root_directory / name) for name in ("export", "simulation")},
        "matrix": jetray.open_matrix(root_directory / "matrix")[:].tolist(),
        "neighbours": {name: neighbours[name][:].tolist() for name in ("indices", "distances")},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("release_directory", type=Path, help="A copy of the released commit.")
    release_directory = parser.parse_args().release_directory.resolve()
    if not Path(jetray.__file__).resolve().is_relative_to(release_directory):
        parser.error(f"jetray is imported from {jetray.__file__}: set PYTHONPATH to the release.")
    archive_path = FIXTURE_DIRECTORY / f"jetray-{jetray.__version__}.tar.xz"
    if archive_path.exists():
        parser.error(f"{archive_path} exists. A release's fixture must not be regenerated.")

    root_directory = Path("fixture").resolve()
    os.environ["FSSPEC_DIR"] = json.dumps(build_fsspec_config(root_directory))
    os.environ["RAY_ADDRESS"] = "local"
    write_sources(root_directory / "sources")
    run_jobs(root_directory)
    expected_values = compute_expected_values(root_directory)
    (root_directory / EXPECTED_VALUES_FILE).write_text(json.dumps(expected_values))
    write_archive(root_directory, archive_path)
    host_name = socket.gethostname()
    if matches := search_archive(archive_path, rf"(?<![^\s\"'@]){re.escape(host_name)}\b(?![+/])"):
        archive_path.unlink()
        sys.exit(f"The host name {host_name} is in {', '.join(matches)}.")
    print(f"Wrote {archive_path}: {archive_path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
