"""The options that several commands share."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import TypeVar

import click

from coexdbscan.analysis.options import parsed
from coexdbscan.job.dates import instant
from coexdbscan.job.quantities import distance_km

F = TypeVar("F", bound=Callable[..., None])


class _LocalPath(click.Path):
    """A Path would turn s3://bucket into the folder s3:/bucket."""

    def convert(
        self,
        value: str | PathLike[str],
        param: click.Parameter | None,
        ctx: click.Context | None,
    ) -> str | bytes | PathLike[str]:
        if "://" in str(value):
            self.fail("give a path on this machine, and not a URL", param, ctx)
        return super().convert(value, param, ctx)


PATH = _LocalPath(path_type=Path)


def parsing(parse: Callable[[str], object]) -> Callable[..., object]:
    """A callback that parses an option's text, as the functions of `analysis` parse theirs."""
    return lambda _, option, text: parsed(option.opts[0], text, parse)


def given(values: Mapping[str, object]) -> dict[str, str]:
    """The flag of each of these options that the user gave, by name."""
    context = click.get_current_context()
    return {
        option.name: option.opts[0]
        for option in context.command.params
        if option.name is not None
        and option.name in values
        and context.get_parameter_source(option.name) is not click.core.ParameterSource.DEFAULT
    }


def _together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


overwrite = click.option("--overwrite", is_flag=True, help="Replace tables that already exist.")
plot = click.option("--plot", type=PATH, help="Also draw the answer in a .png, .pdf or .svg file.")
select = click.option(
    "--select",
    metavar="EXPR",
    help="Keep only the clusters whose row of the cluster table meets this condition, such as "
    "'size > 100'. The others count as noise.",
)
skip_unreadable = click.option(
    "--skip-unreadable", is_flag=True, help="Report granules that cannot be read, and go on."
)
where = _together(
    click.option("--workers", type=int, help="Start this many workers.  [default: one per core]"),
    click.option("--memory", metavar="SIZE", help="Give each worker this memory, such as 4GB."),
    click.option("--dask", type=PATH, help="Start the cluster in this file, such as slurm.yaml."),
    click.option("--scheduler", metavar="ADDRESS", help="Use this running Dask scheduler."),
    click.option(
        "--scratch",
        metavar="PATH_OR_URL",
        help="Keep working files in this folder or bucket, which all workers see.",
    ),
)
period = _together(
    click.option(
        "--from",
        "since",
        metavar="TIME",
        callback=parsing(instant),
        help="Use only the windows that start at this time or later.",
    ),
    click.option(
        "--until",
        metavar="TIME",
        callback=parsing(instant),
        help="Use only the windows that start before this time.",
    ),
)
pixel = click.option(
    "--pixel",
    "pixel_km",
    metavar="LENGTH",
    callback=parsing(distance_km),
    help="Outline each observation as a square with this side, such as 375m.  "
    "[default: pixels are estimated from their spacing]",
)
tracking = _together(
    click.option(
        "--distance",
        "distance_km",
        metavar="LENGTH",
        callback=parsing(distance_km),
        help="An observation overlaps a cluster of the next or previous window if it lies within "
        "this distance of it, such as 100km.  [default: the job's eps]",
    ),
    click.option(
        "--min-overlap",
        default=0.2,
        show_default=True,
        help="Link two clusters if at least this share of either one overlaps the other.",
    ),
    click.option(
        "--max-gap",
        default=0,
        show_default=True,
        help="Let a track be unseen for this many windows in a row, as under a cloud.",
    ),
)
drawing = _together(
    click.option(
        "--window",
        metavar="START",
        help="Draw the window that starts then, or overlay `all`.  [default: the fullest]",
    ),
    click.option(
        "--view",
        default="auto",
        show_default=True,
        help="Map this area: auto, global, pacific, north, south, or WEST,EAST,SOUTH,NORTH.",
    ),
    click.option(
        "--values",
        nargs=2,
        multiple=True,
        metavar="X Y",
        help="Draw Y against X, which are columns or expressions such as 'h2o * delta_d'. "
        "Repeat it for more panels.",
    ),
    click.option("--tiles", is_flag=True, help="Outline the tiles and their halos."),
)
