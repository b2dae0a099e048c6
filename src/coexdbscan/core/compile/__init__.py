"""Compiling kernels and users' constraints with Numba."""
