import numpy as np
import torch

from jetray.density.tokenizer import Binning
from jetray.taggers.features import compute_module_inputs
from jetray.taggers.padded import pad_tokens
from tests.networks import make_random_tokens


def test_compute_module_inputs_follows_weaver_data_config():
    """The expected values are the formulas of JetClass_kin.yaml, on the exported four-vectors."""
    binning = Binning()
    tokens = make_random_tokens(20, binning=binning)
    reflections = np.random.default_rng(0).integers(2, size=(20, 2)).astype(np.float32)
    particles = torch.from_numpy(pad_tokens(tokens, binning))
    features, vectors, mask = compute_module_inputs(particles, torch.from_numpy(reflections))

    jets = binning.decode_preserving_order(tokens)
    momenta = jets.p4 * [[1], [1], [-1], [1]]  # as in JetClass, Δη is reversed if the jet's η ≤ 0
    for index, p4 in enumerate(np.split(momenta, jets.offsets[1:-1], axis=1)):
        px, py, pz, energy = p4
        pt = np.hypot(px, py)
        eta, phi = np.arcsinh(pz / pt), np.arctan2(py, px)
        standardised = [
            (np.log(pt) - 1.7) * 0.7,
            (np.log(energy) - 2.0) * 0.7,
            (np.log(pt / np.hypot(px.sum(), py.sum())) + 4.7) * 0.7,
            (np.log(energy / energy.sum()) + 4.7) * 0.7,
            (np.hypot(eta, phi) - 0.2) * 4,
        ]
        flags = reflections[index, :, None].repeat(len(pt), axis=1)
        expected_features = np.vstack([np.clip(standardised, -5, 5), eta, phi, flags])
        padding = (0, 0), (0, particles.shape[2] - len(pt))
        np.testing.assert_allclose(features[index], np.pad(expected_features, padding), atol=1e-4)
        np.testing.assert_allclose(vectors[index], np.pad(p4, padding), rtol=1e-4, atol=1e-4)
        np.testing.assert_array_equal(mask[index], np.pad(np.ones((1, len(pt))), padding))
