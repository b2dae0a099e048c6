"""`coexdbscan report`."""

from pathlib import Path

import click

from coexdbscan.cli import options
from coexdbscan.cli.options import PATH
from coexdbscan.cli.output import check_folder
from coexdbscan.cli.results import open_selected


@click.command()
@click.argument("result")
@click.option(
    "--output", "-o", type=PATH, default="report.html", show_default=True, help="Write this file."
)
@options.select
@options.drawing
def report(
    result: str,
    output: Path,
    select: str | None,
    window: str | None,
    view: str,
    values: tuple[tuple[str, str], ...],
    tiles: bool,
) -> None:
    """Write one self-contained HTML page about a result."""
    from coexdbscan.analysis.report import write_report

    check_folder(output)
    write_report(
        open_selected(result, select),
        output,
        values=values or None,
        window=window,
        view=view,
        tiles=tiles,
    )
    click.echo(f"Wrote {output}")
