"""`coexdbscan check`."""

from pathlib import Path

import click

from coexdbscan.cli.options import PATH
from coexdbscan.errors import JobError


@click.command()
@click.argument("job", type=PATH)
def check(job: Path) -> None:
    """Read a few granules, and show what a run would do and need.

    Exits with 2 if it read the whole input and nothing is kept.
    """
    from coexdbscan.analysis.advice.check import check
    from coexdbscan.pipeline.methods.registry import load_job

    report = check(load_job(job))
    click.echo(report)
    if report.complete and not report.kept:
        raise JobError(f"{job} keeps no observation")
