"""A release's matrices contain the distances that `jetray.emds` and POT compute."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import jetray
from tests.compatibility.helpers import read_json, run_command
from tests.geometry.oracle import compute_pot_emd

SOURCE_URI = "dir://sources/val_5M"
R = 0.8


@pytest.fixture
def centred_jets(root_directory):
    return jetray.prepare(jetray.read(SOURCE_URI), rotate=False, reflect=False)


def test_open_matrix_returns_stored_distances(root_directory, expected_values):
    assert jetray.open_matrix(root_directory / "matrix")[:].tolist() == expected_values["matrix"]
    neighbours = jetray.open_matrix(root_directory / "neighbours")
    for name in ("indices", "distances"):
        assert neighbours[name][:].tolist() == expected_values["neighbours"][name]


def test_stored_distances_equal_emds_and_pot(root_directory, centred_jets):
    row_ids = pq.read_table(root_directory / "matrix/rows.parquet")["id"].to_pylist()
    assert centred_jets.id.tolist() == row_ids
    stored = jetray.open_matrix(root_directory / "matrix")[:]
    particles = [centred_jets[index] for index in range(len(centred_jets))]
    pot_distances = [[compute_pot_emd(a, b, R=R) for b in particles] for a in particles]
    for distances in (jetray.emds(centred_jets, R=R), pot_distances):
        np.testing.assert_allclose(distances, stored, rtol=1e-6, atol=1e-6)


def test_emd_reuses_stored_matrix(root_directory, expected_values):
    matrix_directory = root_directory / "matrix"
    run_command("emd", SOURCE_URI, "-R", R, "--out", matrix_directory)
    assert read_json(matrix_directory / "emd.json")["finished"]
    assert jetray.open_matrix(matrix_directory)[:].tolist() == expected_values["matrix"]
