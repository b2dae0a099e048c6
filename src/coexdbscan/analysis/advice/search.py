"""Find by trial the keys under `input` that read something worthwhile from a granule.

The variable is the one that the user names, or else the one that the table of products gives, or
else the likeliest by `ranking`. Positions and time also come from the table where it has them.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from coexdbscan.analysis.advice.known import KnownProduct, known_products
from coexdbscan.analysis.advice.ranking import Candidate, about, rank_variables, short_name
from coexdbscan.analysis.advice.readings import Reading, Readings, all_arrays, whole_path
from coexdbscan.analysis.advice.timing import guess_time
from coexdbscan.analysis.advice.trials import FAILURES, Draft, NoObservationError, Trials
from coexdbscan.errors import JobError
from coexdbscan.granules.formats.granule_file import Array, GranuleFile
from coexdbscan.granules.granule import Granule
from coexdbscan.job.hints import FILL_IN, as_lines, nearest_names
from coexdbscan.job.products import QUALITY, Product
from coexdbscan.store.groups import FIXED

_MOST_TRIED = 60
_MOST_CANDIDATES = 5
# What a variable loses in rank if only one of its columns or levels can be read.
_PART_PENALTY = 1.0
_EMPTY = Draft({}, {})


class _Misfit(NamedTuple):
    """Why a variable that the table of products gives could not be used."""

    title: str
    name: str
    path: str
    error: Exception


class Search:
    """The choices for one open granule.

    `level` is the height at which to read a profile, and `products` has the user's own entries.
    """

    def __init__(
        self,
        granule: Granule,
        file: GranuleFile,
        level: float | None,
        products: Mapping[str, Product],
    ) -> None:
        self.granule, self.trials = granule, Trials(granule, file, products)
        arrays = all_arrays(file)
        self.readings = Readings(file, arrays, level)
        self.known = known_products(self.readings, products)
        if granule.window:  # an earlier result, whose columns may be named like any product's
            arrays, self.known = [array for array in arrays if array.path not in FIXED], []
        distinct: dict[str, Array] = {}
        for array in arrays:
            distinct.setdefault(self.readings.starred(array.path), array)
        self.candidates = rank_variables(file, list(distinct.values()), granule.name)

    def draft(self, wanted: Sequence[str] = ()) -> Draft:
        """A job for the `wanted` variables, or else the main one. FILL_IN marks what is unknown."""
        draft = self._named(wanted) if wanted else self._main()
        if self.readings.level is not None and "level" not in draft.keys:
            draft = draft.with_keys({}, "--level has no effect: it reads no profile with heights")
        if FILL_IN in (*draft.keys.values(), *draft.variables.values()):
            return draft
        return self._filtered(self._spelled_out(self._timed(draft)), is_wanted=not wanted)

    def offers(
        self, draft: Draft, candidates: Sequence[Candidate]
    ) -> Iterator[tuple[Candidate, str]]:
        """Those that can be added to the draft as it is, each with its path."""
        layout = self.trials.layout_if_fits(draft)
        if layout is None:
            return
        taken = {spec.name for spec in layout.job.input.arrays()}
        for candidate in candidates:
            name, array = candidate.name, candidate.array
            if name in draft.variables or self.readings.starred(array.path) in taken:
                continue
            for reading in self.readings.all(array):
                if not reading.keys.keys() <= draft.keys.keys():
                    continue
                wider = self.trials.layout_if_fits(draft.adding(name, reading))
                if wider and wider.grid.shape == layout.grid.shape:
                    yield candidate, reading.path
                    break

    # The main variable

    def _main(self) -> Draft:
        """Return the first of the table's variables that has values, or else the likeliest."""
        misfits = []
        for product in self.known:
            for array, readings in product.main_variables():
                name = short_name(array.path, [QUALITY])
                for reading in readings:
                    try:
                        draft = self._placed(_EMPTY.adding(name, reading), array, product)
                    except FAILURES as error:
                        misfits.append(_Misfit(product.title, name, reading.path, error))
                        continue
                    self.known = [product]
                    return draft.with_note(_table_note(product, reading))
        self.known = []
        draft = self._likeliest()
        if not misfits:
            return draft
        # A reading that fits but is empty tells more than one that does not fit.
        misfit = min(misfits, key=lambda each: not isinstance(each.error, NoObservationError))
        if draft.keys.get("lon") == FILL_IN:  # the fault lies with the positions, not the entry
            return draft._replace(variables={misfit.name: misfit.path})
        what = f'the entry "{misfit.title}" does not fit with {misfit.path}'
        return draft.with_failure(what, misfit.error)

    def _likeliest(self) -> Draft:
        failures: list[Exception] = []
        found = self._readable(failures)
        if not found:
            return self._without_values(failures)
        chosen, draft = found[0]
        rivals = [candidate for candidate, _ in found[1:] if not candidate.is_ancillary]
        if chosen.is_clear_beside(rivals):
            why = "; ".join(chosen.reasons) or "no other is a measurement"
            path = self.readings.starred(chosen.array.path)
            return draft.with_note(f"The variable is {path}: {why}. For another, use --variable.")
        lines = [
            f"  {self.readings.starred(candidate.array.path)}  {about(candidate.array)}".rstrip()
            for candidate, _ in found
        ]
        heading = "The variable is a guess: the first of these. For another, use --variable."
        return draft.with_note("\n".join([heading, *lines]))

    def _readable(self, failures: list[Exception]) -> list[tuple[Candidate, Draft]]:
        """Return the likeliest few variables that have values, each with the draft that reads it.

        One whose values are all equal comes after the other measurements. Errors go to `failures`.
        """
        ways = [(candidate, is_part) for candidate in self.candidates for is_part in (False, True)]
        ways.sort(key=lambda way: _PART_PENALTY * way[1] - way[0].score)
        found: dict[str, tuple[Candidate, Draft]] = {}
        constant: set[str] = set()
        for candidate, is_part in ways[: 2 * _MOST_TRIED]:
            if len(found) - len(constant) == _MOST_CANDIDATES:
                break
            name, array = candidate.name, candidate.array
            readings = self.readings.parts(array) if is_part else [self.readings.whole(array)]
            for reading in readings:
                if name in found:
                    break
                try:
                    draft = self._placed(_EMPTY.adding(name, reading), array)
                except FAILURES as error:
                    failures.append(error)
                    continue
                found[name] = candidate, draft
                assert draft.sample is not None
                values = draft.sample.values[name]
                if len(values) > 1 and values.min() == values.max():
                    constant.add(name)
        ordered = sorted(found, key=lambda name: (found[name][0].is_ancillary, name in constant))
        return [found[name] for name in ordered[:_MOST_CANDIDATES]]

    def _without_values(self, failures: Sequence[Exception]) -> Draft:
        """For a granule of which no variable can be read."""
        for error in failures:
            if isinstance(error, NoObservationError):
                return error.draft.with_keys({}, str(error))
        try:
            draft = self._placed(_EMPTY, None)
        except NoObservationError as error:
            return error.draft.with_keys({}, str(error))
        except FAILURES as error:
            variables: dict[str, object] = {
                each.name: self.readings.whole(each.array).path for each in self.candidates[:1]
            }
            return _unplaced(variables, error)
        if not failures:
            return draft
        return draft.with_failure("it reads no variable, as the likeliest failed", failures[0])

    # Variables that the user names

    def _named(self, wanted: Sequence[str]) -> Draft:
        draft = unfit = _EMPTY
        product = next(iter(self.known), None)
        for given in dict.fromkeys(wanted):
            array, readings = self._find(given)
            name = short_name(array.path, draft.variables | unfit.variables)
            failures: list[Exception] = []
            for reading in readings:
                try:
                    draft = self._placed(draft.adding(name, reading), array, product)
                    break
                except NoObservationError as error:
                    draft = error.draft.with_keys({}, str(error))
                    break
                except FAILURES as error:
                    failures.append(error)
            else:
                unfit = unfit.adding(name, Reading(readings[0].path, {}))
                unfit = unfit.with_failure(f"{given} cannot be read as it is", failures[0])
        if not unfit.variables:
            return draft
        if not draft.variables:
            try:
                draft = self._placed(draft, None)
            except FAILURES as error:
                return _unplaced(unfit.variables, error)
        draft = self._spelled_out(self._timed(draft))
        marked = {"variables": dict.fromkeys(unfit.variables, FILL_IN)}
        draft = draft.with_keys(marked, "; ".join(unfit.doubts))
        return draft._replace(questions=draft.questions + unfit.questions)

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
            readings = self.readings.all(array)
            if subscripts:
                keys = next((r.keys for r in readings if r.keys and "level" in subscripts), {})
                readings = [Reading(meant[0] + subscripts, keys)]
            if name == array.path != meant[0]:  # one of several like groups was asked for
                self.readings.patterns = {}
                return self._find(given)
            return array, readings
        hint = nearest_names(given, set(map(starred, arrays)))
        raise JobError(f"--variable: {self.granule.name} has no variable {given}. {hint}")

    # Positions, time and quality

    def _placed(
        self, draft: Draft, near: Array | None, product: KnownProduct | None = None
    ) -> Draft:
        """With the product's positions, those that the reader detects, or a pair named as such."""
        listed = product.positions(near) if product and near and "lon" not in draft.keys else {}
        if listed:
            with suppress(*FAILURES):
                return self.trials.mended(draft.with_keys(listed))
        try:
            return self.trials.mended(draft)
        except NoObservationError:
            raise
        except FAILURES as error:
            positions = {} if "lon" in draft.keys else self.readings.positions(near)
            if not positions:
                raise
            doubt = "it takes {lon} and {lat} for the position, by their names".format(**positions)
            try:
                return self.trials.mended(draft.with_keys(positions, doubt))
            except NoObservationError:
                raise
            except FAILURES:
                raise error from None

    def _timed(self, draft: Draft) -> Draft:
        def with_time(time: object | None) -> Draft:
            return draft._replace(is_timed=True).with_keys({"time": time} if time else {})

        try:
            untimed = self.trials.layout(draft)
        except FAILURES as error:
            return draft.with_failure("it has no window, as no time could be sought", error)
        near = self._first_array(draft)
        listed = self.known[0].time(near) if self.known and near else []
        try:
            guess = guess_time(
                untimed, self.granule.name, lambda t: self.trials.layout(with_time(t)), listed
            )
            draft = draft.with_note(guess.note).asking(guess.refusal)
            return self.trials.mended(with_time(guess.time)) if guess.time else draft
        except FAILURES as error:
            if isinstance(error, NoObservationError) and draft.sample is None:
                return error.draft
            return draft.with_failure("it has no window, as the time could not be read", error)

    def _first_array(self, draft: Draft) -> Array | None:
        """Return the array of the draft's first variable, in the first of any like groups."""
        names = [spec.name for spec in self.trials.job(draft).input.variables.values()]
        starred = self.readings.starred
        return next((a for a in self.readings.arrays.values() if starred(a.path) in names), None)

    def _spelled_out(self, draft: Draft) -> Draft:
        """With the paths that were detected, where a job can name them."""
        layout = self.trials.layout_if_fits(draft)
        if layout is None:
            return draft
        positions = {"lon": layout.lon.view.array, "lat": layout.lat.view.array}
        keys = {role: whole_path(array.path) for role, array in positions.items()}
        spelled = draft._replace(keys={**keys, **draft.keys})
        return spelled if self.trials.layout_if_fits(spelled) else draft

    def _filtered(self, draft: Draft, is_wanted: bool) -> Draft:
        """Add the product's usual filter. If it is not wanted or not confirmed, only offer it."""
        near = self._first_array(draft)
        usual = self.known[0].quality_filter(near) if self.known and near else None
        if usual is None or QUALITY in draft.variables:
            return draft
        path, keep = usual
        where = f"({draft.keys['where']}) and ({keep})" if "where" in draft.keys else keep
        lines = f"{as_lines({QUALITY: path})} under variables, and {as_lines({'where': where})}"
        offer = f"For this product's usual filter, write {lines}."
        try:
            filtered = self.trials.mended(
                draft.with_keys({"variables": {QUALITY: path}, "where": where})
            )
        except NoObservationError:
            return draft.with_note(f"{offer} It would keep nothing of this granule.")
        except FAILURES:
            return draft
        if not (is_wanted and self.known[0].entry.confirmed_by):
            return draft.with_note(offer)
        return filtered.with_note(f"The job has this product's usual filter, on {path}.")


def _table_note(product: KnownProduct, reading: Reading) -> str:
    source = product.entry.confirmed_by
    checked = f"Confirmed by {source.rstrip('.')}" if source else "The entry is not confirmed"
    return (
        f'The variable is {reading.path}, from "{product.title}" in the table of products. '
        f"{checked}. For another variable, use --variable."
    )


def _unplaced(variables: dict[str, object], error: Exception) -> Draft:
    draft = Draft(variables, {"lon": FILL_IN, "lat": FILL_IN})
    return draft.with_failure("no positions could be read", error)
