"""Arrays, records and DataFrames in memory."""

import awkward as ak
import numpy as np
import pytest
import vector

import jetray
from tests.data.format_writers import (
    COUNTS,
    LABELS,
    P4,
    WEIGHTS,
    P,
    assert_matches_reference,
    make_lists,
    make_particle_frame,
    pad_columns,
)
from tests.data.named_columns import RECORDS


@pytest.mark.parametrize(
    ("array", "columns"),
    [
        (pad_columns(*P4), "px py pz E"),
        (pad_columns(P.pt, P.rapidity, P.phi, P.px, P.mass, fill=np.nan), "pt, y, phi, _, m"),
        (np.split(P4.T, COUNTS.cumsum()[:-1]), ["px", "py", "pz", "energy"]),
        (make_lists(P4.T), "px py pz e"),
        (RECORDS, None),
        (ak.unflatten(RECORDS, [2, 3]), None),
        (vector.Array(RECORDS), None),
        (vector.Array(RECORDS).to_xyzt(), None),
        ({f"part_{name}": RECORDS[name] for name in RECORDS.fields}, None),
    ],
)
def test_to_jets_accepts_arrays_and_records(array, columns):
    assert_matches_reference(jetray.to_jets(array, columns, label=LABELS, weight=WEIGHTS))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((pad_columns(*P4),), "Name the features"),
        ((pad_columns(*P4), "pt y phi"), "3 features, not 5 \\* 9 \\* 4"),
        ((pad_columns(*P4), "pt y phi z"), "no feature 'z'"),
        ((pad_columns(*P4[[3, 0, 1, 2]]), "px py pz e"), "energy is far below pz"),
        ((pad_columns(*P4), "pt y phi pt"), "pt is named twice"),
        ((RECORDS, "pt y phi"), "Records go by their fields"),
        ((None, "pt y phi"), "Expected"),
    ],
)
def test_to_jets_rejects_invalid_array(arguments, cause):
    with pytest.raises(jetray.JetrayError, match=cause):
        jetray.to_jets(*arguments)


def test_to_jets_accepts_data_frame_and_scalar_label():
    assert_matches_reference(jetray.to_jets(make_particle_frame()))
    assert jetray.to_jets(RECORDS, label="TTBar", weight=2).label.tolist() == ["top"] * 5
