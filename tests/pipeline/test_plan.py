"""The planner, on made-up listings and records: no file is opened, and no worker starts."""

import copy

import pytest

from coexdbscan.errors import JobError
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.spans import Span
from coexdbscan.pipeline.catalog.contents import inputs
from coexdbscan.pipeline.catalog.ledger import Listing
from coexdbscan.pipeline.catalog.stored_rows import StoredRows
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.plan import Action, plan_run
from coexdbscan.pipeline.request import ALWAYS, Request
from coexdbscan.store.catalog import Catalog
from coexdbscan.store.commit import State
from coexdbscan.store.format import GranuleRecord, Lost, Manifest, SpanRecord, WindowRecord
from coexdbscan.store.holdings import Holding

DAY = 86400 * 10**9
ROWS = 10  # of each granule in each of its windows
JOB = load_job(
    {
        "input": {"granules": "/nowhere/*.nc", "variables": ["v"], "versions": r"_v\d"},
        "window": "1d",
        "clustering": {"eps": "1 km", "min_samples": 1},
        "output": "/nowhere/out.zarr",
    }
)


class Scene:
    """An up-to-date result of some granules, each given with its days, and the same as input."""

    def __init__(self, **days):
        self.catalog, self.manifest = Catalog(), Manifest({}, {"window": "1d"}, [], {})
        self.granules, self.spans, self.holdings = {}, {}, {}
        for name, own in days.items():
            starts, digests = [day * DAY for day in own], [f"3:{name}{day}" for day in own]
            self.catalog.put(GranuleRecord(name, "1", starts, digests, ROWS * len(own), {}, {}))
            self.granules[name] = Granule(name, "1", 1, name)
        for start in self.catalog.starts():
            members, group = self.catalog.members(start), f"group{start // DAY}"
            counts = ROWS * len(members), 0, 0, 1, 0, 0
            record = WindowRecord(start, group, 1, inputs(members, start), "", "", *counts)
            self.manifest.windows[start] = record
            self.holdings[group] = {
                each.key: Holding(number, each.digest_in(start), "1", "", ROWS)
                for number, each in enumerate(members)
            }

    def arrive(self, name, *days):
        granule = self.granules[name] = Granule(name, "2", 1, name)
        if days:
            self.spans[name] = SpanRecord(name, granule.version, days[0] * DAY, days[-1] * DAY)
        return self

    def purge(self, *names):
        for name in names:
            del self.granules[name]
        return self

    def plan(self, now=100 * DAY, **options):
        request = Request.of(**options).for_result(JOB, self.manifest, now)
        listing = Listing(dict(sorted(self.granules.items())), spans=self.spans)
        result = StoredRows(None, State(self.manifest, self.catalog), known=self.holdings)
        before = copy.deepcopy((self.manifest, dict(self.catalog.records)))
        plan = plan_run(JOB, listing, result, request)
        assert (self.manifest, self.catalog.records) == before
        return plan


@pytest.fixture
def scene():
    return Scene(a=[0], b=[0, 1], c=[1], d=[2])


def steps(plan):
    """By day: the action, its reason, and the granules to be read again and to be restored."""
    return {
        start // DAY: (
            action,
            why,
            supply.read,
            [each.name for records in supply.restore.values() for each in records],
        )
        for start, (action, why, supply) in plan.windows.items()
    }


def names(granules):
    return [granule.name for granule in granules]


def test_nothing_is_planned_when_nothing_is_new_or_granules_are_purged(scene):
    plan = scene.purge("a").plan()
    assert (plan.unread, plan.windows, plan.needs_workers) == ({}, {}, False)
    assert plan.vanished == ["a"]


def test_a_late_granule_needs_the_others_of_its_window_from_files_or_the_result(scene):
    plan = scene.purge("a").arrive("late", 0).plan()
    assert steps(plan) == {0: (Action.COMPUTE, "late is new", ["b"], ["a"])}


def test_a_replaced_granule_touches_its_old_windows_too(scene):
    plan = scene.arrive("d", 3).plan()
    assert plan.unread["d"].span == Span(2 * DAY, 3 * DAY)
    assert {why for _, why, _, _ in steps(plan).values()} == {"d has been replaced or touched"}


