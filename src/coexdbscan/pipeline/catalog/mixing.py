"""The rule that a result never mixes old and corrected values without saying so.

A granule's record says which release read it, and which corrections changed its values (see
`granules/corrections.py`). What an older release made of a granule cannot be told without reading
that granule again, so every older granule counts as affected.

1. A plain run stops before a correction first enters a result that has older granules or windows.
2. An overwrite reads every older granule that is present, and computes every window.
3. The older granules that remain have been purged. `old_values_text` says so, and runs go on.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from coexdbscan.errors import JobError
from coexdbscan.granules import job_corrections
from coexdbscan.job.model import Job
from coexdbscan.store.catalog import ranked
from coexdbscan.store.format import GranuleRecord, WindowRecord
from coexdbscan.store.migrate import has_old_features, has_old_values
from coexdbscan.text import counted

if TYPE_CHECKING:
    from coexdbscan.pipeline.catalog.sampling import GriddedFiles


class MixingGuard:
    """Watches the records that enter the catalogue `records` during one run.

    `overwritten` is the catalogue of the result that the run replaces, if it is an overwrite.
    """

    def __init__(
        self,
        records: Mapping[str, GranuleRecord],
        overwritten: Mapping[str, GranuleRecord] | None,
        gridded: "GriddedFiles",
    ) -> None:
        self._records, self._overwritten, self._gridded = records, overwritten, gridded
        self._admitted = _corrections_in(records.values())

    def admit(self, record: GranuleRecord) -> GranuleRecord:
        """Return the record to store for a granule that was read or sampled, or raise JobError."""
        news = set(record.corrections) - self._admitted
        if news and self._overwritten is None:
            older = [each for each in self._records.values() if has_old_values(each)]
            if older:
                effect = f"changes the values of {record.name}"
                raise _refusal(news, effect, counted(len(older), "granule"))
        self._admitted |= news
        return record._replace(read_by="") if self._keeps_older_samples(record.name) else record

    def _keeps_older_samples(self, name: str) -> bool:
        """Whether a granule's samples come from the result, for want of their gridded files."""
        known = (self._overwritten or self._records).get(name)
        if known is None or not has_old_values(known):
            return False
        return any(self._gridded.cannot_correct(known, start) for start in known.windows)


def admit_window(job: Job, units: Mapping[str, str], others: Iterable[WindowRecord]) -> None:
    """Raise JobError if a new window would be computed unlike the result's `others`."""
    names = job_corrections.of_job(job, units)
    older = sum(map(has_old_features, others)) if names else 0
    if older:
        raise _refusal(names, "may change the values of this job", counted(older, "window"))


def old_values_text(records: Collection[GranuleRecord]) -> str:
    """Return a warning if a catalogue has both corrected and older granules, or else ""."""
    names = _corrections_in(records)
    older = ranked(r.name for r in records if has_old_values(r) and r.kept) if names else []
    if not older:
        return ""
    return (
        f"The result mixes corrected values ({_listed(names)}) with those that release 0.2.0 or "
        f"earlier stored for {counted(len(older), 'granule')}, such as {older[0]}. To correct "
        "those too, restore the purged files and run with --overwrite."
    )


def _corrections_in(records: Iterable[GranuleRecord]) -> set[str]:
    return {name for record in records for name in record.corrections}


def _listed(names: Iterable[str]) -> str:
    return "; ".join(sorted(names))


def _refusal(names: set[str], effect: str, older: str) -> JobError:
    return JobError(
        f"This version corrects {_listed(names)}, which {effect}. The result "
        f"has {older} from release 0.2.0 or earlier, and would mix old and corrected values. "
        "Add --overwrite to rebuild it. The observations of purged granules are kept."
    )
