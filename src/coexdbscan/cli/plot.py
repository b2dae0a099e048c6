"""`coexdbscan plot`."""

from pathlib import Path
from typing import Any

import click

from coexdbscan.cli import options
from coexdbscan.cli.options import PATH
from coexdbscan.cli.output import check_names
from coexdbscan.cli.results import open_selected

_LAYERS = {"colour", "limits", "outlines", "pixel_km", "numbers", "borders"}
_KINDS = {
    "panels": {"window", "view", "values", "tiles", "lines"},
    "map": {"window", "view", "tiles", *_LAYERS},
    "values": {"window", "values", "lines"},
    "windows": {"view"},
}


@click.command()
@click.argument("result")
@click.option(
    "--output", "-o", type=PATH, help="Write this .png, .pdf or .svg file.  [default: KIND.png]"
)
@click.option(
    "--kind",
    type=click.Choice(list(_KINDS)),
    help="Draw this kind of figure.  [default: panels, or map with an option that only maps take]",
)
@options.select
@options.drawing
@click.option(
    "--colour",
    "--color",
    "colour",
    metavar="VALUE",
    help="Colour the map by this column or expression, and not by cluster.",
)
@click.option(
    "--limits", nargs=2, type=float, metavar="LOW HIGH", help="End the colour bar at these values."
)
@click.option("--borders", is_flag=True, help="Draw the borders of regions by their evidence.")
@click.option("--outlines", is_flag=True, help="Draw the clusters' outlines on the map.")
@options.pixel
@click.option("--numbers", is_flag=True, help="Write the clusters' numbers on the map.")
@click.option(
    "--lines",
    default=100,
    show_default=True,
    help="Draw the fitted lines of this many of the largest clusters.",
)
@click.option(
    "--dpi",
    type=click.IntRange(20, 600),
    default=150,
    show_default=True,
    help="Use this many dots per inch.",
)
def plot(
    result: str,
    output: Path | None,
    kind: str | None,
    dpi: int,
    select: str | None,
    **arguments: Any,
) -> None:
    """Draw a result's map and value spaces.

    --kind chooses a map, a value space, both as panels, or a map of each window.
    """
    from coexdbscan.analysis.plots import figures

    given = {name: arguments[name] for name in options.given(arguments)}
    kind = kind or ("map" if given.keys() & _LAYERS else "panels")
    unused = given.keys() - _KINDS[kind]
    if unused:
        raise click.UsageError(
            f"{options.given(arguments)[min(unused)]} does not apply to --kind {kind}"
        )
    if kind == "values" and "values" in given:
        (given["x"], given["y"]), *more = given.pop("values")
        if more:
            raise click.UsageError("--kind values draws one --values. --kind panels draws several")
    output = output or Path(f"{kind}.png")
    check_names(False, plot=output)
    draw = getattr(figures, f"plot_{kind}")
    figures.save(draw(open_selected(result, select), **given), output, dpi)
    click.echo(f"Wrote {output}")
