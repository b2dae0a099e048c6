"""`coexdbscan predict`."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from coexdbscan.cli import options, output
from coexdbscan.cli.options import PATH
from coexdbscan.cli.results import open_selected
from coexdbscan.errors import JobError

if TYPE_CHECKING:
    import pandas as pd

    from coexdbscan.pipeline.session import Where


def _read(path: Path) -> "pd.DataFrame":
    import pandas as pd

    if path.suffix.lower() not in (".csv", ".parquet"):
        raise JobError(f"{path}: the name must end in .csv or .parquet")
    try:
        if path.suffix.lower() == ".csv":
            types = defaultdict(lambda: "str", lon="float64", lat="float64")  # so 007 stays 007
            blank = {"lon": [""], "lat": [""]}  # which `predict` then refuses by its row
            return pd.read_csv(path, dtype=types, keep_default_na=False, na_values=blank)
        return pd.read_parquet(path)
    except ValueError as error:
        raise JobError(f"{path} cannot be read: {error}") from None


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
@options.select
@options.overwrite
@options.where
def predict(
    result: str,
    points: Path,
    labels: Path,
    *,
    select: str | None,
    overwrite: bool,
    **where: "Unpack[Where]",
) -> None:
    """Label new points by the nearest core point within eps.

    POINTS is a .csv or .parquet table with lon, lat and, if the job has windows, time. It runs in
    this process, unless an option asks for workers.
    """
    from coexdbscan.analysis import prediction

    output.check_names(overwrite, labels)
    part = open_selected(result, select)
    table = _read(points)
    if any(table.index.names):
        table = table.reset_index()
    taken = {"window", "label"}.intersection(table.columns)
    if taken:
        raise JobError(
            f"{points} already has a column {min(taken)}, which would be lost. Rename it"
        )
    found = prediction.predict(part, table, **where)
    click.echo(f"{(found['label'] >= 0).sum():,} of {len(found):,} points are in a cluster")
    output.write(table.assign(window=found["window"].array, label=found["label"].array), labels)
