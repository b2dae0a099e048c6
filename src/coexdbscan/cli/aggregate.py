"""`coexdbscan aggregate`."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from coexdbscan.cli import options, output
from coexdbscan.cli.options import PATH
from coexdbscan.cli.results import open_period
from coexdbscan.errors import JobError
from coexdbscan.text import counted

if TYPE_CHECKING:
    from coexdbscan.pipeline.session import Where


def _by_name(arguments: tuple[str, ...]) -> dict[str, str]:
    asked = {}
    for argument in arguments:
        name, _, text = (part.strip() for part in argument.partition("="))
        if not name.isidentifier() or not text:
            raise JobError(f'expected NAME=STATISTIC, such as peak="max(x)", not {argument!r}')
        if name in asked:
            raise JobError(f"{name}: it is given twice")
        asked[name] = text
    return asked


@click.command()
@click.argument("result")
@click.argument("statistics", nargs=-1, required=True, metavar="NAME=STATISTIC...")
@click.option("--output", "-o", "file", type=PATH, help="Write the table, as .csv or .parquet.")
@options.period
@options.select
@options.overwrite
@options.where
def aggregate(
    result: str,
    statistics: tuple[str, ...],
    file: Path | None,
    since: datetime | None,
    until: datetime | None,
    select: str | None,
    overwrite: bool,
    **where: "Unpack[Where]",
) -> None:
    """Compute statistics of each cluster.

    Give each a name, as in peak="max(ch4 - background)". These are the statistics:

    \b
    count(x)  sum(x)  min(x)  max(x)  mean(x)  std(x)  median(x)
    quantile(x, 0.9)  weighted_mean(x, weight)  circular_mean(x)
    argmax(x) and argmin(x), which give a longitude, a latitude and a time

    x is any expression over the stored columns, lon, lat and time. The command runs in this
    process, unless an option asks for workers.
    """
    from coexdbscan.analysis.aggregates.table import aggregate as aggregate_clusters

    asked = _by_name(statistics)
    output.check_names(overwrite, file)
    table = aggregate_clusters(open_period(result, since, until, select), asked, **where)
    output.show(table.head(output.SHOWN))
    rest = "" if file or len(table) <= output.SHOWN else ". Write them all with --output"
    click.echo(counted(len(table), "cluster") + rest, err=True)
    output.write(table, file)
