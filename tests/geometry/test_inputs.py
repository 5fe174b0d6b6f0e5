import awkward as ak
import numpy as np
import pytest

import jetray
from jetray.jets import Jets
from tests.geometry.oracle import make_jet

EVENTS = [make_jet(np.random.default_rng(n), n) for n in (4, 0, 9, 1)]
COUNTS = np.array([4, 0, 9, 1])
MASS = 5.0
PT, Y, PHI = np.concatenate(EVENTS).T
MT = np.hypot(PT, MASS)
P4 = np.stack([PT * np.cos(PHI), PT * np.sin(PHI), MT * np.sinh(Y), MT * np.cosh(Y)])
PADDED = np.stack([np.pad(event, ((0, 11 - len(event)), (0, 0))) for event in EVENTS])


def make_records(**fields):
    return ak.unflatten(ak.zip(fields), COUNTS)


CONTAINERS = {
    "padded": PADDED,
    "padded with NaN angles": np.where(PADDED[..., :1] > 0, PADDED, [0, np.nan, np.nan]),
    "masked": np.ma.masked_equal(np.where(PADDED == 0, -999, PADDED), -999),
    "column-major": np.asfortranarray(PADDED),
    "lists": [event.tolist() for event in EVENTS],
    "objects": np.array(EVENTS, object),
    "Jets with mass": Jets(P4, np.cumsum([0, *COUNTS]), np.zeros((2, 4))),
    "awkward": ak.Array([event.tolist() for event in EVENTS]),
    "awkward, regular": ak.unflatten(np.concatenate(EVENTS), COUNTS),
    "awkward, None-padded": ak.pad_none(ak.unflatten(np.concatenate(EVENTS), COUNTS), 11),
    "awkward (pt, y, phi)": make_records(pt=PT, y=Y, phi=PHI),
    "awkward (pt, eta, phi, mass)": make_records(
        pt=PT, eta=np.arcsinh(P4[2] / PT), phi=PHI, mass=0 * PT + MASS
    ),
    "awkward four-vectors": make_records(px=P4[0], py=P4[1], pz=P4[2], E=P4[3]),
    "awkward branches": ak.Array(
        {
            f"part_{n}": ak.unflatten(x, COUNTS)
            for n, x in zip(("px", "py", "pz", "energy"), P4, strict=True)
        }
    ),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_emds_is_independent_of_container(container):
    events = CONTAINERS[container]
    expected = jetray.emds(EVENTS)
    assert jetray.emds(events, centre=False) == pytest.approx(expected, abs=1e-9)
    assert jetray.emd(events[0], events[2]) == pytest.approx(expected[0, 2], abs=1e-9)


@pytest.mark.parametrize(
    "container", ["Jets with mass", "awkward four-vectors", "awkward (pt, eta, phi, mass)"]
)
def test_spherical_measure_uses_masses_of_four_vectors(container):
    cartesian = np.split(P4[[3, 0, 1, 2]].T, np.cumsum(COUNTS)[:-1])
    expected = jetray.emds(cartesian, measure="spherical", coords="cartesian")
    assert jetray.emds(CONTAINERS[container], measure="spherical") == pytest.approx(expected)
    if container.startswith("awkward"):
        pair = CONTAINERS[container][0], CONTAINERS[container][2]
        assert jetray.emd(*pair, measure="spherical") == pytest.approx(expected[0, 2])


@pytest.mark.parametrize(
    ("events", "message"),
    [
        (EVENTS[0], r"Jet 0 has the shape \(3,\)"),
        (7, "Expected a sequence of events"),
        ("jets.root", "Jet 0 is not a rectangular array"),
        (make_records(pt=PT, phi=PHI), "It holds pt, phi"),
        (ak.Array([[[1, 0, 0]], [[1, 0]]]), "Jet 1 has the shape"),
        (ak.Array([[[1, 0, 0]], None]), "Jet 1 is not"),
        (
            ak.Array([[{"pt": 1, "y": None, "phi": 0}, {"pt": 1, "y": 0, "phi": 0}]]),
            "y is NaN or infinite",
        ),
    ],
)
def test_emds_rejects_invalid_containers(events, message):
    with pytest.raises(jetray.JetrayError, match=message):
        jetray.emds(events)
