"""The commands that show and share a result, and the demo."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from coexdbscan.analysis.options import parsed
from coexdbscan.cli.common import PATH, main, placement_options
from coexdbscan.errors import JobError

if TYPE_CHECKING:
    from coexdbscan.api.result import Result


def _plot_options(command: Callable[..., Any]) -> Callable[..., Any]:
    options = [
        click.option(
            "--window",
            metavar="START",
            help="A window's start, or `all` to overlay them.  [default: the fullest]",
        ),
        click.option(
            "--view",
            default="auto",
            show_default=True,
            help="auto, global, pacific, north, south, or WEST,EAST,SOUTH,NORTH.",
        ),
        click.option(
            "--values",
            nargs=2,
            multiple=True,
            metavar="X Y",
            help="A value space, of columns or expressions such as 'h2o * delta_d'. Repeatable.",
        ),
        click.option("--tiles", is_flag=True, help="Outline the tiles and their halos."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


_KINDS = {
    "panels": {"window", "view", "values", "tiles", "lines"},
    "map": {"window", "view", "tiles"},
    "values": {"window", "values", "lines"},
    "windows": {"view"},
}


@main.command()
@click.argument("result", type=PATH)
@click.option("--output", "-o", type=PATH, help="A .png, .pdf or .svg file.  [default: KIND.png]")
@click.option("--kind", type=click.Choice(list(_KINDS)), default="panels", show_default=True)
@_plot_options
@click.option("--lines", default=100, show_default=True, help="How many clusters get a line.")
@click.option("--dpi", type=click.IntRange(20, 600), default=150, show_default=True)
def plot(result: Path, output: Path | None, kind: str, dpi: int, **options: Any) -> None:
    """Draw a result: a map, a value space, both as panels, or a map of each window."""
    from coexdbscan.analysis.plots import figures
    from coexdbscan.api.result import open_result

    source = click.get_current_context().get_parameter_source
    given = {
        k: v for k, v in options.items() if source(k) is not click.core.ParameterSource.DEFAULT
    }
    if unused := given.keys() - _KINDS[kind]:
        raise click.UsageError(f"--{min(unused)} does not apply to --kind {kind}")
    if kind == "values" and "values" in given:
        (given["x"], given["y"]), *more = given.pop("values")
        if more:
            raise click.UsageError("--kind values draws one --values. --kind panels draws several")
    output = output or Path(f"{kind}.png")
    figures.image_format(output)
    figures.save(getattr(figures, f"plot_{kind}")(open_result(result), **given), output, dpi)
    click.echo(f"Wrote {output}")


@main.command()
@click.argument("result", type=PATH)
@click.option("--output", "-o", type=PATH, default="report.html", show_default=True)
@_plot_options
def report(result: Path, output: Path, values: Any, **options: Any) -> None:
    """Write one self-contained HTML page about a result."""
    from coexdbscan.analysis.report import write_report
    from coexdbscan.api.result import open_result

    write_report(open_result(result), output, values=values or None, **options)
    click.echo(f"Wrote {output}")


@main.command()
@click.argument("result", type=PATH)
@click.argument(
    "what",
    type=click.Choice(["clusters", "tracks", "paths", "events", "observations"]),
    metavar="WHAT",
)
@click.argument("file", type=PATH)
@click.option("--from", "since", metavar="TIME", help="Only windows that start from this time.")
@click.option("--until", metavar="TIME", help="Only windows that start before this time.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@click.option("--distance", metavar="LENGTH", help="Tracks: such as 100km.  [default: eps]")
@click.option("--min-overlap", type=float, help="Tracks: the least share that must overlap.")
@click.option("--max-gap", type=int, help="Tracks: missing windows to step over.")
@click.option("--scratch", type=PATH, help="Tracks: a folder for two windows' positions.")
def export(
    result: Path, what: str, file: Path, since: str, until: str, overwrite: bool, **tracking: Any
) -> None:
    """Write part of a result to a file that other programs read.

    \b
    WHAT          FILE ends in
    clusters      .csv, .parquet or .geojson
    tracks        the same; also their `paths` and `events`
    observations  the same, or .nc
    """
    from coexdbscan.analysis.export import tables as export
    from coexdbscan.api.result import open_result
    from coexdbscan.job.quantities import distance_km, instant

    tracking = {name: value for name, value in tracking.items() if value is not None}
    if tracking and what not in export.TRACK_TABLES:
        raise click.UsageError(f"--{min(tracking).replace('_', '-')} applies only to tracks")
    period = parsed("--from", since, instant), parsed("--until", until, instant)
    distance = parsed("--distance", tracking.pop("distance", None), distance_km)
    part = open_result(result).period(*period)
    if not part.records:
        raise JobError(f"{result} has no window{' in that period' * any(period)}")
    if what in export.TRACK_TABLES:
        from coexdbscan.analysis.tracks.tracking import track

        export.destination(file, export.TABLE_SUFFIXES, overwrite)  # before the long part
        export.export_tracks(track(part, distance, **tracking), file, what, overwrite=overwrite)
    else:
        getattr(export, f"export_{what}")(part, file, overwrite=overwrite)
    click.echo(f"Wrote {file}")


@main.command()
@click.argument("folder", type=PATH, default="demo")
@placement_options
def demo(folder: Path, **placement: Any) -> None:
    """Write a small synthetic archive in FOLDER (default: demo), cluster it and draw a map."""
    from coexdbscan.analysis.extra import INSTALL, MissingExtraError
    from coexdbscan.api.run import run
    from coexdbscan.synthetic import write_demo

    # write_demo refuses any job but its own, so a result beside one is an earlier demo's.
    again = (folder / "job.yaml").exists()
    job = write_demo(folder)
    click.echo(f"Clustering half a day of synthetic IASI-like granules, as {job} describes.")
    result = run(job, overwrite=again, **placement)
    click.echo(f"\n{_against_truth(result)}")
    store, image, job_file = (
        shlex.quote(str(folder / name)) for name in (result.path.name, "map.png", job.name)
    )
    try:
        from coexdbscan.analysis.plots.figures import plot_map, save
    except MissingExtraError:
        click.echo(f"The map needs matplotlib. To get it:\n  {INSTALL}")
        click.echo(f"  coexdbscan plot {store} --kind map --tiles -o {image}")
    else:
        save(plot_map(result, tiles=True), folder / "map.png")
        click.echo(f"Wrote {folder / 'map.png'}, a map of the clusters with tiles and halos.")
    steps = {
        f"plot {store}": "the map beside each cluster's line",
        f"report {store}": "one page to share",
        f"export {store} clusters clusters.csv": "a table of the clusters",
        f"run {job_file} --overwrite": "after editing eps or delta",
        "init GRANULE": "a job for your own files",
    }
    click.echo("\nTry next:")
    for step, purpose in steps.items():
        click.echo(f"  coexdbscan {step:{max(map(len, steps))}}  # {purpose}")


def _against_truth(result: "Result") -> str:
    import numpy as np
    from sklearn.metrics import adjusted_rand_score

    from coexdbscan.text import counted

    if "truth" not in result.manifest.columns:
        return "The job does not store `truth`, so the clusters cannot be scored."
    truth, labels = (
        np.concatenate([chunk.read(name) for chunk in result.chunks()]).astype(int)
        for name in ("truth", "label")
    )
    masses, sizes = len(np.unique(truth[truth >= 0])), np.bincount(labels + 1)[1:]
    largest = np.sort(sizes)[::-1][:masses]
    return (
        f"The data has {masses} true air masses. The run found {counted(len(sizes), 'cluster')}, "
        f"whose largest {len(largest)} hold {largest.sum() / len(labels):.1%} of observations.\n"
        f"Agreement with the truth is {adjusted_rand_score(truth, labels):.2f} "
        "(adjusted Rand index: 1 is perfect, 0 is chance)."
    )
