"""The inputs of a user's module, in plain torch operations that can be exported to ONNX."""

import torch
from torch import Tensor

FEATURE_COUNT = 9


def compute_module_inputs(particles: Tensor, reflections: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the (jets, 9, n) features, (jets, 4, n) four-vectors and (jets, 1, n) mask.

    The arguments are those of `PaddedClassifier.classify_particles`. The first seven features are
    those of JetClass_kin.yaml in the repository jet-universe/particle_transformer, with the sum of
    the constituents as the jet. The last two are `reflections`. All three tensors are zero for
    padding, and share no memory, so a module may modify them.
    """
    pt, deta, dphi = particles.unbind(1)  # each (jets, n)
    px, py = pt * dphi.cos(), pt * dphi.sin()
    pz, energy = pt * deta.sinh(), pt * deta.cosh()
    jet_pt = (px.sum(1, keepdim=True) ** 2 + py.sum(1, keepdim=True) ** 2).sqrt()  # (jets, 1)
    jet_energy = energy.sum(1, keepdim=True)
    features = [
        _standardise_feature(pt.log(), centre=1.7, scale=0.7),
        _standardise_feature(energy.log(), centre=2.0, scale=0.7),
        _standardise_feature((pt / jet_pt).log(), centre=-4.7, scale=0.7),
        _standardise_feature((energy / jet_energy).log(), centre=-4.7, scale=0.7),
        _standardise_feature((deta**2 + dphi**2).sqrt(), centre=0.2, scale=4.0),
        deta,
        dphi,
        *(flag[:, None].expand_as(pt) for flag in reflections.unbind(1)),
    ]
    mask = pt[:, None] > 0  # (jets, 1, n)
    return (
        torch.where(mask, torch.stack(features, dim=1), 0),
        torch.stack([px, py, pz, energy], dim=1),
        mask.to(pt.dtype),
    )


def _standardise_feature(values: Tensor, centre: float, scale: float) -> Tensor:
    return ((values - centre) * scale).clamp(-5, 5)
