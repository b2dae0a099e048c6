"""`coexdbscan verify`."""

import sys

import click

from coexdbscan.errors import ResultError


@click.command()
@click.argument("result")
def verify(result: str) -> None:
    """Read a whole result, and compare its checksums.

    Exits with 1 if anything is damaged or missing, and says how to have it redone.
    """
    from coexdbscan.storage.locate import locate
    from coexdbscan.store.integrity import verify

    report = verify(locate(result))
    click.echo(report)
    if report.damage:
        sys.exit(ResultError.exit_code)
