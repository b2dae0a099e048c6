"""`coexdbscan init`: list what a granule holds, and write a first job for it."""

import keyword
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.sphere import arc_km, unit_vectors
from coexdbscan.errors import JobError
from coexdbscan.pipeline.granules import Granule, list_granules
from coexdbscan.pipeline.granules.formats import open_granule
from coexdbscan.pipeline.granules.formats.source import Array, Source, text
from coexdbscan.pipeline.granules.grid import shape_text
from coexdbscan.pipeline.granules.layout import Layout
from coexdbscan.pipeline.granules.sample import by_window, sample_slabs
from coexdbscan.pipeline.job import RESERVED, Job, load_job
from coexdbscan.pipeline.job_input import is_url, without_secrets

_MIN_SAMPLES = 10
_MOST_TRIED = 40
_MOST_OFFERED = 20
_POSITION = re.compile(r"(?i)(^|[/_ ])(lat|lon|latitude|longitude|d?time|date)($|[_ ])|bounds|bnds")
_ANCILLARY = re.compile(
    r"(?i)flag|flg|qual|qa_|mask|angle|zenith|azimuth|index|error|precision|uncert|bias|altitude"
    r"|model|prior|version|number"
)

_TEMPLATE = """\
# Paths are relative to this file. `coexdbscan check` shows what a run would do.
input:
  # A file, a folder, a list, or a glob such as archive/**/*.nc.
  granules: {granules}
  lon: {lon}
  lat: {lat}
{time}
  # Short name: path in the granule. An observation that lacks any of these is dropped.
  variables:
{variables}
  # where: {name} > 0
  # region: {{west: -45, east: 60, south: -25, north: 50}}
  # period: {{from: 2017-06-01, until: 2017-07-01}}

# features:
#   scaled: {name} / 10

# Clusters do not cross windows. `12h solar` parts morning from evening overpasses.
{window}

clustering:
  # In this granule, most observations have about twice min_samples within eps.
  eps: {eps}
  min_samples: {min_samples}
  # Position alone joins all that touches. To part unlike neighbours, add for example:
  # constraints:
  #   - {{type: max_difference, dim: {name}, limit: {limit}}}

output: {output}
"""


class _Trial(NamedTuple):
    """A job's layout in the granule, and the observations of its busiest window."""

    layout: Layout
    columns: dict[str, NDArray]


def _job(granules: str | os.PathLike, window: str | None = None, **inputs: Any) -> Job:
    clustering = {"eps": "1 km", "min_samples": 1}
    inputs["granules"] = granules
    return load_job({"input": inputs, "window": window, "clustering": clustering, "output": "-"})


def _first_granule(granules: str | os.PathLike) -> Granule:
    return list_granules(_job(granules))[0]


def _arrays(source: Source) -> list[Array]:
    return [array for array in map(source.array, source.paths()) if array]


def _printable(words: str) -> str:
    """A granule's text must not end a comment, or steer a terminal."""
    return "".join(c if c.isprintable() else " " for c in words)


def _about(array: Array) -> str:
    attrs = array.attrs
    title = text(attrs.get("long_name") or attrs.get("standard_name") or attrs.get("description"))
    units = text(attrs.get("units"))
    return _printable(f"{title[:70]} {f'[{units}]' if units else ''}".strip())


def describe(granule: str | os.PathLike) -> str:
    """Each variable's path, type, dimensions, units and flags. A folder shows its first granule."""
    found = _first_granule(granule)
    lines = [f"{without_secrets(found.location)} holds:"]
    with open_granule(found, {}) as source:
        for array in _arrays(source):
            kind = "text" if array.dtype.kind in "OSUT" else array.dtype.name
            shape = shape_text(array.dims, array.shape)
            lines.append(f"  {array.path}  {kind} {shape}  {_about(array)}".rstrip())
            if meanings := text(array.attrs.get("flag_meanings")).split():
                lines.append(f"      flags: {' '.join(meanings)}")
    return "\n".join(map(_printable, lines))


