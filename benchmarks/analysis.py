"""Plots, the report, tracks and export, from the command line, beside the run that they follow."""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import print_table, watch
from coexdbscan.synthetic import write_archive

WINDOWS, PER_WINDOW = 4, 14
COMMANDS = [
    "plot --kind map --tiles -o map.png",
    "plot --kind map --window all -o all.png",
    "plot --window all -o panels.png",
    "plot --kind windows -o windows.png",
    "report -o report.html",
    "export clusters clusters.csv",
    "export clusters clusters.parquet",
    "export clusters clusters.geojson",
    "export tracks tracks.csv",
    "export tracks tracks.parquet",
    "export tracks tracks.geojson",
    "export observations observations.nc",
]


def analysis(options):
    """30M observations in four windows, start-up included. Target: less time than the run."""
    granules = WINDOWS * PER_WINDOW
    each = -(-options.size(30_000_000, 20_000) // granules)
    job = write_archive(options.folder / "analysis", granules, each, seed=options.seed)
    result, program = job.parent / "clusters.zarr", (sys.executable, "-m", "coexdbscan")
    shutil.rmtree(result, ignore_errors=True)
    run = watch(*program, "run", job)

    def row(name, usage, size):
        share = f"{usage.seconds / run.seconds:.0%}"
        return name, f"{usage.seconds:.1f}", share, f"{usage.total:,.0f}", f"{size / 1e6:,.1f}"

    def rows():
        stored = sum(path.stat().st_size for path in result.rglob("*"))
        yield row(f"`run`, {granules * each:,} observations", run, stored)
        for command in COMMANDS:
            name, *arguments = command.split()
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                usage = watch(*program, name, result, *arguments, cwd=folder)
                yield row(f"`{command}`", usage, Path(folder, arguments[-1]).stat().st_size)

    print_table(["Command", "Seconds", "Share of the run", "Peak MB", "Output MB"], rows())
