"""`coexdbscan sweep`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from coexdbscan.analysis.options import parsed, parser_of, series
from coexdbscan.cli import options, output
from coexdbscan.cli.options import PATH, parsing
from coexdbscan.errors import JobError
from coexdbscan.job.quantities import distance_km


def _thresholds(texts: tuple[str, ...]) -> dict[str, list[float]]:
    pairs = [text.split("=", 1) for text in texts]
    if any(len(pair) < 2 for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise JobError(
            "--threshold: expected NAME=VALUES with each name once, as in delta=1e-5,1e-4"
        )
    return {
        name: parsed("--threshold", values, partial(series, parse=parser_of(name)))
        for name, values in pairs
    }


@click.command()
@click.argument("job", type=PATH)
@click.option(
    "--eps",
    metavar="VALUES",
    callback=parsing(partial(series, parse=distance_km)),
    help="Try these values of eps, such as 50km,100km or 50km:200km:25km.",
)
@click.option(
    "--min-samples",
    metavar="VALUES",
    callback=parsing(partial(series, parse=int)),
    help="Try these values of min_samples, such as 5,10,20 or 5:50:5.",
)
@click.option(
    "--min-cluster-size",
    metavar="VALUES",
    callback=parsing(partial(series, parse=int)),
    help="Try these values of min_cluster_size, such as 1,30,100.",
)
@click.option(
    "--threshold",
    "texts",
    metavar="NAME=VALUES",
    multiple=True,
    help="Try these values of a constraint's parameter, such as delta=1e-5,1e-4 or "
    "n_clusters=10:50:10. It may repeat.",
)
@click.option("--truth", metavar="NAME", help="Score against the true classes in this variable.")
@click.option(
    "--fit",
    nargs=2,
    metavar="X Y",
    help="Take mse from a line of Y on X.  [default: a constraint's]",
)
@click.option(
    "--held-out/--no-held-out",
    default=None,
    help="Compare each row's error on held-out points and blocks with that of position alone, "
    "which clusters it three times.  [default: only under a merge constraint, such as same_fit]",
)
@click.option(
    "--block-size",
    metavar="DISTANCE",
    callback=parsing(distance_km),
    help="Hold out blocks of this side, such as 500km.  [default: about 50 blocks in a window]",
)
@click.option(
    "--output", "-o", "file", type=PATH, help="Also write the table, as .csv or .parquet."
)
@options.plot
@options.overwrite
@options.skip_unreadable
@options.where
def sweep(
    job: Path,
    eps: list[float] | None,
    min_samples: list[int] | None,
    texts: tuple[str, ...],
    file: Path | None,
    plot: Path | None,
    overwrite: bool,
    **arguments: Any,
) -> None:
    """Cluster under every combination of some values.

    VALUES is a list with commas, in which FIRST:LAST:STEP is a range. The granules are read once,
    and no result is written.
    """
    from coexdbscan.analysis.holdout.table import GAIN_NOTE
    from coexdbscan.analysis.sweeps import sweep

    thresholds = _thresholds(texts)
    output.check_names(overwrite, file, plot=plot)
    axes = [eps, min_samples, arguments["min_cluster_size"], *thresholds.values()]
    varied = sum(len(set(values or ())) > 1 for values in axes)
    if plot and varied not in (1, 2):
        raise click.UsageError("--plot needs one or two parameters that vary")
    table = sweep(job, eps=eps, min_samples=min_samples, thresholds=thresholds, **arguments)
    output.show(table)
    if "gain" in table:
        click.echo(GAIN_NOTE, err=True)
    output.write(table, file)
    if plot:
        from coexdbscan.analysis.plots.choices import plot_sweep

        output.save(plot_sweep(table), plot)
