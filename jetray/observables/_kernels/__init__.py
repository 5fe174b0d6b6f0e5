"""The Numba kernels behind the observables."""
