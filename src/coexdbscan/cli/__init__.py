"""The command line. Each command imports what it needs when it runs, so that all start quickly."""

from coexdbscan.cli.group import main

__all__ = ["main"]
