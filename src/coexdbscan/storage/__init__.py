"""Bytes at a place: what scratch and results need of a disk or a bucket."""
