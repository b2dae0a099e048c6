"""`coexdbscan verify`."""

import sys
from pathlib import Path

import click

from coexdbscan.cli.options import PATH
from coexdbscan.errors import ResultError


@click.command()
@click.argument("result", type=PATH)
def verify(result: Path) -> None:
    """Read a whole result, and compare its checksums.

    Exits with 1 if anything is damaged or missing, and says how to have it redone.
    """
    from coexdbscan.storage.disk import OnDisk
    from coexdbscan.store.integrity import verify

    report = verify(OnDisk(result))
    click.echo(report)
    if report.damage:
        sys.exit(ResultError.exit_code)
