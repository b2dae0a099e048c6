"""The state of a result, for operators."""

from pathlib import Path
from typing import Any

from coexdbscan.errors import CoExDBSCANError
from coexdbscan.granules.listing import list_granules
from coexdbscan.job.loading import load_reading_job
from coexdbscan.pipeline.ledger import Ledger
from coexdbscan.store.commits import differences
from coexdbscan.store.integrity import lacks_files
from coexdbscan.store.lock import holder
from coexdbscan.store.manifest import Manifest
from coexdbscan.store.result import StoredResult
from coexdbscan.store.work import DRAFT, is_vacant, read_draft, work_folder
from coexdbscan.text import counted, start_text


def status(path: Path) -> dict[str, Any]:
    """JSON data on what is done, pending and skipped. It lists the input, and opens no granule."""
    path = path.resolve()
    report: dict[str, Any] = {"result": str(path), "writer": holder(path) or None}
    if is_vacant(path) and work_folder(path).exists():
        return report | {"state": "uncommitted", "done": [], "pending": [], "skipped": {}}
    result = StoredResult(path)
    manifest = result.manifest
    counts = "revision", "written", "observations", "clusters", "noise", "tiles", "group"
    arrivals = _arrivals(result, manifest)
    lost = [each.start for each in result.records if lacks_files(path, each)]
    manifest.pending = sorted({*manifest.pending, *lost})
    incomplete = manifest.pending or manifest.skipped
    behind = arrivals.get("new_or_replaced")
    return report | {
        "state": "incomplete" if incomplete else "behind" if behind else "complete",
        "updated": manifest.updated,
        "versions": manifest.versions,
        "granules": len(result.catalog),
        "done": [
            {"window": start_text(record.start)} | {name: getattr(record, name) for name in counts}
            for record in result.records
            if record.start not in manifest.pending
        ],
        "pending": [start_text(start) for start in manifest.pending],
        "skipped": manifest.skipped,
        "input": arrivals,
        "draft": _draft(path, manifest),
    }


def _draft(path: Path, manifest: Manifest) -> dict[str, Any] | None:
    """How far an unfinished overwrite has come."""
    folder = work_folder(path) / DRAFT
    draft = read_draft(folder)
    if draft is None or draft.shares_groups(manifest):
        return None
    return {
        "path": str(folder),
        "updated": draft.updated,
        "done": [start_text(start) for start in draft.windows if start not in draft.pending],
        "pending": [start_text(start) for start in draft.pending],
        "changes": list(differences(manifest.identity, draft.identity)),
    }


def _arrivals(result: StoredResult, manifest: Manifest) -> dict[str, Any]:
    try:
        granules = list_granules(load_reading_job(manifest.job))
    except CoExDBSCANError as error:
        return {"error": str(error)}
    ledger = Ledger(granules, result.catalog, manifest.windows, prune=False, root=result.path)
    changed = [each.name for each in ledger.changed() if each.name not in manifest.skipped]
    return {"new_or_replaced": changed, "vanished": ledger.vanished()}


def status_text(report: dict[str, Any]) -> str:
    lines = [f"{report['result']}: {report['state']}"]
    if report["writer"]:
        lines.append(f"writer    {report['writer']} (running, or killed)")
    if report["state"] == "uncommitted":
        return "\n".join(
            [*lines, "No window is committed yet. If no run is at work, run the job again."]
        )
    done = report["done"]
    totals = (
        counted(sum(w[f"{noun}s"] for w in done), noun) for noun in ("observation", "cluster")
    )
    lines += [
        f"updated   {report['updated']} by coexdbscan {report['versions']['coexdbscan']}",
        f"done      {_span([w['window'] for w in done])}: {', '.join(totals)}",
        f"pending   {_span(report['pending'])}",
        f"granules  {report['granules']:,} read, {len(report['skipped']):,} skipped",
        *(f"skipped   {why}" for why in report["skipped"].values()),
    ]
    for change, names in report["input"].items():
        if change == "error":
            lines.append(f"input     cannot be listed: {names}")
        elif names:
            granules = counted(len(names), "granule")
            lines.append(f"input     {granules} {change.replace('_', ' ')}, such as {names[0]}")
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
