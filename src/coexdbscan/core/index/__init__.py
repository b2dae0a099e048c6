"""Spatial indexes, and searching them."""
