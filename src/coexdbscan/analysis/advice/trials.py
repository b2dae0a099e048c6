"""Try a draft of a job on one open granule, and mend what the reader's errors say how to mend."""

import math
import os
from collections.abc import Mapping
from typing import NamedTuple

from coexdbscan.analysis.advice.readings import Reading
from coexdbscan.errors import JobError
from coexdbscan.granules.formats.granule_file import GranuleFile
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.misfits import (
    MendableError,
    MisfitError,
    PackingError,
    TableQuestionError,
)
from coexdbscan.granules.sample import sample_slabs
from coexdbscan.granules.slab import Slab
from coexdbscan.job.model import Job
from coexdbscan.job.products import Product
from coexdbscan.pipeline.methods.registry import load_job

# A name in the granule may be one that no job can have.
FAILURES = (MisfitError, JobError)
_MOST_FIXES = 6
_MOST_SLABS = 4
_NEUTRAL_PACKING = {"scale": 1, "offset": 0}


class Draft(NamedTuple):
    """A first job: its `variables`, and its other `keys` under `input`.

    `doubts` say what was guessed or left out, and `notes` what was chosen. `sample` is the fullest
    slab that was read, if any had observations. `unknown` has, by variable, the keys that only the
    user can give, which hold neutral values meanwhile. `questions` are those about a table that
    kept something from being read.
    """

    variables: dict[str, object]
    keys: dict[str, object]
    is_timed: bool = False
    doubts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    sample: Slab | None = None
    unknown: Mapping[str, tuple[str, ...]] = {}
    questions: tuple[TableQuestionError, ...] = ()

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

    def with_note(self, note: str) -> "Draft":
        return self._replace(notes=(*self.notes, note))

    def with_failure(self, what: str, error: Exception) -> "Draft":
        """Add the doubt that `what` is so because of an error."""
        return self.with_keys({}, f"{what}: {error}").asking(error)

    def asking(self, error: Exception | None) -> "Draft":
        """Keep the error if it is a question that the user could answer."""
        if isinstance(error, TableQuestionError):
            return self._replace(questions=(*self.questions, error))
        return self


class NoObservationError(MisfitError):
    """The keys of `draft` fit the granule, but all its values are missing."""

    def __init__(self, draft: Draft) -> None:
        super().__init__("this granule has no observation with a position and a value")
        self.draft = draft


class _FillError(MendableError):
    """A variable seems to have a fill value that is not declared."""


def trial_job(
    granules: str | os.PathLike[str], inputs: Mapping[str, object], is_timed: bool = False
) -> Job:
    """Return a job that only reads. If it `is_timed`, reading fails where there is no time."""
    return load_job(
        {
            "input": {**inputs, "granules": granules},
            "window": "1d" if is_timed else None,
            "clustering": {"eps": "1 km", "min_samples": 1},
            "output": "-",
        }
    )


class Trials:
    """Drafts tried on one granule. `products` has the user's own entries for the table."""

    def __init__(
        self, granule: Granule, file: GranuleFile, products: Mapping[str, Product]
    ) -> None:
        self.granule, self.file, self.products = granule, file, products

    def job(self, draft: Draft) -> Job:
        inputs = {**draft.keys, "variables": draft.variables, "products": self.products}
        return trial_job(self.granule.location, inputs, draft.is_timed)

    def layout(self, draft: Draft) -> Layout:
        layout = Layout(self.job(draft), self.file, self.granule.name)
        views = [bound.view for bound in layout.variables.values()]
        if views and max(math.prod(view.shape) for view in views) < layout.grid.size:
            raise MisfitError(f"{views[0]} does not have a value for each observation")
        return layout

    def layout_if_fits(self, draft: Draft) -> Layout | None:
        try:
            return self.layout(draft)
        except FAILURES:
            return None

    def mended(self, draft: Draft) -> Draft:
        """Follow the advice of each error. Raises MisfitError unless that gives observations."""
        for _ in range(_MOST_FIXES):
            try:
                return self._read(draft)
            except _FillError as error:
                draft = draft.with_keys(error.fix, f"{error}, and is declared as one")
            except PackingError as error:
                draft = self._with_unknown_packing(draft, error)
            except MendableError as error:
                if not error.fix:
                    raise
                draft = draft.with_keys(error.fix, f"it guesses a way past this: {error}")
        return self._read(draft)

    def _with_unknown_packing(self, draft: Draft, error: PackingError) -> Draft:
        """Keep the variable, since it is no less the right one, and leave its packing to ask."""
        for name, spec in self.job(draft).input.variables.items():
            if spec.name == error.path:
                neutral = {key: _NEUTRAL_PACKING[key] for key in error.keys}
                keys = {"variables": {name: spec.long_form("", **neutral)}}
                unknown = {**draft.unknown, name: (*draft.unknown.get(name, ()), *error.keys)}
                return draft.with_keys(keys, str(error))._replace(unknown=unknown)
        raise error

    def _read(self, draft: Draft) -> Draft:
        layout = self.layout(draft)
        looks = sample_slabs(layout, _MOST_SLABS)
        for name, (view, _) in layout.variables.items():
            fills = sorted({fill for look in looks for fill in look.fills.get(name, ())})
            if fills:
                spec, listed = view.spec, " and ".join(map(str, fills))
                raise _FillError(
                    f"{spec.name} has {listed}, which looks like a fill value",
                    {"variables": {name: spec.long_form("", fill=[*spec.fill, *fills])}},
                )
        fullest = max((look.slab for look in looks), key=lambda slab: len(slab.index))
        if not len(fullest.index):
            raise NoObservationError(draft._replace(sample=None))
        return draft._replace(sample=fullest)
