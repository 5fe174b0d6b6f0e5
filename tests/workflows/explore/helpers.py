"""Writing the inputs of an exploration, and reading its outputs."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SMALL_SAMPLE_OVERRIDES = ["sample.map_jets=100", "sample.reference_jets=60", "sample.landmarks=30"]

# The overrides of the `exploration_directory` fixture, and the jets in `source_path`.
OVERRIDES = [*SMALL_SAMPLE_OVERRIDES, "prepare.radius=0.5", "prepare.pt=400", "map.colours=pt"]
JET_COUNT = 600
EMPTY_INDEX = 3
OUTSIDE_RADIUS_INDEX = 4
ZERO_WEIGHT_INDEX = 5
ANOMALOUS_INDEX = 6


def make_jets(jet_count, width=0.08, seed=0):
    """Return (5, 3) arrays of pT, rapidity and φ."""
    rng = np.random.default_rng(seed)
    return [
        np.column_stack([rng.uniform(5, 99, 5), rng.normal(1, width, (5, 2))])
        for _ in range(jet_count)
    ]


def write_jets(path, jets, **columns):
    offsets = np.cumsum([0, *map(len, jets)])
    particles = np.concatenate([np.reshape(jet, (-1, 3)) for jet in jets])
    particle_columns = {
        name: pa.LargeListArray.from_arrays(offsets, values)
        for name, values in zip(("part_pt", "part_rapidity", "part_phi"), particles.T, strict=True)
    }
    pq.write_table(pa.table(particle_columns | columns), path)
    return path


def read_columns(output_directory, file_name="jets.parquet"):
    table = pq.read_table(output_directory / file_name)
    return {name: table[name].to_numpy() for name in table.column_names}


def read_results(output_directory):
    return json.loads((output_directory / "results.json").read_text())
