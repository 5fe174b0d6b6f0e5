"""Muon: an optimiser for hidden matrices that sets the singular values of each update to about 1.

`torch.optim.Muon` computes the same update, but one matrix at a time and in bfloat16, which most
CPUs only emulate. This implementation batches the matrices of each shape.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of an odd quintic polynomial
_NEWTON_SCHULZ_ITERATION_COUNT = 5


class Muon(torch.optim.Optimizer):
    """Muon with updates scaled to the RMS of AdamW's, so that both can use one learning rate."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        matrices_by_type: dict[tuple[torch.Size, torch.dtype], list[Tensor]] = {}
        for matrix in matrices:
            matrices_by_type.setdefault((matrix.shape, matrix.dtype), []).append(matrix)
        groups = [{"params": group} for group in matrices_by_type.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices = group["params"]
            learning_rate = group["lr"]
            gradients = torch.stack(list(map(_get_gradient, matrices)))  # (matrices, m, n)
            state = self.state[matrices[0]]  # the first matrix stores the state of its group
            momentum = state.setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - _MOMENTUM)
            updates = _orthogonalise_matrices(gradients.lerp_(momentum, _MOMENTUM))  # Nesterov
            scale = 0.2 * max(updates.shape[1:]) ** 0.5
            torch._foreach_mul_(matrices, 1 - learning_rate * group["weight_decay"])
            torch._foreach_add_(
                matrices, updates.contiguous().unbind(), alpha=-learning_rate * scale
            )


def _get_gradient(matrix: Tensor) -> Tensor:
    """Return the gradient, which is zero if the forward pass did not use `matrix`."""
    return torch.zeros_like(matrix) if matrix.grad is None else matrix.grad


def _orthogonalise_matrices(x: Tensor) -> Tensor:
    """Bring the singular values of (matrices, m, n) `x` near 1, by Newton–Schulz iterations."""
    if x.shape[1] > x.shape[2]:
        return _orthogonalise_matrices(x.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(_NEWTON_SCHULZ_ITERATION_COUNT):
        gram = x @ x.mT  # (matrices, m, m)
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)  # b G + c G²
        x = torch.baddbmm(x, polynomial, x, beta=a)  # a X + (b G + c G²) X
    return x
