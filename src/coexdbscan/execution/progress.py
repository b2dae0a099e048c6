"""Progress by stage: bars on a terminal or in a notebook, and otherwise timestamped lines."""

import sys
import time
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn, Self

from coexdbscan.text import now

if TYPE_CHECKING:
    from tqdm import tqdm

_UNITS = {
    "read": "granules",
    "scan": "granules",
    "restore": "chunks",
    "plan": "windows",
    "cluster": "tiles",
    "commit": "windows",
}
_SECONDS_BETWEEN_LINES = 30
_MOST_SILENT_SECONDS = 60


def is_interactive() -> bool:
    return sys.stderr.isatty() or _in_notebook()


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules


def say(text: str) -> None:
    """Tell the user something, on standard error except in a notebook, which paints that red."""
    stream = sys.stdout if _in_notebook() else sys.stderr
    for line in text.splitlines():
        # One write, so that the lines of two threads do not mix.
        stream.write(f"{line}\n" if is_interactive() else f"{now()} {line}\n")
        stream.flush()


class Progress:
    """Counts work by stage, and shows nothing."""

    def __init__(self) -> None:
        self.expected, self.done = Counter[str](), Counter[str]()
        self._foreseen = Counter[str]()
        self._shown_at = time.monotonic()

    def foresee(self, stage: str, count: int) -> None:
        """Announce work early, for a truer total. It will be announced again by `expect`."""
        self._foreseen[stage] += count

    def expect(self, stage: str, count: int) -> None:
        self.expected[stage] += count
        self._show(stage)

    def advance(self, stage: str, count: int) -> None:
        self.done[stage] += count
        self._show(stage)

    def total(self, stage: str) -> int:
        return max(self.expected[stage], self._foreseen[stage])

    def note(self, text: str) -> None:
        self._log(text)

    def event(self, text: str) -> None:
        """Log what has happened to the workers, from any thread.

        It never fails: jobs must still be cancelled when the terminal has hung up.
        """
        with suppress(OSError):
            self._log(text)

    def remind(self, text: str) -> None:
        """Log what the run is waiting for, if it has shown nothing for a minute."""
        if time.monotonic() - self._shown_at >= _MOST_SILENT_SECONDS:
            self.note(text)

    def _log(self, text: str) -> None:
        pass

    def _show(self, stage: str) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class _Lines(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._shown: dict[str, tuple[float, str]] = {}

    def note(self, text: str) -> None:
        self._catch_up()
        self._log(text)

    def _log(self, text: str) -> None:
        say(text)
        self._shown_at = time.monotonic()

    def _show(self, stage: str, last: bool = False) -> None:
        line = f"{stage}: {self.done[stage]:,}/{self.total(stage):,} {_UNITS.get(stage, 'steps')}"
        shown_at, shown = self._shown.get(stage, (0.0, ""))
        if not shown:  # a new stage, so say how the earlier ones stand
            self._catch_up()
        due = last or not shown or time.monotonic() - shown_at >= _SECONDS_BETWEEN_LINES
        if due and line != shown:
            self._log(line)
            self._shown[stage] = time.monotonic(), line

    def _catch_up(self) -> None:
        for stage in self._shown:
            self._show(stage, last=True)

    def __exit__(self, *exception: object) -> None:
        self._catch_up()


class _Bars(Progress):
    def __init__(self) -> None:
        super().__init__()
        self._bars: dict[str, tqdm[NoReturn]] = {}

    def _log(self, text: str) -> None:
        from tqdm.auto import tqdm

        with tqdm.external_write_mode(sys.stderr):  # above the bars
            say(text)
        self._shown_at = time.monotonic()

    def _show(self, stage: str) -> None:
        if stage not in self._bars:
            from tqdm.auto import tqdm

            form = "{desc:8}{bar} {n_fmt}/{total_fmt} {unit} [{elapsed}<{remaining}]"
            unit = _UNITS.get(stage, "steps")
            self._bars[stage] = tqdm(
                desc=stage, total=self.total(stage), unit=unit, bar_format=form
            )
        self._shown_at = time.monotonic()
        bar = self._bars[stage]
        bar.total = self.total(stage)
        bar.update(self.done[stage] - bar.n)
        if bar.n == bar.total:
            bar.refresh()

    def __exit__(self, *exception: object) -> None:
        for bar in self._bars.values():
            bar.close()


def show_progress(wanted: bool) -> Progress:
    return Progress() if not wanted else _Bars() if is_interactive() else _Lines()
