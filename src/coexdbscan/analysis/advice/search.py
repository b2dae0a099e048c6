"""Find by trial the keys under `input` that read something worthwhile from a granule."""

import keyword
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from numpy.typing import NDArray

from coexdbscan.errors import JobError
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, text
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.misfits import MendableError, MisfitError
from coexdbscan.granules.sample import by_window, sample_slabs
from coexdbscan.job.model import RESERVED, Job
from coexdbscan.pipeline.methods.registry import load_job

_MOST_TRIED = 40
_MOST_FIXES = 6
# A name in the granule may be one that no job can have.
_FAILURES = (MisfitError, JobError)
_POSITION = re.compile(r"(?i)(^|[/_ ])(lat|lon|latitude|longitude|d?time|date)($|[_ ])|bounds|bnds")
_ANCILLARY = re.compile(
    r"(?i)flag|flg|qual|qa_|mask|angle|zenith|azimuth|index|error|precision|uncert|bias|altitude"
    r"|model|prior|version|number|counter|hours|geoid|topograph|elevation|distance|correction"
    r"|climato|track|(^|_)(cor|corr|rms|std|stdev|tide)($|_)"
)


class Trial(NamedTuple):
    """Keys that work, their layout in the granule, and the observations of its busiest window.

    `doubts` say what was guessed or left out.
    """

    inputs: dict[str, object]
    layout: Layout
    columns: dict[str, NDArray]
    doubts: list[str]


def trial_job(
    granules: str | os.PathLike,
    window: str | None = None,
    inputs: Mapping[str, object] | None = None,
) -> Job:
    clustering = {"eps": "1 km", "min_samples": 1}
    inputs = {**(inputs or {}), "granules": granules}
    return load_job({"input": inputs, "window": window, "clustering": clustering, "output": "-"})


def all_arrays(source: GranuleFile) -> list[Array]:
    return [array for array in map(source.array, source.paths()) if array]


def find_candidates(source: GranuleFile) -> dict[str, Array]:
    """Numeric variables by short name, those likeliest to be the product's subject first."""
    arrays = [a for a in all_arrays(source) if a.dtype.kind in "iuf" and a.shape]
    arrays = [a for a in arrays if not _POSITION.search(a.path) and a.dims != (_leaf(a),)]
    about = source.attributes("")
    subject = _words(text(about.get("title")) or text(about.get("summary")))
    arrays.sort(
        key=lambda array: (
            _is_ancillary(array),
            -len(subject & _words(_leaf(array))),
            not any(name in array.attrs for name in ("ancillary_variables", "quality_flag")),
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


def whole_path(array: Array) -> str:
    """A name that ends in a bracket needs a subscript, or its end would be read as one."""
    return array.path + "[...]" * array.path.endswith("]")


def _is_ancillary(array: Array) -> bool:
    return bool(_ANCILLARY.search(_leaf(array))) or "flag_meanings" in array.attrs


def first_that_works(
    granule: str | os.PathLike, source: GranuleFile, candidates: dict[str, Array]
) -> Trial:
    """Whole variables come before the first column or level of one, and ancillary ones last."""
    choices = [
        (
            _is_ancillary(array),
            extra,
            name,
            f"{array.path}[...{', 0' * extra}]" if extra else whole_path(array),
        )
        for name, array in list(candidates.items())[:_MOST_TRIED]
        for extra in range(min(3, len(array.shape)))
    ]
    failures = []
    for *_, name, path in sorted(choices, key=lambda choice: choice[:2]):
        try:
            return _with_time(granule, source, {"variables": {name: path}})
        except _FAILURES as error:
            failures.append(f"it reads no variable, as the likeliest failed: {error}")
    try:
        trial = _with_time(granule, source, {})
        return trial._replace(doubts=trial.doubts + failures[:1])
    except _FAILURES as error:
        raise MisfitError(f"no job was written, as none could read it: {error}") from None


def _with_time(granule: str | os.PathLike, source: GranuleFile, inputs: dict[str, object]) -> Trial:
    trial = _mended(granule, source, inputs, None)
    with suppress(*_FAILURES):
        timed = _mended(granule, source, trial.inputs, "1d")
        return timed._replace(doubts=trial.doubts)
    return trial


def _mended(
    granule: str | os.PathLike, source: GranuleFile, inputs: dict[str, object], window: str | None
) -> Trial:
    """Follow the advice of each error. Raises MisfitError unless that gives observations."""
    doubts: list[str] = []
    while True:
        try:
            return _try(Layout(trial_job(granule, window, inputs), source), inputs, doubts)
        except MendableError as error:
            if not error.fix or len(doubts) == _MOST_FIXES:
                raise
            inputs = {**inputs, **error.fix}
            doubts.append(f"it guesses a way past this: {error}")


def _try(layout: Layout, inputs: dict[str, object], doubts: list[str]) -> Trial:
    for field in layout.variables.values():
        if math.prod(field.view.shape) < layout.grid.size:
            raise MisfitError(f"{field.view} does not have a value for each observation")
    looks = sample_slabs(layout, 4)
    windows = by_window([max((look.slab for look in looks), key=lambda slab: len(slab.index))])
    if not windows:
        raise MisfitError("it has no observation with a position. Try another granule")
    busiest = max(windows.values(), key=lambda columns: len(columns["lon"]))
    fills = {fill for look in looks for found in look.fills.values() for fill in found}
    if fills:
        [(name, field)] = layout.variables.items()
        spec = field.view.spec
        declared = {name: spec.long_form("", fill=[*spec.fill, *sorted(fills)])}
        raise MendableError(
            f"{spec.name} has {', '.join(map(str, sorted(fills)))}, which looks like a fill value",
            {"variables": declared},
        )
    return Trial(inputs, layout, busiest, doubts)
