"""The exact transport solver and its Numba kernels."""
