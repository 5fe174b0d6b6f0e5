from dataclasses import replace

import numpy as np
import pytest

import jetray
from jetray import prepare
from jetray.data.files import BUNDLED_SAMPLE
from tests.geometry.oracle import make_jet


@pytest.fixture(scope="module")
def jets():
    return jetray.read(BUNDLED_SAMPLE)[::200]


def test_prepare_rotates_and_reflects_and_preserves_pt(jets):
    prepared = prepare(jets)
    assert np.array_equal(prepared.id, jets.id)
    for before, after in zip(jets, prepared, strict=True):
        pt, y, phi = after.T
        assert pt == pytest.approx(before[:, 0])
        assert (pt * y * phi).sum() == pytest.approx(0, abs=1e-9)
        assert (pt * phi**2).sum() > (pt * y**2).sum()
        assert min(pt[y > 0].sum(), pt[phi > 0].sum()) >= pt.sum() / 2


def test_prepare_centres_summed_four_vector(jets):
    centred = prepare(jets, rotate=False, reflect=False)
    for component in centred.p4[1:3]:
        assert np.add.reduceat(component, centred.offsets[:-1]) == pytest.approx(0, abs=1e-2)


@pytest.mark.parametrize("seed", range(10))
def test_prepare_is_invariant_under_translation_reflection_and_rotation(seed):
    random = np.random.default_rng(seed)
    original = make_jet(random, 12)
    translated = original * [1, *random.choice([-1, 1], 2)] + [0, random.normal(), 3.1]
    translated[:, 2] = (translated[:, 2] + np.pi) % (2 * np.pi) - np.pi
    cos, sin = np.cos(seed), np.sin(seed)
    rotated = original @ [[1, 0, 0], [0, cos, sin], [0, -sin, cos]]
    assert np.subtract(*prepare([original, translated])) == pytest.approx(0, abs=1e-9)
    assert np.subtract(*prepare([original, rotated], centre=False)) == pytest.approx(0, abs=1e-9)


def test_prepare_applies_radius_before_total():
    events = [[[3, 0.1, 0], [1, 0, 0.2], [4, 0.6, 0], [0, 0, 0]]]
    no_transforms = {"centre": False, "rotate": False, "reflect": False}
    assert prepare(events, radius=0.5, total=400, **no_transforms)[0][:, 0] == pytest.approx(
        [300, 100]
    )
    with pytest.raises(jetray.JetrayError, match="Jet 0 has no pT to rescale"):
        prepare(events, radius=0.05, total=400, **no_transforms)


def test_prepare_rejects_invalid_particles(jets):
    with pytest.raises(jetray.JetrayError, match="Jet 1 has a negative weight"):
        prepare([[[1, 0, 0]], [[-1, 0, 0]]])
    with pytest.raises(jetray.JetrayError, match="Jet 0 has a four-vector that is NaN"):
        prepare(replace(jets, p4=jets.p4 * np.nan))
