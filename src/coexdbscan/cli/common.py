"""The group of commands, and what they share."""

import atexit
import gc
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any

import click

from coexdbscan import __version__
from coexdbscan.errors import CoExDBSCANError
from coexdbscan.execution.progress import say
from coexdbscan.redaction import redact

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
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            say(f"Error: {redact(cause)}")
            sys.exit(1)
        except KeyboardInterrupt:
            say("Interrupted.")
            sys.exit(INTERRUPTED)


def _print_traceback(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    sys.stderr.write(redact("".join(traceback.format_exception(kind, error, trace))))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="coexdbscan")
def main() -> None:
    """Cluster satellite archives with CoExDBSCAN.

    Start with `coexdbscan demo`, or with `coexdbscan init GRANULE` for your own files.
    """
    # The libraries make many objects and no garbage. Scanning them is a fifth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.excepthook = _print_traceback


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