def write_job(granule: str | os.PathLike, path: str | os.PathLike) -> None:
    """Write a commented job that runs on `granule`. An existing file is never replaced."""
    path = Path(path)
    with open_granule(_first_granule(granule), {}) as source:
        candidates = _candidates(source)
        trial = _first_that_works(granule, source, candidates)
        content = _TEMPLATE.format(
            granules=_scalar(_as_seen_from(granule, path)),
            output=_scalar("clusters.zarr" if path.stem == "job" else f"{path.stem}.clusters.zarr"),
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


def _as_seen_from(granule: str | os.PathLike, job_path: Path) -> str:
    location = os.fspath(granule)
    if is_url(location) or location.startswith(("/", "~")):
        return location
    return os.path.relpath(location, job_path.parent)


def _candidates(source: Source) -> dict[str, Array]:
    """Numeric variables by short name, those likeliest to be the product's subject first."""
    arrays = [a for a in _arrays(source) if a.dtype.kind in "iuf" and a.shape]
    arrays = [a for a in arrays if not _POSITION.search(a.path) and a.dims != (_leaf(a),)]
    about = source.attributes("")
    subject = _words(text(about.get("title")) or text(about.get("summary")))
    arrays.sort(
        key=lambda array: (
            bool(_ANCILLARY.search(array.path)) or "flag_meanings" in array.attrs,
            -len(subject & _words(_leaf(array))),
            "standard_name" not in array.attrs,
            array.path.count("/"),
        )
    )
    named: dict[str, Array] = {}
    for array in arrays:
        name = re.sub(r"[^a-z0-9]+", "_", _leaf(array).lower()).strip("_")
        if (
            not name.isidentifier()
            or keyword.iskeyword(name)
            or name in (*RESERVED, "true", "false", "null")
        ):
            name = f"v_{name}"
        while name in named:
            name += "_"
        named[name] = array
    return named


def _words(phrase: str) -> set[str]:
    return set(re.findall(r"[a-z][a-z0-9]{2,}", phrase.lower()))


def _leaf(array: Array) -> str:
    return array.path.rpartition("/")[2]


def _path(array: Array) -> str:
    """A name that ends in a bracket needs a subscript, or its end would be read as one."""
    return array.path + "[...]" * array.path.endswith("]")


def _first_that_works(
    granule: str | os.PathLike, source: Source, candidates: dict[str, Array]
) -> _Trial:
    for name, array in list(candidates.items())[:_MOST_TRIED]:
        with suppress(ValueError):
            return _try(granule, source, {name: _path(array)})
    return _try(granule, source, {})


def _try(granule: str | os.PathLike, source: Source, variables: dict[str, str]) -> _Trial:
    """Raise ValueError unless these variables give observations, with a time if possible."""
    layout = Layout(_job(granule, variables=variables), source)
    field = next(iter(layout.variables.values()), None)
    if field and math.prod(field.view.shape) < layout.grid.size:
        raise ValueError(f"{field.view} does not have a value for each observation")
    layouts = [layout]
    with suppress(ValueError):
        timed = _job(granule, "1d", variables=variables, time=layout.likely_time)
        layouts.insert(0, Layout(timed, source))
    for layout in layouts:
        if windows := by_window([max(sample_slabs(layout, 4), key=lambda slab: len(slab.index))]):
            return _Trial(layout, max(windows.values(), key=lambda columns: len(columns["lon"])))
    raise ValueError("has no observation with a position. Try another granule")


def _scalar(words: str) -> str:
    """Text that YAML reads back as the same text."""
    if re.fullmatch(r"[A-Za-z/][\w./-]*", words) and words.lower() not in ("true", "false", "null"):
        return words
    escaped = (
        f"\\{c}" if c in '"\\' else c if c.isprintable() else f"\\U{ord(c):08x}" for c in words
    )
    return f'"{"".join(escaped)}"'


def _input_fields(trial: _Trial, candidates: dict[str, Array]) -> dict[str, str]:
    layout = trial.layout
    parts = [_scalar(_path(part.view.array)) for part in layout.times]
    if layout.job.window:
        time = f"  time: {parts[0] if len(parts) == 1 else '[' + ', '.join(parts) + ']'}"
    else:
        time = (
            "  # No time was found. A window needs one: a variable, a list of parts to add, or\n"
            "  # time: {attribute: time_coverage_start}"
        )
    return {
        "lon": _scalar(_path(layout.lon.view.array)),
        "lat": _scalar(_path(layout.lat.view.array)),
        "time": time,
        "window": "window: 1d" if layout.job.window else "# window: 1d",
        "variables": "\n".join(_variable_lines(layout, candidates)),
        "name": next(iter(layout.variables), "lat"),
    }


def _variable_lines(layout: Layout, candidates: dict[str, Array]) -> Iterator[str]:
    """The chosen variable, then as comments others that lie on its grid, flags among them."""
    shape, offered = layout.grid.shape, []
    for name, array in candidates.items():
        extra = len(array.shape) - len(shape)
        path = f"{array.path}[{', '.join([':'] * len(shape) + ['0'] * extra)}]"
        line = f"{name}: {_scalar(path if extra > 0 else _path(array))}  # {_about(array)}"
        if name in layout.variables:
            yield f"    {line}".removesuffix("  # ")
        elif array.shape[: len(shape)] == shape:
            offered.append(f"    # {line}".removesuffix("  # "))
    quality = [line for line in offered[_MOST_OFFERED:] if re.search(r"qual|qa_", line)]
    yield from offered[:_MOST_OFFERED] + quality[:5]


def _clustering_fields(columns: dict[str, NDArray]) -> dict[str, Any]:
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
    values = [*columns.values()][-1] if len(columns) > 3 else columns["lat"]
    return {
        "eps": f"{math.ceil(km / step) * step:g} km",
        "min_samples": max(1, reach // 2),
        "limit": f"{float(np.std(values)) / 4 or 1:.2g}",
    }
