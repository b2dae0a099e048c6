"""The state of a result, for operators."""

from datetime import UTC, datetime
from typing import TypedDict, cast

from coexdbscan.errors import CoExDBSCANError
from coexdbscan.granules.listing import take_stock
from coexdbscan.job.loading import load_reading_job
from coexdbscan.job.quantities import SECOND, duration_text
from coexdbscan.pipeline.books.mixing import old_values_text
from coexdbscan.pipeline.books.opening import open_books
from coexdbscan.pipeline.books.standing import Standing
from coexdbscan.pipeline.request import Request
from coexdbscan.pipeline.summary import lost_text
from coexdbscan.storage.locate import Place, locate
from coexdbscan.store.catalog import Catalog
from coexdbscan.store.commits import differences
from coexdbscan.store.integrity import lost_windows
from coexdbscan.store.manifest import Manifest, WindowRecord
from coexdbscan.store.metadata import DamagedError
from coexdbscan.store.places import work_place
from coexdbscan.store.result import StoredResult
from coexdbscan.store.runs import last_complete, read_runs
from coexdbscan.store.work import WorkPlace
from coexdbscan.text import counted, start_text


class DoneWindow(TypedDict):
    window: str
    revision: int
    written: str
    observations: int
    clusters: int
    noise: int
    set_aside: int
    tiles: int
    group: str


class Draft(TypedDict):
    path: str
    updated: str
    done: list[str]
    pending: list[str]
    changes: list[str]


class Arrivals(TypedDict, total=False):
    error: str  # in place of the others, if the input cannot be listed
    new_or_replaced: list[str]
    vanished: list[str]
    resampled: list[str]  # the windows that changes in gridded files may touch, if the job has any


class Run(TypedDict):
    """A `RunRecord`."""

    started: str
    host: str
    version: str
    outcome: str
    ended: str | None
    exit_code: int | None
    error: str | None
    summary: dict[str, object] | None


class Status(TypedDict, total=False):
    """An uncommitted result has only `result`, `writer`, `state` and three empty collections."""

    result: str
    writer: str | None
    state: str
    updated: str
    versions: dict[str, str]
    granules: int
    done: list[DoneWindow]
    pending: list[str]
    skipped: dict[str, str]
    lost: dict[str, str]  # granules that were never stored nor forgotten, and why
    partial: list[str]  # windows that lack a granule which was forgotten, lost or skipped
    old_values: str  # a warning, if the result mixes old and corrected values
    input: Arrivals
    draft: Draft | None
    runs: list[Run]  # oldest first
    last_complete: str | None  # when the latest complete run ended


def status(path: Place) -> Status:
    """JSON data on what is done, pending and skipped. It lists the input, and opens no granule."""
    work = work_place(locate(path))
    report: Status = {"result": str(work.output), "writer": work.holder() or None}
    if work.has_been_used() and work.is_vacant():
        return report | {"state": "uncommitted", "done": [], "pending": [], "skipped": {}}
    result = StoredResult(work.output)
    manifest = result.manifest
    arrivals = _arrivals(result, manifest)
    damaged = lost_windows(result.root, result.records)
    manifest.pending = sorted({*manifest.pending, *damaged})
    problems = {name: each.problem for name, each in manifest.missing.items() if each.problem}
    lost = {name: why for name, why in problems.items() if name not in manifest.skipped}
    runs = read_runs(result.root)
    complete = last_complete(runs)
    return report | {
        "state": "incomplete" if lost else _state(manifest, arrivals),
        "updated": manifest.updated,
        "versions": manifest.versions,
        "granules": len(result.catalog),
        "done": [
            _done(record) for record in result.records if record.start not in manifest.pending
        ],
        "pending": [start_text(start) for start in manifest.pending],
        "skipped": manifest.skipped,
        "lost": lost,
        "partial": [start_text(start) for start in sorted(manifest.partial_windows())],
        "old_values": old_values_text(result.catalog.values()),
        "input": arrivals,
        "draft": _draft(work, manifest),
        "runs": [cast(Run, run._asdict()) for run in runs],
        "last_complete": complete.ended if complete else None,
    }


def _state(manifest: Manifest, arrivals: Arrivals) -> str:
    if manifest.pending or manifest.skipped:
        return "incomplete"
    if "error" in arrivals:
        return "unknown"
    return "behind" if arrivals.get("new_or_replaced") or arrivals.get("resampled") else "complete"


def _done(record: WindowRecord) -> DoneWindow:
    return {
        "window": start_text(record.start),
        "revision": record.revision,
        "written": record.written,
        "observations": record.observations,
        "clusters": record.clusters,
        "noise": record.noise,
        "set_aside": record.set_aside,
        "tiles": record.tiles,
        "group": record.group,
    }


def _draft(work: WorkPlace, manifest: Manifest) -> Draft | None:
    """How far an unfinished overwrite has come."""
    draft = work.read_draft()
    if draft is None or draft.shares_groups(manifest):
        return None
    return {
        "path": str(work.draft),
        "updated": draft.updated,
        "done": [start_text(start) for start in draft.windows if start not in draft.pending],
        "pending": [start_text(start) for start in draft.pending],
        "changes": list(differences(manifest.identity, draft.identity)),
    }


