"""The job: what to compute, checked before any granule is opened."""
