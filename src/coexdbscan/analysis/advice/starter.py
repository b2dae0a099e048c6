"""`coexdbscan init`: list what a granule holds, and write a first job for it."""

import math
import os
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coexdbscan.analysis.advice.questions import Seen, examine
from coexdbscan.analysis.advice.ranking import about
from coexdbscan.analysis.advice.readings import all_arrays
from coexdbscan.analysis.advice.search import Search
from coexdbscan.analysis.advice.trials import Draft, Trials, trial_job
from coexdbscan.analysis.advice.windows import WindowChoice, choose_window
from coexdbscan.core.sphere import arc_km, unit_vectors
from coexdbscan.errors import JobError
from coexdbscan.granules.formats.granule_file import GranuleFile, text
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.slab import Slab
from coexdbscan.granules.view import shape_text
from coexdbscan.job.hints import FILL_IN, as_yaml
from coexdbscan.job.paths import is_url, without_secrets
from coexdbscan.job.quantities import DAY, duration_text
from coexdbscan.text import printable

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
  # Only borders with evidence are kept. For a set number of regions, add `n_clusters: 30` beside y.
  # constraints:
  #   - {{type: same_fit, y: {name}}}

output: {output}
"""


class _FirstJob(NamedTuple):
    draft: Draft
    window: WindowChoice
    variable_lines: list[str]


def describe(granule: str | os.PathLike) -> str:
    """Each variable's path, type, dimensions, units and flags. A folder shows its first granule."""
    return "\n".join(map(printable, examine(granule, _contents).finding))


def _contents(granules: list[Granule], file: GranuleFile) -> Seen[list[str]]:
    lines = [f"{without_secrets(granules[0].location)} holds:"]
    for array in all_arrays(file):
        kind = "text" if array.dtype.kind in "OSUT" else array.dtype.name
        shape = shape_text(array.dims, array.shape)
        lines.append(f"  {array.path}  {kind} {shape}  {about(array)}".rstrip())
        meanings = text(array.attrs.get("flag_meanings")).split()
        if meanings:
            lines.append(f"      flags: {' '.join(meanings)}")
    return Seen(lines)


