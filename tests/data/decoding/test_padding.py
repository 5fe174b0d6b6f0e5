"""Sentinels and masks."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest

import jetray
from tests.data.format_writers import COUNTS, P4, PID, WEIGHTS, P, make_lists, pad_columns
from tests.data.named_columns import CARTESIAN, POLAR, add_prefix


def make_padded_columns(columns, fill_values):
    return {
        name: pad_columns(ak.flatten(column).to_numpy(), fill=fill)[..., 0]
        for (name, column), fill in zip(columns.items(), fill_values, strict=True)
    }


@pytest.mark.parametrize(
    ("columns", "fill_values"),
    [
        (POLAR, (-999, 0, 0, 0)),
        (POLAR, (-1, -99, -99, -1)),
        (POLAR, (0, np.nan, np.nan, -999)),
        (POLAR, [-np.inf] * 4),
        (POLAR, (-1, 0, 0, 0)),
        (CARTESIAN, [1e3] * 4),
        (CARTESIAN, (-5, -5, -5, 0)),
        (CARTESIAN, (-999, -999, -999, 1730)),
        (CARTESIAN, (0, 0, 0, -999)),
        (CARTESIAN, (np.nan, np.nan, np.nan, 0)),
    ],
)
def test_padding_allows_different_sentinels_per_column(load_jets, columns, fill_values):
    assert load_jets(make_padded_columns(columns, fill_values)).p4 == pytest.approx(P4)


def test_padding_is_detected_before_unit_conversion(load_jets):
    in_mev = {name: 1000 * column for name, column in CARTESIAN.items()}
    jets = load_jets(make_padded_columns(in_mev, [999] * 4), unit="MeV")
    assert jets.p4 == pytest.approx(P4)


def test_neutrino_cut_accepts_sentinels_in_pid_column(load_jets):
    pid = np.where(np.arange(len(PID)) == 2, 14, PID)
    jets = load_jets(make_padded_columns(POLAR | {"pdgId": make_lists(pid)}, [-999] * 5))
    assert jets.p4 == pytest.approx(P4[:, pid != 14])


def test_padding_is_ambiguous_for_equal_negative_components_without_energy(load_jets):
    momenta = {name: [[1.0, -1.0]] for name in ("px", "py", "pz")}
    assert load_jets(momenta | {"e": [[2.0, 2.0]]}).counts.tolist() == [2]
    with pytest.raises(jetray.JetrayError, match=r"may be padding.* in entry 0"):
        load_jets(momenta)


@pytest.mark.parametrize("name", ["mask_part", "is_real", "jet_mask", "validParticle", "isPadded"])
def test_mask_is_detected_with_any_prefix_or_suffix(load_jets, name):
    columns = add_prefix("part_", make_padded_columns(POLAR, [2, 0.5, 1, 0]))
    is_particle = pad_columns(P.pt)[..., 0] > 0
    mask = ~is_particle if name == "isPadded" else is_particle
    assert load_jets(columns | {name: mask}).p4 == pytest.approx(P4)


def test_mask_of_other_collection_is_ignored(load_jets):
    columns = add_prefix("pf_", make_padded_columns(POLAR, [0] * 4))
    is_first = np.tile(np.arange(9) < 1, (5, 1))
    unrelated_columns = {"sv_pt": 1.0 * is_first, "sv_mask": is_first, "jet_mask": WEIGHTS > 1}
    unrelated_columns |= {"lepton_mask": is_first[:, :2], "hit_mask": 5 * is_first}
    assert load_jets(columns | unrelated_columns).p4 == pytest.approx(P4)
    for name in "charged_mask", "isValid":
        assert load_jets(POLAR | {name: make_lists(PID != 22)}).p4 == pytest.approx(P4)


def test_padding_mask_applies_beyond_sampled_entries(load_jets):
    columns = {name: np.tile([2.0, 1.0], (100, 1)) for name in ("pt", "eta", "phi")}
    is_padding = np.arange(200).reshape(100, 2) == 199
    assert load_jets(columns | {"padding_mask": is_padding}).counts.tolist() == [2] * 99 + [1]


@pytest.mark.parametrize(
    "masks",
    [
        {"hard_mask": pad_columns(P.pt > 5)[..., 0]},
        {"muon_mask": np.zeros((5, 9), bool)},
        {"attention_mask": pad_columns(0 * P.pt, fill=-np.inf)[..., 0]},
        {"mask": pad_columns(0 * P.pt, fill=-np.inf)[..., 0]},
        {"padding_mask": pad_columns(P.pt)[..., 0] == 0},
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("step", [1, -1], ids=["padded at the end", "padded at the start"])
def test_mask_never_overrides_zero_padding(load_jets, masks, step):
    columns = make_padded_columns(POLAR, [0] * 4) | masks
    columns = {name: np.ascontiguousarray(x[:, ::step]) for name, x in columns.items()}
    assert load_jets(columns).p4 == pytest.approx(P4)


def test_mask_of_pt_cut_on_truncated_jets_raises(load_jets):
    columns = {name: x[COUNTS >= 4][:, :4] for name, x in POLAR.items()}
    with pytest.raises(jetray.JetrayError, match="hard_mask may mark its padding"):
        load_jets(columns | {"hard_mask": columns["pt"] > 6})


@pytest.mark.parametrize("name", ["pf_mask", "trk_mask"])
def test_read_applies_mask_to_padded_csv_rows(tmp_path, name):
    columns = make_padded_columns(POLAR, [2, 0.5, 1, 0]) | {name: pad_columns(P.pt)[..., 0] > 0}
    rows = pd.DataFrame({key: column.ravel() for key, column in columns.items()})
    jet_indices = np.arange(5).repeat(9)
    rows.assign(jet=jet_indices, is_real=jet_indices % 2).to_csv(tmp_path / "rows.csv", index=False)
    assert jetray.read(tmp_path).p4 == pytest.approx(P4)


def test_ambiguous_mask_error_suggests_valid_options(load_jets):
    is_charged = pad_columns(PID != 22)[..., 0]
    columns = make_padded_columns(POLAR, [2, 0.5, 1, 0]) | {"charged_mask": is_charged}
    with pytest.raises(
        jetray.JetrayError, match=r"charged_mask may mark.* mask=NAME.* unmasked=true"
    ):
        load_jets(columns)
    assert load_jets(columns, unmasked=True).counts.tolist() == [9] * 5
    assert load_jets(columns, mask="charged_mask").p4 == pytest.approx(P4[:, PID != 22])


def test_to_jets_accepts_mask_argument_and_masked_arrays():
    array = pad_columns(*P4, fill=3)
    is_particle = pad_columns(P.pt)[..., 0] > 0
    masked = np.ma.array(array, mask=array == 3)
    for mask in is_particle, ~is_particle:
        assert jetray.to_jets(array, "px py pz e", mask=mask).p4 == pytest.approx(P4)
    assert jetray.to_jets(masked, "px py pz e").p4 == pytest.approx(P4)
    assert jetray.to_jets(ak.pad_none(make_lists(P4.T), 9), "px py pz e").p4 == pytest.approx(P4)
