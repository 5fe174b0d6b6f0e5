import numpy as np
import pytest

import jetray
from jetray.data.files import BUNDLED_SAMPLE
from jetray.jets import Jets, wrap_phi
from jetray.observables.features import (
    compute_shape_features,
    compute_tested_observables,
    compute_wta_subjettiness,
)


def test_compute_wta_subjettiness_uses_same_axes_as_fastjet():
    fastjet = pytest.importorskip("fastjet")
    jets = jetray.read(BUNDLED_SAMPLE / "val_5M")[::25]
    definition = fastjet.JetDefinition(fastjet.kt_algorithm, 100.0, fastjet.WTA_pt_scheme)
    for jet, taus in zip(jets, compute_wta_subjettiness(jets).T, strict=True):
        particles = [fastjet.PtYPhiM(*row) for row in jet.tolist()]
        sequence = fastjet.ClusterSequence(particles, definition)
        for n, actual in enumerate(taus, start=1):
            axes = np.array([(axis.rap(), axis.phi()) for axis in sequence.exclusive_jets(n)])
            distances = np.hypot(jet[:, 1:2] - axes[:, 0], wrap_phi(jet[:, 2:] - axes[:, 1]))
            assert actual == pytest.approx(jet[:, 0] @ distances.min(1), rel=1e-6)


def test_features_are_finite_with_fewer_constituents_than_axes():
    pt = np.array([5.0, 3, 1, 2, 2])
    deta = np.array([0, 0.1, -0.3, 0.2, 0.2])
    jets = Jets.from_relative(pt, deta, np.zeros(5), np.array([1, 2, 2]), np.zeros((2, 3)))
    actual = compute_tested_observables(jets)
    assert actual["tau21"].tolist() == actual["tau32"].tolist() == [0, 0, 0]
    expected_shapes = [0.625, 0.75, 0.25, 0.25, 0.3741, 0.15]
    assert compute_shape_features(jets)[1, :6] == pytest.approx(expected_shapes, abs=1e-4)