def write_job(
    granule: str | os.PathLike[str],
    path: str | os.PathLike[str],
    variables: Sequence[str] = (),
    level: float | None = None,
    *,
    products: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write a commented job for `granule`, with FILL_IN for what cannot be found.

    It reads `variables`, or else the main one, and profiles at `level`. `products` is a file of
    the user's own entries for the table of products. Returns what to check, then what was chosen.
    The job has both as comments.
    """
    path = Path(path)
    own = trial_job(granule, {"products": products}).input.products

    def look(granules: list[Granule], file: GranuleFile) -> Seen[_FirstJob]:
        search = Search(granules[0], file, level, own)
        draft = search.draft(variables)
        window = _window(search.trials, draft, granules)
        first_job = _FirstJob(draft, window, list(_variable_lines(search, draft)))
        return Seen(first_job, draft.questions, len(draft.doubts))

    (draft, window, variable_lines), questions = examine(granule, look)
    for question in dict.fromkeys(questions.values()):
        draft = draft.with_keys({"table": dict.fromkeys(questions, FILL_IN)}, question)
    if products and any(entry.quirks is not None for entry in own.values()):
        draft = draft.with_keys({"products": _as_seen_from(products, path)})
    remarks = [f"Check the job, since {doubt}" for doubt in draft.doubts]
    remarks += filter(None, [*draft.notes, window.note])
    remarks = ["\n".join(map(printable, remark.split("\n"))) for remark in remarks]
    name = next(iter(draft.variables), "lat")
    content = _TEMPLATE.format(
        remarks="".join(f"# {line}\n" for remark in remarks for line in _wrapped(remark)),
        granules=as_yaml(_as_seen_from(granule, path)),
        keys="\n".join(_key_lines(draft)),
        variables="\n".join([*variable_lines, *_filter_lines(draft, name)]),
        name=name,
        window=_window_line(draft, window),
        output=as_yaml("clusters.zarr" if path.stem == "job" else f"{path.stem}.clusters.zarr"),
        **_clustering_fields(draft.sample, window.length),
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


def _window(trials: Trials, draft: Draft, granules: list[Granule]) -> WindowChoice:
    if not draft.is_timed:
        return WindowChoice(None)
    layout = trials.layout_if_fits(draft)
    if layout is None or draft.sample is None:
        return WindowChoice(DAY)
    return choose_window(layout, draft.sample, granules)


def _window_line(draft: Draft, window: WindowChoice) -> str:
    if window.length:
        return f"window: {duration_text(window.length)}"
    return "# window: 365d" if draft.is_timed else "# A `window`, such as 1d, needs input.time."


def _wrapped(remark: str) -> list[str]:
    """Return a remark's lines. A list, and a line that is offered for pasting, stay as they are."""
    if "\n" in remark or "`" in remark:
        return remark.split("\n")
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
    if not draft.is_timed:
        yield "  # The time may be a variable, an attribute or a date in the granule's name."
        yield f"  # time: {as_yaml(FILL_IN)}"


def _variable_lines(search: Search, draft: Draft) -> Iterator[str]:
    """The chosen variables, then as comments others that can join them, flags among them."""
    names = {candidate.name: about(candidate.array) for candidate in search.candidates}
    for name, spec in draft.variables.items():
        if name in draft.unknown:
            assert isinstance(spec, dict)
            spec = spec | dict.fromkeys(draft.unknown[name], FILL_IN)
        yield f"    {name}: {as_yaml(spec)}  # {names.get(name, '')}".removesuffix("  # ")
    quality = [c for c in search.candidates if re.search(r"qual|q[acf](_|$)", c.name)]
    others = [c for c in search.candidates[: 4 * _MOST_OFFERED] if c not in quality]
    for candidates, most in ((others, _MOST_OFFERED), (quality, _MOST_QUALITY)):
        for each, path in islice(search.offers(draft, candidates), most):
            yield f"    # {each.name}: {as_yaml(path)}  # {names[each.name]}".removesuffix("  # ")


def _filter_lines(draft: Draft, name: str) -> Iterator[str]:
    """Examples that keep some of this granule's observations."""
    sample = draft.sample
    if sample is None:
        return
    if "where" not in draft.keys and name in sample.values and name not in draft.unknown:
        least = float(sample.values[name].min())
        if math.isfinite(least):
            yield f"  # where: {name} >= {_rounded(least, math.floor):g}"
    lon, lat = sample.lon, sample.lat
    box = {
        "west": max(-180, math.ceil(lon.min()) - 1),
        "east": min(180, math.floor(lon.max()) + 1),
        "south": max(-90, math.ceil(lat.min()) - 1),
        "north": min(90, math.floor(lat.max()) + 1),
    }
    yield f"  # region: {as_yaml(box)}"
    if draft.is_timed:
        day = np.datetime64(int(sample.time.min()), "ns").astype("M8[D]")
        yield f"  # period: {{from: {day}, until: {day + 30}}}"


def _rounded(value: float, direction: Callable[[float], int]) -> float:
    """To two significant digits."""
    step = 10.0 ** (math.floor(math.log10(abs(value) or 1)) - 1)
    return direction(value / step) * step


def _clustering_fields(sample: Slab | None, window_length: int | None) -> dict[str, object]:
    """An eps that holds twice `min_samples` around three quarters of the distinct positions.

    They are those of the sample's busiest window.
    """
    if sample is None:
        return {
            "about_eps": "No observation was read, so these are only a start.",
            "eps": f"{_UNMEASURED_KM} km",
            "min_samples": _MIN_SAMPLES,
        }
    from scipy.spatial import KDTree

    windows = sample.time // window_length if window_length else np.zeros(len(sample.time))
    starts, counts = np.unique(windows, return_counts=True)
    is_busiest = windows == starts[counts.argmax()]
    points = unit_vectors(sample.lon[is_busiest], sample.lat[is_busiest])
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
