"""What the draft of an overwrite takes over from the result that it is to replace.

Every granule of that result gets a record in the draft. If its stored rows can serve the new job,
that is its own record. Otherwise it is a pruned one, which keeps the granule's key and says why
its rows may go. Reading the granule replaces that record.
"""

from coexdbscan.errors import JobError
from coexdbscan.granules.listing import Stock
from coexdbscan.granules.parts import whole_name
from coexdbscan.granules.versions import superseded
from coexdbscan.job import expressions
from coexdbscan.job.features import expression_of
from coexdbscan.job.loading import load_reading_job
from coexdbscan.job.model import Job
from coexdbscan.pipeline.catalog.removing import has_only_old_windows
from coexdbscan.pipeline.catalog.renaming import Renaming
from coexdbscan.pipeline.request import Request
from coexdbscan.storage.location import Location
from coexdbscan.store import migrate
from coexdbscan.store.catalog import ranked
from coexdbscan.store.commit import State
from coexdbscan.store.digest import digest
from coexdbscan.store.format import (
    CHANGED_INPUT,
    CORRECTED,
    FORGOTTEN,
    Absence,
    GranuleRecord,
    Manifest,
)
from coexdbscan.store.identity import changes_from, gained_variables, reads_otherwise
from coexdbscan.text import counted


def inherit(
    job: Job,
    stock: Stock,
    root: Location,
    draft: State,
    earlier: State,
    renaming: Renaming,
    request: Request,
) -> set[str]:
    """Fill the draft's catalogue, or raise JobError. Return the granules that it must not skip."""
    old, catalog = earlier.manifest, draft.catalog
    present = {granule.name for granule in stock.granules}
    wholes = set(map(whole_name, present))
    records = earlier.catalog.records
    live = {name: record for name, record in records.items() if not record.is_pruned}
    stored_job, is_same_job = load_reading_job(old.job), not changes_from(old, job)
    obstacles = _Obstacles(job, stored_job, old)
    newer = superseded(job.input.versions, {*live, *present}) if job.input.versions else {}
    missing = dict(old.missing)

    # If the result has changed since, it has had its own chance to take what only the draft knows.
    base = digest(old.groups())
    for name in catalog.records.keys() - present - live.keys():
        if draft.manifest.base != base and not catalog.records[name].is_pruned:
            catalog.put(catalog.records[name].pruned(FORGOTTEN))
    draft.manifest.base = base

    def take(record: GranuleRecord) -> None:
        """Its duplicates are those of the draft's own windows."""
        known = catalog.records.get(record.name)
        catalog.put(record._replace(lost=known.lost if known else ()))

    def give_up(record: GranuleRecord, reason: str) -> None:
        known = catalog.records.get(record.name)
        if (known is None or known.is_pruned) and _is_key_free(record, draft):
            take(record.pruned(reason))

    lost = {}
    for name, record in records.items():
        obstacle = obstacles.to(record)
        if record.is_pruned:
            give_up(record, record.removal)
        elif name in present:
            if obstacle or is_same_job or obstacles.lacks_values(record):
                # Reading it may yield nothing: if it is skipped, or outside input.period.
                changed = CHANGED_INPUT if reads_otherwise(old, job) else ""
                give_up(record, FORGOTTEN if request.prune else changed)
            elif name not in catalog.records:
                take(obstacles.adapted(record))
        elif whole_name(name) in wholes or (obstacle and name in newer):
            give_up(record, CORRECTED)
        elif name in renaming.left_out:
            give_up(record, CHANGED_INPUT)
        elif obstacle or name in renaming.strangers:
            window = stored_job.window
            is_old = window and has_only_old_windows(record, request, window.length_ns)
            has_rows = record.kept + sum(record.dropped.values())
            if has_rows and not (is_old or _is_named(record, stock, request)):
                lost[name] = obstacle or "input.granules has no granule in common with the result"
            give_up(record, FORGOTTEN)
            missing[name] = Absence([] if is_old else record.windows)
        elif _is_key_free(record, draft):
            known = catalog.records.get(name)
            redone = draft.manifest.windows.keys() & set(known.windows if known else ())
            if known and known.fingerprint == record.fingerprint and redone:
                catalog.put(_with_stored_digests(known, obstacles.adapted(record), redone))
            else:
                take(obstacles.adapted(record))
                draft.manifest.missing.pop(name, None)
    if lost:
        name = ranked(lost)[0]
        raise JobError(
            f"{counted(len(lost), 'granule')} of {root} left the input, such as {name}, "
            f"and what was stored cannot stand in: {lost[name]}. Restore them, or make this result "
            "the input of a job with another output. To lose their observations, name them with "
            "--forget."
        )
    for name, absence in missing.items():
        if name not in catalog.records or catalog.records[name].is_pruned or name in live:
            windows = _in_new_windows(absence.windows, stored_job, job)
            draft.manifest.missing[name] = absence._replace(windows=windows)
    needed = {whole_name(name) for name, record in live.items() if record.kept}
    return set() if request.prune else {n for n in (*live, *present) if whole_name(n) in needed}


