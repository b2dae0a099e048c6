"""Find by trial the keys under `input` that read something worthwhile from a granule."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from numpy.typing import NDArray

from coexdbscan.analysis.advice.ranking import Candidate, rank_variables, short_name
from coexdbscan.analysis.advice.readings import Reading, Readings, whole_path
from coexdbscan.analysis.advice.timing import guess_time
from coexdbscan.errors import JobError
from coexdbscan.granules.formats.granule_file import Array, GranuleFile
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.misfits import MendableError, MisfitError
from coexdbscan.granules.sample import by_window, sample_slabs
from coexdbscan.job.hints import FILL_IN, nearest_names
from coexdbscan.job.model import Job
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.store.groups import FIXED

WINDOW = "1d"
_MOST_TRIED = 60
_MOST_FIXES = 6
# What a variable loses in rank if only one of its columns or levels can be read.
_PART_PENALTY = 1.0
# A name in the granule may be one that no job can have.
_FAILURES = (MisfitError, JobError)


class Draft(NamedTuple):
    """A first job: its `variables`, and its other `keys` under `input`.

    `doubts` say what was guessed or left out, and `notes` what was chosen. `columns` has the
    observations of the busiest window, and is empty if none was read.
    """

    variables: dict[str, object]
    keys: dict[str, object]
    window: str | None = None
    doubts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    columns: Mapping[str, NDArray] = {}

    @property
    def inputs(self) -> dict[str, object]:
        return {**self.keys, "variables": self.variables}

    def adding(self, name: str, reading: Reading) -> "Draft":
        added = self._replace(variables=self.variables | {name: reading.path})
        return added.with_keys(reading.keys | self.keys, reading.doubt)

    def with_keys(self, keys: Mapping[str, object], doubt: str = "") -> "Draft":
        others = dict(keys)
        variables = others.pop("variables", {})
        assert isinstance(variables, dict)
        return self._replace(
            variables=self.variables | variables,
            keys=self.keys | others,
            doubts=(*self.doubts, doubt) if doubt else self.doubts,
        )


class _NoObservationError(MisfitError):
    """The keys of `draft` fit the granule, but all its values are missing."""

    def __init__(self, draft: Draft) -> None:
        super().__init__("this granule has no observation with a position and a value")
        self.draft = draft


class _FillError(MendableError):
    """A variable seems to have a fill value that is not declared."""


def trial_job(
    granules: str | os.PathLike[str],
    window: str | None = None,
    inputs: Mapping[str, object] | None = None,
) -> Job:
    clustering = {"eps": "1 km", "min_samples": 1}
    inputs = {**(inputs or {}), "granules": granules}
    return load_job({"input": inputs, "window": window, "clustering": clustering, "output": "-"})


def all_arrays(source: GranuleFile) -> list[Array]:
    return [array for array in map(source.array, source.paths()) if array]


class Search:
    """Trials on one open granule. `level` is the height at which to read a profile."""

    def __init__(self, granule: Granule, file: GranuleFile, level: float | None = None) -> None:
        self.granule, self.file = granule, file
        arrays = all_arrays(file)
        self.readings = Readings(file, arrays, level)
        if granule.window:
            arrays = [array for array in arrays if array.path not in FIXED]
        distinct: dict[str, Array] = {}
        for array in arrays:
            distinct.setdefault(self.readings.starred(array.path), array)
        self.candidates = rank_variables(file, list(distinct.values()), granule.name)

    def draft(self, wanted: Sequence[str] = ()) -> Draft:
        """A job for the `wanted` variables, or else the main one. FILL_IN marks what is unknown."""
        draft = self._named(wanted) if wanted else self._likeliest()
        if self.readings.level is not None and "level" not in draft.keys:
            draft = draft.with_keys({}, "--level has no effect: it reads no profile with heights")
        if FILL_IN in (*draft.keys.values(), *draft.variables.values()):
            return draft
        return self._spelled_out(self._timed(draft))

    def offers(
        self, draft: Draft, candidates: Sequence[Candidate]
    ) -> Iterator[tuple[Candidate, str]]:
        """Those that can be added to the draft as it is, each with its path."""
        layout = self._layout_if_fits(draft)
        if layout is None:
            return
        taken = {spec.name for spec in layout.job.input.arrays()}
        for candidate in candidates:
            name, array = candidate.name, candidate.array
            if name in draft.variables or self.readings.starred(array.path) in taken:
                continue
            for reading in self._readings(array):
                if not reading.keys.keys() <= draft.keys.keys():
                    continue
                wider = self._layout_if_fits(draft.adding(name, reading))
                if wider and wider.grid.shape == layout.grid.shape:
                    yield candidate, reading.path
                    break

    def _readings(self, array: Array) -> Iterator[Reading]:
        yield self.readings.whole(array)
        yield from self.readings.parts(array)

    def _likeliest(self) -> Draft:
        ways = [
            (c.score - part * _PART_PENALTY, part, c) for c in self.candidates for part in (0, 1)
        ]
        ways.sort(key=lambda way: -way[0])
        failures: list[Exception] = []
        constant = None
        for _, is_part, candidate in ways[: 2 * _MOST_TRIED]:
            array = candidate.array
            if constant and candidate.is_ancillary:
                break
            for reading in self.readings.parts(array) if is_part else [self.readings.whole(array)]:
                try:
                    draft = self._placed(Draft({}, {}).adding(candidate.name, reading), array)
                except _FAILURES as error:
                    failures.append(error)
                    continue
                draft = self._explained(draft, candidate, failures)
                values = draft.columns[candidate.name]
                if len(values) == 1 or values.min() < values.max():
                    return draft
                constant = constant or draft
        return constant or self._without_values(failures)

    def _explained(self, draft: Draft, chosen: Candidate, failures: Sequence[Exception]) -> Draft:
        empty = [
            n for e in failures if isinstance(e, _NoObservationError) for n in e.draft.variables
        ]
        others = [c for c in self.candidates[:12] if not c.is_ancillary and c.name not in empty]
        fewest_axes = min(2, len(chosen.array.shape))  # leaves out values for a whole scan
        others = [c for c in others if len(c.array.shape) >= fewest_axes or "level" in draft.keys]
        runners_up = [path for _, path in self.offers(draft, others)][:4]
        note = f"The variable is {self.readings.starred(chosen.array.path)}"
        if chosen.is_ancillary:
            note += ", which seems ancillary, but no likelier one could be read"
        else:
            note += f": {'; '.join(chosen.reasons) or 'little sets it above the others'}"
        if runners_up:
            note += f". Next came {', '.join(runners_up)}"
        if empty:
            note += f". There is no value in {empty[0]} here"
        return draft._replace(notes=(f"{note}. To choose, use --variable.",))

    def _without_values(self, failures: Sequence[Exception]) -> Draft:
        """For a granule of which no variable can be read."""
        for error in failures:
            if isinstance(error, _NoObservationError):
                return error.draft.with_keys({}, str(error))
        try:
            draft = self._placed(Draft({}, {}), None)
        except _NoObservationError as error:
            return error.draft.with_keys({}, str(error))
        except _FAILURES as error:
            variables: dict[str, object] = {
                each.name: self.readings.whole(each.array).path for each in self.candidates[:1]
            }
            return self._unplaced(variables, error)
        if not failures:
            return draft
        return draft.with_keys({}, f"it reads no variable, as the likeliest failed: {failures[0]}")

    def _unplaced(self, variables: dict[str, object], error: Exception) -> Draft:
        doubt = f"no positions could be read: {error}"
        return Draft(variables, {"lon": FILL_IN, "lat": FILL_IN}, doubts=(doubt,))

    def _named(self, wanted: Sequence[str]) -> Draft:
        draft, unfit = Draft({}, {}), Draft({}, {})
        for given in dict.fromkeys(wanted):
            array, readings = self._find(given)
            name = short_name(array.path, draft.variables | unfit.variables)
            failures: list[Exception] = []
            for reading in readings:
                try:
                    draft = self._placed(draft.adding(name, reading), array)
                    break
                except _NoObservationError as error:
                    draft = error.draft.with_keys({}, str(error))
                    break
                except _FAILURES as error:
                    failures.append(error)
            else:
                doubt = f"{given} cannot be read as it is: {failures[0]}"
                unfit = unfit.adding(name, Reading(readings[0].path, {}, doubt))
        if not unfit.variables:
            return draft
        if not draft.variables:
            try:
                draft = self._placed(draft, None)
            except _FAILURES as error:
                return self._unplaced(unfit.variables, error)
        marked = {"variables": dict.fromkeys(unfit.variables, FILL_IN)}
        return self._spelled_out(self._timed(draft)).with_keys(marked, "; ".join(unfit.doubts))

    def _find(self, given: str) -> tuple[Array, list[Reading]]:
        """The array that a user means by a path or its end, with or without subscripts."""
        given = given.lstrip("/")
        arrays, starred = self.readings.arrays, self.readings.starred
        for name in dict.fromkeys([given, given.rpartition("[")[0] or given]):
            subscripts = given.removeprefix(name)
            paths = [path for path in arrays if name in (path, starred(path))]
            paths = paths or [p for p in arrays if f"/{p}".lower().endswith(f"/{name.lower()}")]
            meant = sorted(set(map(starred, paths)))
            if len(meant) > 1:
                raise JobError(f"--variable {given} could be {' or '.join(meant[:6])}. Give one")
            if not paths:
                continue
            array = arrays[paths[0]]
            readings = list(self._readings(array))
            if subscripts:
                keys = next((r.keys for r in readings if r.keys and "level" in subscripts), {})
                readings = [Reading(meant[0] + subscripts, keys)]
            if name == array.path != meant[0]:  # one of several like groups was asked for
                self.readings.patterns = {}
                return self._find(given)
            return array, readings
        hint = nearest_names(given, set(map(starred, arrays)))
        raise JobError(f"--variable: {self.granule.name} has no variable {given}. {hint}")

    def _placed(self, draft: Draft, near: Array | None) -> Draft:
        """With the positions that the reader detects, or else with a pair that is named so."""
        try:
            return self._mended(draft)
        except _NoObservationError:
            raise
        except _FAILURES as error:
            positions = {} if "lon" in draft.keys else self.readings.positions(near)
            if not positions:
                raise
            doubt = "it takes {lon} and {lat} for the position, by their names".format(**positions)
            try:
                return self._mended(draft.with_keys(positions, doubt))
            except _NoObservationError:
                raise
            except _FAILURES:
                raise error from None

    def _timed(self, draft: Draft) -> Draft:
        def with_time(time: object | None) -> Draft:
            return draft._replace(window=WINDOW).with_keys({"time": time} if time else {})

        try:
            untimed = self._layout(draft)
            guess = guess_time(untimed, self.granule.name, lambda t: self._layout(with_time(t)))
            draft = draft._replace(notes=(*draft.notes, guess.note))
            return self._mended(with_time(guess.time)) if guess.time else draft
        except _FAILURES as error:
            if isinstance(error, _NoObservationError) and not draft.columns:
                return error.draft
            return draft.with_keys({}, f"it has no window, as the time could not be read: {error}")

    def _spelled_out(self, draft: Draft) -> Draft:
        """With the paths that were detected, where a job can name them."""
        layout = self._layout_if_fits(draft)
        if layout is None:
            return draft
        positions = {"lon": layout.lon.view.array, "lat": layout.lat.view.array}
        keys = {role: whole_path(array.path) for role, array in positions.items()}
        spelled = draft._replace(keys={**keys, **draft.keys})
        return spelled if self._layout_if_fits(spelled) else draft

    def _job(self, draft: Draft) -> Job:
        return trial_job(self.granule.location, draft.window, draft.inputs)

    def _layout(self, draft: Draft) -> Layout:
        layout = Layout(self._job(draft), self.file, self.granule.name)
        views = [bound.view for bound in layout.variables.values()]
        if views and max(math.prod(view.shape) for view in views) < layout.grid.size:
            raise MisfitError(f"{views[0]} does not have a value for each observation")
        return layout

    def _layout_if_fits(self, draft: Draft) -> Layout | None:
        try:
            return self._layout(draft)
        except _FAILURES:
            return None

    def _mended(self, draft: Draft) -> Draft:
        """Follow the advice of each error. Raises MisfitError unless that gives observations."""
        for _ in range(_MOST_FIXES):
            try:
                return self._read(draft)
            except _FillError as error:
                draft = draft.with_keys(error.fix, f"{error}, and is declared as one")
            except MendableError as error:
                if not error.fix:
                    raise
                draft = draft.with_keys(error.fix, f"it guesses a way past this: {error}")
        return self._read(draft)

    def _read(self, draft: Draft) -> Draft:
        layout = self._layout(draft)
        looks = sample_slabs(layout, 4)
        for name, (view, _) in layout.variables.items():
            fills = sorted({fill for look in looks for fill in look.fills.get(name, ())})
            if fills:
                spec, listed = view.spec, " and ".join(map(str, fills))
                raise _FillError(
                    f"{spec.name} has {listed}, which looks like a fill value",
                    {"variables": {name: spec.long_form("", fill=[*spec.fill, *fills])}},
                )
        windows = by_window([max((look.slab for look in looks), key=lambda slab: len(slab.index))])
        if not windows:
            raise _NoObservationError(draft._replace(columns={}))
        return draft._replace(columns=max(windows.values(), key=lambda each: len(each["lon"])))
