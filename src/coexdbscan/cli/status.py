"""`coexdbscan status`."""

import json
from pathlib import Path

import click

from coexdbscan.cli.options import PATH


@click.command()
@click.argument("result", type=PATH)
@click.option(
    "--json", "as_json", is_flag=True, help="Print the status as JSON, with every window."
)
def status(result: Path, as_json: bool) -> None:
    """Show what is done, pending and skipped in a result."""
    from coexdbscan.pipeline.status import status, status_text

    report = status(result)
    click.echo(json.dumps(report, indent=2) if as_json else status_text(report))
