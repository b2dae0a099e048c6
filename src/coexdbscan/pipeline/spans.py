"""Opening unread granules for their times alone, so that a plan knows their windows."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from coexdbscan.execution.stages import Workers
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.spans import probe
from coexdbscan.job.model import Job
from coexdbscan.pipeline.listing import Inventory
from coexdbscan.pipeline.plan import RunPlan, plan_run
from coexdbscan.pipeline.request import ALWAYS, Request
from coexdbscan.pipeline.surviving import each_surviving
from coexdbscan.store.format import SpanRecord

FEW_GRANULES = 64  # and ...
FEW_BYTES = 2**30  # ... so little that they may as well be read at once
_POLLED = 15


class Probed(NamedTuple):
    spans: dict[str, SpanRecord]
    units: Counter[tuple[str, str]]  # how many granules have each variable in each of its units


def _probe_all(job: Job, granules: Sequence[Granule], workers: Callable[[], Workers]) -> Probed:
    """A granule that fails gets no span. Reading it will say why."""
    probed = Probed({}, Counter())
    probes = each_surviving(workers(), "scan", partial(probe, job), granules) if granules else []
    for granule, found in zip(granules, probes, strict=True):
        probed.units.update(found.units.items() if found else ())
        if found and found.span:
            probed.spans[granule.name] = SpanRecord(granule.name, granule.version, *found.span)
    return probed


def plan_with_times(
    job: Job,
    inventory: Inventory,
    request: Request,
    workers: Callable[[], Workers],
    must_know: bool = False,
) -> tuple[RunPlan, Probed]:
    """Plan a run, and plan it again if it pays to learn the times of new granules."""
    listing = inventory.listing
    plan = plan_run(job, listing, inventory.result, request)
    if must_know or request.chosen != ALWAYS or request.scratch_limit:
        probed = _probe_all(job, plan.untimed(), workers)
    else:
        probed = _probe_if_worthwhile(job, plan, workers)
    if probed.spans:
        listing = listing._replace(spans={**listing.spans, **probed.spans})
        plan = plan_run(job, listing, inventory.result, request)
    return plan, probed


def _probe_if_worthwhile(job: Job, plan: RunPlan, workers: Callable[[], Workers]) -> Probed:
    """It does not pay to open few granules twice, nor those that nearly all share a window."""
    size = sum(each.granule.size for each in plan.unread.values())
    if len(plan.unread) <= FEW_GRANULES and size <= FEW_BYTES:
        return Probed({}, Counter())
    untimed = plan.untimed()
    sample = _spread(untimed)
    first = _probe_all(job, sample, workers)
    windows = {start for span in first.spans.values() for start in (span.first, span.last)}
    if len(windows) == 1 and len(first.spans) == len(sample):
        return Probed({}, first.units)
    rest = _probe_all(job, [each for each in untimed if each.name not in first.spans], workers)
    return Probed(first.spans | rest.spans, first.units + rest.units)


def poll_units(job: Job, plan: RunPlan, workers: Workers) -> Counter[tuple[str, str]]:
    """Count the units of a few granules, if their names would let the first set them for all."""
    granules = [each for reads in plan.reads.values() for each in (*reads.shared, *reads.own)]
    polled = _spread(granules) if len(granules) > 2 and not plan.untimed() else []
    return _probe_all(job, polled, lambda: workers).units


def _spread(granules: Sequence[Granule]) -> Sequence[Granule]:
    return granules[:: max(1, -(-len(granules) // _POLLED))]
