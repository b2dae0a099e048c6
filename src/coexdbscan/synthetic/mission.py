"""An archive as a handful of numbers, from which any granule and a fitting job follow."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import JobError
from coexdbscan.synthetic.air import Atmosphere
from coexdbscan.synthetic.orbit import WINDOW_SECONDS, scan
from coexdbscan.synthetic.scene import LEAST_WINDOWS, Scene

START = np.datetime64("2017-06-01T00:00:00", "s")
_GLOBE_KM2 = 510e6
_NEIGHBOURS = 50


@dataclass(frozen=True)
class Mission:
    """Granules like IASI's, from 1 June 2017 on. Every 12-hour UTC window covers the globe.

    Attributes
    ----------
    granules
        How many there are.
    observations
        In each granule: exactly, or on average in a scene.
    per_window
        Granules in each window. Two satellites make 14, one for each orbit. Give the number of
        granules to put them all in one window.
    seed
        Decides the air masses, the clouds and the noise.
    scene
        Use the few scripted air masses of `scene_events` instead of a globe full of them.
    touching
        Leave no cloud between the globe's air masses, and let their values overlap.
    """

    granules: int = 14
    observations: int = 6000
    per_window: int = 14
    seed: int = 0
    scene: bool = False
    touching: bool = False

    def __post_init__(self) -> None:
        for name, least in (("granules", 1), ("observations", 1), ("per_window", 1), ("seed", 0)):
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or value < least:
                raise JobError(f"{name}: expected a whole number of at least {least}: {value!r}")
        if self.scene and self.touching:
            raise JobError("touching: the air masses of a scene are apart")
        if self.scene and self.granules < LEAST_WINDOWS * self.per_window:
            raise JobError(f"granules: a scene needs {LEAST_WINDOWS} windows of {self.per_window}")

    @property
    def windows(self) -> int:
        return -(-self.granules // self.per_window)

    def window_start(self, window: int) -> np.datetime64:
        return START + np.timedelta64(window * WINDOW_SECONDS, "s")

    def granule(self, number: int) -> dict[str, NDArray]:
        """One granule's observations in scan order. They depend on no other granule.

        `lon`, `lat` (degrees), `h2o` (ppmv) and `delta_d` (per mil) are float32, `time` is
        datetime64[s], and `truth` is the air mass as int16, or -1 for none.
        """
        random = np.random.default_rng([self.seed, 3, number])
        window, position = divmod(number, self.per_window)
        per_window, sky = min(self.per_window, self.granules), self._sky
        pixels = math.ceil(self.observations / sky.clear_share)
        vectors, seconds = scan(position, per_window, pixels, sky.swath_km, random)
        if window % 2:
            vectors[:2] *= -1  # The Earth has made half a turn since midnight.
        truth, chance = sky.look(vectors, window)
        # Every orbit passes the poles, but few retrievals succeed over ice.
        chance *= np.sqrt(1.02 - vectors[2] ** 2)
        kept = sky.keep(chance, self.observations, random)
        x, y, z = vectors[:, kept]
        h2o, delta_d = sky.lines.sample(truth[kept], random)
        return {
            "lon": np.clip(np.degrees(np.arctan2(y, x)), -180, 180),
            "lat": np.clip(np.degrees(np.arctan2(z, np.hypot(x, y))), -90, 90),
            "time": self.window_start(window) + seconds[kept].astype("timedelta64[s]"),
            "h2o": h2o,
            "delta_d": delta_d,
            "truth": truth[kept],
        }

    def clustering(self) -> dict[str, object]:
        """The `clustering` section of a job, with eps scaled to the density of observations."""
        in_window = self.observations * min(self.per_window, self.granules)
        density = in_window / (self._sky.covered_share * _GLOBE_KM2)
        eps = math.sqrt(_NEIGHBOURS / (math.pi * density))
        section: dict[str, object] = {"eps": f"{float(f'{eps:.2g}'):g} km", "min_samples": 10}
        if self.scene:
            return section
        if self.touching:
            return {
                **section,
                "constraints": [{"type": "same_fit", "x": "log_h2o", "y": "delta_d"}],
            }
        # Fitted against the truth. One point moves a large cluster's MSE less, but below the floor
        # young clusters stop growing.
        delta = float(f"{np.clip(4 / in_window**0.8, 5e-5, 7e-4):.1g}")
        gate = {"type": "mse_change", "x": "log_h2o", "y": "scaled_d", "delta": delta}
        return {**section, "constraints": [gate]}

    @cached_property
    def _sky(self) -> Atmosphere | Scene:
        if self.scene:
            return Scene(self.seed, self.windows)
        return Atmosphere(self.seed, self.touching)
