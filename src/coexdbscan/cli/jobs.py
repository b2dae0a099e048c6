"""The commands that write, check and run jobs."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from coexdbscan.cli.common import PATH, main, placement_options
from coexdbscan.errors import JobError, ResultError

INCOMPLETE = 3


@main.command()
@click.argument("job", type=PATH)
@placement_options
@click.option("--overwrite", is_flag=True, help="Build the result anew, even if the job changed.")
@click.option("--prune", is_flag=True, help="Remove granules that have vanished from the input.")
@click.option("--skip-unreadable", is_flag=True, help="Record unreadable granules and go on.")
def run(job: Path, **options: Any) -> None:
    """Bring a job's result up to date, doing only what is needed.

    \b
    Exit codes:
      0  the result is up to date
      1  the run failed; finished work is kept
      2  the job or an option is wrong
      3  granules were skipped, or windows wait for missing ones
      4  another run holds the lock
    """
    from coexdbscan.api.run import run

    summary = run(job, **options).summary
    if summary and not summary.complete:
        sys.exit(INCOMPLETE)


@main.command()
@click.argument("result", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every window.")
def status(result: Path, as_json: bool) -> None:
    """Show what is done, pending and skipped in a result."""
    from coexdbscan.pipeline.status import status, status_text

    report = status(result)
    click.echo(json.dumps(report, indent=2) if as_json else status_text(report))


@main.command()
@click.argument("result", type=PATH)
def verify(result: Path) -> None:
    """Read a whole result, and compare its checksums.

    Exits with 1 if anything is damaged or missing, and says how to have it redone.
    """
    from coexdbscan.store.integrity import verify

    report = verify(result)
    click.echo(report)
    if report.damage:
        sys.exit(ResultError.exit_code)


@main.command()
@click.argument("granule")
@click.option(
    "--job", "-o", type=PATH, default="job.yaml", show_default=True, help="File to write."
)
def init(granule: str, job: Path) -> None:
    """List what a granule holds, and write a job that runs on it."""
    from coexdbscan.analysis.advice.starter import describe, write_job

    click.echo(describe(granule))
    for doubt in write_job(granule, job):
        click.echo(f"\n{doubt}")
    click.echo(f"\nWrote {job}. Edit it, then try `coexdbscan check` and `coexdbscan run` on it.")


@main.command()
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
