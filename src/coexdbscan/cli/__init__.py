"""The command line. Each command imports what it needs when it runs, so that all start quickly."""

from coexdbscan.cli import jobs, outputs
from coexdbscan.cli.common import main

__all__ = ["jobs", "main", "outputs"]
