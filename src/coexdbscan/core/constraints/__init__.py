"""The kinds of constraint, the built-in ones, and how kernels call them."""
