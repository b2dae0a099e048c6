"""`coexdbscan plot`."""

from pathlib import Path
from typing import Any

import click

from coexdbscan.cli import options
from coexdbscan.cli.options import PATH
from coexdbscan.cli.track import open_selected

_KINDS = {
    "panels": {"window", "view", "values", "tiles", "lines"},
    "map": {"window", "view", "tiles"},
    "values": {"window", "values", "lines"},
    "windows": {"view"},
}


@click.command()
@click.argument("result", type=PATH)
@click.option(
    "--output", "-o", type=PATH, help="Write this .png, .pdf or .svg file.  [default: KIND.png]"
)
@click.option(
    "--kind",
    type=click.Choice(list(_KINDS)),
    default="panels",
    show_default=True,
    help="Draw this kind of figure.",
)
@options.select
@options.drawing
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
    result: Path, output: Path | None, kind: str, dpi: int, select: str | None, **arguments: Any
) -> None:
    """Draw a result: a map, a value space, both as panels, or a map of each window."""
    from coexdbscan.analysis.plots import figures

    given = {name: arguments[name] for name in options.given(arguments)}
    unused = given.keys() - _KINDS[kind]
    if unused:
        raise click.UsageError(f"--{min(unused)} does not apply to --kind {kind}")
    if kind == "values" and "values" in given:
        (given["x"], given["y"]), *more = given.pop("values")
        if more:
            raise click.UsageError("--kind values draws one --values. --kind panels draws several")
    output = output or Path(f"{kind}.png")
    figures.image_format(output)
    figures.save(
        getattr(figures, f"plot_{kind}")(open_selected(result, select), **given), output, dpi
    )
    click.echo(f"Wrote {output}")
