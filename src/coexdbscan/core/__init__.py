"""Clustering in memory: arrays in and arrays out."""
