"""How time and memory grow, and the unit costs behind the sizing table."""

import json
import pickle
import shutil
import time
import tracemalloc
from functools import partial

import netCDF4
import numpy as np

from benchmarks.measure import print_table, watch
from benchmarks.pipeline import COMMAND, USAGE, archive, figures, fresh_run, variant
from coexdbscan import open_result
from coexdbscan.execution.connection import connect
from coexdbscan.execution.executor import Task
from coexdbscan.execution.placement import Placement
from coexdbscan.partitioning.cells import cell_keys
from coexdbscan.partitioning.merge import Edge, Roster, join, number_clusters
from coexdbscan.partitioning.tiles import plan_tiles
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.storage.disk import OnDisk
from coexdbscan.synthetic import write_archive


def run_and_remove(job, *flags, workers=2):
    usage = fresh_run(job, *flags, workers=workers)
    records = open_result(output := load_job(job).output).records
    shutil.rmtree(output)
    return usage, records


def huge(options):
    """200M observations in one window, on two small workers. Target: a driver under 500 MB."""
    source = archive(options, *options.size((2000, 100_000), (4, 1000)))
    tiles = {"max_points": options.size(2_000_000, 1500)}

    def row(name, memory, constraints):
        job = variant(source, name, tiles=tiles, **constraints)
        usage, [record] = run_and_remove(job, "--memory", memory)
        restarts = max(usage.processes - 3, 0)  # two workers and their parent
        return (
            f"{name}, workers of {memory}",
            record.tiles,
            f"{record.clusters:,}",
            f"{record.joins:,}",
            *figures(usage),
            restarts,
        )

    header = ["", "Tiles", "Clusters", "Joins", *USAGE, "Restarts"]
    cases = [
        ("plain", "1GB", {"gate": False}),
        ("MSEChange", "1GB", {}),
        ("SameFit", "2GB", {"same_fit": True}),
    ]
    print_table(header, (row(*case) for case in cases))


def growth(options):
    """Ten times the work. Target: at most 12 times the time. Two workers: 1.7 times one's speed."""
    pairs = {
        "Observations, 10M to 100M": options.size([(100, 100_000), (1000, 100_000)], None),
        "Granules, 1,022 to 10,220": options.size([(1022, 2000, 511), (10_220, 2000, 511)], None),
        "Windows, 73 to 730": options.size(
            [(1022, 24_500, 14), (10_220, 24_500, 14)], [(2, 500, 2), (20, 500, 2)]
        ),
    }

    def rows():
        for name, shapes in pairs.items():
            jobs = [archive(options, *shape) for shape in shapes or ()]
            usages = [run_and_remove(job)[0] for job in jobs]
            if jobs:
                yield compared(name, *usages)
            for size, job, two in zip(("smaller", "larger"), jobs, usages, strict=False):
                if not name.startswith("Granules"):
                    one, _ = run_and_remove(job, workers=1)
                    yield compared(f"… two workers to one, on the {size}", two, one)

    def compared(name, first, second):
        times = (
            f"{first.seconds:.1f} to {second.seconds:.1f}",
            f"{second.seconds / first.seconds:.1f}",
        )
        return name, *times, f"{first.worker:.0f} to {second.worker:.0f}"

    print_table(["", "Seconds", "Ratio", "Largest worker, MB"], rows())


