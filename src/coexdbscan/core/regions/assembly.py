"""The central task's work: from the tiles' pieces to regions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import in_chunks, kernel
from coexdbscan.core.ordering import run_starts
from coexdbscan.core.regions.arrays import Edges, pack
from coexdbscan.core.regions.borders import Fits
from coexdbscan.core.regions.consensus import agreed_groups, varied_weights
from coexdbscan.core.regions.evidence.field import Candidates
from coexdbscan.core.regions.gaps import across_gaps
from coexdbscan.core.regions.merging import Judge, Regions, Rule, merge, unite_all
from coexdbscan.core.regions.noise import estimate_noise, fits_of
from coexdbscan.core.regions.pieces import Report, combine, edges_between
from coexdbscan.core.regions.seeds import Seeds
from coexdbscan.core.regions.terms import Terms

_PER_LINK = 0.2  # what a link across a border takes off the cost of joining its two sides
_LINKS_PER_WITNESS = 3  # over the square root of the patch size
_EARLY_PENALTY = 0.5  # its share until the borders have nearly settled: no join is ever undone
_SPARE_REGIONS = (1.1, 1.1, 1.1, 2, 4)  # times n_clusters, by the number of passes that are left
_SPARE_IN_CONSENSUS = 2.5  # times n_clusters; more groups fit better, and fewer are firmer
_LEAST_DEGREES = 3  # a region has this many more points than its fit has parameters
_QUIETER = 0.7  # a fall in the estimated variance that puts earlier joins in doubt
_PATCH_RADIUS = 0.7  # the typical reach of a patch, as a share of its farthest


class Patches(NamedTuple):
    touching: Edges  # whose links are witnesses
    radius: NDArray[np.float64]

    @classmethod
    def of(cls, reports: Sequence[Report], count: int, terms: Terms) -> "Patches":
        radius = np.zeros(count)
        for report in reports:
            np.maximum.at(radius, report.keys >> 32, report.radius)
        touching = Edges.joined(*(report.edges for report in reports)).distinct()
        return cls(touching, _PATCH_RADIUS * np.minimum(radius, terms.lattice.eps))


class Assignment(NamedTuple):
    """The region of each piece. Those of patch p are the rows from `start[p]` to `start[p + 1]`."""

    start: NDArray[np.int64]
    mark: NDArray[np.int32]
    region: NDArray[np.int32]

    def regions_of(self, patch: NDArray, mark: NDArray, threads: int = 1) -> NDArray[np.int32]:
        """Each point's region, or -1. They are numbered from 0, in no useful order."""
        out = np.empty(len(patch), np.int32)
        in_chunks(lambda *ends: _look_up(self, patch, mark, out, *ends), len(out), threads)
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


class Draft(NamedTuple):
    """Regions whose borders have yet to settle."""

    fits: Fits
    variance: NDArray[np.float64]
    passes_done: int
    passes_left: int


class Merged(NamedTuple):
    """Regions, numbered from 0."""

    region: NDArray[np.int32]  # of each piece
    candidates: Candidates
    sound: int  # how many are not needy


