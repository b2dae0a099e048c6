"""An archive that tests add to and damage, with a job that has gates, tiles and windows."""

import json

import numpy as np
import pandas as pd

from coexdbscan import run
from tests.archives import command, ranked, write_granule

DAY = 86400


class Archive:
    def __init__(self, folder, client):
        self.folder, self.client, self.output = folder, client, folder / "out.zarr"
        self.rng = np.random.default_rng(0)
        gate = {"type": "mse_change", "x": "a", "y": "b", "delta": 0.01}
        self.job = {
            "input": {"granules": str(folder / "in"), "variables": {"a": "a", "b": "b"}},
            "window": "1d",
            "clustering": {"eps": "300 km", "min_samples": 4, "constraints": [gate]},
            "tiles": {"max_points": 300},
            "output": str(self.output),
        }

    def put(self, name, *days):
        lon, lat, a, b = self.rng.normal(size=(4, 200))
        time = (self.rng.choice(days, 200) + self.rng.random(200)) * DAY
        write_granule(self.path(name), 15 * lon, 10 * lat, a=a, b=a + b / 3, time=time)

    def path(self, name):
        return self.folder / "in" / f"{name}.nc"

    def run(self, changes=None, **options):
        return run(self.job | (changes or {}), self.client, progress=False, **options)

    def command(self, *flags):
        (self.folder / "job.yaml").write_text(json.dumps(self.job))
        return command("run", self.folder / "job.yaml", "--workers", 1, *flags)

    def assert_fresh(self, result, name="fresh", changes=None):
        fresh = self.run({"output": str(self.folder / name), **(changes or {})})
        pd.testing.assert_frame_equal(ranked(result), ranked(fresh), check_exact=True)
        pd.testing.assert_frame_equal(result.clusters(), fresh.clusters(), check_exact=True)
        pd.testing.assert_frame_equal(result.granules, fresh.granules)

    def filled(self):
        """Three days, of which the first two share a granule."""
        for name, days in {"b": [0], "d": [0, 1], "f": [1], "h": [2]}.items():
            self.put(name, *days)
        return self


def days_written(result):
    return sorted(window.start // (DAY * 10**9) - 18262 for window in result.summary.windows)


def flip(path, position, bit=0):
    with path.open("r+b") as file:
        file.seek(position)
        [byte] = file.read(1)
        file.seek(position)
        file.write(bytes([byte ^ 1 << bit]))