def _crowded_archive(folder, count, spot, rng):
    """Half the observations over the globe, and half in one degree at `spot`."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(20):
        size = count // 20
        lon, lat = rng.uniform(-180, 180, size), np.degrees(np.arcsin(rng.uniform(-1, 1, size)))
        if spot == "a pole":
            lat[::2] = 90 - 0.56 * np.sqrt(rng.random(len(lat[::2])))
        else:
            lon[::2], lat[::2] = rng.uniform(10.3, 11.3, (2, len(lat[::2])))
        x = rng.standard_normal(size)
        with netCDF4.Dataset(folder / f"{number:02}.nc", "w") as file:
            file.createDimension("n", size)
            for name, values in {"lon": lon, "lat": lat, "x": x, "y": x + np.sin(lon)}.items():
                file.createVariable(name, "f4", "n")[:] = values


def crowds(options):
    """Half of all points in one degree, with eps 2 km, on two workers of 1 GB."""
    rng, gate = (
        np.random.default_rng(options.seed),
        {"type": "mse_change", "x": "x", "y": "y", "delta": 1e-4},
    )

    def rows():
        for spot in options.size(["one degree", "a pole"], ["a pole"]):
            for count in options.size([2_000_000, 20_000_000], [2000]):
                _crowded_archive(folder := options.folder / "crowds", count, spot, rng)
                for name, gates in (("plain", []), ("MSEChange", [gate])):
                    job = {
                        "input": {
                            "granules": "*.nc",
                            "lon": "lon",
                            "lat": "lat",
                            "variables": {"x": "x", "y": "y"},
                        },
                        "clustering": {"eps": "2 km", "min_samples": 20, "constraints": gates},
                        "output": "out.zarr",
                    }
                    (folder / "job.yaml").write_text(json.dumps(job))
                    usage, _ = run_and_remove(folder / "job.yaml", "--memory", "1GB")
                    neighbours = count / 2 * np.pi * 2**2 / 111.2**2
                    yield spot, name, f"{count:,}", f"{neighbours:,.0f}", *figures(usage)
        shutil.rmtree(folder)

    print_table(["Spot", "", "Points", "Neighbours in it", *USAGE], rows())


def commands(options):
    """The other commands, on large inputs."""
    year = archive(options, *options.size((10_220, 24_500), (28, 500)), per_window=14)
    shape = options.size((14, 26_000), (2, 500))
    musica, bulky = (
        write_archive(options.folder / f"musica{unused}", *shape, layout="musica", unused=unused)
        for unused in (0, 50)
    )
    granule = next(bulky.parent.rglob("*.nc"))
    (options.folder / "init.yaml").unlink(missing_ok=True)
    window = archive(options, *options.size((300, 100_000), (4, 2000)))
    tiles = {"exact": True, "max_points": options.size(2_000_000, 3000)}
    rows = [
        (
            "`init`, on a MUSICA granule",
            watch(*COMMAND, "init", granule, "-o", options.folder / "init.yaml"),
        ),
        ("`check`, on the year", watch(*COMMAND, "check", year)),
        ("`run`, 14 MUSICA granules", run_and_remove(musica)[0]),
        ("… with 50 times more unused bytes", run_and_remove(bulky)[0]),
        ("`run`, 30M with `MSEChange`", run_and_remove(window)[0]),
        ("… with `tiles.exact`", run_and_remove(variant(window, "exact", tiles=tiles))[0]),
    ]
    print_table(["", *USAGE], ((name, *figures(usage)) for name, usage in rows))


def _timed(call):
    """Seconds, peak MB and the answer. Tracing slows a call, so it runs twice."""
    start = time.perf_counter()
    answer = call()
    seconds = time.perf_counter() - start
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return f"{seconds:.2f}", f"{peak:,.0f}", answer


def driver(options):
    """The serial parts of a run, with the tiles of 10 billion observations in one window."""

    rng, total = np.random.default_rng(options.seed), options.size(10**10, 10**8)
    sample = options.size(20_000_000, 100_000)
    lon, lat = rng.uniform(-180, 180, sample), np.degrees(np.arcsin(rng.uniform(-1, 1, sample)))
    keys = np.sort(cell_keys(lon, lat)).astype(np.int64)
    *planning, plan = _timed(
        lambda: plan_tiles(lambda k: keys.searchsorted(k) * (total // sample), 0.1, 2_000_000, None)
    )
    tiles, per_tile = len(plan.loads), 200

    def edge(tile):
        own = tile * per_tile + np.arange(per_tile)
        other = (tile + rng.choice([-90, -1, 1, 90], per_tile)) % tiles * per_tile + rng.integers(
            0, per_tile, per_tile
        )
        return Edge(np.column_stack([own, other]), np.union1d(own, other))

    edges = [edge(tile) for tile in range(tiles)]
    *joining, (merged, _) = _timed(lambda: join(edges))
    rosters = [
        Roster(k, e.ids, np.ones(len(k), bool), e.ids) for k, e in zip(merged, edges, strict=True)
    ]
    *numbering, _ = _timed(lambda: sum(map(len, number_clusters(lambda: rosters)[1])))

    options.folder.mkdir(exist_ok=True)
    with connect(Placement(workers=2), [OnDisk(options.folder)]) as pool:
        count, start = options.size(3000, 20), time.process_time()
        for number in range(count):
            pool.submit(Task(partial(len, pickle.dumps(edges[0])), "benchmark", ""))
            if number >= 6:
                pool.next()
        while pool.pending:
            pool.next()
        per_task = (time.process_time() - start) / count
    rows = [
        (f"Plan {tiles:,} tiles (a worker)", *planning),
        (f"Join {tiles * per_tile:,} links (the driver)", *joining),
        ("Number the clusters on edges (a worker)", *numbering),
        ("One task, in the driver's and scheduler's CPU time", f"{per_task:.4f}", ""),
    ]
    print_table(["", "Seconds", "Peak MB"], rows)
