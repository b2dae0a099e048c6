"""The first use after installing, when no kernel has been compiled."""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import coexdbscan
from benchmarks.measure import print_table, watch
from benchmarks.pipeline import archive, fresh_run

FIT = """
import time
import numpy as np
from coexdbscan import CoExDBSCAN, MSEChange
points = np.random.default_rng(0).uniform(0, 30, (10_000, 3))
start = time.perf_counter()
CoExDBSCAN(spatial_dims=[0, 1], {}).fit(points)
print(time.perf_counter() - start)
"""


def _fit(arguments):
    command = sys.executable, "-c", FIT.format(arguments)
    return lambda env: float(watch(*command, env=env).output.split()[-1])


def _run(options):
    """A job that earlier versions can read too."""
    folder = archive(options, 8, 4842).parent
    gate = {"type": "mse_change", "x": "x", "y": "y", "delta": 1e-5}
    document = {
        "input": {"granules": "granules", "variables": {"x": "h2o", "y": "delta_d"}},
        "clustering": {"eps": "100 km", "min_samples": 10, "constraints": [gate]},
        "output": "first.zarr",
    }
    (folder / "first.yaml").write_text(json.dumps(document))
    return lambda env: fresh_run(folder / "first.yaml", env=env).seconds


def _with_no_cache(use, source):
    with tempfile.TemporaryDirectory() as empty:
        return use(os.environ | {"NUMBA_CACHE_DIR": empty, "PYTHONPATH": str(source)})


def first(options):
    """Seconds with no cache. Target: half those of the first release, given with `--against`."""
    sources = [Path(coexdbscan.__file__).parents[1], *filter(None, [options.against])]
    gated = "eps=30, metric='great_circle', constraints=[MSEChange(0, 2, 0.1)]"
    uses = [("A plain `fit`", _fit("eps=0.3"))]
    if not options.smoke:
        uses += [("`MSEChange` on the sphere", _fit(gated)), ("A run", _run(options))]

    def rows():
        for name, use in uses:
            turns = range(options.size(3, 1))
            best = np.min([[_with_no_cache(use, each) for each in sources] for _ in turns], axis=0)
            yield name, *(f"{each:.2f}" for each in [*best, *(best[0] / best[1:])])

    print_table(["", "This tree", *(["The other", "Ratio"] if options.against else [])], rows())
