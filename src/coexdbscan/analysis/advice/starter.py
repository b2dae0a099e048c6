"""`coexdbscan init`: list what a granule holds, and write a first job for it."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.advice.search import (
    Trial,
    all_arrays,
    find_candidates,
    first_that_works,
    trial_job,
    whole_path,
)
from coexdbscan.core.sphere import arc_km, unit_vectors
from coexdbscan.errors import JobError
from coexdbscan.granules.formats.granule_file import Array, text, units_of
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.listing import Granule, list_granules
from coexdbscan.granules.view import shape_text
from coexdbscan.job.hints import as_yaml
from coexdbscan.job.paths import is_url, without_secrets

_MIN_SAMPLES = 10
_MOST_OFFERED = 20
_TEMPLATE = """\
# Paths are relative to this file. `coexdbscan check` shows what a run would do.
{doubts}input:
  # A file, a folder, a list, or a glob such as archive/**/*.nc.
  granules: {granules}
  lon: {lon}
  lat: {lat}
{time}
  # Short name: path in the granule. An observation that lacks any of these is dropped.
  variables:
{variables}
  {where}
  # region: {{west: -45, east: 60, south: -25, north: 50}}
  # period: {{from: 2017-06-01, until: 2017-07-01}}

# features:
#   squared: {name} ** 2

# Clusters do not cross windows. `12h solar` parts morning from evening overpasses.
{window}

clustering:
  # In this granule, most observations have about twice min_samples within eps.
  eps: {eps}
  min_samples: {min_samples}
  # Position alone joins all that touches. To divide that into regions of even {name}, add
  # the lines below. With `x: NAME` too, each region has its own line of y on x instead.
  # For fewer regions, add `n_clusters: 20` beside y.
  # constraints:
  #   - {{type: same_fit, y: {name}}}

output: {output}
"""


def _first_granule(granules: str | os.PathLike) -> Granule:
    return list_granules(trial_job(granules))[0]


def _printable(words: str) -> str:
    """A granule's text must not end a comment, or steer a terminal."""
    return "".join(c if c.isprintable() else " " for c in words)


def _about(array: Array) -> str:
    attrs = array.attrs
    title = text(attrs.get("long_name") or attrs.get("standard_name") or attrs.get("description"))
    units = units_of(array)
    return _printable(f"{title[:70]} {f'[{units}]' if units else ''}".strip())


def describe(granule: str | os.PathLike) -> str:
    """Each variable's path, type, dimensions, units and flags. A folder shows its first granule."""
    found = _first_granule(granule)
    lines = [f"{without_secrets(found.location)} holds:"]
    with open_granule(found, {}) as source:
        for array in all_arrays(source):
            kind = "text" if array.dtype.kind in "OSUT" else array.dtype.name
            shape = shape_text(array.dims, array.shape)
            lines.append(f"  {array.path}  {kind} {shape}  {_about(array)}".rstrip())
            meanings = text(array.attrs.get("flag_meanings")).split()
            if meanings:
                lines.append(f"      flags: {' '.join(meanings)}")
    return "\n".join(map(_printable, lines))


def write_job(granule: str | os.PathLike, path: str | os.PathLike) -> list[str]:
    """Write a commented job that runs on `granule`. An existing file is never replaced.

    Returns a sentence for each guess that the user should check. The job has them as comments.
    """
    path = Path(path)
    with open_granule(_first_granule(granule), {}) as source:
        candidates = find_candidates(source)
        trial = first_that_works(granule, source, candidates)
        doubts = [f"Check the job, since {_printable(doubt)}" for doubt in trial.doubts]
        content = _TEMPLATE.format(
            doubts="".join(f"# {doubt}\n" for doubt in doubts),
            granules=as_yaml(_as_seen_from(granule, path)),
            output=as_yaml("clusters.zarr" if path.stem == "job" else f"{path.stem}.clusters.zarr"),
            **_input_fields(trial, candidates),
            **_clustering_fields(trial.columns),
        )
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(content)
    except FileExistsError:
        raise JobError(f"{path} exists, and was left as it is. Name another with --job") from None
    except OSError as error:
        raise JobError(f"cannot write {path}: {error.strerror}") from None
    return doubts


def _as_seen_from(granule: str | os.PathLike, job_path: Path) -> str:
    location = os.fspath(granule)
    if is_url(location) or location.startswith(("/", "~")):
        return location
    return os.path.relpath(location, job_path.parent)


def _input_fields(trial: Trial, candidates: dict[str, Array]) -> dict[str, str]:
    layout = trial.layout
    found = {
        "lon": whole_path(layout.lon.view.array),
        "lat": whole_path(layout.lat.view.array),
        "time": [whole_path(part.view.array) for part in layout.times],
    }
    keys = {key: as_yaml(value) for key, value in (found | trial.inputs).items()}
    if layout.job.window:
        time = f"  time: {keys['time']}"
    else:
        time = (
            f"  # A window needs a time, but {_printable(layout.no_time) or 'none was found'}.\n"
            "  # time: {attribute: time_coverage_start}"
        )
    name = next(iter(layout.variables), "lat")
    return {
        "lon": keys["lon"],
        "lat": keys["lat"],
        "time": time,
        "window": "window: 1d" if layout.job.window else "# window: 1d",
        "variables": "\n".join(_variable_lines(trial, candidates)),
        "where": f"where: {keys['where']}" if "where" in keys else f"# where: {name} > 0",
        "name": name,
    }


def _variable_lines(trial: Trial, candidates: dict[str, Array]) -> Iterator[str]:
    """The chosen variable, then as comments others that lie on its grid, flags among them."""
    shape, chosen, offered = trial.layout.grid.shape, trial.inputs.get("variables", {}), []
    assert isinstance(chosen, dict)
    for name, array in candidates.items():
        extra = len(array.shape) - len(shape)
        path = f"{array.path}[{', '.join([':'] * len(shape) + ['0'] * extra)}]"
        spec = chosen.get(name, path if extra > 0 else whole_path(array))
        line = f"{name}: {as_yaml(spec)}  # {_about(array)}"
        if name in chosen:
            yield f"    {line}".removesuffix("  # ")
        elif array.shape[: len(shape)] == shape:
            offered.append(f"    # {line}".removesuffix("  # "))
    quality = [line for line in offered[_MOST_OFFERED:] if re.search(r"qual|qa_", line)]
    yield from offered[:_MOST_OFFERED] + quality[:5]


def _clustering_fields(columns: dict[str, NDArray]) -> dict[str, object]:
    """An eps that holds twice `min_samples` around three quarters of the distinct positions."""
    from scipy.spatial import KDTree

    points = unit_vectors(columns["lon"], columns["lat"])
    # One oblique coordinate tells places apart well enough, and sorts far faster than three.
    points = points[np.sort(np.unique(points @ np.sqrt([2, 3, 5]), return_index=True)[1])]
    reach = min(2 * _MIN_SAMPLES, len(points))
    tree = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False)
    chords, _ = tree.query(points[:: len(points) // 2000 + 1], [reach])
    km = float(np.quantile(arc_km(chords), 0.75)) or 50
    step = 10.0 ** (math.floor(math.log10(km)) - 1)
    return {
        "eps": f"{math.ceil(km / step) * step:g} km",
        "min_samples": max(1, reach // 2),
    }
