"""Each feature around a run, from Python and from the command line, at three sizes."""

import contextlib
import json
import shlex
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks import shapes
from benchmarks.measure import best_seconds, print_table, watch
from benchmarks.pipeline import COMMAND, archive
from coexdbscan import analysis, dry_run, open_result, run
from coexdbscan.analysis.advice.check import check
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.status import status
from coexdbscan.store.integrity import verify

WINDOWS, PER_WINDOW = 4, 14
JOB, RESULT = "job.yaml", "result.zarr"


class Feature(NamedTuple):
    """It runs in a folder that has `JOB`, `RESULT`, `points.parquet` and `wind.nc`."""

    name: str
    command: str | None  # what follows `coexdbscan`
    call: Callable  # the same in Python, given the opened result
    edit: Callable = lambda job: None  # changes the job's document
    resumes: bool = False  # whether the job's output starts as a copy of the result


def running(name, edit, flags="", resumes=False, **arguments):
    def call(_):
        run(JOB, workers=2, progress=False, **arguments)

    return Feature(name, f"run {JOB} --workers 2 {flags}", call, edit, resumes)


def same_fit(job):
    job["clustering"]["constraints"] = [{"type": "same_fit", "x": "log_h2o", "y": "scaled_d"}]


def median_within(radius):
    median = {"local": "median", "of": "delta_d", "within": radius}
    return lambda job: job["features"].update(background=median)


def sampled(job):
    job["features"]["wind"] = {"sample": "wind.nc", "path": "wind"}


def other_min_samples(job):
    job["clustering"]["min_samples"] += 2


def from_result(job):
    job["input"] = {"granules": RESULT, "variables": ["h2o", "delta_d"]}


def tenth_gone(job):
    job["input"]["granules"] = [job["input"]["granules"][0].replace("*.nc", "*[1-9].nc")]


def unchanged(job):
    pass


FEATURES = [
    running("`run`, with `MSEChange`", unchanged),
    running("… with `SameFit`", same_fit),
    running("… and a median within 25 km", median_within("25 km")),
    running("… and a median within 1,500 km", median_within("1500 km")),
    running("… and a sampled feature", sampled),
    running("… with a result as its input", from_result),
    running("… with nothing new", unchanged, resumes=True),
    running("… to cluster again", other_min_samples, "--overwrite", True, overwrite=True),
    running("… to forget a tenth", tenth_gone, "--forget *0.nc", True, forget="*0.nc"),
    Feature("`run --dry-run`", f"run {JOB} --dry-run", lambda _: dry_run(JOB, progress=False)),
    Feature("`check`", f"check {JOB}", lambda _: check(load_job(JOB), None)),
    Feature("`status --check`", f"status {RESULT} --check", lambda _: status(RESULT)),
    Feature("`verify`", f"verify {RESULT}", lambda result: verify(result.root)),
    Feature("Held-out error", None, lambda result: result.held_out_error()),
    Feature(
        "`stability`, on two halves",
        f"stability {RESULT} --halves 2 --window {{first}}",
        lambda result: analysis.stability(result, halves=2, window=result.windows.index[0]),
    ),
    Feature(
        "`export` of selected clusters",
        f"export {RESULT} clusters out.csv --select 'size > 100'",
        lambda result: analysis.export_clusters(result.select("size > 100"), "out.csv"),
    ),
    Feature(
        "`export` of observations",
        f"export {RESULT} observations out.nc",
        lambda result: analysis.export_observations(result, "out.nc"),
    ),
    Feature(
        "`export` of outlines",
        f"export {RESULT} outlines out.parquet",
        lambda result: analysis.export_outlines(result, "out.parquet"),
    ),
    Feature(
        "`aggregate`, a maximum and a median",
        f"aggregate {RESULT} peak=max(h2o) middle=median(h2o) -o out.csv",
        lambda result: result.aggregate(peak="max(h2o)", middle="median(h2o)"),
    ),
    Feature(
        "`grid`, with a composite",
        f"grid {RESULT} out.nc --composite delta_d",
        lambda result: result.grid(composites="delta_d"),
    ),
    Feature(
        "`predict`, a tenth as many points",
        f"predict {RESULT} points.parquet -o out.parquet",
        lambda result: result.predict(pd.read_parquet("points.parquet")),
    ),
    Feature("`track`", f"track {RESULT} -o out.csv", analysis.track),
    Feature(
        "… with `max_gap` 2",
        f"track {RESULT} -o out.csv --max-gap 2",
        lambda result: analysis.track(result, max_gap=2),
    ),
    Feature(
        "`plot`, all windows as panels",
        f"plot {RESULT} --window all",
        lambda result: analysis.plot_panels(result, window="all").savefig("out.png"),
    ),
    Feature(
        "… a variable, outlines and numbers",
        f"plot {RESULT} --colour h2o --outlines --numbers",
        lambda result: analysis.plot_map(result, colour="h2o", outlines=True, numbers=True).savefig(
            "out.png"
        ),
    ),
    Feature(
        "`report`, with held-out error",
        f"report {RESULT}",
        lambda result: analysis.write_report(result, "out.html"),
    ),
]


