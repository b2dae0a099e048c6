"""`coexdbscan report`."""

from pathlib import Path

import click

from coexdbscan.cli import options
from coexdbscan.cli.options import PATH


@click.command()
@click.argument("result", type=PATH)
@click.option(
    "--output", "-o", type=PATH, default="report.html", show_default=True, help="Write this file."
)
@options.drawing
def report(
    result: Path,
    output: Path,
    window: str | None,
    view: str,
    values: tuple[tuple[str, str], ...],
    tiles: bool,
) -> None:
    """Write one self-contained HTML page about a result."""
    from coexdbscan.analysis.report import write_report
    from coexdbscan.api.result import open_result

    write_report(
        open_result(result), output, values=values or None, window=window, view=view, tiles=tiles
    )
    click.echo(f"Wrote {output}")