def _arrivals(result: StoredResult, manifest: Manifest) -> Arrivals:
    try:
        job = load_reading_job(manifest.job)
        own = Standing(result.root, manifest, Catalog(result.root, manifest))
        ledger = open_books(job, take_stock(job), own, Request()).ledger
    except DamagedError:
        raise
    except CoExDBSCANError as error:
        return {"error": str(error)}
    known = [ledger.records[name] for name in ledger.unread if name in ledger.records]
    same = {record.name: record for record in known if ledger.is_unchanged(record)}
    changed = [name for name in ledger.unread if name not in same and name not in manifest.skipped]
    arrivals: Arrivals = {"new_or_replaced": changed, "vanished": ledger.vanished()}
    if ledger.series:
        starts = {start for record in same.values() for start in ledger.gridded.outdated(record)}
        for record in map(ledger.records.__getitem__, arrivals["vanished"]):
            starts.update(set(ledger.gridded.outdated(record)).intersection(record.windows))
        arrivals["resampled"] = [start_text(start) for start in sorted(starts)]
    return arrivals


def problem(report: Status, max_age_ns: int | None = None) -> str | None:
    """In one line, why the result is not known to be up to date. None says that it is."""
    if report["state"] == "uncommitted":
        return "no window is committed yet"
    arrivals, runs = report["input"], report["runs"]
    reasons = []
    if runs and runs[-1]["outcome"] not in ("complete", "partial"):
        reasons.append(f"last run {_run_text(runs[-1])}")
    if "error" in arrivals:
        reasons.append(f"the input cannot be listed: {arrivals['error']}")
    lacking = [
        ("window", "pending", report["pending"]),
        ("granule", "skipped", list(report["skipped"])),
        ("granule", "lost (see --forget)", list(report["lost"])),
        ("granule", "new or replaced", arrivals.get("new_or_replaced")),
        ("window", "with changed gridded files", arrivals.get("resampled")),
    ]
    for noun, how, names in lacking:
        if names:
            reasons.append(f"{counted(len(names), noun)} {how}, such as {names[0]}")
    if max_age_ns is not None:
        latest = report["last_complete"] if runs else report["updated"]
        if latest is None or _seconds_since(latest) * SECOND > max_age_ns:
            since = f"since {latest}" if latest else "yet"
            limit = duration_text(max_age_ns)
            reasons.append(f"no run has ended complete {since}, and --max-age is {limit}")
    return " ".join("; ".join(reasons).split()) or None


def _seconds_since(moment: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()


def _run_text(run: Run) -> str:
    if run["ended"] is None:
        return f"unfinished (running, or killed), started {run['started']} on {run['host']}"
    ending = f"{run['outcome']} (exit code {run['exit_code']}), ended {run['ended']}"
    return f"{ending} on {run['host']}" + (f": {run['error']}" if run["error"] else "")


def status_text(report: Status) -> str:
    lines = [f"{report['result']}: {report['state']}"]
    if report["writer"]:
        lines.append(f"writer    {report['writer']} (running, or killed)")
    if report["state"] == "uncommitted":
        return "\n".join(
            [*lines, "No window is committed yet. If no run is at work, run the job again."]
        )
    done = report["done"]
    observations = counted(sum(window["observations"] for window in done), "observation")
    clusters = counted(sum(window["clusters"] for window in done), "cluster")
    aside = sum(window["set_aside"] for window in done)
    if aside:
        observations += f" ({aside:,} set aside)"
    if report["runs"]:
        lines.append(f"last run  {_run_text(report['runs'][-1])}")
        lines.append(f"success   {report['last_complete'] or 'no run has ended complete'}")
    lines += [
        f"updated   {report['updated']} by coexdbscan {report['versions']['coexdbscan']}",
        f"done      {_span([w['window'] for w in done])}: {observations}, {clusters}",
        f"pending   {_span(report['pending'])}",
        f"granules  {report['granules']:,} read, {len(report['skipped']):,} skipped",
        *(f"skipped   {why}" for why in report["skipped"].values()),
        *(f"lost      {lost_text(name, why)}" for name, why in report["lost"].items()),
    ]
    if report["partial"]:
        lines.append(f"partial   {_span(report['partial'])}")
    if report["old_values"]:
        lines.append(f"mixed     {report['old_values']}")
    arrivals = report["input"]
    if "error" in arrivals:
        lines.append(f"input     cannot be listed: {arrivals['error']}")
    changes = {
        "new or replaced": arrivals.get("new_or_replaced"),
        "vanished": arrivals.get("vanished"),
    }
    for change, names in changes.items():
        if names:
            lines.append(f"input     {counted(len(names), 'granule')} {change}, such as {names[0]}")
    if arrivals.get("resampled"):
        lines.append(f"input     gridded files changed for {_span(arrivals['resampled'])}")
    draft = report["draft"]
    if draft:
        lines += [
            f"draft     an overwrite has {counted(len(draft['done']), 'window')} done and "
            f"{len(draft['pending']):,} pending, as of {draft['updated']}",
            *(f"          {change}" for change in draft["changes"]),
            f"          Resume its job with --overwrite, or delete {draft['path']}",
        ]
    return "\n".join(lines)


def _span(starts: list[str]) -> str:
    ends = f" ({starts[0]} to {starts[-1]})" if len(starts) > 1 else ""
    return counted(len(starts), "window") + ends
