"""`coexdbscan suggest`."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from coexdbscan.analysis.options import share
from coexdbscan.cli import options, output
from coexdbscan.cli.options import PATH, parsing

if TYPE_CHECKING:
    from coexdbscan.pipeline.session import Where


@click.command()
@click.argument("job", type=PATH)
@click.option(
    "--noise",
    metavar="SHARE",
    callback=parsing(share),
    help="Find the eps that leaves this share of noise, such as 10%.  [default: take the knee]",
)
@options.plot
@options.skip_unreadable
@options.where
def suggest(
    job: Path,
    noise: float | None,
    plot: Path | None,
    skip_unreadable: bool,
    **where: "Unpack[Where]",
) -> None:
    """Suggest an eps for a job.

    It comes from the k-distances, under the job's min_samples and constraints.
    """
    from coexdbscan.analysis.parameters import suggest_eps

    output.check_names(False, plot=plot)
    found = suggest_eps(job, noise=noise, skip_unreadable=skip_unreadable, **where)
    click.echo(f"eps: {found.eps:g} km  # leaves {found.noise:.1%} noise")
    if plot:
        from coexdbscan.analysis.plots.choices import plot_k_distances

        output.save(plot_k_distances(found), plot)
