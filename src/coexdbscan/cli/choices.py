"""The commands that choose parameters, test how far to trust clusters, and follow them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from coexdbscan.analysis.options import box, series, share, threshold
from coexdbscan.cli.common import PATH, main, placement_options
from coexdbscan.errors import JobError
from coexdbscan.job.quantities import distance_km, instant
from coexdbscan.storage.disk import OnDisk

_SHOWN = 10
_skip_unreadable = click.option("--skip-unreadable", is_flag=True, help="Pass over bad granules.")
_overwrite = click.option("--overwrite", is_flag=True, help="Replace tables that exist.")
_plot = click.option("--plot", type=PATH, help="Draw it in a .png, .pdf or .svg file.")


def _parsed(parse: Callable[[Any], Any]) -> Callable[..., Any]:
    def callback(context: click.Context, option: click.Parameter, text: Any) -> Any:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _thresholds(texts: tuple[str, ...]) -> dict[str, list[float]]:
    pairs = [text.split("=", 1) for text in texts]
    if any(len(pair) < 2 for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise ValueError("expected NAME=VALUES with each name once, as in delta=1e-5,1e-4")
    return {name: series(values, threshold) for name, values in pairs}


def _check_files(overwrite: bool, *tables: Path | None, plot: Path | None = None) -> None:
    """Refuse bad names before the long part."""
    for path in filter(None, tables):
        from coexdbscan.analysis.export.tables import destination

        destination(path, (".csv", ".parquet"), overwrite)
    if plot:
        from coexdbscan.analysis.plots.figures import image_format

        image_format(plot)
        if not plot.parent.is_dir():
            raise JobError(f"{plot}: there is no folder {plot.parent}")


def _write(table: Any, path: Path | None) -> None:
    if path:
        with OnDisk(path).create() as file:
            write = table.to_csv if path.suffix.lower() == ".csv" else table.to_parquet
            write(file, index=False)
        click.echo(f"Wrote {path}", err=True)


def _draw(name: str, found: Any, path: Path | None) -> None:
    if path:
        from coexdbscan.analysis.plots import choices, figures

        figures.save(getattr(choices, name)(found), path)
        click.echo(f"Wrote {path}", err=True)


def _show(table: Any, heading: str = "") -> None:
    if len(table):
        click.echo(heading + table.to_string(index=False, float_format="{:.5g}".format))


@main.command()
@click.argument("job", type=PATH)
@click.option(
    "--noise",
    metavar="SHARE",
    callback=_parsed(share),
    help="The share of noise to leave, such as 10%.  [default: take the knee]",
)
@_plot
@_skip_unreadable
@placement_options
def suggest(job: Path, plot: Path | None, **options: Any) -> None:
    """Suggest an eps for a job's min_samples and constraints, from its k-distances."""
    from coexdbscan.analysis.parameters import suggest_eps

    _check_files(False, plot=plot)
    found = suggest_eps(job, **options)
    click.echo(f"eps: {found.eps:g} km  # leaves {found.noise:.1%} noise")
    _draw("plot_k_distances", found, plot)


@main.command()
@click.argument("job", type=PATH)
@click.option(
    "--eps",
    metavar="VALUES",
    callback=_parsed(lambda text: series(text, distance_km)),
    help="Such as 50km,100km or 50km:200km:25km.",
)
@click.option(
    "--min-samples",
    metavar="VALUES",
    callback=_parsed(lambda text: series(text, int)),
    help="Such as 5,10,20 or 5:50:5.",
)
@click.option(
    "--threshold",
    "thresholds",
    metavar="NAME=VALUES",
    multiple=True,
    callback=_parsed(_thresholds),
    help="A constraint's parameter, such as delta=1e-5,1e-4. Repeatable.",
)
@click.option("--truth", metavar="NAME", help="A variable of true classes, for ARI and accuracy.")
@click.option("--fit", nargs=2, metavar="X Y", help="The line for mse.  [default: a constraint's]")
@click.option("--output", "-o", type=PATH, help="Also write the table, as .csv or .parquet.")
@_plot
@_overwrite
@_skip_unreadable
@placement_options
def sweep(
    job: Path, output: Path | None, plot: Path | None, overwrite: bool, **options: Any
) -> None:
    """Cluster under every combination of some values, reading the granules once.

    VALUES is a list with commas, in which FIRST:LAST:STEP is a range. No result is written.
    """
    from coexdbscan.analysis.sweeps import sweep

    _check_files(overwrite, output, plot=plot)
    lists = [options["eps"], options["min_samples"], *options["thresholds"].values()]
    if plot and sum(len(set(values or ())) > 1 for values in lists) not in (1, 2):
        raise click.UsageError("--plot needs one or two parameters that vary")
    _show(table := sweep(job, **options))
    _write(table, output)
    _draw("plot_sweep", table, plot)


