"""The whole division, as steps that alternate between the tiles and one central task.

    survey → choose seeds → cut into patches → merge → (settle borders → merge) × passes

A `Division` is all that the central task knows. `work_on` is a tile's next step and `advance` the
centre's, so memory and tiles run the very same program.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import in_chunks, kernel
from coexdbscan.core.ordering import run_starts
from coexdbscan.core.regions.arrays import Edges, pack
from coexdbscan.core.regions.borders import Fits, settle_borders
from coexdbscan.core.regions.gaps import across_gaps
from coexdbscan.core.regions.merging import Judge, Regions, Rule, merge, unite_all
from coexdbscan.core.regions.noise import estimate_noise, fits_of
from coexdbscan.core.regions.patches import cut_into_patches
from coexdbscan.core.regions.pieces import Report, combine, edges_between
from coexdbscan.core.regions.seeds import Seeds, Survey, choose_seeds, survey
from coexdbscan.core.regions.terms import Part, Terms

_PER_LINK = 0.2  # what a link across a border takes off the cost of joining its two sides
_LINKS_PER_WITNESS = 3  # over the square root of the patch size
_EARLY_PENALTY = 0.5  # its share until the borders have nearly settled: no join is ever undone
_SPARE_REGIONS = (1, 1.1, 1.1, 2, 4)  # times n_clusters, by the number of passes that are left
_LEAST_DEGREES = 3  # a region has this many more points than its fit has parameters
_QUIETER = 0.7  # a fall in the estimated variance that puts earlier joins in doubt
_PATCH_RADIUS = 0.7  # the typical reach of a patch, as a share of its farthest


class Patches(NamedTuple):
    touching: Edges  # whose links are witnesses
    radius: NDArray[np.float64]


class Assignment(NamedTuple):
    """The region of each piece. Those of patch p are the rows from `start[p]` to `start[p + 1]`."""

    start: NDArray[np.int64]
    mark: NDArray[np.int32]
    region: NDArray[np.int32]


class Draft(NamedTuple):
    """Regions whose borders have yet to settle."""

    in_band: NDArray[np.bool_]
    fits: Fits
    variance: NDArray[np.float64]
    passes_done: int
    passes_left: int


@dataclass(frozen=True)
class Division:
    """Each field is filled in by a later step than the one above it."""

    terms: Terms
    seeds: Seeds | None = None
    patches: Patches | None = None
    assignment: Assignment | None = None
    draft: Draft | None = None

    @property
    def is_done(self) -> bool:
        return self.assignment is not None and self.draft is None

    def work_on(self, part: Part, threads: int = 1) -> Survey | Report:
        if self.seeds is None:
            return survey(part, self.terms, threads)
        if self.draft is None:
            return cut_into_patches(part, self.seeds, self.terms, threads)
        part.state = self.regions_of(part.patch, part.state, threads)
        draft = self.draft
        return settle_borders(part, draft.in_band, draft.fits, self.seeds, self.terms, threads)

    def advance(self, answers: Sequence[Survey | Report], threads: int = 1) -> "Division":
        if self.seeds is None:
            surveys = [each for each in answers if isinstance(each, Survey)]
            return replace(self, seeds=choose_seeds(surveys, self.terms))
        reports = [each for each in answers if isinstance(each, Report)]
        patches = self.patches or _patches(reports, self.seeds.patches, self.terms)
        assignment, draft = _Round(self, patches, reports, threads).run()
        return replace(self, patches=patches, assignment=assignment, draft=draft)

    def regions_of(self, patch: NDArray, mark: NDArray, threads: int = 1) -> NDArray[np.int32]:
        """Each point's region, or -1. They are numbered from 0, in no useful order."""
        assert self.assignment
        out = np.empty(len(patch), np.int32)
        shared = self.assignment, patch, mark, out
        in_chunks(lambda *ends: _look_up(*shared, *ends), len(out), threads)
        return out


@kernel
def _look_up(
    assignment: Assignment, patch: NDArray, mark: NDArray, out: NDArray, start: int, stop: int
) -> None:
    for row in range(uint64(start), uint64(stop)):
        out[row] = -1
        if patch[row] >= 0:
            piece, end = assignment.start[patch[row]], assignment.start[patch[row] + 1]
            while piece < end - 1 and assignment.mark[uint64(piece)] != mark[row]:
                piece += 1
            out[row] = assignment.region[uint64(piece)]


def _patches(reports: Sequence[Report], count: int, terms: Terms) -> Patches:
    radius = np.zeros(count)
    for report in reports:
        np.maximum.at(radius, report.keys >> 32, report.radius)
    touching = Edges.joined(*(report.edges for report in reports)).distinct()
    return Patches(touching, _PATCH_RADIUS * np.minimum(radius, terms.lattice.eps))


