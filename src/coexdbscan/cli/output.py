"""The tables and plots that commands print and write."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from coexdbscan.errors import JobError

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

SHOWN = 10  # rows of a long table


def check_names(overwrite: bool, *tables: Path | None, plot: Path | None = None) -> None:
    """Refuse bad names before the long part."""
    for path in filter(None, tables):
        from coexdbscan.analysis.export.tables import destination

        destination(path, (".csv", ".parquet"), overwrite)
    if plot:
        from coexdbscan.analysis.plots.figures import image_format

        image_format(plot)
        check_folder(plot)


def check_folder(path: Path) -> None:
    if not path.parent.is_dir():
        raise JobError(f"{path}: there is no folder {path.parent}")


def write(table: "pd.DataFrame", path: Path | None) -> None:
    if path:
        from coexdbscan.analysis.export.tables import write_table

        write_table(path, [table])
        click.echo(f"Wrote {path}", err=True)


def save(figure: "Figure", path: Path) -> None:
    from coexdbscan.analysis.plots import figures

    figures.save(figure, path)
    click.echo(f"Wrote {path}", err=True)


def show(table: "pd.DataFrame", heading: str = "") -> None:
    if len(table):
        click.echo(heading + table.to_string(index=False, float_format="{:.5g}".format))
