import numpy as np
import pytest

from jetray.density.tokenizer import Axis, Binning
from jetray.errors import JetrayError
from jetray.jets import Jets
from tests.networks import list_sequences, make_tokens


def make_random_jets(seed, counts):
    """Return unsorted jets with `counts` constituents, and the constituents' pT, Δη and Δφ."""
    rng = np.random.default_rng(seed)
    pt = np.exp(rng.uniform(-2, 8, sum(counts)))
    deta, dphi = rng.uniform(-1, 1, (2, sum(counts)))
    axis = np.stack([rng.uniform(-2, 2, len(counts)), rng.uniform(-np.pi, np.pi, len(counts))])
    return Jets.from_relative(pt, deta, dphi, np.array(counts), axis), pt, deta, dphi


@pytest.mark.parametrize("seed", range(5))
def test_encode_matches_numpy_digitize_on_hardest_128_constituents(seed):
    counts = [3, 0, 128, 200, 1, 57]
    jets, pt, deta, dphi = make_random_jets(seed, counts)
    angle_edges = np.linspace(-0.8, 0.8, 30)
    log_pt_edges = np.linspace(-0.7602971186041831, 6.906254768371582, 40)
    bins = (
        np.digitize(np.log(pt), log_pt_edges),
        np.digitize(deta, angle_edges),
        np.digitize(dphi, angle_edges),
    )
    cells = np.ravel_multi_index(bins, (41, 31, 31))
    ends = np.cumsum(counts)[:-1]
    expected = [
        tuple(jet_cells[np.argsort(-jet_pt)][:128])
        for jet_cells, jet_pt in zip(np.split(cells, ends), np.split(pt, ends), strict=True)
    ]
    original_p4 = jets.p4.copy()
    assert list_sequences(Binning().encode(jets)) == expected
    assert np.array_equal(jets.p4, original_p4)


def test_decode_round_trips_every_cell_in_increasing_order():
    tokens = make_tokens(np.array_split(np.arange(Binning().cell_count), 400))
    assert list_sequences(Binning().encode(Binning().decode(tokens))) == list_sequences(tokens)


@pytest.mark.parametrize("value", [np.nan, np.inf, 0.0])
def test_encode_reports_jet_index_of_invalid_constituent(value):
    jets, *_ = make_random_jets(0, [2, 3, 1])
    jets.p4[:2, 3] = value
    with pytest.raises(JetrayError, match="Jet 1 "):
        Binning().encode(jets)


def test_unbinned_coordinates_match_cells_after_sorting_truncation_and_indexing():
    jets, pt, *_ = make_random_jets(1, [3, 200, 0, 57])
    tokens = Binning().encode(jets, keep_unbinned=True)[np.array([3, 1])]
    expected_pt = [*np.sort(pt[203:])[::-1], *np.sort(pt[3:203])[::-1][:128]]
    assert np.exp(tokens.unbinned[0]) == pytest.approx(expected_pt, rel=1e-5)
    bins = map(Axis.find_bins, Binning().axes, tokens.unbinned)
    assert np.array_equal(Binning().join_bins(*bins), tokens.cells)
