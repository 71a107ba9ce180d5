"""Compiled training and estimation: one set of Numba kernels serves every shape of network."""