def test_a_window_reads_by_itself_the_new_granules_that_no_other_needs(scene):
    plan = scene.arrive("e", 3).arrive("f", 3, 4).arrive("g", 2).arrive("untimed").plan()
    reads = {start: (names(each.shared), names(each.own)) for start, each in plan.reads.items()}
    assert reads == {ALWAYS.first: (["untimed"], []), 2 * DAY: (["g"], []), 3 * DAY: (["f"], ["e"])}
    assert (plan.reads[3 * DAY].last, names(plan.untimed())) == (4 * DAY, ["untimed"])


def test_only_chosen_windows_are_planned_and_the_others_stay_pending(scene):
    plan = scene.arrive("e", 3).arrive("f", 4).plan(until="1970-01-05")
    assert (list(steps(plan)), list(plan.reads)) == ([3], [3 * DAY])
    assert plan.changes.pending == [3 * DAY, 4 * DAY]


def test_a_window_that_lost_a_file_is_read_again(scene):
    scene.manifest.windows[DAY] = scene.manifest.windows[DAY]._replace(inputs="")
    assert steps(scene.plan()) == {1: (Action.COMPUTE, "it has lost a file", ["b", "c"], [])}


def test_forgetting_recomputes_or_removes_the_windows_of_what_has_left(scene):
    plan = scene.purge("a", "d").plan(forget=["[abd]"])
    assert plan.forgotten == ["a", "d"]
    assert steps(plan) == {
        0: (Action.COMPUTE, "a is forgotten", ["b"], []),
        2: (Action.REMOVE, "its granules have changed", [], []),
    }
    assert plan.changes.missing.keys() == {"a", "d"}


def test_duplicates_that_were_never_stored_hold_a_window_or_refuse_a_request(scene):
    lost = [Lost(window=0, to="a", count=3)]
    scene.catalog.put(scene.catalog.records["b"]._replace(lost=lost))
    with pytest.raises(JobError, match=r"Nothing was changed.*needs b.*duplicates"):
        scene.purge("a", "b").plan(forget="a")
    scene.catalog.put(scene.catalog.records["a"]._replace(fingerprint="2", digests=["3:other"]))
    scene.granules["a"] = Granule("a", "2", 1, "a")
    [(action, why, _, _)] = steps(scene.plan()).values()
    assert (action, "it needs b, which has left the input" in why) == (Action.HOLD, True)


def test_a_newer_version_replaces_the_older_only_once_it_is_read(scene):
    plan = scene.arrive("d_v2", 3).purge("d").plan()
    assert (plan.changes.replaces, plan.changes.records) == ({"d_v2": ["d"]}, {})
    assert (list(steps(plan)), plan.vanished) == ([2, 3], [])


def test_a_granule_that_left_before_any_window_had_it_is_a_hole(scene):
    scene.catalog.put(GranuleRecord("e", "1", [3 * DAY], ["3:e"], ROWS, {}, {}))
    plan = scene.plan()
    assert plan.never_stored == ["e"]
    assert "before any window had it" in plan.changes.missing["e"].problem


@pytest.mark.parametrize(
    ("limit", "now", "days"),
    [
        ("1970-01-02", 100, [0]),
        ("1970-01-02T23:00", 100, [0]),  # the window that holds the date stays
        ("1d", 100, [0]),  # from the start of the newest window
        ("12h", 100, [0]),
        ("1d", 1, []),  # from now, which is earlier
        ("3d", 100, []),
    ],
)
def test_old_windows_go_whole(scene, limit, now, days):
    plan = scene.plan(now * DAY, forget_before=limit)
    assert (plan.too_old, plan.windows) == ([day * DAY for day in days], {})


def test_old_granules_keep_a_record_only_while_they_are_in_the_input(scene):
    scene.arrive("old", 0).arrive("both", 0, 3)
    plan = scene.purge("c").plan(forget_before="1970-01-03")
    records = plan.changes.records
    assert (records["c"], records["b"].windows, records["b"].kept) == (None, [], 0)
    assert list(steps(plan)) == [2, 3]
    straddler = scene.plan(forget_before="1970-01-02").changes.records["b"]
    assert (straddler.windows, straddler.kept) == ([DAY], ROWS)


def test_forgetting_every_window_is_refused(scene):
    with pytest.raises(JobError, match="would drop every window"):
        scene.arrive("e", 9).plan(forget_before="1970-01-05")


def test_a_stray_window_in_the_future_does_not_age_the_others():
    scene = Scene(a=[0], b=[1], c=[95], stray=[9000])
    assert scene.plan(forget_before="10d").too_old == [0, DAY]
    with pytest.raises(JobError, match="would drop every window up to the one of 1970-04-06"):
        scene.plan(now=900 * DAY, forget_before="10d")
