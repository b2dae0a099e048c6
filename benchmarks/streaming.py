"""A run that streams, and a result that outlives its archive."""

import json
import os
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest import mock

import netCDF4
import numpy as np

from benchmarks.measure import best_seconds, print_table, watch
from benchmarks.pipeline import COMMAND, archive, fresh_run, variant
from coexdbscan import open_result, run
from coexdbscan.granules.listing import list_granules
from coexdbscan.pipeline.catalog.contents import digest_of, inputs
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.windows.spill import bytes_per_observation
from coexdbscan.store.commit import Gaps
from coexdbscan.store.work import WorkPlace
from coexdbscan.synthetic import write_archive
from tests.pipeline.rolling import open_store


def _sizes(folder):
    found = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                found[f"{parent}/{name}"] = os.stat(f"{parent}/{name}").st_size  # noqa: PTH116
    return found


@contextmanager
def _watching(output, scratch):
    """The peak bytes of scratch, and when the first window was committed, 10 times a second."""
    seen, ended = SimpleNamespace(peak=0, first=None), threading.Event()

    def look():
        while not ended.wait(0.1):
            seen.peak = max(seen.peak, sum(_sizes(scratch).values()))
            if not (output / "zarr.json").exists():
                seen.first = None
            elif seen.first is None:
                seen.first = time.perf_counter()

    looking = threading.Thread(target=look)
    looking.start()
    try:
        yield seen
    finally:
        ended.set()
        looking.join()


@contextmanager
def _quota(folder, size):
    """A file system of that many bytes at `folder`. Yields False if this user may not mount one."""
    command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder]
    is_mounted = subprocess.run(command, capture_output=True, check=False).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", folder], check=True)


def streaming(options):
    """The year. Target: a first commit within 1/5 of the run, and 5% of all spills on scratch."""
    shape = options.size((10_220, 24_500), (70, 500))
    job = variant(archive(options, *shape, per_window=14), "year")
    output, scratch = load_job(job).output, options.folder / "scratch"
    everything = shape[0] * shape[1] * bytes_per_observation(len(load_job(job).columns))
    scratch.mkdir(exist_ok=True)

    def row(name, *flags):
        with _watching(output, scratch) as seen:
            usage = fresh_run(job, "--scratch", scratch, *flags)
            ended = time.perf_counter()
        first = usage.seconds - (ended - (seen.first or ended))
        times = f"{usage.seconds:.1f}", f"{first:.1f}", f"{first / usage.seconds:.0%}"
        return name, *times, f"{seen.peak / 1e6:,.0f}", f"{seen.peak / everything:.1%}"

    def rows():
        yield row("No limit")
        size = int(everything * options.size(0.05, 0.5))
        with _quota(scratch, size) as is_real:
            where = "a file system of that size" if is_real else "no quota, for want of root"
            yield row(
                f"`--scratch-limit` {size / 1e6:,.0f} MB, on {where}", "--scratch-limit", size
            )

    header = [
        "",
        "Seconds",
        "First commit, s",
        "… of the run",
        "Peak scratch, MB",
        "… of all spills",
    ]
    print_table(header, rows())


def reclustering(options):
    """Another eps, with MUSICA's granules gone. Target: half the time of the first run."""
    shape = options.size((1022, 24_500), (4, 500))
    folder = options.folder / f"musica-{shape[0]}-{options.seed}"
    job = variant(
        write_archive(folder, *shape, seed=options.seed, layout="musica", unused=0), "first"
    )
    first, document = fresh_run(job), json.loads(job.read_text())
    document["clustering"]["eps"] = f"{0.9 * load_job(job).clustering.eps_km} km"
    job.write_text(json.dumps(document))
    files = sorted(folder.rglob("*.nc"))
    try:
        for file in files:
            file.rename(file.with_suffix(".gone"))
        second = watch(*COMMAND, "run", job, "--workers", 2, "--overwrite")
    finally:
        for file in files:
            file.with_suffix(".gone").rename(file)
    rows = [("The first run", first), ("`--overwrite` with another eps", second)]
    print_table(
        ["", "Seconds", "÷ the first"],
        ((name, f"{u.seconds:.1f}", f"{u.seconds / first.seconds:.2f}") for name, u in rows),
    )


