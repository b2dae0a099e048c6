"""Results and scratch in a bucket: SeaweedFS on this machine, behind a proxy that adds 30 ms."""

import json
import os
import re
import shutil
import time
from contextlib import contextmanager
from unittest import mock

import numpy as np

from benchmarks.measure import print_table, watch
from benchmarks.pipeline import COMMAND, archive, fresh_run, variant
from benchmarks.streaming import write_small_granule
from coexdbscan import open_result, run
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.locate import locate
from coexdbscan.store.work import WorkPlace
from tests.bucket.servers import BUCKET, environment, moto, proxy, seaweed

DELAY = 0.03


@contextmanager
def _server(options):
    folder = options.folder / "server"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with (seaweed if "COEXDBSCAN_WEED" in os.environ else moto)(folder) as endpoint:
        with _reaching(endpoint), WorkPlace(locate(f"s3://{BUCKET}/warm.zarr"), None).writing():
            pass  # a new SeaweedFS keeps its first conditional write waiting for 15 s
        yield endpoint
    shutil.rmtree(folder)


def _reaching(endpoint):
    return mock.patch.dict(os.environ, environment(endpoint))


def _requests(counts):
    kinds = ", ".join(f"{count:,} {method}" for method, count in counts.most_common())
    return f"{counts.total():,} ({kinds})"


def bucket_run(options):
    """30M observations in one window, with `MSEChange`. Target: twice the time on disk."""
    source = archive(options, *options.size((300, 100_000), (4, 2000)))
    job = variant(source, "gated", tiles={"max_points": options.size(2_000_000, 3000)})
    on_disk, document = fresh_run(job), json.loads(job.read_text())
    expected = open_result(load_job(job).output).clusters()
    rows = [("On disk", on_disk.seconds, "")]
    cases = {
        "The result in the bucket": [],
        "Scratch in the bucket too": ["--scratch", f"s3://{BUCKET}/scratch"],
    }
    with _server(options) as endpoint:
        for number, (name, flags) in enumerate(cases.items()):
            output = f"s3://{BUCKET}/{number}.zarr"
            job.write_text(json.dumps(document | {"output": output}))
            with proxy(endpoint, DELAY) as slow, _reaching(slow.endpoint):
                usage = watch(*COMMAND, "run", job, "--workers", 2, *flags)
                rows.append((name, usage.seconds, _requests(slow.counts())))
                assert open_result(output).clusters().equals(expected)
    print_table(
        ["", "Seconds", "÷ disk", "Requests"],
        ((name, f"{s:.1f}", f"{s / on_disk.seconds:.2f}", asked) for name, s, asked in rows),
    )


def _upload(folder, url):
    """Without the chunks of a result's observations, which nothing here reads."""
    source, target = OnDisk(folder), locate(url)
    paths = (path for path in source.file_paths() if not re.match(r"\d+T[^/]*/\w+/c\.", path))
    target.map(lambda path: (target / path).put((source / path).get()), paths)


def bucket_reading(options):
    """Target: a no-op run in 30 requests, and the year's result with its clusters in 3 s."""
    year = variant(
        archive(options, *options.size((10_220, 24_500), (28, 500)), per_window=14), "year"
    )
    result, granules = run(year, workers=2, progress=False), options.folder / "daily"
    rng, count = np.random.default_rng(options.seed), options.size(10_000, 30)
    for number in range(count):
        day = number // 28
        write_small_granule(granules / f"{day // 30:02}/{day % 30:02}/{number}.nc", day, rng)
    job = {
        "input": {"granules": f"s3://{BUCKET}/in/**/*.nc", "variables": ["value"]},
        "window": "1d",
        "clustering": {"eps": "10 km", "min_samples": 3},
        "output": f"s3://{BUCKET}/daily.zarr",
    }
    calls = {
        f"A run with nothing new, over {count:,} granules": lambda: run(job, progress=False),
        "The year's `open_result(...).clusters()`": lambda: open_result(
            f"s3://{BUCKET}/year.zarr"
        ).clusters(),
    }

    def rows(endpoint):
        for name, call in calls.items():
            with proxy(endpoint, DELAY) as slow, _reaching(slow.endpoint):
                start = time.perf_counter()
                call()
                yield name, f"{time.perf_counter() - start:.2f}", _requests(slow.counts())

    with _server(options) as endpoint:
        with _reaching(endpoint):
            _upload(result.path, f"s3://{BUCKET}/year.zarr")
            _upload(granules, f"s3://{BUCKET}/in")
            (granules / "job.yaml").write_text(json.dumps(job))
            watch(*COMMAND, "run", granules / "job.yaml", "--workers", 2)
        print_table(["Imports aside", "Seconds", "Requests"], rows(endpoint))
    shutil.rmtree(granules)
