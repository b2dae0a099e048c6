"""Whole runs from the command line, on two workers."""

import json
import os
import shutil
import sys

import numpy as np
import xarray as xr

from benchmarks.measure import best_seconds, data_folder, print_table, watch
from coexdbscan import open_result, run
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.status import status
from coexdbscan.synthetic import write_archive

COMMAND = sys.executable, "-m", "coexdbscan"
PEERS = sys.executable, "-m", "benchmarks.peers"
USAGE = ["Seconds", "Driver, MB", "Largest worker, MB", "All, MB"]


def figures(usage):
    return f"{usage.seconds:.1f}", *(
        f"{mb:,.0f}" for mb in (usage.driver, usage.worker, usage.total)
    )


def archive(options, granules, observations, per_window=None):
    """The job of a generated archive, by default of one window."""
    per_window = per_window or granules
    folder = options.folder / f"{granules}x{observations}-{per_window}-{options.seed}"
    return write_archive(folder, granules, observations, per_window=per_window, seed=options.seed)


def variant(job, name, gate=True, same_fit=False, **sections):
    """A copy of a job file beside it: with its gate, without, or with `same_fit` in its place."""
    document = load_job(job).document() | {"output": f"{name}.zarr", **sections}
    if same_fit:
        [old] = document["clustering"]["constraints"]
        document["clustering"]["constraints"] = [{"type": "same_fit", "x": old["x"], "y": old["y"]}]
    elif not gate:
        document["clustering"]["constraints"] = []
    del document["input"]["variables"]["truth"]  # the peers do not read it
    path = job.with_name(f"{name}.yaml")
    path.write_text(json.dumps(document))
    return path


def fresh_run(job, *flags, workers=2, env=None):
    output = load_job(job).output
    for folder in (output, f"{output}.work"):
        shutil.rmtree(folder, ignore_errors=True)
    os.sync()
    usage = watch(*COMMAND, "run", job, "--workers", workers, *flags, env=env)
    if "Compiling" in usage.output and env is None:
        return fresh_run(job, *flags, workers=workers)
    return usage


def compare_labels(result, script):
    """How many core flags differ. The script's clusters must each lie within one of ours."""
    ours = result.observations[["granule", "index", "label", "is_core"]].compute()
    order = np.argsort(ours.granule.values.astype(np.int64) << 40 | ours["index"].values)
    theirs = xr.open_zarr(script, consolidated=False)
    labels, core = theirs.label.values, theirs.is_core.values
    assert ours.is_core.values[order][core].all(), "the script has a core point that we lack"
    pairs = np.unique(ours.label.values[order][core].astype(np.int64) << 32 | labels[core])
    assert len(pairs) == len(np.unique(labels[core])), "one of the script's clusters is split"
    return int(ours.is_core.sum() - core.sum())


def window(options):
    """30M observations in one window. Target: 6 times a script's speed, in 1/10 its memory."""
    source = archive(options, *options.size((300, 100_000), (4, 2000), quick=(50, 100_000)))
    tiles = {"max_points": options.size(2_000_000, 3000)}
    job = variant(source, "plain", gate=False, features={}, tiles=tiles)
    method = load_job(job).clustering
    ours = fresh_run(job)
    theirs = watch(*PEERS, "script", job.parent, method.eps_km, method.min_samples)
    missed = compare_labels(open_result(load_job(job).output), job.with_name("script.zarr"))
    shutil.rmtree(job.with_name("script.zarr"))
    gated = fresh_run(variant(source, "gated", tiles=tiles))
    rows = [
        ("xarray, `dbscan` and Zarr", theirs),
        ("`coexdbscan run`", ours),
        ("… with `MSEChange`", gated),
        ("… with `SameFit`", fresh_run(variant(source, "regions", same_fit=True, tiles=tiles))),
    ]
    print_table(["", *USAGE], ((name, *figures(usage)) for name, usage in rows))
    print(
        f"{theirs.seconds / ours.seconds:.1f} times as fast, in {ours.total / theirs.total:.2f} "
        f"of the memory. `dbscan` missed {missed:,} core points.\n"
    )


