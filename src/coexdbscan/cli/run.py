"""`coexdbscan run`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from coexdbscan.cli import options
from coexdbscan.cli.options import PATH

if TYPE_CHECKING:
    from coexdbscan.pipeline.session import Where


INCOMPLETE = 3


@click.command()
@click.argument("job", type=PATH)
@options.where
@click.option("--overwrite", is_flag=True, help="Build the result anew, even if the job changed.")
@click.option("--prune", is_flag=True, help="Remove granules that have vanished from the input.")
@options.skip_unreadable
def run(
    job: Path, overwrite: bool, prune: bool, skip_unreadable: bool, **where: "Unpack[Where]"
) -> None:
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

    result = run(job, overwrite=overwrite, prune=prune, skip_unreadable=skip_unreadable, **where)
    if result.summary and not result.summary.complete:
        sys.exit(INCOMPLETE)
