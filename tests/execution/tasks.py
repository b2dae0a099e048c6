"""Plain calls as tasks, known by a tag."""

from functools import partial

from coexdbscan.execution.executor import Task


def submit(pool, function, *args, tag=""):
    pool.submit(Task(partial(function, *args), function.__name__, tag))


def finish(pool):
    task, result = pool.next()
    return task.subject, result
