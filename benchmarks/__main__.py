"""Run benchmarks by name, or all of them, and print Markdown."""

import os
import platform
import tempfile
from importlib import import_module
from pathlib import Path

import click

from benchmarks.measure import Options

HOMES = {
    "paper": "paper",
    "quality": "quality",
    **dict.fromkeys(["borders", "firmness"], "evidence"),
    **dict.fromkeys(["plane", "sphere", "dimensions", "gates", "constraints"], "estimator"),
    **dict.fromkeys(["window", "year", "musica", "positions", "workers", "startup"], "pipeline"),
    **dict.fromkeys(["huge", "growth", "crowds", "commands", "driver"], "scale"),
    **dict.fromkeys(["regions", "hot_spots"], "estimator"),
    "features": "features",
    **dict.fromkeys(["streaming", "reclustering", "night"], "streaming"),
    **dict.fromkeys(["bucket_run", "bucket_reading"], "bucket"),
    "first": "first_use",
    "parquet": "tables",
    "sweep": "parameters",
    "farm": "bacteria_farm",
}
HEADLINES = ["plane", "sphere", "gates", "regions", "constraints"]
HEADLINES += ["window", "year", "startup", "features"]
WITH_QUICK_FORM = [*HEADLINES, "borders", "firmness"]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(HOMES)))
@click.option("--seed", default=0, help="Seed of all generated data.")
@click.option("--quick", is_flag=True, help="Run the headline benchmarks, on smaller inputs.")
@click.option("--smoke", is_flag=True, help="Use tiny inputs, to see that everything runs.")
@click.option("--folder", type=click.Path(path_type=Path), help="Keep generated archives here.")
@click.option("--against", type=click.Path(True, path_type=Path), help="Another `src`, for first.")
def main(names, seed, quick, smoke, folder, against):
    if quick and not set(names) <= set(WITH_QUICK_FORM):
        raise click.UsageError(f"only these have a quick form: {', '.join(WITH_QUICK_FORM)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    if quick or smoke:
        print("Inputs are smaller than the headings say, so the targets do not apply.\n")
    with tempfile.TemporaryDirectory() as temporary:
        options = Options((folder or Path(temporary)).resolve(), seed, smoke, against, quick)
        for name in names or (HEADLINES if quick else HOMES):
            benchmark = getattr(import_module(f"benchmarks.{HOMES[name]}"), name)
            print(f"## {name}\n\n{benchmark.__doc__}\n", flush=True)
            benchmark(options)


if __name__ == "__main__":
    main()