def _against_reading(job, layout, libraries):
    watch(*PEERS, "read", job.parent, layout, "h5py")  # so that none is the first to read
    rows = [
        (f"Read with {name}", watch(*PEERS, "read", job.parent, layout, name)) for name in libraries
    ]
    ours = fresh_run(job)
    rows.append(("`coexdbscan run`", ours))
    print_table(
        ["", *USAGE, "Run ÷ this"],
        ((name, *figures(usage), f"{ours.seconds / usage.seconds:.2f}") for name, usage in rows),
    )
    print(f"The driver, with its scheduler, took {ours.driver_seconds:.1f} s of CPU time.\n")


def musica(options):
    """A tenth of the year in MUSICA's layout of profiles, against only reading."""
    shape = options.size((1022, 24_500), (4, 500))
    folder = options.folder / f"musica-{shape[0]}-{options.seed}"
    job = write_archive(folder, *shape, seed=options.seed, layout="musica", unused=0)
    _against_reading(variant(job, "musica"), "musica", ["netCDF4", "h5py"])


def year(options):
    """730 windows with `MSEChange`, against only reading. Target: at most 3 times that time."""
    shape = options.size((10_220, 24_500), (28, 500), quick=(504, 24_500))
    job = variant(archive(options, *shape, per_window=14), "year")
    _against_reading(job, "flat", ["xarray", "netCDF4", "h5py"])
    output = load_job(job).output
    granule = next(iter(open_result(output).catalog))
    calls = {
        "`open_result(...).observations`": lambda: open_result(output).observations,
        "A rerun with nothing new": lambda: run(job, progress=False),
        "`status`": lambda: status(output),
        "`to_grid`": lambda: open_result(output).to_grid(granule),
        f"`clusters()`, {len(open_result(output).clusters()):,} rows": lambda: open_result(
            output
        ).clusters(),
    }
    times = best_seconds(*calls.values(), repeats=2)
    print_table(
        ["On that result, imports aside", "Seconds"], zip(calls, times.round(3), strict=True)
    )


def _positions_job(options):
    source = archive(options, *options.size((2000, 24_500), (24, 500)), per_window=12)
    job = variant(source, "positions", gate=False, features={})
    document = json.loads(job.read_text())
    del document["input"]["variables"]
    job.write_text(json.dumps(document))
    return job


def positions(options):
    """Positions alone in 167 windows, with no constraint. Target: 4.5 times the time of reading."""
    _against_reading(_positions_job(options), "positions", ["netCDF4"])


def workers(options):
    """Two workers against one, with all its processes on one core. Target: 1.8 times as fast."""
    shape = options.size((2000, 24_500), (24, 500))
    job = variant(archive(options, *shape, per_window=12), "workers")
    two, cores = fresh_run(job), os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, [min(cores)])
        one = fresh_run(job, workers=1)
    finally:
        os.sched_setaffinity(0, cores)
    rows = [("One worker, on one core", one), ("Two workers", two)]
    print_table(
        ["", "Seconds", "Times as fast"],
        ((name, f"{u.seconds:.1f}", f"{one.seconds / u.seconds:.2f}") for name, u in rows),
    )


def startup(options):
    """The IASI job against a bare cluster's start and close. Target: at most 2 times that time."""
    if data_folder():
        job = options.folder / "iasi.yaml"
        options.folder.mkdir(exist_ok=True)
        gate = {"type": "mse_change", "x": "x", "y": "y", "delta": 1e-5}
        granules = str(data_folder().resolve() / "iasi" / "granules")
        document = {
            "input": {"granules": granules, "variables": {"h2o": "h2o", "delta_d": "delta_d"}},
            "features": {"x": "log(h2o) / 0.2", "y": "delta_d / 20"},
            "clustering": {"eps": "556 km", "min_samples": 200, "constraints": [gate]},
            "output": "iasi.zarr",
        }
        job.write_text(json.dumps(document))
    else:
        job = archive(options, 8, 4842)
    repeats = options.size(5, 1, quick=2)
    pairs = [(watch(*PEERS, "bare_cluster"), fresh_run(job)) for _ in range(repeats)]
    bare, ours = np.min([[usage.seconds for usage in pair] for pair in pairs], axis=0)
    rows = [("A bare local cluster", bare), ("`coexdbscan run`", ours)]
    print_table(["", "Seconds", "÷ bare"], ((n, f"{s:.2f}", f"{s / bare:.2f}") for n, s in rows))
