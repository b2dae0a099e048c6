"""`coexdbscan run`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from coexdbscan.cli import options
from coexdbscan.cli.options import PATH

INCOMPLETE = 3


@click.command()
@click.argument("job", type=PATH)
@options.where
@click.option("--overwrite", is_flag=True, help="Build the result anew, even if the job changed.")
@click.option("--prune", is_flag=True, help="Remove every granule that has left the input.")
@click.option(
    "--forget",
    metavar="GLOB",
    multiple=True,
    help="Remove only those vanished granules whose names match. Repeat it for more globs.",
)
@click.option(
    "--forget-before",
    metavar="DATE",
    help="Drop for good the windows before this date, or older than an age such as 90d.",
)
@click.option(
    "--forget-history",
    is_flag=True,
    help="Free the earlier states at once, so that no run up to this one can be rolled back.",
)
@options.skip_unreadable
@options.period
@click.option(
    "--scratch-limit", metavar="SIZE", help="Use at most this much scratch, such as 50GB."
)
@click.option(
    "--dry-run", is_flag=True, help="Say what would be read, recomputed and removed, and stop."
)
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON, also on failure.")
def run(job: Path, dry_run: bool, as_json: bool, **choices: Any) -> None:
    """Bring a job's result up to date, doing only what is needed.

    \b
    Exit codes:
      0  the result, or the chosen part of it, is up to date
      1  the run failed, or bad granules held their windows; finished work is kept
      2  the job or an option is wrong
      3  granules were skipped or lost, or windows wait for missing ones
      4  another run holds the lock
    """
    from coexdbscan.api import run as api
    from coexdbscan.store.runs import stop_of

    try:
        if dry_run:
            del choices["skip_unreadable"], choices["scratch_limit"]
            forecast = api.dry_run(job, **choices)
            return click.echo(json.dumps(asdict(forecast), indent=2) if as_json else forecast)
        summary = api.run(job, **choices).summary
    except BaseException as error:
        if as_json:
            done = error.summary.as_json() if hasattr(error, "summary") else {}
            click.echo(json.dumps(done | stop_of(error)._asdict(), indent=2))
        raise
    assert summary
    code = 0 if summary.complete else INCOMPLETE
    if as_json:
        click.echo(json.dumps(summary.as_json() | {"exit_code": code, "error": None}, indent=2))
    sys.exit(code)
