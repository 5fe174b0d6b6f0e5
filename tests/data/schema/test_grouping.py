"""Inference of the keys that group particle rows into jets."""

import numpy as np
import pandas as pd
import pytest

import jetray

ROW_JETS = np.arange(12).repeat(8)


def make_rows(**keys):
    rng = np.random.default_rng(0)
    momenta = {name: rng.uniform(0.1, 0.5, len(ROW_JETS)) for name in ("pt", "y", "phi")}
    return pd.DataFrame(keys | momenta)


@pytest.mark.parametrize(
    "keys",
    [
        {"entry": np.arange(96), "jet": ROW_JETS},
        {"event_id": np.arange(96), "evt": ROW_JETS},
        {"event": ROW_JETS, "jet": np.arange(96)},
        {"entry": np.arange(96) % 8, "jet": ROW_JETS},
        {"entry": ROW_JETS, "subentry": np.arange(96) % 8},
        {"event": ROW_JETS, "particleType": np.arange(96) // 4 % 2, "flag": np.arange(96) % 3},
        {"jet": ROW_JETS, "sample": ROW_JETS // 6, "nparticles": 8},
    ],
    ids=" ".join,
)
def test_infer_group_keys_ignores_row_counters_and_particle_properties(load_jets, keys):
    rows = make_rows(**keys)
    assert load_jets({name: rows[name].to_numpy() for name in rows}).counts.tolist() == [8] * 12


@pytest.mark.parametrize(
    ("keys", "expected_option"),
    [
        ({"collision": ROW_JETS, "jet": 0}, "event=collision"),
        ({"bx": 1000 + ROW_JETS // 2, "jet": ROW_JETS % 2}, "event=NAME"),
        ({"uid": [f"e{index}" for index in ROW_JETS], "jet": 0}, "event=uid"),
        ({"event": ROW_JETS // 3, "ak8": ROW_JETS % 3}, "jet=ak8"),
        ({"event": ROW_JETS // 2, "jet_mass": 80.0 + ROW_JETS % 4}, "jet=jet_mass"),
        ({"event": 7, "bx": ROW_JETS // 2, "jet": ROW_JETS % 2}, "event=bx"),
    ],
)
def test_infer_group_keys_suggests_option_for_unknown_key(tmp_path, keys, expected_option):
    make_rows(**keys).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(jetray.JetrayError, match=f"--read {expected_option}"):
        jetray.read(tmp_path / "rows.csv")
    # The error for non-adjacent rows has the placeholder NAME instead of a column.
    role, name = expected_option.replace("NAME", "bx").split("=")
    assert jetray.read(tmp_path / "rows.csv", **{role: name}).counts.tolist() == [8] * 12


def test_infer_group_keys_ignores_flag_that_follows_pt():
    rows = make_rows(event=ROW_JETS).sort_values(["event", "pt"], ascending=[True, False])
    assert len(jetray.to_jets(rows.assign(soft=np.arange(96) // 4 % 2))) == 12


def test_infer_group_keys_rejects_row_number_as_only_key():
    with pytest.raises(
        jetray.JetrayError, match=r"their jet or event \(entry changes in every row\)"
    ):
        jetray.to_jets(make_rows(entry=np.arange(96)))
