from pathlib import Path

import h5py
import numpy as np
import pytest

import jetray
from jetray.config import EXPLORE_PRESETS
from jetray.config.explore import EXPLORE_LOADER
from jetray.report.explore.text import describe_pileup
from tests.workflows.explore.helpers import read_columns


def write_cms_jets(path):
    """Write seven jets in the MOD layout.

    The first four pass the presets' cuts, and the first two particles of each are selected tracks.
    """
    jet_floats = {
        "jet_pt": [200, 400, 400, 400, 380, 400, 400],
        "jec": [2, 1, 1, 1, 1, 1, 1],
        "jet_eta": [0, 0, 0, 0, 0, 2, 0],
        "jet_phi": [0] * 7,
        "weight": [1, 2, 3, 4, 1, 1, 1],
    }
    jet_integers = {"evn": range(7), "quality": [2, 3, 3, 3, 3, 3, 1]}
    particles_per_jet = {
        "pt": [99, 99, 0.5, 50, 50],
        "pid": [211, -211, 211, 22, 211],
        "m": [0] * 5,
        "vertex": [0, 0, 0, 0, 1],
        "phi": [0] * 5,
    }
    particles = {name: np.tile(values, 7) for name, values in particles_per_jet.items()}
    particles["y"] = np.outer(np.arange(1, 8), [0.05, -0.05, 0, 0, 0]).ravel()
    tables = {"jets_f": jet_floats, "jets_i": jet_integers, "pfcs": particles}
    with h5py.File(path, "w") as file:
        for name, columns in tables.items():
            file[name] = np.transpose(list(columns.values()))
            file[name].attrs["cols"] = np.array(list(columns), "S")
        file["pfcs_index"] = 5 * np.arange(8, dtype=np.uint32)
    return path


@pytest.mark.parametrize(("preset", "track_fraction"), [("cms", 198 / 248.5), ("cms_tracks", 1)])
def test_cms_presets_apply_published_selection(
    preset, track_fraction, without_figures, output_directory, tmp_path
):
    path = write_cms_jets(tmp_path / "mod.h5")
    results = jetray.explore(path, output_directory, preset, ["map.colours=pt"])
    assert "from pileup vertices were removed" in describe_pileup(results["pileup"])[0]
    actual = read_columns(output_directory)
    assert actual["event"].tolist() == [0, 1, 2, 3]
    assert actual["entry"].tolist() == [0, 1, 2, 3]
    mean_track_shift = 0.05 * np.average([1, 2, 3], weights=[2, 3, 4])
    expected = 400 * track_fraction * mean_track_shift / 0.5
    assert actual["anomaly_1"][0] == pytest.approx(expected, rel=1e-5)


def test_explore_docs_list_every_key_and_preset():
    manual = (Path(__file__).parents[3] / "docs/explore.md").read_text().lower()
    keys = [key for key in EXPLORE_LOADER.schema.field_types if not key.startswith("read.")]
    assert not [name for name in (*keys, *EXPLORE_PRESETS) if f"`{name}`" not in manual]
