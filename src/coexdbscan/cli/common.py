"""The group of commands, and what they share."""

import atexit
import gc
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from coexdbscan import __version__
from coexdbscan.errors import CoExDBSCANError
from coexdbscan.pipeline.progress import say

PATH = click.Path(path_type=Path)
INTERRUPTED = 130


class _Commands(click.Group):
    """Ends with one message and no traceback on any failure that a user can mend."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CoExDBSCANError as error:
            say(f"Error: {error}")
            sys.exit(error.exit_code)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            say(
                f"Error: {error.filename}: {error.strerror}"
                if error.filename
                else f"Error: {error}"
            )
            sys.exit(1)
        except KeyboardInterrupt:
            say("Interrupted.")
            sys.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="coexdbscan")
def main() -> None:
    """Cluster satellite archives with CoExDBSCAN.

    Start with `coexdbscan demo`, or with `coexdbscan init GRANULE` for your own files.
    """
    # The libraries make many objects and no garbage. Scanning them is a fifth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def placement_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options that say where a command runs."""
    options = [
        click.option("--workers", type=int, help="Number of workers.  [default: one per core]"),
        click.option("--memory", metavar="SIZE", help="Each worker's memory, such as 4GB."),
        click.option("--dask", type=PATH, help="A Dask configuration, such as slurm.yaml."),
        click.option("--scheduler", metavar="ADDRESS", help="A running Dask scheduler."),
        click.option("--scratch", type=PATH, help="A folder that every worker sees."),
    ]
    for option in reversed(options):
        command = option(command)
    return command
