"""`coexdbscan status`."""

import json
import sys

import click

from coexdbscan.cli.options import parsing
from coexdbscan.job.quantities import duration_ns

NOT_UP_TO_DATE = 3


@click.command()
@click.argument("result")
@click.option(
    "--json", "as_json", is_flag=True, help="Print the status as JSON, with every window and run."
)
@click.option(
    "--check",
    is_flag=True,
    help="Print nothing if the result is known to be up to date. Otherwise say why not, and fail.",
)
@click.option(
    "--max-age",
    "max_age_ns",
    metavar="DURATION",
    callback=parsing(duration_ns),
    help="As --check, and also fail if no run has ended complete within this time, such as 26h.",
)
def status(result: str, as_json: bool, check: bool, max_age_ns: int | None) -> None:
    """Show whether a result is up to date.

    It shows what is done, pending and skipped, how the last run ended, and the earlier states.

    \b
    Exit codes with --check:
      0  the result is known to be up to date
      1  the result is missing, or cannot be opened
      2  an option is wrong
      3  the result is not known to be up to date
    """
    from coexdbscan.pipeline.status import problem, status, status_text

    checking = check or max_age_ns is not None
    report = status(result)
    if as_json:
        click.echo(json.dumps(report, indent=2))
    elif not checking:
        click.echo(status_text(report))
    reason = problem(report, max_age_ns) if checking else None
    if reason:
        click.echo(f"{report['result']}: {reason}", err=True)
        sys.exit(NOT_UP_TO_DATE)
