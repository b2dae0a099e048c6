"""Turning Ctrl-C, SIGTERM and SIGHUP into an exception that is sure to unwind the run."""

import signal
import sys
import threading
from contextlib import ExitStack
from typing import Self


class Interruptions:
    """Handles the signals that nobody else does, and remembers having had one.

    Python discards an exception that a handler raises inside a finalizer or a callback from C, and
    compiling kernels is full of both. So whoever waits calls `check` as well.

    Attributes
    ----------
    received
        The name of the latest signal, if there was one.
    """

    def __init__(self) -> None:
        self.received: str | None = None
        self._raised: BaseException | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if _is_free(number):
                    self._stack.callback(signal.signal, number, signal.signal(number, self._raise))
            self._report, sys.unraisablehook = sys.unraisablehook, self._report_others
            self._stack.callback(setattr, sys, "unraisablehook", self._report)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._stack.close()
        if error is not self._raised:  # It was discarded, or broke something on its way.
            self.check()

    def check(self) -> None:
        if self._raised is not None:
            raise self._raised

    def _raise(self, number: int, frame: object) -> None:
        self.received = signal.Signals(number).name
        self._raised = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
        raise self._raised

    def _report_others(self, unraisable: "sys.UnraisableHookArgs") -> None:
        if self._raised is None:
            self._report(unraisable)


def _is_free(number: int) -> bool:
    """Whether a signal has no handler but the default, or that of a block around this one."""
    handler = signal.getsignal(number)
    is_ours = isinstance(getattr(handler, "__self__", None), Interruptions)
    return is_ours or handler in (signal.SIG_DFL, signal.default_int_handler)
