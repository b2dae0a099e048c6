"""The state of a result, for operators."""

from datetime import UTC, datetime
from typing import TypedDict, cast

from coexdbscan.errors import CoExDBSCANError
from coexdbscan.granules.listing import take_stock
from coexdbscan.job.loading import load_reading_job
from coexdbscan.job.quantities import SECOND, duration_text
from coexdbscan.pipeline.catalog.mixing import old_values_text
from coexdbscan.pipeline.listing import load_state, take_inventory
from coexdbscan.pipeline.plan import RESAMPLED, plan_run
from coexdbscan.pipeline.request import Request
from coexdbscan.pipeline.summary import lost_text
from coexdbscan.storage.locate import Place, locate
from coexdbscan.storage.location import Location
from coexdbscan.store.commit import State
from coexdbscan.store.format import EarlierState, Manifest, WindowRecord
from coexdbscan.store.history import STATE_SECONDS
from coexdbscan.store.identity import differences
from coexdbscan.store.manifest import read_manifest
from coexdbscan.store.metadata import DamagedError
from coexdbscan.store.runs import RunRecord, last_complete, read_runs
from coexdbscan.store.work import WorkPlace
from coexdbscan.text import counted, start_text

_MOST_STATES_SHOWN = 5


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


class Earlier(TypedDict):
    """A state to which `rollback` can return."""

    updated: str
    windows: int
    observations: int
    bytes: int  # that it takes besides the state after it
    kept_until: str
    undone: bool  # if so, a rollback replaced it, and `rollback --redo` brings it back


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
    """An uncommitted result has only the keys up to `state`, and three empty collections."""

    result: str
    writer: str | None
    writer_is_alive: bool | None  # None if there is no writer, or that cannot be told
    state: str
    updated: str
    versions: dict[str, str]
    granules: int
    done: list[DoneWindow]
    pending: list[str]
    skipped: dict[str, str]
    lost: dict[str, str]  # granules that were never stored nor forgotten, and why
    partial: list[str]  # windows that lack a granule which was forgotten, lost or skipped
    forgotten_before: str | None
    old_values: str  # a warning, if the result mixes old and corrected values
    input: Arrivals
    draft: Draft | None
    states: list[Earlier]  # newest first
    runs: list[Run]  # oldest first
    last_complete: str | None  # when the latest complete run ended


def status(path: Place) -> Status:
    """JSON data on what is done, pending and skipped. It lists the input, and opens no granule."""
    work = WorkPlace(locate(path))
    earlier_runs, writer = read_runs(work.output), work.lock.writer()
    report: Status = {
        "result": str(work.output),
        "writer": writer.name if writer else None,
        "writer_is_alive": writer.is_alive if writer else None,
    }
    if work.lock.has_been_used() and work.is_vacant():
        return report | {"state": "uncommitted", "done": [], "pending": [], "skipped": {}}
    runs = _runs(work.output, earlier_runs, is_lock_dead=not writer or writer.is_alive is False)
    state = load_state(work.output, read_manifest(work.output), is_thorough=True)
    manifest, granules = state.manifest, list(state.catalog.records.values())
    damaged = (start for start, window in manifest.windows.items() if not window.inputs)
    pending = {*manifest.pending, *damaged}
    problems = {name: each.problem for name, each in manifest.missing.items() if each.problem}
    lost = {name: why for name, why in problems.items() if name not in manifest.skipped}
    arrivals, complete = _arrivals(work.output, state), last_complete(runs)
    limit = manifest.forgotten_before
    return report | {
        "state": "incomplete" if lost or pending or manifest.skipped else _state(arrivals),
        "updated": manifest.updated,
        "versions": manifest.versions,
        "granules": len(granules),
        "done": [_done(manifest.windows[k]) for k in sorted(manifest.windows.keys() - pending)],
        "pending": [start_text(start) for start in sorted(pending)],
        "skipped": manifest.skipped,
        "lost": lost,
        "partial": [start_text(start) for start in sorted(manifest.partial_windows())],
        "forgotten_before": None if limit is None else start_text(limit),
        "old_values": old_values_text(granules),
        "input": arrivals,
        "draft": _draft(work, manifest),
        "states": [_earlier(each) for each in reversed(manifest.history)],
        "runs": [cast(Run, run._asdict()) for run in runs],
        "last_complete": complete.ended if complete else None,
    }


