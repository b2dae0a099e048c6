"""What a run did, for the closing message."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from coexdbscan.store.manifest import WindowRecord
from coexdbscan.text import counted

_MOST_LISTED = 5


@dataclass
class RunSummary:
    """Counts are for this run alone. A result's own attributes cover all runs."""

    output: Path
    granules_read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    windows: list[WindowRecord] = field(default_factory=list)  # those written
    windows_removed: int = 0
    windows_in_result: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # unreadable granules, and why
    held: dict[str, list[str]] = field(default_factory=dict)  # windows, and the granules they lack
    vanished: list[str] = field(default_factory=list)
    postponed: bool = False  # an overwrite waits, as it would have lost part of the old result
    advice: str = ""
    seconds: float = 0.0

    @property
    def complete(self) -> bool:
        """Whether the result reflects all the input."""
        return not self.skipped and not self.held

    def total(self, count: str) -> int:
        return sum(getattr(window, count) for window in self.windows)

    def __str__(self) -> str:
        lines = self._work() if self.windows else ["No window needed computing."]
        if self.windows_removed:
            lines.append(f"Removed {counted(self.windows_removed, 'window')} with no input left.")
        if self.vanished:
            lines.append(
                f"{counted(len(self.vanished), 'granule')} vanished from the input, such as "
                f"{self.vanished[0]}. The result keeps them until you run with --prune."
            )
        lines += _some([f"Skipped {why}" for why in self.skipped.values()])
        lines += _some(
            [
                f"Not updated: {title} needs {names[0]}, which is gone or unreadable."
                for title, names in self.held.items()
            ]
        )
        windows = counted(self.windows_in_result, "window")
        done = f"{self.output} has {windows}. The run took {self.seconds:.1f} s."
        if self.postponed:
            done = f"{self.output} is unchanged. Run again with those granules, or with --prune."
        return "\n".join(filter(None, [*lines, self.advice, done]))

    def _work(self) -> list[str]:
        kept, noise, aside = map(self.total, ["observations", "noise", "set_aside"])
        duplicates = sum(sum(window.duplicates.values()) for window in self.windows)
        dropped = self.dropped + Counter(duplicate=duplicates)
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in dropped.most_common())
        return [
            f"granules read  {self.granules_read:,}",
            f"observations   {kept:,} kept, {dropped.total():,} dropped"
            + (f" ({reasons})" if reasons else ""),
            f"windows        {len(self.windows):,} written",
            f"tiles          {self.total('tiles'):,}, with {self.total('joins'):,} pieces joined",
            f"clusters       {self.total('clusters'):,}",
            *([f"set aside      {aside:,} ({aside / kept:.1%})"] if aside else []),
            f"noise          {noise:,} ({noise / max(kept - aside, 1):.1%})",
        ]


def _some(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LISTED
    return lines[:_MOST_LISTED] + [f"... and {more:,} more: see `coexdbscan status`."] * (more > 0)
