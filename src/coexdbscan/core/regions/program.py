"""The whole division, as steps that alternate between the tiles and one central task.

| Stage | Each tile | The central task |
|---|---|---|
| SURVEY | draws points | chooses the seeds |
| CUT | gives each point to its nearest seed, and sums up these patches | merges them into regions |
| SETTLE, some times | moves the points along borders | merges; at last, tests the borders |
| SPLIT | finds the regions' connected components | joins them across tiles |
| MEASURE | sums up the components, and measures their borders | merges, and makes the table |

A `Division` is all that the central task knows. `work_on` is a tile's next step and `advance` the
centre's, so memory and tiles run the very same program.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.border_table import Borders
from coexdbscan.core.regions.arrays import Edges
from coexdbscan.core.regions.assembly import Assembly, Assignment, Draft, Patches
from coexdbscan.core.regions.borders import settle_borders
from coexdbscan.core.regions.components import Components, Split, connect, split
from coexdbscan.core.regions.evidence.field import Field
from coexdbscan.core.regions.evidence.sample import Drawn, draw, gather
from coexdbscan.core.regions.evidence.weighing import learn_noise, weigh_borders
from coexdbscan.core.regions.lengths import Crossings, measure_borders
from coexdbscan.core.regions.patches import cut_into_patches
from coexdbscan.core.regions.pieces import Report, sum_up
from coexdbscan.core.regions.seeds import Seeds, Survey, choose_seeds, survey
from coexdbscan.core.regions.terms import Part, Terms


class Stage(Enum):
    SURVEY = auto()
    CUT = auto()
    SETTLE = auto()
    SPLIT = auto()
    MEASURE = auto()
    DONE = auto()


class Summed(NamedTuple):
    """A tile's pieces, with what only the last SETTLE and MEASURE add."""

    report: Report
    drawn: Drawn | None = None
    crossings: Crossings | None = None


Answer = Survey | Summed | Split


@dataclass(frozen=True)
class Division:
    """`stage` is the next to run. The fields below it are filled in as the stages go by."""

    terms: Terms
    stage: Stage = Stage.SURVEY
    seeds: Seeds | None = None
    patches: Patches | None = None
    assignment: Assignment | None = None
    in_band: NDArray[np.bool_] | None = None  # for each patch, whether it lies along a border
    draft: Draft | None = None
    field: Field | None = None  # None if there was no border to test
    components: Components | None = None
    borders: Borders | None = None

    def for_tiles(self) -> "Division":
        """Without what only the central task needs."""
        seeds = None if self.stage in (Stage.SPLIT, Stage.DONE) else self.seeds
        return replace(self, seeds=seeds, patches=None, field=None)

    def renumbered(self, state: NDArray[np.int32], tile: int) -> NDArray[np.int32]:
        """The `state` that a tile left, as the next step needs it. Tiles count as answers do."""
        if self.stage is not Stage.MEASURE:
            return state
        assert self.components
        return 2 * np.append(self.components.number[tile], np.int32(-1))[state // 2] + state % 2

    def work_on(self, part: Part, threads: int = 1) -> Answer:
        terms, seeds = self.terms, self.seeds
        if self.stage is Stage.SURVEY:
            return survey(part, terms, threads)
        if self.stage is Stage.SPLIT:
            return split(part, self.regions_of(part.patch, part.state, threads), terms)
        assert seeds
        if self.stage is Stage.CUT:
            return Summed(cut_into_patches(part, seeds, terms, threads))
        assert self.draft and self.in_band is not None
        if self.stage is Stage.MEASURE:
            crossings = measure_borders(part, self.in_band, seeds, terms, threads)
            return Summed(sum_up(part, seeds)[0], draw(part, terms, threads), crossings)
        part.state = self.regions_of(part.patch, part.state, threads)
        report = settle_borders(part, self.in_band, self.draft.fits, seeds, terms, threads)
        return Summed(report, draw(part, terms, threads) if self.draft.passes_left == 1 else None)

    def advance(self, answers: Sequence[Answer], threads: int = 1) -> "Division":
        if self.stage is Stage.SURVEY:
            seeds = choose_seeds(cast(Sequence[Survey], answers), self.terms)
            return replace(self, stage=Stage.CUT, seeds=seeds)
        if self.stage is Stage.SPLIT:
            components = connect(cast(Sequence[Split], answers))
            return replace(self, stage=Stage.MEASURE, components=components)
        assert self.seeds
        summed = cast(Sequence[Summed], answers)
        reports = [each.report for each in summed]
        patches = self.patches or Patches.of(reports, self.seeds.patches, self.terms)
        assembly = Assembly(reports, self.seeds, patches, self.terms, threads)
        if self.stage is Stage.MEASURE:
            return self._finished(assembly, summed)
        return self._merged(assembly, summed)

    def regions_of(self, patch: NDArray, mark: NDArray, threads: int = 1) -> NDArray[np.int32]:
        assert self.assignment
        return self.assignment.regions_of(patch, mark, threads)

    def _merged(self, assembly: Assembly, answers: Sequence[Summed]) -> "Division":
        (region, candidates, _), draft = assembly.merge_pieces(self.draft, self.in_band)
        field = None
        if not draft.passes_left and len(candidates.edges.first):
            sample = gather(_drawn(answers), assembly.seeds.cluster, self.terms)
            sampled = region[assembly.piece_of(sample.drawn.piece_key)]
            field, kept = learn_noise(candidates, sample, sampled, assembly.threads)
            region = kept[region] if self.terms.needs_evidence else region
        return replace(
            self,
            stage=Stage.SETTLE if draft.passes_left else Stage.SPLIT,
            patches=assembly.patches,
            assignment=assembly.assignment(region),
            in_band=assembly.band(region),
            draft=draft,
            field=field,
        )

    def _finished(self, assembly: Assembly, answers: Sequence[Summed]) -> "Division":
        assert self.components
        crossings = [each.crossings for each in answers if each.crossings]
        adjacent = self.components.adjacent
        links = Edges.joined(*(each.links for each in crossings))
        adjacent = adjacent._replace(links=100 * links.totals_for(adjacent.first, adjacent.second))
        region, candidates, _ = assembly.merge_components(adjacent)

        borders, size = Borders.none(), candidates.regions.size
        if self.field and len(candidates.edges.first):
            drawn = _drawn(answers)
            order = np.argsort(drawn.rank)
            keys = drawn.piece_key[order[np.searchsorted(drawn.rank[order], self.field.rank)]]
            borders, kept = weigh_borders(candidates, self.field, region[assembly.piece_of(keys)])
            region, size = kept[region], np.bincount(kept, size)

            of_component = np.empty(assembly.pieces.mark.max() // 2 + 1, np.int32)
            of_component[assembly.pieces.mark // 2] = region
            lengths = Edges.joined(*(each.lengths for each in crossings)).renamed(of_component)
            steps = lengths.totals_for(borders.first, borders.second)
            borders = borders._replace(length=self.terms.step_length * steps.astype(float))

        # What is still too small has no neighbour, and becomes noise.
        is_kept = size >= self.terms.min_size
        number = np.where(is_kept, np.cumsum(is_kept) - 1, -1).astype(np.int32)
        assignment = assembly.assignment(number[region])
        return Division(
            self.terms, Stage.DONE, assignment=assignment, borders=borders.renumbered(number)
        )


def _drawn(answers: Sequence[Summed]) -> Drawn:
    return Drawn.joined([each.drawn for each in answers if each.drawn])
