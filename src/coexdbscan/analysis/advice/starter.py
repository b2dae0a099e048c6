"""`coexdbscan init`: list what a granule holds, and write a first job for it."""

import math
import os
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.advice.questions import examine
from coexdbscan.analysis.advice.ranking import long_name
from coexdbscan.analysis.advice.search import WINDOW, Draft, Search, all_arrays
from coexdbscan.core.sphere import arc_km, unit_vectors
from coexdbscan.errors import JobError
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, text, units_of
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.view import shape_text
from coexdbscan.job.hints import FILL_IN, as_yaml
from coexdbscan.job.paths import is_url, without_secrets

_MIN_SAMPLES = 10
_MOST_OFFERED = 20
_MOST_QUALITY = 5
_UNMEASURED_KM = 50
_TEMPLATE = """\
# Paths are relative to this file. `coexdbscan check` shows what a run would do.
{remarks}input:
  # A file, a folder, a list, or a glob such as archive/**/*.nc.
  granules: {granules}
{keys}
  # Short name: path in the granule. An observation that lacks any of these is dropped.
  variables:
{variables}

# features:
#   squared: {name} ** 2

# Clusters do not cross windows. `12h solar` parts morning from evening overpasses.
{window}

clustering:
  # {about_eps}
  eps: {eps}
  min_samples: {min_samples}
  # Position alone joins all that touches. The lines below divide that into regions of even y.
  # With `x: NAME` too, each region has its own line of y on x instead.
  # For fewer regions, add `penalty: 300` beside y. A larger one gives fewer still.
  # constraints:
  #   - {{type: same_fit, y: {name}}}

output: {output}
"""


def _printable(words: str) -> str:
    """A granule's text must not end a comment, or steer a terminal."""
    return "".join(c if c.isprintable() else " " for c in words)


def _about(array: Array) -> str:
    units = units_of(array)
    name = textwrap.shorten(long_name(array), 70, placeholder="...")
    return _printable(f"{name} [{units}]" if units else name).strip()


def describe(granule: str | os.PathLike) -> str:
    """Each variable's path, type, dimensions, units and flags. A folder shows its first granule."""
    return "\n".join(map(_printable, examine(granule, _contents).finding))


def _contents(granule: Granule, file: GranuleFile) -> tuple[list[str], list[str]]:
    lines = [f"{without_secrets(granule.location)} holds:"]
    for array in all_arrays(file):
        kind = "text" if array.dtype.kind in "OSUT" else array.dtype.name
        shape = shape_text(array.dims, array.shape)
        lines.append(f"  {array.path}  {kind} {shape}  {_about(array)}".rstrip())
        meanings = text(array.attrs.get("flag_meanings")).split()
        if meanings:
            lines.append(f"      flags: {' '.join(meanings)}")
    return lines, []


def write_job(
    granule: str | os.PathLike[str],
    path: str | os.PathLike[str],
    variables: Sequence[str] = (),
    level: float | None = None,
    *,
    overwrite: bool = False,
) -> list[str]:
    """Write a commented job for `granule`, with FILL_IN for what cannot be found.

    It reads `variables`, or else the main one, and profiles at `level`. Returns what to check,
    then what was chosen. The job has both as comments.
    """
    path = Path(path)

    def look(first: Granule, file: GranuleFile) -> tuple[tuple[Draft, list[str]], list[str]]:
        search = Search(first, file, level)
        draft = search.draft(variables)
        offering = [note for note in draft.notes if "`" in note]
        return (draft, list(_variable_lines(search, draft))), [*draft.doubts, *offering]

    (draft, variable_lines), questions = examine(granule, look)
    for question in dict.fromkeys(questions.values()):
        draft = draft.with_keys({"table": dict.fromkeys(questions, FILL_IN)}, question)
    remarks = [f"Check the job, since {doubt}" for doubt in draft.doubts] + list(draft.notes)
    remarks = [_printable(remark) for remark in remarks if remark]
    name = next(iter(draft.variables), "lat")
    content = _TEMPLATE.format(
        remarks="".join(f"# {line}\n" for remark in remarks for line in _wrapped(remark)),
        granules=as_yaml(_as_seen_from(granule, path)),
        keys="\n".join(_key_lines(draft)),
        variables="\n".join([*variable_lines, *_filter_lines(draft, name)]),
        name=name,
        window=f"window: {WINDOW}"
        if draft.window
        else "# A `window`, such as 1d, needs input.time.",
        output=as_yaml("clusters.zarr" if path.stem == "job" else f"{path.stem}.clusters.zarr"),
        **_clustering_fields(draft.columns),
    )
    try:
        with path.open("w" if overwrite else "x", encoding="utf-8") as file:
            file.write(content)
    except FileExistsError:
        raise JobError(
            f"{path} exists. Add --overwrite to replace it, or name another with --job"
        ) from None
    except OSError as error:
        raise JobError(f"cannot write {path}: {error.strerror}") from None
    return remarks


