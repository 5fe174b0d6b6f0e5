"""Inference of the event weight's column."""

import re

import awkward as ak
import numpy as np
import pytest

import jetray
from jetray.data.files import find_files
from jetray.workflows.study.sources import scan_sources
from tests.data import format_writers
from tests.data.format_writers import WEIGHTS, P, make_lists
from tests.data.named_columns import POLAR

VARIATIONS = {
    "weight_scaleUp": 2 * WEIGHTS,
    "weight_pdf": 3 * WEIGHTS,
    "nWeight": np.full(5, 9),
    "Weight_size": np.full(5, 9),
    "sumOfWeights": np.full(5, 6.75),
    "LHEScaleWeight": np.outer(WEIGHTS, np.arange(9.0)),
    "trk_weight": make_lists(P.pt),
}


@pytest.mark.parametrize(
    "nominal",
    [
        {"genWeight": WEIGHTS},
        {"weight_nominal": WEIGHTS},
        {"EventInfoAuxDyn.mcEventWeights": np.outer(WEIGHTS, [1, 2, 0.5])},
    ],
    ids=" ".join,
)
def test_resolver_selects_nominal_weight(load_jets, nominal, caplog):
    assert load_jets(POLAR | VARIATIONS | nominal).weight.tolist() == WEIGHTS.tolist()
    assert not caplog.messages


def test_resolver_does_not_suggest_variations_or_counters(load_jets, caplog):
    assert "weight" not in load_jets(POLAR | VARIATIONS).columns
    assert not caplog.messages


def test_resolver_ignores_empty_lists_and_particle_weights(load_jets, caplog):
    assert "weight" not in load_jets(POLAR | {"mcEventWeights": make_lists(P.pt)[:, :0]}).columns
    rows = format_writers.make_particle_frame().drop(columns="weight").assign(trackWeight=P.pt)
    assert "weight" not in jetray.to_jets(rows).columns
    assert not caplog.messages


def test_resolver_suggests_readable_weights_in_one_warning(load_jets, caplog):
    columns = POLAR | VARIATIONS | {"xsec": WEIGHTS, "weights": np.outer(WEIGHTS, [1, 2, 3])}
    load_jets(columns)
    (message,) = caplog.messages
    suggested_names = re.search(r"--read weight=(\S+) \(or (\S+)\)", message).groups()
    assert suggested_names == ("xsec", "weights/0")
    for name in suggested_names:
        assert load_jets(columns, weight=name).weight.tolist() == WEIGHTS.tolist()
    with pytest.raises(jetray.JetrayError, match="weights does not have an element 3"):
        load_jets(columns, weight="weights/3")


def test_scan_sources_ignores_counters_and_particle_weights(tmp_path):
    ak.to_parquet(ak.Array(POLAR | VARIATIONS), tmp_path / "top.parquet")
    assert scan_sources(find_files(tmp_path), ["top"]).jet_counts == {"top": 5}
