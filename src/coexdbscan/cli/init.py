"""`coexdbscan init`."""

import math
import shlex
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
@click.option(
    "--variable",
    "-v",
    "variables",
    multiple=True,
    help="Read this variable, given by its path or the end of it. Repeat the option for several. "
    "The default is the product's main variable.",
)
@click.option(
    "--level",
    type=float,
    help="Read a profile at the level nearest to this height, in the file's units. "
    "The default is the median height.",
)
@click.option(
    "--products",
    type=PATH,
    help="A YAML file of your own entries for the table of products. They come first.",
)
@click.option("--overwrite", is_flag=True, help="Replace the job if it already exists.")
def init(
    granule: str,
    job: Path,
    variables: tuple[str, ...],
    level: float | None,
    products: Path | None,
    overwrite: bool,
) -> None:
    """List what a granule holds, and write a job for it."""
    from coexdbscan.analysis.advice.starter import describe, write_job
    from coexdbscan.job.hints import FILL_IN, unfilled
    from coexdbscan.job.yaml_file import read_yaml

    if level is not None and not math.isfinite(level):
        raise click.BadParameter("must be a finite number", param_hint="--level")
    click.echo(describe(granule))
    for remark in write_job(granule, job, variables, level, products=products, overwrite=overwrite):
        click.echo(f"\n{remark}")
    marked = unfilled(read_yaml(job))
    task = f"Replace {FILL_IN} in {', '.join(marked)}, then try" if marked else "Try it"
    # A name that starts with a dash would be taken for an option.
    path = shlex.quote(f"./{job}" if str(job).startswith("-") else str(job))
    click.echo(f"\nWrote {job}. {task}:")
    click.echo(f"  coexdbscan check {path}\n  coexdbscan run {path}")
