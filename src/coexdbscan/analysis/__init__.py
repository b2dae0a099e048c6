"""Plots, choosing parameters, stability, tracks and export."""
