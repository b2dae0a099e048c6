"""The command line. Each command imports what it needs when it runs, so that all start quickly."""

from coexdbscan.cli import choices, jobs, outputs
from coexdbscan.cli.common import main

__all__ = ["choices", "jobs", "main", "outputs"]
