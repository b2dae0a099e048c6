"""The group of commands, and how a failure ends one."""

import atexit
import gc
import sys
import traceback
import warnings
from types import TracebackType

import click

from coexdbscan import __version__
from coexdbscan.cli.aggregate import aggregate
from coexdbscan.cli.check import check
from coexdbscan.cli.demo import demo
from coexdbscan.cli.export import export
from coexdbscan.cli.grid import grid
from coexdbscan.cli.init import init
from coexdbscan.cli.plot import plot
from coexdbscan.cli.predict import predict
from coexdbscan.cli.publish import publish
from coexdbscan.cli.report import report
from coexdbscan.cli.rollback import rollback
from coexdbscan.cli.run import run
from coexdbscan.cli.stability import stability
from coexdbscan.cli.status import status
from coexdbscan.cli.suggest import suggest
from coexdbscan.cli.sweep import sweep
from coexdbscan.cli.track import track
from coexdbscan.cli.verify import verify
from coexdbscan.errors import CoExDBSCANError
from coexdbscan.execution.progress import say
from coexdbscan.redaction import redact

INTERRUPTED = 130
_COMMANDS = [demo, init, check, run, status, rollback, verify]
_COMMANDS += [plot, report, export, publish]
_COMMANDS += [suggest, sweep, stability, aggregate, grid, predict, track]


class _Commands(click.Group):
    """Ends with one message and no traceback on any failure that a user can mend."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order in which a new user needs them."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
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


def _format_warning(message: Warning | str, *_source: object, **_line: object) -> str:
    """Leave out the line of our code that Python would show."""
    return f"Warning: {redact(str(message))}\n"


@click.group(
    cls=_Commands, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="coexdbscan")
def main() -> None:
    """Cluster satellite archives with CoExDBSCAN.

    Start with `coexdbscan demo`, or with `coexdbscan init GRANULE` for your own files.
    """
    # The libraries make many objects and no garbage. Scanning them is a fifth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.excepthook = _print_traceback
    warnings.formatwarning = _format_warning