class Assembly:
    """The pieces that the tiles reported in one step, and the ways to merge them."""

    def __init__(
        self, reports: Sequence[Report], seeds: Seeds, patches: Patches, terms: Terms, threads: int
    ) -> None:
        self.reports, self.seeds, self.patches = reports, seeds, patches
        self.terms, self.threads = terms, threads
        self.pieces = pieces = combine(reports, seeds)
        self.noise = estimate_noise(pieces, patches.touching, seeds, terms)
        self.judge = Judge.of(terms, seeds.steps.centre, self.noise.variance)

        self.start = np.append(run_starts(pieces.patch), len(pieces.patch))
        believed = pieces.size * (self.noise.weight > 0)
        by_size = np.maximum.reduceat(pack(believed, np.arange(len(believed))), self.start[:-1])
        self.main = by_size.astype(np.int32)  # each patch's largest piece
        # The few regions of n_clusters have long borders, whose links would outweigh the fits.
        self.per_link = 0.0 if terms.n_clusters else _PER_LINK / 100

    def assignment(self, region: NDArray[np.int32]) -> Assignment:
        return Assignment(self.start, self.pieces.mark, region)

    def piece_of(self, keys: NDArray[np.int64]) -> NDArray[np.intp]:
        """The rows of the pieces with these keys, which are patch << 32 | mark."""
        return np.searchsorted(pack(self.pieces.patch, self.pieces.mark), keys)

    def merge_pieces(self, before: Draft | None, in_band: NDArray | None) -> tuple[Merged, Draft]:
        """Merge after the cut, or after a pass over the borders of a draft in this band."""
        terms, edges = self.terms, self._edges(in_band)
        done, left, anew = 0, terms.passes, True
        if before:
            done, left = before.passes_done + 1, before.passes_left - 1
            # With less noise than was thought, the merges so far may have been wrong.
            quieter = bool((self.noise.variance < _QUIETER * before.variance).any()) and done <= 2
            left = max(left, quieter)
            anew = quieter or (done == 1 and left > 1 and not terms.seeks_consensus)

        merged = self._merged(edges, anew, left)
        for spare in (False, True):
            if not left and merged.sound < terms.n_clusters:
                merged = self._merged(edges, True, left, spare)
        return merged, Draft(self._fits(merged.candidates.regions), self.noise.variance, done, left)

    def merge_components(self, adjacent: Edges) -> Merged:
        """Merge pieces whose marks hold connected components, which `adjacent` joins."""
        terms, component = self.terms, self.pieces.mark // 2
        regions = Regions.of(self.pieces, self.noise.weight)
        first_piece = np.unique(component, return_index=True)[1].astype(np.int32)
        unite_all(regions, Edges.unlinked(np.arange(len(component)), first_piece[component]))
        # Where evidence decides, the plain cost only finds a home for regions that are too small.
        penalty = -math.inf if terms.needs_evidence else terms.penalty
        rule = self._rule(math.inf if terms.n_clusters else penalty, terms.n_clusters, rescue=True)
        edges = adjacent.renamed(first_piece)
        if terms.n_clusters:
            # Regions that fell into small components would otherwise leave too few.
            sparing = rule._replace(rescue=False, spare=True)
            edges, _ = merge(regions, edges, self.per_link, self.judge, sparing, self.threads)
        return self._finished(regions, edges, rule)

    def _edges(self, in_band: NDArray | None) -> Edges:
        """Between pieces, in hundredths of a link."""
        touching, pieces = self.patches.touching, self.pieces
        per_witness = 100 * _LINKS_PER_WITNESS / math.sqrt(self.terms.patch_size)
        guessed = np.rint(touching.links * per_witness)
        within = Edges.unlinked(self.main[pieces.patch], np.arange(len(pieces.patch)))
        parts = [within]
        if in_band is not None:
            guessed[in_band[touching.first] & in_band[touching.second]] = 0
            counted = edges_between(self.reports, pieces)
            parts.append(counted._replace(links=100 * counted.links))
        parts.append(touching._replace(links=guessed.astype(np.int64)).renamed(self.main))
        return Edges.joined(*parts)

    def _rule(self, penalty: float, target: int, rescue: bool, spare: bool = False) -> Rule:
        floor = 0 if self.terms.n_clusters else len(self.terms.x) + 1 + _LEAST_DEGREES
        return Rule(penalty, target, self.terms.min_size, floor, rescue, spare)

    def _with_strays(self, weight: NDArray) -> Regions:
        """The pieces, but that outliers stay with the others of their patch and region."""
        regions = Regions.of(self.pieces, weight)
        keys = pack(self.pieces.patch, self.pieces.mark // 2)
        pairs = np.flatnonzero((keys[1:] == keys[:-1]) & (weight[1:] == 0))
        unite_all(regions, Edges.unlinked(pairs, pairs + 1))
        return regions

    def _consensus(self, edges: Edges) -> NDArray[np.int32]:
        """A group for each piece, on which several searches for `n_clusters` agree."""
        terms, labels = self.terms, []
        rule = self._rule(math.inf, terms.n_clusters, rescue=False)._replace(min_size=1)
        places = self.seeds.tree.points[self.pieces.patch, :-1]
        for weight in varied_weights(places, terms.n_clusters):
            regions = self._with_strays(self.noise.weight * weight)
            merge(regions, edges, self.per_link, self.judge, rule, self.threads)
            labels.append(regions.parent)
        wanted = math.ceil(terms.n_clusters * _SPARE_IN_CONSENSUS)
        return agreed_groups(np.array(labels), self.pieces.size, edges, wanted)

    def _merged(self, edges: Edges, anew: bool, left: int, spare: bool = False) -> Merged:
        """Merge from the pieces if `anew`, and otherwise from the regions' connected parts."""
        terms, pieces = self.terms, self.pieces
        regions, spare_regions = self._with_strays(self.noise.weight), _SPARE_REGIONS[left]
        if not anew:
            # Outliers that are believed are on their own, to become a region if they can.
            is_alone = (pieces.mark % 2 == 1) & (self.noise.weight > 0)
            old = np.where(is_alone, -1 - np.arange(len(is_alone)), pieces.mark // 2)
            unite_all(regions, edges.take(old[edges.first] == old[edges.second]))
        elif left and terms.seeks_consensus:
            group = self._consensus(edges)
            unite_all(regions, edges.take(group[edges.first] == group[edges.second]))

        penalty = terms.penalty * (_EARLY_PENALTY if left > 1 else 1)
        target = math.ceil(terms.n_clusters * spare_regions)
        rule = self._rule(penalty, target, rescue=False, spare=spare)
        edges, _ = merge(regions, edges, self.per_link, self.judge, rule, self.threads)

        region = regions.parent[self.main]
        eps, count = terms.lattice.eps, len(regions.parent)
        gaps = across_gaps(self.seeds, region, self.patches.radius, eps, edges, count)
        rule = rule._replace(penalty=math.inf if target else penalty, rescue=True)
        return self._finished(regions, Edges.joined(edges, gaps), rule)

    def _finished(self, regions: Regions, edges: Edges, rule: Rule) -> Merged:
        """Merge under the rule, and number the regions that are left."""
        edges, sound = merge(regions, edges, self.per_link, self.judge, rule, self.threads)
        roots = regions.roots()
        number = np.full(len(regions.parent), -1, np.int32)
        number[roots] = np.arange(len(roots))
        known = self.noise.variance, self.seeds.steps, self.terms
        candidates = Candidates(regions.only(roots), edges.renamed(number), *known)
        return Merged(number[regions.parent], candidates, sound)

    def band(self, region: NDArray) -> NDArray[np.bool_]:
        """The patches that have, or touch one that has, more than one region. The last is noise."""
        low = np.minimum.reduceat(region, self.start[:-1])
        high = np.maximum.reduceat(region, self.start[:-1])
        first, second, _ = self.patches.touching
        mixed = np.minimum(low[first], low[second]) < np.maximum(high[first], high[second])
        in_band = np.append(low < high, False)
        in_band[first[mixed]] = in_band[second[mixed]] = True
        return in_band

    def _fits(self, regions: Regions) -> Fits:
        terms, steps = self.terms, self.seeds.steps
        believed = np.maximum(regions.believed, 1).astype(np.float64)
        moments = regions.mean, regions.comoment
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
