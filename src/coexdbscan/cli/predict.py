"""`coexdbscan predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from coexdbscan.cli import options, output
from coexdbscan.cli.options import PATH
from coexdbscan.cli.results import open_selected
from coexdbscan.errors import JobError

if TYPE_CHECKING:
    from coexdbscan.pipeline.session import Where


@click.command()
@click.argument("result")
@click.argument("points", type=PATH)
@click.option(
    "--output",
    "-o",
    "labels",
    type=PATH,
    required=True,
    help="Write the points with their window and label, as .csv or .parquet.",
)
@click.option(
    "--table",
    "keys",
    metavar="KEY=VALUE",
    multiple=True,
    help="How a CSV file is written, as under input.table in a job, such as date_order=dmy.",
)
@options.select
@options.overwrite
@options.where
def predict(
    result: str,
    points: Path,
    labels: Path,
    *,
    keys: tuple[str, ...],
    select: str | None,
    overwrite: bool,
    **where: "Unpack[Where]",
) -> None:
    """Label new points by the nearest core point within eps.

    POINTS is a CSV or Parquet table with lon, lat and, if the job has windows, time. It runs in
    this process, unless an option asks for workers.
    """
    from coexdbscan.analysis import point_files, prediction

    output.check_names(overwrite, labels)
    part = open_selected(result, select)
    names = prediction.needed_columns(part)
    located, table = point_files.read_points(points, names, point_files.table_format(keys))
    taken = {"window", "label"}.intersection(table.columns)
    if taken:
        raise JobError(
            f"{points} already has a column {min(taken)}, which would be lost. Rename it"
        )
    found = prediction.predict(part, located, **where)
    click.echo(f"{(found['label'] >= 0).sum():,} of {len(found):,} points are in a cluster")
    if labels.suffix.lower() == ".csv":
        table = point_files.without_formulas(table)
    output.write(table.assign(window=found["window"].array, label=found["label"].array), labels)