class Input:
    """An archive of about so many observations, its result, and the files that features read."""

    def __init__(self, options, observations):
        granules = WINDOWS * PER_WINDOW
        job = archive(options, granules, -(-observations // granules), PER_WINDOW)
        self.folder, self.document = job.parent, load_job(job).document()
        self.document["input"]["granules"] = [str(self.folder / "granules/*/*.nc")]
        shutil.rmtree(self.folder / RESULT, ignore_errors=True)
        job = self.document | {"output": str(self.folder / RESULT)}
        self.starts = run(job, workers=2, progress=False).windows.index
        rng = np.random.default_rng(options.seed)
        self._write_points(rng, observations // 10)
        self._write_wind(rng)

    def _write_points(self, rng, count):
        lon, lat = shapes.globe(rng, count).T
        points = pd.DataFrame({"lon": lon, "lat": lat, "time": rng.choice(self.starts, count)})
        points.to_parquet(self.folder / "points.parquet")

    def _write_wind(self, rng):
        """Every six hours on a grid of one degree, as a reanalysis might be."""
        axes = {
            "time": pd.date_range(self.starts[0], periods=2 * WINDOWS + 2, freq="6h"),
            "lat": np.arange(-90.0, 91),
            "lon": np.arange(0.0, 360),
        }
        values = rng.random([len(axis) for axis in axes.values()], np.float32)
        xr.DataArray(values, axes, name="wind").to_netcdf(self.folder / "wind.nc")

    @contextlib.contextmanager
    def prepared_for(self, feature):
        with tempfile.TemporaryDirectory(dir=self.folder) as folder, contextlib.chdir(folder):
            for name in (RESULT, "points.parquet", "wind.nc"):
                Path(name).symlink_to(self.folder / name)
            job = json.loads(json.dumps(self.document)) | {"output": "out.zarr"}
            feature.edit(job)
            Path(JOB).write_text(json.dumps(job))
            if feature.resumes:
                shutil.copytree(RESULT, job["output"])
            yield

    def call_seconds(self, feature):
        with self.prepared_for(feature):
            return best_seconds(lambda: feature.call(open_result(RESULT)), repeats=1)[0]

    def command_usage(self, feature):
        arguments = shlex.split(feature.command.format(first=self.starts[0].isoformat()))
        with self.prepared_for(feature):
            return watch(*COMMAND, *arguments)


def features(options):
    """Seconds in four windows, with start-up for commands. Target: growth no faster than input."""
    sizes = options.size([30_000, 1_000_000, 10_000_000], [3000], quick=[30_000])
    small, *_ = inputs = [Input(options, size) for size in sizes]
    as_commands = options.size(FEATURES, FEATURES[::5])

    def row(feature):
        # The first call imports and compiles.
        python = min(small.call_seconds(feature) for _ in range(options.size(2, 1)))
        if not feature.command or feature not in as_commands:
            larger = (f"{each.call_seconds(feature):.1f} (Python)" for each in inputs[1:])
            return feature.name, f"{python:.2f}", "–", *larger, "–"
        usages = [each.command_usage(feature) for each in inputs]
        seconds = (f"{usage.seconds:.1f}" for usage in usages)
        return feature.name, f"{python:.2f}", *seconds, f"{usages[-1].total:,.0f}"

    commands = (f"Command, {size:,}" for size in sizes)
    header = ["Feature", f"Python, {sizes[0]:,}", *commands, "Its peak MB"]
    print_table(header, map(row, FEATURES))