class _Round:
    """From the tiles' pieces to regions."""

    def __init__(
        self, division: Division, patches: Patches, reports: Sequence[Report], threads: int
    ) -> None:
        assert division.seeds
        self.terms, self.seeds, self.before = division.terms, division.seeds, division.draft
        self.patches, self.threads = patches, threads
        self.pieces = pieces = combine(reports, self.seeds)
        self.noise = estimate_noise(pieces, patches.touching, self.seeds, self.terms)
        self.judge = Judge.of(self.terms, self.seeds.steps.centre, self.noise.variance)

        self.start = np.append(run_starts(pieces.patch), len(pieces.patch))
        believed = pieces.size * (self.noise.weight > 0)
        by_size = np.maximum.reduceat(pack(believed, np.arange(len(believed))), self.start[:-1])
        self.main = by_size.astype(np.int32)  # each patch's largest piece
        self.edges = self._edges(reports)

    def _edges(self, reports: Sequence[Report]) -> Edges:
        """In hundredths of a link."""
        touching, pieces = self.patches.touching, self.pieces
        per_witness = 100 * _LINKS_PER_WITNESS / math.sqrt(self.terms.patch_size)
        guessed = np.rint(touching.links * per_witness)
        within = Edges.unlinked(self.main[pieces.patch], np.arange(len(pieces.patch)))
        parts = [within]
        if self.before:
            in_band = self.before.in_band
            guessed[in_band[touching.first] & in_band[touching.second]] = 0
            counted = edges_between(reports, pieces)
            parts.append(counted._replace(links=100 * counted.links))
        parts.append(touching._replace(links=guessed.astype(np.int64)).renamed(self.main))
        return Edges.joined(*parts)

    def run(self) -> tuple[Assignment, Draft | None]:
        terms, before = self.terms, self.before
        done, left, anew = 0, terms.passes, True
        if before:
            done, left = before.passes_done + 1, before.passes_left - 1
            # With less noise than was thought, the merges so far may have been wrong.
            quieter = bool((self.noise.variance < _QUIETER * before.variance).any()) and done <= 2
            left = max(left, quieter)
            anew = quieter or (done == 1 and left > 1)

        regions, sound = self._merged(anew, left)
        for spare in (False, True):
            if not left and sound < terms.n_clusters:
                regions, sound = self._merged(True, left, spare)

        roots = regions.roots()
        if not left:  # what is still too small has no neighbour, and becomes noise
            roots = roots[regions.size[roots] >= terms.min_size]
        number = np.full(len(regions.parent), -1, np.int32)
        number[roots] = np.arange(len(roots))
        region = number[regions.parent]
        assignment = Assignment(self.start, self.pieces.mark, region)
        if not left:
            return assignment, None
        fits = self._fits(regions, roots)
        return assignment, Draft(self._band(region), fits, self.noise.variance, done, left)

    def _merged(self, anew: bool, left: int, spare: bool = False) -> tuple[Regions, int]:
        """Merge from the pieces if `anew`, and otherwise from the regions' connected parts."""
        terms, pieces, edges = self.terms, self.pieces, self.edges
        regions = Regions.of(pieces, self.noise.weight)
        # Outliers stay with the others of their patch and region, which are the piece before.
        is_stray = self.noise.weight == 0
        keys = pack(pieces.patch, pieces.mark // 2)
        pairs = np.flatnonzero((keys[1:] == keys[:-1]) & is_stray[1:])
        unite_all(regions, Edges.unlinked(pairs, pairs + 1))
        if not anew:
            old = pieces.mark // 2
            # Outliers that are believed are on their own, to become a region if they can.
            old = np.where((pieces.mark % 2 == 1) & ~is_stray, -1 - np.arange(len(old)), old)
            unite_all(regions, edges.take(old[edges.first] == old[edges.second]))

        penalty = terms.penalty * (_EARLY_PENALTY if left > 1 else 1)
        target = math.ceil(terms.n_clusters * _SPARE_REGIONS[left])
        floor = 0 if terms.n_clusters else len(terms.x) + 1 + _LEAST_DEGREES
        rule = Rule(penalty, target, terms.min_size, floor, False, spare)
        # The few regions of n_clusters have long borders, whose links would outweigh the fits.
        per_link = 0.0 if terms.n_clusters else _PER_LINK / 100
        edges, _ = merge(regions, edges, per_link, self.judge, rule, self.threads)

        region = regions.parent[self.main]
        eps, count = terms.lattice.eps, len(regions.parent)
        gaps = across_gaps(self.seeds, region, self.patches.radius, eps, edges, count)
        rule = rule._replace(penalty=math.inf if target else penalty, rescue=True)
        _, sound = merge(
            regions, Edges.joined(edges, gaps), per_link, self.judge, rule, self.threads
        )
        return regions, sound

    def _band(self, region: NDArray) -> NDArray[np.bool_]:
        """The patches that have, or touch one that has, more than one region."""
        low = np.minimum.reduceat(region, self.start[:-1])
        high = np.maximum.reduceat(region, self.start[:-1])
        first, second, _ = self.patches.touching
        mixed = np.minimum(low[first], low[second]) < np.maximum(high[first], high[second])
        in_band = np.append(low < high, False)
        in_band[first[mixed]] = in_band[second[mixed]] = True
        return in_band

    def _fits(self, regions: Regions, roots: NDArray) -> Fits:
        terms, steps = self.terms, self.seeds.steps
        believed = np.maximum(regions.believed[roots], 1).astype(np.float64)
        moments = regions.mean[roots], regions.comoment[roots]
        slopes, intercept, squares = fits_of(believed, *moments, terms)
        per_x, per_y = steps.per_unit[terms.x], steps.per_unit[terms.y]
        return Fits(
            np.ascontiguousarray(slopes * per_y[:, None] / per_x),
            np.ascontiguousarray(intercept * per_y),
            np.ascontiguousarray(np.maximum(squares / believed[:, None] / self.noise.variance, 1)),
            1 / (self.noise.local * per_y**2),
            steps,
            np.array(terms.x, np.int64),
            np.array(terms.y, np.int64),
        )
