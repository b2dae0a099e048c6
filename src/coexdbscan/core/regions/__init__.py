"""Dividing clusters into regions under a merge constraint. Start at `program`."""
