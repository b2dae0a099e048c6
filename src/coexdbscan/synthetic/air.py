"""Air masses that fill the globe, the clouds between them, and their water vapour."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.synthetic.orbit import directions

_MASSES = 24
_DRIFT_DEGREES = 3


class Contrast(NamedTuple):
    """How unlike air masses are, in per mil of δD."""

    step: float
    """Between the five levels about which their lines lie."""
    scatter: float
    """Of observations about their line."""


_SHARP = Contrast(step=60, scatter=4)
_FAINT = Contrast(step=40, scatter=15)  # Neighbours' values overlap, as they do in IASI's data.


@dataclass(frozen=True)
class Lines:
    """Each air mass's line in {log H2O, δD}: its centre in log ppmv and per mil, and its slope."""

    log_h2o: NDArray
    delta_d: NDArray
    slope: NDArray
    scatter: float

    @classmethod
    def draw(
        cls, centres: NDArray, random: np.random.Generator, contrast: Contrast = _SHARP
    ) -> "Lines":
        """Lines for air masses at these unit vectors: moister in the tropics, unlike nearby."""
        levels = -200 + contrast.step * np.arange(-2.0, 3)
        delta_d = np.empty(len(centres))
        for mass, centre in enumerate(centres):
            nearness = np.exp(6 * centres[:mass] @ centre)
            likeness = np.exp(-np.abs(levels[:, None] - delta_d[:mass]) / 30)
            delta_d[mass] = levels[np.argmin(likeness @ nearness)]
        log_h2o = 8.3 - 0.8 * centres[:, 2] ** 2 + (delta_d + 200) / 500
        return cls(
            log_h2o + random.normal(0, 0.1, len(centres)),
            delta_d + random.normal(0, 5, len(centres)),
            random.uniform(15, 60, len(centres)),
            contrast.scatter,
        )

    def sample(self, truth: NDArray, random: np.random.Generator) -> tuple[NDArray, NDArray]:
        """H2O in ppmv and δD in per mil. Where `truth` is -1 they follow no line."""
        along, off = random.standard_normal((2, len(truth)), np.float32)
        along *= 0.3
        delta_d = self.delta_d[truth] + self.slope[truth] * along + self.scatter * off
        delta_d = np.where(truth < 0, -200 + 60 * off, delta_d)
        log_h2o = np.where(truth < 0, 8, self.log_h2o[truth]) + along
        return np.exp(log_h2o.astype(np.float32)), delta_d.astype(np.float32)


def ripples(vectors: NDArray, wavenumber: float, random: np.random.Generator) -> NDArray:
    """A smooth random field of unit variance at vectors of shape (3, n)."""
    waves = random.normal(0, wavenumber, (8, 3)).astype(np.float32)
    phases = random.uniform(0, math.tau, (8, 1)).astype(np.float32)
    return np.sin(waves @ vectors + phases).sum(axis=0) / 2


class Atmosphere:
    """Two dozen air masses that drift east under scattered cloud.

    Cloud also lies along most of their fronts, unless they are `touching`: then every front is
    clear, and only the values tell where it runs.
    """

    swath_km = 2200.0
    clear_share = 0.4
    """The share of pixels that give an observation."""
    covered_share = 0.75
    """The share of the globe that those lie in."""

    def __init__(self, seed: int, touching: bool) -> None:
        self._seed, self._touching = seed, touching
        random = np.random.default_rng([seed, 0])
        order = np.arange(_MASSES)
        self._lon = order * 137.508 + random.uniform(0, 360) + random.normal(0, 6, _MASSES)
        self._lat = np.degrees(np.arcsin(0.94 * (1 - (2 * order + 1) / _MASSES)))
        contrast = _FAINT if touching else _SHARP
        self.lines = Lines.draw(directions(self._lon, self._lat), random, contrast)

    def look(self, vectors: NDArray, window: int) -> tuple[NDArray[np.int16], NDArray]:
        """The air mass at each of the vectors (3, n), or -1 in cloud, and how clear its sky is."""
        shapes = np.random.default_rng([self._seed, 1])
        weather = np.random.default_rng([self._seed, 2, window])
        drift = math.radians(_DRIFT_DEGREES * window)
        cos, sin = math.cos(drift), math.sin(drift)
        vectors = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]], np.float32) @ vectors
        bent = vectors + 0.07 * np.stack([ripples(vectors, 3, shapes) for _ in range(3)])

        truth = np.zeros(vectors.shape[1], np.int16)
        nearest, second = np.full((2, len(truth)), -2, np.float32)
        for mass, centre in enumerate(directions(self._lon, self._lat)):
            nearness = centre @ bent
            np.copyto(truth, mass, where=nearness > nearest)
            np.maximum(second, np.minimum(nearest, nearness), out=second)
            np.maximum(nearest, nearness, out=nearest)

        ragged = ripples(vectors, 22, weather)
        in_front = nearest - second < 0.034 + 0.018 * ripples(vectors, 3, weather) + 0.008 * ragged
        scattered = ripples(vectors, 8, weather) + 0.5 * ragged > 1.6
        cloudy = scattered & ~in_front if self._touching else scattered | in_front
        truth[cloudy] = -1
        return truth, np.where(cloudy, np.float32(0.004), np.float32(1))

    def keep(self, chance: NDArray, count: int, random: np.random.Generator) -> NDArray[np.intp]:
        """Exactly `count` pixels, in order, favouring those with a high chance."""
        luck = random.random(len(chance), np.float32) / chance
        return np.sort(np.argpartition(luck, count - 1)[:count])
