"""One self-contained HTML page about a result."""

import base64
import io
import re
from collections.abc import Sequence
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from coexdbscan.analysis import overview
from coexdbscan.analysis.borders.table import count_evidence
from coexdbscan.analysis.extra import require
from coexdbscan.analysis.yaml_text import yaml_text
from coexdbscan.errors import CoExDBSCANError, JobError
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.borders import has_borders, has_merge_constraint
from coexdbscan.store.publishing import without_folders
from coexdbscan.store.result import Moment, StoredResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLUSTERS = 20
_MOST_GRANULES = 10


class _HeldOut(NamedTuple):
    """A table as HTML with how much of the result it covers, or else why there is none."""

    table: str = ""
    share: float = 1.0
    why_not: str = ""


def write_report(
    result: StoredResult,
    path: str | PathLike[str],
    *,
    values: tuple[str, str] | Sequence[tuple[str, str]] | None = None,
    window: Moment | None = None,
    view: str | Sequence[float] = "auto",
    tiles: bool = False,
) -> None:
    """Write the map, value spaces, held-out error, clusters, drops and provenance as a page.

    Under a merge constraint, the page leads with how many borders have evidence.
    The options are those of `plot_panels`. The tables always cover the whole result.
    """
    require("jinja2")
    from jinja2 import Environment, StrictUndefined

    from coexdbscan.analysis.plots.figures import plot_map, plot_windows
    from coexdbscan.analysis.plots.points import ResultPoints

    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise JobError(f"{path}: the name of a report must end in .html")
    pairs = ResultPoints(result, window).chosen_pairs(values)
    several, granules = len(result.records) > 1, result.granules
    borders = has_borders(result.manifest)
    source = (files(__package__) / "report.html.jinja").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    with OnDisk(Path(path)).create() as file:
        page = template.render(
            result=result,
            evidence=count_evidence(result) if borders else None,
            has_regions=has_merge_constraint(result.manifest.job["clustering"]),
            facts=overview.facts(result),
            values={f"{y} against {x}": _value_space(result, x, y, window) for x, y in pairs},
            map=_embedded(plot_map(result, window=window, view=view, tiles=tiles, borders=borders)),
            maps=several and _embedded(plot_windows(result, view=view)),
            windows=several and overview.windows_html(result),
            clusters=overview.clusters_html(result, _MOST_CLUSTERS),
            held_out=_held_out(result),
            drops=overview.drops(result),
            read=int(granules[["kept", "dropped"]].to_numpy().sum()),
            granules=granules[granules["dropped"] > 0].nlargest(_MOST_GRANULES, "dropped"),
            job=yaml_text(without_folders(result.manifest.job)),
        )
        file.write(page.encode(errors="backslashreplace"))  # a file's name may not be UTF-8


def _value_space(result: StoredResult, x: str | int, y: str | int, window: Moment | None) -> str:
    """Empty if no clustered observation has both values."""
    from coexdbscan.analysis.plots.figures import plot_values
    from coexdbscan.analysis.plots.values import NothingToPlotError

    try:
        return _embedded(plot_values(result, x=x, y=y, window=window))
    except NothingToPlotError:
        return ""


def _held_out(result: StoredResult) -> _HeldOut | None:
    """None for a result with no fit."""
    from coexdbscan.analysis.holdout.check import held_out_error

    columns = next(iter(result.cluster_chunks()), ())
    if "mse" not in columns:
        return None
    try:
        table = held_out_error(result)
    except (CoExDBSCANError, OSError) as error:
        return _HeldOut(why_not=re.sub(r"(?<![\w/:])/\S*/", "", str(error)))  # without folders
    share = table["observations"][0] / sum(record.clustered for record in result.records)
    return _HeldOut(overview.table_html(table), share)


def _embedded(figure: "Figure") -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
