"""`coexdbscan export`."""

from datetime import datetime
from pathlib import Path
from typing import cast

import click

from coexdbscan.cli import options
from coexdbscan.cli.options import PATH
from coexdbscan.cli.results import open_period
from coexdbscan.cli.track import write_tracks


@click.command()
@click.argument("result")
@click.argument(
    "what",
    type=click.Choice(
        ["clusters", "borders", "outlines", "tracks", "paths", "events", "observations"]
    ),
    metavar="WHAT",
)
@click.argument("file", type=PATH)
@options.period
@options.select
@options.overwrite
@click.option("--tracks", "tracked", is_flag=True, help="Give each observation its track number.")
@options.pixel
@options.tracking
@options.where
def export(
    result: str,
    what: str,
    file: Path,
    since: datetime | None,
    until: datetime | None,
    select: str | None,
    overwrite: bool,
    tracked: bool,
    pixel_km: float | None,
    **tracking: object,
) -> None:
    """Write part of a result to a file that other programs read.

    \b
    WHAT          FILE ends in
    clusters      .csv, .parquet or .geojson
    borders       the same, under a merge constraint
    tracks        the same; also their `paths` and `events`
    observations  the same, or .nc
    outlines      .geojson or .parquet, with the geo extra

    The options from --distance on apply only to tracks and --tracks, as in `coexdbscan track`.
    Those that say where the work runs apply to outlines too.
    """
    from coexdbscan.analysis.export.borders import export_borders
    from coexdbscan.analysis.export.outlines import export_outlines
    from coexdbscan.analysis.export.tables import (
        TABLE_SUFFIXES,
        TRACK_TABLES,
        destination,
        export_clusters,
        export_observations,
    )
    from coexdbscan.pipeline.session import Where

    placing = Where.__annotations__ if what == "outlines" else {}
    flags = [flag for name, flag in options.given(tracking).items() if name not in placing]
    if tracked and what != "observations":
        raise click.UsageError("--tracks applies only to observations")
    if pixel_km is not None and what != "outlines":
        raise click.UsageError("--pixel applies only to outlines")
    if flags and what not in TRACK_TABLES and not tracked:
        raise click.UsageError(f"{min(flags)} applies only to tracks")
    part = open_period(result, since, until, select)
    if what in TRACK_TABLES:
        write_tracks(part, {what: file}, overwrite, **tracking)
    elif what == "outlines":
        where = {name: tracking[name] for name in tracking.keys() & placing}
        export_outlines(part, file, overwrite=overwrite, pixel_km=pixel_km, **cast(Where, where))
    elif what == "borders":
        export_borders(part, file, overwrite=overwrite)
    elif tracked:
        destination(file, (".nc", *TABLE_SUFFIXES), overwrite)  # before the long part
        found = write_tracks(part, {}, overwrite, **tracking)
        export_observations(part, file, overwrite=overwrite, tracks=found)
    else:
        write = export_clusters if what == "clusters" else export_observations
        write(part, file, overwrite=overwrite)
    click.echo(f"Wrote {file}")
