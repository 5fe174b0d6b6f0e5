"""The same jets give the same results in every container, coordinate system and padding."""

import itertools

import awkward as ak
import numpy as np
import ot
import pytest
import vector

import jetray
from tests.data import round_trip
from tests.data.round_trip import COORDINATE_SYSTEMS, FILE_WRITERS, PADDINGS, RECORD_BUILDERS

pytestmark = pytest.mark.filterwarnings("ignore:Setting the dtype", "ignore:serializing objects")


def iterate_cases(container, container_names):
    """Yield each coordinate system and each padding once. Across containers, every pair occurs."""
    shift = list(container_names).index(container)
    for index, coordinates in enumerate(COORDINATE_SYSTEMS):
        padding = PADDINGS[(index + shift) % len(PADDINGS)]
        if container.endswith("rows") and padding == "tok_mask":
            padding = "mask"  # rows have no width, so only its name can identify a padding mask
        sample = round_trip.make_sample(seed=100 * shift + index)
        yield sample, coordinates, padding, round_trip.make_columns(sample, coordinates, padding)


def assert_equal_jets(jets, sample, case):
    np.testing.assert_array_equal(jets.counts, sample.counts, err_msg=case)
    np.testing.assert_allclose(jets.p4, sample.p4, atol=1e-9, err_msg=case)


def compute_reference_emds(sample):
    """Return POT's distances between the normalised jets."""
    jets = sample.split_pt_y_phi()
    distances = np.zeros((len(jets), len(jets)))
    for (i, a), (j, b) in itertools.product(enumerate(jets), repeat=2):
        dphi = np.angle(np.exp(1j * (a[:, 2, None] - b[:, 2])))
        costs = np.hypot(a[:, 1, None] - b[:, 1], dphi)
        distances[i, j] = ot.emd2(a[:, 0] / a[:, 0].sum(), b[:, 0] / b[:, 0].sum(), costs)
    return distances


@pytest.mark.parametrize("container", FILE_WRITERS)
def test_read_returns_written_jets(tmp_path, container):
    for sample, coordinates, padding, columns in iterate_cases(container, FILE_WRITERS):
        FILE_WRITERS[container](columns, tmp_path / "jets")
        assert_equal_jets(jetray.read(tmp_path / "jets"), sample, f"{coordinates}, {padding}")


@pytest.mark.parametrize("container", RECORD_BUILDERS)
def test_to_jets_and_emds_agree_on_records(container):
    for sample, coordinates, padding, columns in iterate_cases(container, RECORD_BUILDERS):
        records = RECORD_BUILDERS[container](columns)
        case = f"{coordinates}, {padding}"
        assert_equal_jets(jetray.to_jets(records), sample, case)
        actual = jetray.emds(records, norm=True, R=1)
        np.testing.assert_allclose(actual, compute_reference_emds(sample), atol=1e-9, err_msg=case)


@pytest.mark.parametrize("feature_axis", [1, 2])
@pytest.mark.parametrize("padding", [name for name in PADDINGS if not name.endswith("_mask")])
def test_to_jets_reads_named_features(feature_axis, padding):
    for seed, coordinates in enumerate(COORDINATE_SYSTEMS[:6]):
        sample = round_trip.make_sample(seed)
        arrays = round_trip.convert_to_rectangular(
            round_trip.make_columns(sample, coordinates, padding)
        )
        array = np.stack(list(arrays.values()), axis=feature_axis)
        if feature_axis == 1:  # so that the number of particles is not the number of features
            array = np.pad(array, ((0, 0), (0, 0), (0, 3)))
        assert_equal_jets(jetray.to_jets(array, list(arrays)), sample, coordinates)


@pytest.mark.parametrize("padding", ["zeros", "-999", "-1", "NaN"])
def test_emds_skips_padding_of_plain_arrays(padding):
    sample = round_trip.make_sample(seed=2)
    columns = round_trip.make_columns(sample, "pt y phi", padding)
    array = np.stack(list(round_trip.convert_to_rectangular(columns).values()), axis=2)
    original = array.copy()
    expected = compute_reference_emds(sample)
    assert jetray.emds(array, norm=True) == pytest.approx(expected, abs=1e-9)
    assert jetray.emd(array[0], array[1], norm=True) == pytest.approx(expected[0, 1])
    np.testing.assert_array_equal(array, original)


def test_emds_identifies_weaver_arrays():
    sample = round_trip.make_sample(seed=3)
    sample = sample._replace(particles=sample.particles.to_Vector3D().to_Vector4D(mass=0.01))
    columns = round_trip.make_columns(sample, "px py pz energy", "zeros")
    array = np.stack(list(round_trip.convert_to_rectangular(columns).values()), axis=1)
    array = np.pad(array, ((0, 0), (0, 0), (0, 100)))
    expected = compute_reference_emds(sample)
    for jets in array, list(array), ak.Array(array):
        assert jetray.emds(jets, norm=True) == pytest.approx(expected, abs=1e-9)
        assert jetray.emd(jets[0], jets[1], norm=True) == pytest.approx(expected[0, 1])
    with pytest.raises(jetray.JetrayError, match="has the shape"):
        jetray.emd(array[:1], array[1:2])


@pytest.mark.parametrize("coordinates", ["px py pz energy", "pt eta phi mass", "x y eta t"])
def test_to_jets_and_emds_accept_vector_arrays(coordinates):
    sample = round_trip.make_sample(seed=1)
    ragged = vector.zip(round_trip.make_columns(sample, coordinates, "none"))
    padded = round_trip.make_columns(sample, coordinates, "zeros")
    expected = compute_reference_emds(sample)
    jet_list = [
        sample.particles[stop - count : stop]
        for count, stop in zip(sample.counts, sample.counts.cumsum(), strict=True)
    ]
    for records in ragged, jet_list, vector.array(round_trip.convert_to_rectangular(padded)):
        assert_equal_jets(jetray.to_jets(records), sample, coordinates)
        assert jetray.emds(records, norm=True, R=1) == pytest.approx(expected, abs=1e-9)
        assert jetray.emd(records[0], records[1], norm=True, R=1) == pytest.approx(expected[0, 1])
