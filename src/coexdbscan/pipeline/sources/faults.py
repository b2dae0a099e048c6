"""What a run does about bad input: stop at once, or hold the windows that it touches."""

from coexdbscan.errors import GranuleError
from coexdbscan.execution.progress import Progress
from coexdbscan.granules.spans import NOWHERE
from coexdbscan.pipeline.catalog.ledger import Ledger
from coexdbscan.pipeline.plan import hull
from coexdbscan.pipeline.sources.granules import Failure

_MOST_FIRST_FAULTS = 16  # with no granule read yet, when it is the job that is wrong


class Faults:
    """With a result, a run goes on, as sound granules must be stored before they are purged.

    A first run goes on only if it `streams`, and the fault is known to touch only some windows.

    Attributes
    ----------
    errors : list of str
        What is wrong with the input, where the run has gone on.
    """

    def __init__(
        self, ledger: Ledger, progress: Progress, skip: bool, has_result: bool, streams: bool
    ) -> None:
        self._ledger, self._progress, self._skip = ledger, progress, skip
        self._has_result, self._streams = has_result, streams
        self.errors: list[str] = []

    def note_granule(self, name: str, failure: Failure) -> None:
        """Take a granule that cannot be read."""
        ledger = self._ledger
        span = hull(failure.span or NOWHERE, ledger.windows_before(name))
        if not self._skip:
            is_known = failure.span is not None or span.first <= span.last
            is_systematic = not ledger.records and len(ledger.faults) >= _MOST_FIRST_FAULTS
            self._report(failure.why, is_local=is_known and not is_systematic)
        ledger.note_bad(name, failure.why, span, self._skip)

    def note_window(self, start: int, why: str) -> None:
        """Take a window whose granules contradict each other."""
        self._report(why, is_local=True)
        self._ledger.pending.hold(start, why)

    def _report(self, why: str, is_local: bool) -> None:
        if not (self._has_result or (is_local and self._streams)):
            raise GranuleError(why)
        if why not in self.errors:
            self.errors.append(why)
            self._progress.note(f"Going on with the windows that this does not touch: {why}")
