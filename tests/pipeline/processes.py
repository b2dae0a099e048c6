"""Watching real processes, for the tests of workers, SLURM and faults."""

import time
from contextlib import suppress

import psutil


def until(condition, seconds=60):
    """Wait for a condition to give a true value, and return it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def listening(processes):
    """The (host, port) of every listening socket of these processes."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            found |= {tuple(s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN}
    return found
