"""Held-out error: how well clusters predict observations that they were not made from."""