@main.command()
@click.argument("result", type=PATH)
@click.option(
    "--window", metavar="START", callback=_parsed(instant), help="Needed if there are several."
)
@click.option(
    "--region", metavar="W,E,S,N", callback=_parsed(box), help="Only this part, in degrees."
)
@click.option("--shuffles", default=10, show_default=True, help="How many reruns.")
@click.option("--seed", default=0, show_default=True, help="Decides the shuffles.")
@click.option("--clusters", type=PATH, help="Write each cluster's score, as .csv or .parquet.")
@click.option("--observations", type=PATH, help="Write each observation's score, likewise.")
@_overwrite
def stability(
    result: Path, clusters: Path | None, observations: Path | None, overwrite: bool, **options: Any
) -> None:
    """Rerun a window under shuffles of the rank, to see which clusters to believe."""
    from coexdbscan.analysis.reruns import stability

    _check_files(overwrite, clusters, observations)
    click.echo(found := stability(result, **options))
    _show(found.clusters.nlargest(_SHOWN, "size").round(2), "\nThe largest clusters:\n")
    _write(found.clusters, clusters)
    _write(found.observations, observations)


@main.command()
@click.argument("result", type=PATH)
@click.option(
    "--distance",
    "distance_km",
    metavar="LENGTH",
    callback=_parsed(distance_km),
    help="Within which clusters overlap, such as 100km.  [default: eps]",
)
@click.option(
    "--min-overlap",
    default=0.2,
    show_default=True,
    help="The least share of either cluster that must overlap the other.",
)
@click.option("--max-gap", default=0, show_default=True, help="Missing windows to step over.")
@click.option("--from", "since", metavar="TIME", callback=_parsed(instant), help="First window.")
@click.option("--until", metavar="TIME", callback=_parsed(instant), help="Stop before this time.")
@click.option("--output", "-o", type=PATH, help="Write the tracks: .csv, .parquet or .geojson.")
@click.option("--paths", type=PATH, help="Write each track's clusters, likewise.")
@click.option("--events", type=PATH, help="Write the births, ends, merges and splits, likewise.")
@click.option("--scratch", type=PATH, help="A folder for two windows' positions.")
@_overwrite
def track(result: Path, since: Any, until: Any, overwrite: bool, **options: Any) -> None:
    """Follow clusters from window to window."""
    from coexdbscan.analysis.export.tables import TABLE_SUFFIXES, destination, export_tracks
    from coexdbscan.analysis.tracks.tracking import track
    from coexdbscan.api.result import open_result

    files = {name: options.pop(name) for name in ("paths", "events")}
    files = {name: f for name, f in {"tracks": options.pop("output"), **files}.items() if f}
    for path in files.values():
        destination(path, TABLE_SUFFIXES, overwrite)
    if not (part := open_result(result).period(since, until)).records:
        raise JobError(f"{result} has no window{' in that period' * bool(since or until)}")
    found = track(part, **options)
    click.echo(repr(found).strip("<>"))
    longest = found.tracks.nlargest(_SHOWN, ["windows", "max_size"])
    columns = ["track", "start", "lifetime", "began", "ended", "distance_km", "max_size"]
    _show(longest[columns].round({"distance_km": 0}), "\nThe longest tracks:\n")
    for table, path in files.items():
        export_tracks(found, path, table, overwrite=overwrite)
        click.echo(f"Wrote {path}", err=True)
