"""`coexdbscan track`."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from coexdbscan.cli import options, output
from coexdbscan.cli.options import PATH
from coexdbscan.cli.results import open_period

if TYPE_CHECKING:
    from coexdbscan.analysis.tracks.tracking import Tracks
    from coexdbscan.api.result import Result


def write_tracks(
    result: "Result", files: dict[str, Path], overwrite: bool, **arguments: Any
) -> "Tracks":
    """Follow the clusters, and write each table that `files` names."""
    from coexdbscan.analysis.export.tables import TABLE_SUFFIXES, destination, export_tracks
    from coexdbscan.analysis.tracks.tracking import track

    for path in files.values():
        destination(path, TABLE_SUFFIXES, overwrite)  # before the long part
    found = track(result, **arguments)
    for table, path in files.items():
        export_tracks(found, path, table, overwrite=overwrite)
    return found


@click.command()
@click.argument("result")
@options.tracking
@options.period
@options.select
@click.option(
    "--output", "-o", "tracks", type=PATH, help="Write the tracks, as .csv, .parquet or .geojson."
)
@click.option("--paths", type=PATH, help="Write each track's clusters, in the same way.")
@click.option(
    "--events", type=PATH, help="Write the births, ends, merges and splits, in the same way."
)
@options.overwrite
@options.where
def track(
    result: str,
    since: datetime | None,
    until: datetime | None,
    select: str | None,
    **arguments: Any,
) -> None:
    """Follow clusters from window to window.

    It runs in this process, unless an option asks for workers.
    """
    asked = {table: arguments.pop(table) for table in ("tracks", "paths", "events")}
    files = {table: path for table, path in asked.items() if path}
    found = write_tracks(open_period(result, since, until, select), files, **arguments)
    click.echo(repr(found).strip("<>"))
    longest = found.tracks.nlargest(output.SHOWN, ["windows", "max_size"])
    columns = ["track", "start", "lifetime", "began", "ended", "distance_km", "max_size"]
    output.show(longest[columns].round({"distance_km": 0}), "\nThe longest tracks:\n")
    for path in files.values():
        click.echo(f"Wrote {path}", err=True)
