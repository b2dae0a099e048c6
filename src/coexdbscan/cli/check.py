"""`coexdbscan check`."""

from pathlib import Path

import click

from coexdbscan.cli.options import PATH
from coexdbscan.errors import JobError


@click.command()
@click.argument("job", type=PATH)
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    help="Estimate peak scratch for this many workers. The default is one for each core.",
)
def check(job: Path, workers: int | None) -> None:
    """Read a few granules, and show what a run would do and need.

    Exits with 2 if it read the whole input and nothing is kept.
    """
    from coexdbscan.analysis.advice.check import check
    from coexdbscan.pipeline.methods.registry import load_job

    report = check(load_job(job), workers)
    click.echo(report)
    if report.complete and not report.kept:
        raise JobError(f"{job} keeps no observation")
