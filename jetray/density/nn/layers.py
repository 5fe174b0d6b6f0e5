"""The linear layer and the embedding table that the backbone and the heads use."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_COSINE_TERM_COUNT = 12


def get_row_multiple(device: torch.device) -> int:
    """Return the multiple of rows to which batches are padded, so that few shapes occur."""
    return 256 if device.type == "cuda" else 32


def apply_linear(
    x: Tensor, weight: Tensor, bias: Tensor, gelu: bool = False, residual: Tensor | None = None
) -> Tensor:
    """Return x Wᵀ + b, followed by either GELU or the addition of `residual`."""
    is_cpu_inference = x.is_cpu and x.dtype == torch.float32 and not torch.is_grad_enabled()
    # oneDNN fuses the second step, and unlike MKL it uses AVX-512 on AMD processors too. But it
    # compiles a kernel for each shape, which is amortised in a small layer only if shapes recur.
    is_amortised = len(x) % get_row_multiple(x.device) == 0 or weight.numel() >= 2**16
    if is_cpu_inference and _HAS_AVX512 and is_amortised:
        fused_linear = torch.ops.mkldnn._linear_pointwise
        if residual is not None:
            return fused_linear.binary(x, residual, weight, bias, "add")
        return fused_linear(x, weight, bias, "gelu" if gelu else "none", [], "none")
    y = F.linear(x, weight, bias)
    if gelu:
        return F.gelu(y)
    return y if residual is None else residual + y


class Linear(nn.Linear):
    """`nn.Linear` with the optional fused GELU or residual of `apply_linear`."""

    def forward(self, x: Tensor, gelu: bool = False, residual: Tensor | None = None) -> Tensor:
        return apply_linear(x, self.weight, self.bias, gelu, residual)


class EmbeddingTable(nn.Module):
    """One vector per bin. With `smooth`, added cosine terms correlate neighbouring bins."""

    basis: Tensor  # (bins, bins + cosine terms)

    def __init__(self, bin_count: int, width: int, smooth: bool, init_scale: float) -> None:
        super().__init__()
        term_count = _COSINE_TERM_COUNT if smooth else 0
        frequencies = torch.arange(1, term_count + 1)
        phases = torch.linspace(0, torch.pi, bin_count)[:, None] * frequencies  # (bins, terms)
        basis = torch.cat([torch.eye(bin_count), torch.cos(phases)], 1)
        self.register_buffer("basis", basis, persistent=False)
        stds = torch.cat([torch.full((bin_count,), 0.1 if smooth else 1.0), 1 / frequencies])
        self.weight = nn.Parameter(init_scale * stds[:, None] * torch.randn(len(stds), width))

    def forward(self) -> Tensor:
        table = self.basis @ self.weight  # (bins, width)
        # A CPU accumulates a lookup's gradient in the table's dtype, and bfloat16 loses most terms.
        return table.float() if table.is_cpu else table
