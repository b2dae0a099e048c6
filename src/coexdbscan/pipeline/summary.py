"""What a run did, for the closing message."""

import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from coexdbscan.errors import GranuleError
from coexdbscan.granules.coverage import outside_text
from coexdbscan.store.format import WindowRecord
from coexdbscan.text import counted, start_text

_MOST_LISTED = 5


@dataclass
class RunSummary:
    """Counts are for this run alone. A result's own attributes cover all runs."""

    output: Path | str  # the latter for a URL
    granules_read: int = 0
    restored: set[str] = field(default_factory=set)  # granules that the result stood in for
    dropped: Counter[str] = field(default_factory=Counter)
    windows: list[WindowRecord] = field(default_factory=list)  # those written
    removed: Counter[str] = field(default_factory=Counter)  # stored observations, by reason
    windows_removed: int = 0
    windows_forgotten: int = 0  # by --forget-before
    forgotten_before: str | None = None  # the start of the first window that the result may have
    states_freed: int = 0  # earlier ones, to which the result can no longer be rolled back
    windows_in_result: int = 0
    not_chosen: int = 0  # windows that are out of date, outside --from and --until
    skipped: dict[str, str] = field(default_factory=dict)  # unreadable granules, and why
    held: dict[str, str] = field(default_factory=dict)  # windows that could not be made, and why
    lost: dict[str, str] = field(default_factory=dict)  # granules that left unstored, and why
    passed_over: dict[str, str] = field(default_factory=dict)  # files of another kind, and why
    outside_coverage: dict[str, int] = field(default_factory=dict)  # doubtful times, by granule
    vanished: list[str] = field(default_factory=list)
    forgotten: list[str] = field(default_factory=list)
    forgot_none: bool = False  # though --forget was given
    never_stored: list[str] = field(default_factory=list)  # read, but gone before a commit
    arriving: list[str] = field(default_factory=list)  # younger than input.min_age
    postponed: bool = False  # an overwrite waits, as it would have lost part of the old result
    old_values: str = ""  # a warning, if the result mixes old and corrected values
    advice: str = ""
    seconds: float = 0.0

    @property
    def complete(self) -> bool:
        """Whether the windows that the run was asked for reflect all the input."""
        return not (self.skipped or self.held or self.lost)

    @property
    def outcome(self) -> str:
        return "incomplete" if not self.complete else "partial" if self.not_chosen else "complete"

    def total(self, count: str) -> int:
        return sum(getattr(window, count) for window in self.windows)

    def counts(self) -> dict[str, float]:
        granules = ["restored", "skipped", "vanished", "forgotten", "never_stored", "arriving"]
        granules += ["lost", "passed_over"]
        totals = ["observations", "duplicates", "set_aside", "noise", "clusters"]
        return {
            "granules_read": self.granules_read,
            **{f"granules_{name}": len(getattr(self, name)) for name in granules},
            "observations_removed": self.removed.total(),
            "windows_written": len(self.windows),
            "windows_removed": self.windows_removed,
            "windows_forgotten": self.windows_forgotten,
            "windows_held": len(self.held),
            "windows_not_chosen": self.not_chosen,
            "windows_in_result": self.windows_in_result,
            **{name: self.total(name) for name in totals},
            "states_freed": self.states_freed,
            "seconds": round(self.seconds, 3),
        }

    def as_json(self) -> dict[str, object]:
        return {
            "output": str(self.output),
            "outcome": self.outcome,
            **self.counts(),
            "dropped": dict(self.dropped),
            "removed": dict(self.removed),
            "written": sorted(start_text(window.start) for window in self.windows),
            "skipped": self.skipped,
            "held": self.held,
            "lost": self.lost,
            "passed_over": self.passed_over,
            "outside_coverage": self.outside_coverage,
            "forgotten_before": self.forgotten_before,
            "postponed": self.postponed,
            "old_values": self.old_values,
        }

    def __str__(self) -> str:
        lines = self._work() if self.windows else ["No window was computed."]
        if not self.windows and self.complete:
            lines = ["No window needed computing."]
        if self.removed:
            lines.append(f"Removed {removals_text(self.removed)}.")
        if self.windows_removed:
            lines.append(f"Removed {counted(self.windows_removed, 'window')} with no input left.")
        if self.windows_forgotten:
            windows = counted(self.windows_forgotten, "window")
            lines.append(f"Forgot {windows} before {self.forgotten_before}.")
        if self.states_freed:
            lines.append(f"Freed {counted(self.states_freed, 'earlier state')}.")
        notes = [
            ("Forgot {}, such as {}.", self.forgotten),
            ("The result keeps {} that left the input, such as {}.", self.vanished),
            ("Passed over {} younger than input.min_age, such as {}.", self.arriving),
        ]
        lines += [say.format(counted(len(who), "granule"), who[0]) for say, who in notes if who]
        if self.forgot_none:
            lines.append("--forget matched no granule of the result that has left the input.")
        lines += _some([f"Skipped {why}" for why in self.skipped.values()])
        lines += _some([f"Held {title}: {why.rstrip('.')}." for title, why in self.held.items()])
        lines += _some([lost_text(name, why) for name, why in self.lost.items()])
        lines += _some([f"Passed over {name}, as {why}." for name, why in self.passed_over.items()])
        if self.outside_coverage:
            lines.append(outside_text(self.outside_coverage))
        if self.not_chosen:
            lines.append(f"Left {counted(self.not_chosen, 'window')} outside --from and --until.")
        return "\n".join(filter(None, [*lines, self.old_values, self.advice, self._ending()]))

    def _ending(self) -> str:
        if self.postponed and self.complete:
            return f"{self.output} is unchanged until the overwrite has done its other windows."
        if self.postponed:
            return f"{self.output} is unchanged until the overwrite has those granules too."
        windows = counted(self.windows_in_result, "window")
        return f"{self.output} has {windows}. The run took {self.seconds:.1f} s."

    def _work(self) -> list[str]:
        kept, noise, aside = map(self.total, ["observations", "noise", "set_aside"])
        dropped = self.dropped + Counter(duplicate=self.total("duplicates"))
        reasons = _by_reason(dropped)
        return [
            f"granules read  {self.granules_read:,}"
            + (f", and {len(self.restored):,} taken from the result" if self.restored else ""),
            f"observations   {kept:,} kept, {dropped.total():,} dropped"
            + (f" ({reasons})" if reasons else ""),
            f"windows        {len(self.windows):,} written",
            f"tiles          {self.total('tiles'):,}, with {self.total('joins'):,} pieces joined",
            f"clusters       {self.total('clusters'):,}",
            *([f"set aside      {aside:,} ({aside / kept:.1%})"] if aside else []),
            f"noise          {noise:,} ({noise / max(kept - aside, 1):.1%})",
        ]


def _by_reason(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{reason} {count:,}" for reason, count in Counter(counts).most_common())


def removals_text(removed: Mapping[str, int]) -> str:
    return f"{counted(sum(removed.values()), 'stored observation')} ({_by_reason(removed)})"


def lost_text(name: str, why: str) -> str:
    return (
        f"The result lacks {name}, which was never stored ({why.rstrip('.')}). "
        f"Restore it, or accept the hole with --forget {shlex.quote(name)}"
    )


class HeldError(GranuleError):
    """Bad granules held their own windows. `summary` says what the run did with the others."""

    def __init__(self, errors: list[str], summary: RunSummary) -> None:
        held = f"{counted(len(summary.held), 'window')} held, and {len(summary.windows):,} written."
        removed = [f"Removed {removals_text(summary.removed)}."] if summary.removed else []
        super().__init__("\n".join([*_some(errors), *removed, held]))
        self.errors, self.summary = errors, summary

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.errors, self.summary)


def _some(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LISTED
    return lines[:_MOST_LISTED] + [f"... and {more:,} more: see `coexdbscan status`."] * (more > 0)
