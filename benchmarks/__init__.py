"""Benchmarks. Run `make benchmark`; docs/performance.md has the figures and the method."""