def write_small_granule(path, day, rng):
    path.parent.mkdir(parents=True, exist_ok=True)
    with netCDF4.Dataset(path, "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("n", 100)
        units = {"lon": "degrees_east", "lat": "degrees_north", "time": "days since 2015-01-01"}
        for name in ("lon", "lat", "time", "value"):
            variable = file.createVariable(name, "f8", "n")
            variable[:] = rng.random(100) * 0.99 + day * (name == "time")
            variable.units = units.get(name, "K")


def _name(day, number):
    return f"{day // 365}/{day % 365:03}/S5P_OFFL_L2__CH4____{day:05}_{number:03}_03_020400.nc"


def _ten_years(folder, days, per_day, rng):
    """One real granule a day is clustered. The others are empty files, with made-up records."""
    shutil.rmtree(folder, ignore_errors=True)
    for day in range(days):
        write_small_granule(folder / "in" / _name(day, 0), day, rng)
    job = load_job(
        {
            "input": {"granules": str(folder / "in/**/*.nc"), "variables": ["value"]},
            "window": "1d",
            "clustering": {"eps": "10 km", "min_samples": 3},
            "output": str(folder / "out.zarr"),
        }
    )
    real = open_result(run(job, workers=2, progress=False).path).catalog
    for day in range(days):
        for number in range(1, per_day):
            (folder / "in" / _name(day, number)).touch()
    granules = {granule.name: granule for granule in list_granules(job)}
    with open_store(job, job.output) as (store, state):
        for day in range(days):
            members = [real[_name(day, 0)]]
            for granule in (granules[_name(day, number)] for number in range(1, per_day)):
                made_up = {"name": granule.name, "fingerprint": granule.fingerprint}
                made_up |= {"stamp": granule.stamp, "dropped": {"where": int(rng.integers(10**6))}}
                made_up |= {"digests": [digest_of(int(rng.integers(2**62)), {}, ())]}
                members.append(members[0]._replace(**made_up))
                state.catalog.put(members[-1])
            [start] = members[0].windows
            window = state.manifest.windows[start]
            state.manifest.windows[start] = window._replace(inputs=inputs(members, start))
        store.commit(Gaps([], {}, {}))
    return job


def night(options):
    """14 new granules beside 500,000. Target: twice the listing's time, and 5 MB of metadata."""
    from distributed import Client

    days, per_day = options.size((3650, 137), (5, 3))
    rng, folder = np.random.default_rng(options.seed), options.folder / "night"
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as client:
        job, nights = _ten_years(folder, days, per_day, rng), []
        for day in range(days, days + 3):
            for number in range(14):
                write_small_granule(folder / "in" / _name(day, number), day, rng)
            before, manifests = _sizes(job.output), []
            with _counting_manifests(manifests):
                listing, whole = best_seconds(
                    lambda: list_granules(job), lambda: run(job, client, progress=False), repeats=1
                )
            after = _sizes(job.output)
            new = sum(size for name, size in after.items() if name not in before)
            nights.append(
                (listing, whole, new + sum(manifests) + _sizes(job.output / "runs").popitem()[1])
            )
    listing, whole, _ = np.min(nights, axis=0)
    row = f"{listing:.1f}", f"{whole:.1f}", f"{whole / listing:.2f}", f"{nights[-1][2] / 1e6:.2f}"
    print_table(["Listing, s", "The night, s", "Ratio", "Written, MB"], [row])
    shutil.rmtree(folder)


@contextmanager
def _counting_manifests(sizes):
    original = WorkPlace.replace_manifest

    def counting(work, folder, old, new):
        sizes.append(len(new))
        return original(work, folder, old, new)

    with mock.patch.object(WorkPlace, "replace_manifest", counting):
        yield
