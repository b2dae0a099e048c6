"""A small tiled job, a view of a bucket's keys, and drivers that stop at a chosen request."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from coexdbscan import run
from coexdbscan.errors import LockedError
from coexdbscan.execution.placement import Placement
from coexdbscan.storage.bucket import InBucket
from tests.archives import write_granule
from tests.bucket.servers import BUCKET, s3_client
from tests.pipeline.rolling import use_threads

LEASE = "600ms"  # of other processes, whose leases the tests wait out
LOCKED = 75


def small_job(folder, days=2):
    rng = np.random.default_rng(0)
    for number in range(2 * days):
        lon, lat, a, time = rng.normal(size=(4, 120))
        time = (number // 2 + time % 1) * 86400
        write_granule(folder / f"{number}.nc", 20 * lon, 6 * lat, a=a, time=time)
    return {
        "input": {"granules": f"{folder}/*.nc", "variables": {"a": "a"}},
        "window": "1d",
        "clustering": {"eps": "300 km", "min_samples": 3},
        "tiles": {"max_points": 150},
    }


class Prefix:
    def __init__(self, endpoint, key):
        self.client, self.key, self.url = s3_client(endpoint), key, f"s3://{BUCKET}/{key}"

    def run(self, job, **options):
        return run({**job, "output": self.url}, progress=False, **options)

    def objects(self):
        """The ETag of each, by its path below the prefix."""
        pages = self.client.get_paginator("list_objects_v2")
        return {
            each["Key"].removeprefix(f"{self.key}/"): each["ETag"]
            for page in pages.paginate(Bucket=BUCKET, Prefix=f"{self.key}/")
            for each in page.get("Contents", [])
        }

    def get(self, path):
        return self.client.get_object(Bucket=BUCKET, Key=f"{self.key}/{path}")["Body"].read()

    def put(self, path, data):
        self.client.put_object(Bucket=BUCKET, Key=f"{self.key}/{path}", Body=data)

    def delete(self, path):
        self.client.delete_object(Bucket=BUCKET, Key=f"{self.key}/{path}")

    def manifest(self):
        return json.loads(self.get("zarr.json"))["attributes"]["coexdbscan"]

    def leftovers(self):
        manifest = self.manifest()
        wanted = {"zarr.json", "runs", "coexdbscan-lease", "coexdbscan-draft"}
        wanted.update(manifest["catalog"], manifest["spans"], manifest["retired"])
        wanted.update(each["group"] for each in [*manifest["windows"], *manifest["history"]])
        return [path for path in self.objects() if path.partition("/")[0] not in wanted]


@contextmanager
def driver(job, output, sent, moment, **options):
    """Yield a run's process, once it has sent itself a signal.

    `moment` is (method of a bucket, pattern of the key, how many such calls go through before).
    """
    order = json.dumps([{**job, "output": output}, options, sent, *moment])
    command = [sys.executable, "-m", __name__, order]
    environment = {**os.environ, "DASK_COEXDBSCAN__LEASE": LEASE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], env=environment) as process:
        try:
            ending = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
            assert ending.si_status == sent, "the run never came to that moment"
            yield process
        finally:
            process.kill()


def as_if_remote(patch, threads=1):
    """Run tasks in threads, with scratch in the bucket as other machines would need it."""
    use_threads(patch, threads)
    patch.setattr(Placement, "is_local", False)


def _drive(job, options, sent, name, pattern, earlier):
    method, calls = getattr(InBucket, name), iter(range(10**9))

    def signalling(location, *arguments, **keywords):
        if re.search(pattern, location.key) and next(calls) == earlier:
            signal.raise_signal(sent)
        return method(location, *arguments, **keywords)

    setattr(InBucket, name, signalling)
    as_if_remote(pytest.MonkeyPatch())
    try:
        run(job, progress=False, **options)
    except LockedError:
        sys.exit(LOCKED)


if __name__ == "__main__":
    _drive(*json.loads(sys.argv[1]))