def _runs(output: Location, before: list[RunRecord], is_lock_dead: bool) -> list[RunRecord]:
    """Return the runs. The last was killed if it was running `before` its lock was found dead."""
    runs = read_runs(output)
    if is_lock_dead and runs and runs == before and runs[-1].outcome == "running":
        runs[-1] = runs[-1]._replace(outcome="killed")
    return runs


def _earlier(state: EarlierState) -> Earlier:
    return {
        "updated": state.updated,
        "windows": state.windows,
        "observations": state.observations,
        "bytes": state.size,
        "kept_until": start_text(int(state.replaced + STATE_SECONDS) * SECOND) + "Z",
        "undone": state.is_undone,
    }


def _state(arrivals: Arrivals) -> str:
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
    draft = work.read_draft(manifest)
    if draft is None:
        return None
    return {
        "path": str(work.draft),
        "updated": draft.updated,
        "done": [start_text(start) for start in draft.windows if start not in draft.pending],
        "pending": [start_text(start) for start in draft.pending],
        "changes": list(differences(manifest.identity, draft.identity)),
    }


def _arrivals(output: Location, state: State) -> Arrivals:
    """Sum up the plan of the next run."""
    request = Request(forget_before=state.manifest.forgotten_before)
    try:
        job = load_reading_job(state.manifest.job)
        listing, result, _ = take_inventory(job, take_stock(job), output, state, None, request)
        plan = plan_run(job, listing, result, request)
    except DamagedError:
        raise
    except CoExDBSCANError as error:
        return {"error": str(error)}
    changed = [name for name, unread in plan.unread.items() if unread.why != RESAMPLED]
    arrivals: Arrivals = {
        "new_or_replaced": [name for name in changed if name not in state.manifest.skipped],
        "vanished": [*plan.vanished, *plan.never_stored],
    }
    if listing.gridded.series:
        unread = (state.catalog.records[name] for name in plan.unread.keys() - changed)
        starts = {start for record in unread for start in listing.gridded.outdated(record)}
        starts.update(k for k, why in plan.outdated.items() if why.endswith(RESAMPLED))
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
        return f"{run['outcome']}, started {run['started']} on {run['host']}"
    ending = f"{run['outcome']} (exit code {run['exit_code']}), ended {run['ended']}"
    return f"{ending} on {run['host']}" + (f": {run['error']}" if run["error"] else "")


def status_text(report: Status) -> str:
    lines = [f"{report['result']}: {report['state']}"]
    if report["writer"]:
        lives = {True: "running", False: "killed", None: "running, or killed"}
        lines.append(f"writer    {report['writer']} ({lives[report['writer_is_alive']]})")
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
    if report["forgotten_before"]:
        lines.append(f"forgotten all windows before {report['forgotten_before']}")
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
    return "\n".join([*lines, *_states_text(report["states"])])


def _states_text(states: list[Earlier]) -> list[str]:
    lines = [
        f"{'redo' if state['undone'] else 'rollback':10}to {state['updated']}: "
        f"{counted(state['windows'], 'window')}, {counted(state['observations'], 'observation')}; "
        f"{state['bytes'] / 1e6:,.1f} MB, until {state['kept_until'][:10]} at most"
        for state in states
    ]
    more = len(lines) - _MOST_STATES_SHOWN
    return lines[:_MOST_STATES_SHOWN] + [f"{'':10}... and {more:,} more: see --json"] * (more > 0)


def _span(starts: list[str]) -> str:
    ends = f" ({starts[0]} to {starts[-1]})" if len(starts) > 1 else ""
    return counted(len(starts), "window") + ends