def _wrapped(remark: str) -> list[str]:
    """A line that is offered for pasting must stay whole."""
    if "`" in remark:
        return [remark]
    return textwrap.wrap(remark, 98, break_long_words=False, break_on_hyphens=False)


def _as_seen_from(granule: str | os.PathLike, job_path: Path) -> str:
    location = os.fspath(granule)
    if is_url(location) or location.startswith(("/", "~")):
        return location
    return os.path.relpath(location, job_path.parent)


def _key_lines(draft: Draft) -> Iterator[str]:
    first = [key for key in ("lon", "lat", "time") if key in draft.keys]
    for key in dict.fromkeys([*first, *draft.keys]):
        yield f"  {key}: {as_yaml(draft.keys[key])}"
    if not draft.window:
        yield "  # The time may be a variable, an attribute or a date in the granule's name."
        yield f"  # time: {as_yaml(FILL_IN)}"


def _variable_lines(search: Search, draft: Draft) -> Iterator[str]:
    """The chosen variables, then as comments others that can join them, flags among them."""
    about = {candidate.name: _about(candidate.array) for candidate in search.candidates}
    for name, spec in draft.variables.items():
        yield f"    {name}: {as_yaml(spec)}  # {about.get(name, '')}".removesuffix("  # ")
    quality = [c for c in search.candidates if re.search(r"qual|q[acf](_|$)", c.name)]
    others = [c for c in search.candidates[: 4 * _MOST_OFFERED] if c not in quality]
    for candidates, most in ((others, _MOST_OFFERED), (quality, _MOST_QUALITY)):
        for each, path in islice(search.offers(draft, candidates), most):
            yield f"    # {each.name}: {as_yaml(path)}  # {about[each.name]}".removesuffix("  # ")


def _filter_lines(draft: Draft, name: str) -> Iterator[str]:
    """Examples that keep some of this granule's observations."""
    columns = draft.columns
    if not columns:
        return
    if "where" not in draft.keys and name in columns and columns[name].dtype.kind in "iuf":
        yield f"  # where: {name} >= {_rounded(float(columns[name].min()), math.floor):g}"
    lon, lat = columns["lon"], columns["lat"]
    box = {
        "west": max(-180, math.ceil(lon.min()) - 1),
        "east": min(180, math.floor(lon.max()) + 1),
        "south": max(-90, math.ceil(lat.min()) - 1),
        "north": min(90, math.floor(lat.max()) + 1),
    }
    yield f"  # region: {as_yaml(box)}"
    if draft.window:
        day = np.datetime64(math.floor(columns["time"].min()), "s").astype("M8[D]")
        yield f"  # period: {{from: {day}, until: {day + 30}}}"


def _rounded(value: float, direction: Callable[[float], int]) -> float:
    """To two significant digits."""
    step = 10.0 ** (math.floor(math.log10(abs(value) or 1)) - 1)
    return direction(value / step) * step


def _clustering_fields(columns: Mapping[str, NDArray]) -> dict[str, object]:
    """An eps that holds twice `min_samples` around three quarters of the distinct positions."""
    if not columns:
        return {
            "about_eps": "No observation was read, so these are only a start.",
            "eps": f"{_UNMEASURED_KM} km",
            "min_samples": _MIN_SAMPLES,
        }
    from scipy.spatial import KDTree

    points = unit_vectors(columns["lon"], columns["lat"])
    # One oblique coordinate tells places apart well enough, and sorts far faster than three.
    points = points[np.sort(np.unique(points @ np.sqrt([2, 3, 5]), return_index=True)[1])]
    reach = min(2 * _MIN_SAMPLES, len(points))
    tree = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False)
    chords, _ = tree.query(points[:: len(points) // 2000 + 1], [reach])
    km = float(np.quantile(arc_km(chords), 0.75))
    return {
        "about_eps": "In this granule, most observations have about twice min_samples within eps."
        if km
        else "This granule has only one position, so these are only a start.",
        "eps": f"{_rounded(km or _UNMEASURED_KM, math.ceil):g} km",
        "min_samples": max(1, reach // 2),
    }
