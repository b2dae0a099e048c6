"""What `coexdbscan check` finds, and how it is printed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from coexdbscan.analysis.advice.footprint import Footprint
from coexdbscan.granules.coverage import outside_text
from coexdbscan.granules.revisits import Revisits
from coexdbscan.job.hints import as_lines
from coexdbscan.job.model import Job
from coexdbscan.pipeline.limits import most_windows
from coexdbscan.pipeline.methods.coexdbscan import CoExDBSCANMethod
from coexdbscan.pipeline.methods.joining import GrowingIslands
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.text import counted


class Forecast(NamedTuple):
    """Estimates for the whole input. `tiles` are those of the largest window."""

    observations: int
    windows: int
    largest_window: int
    tiles: int
    largest_tile: int
    worker_bytes: int


@dataclass(frozen=True)
class Report:
    """What `check` found. Counts and ranges are the sample's. `str` gives the command's output."""

    job: Job
    granules: int
    archive_bytes: int
    sampled: int
    complete: bool  # whether the sample is the whole input
    resolved: dict[str, str]
    ranges: dict[str, str]
    kept: int
    dropped: dict[str, int]
    chosen: float  # the share of the busiest window that is to be clustered
    neighbours: tuple[int, ...] | None  # the 10th, 50th and 90th percentiles
    forecast: Forecast | None
    footprint: Footprint | None
    fills: dict[str, Mapping[str, object]]  # the long form of variables with undeclared fills
    changes: list[str]  # from the job that made the existing output
    outside_coverage: dict[str, int]  # the times that lie outside their granule's stated span
    revisits: Revisits | None  # if the busiest window sees each place several times

    def __str__(self) -> str:
        lines = [
            f"{counted(self.granules, 'granule')}, {_size(self.archive_bytes)}. "
            + ("Read in full." if self.complete else f"Sampled {self.sampled:,}.")
        ]
        width = max(map(len, self.resolved | self.ranges))
        for name in self.resolved | self.ranges:
            parts = filter(None, (self.resolved.get(name), self.ranges.get(name)))
            lines.append(f"  {name:<{width}}  {', '.join(parts)}")
        total = self.kept + sum(self.dropped.values())
        lines.append(f"Kept {self.kept:,} of {counted(total, 'observation')}.")
        lines += [f"  {n:,} dropped ({n / total:.1%}): {why}" for why, n in self.dropped.items()]
        lines += [
            f"{name} seems to have a fill that is read as data. "
            f"Write {as_lines({name: keys})} under variables"
            for name, keys in self.fills.items()
        ]
        if self.outside_coverage:
            lines.append(outside_text(self.outside_coverage))
        if self.revisits:
            lines.append(f"Check the job, since {self.revisits.advice()}.")
        if self.chosen < 1:
            lines.append(
                f"{self.chosen:.1%} of a window would be clustered, and the rest set aside."
            )
        if self.forecast is None:
            lines.append("Nothing in the sample is left to cluster.")
        else:
            lines += [*self._neighbour_lines(), *self._forecast_lines(self.forecast)]
        if self.changes:
            lines.append(f"{self.job.output} was made by a different job, so needs --overwrite:")
            lines += [f"  {change}" for change in self.changes]
        return "\n".join(lines)

    def _neighbour_lines(self) -> list[str]:
        if self.neighbours is None:
            return []
        low, typical, high = self.neighbours
        method = self.job.clustering
        assert isinstance(method, CoExDBSCANMethod)
        lines = [
            f"Neighbours within {method.eps_km:g} km, before constraints: typically {typical:,} "
            f"(80% have {low:,} to {high:,}), against min_samples {method.min_samples:,}."
        ]
        if not self.complete:
            lines.append("  What was not read may add to these.")
        if high < method.min_samples and not (method.weight or method.core):
            lines.append("  Nearly all would be noise: raise eps or lower min_samples.")
        return lines

    def _forecast_lines(self, forecast: Forecast) -> list[str]:
        lines = [
            "A run would have:" if self.complete else "Estimated for the whole input:",
            f"  {counted(forecast.observations, 'observation')} in "
            f"{counted(forecast.windows, 'window')}, the largest with {forecast.largest_window:,}",
            f"  {counted(forecast.tiles, 'tile')} in that window, "
            f"the largest with {forecast.largest_tile:,} including its halo",
            f"  memory: up to {_size(forecast.worker_bytes)} for each task",
            *self._footprint_lines(),
        ]
        most = most_windows(self.job)
        if forecast.windows > most:
            lines.append(f"  One run can add at most {most:,} windows: lengthen `window`.")
        if forecast.tiles > 1 and isinstance(Recipe.of(self.job).tiling, GrowingIslands):
            lines.append("  Exact growth holds a whole island in one task, which may need more.")
        return lines

    def _footprint_lines(self) -> list[str]:
        needs = self.footprint
        assert needs is not None
        return [
            f"  scratch space: {_size(needs.peak_scratch)} at its peak on "
            f"{counted(needs.workers, 'worker')}. The lowest --scratch-limit that will do is "
            f"{_size(math.ceil(needs.least_scratch * 1.005))}",  # so that rounding cannot lower it
            f"  inodes: about {needs.result_inodes:,} in the result, "
            f"and {needs.scratch_inodes:,} on scratch",
        ]


def _size(count: int) -> str:
    count = round(count, 3 - len(str(count)))  # first, as 999,600 rounds up to the next unit
    power = min(4, (len(str(count)) - 1) // 3)
    return f"{count / 1000**power:g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
