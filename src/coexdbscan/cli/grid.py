"""`coexdbscan grid`."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from coexdbscan.cli import options
from coexdbscan.cli.options import PATH
from coexdbscan.cli.results import open_period
from coexdbscan.errors import JobError

if TYPE_CHECKING:
    from coexdbscan.pipeline.session import Where


@click.command()
@click.argument("result")
@click.argument("output", type=PATH)
@click.option("--degrees", default=1.0, show_default=True, help="Make cells this wide and high.")
@click.option(
    "--composite",
    "composites",
    multiple=True,
    metavar="NAME[=EXPRESSION]",
    help="Also map the mean and standard deviation of this column or expression. "
    "Repeat it for more.",
)
@click.option(
    "--by",
    type=click.Choice(["month", "season", "monthly", "yearly"]),
    help="Make a map for each month or season of all years together, or a series in time.",
)
@click.option("--region", metavar="WEST,EAST,SOUTH,NORTH", help="Map only this area.")
@options.period
@options.select
@options.overwrite
@options.where
def grid(
    result: str,
    output: Path,
    *,
    degrees: float,
    composites: tuple[str, ...],
    by: str | None,
    region: str | None,
    since: datetime | None,
    until: datetime | None,
    select: str | None,
    overwrite: bool,
    **where: "Unpack[Where]",
) -> None:
    """Map how often each cell was in a cluster, in a netCDF file.

    It runs in this process, unless an option asks for workers.
    """
    from coexdbscan.analysis.export.tables import destination
    from coexdbscan.storage.disk import OnDisk

    destination(output, [".nc"], overwrite)
    pairs = [each.partition("=") for each in composites]
    named = {name.strip(): text or name for name, _, text in pairs}
    if len(named) < len(pairs):
        raise JobError("--composite: a name is given twice")
    part = open_period(result, since, until, select)
    maps = part.grid(degrees, composites=named, by=by, region=region, **where)
    with OnDisk(output).create() as file:
        try:
            maps.to_netcdf(file.name, engine="netcdf4")
        except RuntimeError as error:  # how netCDF4 reports a full disk
            raise OSError(None, f"cannot be written ({error})", str(output)) from error
    click.echo(f"Wrote {output}")