def _is_key_free(record: GranuleRecord, draft: State) -> bool:
    """False if, in an earlier run of the overwrite, a later version has taken the granule's key."""
    holder = draft.catalog.by_key(record.key)
    return holder is None or holder.name == record.name


def _with_stored_digests(
    known: GranuleRecord, stored: GranuleRecord, but_for: set[int]
) -> GranuleRecord:
    """The draft's record of a granule that has left, which must find the result's stored rows.

    Their digests differ from those of a new reading if an earlier format or job made them.
    """
    for start in set(known.windows).intersection(stored.windows) - but_for:
        known = known.with_digest(start, stored.digest_in(start))._replace(unasked=stored.unasked)
    return known


def _is_named(record: GranuleRecord, stock: Stock, request: Request) -> bool:
    is_chosen = all(map(request.chooses, record.windows))
    has_left = whole_name(record.name) not in stock.arriving
    return is_chosen and has_left and request.forgets(record.name, record.folder)


def _in_new_windows(starts: list[int], old: Job, new: Job) -> list[int]:
    """The new job's windows that overlap some of the old job's, as far as that can be told."""
    if not new.window:
        return [0] if starts else []
    if not old.window:
        return []
    length, old_length = new.window.length_ns, old.window.length_ns
    overlaps = (range(start - start % length, start + old_length, length) for start in starts)
    return sorted({start for overlap in overlaps for start in overlap})


def changed_features(job: Job, other: Job) -> list[str]:
    """Return the features of `job` that `other` lacks or makes otherwise, each after its parts."""
    ours, theirs = job.identity()["features"], other.identity()["features"]
    return job.with_derived({name for name in ours if ours[name] != theirs.get(name)})


class _Obstacles:
    """Why the rows that an older job stored may not be all that a job needs of a granule."""

    def __init__(self, job: Job, stored: Job, old: Manifest) -> None:
        self._to_all = _obstacle_to_all(job, stored, old)
        self._job, self._outgoing = job, changed_features(stored, job)
        self._had_last = stored.input.duplicates == "last"
        self._has_new_policy = stored.input.duplicates != job.input.duplicates
        self._gained = gained_variables(old, job)
        self._undefined = [*stored.features, *([] if job.drops_untimed else ["time"])]
        self._reasons = {f"missing {name}" for name in self._outgoing}
        if not job.needs_time:
            self._reasons.add("missing time")

    def to(self, record: GranuleRecord) -> str:
        if self._to_all:
            return self._to_all
        for reason in sorted(self._reasons & record.dropped.keys()):
            return f"the old job dropped some of its observations for {reason}"
        for name in sorted(self._job.numbers.intersection(record.words)):
            return f"{name} is used as a number, and holds text"
        if self._has_new_policy and self._had_last and record.lost:
            return "some of its observations were dropped as duplicates"
        return ""

    def lacks_values(self, record: GranuleRecord) -> bool:
        """Whether stored rows could serve, but reading the granule would give more or better."""
        return bool(
            record.is_incomplete
            or self._gained
            or (self._has_new_policy and record.lost)
            or migrate.has_old_values(record)
            or migrate.dropped_for_features(record, self._undefined)
        )

    def adapted(self, record: GranuleRecord) -> GranuleRecord:
        """Return a record for the new job, whose features and variables may be others."""
        return record._replace(
            units={name: each for name, each in record.units.items() if name not in self._outgoing},
            sampled=record.sampled if self._job.sampled else (),
            unasked=sorted({*record.unasked, *self._gained}) or (),
        )


def _obstacle_to_all(job: Job, stored: Job, old: Manifest) -> str:
    if change := reads_otherwise(old, job):
        return f"the granules are read in another way ({change})"
    filtered = expressions.parse(job.input.where).names if job.input.where else frozenset()
    for name in (name for name in changed_features(job, stored) if name not in job.late_features):
        expression = expression_of(job.features[name])
        if expression.needs_granule or expression.bit_fields:
            return f"features.{name} is computed while a granule is read"
        if name in filtered:
            return f"input.where uses features.{name}, which has changed"
    for name in sorted((job.bit_fields ^ stored.bit_fields) & job.input.variables.keys()):
        if name in job.bit_fields or name not in _bit_fields_of_clustering(old):
            return f"{name} is decoded in another way when its bits are used"
    return ""


def _bit_fields_of_clustering(old: Manifest) -> frozenset[str]:
    where = old.job["clustering"].get("where")
    return expressions.parse(where).bit_fields if where else frozenset()
