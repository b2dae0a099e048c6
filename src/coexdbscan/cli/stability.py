"""`coexdbscan stability`."""

from pathlib import Path
from typing import Any

import click

from coexdbscan.analysis.options import box
from coexdbscan.cli import options, output
from coexdbscan.cli.options import PATH, parsing
from coexdbscan.job.dates import instant


@click.command()
@click.argument("result")
@click.option(
    "--window",
    metavar="START",
    callback=parsing(instant),
    help="Rerun the window that starts then. Leave it out if the result has only one.",
)
@click.option(
    "--region",
    metavar="W,E,S,N",
    callback=parsing(box),
    help="Rerun only the part of the window within these edges, in degrees.",
)
@click.option(
    "--shuffles",
    type=int,
    help="Rerun it in this many random orders.  [default: 10, under a gate or for bacteria_farm]",
)
@click.option(
    "--halves",
    type=int,
    help="Rerun it on this many random halves instead.  [default: 10, for any other job]",
)
@click.option("--seed", default=0, show_default=True, help="Draw the reruns from this seed.")
@click.option("--clusters", type=PATH, help="Write each cluster's score, as .csv or .parquet.")
@click.option(
    "--observations", type=PATH, help="Write each observation's score, as .csv or .parquet."
)
@options.overwrite
@options.where
def stability(
    result: str,
    clusters: Path | None,
    observations: Path | None,
    overwrite: bool,
    **arguments: Any,
) -> None:
    """See which clusters come back when a window is rerun.

    It reruns in other orders or on random halves: in this process, unless an option asks for
    workers. A stable region is no evidence of a border: for that, see `evidence` in
    result.borders().
    """
    from coexdbscan.analysis.reruns import stability

    output.check_names(overwrite, clusters, observations)
    found = stability(result, **arguments)
    click.echo(found)
    output.show(found.clusters.nlargest(output.SHOWN, "size").round(2), "\nThe largest clusters:\n")
    output.write(found.clusters, clusters)
    output.write(found.observations, observations)
