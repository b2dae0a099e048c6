"""Frequency maps and composites over many windows."""
