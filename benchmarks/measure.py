"""Timing, memory and reporting, for all benchmarks."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil


@dataclass(frozen=True)
class Options:
    folder: Path  # for generated archives, which later runs reuse
    seed: int = 0
    smoke: bool = False  # tiny inputs, only to show that the benchmark works
    against: Path | None = None  # the `src` of another version, for `first`
    quick: bool = False  # inputs that take seconds, and still give telling figures

    def size(self, full, smoke, quick=None):
        if self.smoke:
            return smoke
        return quick if self.quick and quick is not None else full


def data_folder():
    """The public reference data, or None."""
    return Path(os.environ["COEXDBSCAN_DATA"]) if "COEXDBSCAN_DATA" in os.environ else None


def best_seconds(*calls, repeats=5):
    """The best wall time of each call. They take turns, so that a busy spell slows them alike."""
    times = np.empty((repeats, len(calls)))
    for repeat, index in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[index]()
        times[repeat, index] = time.perf_counter() - start
    return times.min(axis=0)


def print_table(header, rows):
    """Print Markdown, a row at a time."""
    print("|", " | ".join(header), "|\n|" + " --- |" * len(header))
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()


@dataclass
class Usage:
    """Memory is the peak resident size in MB, sampled 20 times a second."""

    seconds: float = 0.0
    driver: float = 0.0
    driver_seconds: float = 0.0  # of CPU time
    worker: float = 0.0  # the largest of the driver's descendants
    total: float = 0.0
    processes: int = 0  # how many descendants there ever were; a restart adds one
    output: str = ""


def watch(*command, cwd=None, env=None):
    """Run a command that must succeed."""
    usage, seen, children = Usage(), set(), []
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), cwd=cwd, env=env, stdout=log, stderr=log)
        for sample in range(10**9):
            try:
                process.wait(0.05)
                break
            except psutil.TimeoutExpired:
                pass
            try:
                children = children if sample % 5 else process.children(recursive=True)
                sizes = [each.memory_info().rss / 1e6 for each in (process, *children)]
                usage.driver_seconds = sum(process.cpu_times()[:2])
            except psutil.Error:
                continue
            seen.update(child.pid for child in children)
            usage.driver, usage.total = max(usage.driver, sizes[0]), max(usage.total, sum(sizes))
            usage.worker = max([usage.worker, *sizes[1:]])
        usage.seconds, usage.processes = time.perf_counter() - start, len(seen)
        log.seek(0)
        usage.output = log.read()
    if process.returncode:
        print(usage.output)
        raise subprocess.CalledProcessError(process.returncode, command)
    return usage
