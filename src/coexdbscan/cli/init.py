"""`coexdbscan init`."""

from pathlib import Path

import click

from coexdbscan.cli.options import PATH


@click.command()
@click.argument("granule")
@click.option(
    "--job",
    "-o",
    type=PATH,
    default="job.yaml",
    show_default=True,
    help="Write the job to this file.",
)
def init(granule: str, job: Path) -> None:
    """List what a granule holds, and write a job that runs on it."""
    from coexdbscan.analysis.advice.starter import describe, write_job

    click.echo(describe(granule))
    for doubt in write_job(granule, job):
        click.echo(f"\n{doubt}")
    click.echo(f"\nWrote {job}. Edit it, then try `coexdbscan check` and `coexdbscan run` on it.")
