"""`Threads`, and `Workers` on top of it."""

import threading
from concurrent.futures import Future
from functools import partial

import pytest

from coexdbscan.execution.executor import Task, Threads
from coexdbscan.execution.progress import Progress
from coexdbscan.execution.stages import Work, Workers, each, once, run_here, start, turn, wait_for


class Recording(Threads):
    def __init__(self, slots):
        super().__init__(slots)
        self.submitted = []

    def submit(self, task):
        self.submitted.append(task)
        super().submit(task)


@pytest.fixture
def workers():
    with Recording(1) as threads:
        yield Workers(threads, Progress())


def echo(values):
    return [partial(lambda value: value, value) for value in values]


def sum_of_squares(count):
    squares = yield from each("square", [partial(pow, n, 2) for n in range(count)])
    return (yield from once("sum", partial(sum, squares)))


def test_threads_take_the_highest_priority_and_then_the_earliest():
    with Threads(1) as threads:
        for name, priority in zip("dbeac", [0, 5, 0, 9, 5], strict=True):
            threads.submit(Task(name.upper, "shout", name, priority))
        assert threads.pending == 5
        finished = [threads.next() for _ in range(5)]
        assert [(task.subject, result) for task, result in finished] == [
            (name, name.upper()) for name in "abcde"
        ]
        with pytest.raises(LookupError):
            threads.next()


def test_threads_run_side_by_side():
    barrier = threading.Barrier(3, timeout=30)
    with Threads(3) as threads:
        for _ in range(3):
            threads.submit(Task(barrier.wait, "meet", "a barrier"))
        assert {threads.next()[1] for _ in range(3)} == {0, 1, 2}


def test_threads_go_on_after_an_error_and_drop_what_waits_at_the_end():
    ran = []
    with Threads(1) as threads:
        threads.submit(Task(lambda: 1 / 0, "merge", "May"))
        for number in range(9):
            threads.submit(Task(partial(ran.append, number), "write", number))
        with pytest.raises(ZeroDivisionError, match="In the merge task of May"):
            threads.next()
        assert (threads.next()[0].subject, threads.pending) == (0, 8)
    assert ran in ([0], [0, 1])


def test_work_gives_the_same_on_workers_as_in_this_thread(workers):
    outcomes = workers.run(Work("sums", sum_of_squares(count)) for count in range(5))
    assert list(outcomes) == [run_here(sum_of_squares(n)) for n in range(5)] == [0, 0, 1, 5, 14]
    assert workers.progress.done == workers.progress.expected == {"square": 10, "sum": 5}


def test_small_calls_share_a_task_and_results_keep_their_order(workers):
    loads = [150_000, 60_000, 900_000, 1, 1]
    assert workers.run_one("letters", each("echo", echo("abcde"), loads)) == list("abcde")
    assert [task.call() for task in workers.executor.submitted] == [["c"], ["a", "b"], ["d", "e"]]


def test_a_later_stage_of_earlier_work_overtakes_later_work(workers):
    ran = []

    def early():
        yield from once("first", int)
        yield from once("second", partial(ran.append, "early"))

    late = each("first", [partial(ran.append, "late")] * 9)
    list(workers.run([Work("early", early()), Work("late", late)]))
    assert ran == ["late", "early"] + ["late"] * 8  # One was already with the threads.


def test_work_is_taken_only_when_there_is_room(workers):
    work = (Work("a number", once("echo", call)) for call in echo(range(100)))
    for count, outcome in enumerate(workers.run(work)):
        assert outcome == count
        assert len(workers.executor.submitted) == min(100, count + 3)  # outcomes come first
    assert count == 99


def test_an_error_ends_the_intake_and_the_rest_can_be_drained(workers):
    work = (Work("May", once("merge", lambda: 1 / 0)) for _ in range(100))
    with pytest.raises(ZeroDivisionError, match="In the merge task of May"):
        list(workers.run(work))
    assert (len(workers.executor.submitted), workers.executor.pending) == (3, 2)
    with pytest.raises(ZeroDivisionError):
        workers.drain(KeyError)
    workers.drain(ZeroDivisionError)
    assert not workers.executor.pending


def test_work_waits_for_its_neighbour_and_for_work_that_it_starts(workers):
    totals = [Future() for _ in range(6)]

    def running_total(number):
        own = yield from start(Work("a square", sum_of_squares(number)))
        yield from wait_for([own, *totals[number + 1 : number + 2]])
        later = totals[number + 1].result() if number < 5 else 0
        totals[number].set_result(own.result() + later)

    list(workers.run(Work("a total", running_total(number)) for number in range(6)))
    assert [total.result() for total in totals] == [50, 50, 50, 49, 44, 30]


def test_work_that_all_waits_is_unblocked_by_the_caller(workers):
    gate = Future()
    assert list(workers.run([Work("a", wait_for([gate]))], lambda: gate.set_result(1))) == [None]


def test_turns_keep_few_tasks_in_flight(workers):
    def many():
        for _ in range(20):
            yield from turn()
            assert workers.executor.pending < 3
            yield from start(Work("a number", once("echo", int)))

    workers.run_one("many", many())
    assert len(workers.executor.submitted) == 20


def test_works_that_share_a_task_fail_apart(workers):
    def inverse(number):
        try:
            return (yield from once("divide", lambda: 12 // number, shares=4))
        except ZeroDivisionError:
            return None

    work = (Work("a number", inverse(number), (ZeroDivisionError,)) for number in range(6))
    assert list(workers.run(work)) == [None, 12, 6, 4, 3, 2]
    assert [task.subject for task in workers.executor.submitted] == [
        "a number and 3 more",
        "a number and 1 more",
    ]
