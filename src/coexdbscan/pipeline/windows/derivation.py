"""What observations get when they are loaded: local features, and the choice of whom to cluster.

Spills hold NaN for these features. A window that is loaded whole finds them from itself. One that
is loaded by tiles finds them from `Surveys`, so that its halo need not grow with their radius.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.local.cells import (
    GRADIENT,
    MEAN,
    QUANTILE,
    STD,
    Cells,
    Statistic,
    joined,
    summarise,
)
from coexdbscan.core.local.field import field, reach
from coexdbscan.core.local.rings import centres
from coexdbscan.granules.directions import Turns
from coexdbscan.job import expressions
from coexdbscan.job.features import Feature, Local, expression_of, written
from coexdbscan.job.model import Job
from coexdbscan.partitioning.cells import Rectangle
from coexdbscan.partitioning.halos import OUTSIDE, Halo, may_be_near, zones
from coexdbscan.pipeline.windows.observations import Observations
from coexdbscan.storage.arrays import ArrayFile
from coexdbscan.storage.location import Location
from coexdbscan.store.digest import digest

_KINDS = {"median": QUANTILE, "quantile": QUANTILE, "mean": MEAN, "std": STD, "gradient": GRADIENT}


def _statistic(local: Local, turns: Turns) -> Statistic:
    share = 0.5 if local.q is None else local.q
    return Statistic(_KINDS[local.local], local.within_km, share, turns.of(local.of) or 0.0)


def values_of(expression: expressions.Expression, observations: Observations) -> NDArray:
    values = {name: observations.numbers(name) for name in expression.names}
    integers = {name: observations[name] for name in observations.large}
    return np.broadcast_to(expression.on_columns(values, integers), len(observations))


class Surveys(NamedTuple):
    """The cells of each local feature on scratch, in one file for each of some tiles."""

    folder: Location
    boxes: NDArray[np.float64]

    def file(self, name: str, tile: int) -> Location:
        return self.folder / f"cells-{digest(name)}-{tile}"  # a name may not suit a file

    def around(self, name: str, statistic: Statistic, box: Rectangle, halo: float) -> Cells:
        """The cells that bear on the points within `halo` degrees of a rectangle."""
        rings, width = statistic.cells, min(halo + reach(statistic), 180.0)
        parts = []
        for tile in np.flatnonzero(may_be_near(self.boxes, box, width + rings.diameter)).tolist():
            with ArrayFile(self.file(name, tile)) as file:
                ids = file["ids"]
                rows = np.flatnonzero(zones(box, Halo(width, 0.0), *centres(rings, ids)) != OUTSIDE)
                if len(rows):
                    parts.append(file.load(Cells).take(statistic, rows))
        return joined(statistic, parts)


@dataclass(frozen=True)
class Derivation:
    features: Mapping[str, Feature]  # the late ones, each after those that it is made from
    statistics: Mapping[str, Statistic]  # of those that are local
    where: str | None = None
    needed: tuple[str, ...] = ()  # the columns that the method reads, and that may be missing
    surveys: Surveys | None = None
    required: tuple[str, ...] = ()  # the columns without which an observation counts for nothing
    # The terms of `input.where` that may await a sample, each with the samples that it uses.
    undecided: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @classmethod
    def of(cls, job: Job, units: Mapping[str, str]) -> "Derivation":
        """Return a job's derivation. `units` tell which of its columns are directions."""
        features = {name: job.features[name] for name in job.late_features}
        turns = Turns({name: written(each) for name, each in job.features.items()}, units)
        statistics = {
            name: _statistic(feature, turns)
            for name, feature in features.items()
            if isinstance(feature, Local)
        }
        needed = sorted(job.may_be_missing & job.clustering.uses().keys())
        undecided = tuple((t.text, tuple(job.samples_in(t))) for t in job.conditions.on_samples)
        where, required = job.clustering.where, tuple(job.required)
        return cls(
            features, statistics, where, tuple(needed), required=required, undecided=undecided
        )

    def undefined(self, observations: Observations) -> NDArray[np.bool_]:
        """Which rows lack a required value, or await the sample that `input.where` needs.

        They are stored, but have no more effect on the others than if they had been dropped.
        """
        found = np.zeros(len(observations), np.bool_)
        for name in self.required:
            found |= np.isnan(observations.numbers(name))
        for text, samples in self.undecided:
            condition = expressions.parse(text)
            waits = np.any([np.isnan(observations[name]) for name in samples], axis=0)
            if not condition.needs_granule:
                waits &= ~expressions.holds(values_of(condition, observations))
            found |= waits
        return found

    def cells(self, name: str, observations: Observations) -> tuple[Cells, NDArray[np.int64]]:
        """The observations' cells for a local feature, and the first row in each."""
        values = np.array(values_of(expression_of(self.features[name]), observations), np.float64)
        values[self.undefined(observations)] = np.nan
        return summarise(self.statistics[name], observations["lon"], observations["lat"], values)

    @property
    def needs_surveys(self) -> bool:
        return bool(self.features) and self.surveys is None

    def fill_whole(self, observations: Observations) -> None:
        """Give a whole window's observations their late features."""
        self._fill(observations, lambda name: self.cells(name, observations)[0])

    def fill_tile(self, observations: Observations, box: Rectangle, halo: float) -> None:
        """The same for those within `halo` degrees of a rectangle."""

        def surveyed(name: str) -> Cells:
            assert self.surveys
            return self.surveys.around(name, self.statistics[name], box, halo)

        self._fill(observations, surveyed)

    def _fill(self, observations: Observations, cells: Callable[[str], Cells]) -> None:
        lon, lat = observations["lon"], observations["lat"]
        for name, feature in self.features.items():
            if isinstance(feature, Local):
                values = field(self.statistics[name], cells(name), lon, lat)
            else:
                values = values_of(expression_of(feature), observations)
            observations[name][:] = np.where(np.isfinite(values), values, np.nan)

    def set_aside(self, observations: Observations) -> NDArray[np.intp]:
        """The rows that are not to be clustered."""
        if not (self.where or self.needed or self.required or self.undecided):
            return np.empty(0, np.intp)
        chosen = ~self.undefined(observations)
        if self.where:
            chosen &= expressions.holds(values_of(expressions.parse(self.where), observations))
        for name in self.needed:
            chosen &= ~np.isnan(observations.numbers(name))
        return np.flatnonzero(~chosen)


ALL_ASIDE = Derivation({}, {}, where="0")
