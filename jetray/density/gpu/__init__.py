"""Device detection, memory budgets, CUDA helpers and `torch.compile`."""
