"""Bacteria-Farm on arrays."""
