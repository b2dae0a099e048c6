"""Helpers for tests of many runs: threads in place of workers, kills, and results of format 1."""

import json
import shutil
import threading
from contextlib import contextmanager
from functools import partial

import pytest

from coexdbscan.execution.executor import Threads
from coexdbscan.pipeline import commit, run, session
from coexdbscan.pipeline.listing import load_state
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.commit import Store
from coexdbscan.store.digest import digest
from coexdbscan.store.groups import write_group
from coexdbscan.store.locks.file import FileLock
from coexdbscan.store.work import WorkPlace


def use_threads(patch, threads=1):
    """Run tasks in this process, and commit each window at once."""
    patch.setattr(run, "open_session", partial(session.open_session, threads=threads))
    patch.setattr(commit, "_SECONDS_BETWEEN_COMMITS", 0)


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step):
    """The driver dies at one of its steps, and takes no other while the stack unwinds."""
    taken = 0

    def mortal(method):
        def call(*arguments, **options):
            nonlocal taken
            if threading.current_thread() is threading.main_thread():
                taken += 1
                if taken > step:
                    raise Killed
            return method(*arguments, **options)

        return call

    steps = {
        Threads: ["next"],
        Store: ["add_window", "commit", "finish"],
        OnDisk: ["move_to", "replace_if_unchanged", "remove"],
        WorkPlace: ["clear_up"],
        FileLock: ["remove_draft"],
    }
    with pytest.MonkeyPatch.context() as patch:
        for owner, names in steps.items():
            for name in names:
                patch.setattr(owner, name, mortal(getattr(owner, name)))
        yield


@contextmanager
def open_store(job, output):
    """A store on a result, and its catalogue, for tests that commit by hand."""
    work = WorkPlace(OnDisk(output))
    with work.writing():
        old = work.existing_manifest()
        state = load_state(work.output, old)
        yield Store(job, work, old, state), state


def files_in(*folders):
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in paths}


def to_format_1(result):
    """Rewrite a first run's result as the first release would have stored it."""
    records, manifest = list(result.catalog.values()), result.manifest

    def attributes_of(group):
        attributes = json.loads((group / "zarr.json").read_text())["attributes"]
        del attributes["checksum"]
        return attributes

    root = attributes_of(result.path)
    content = root["coexdbscan"]
    for window in content["windows"]:
        start, group = window["start"], result.path / window["group"]
        members = [record for record in records if start in record.windows]
        window["inputs"] = digest(sorted((each.name, each.fingerprint) for each in members))
        lost = {each.name: sum(n["count"] for n in each.lost_in(start)) for each in members}
        window["duplicates"] = {name: count for name, count in lost.items() if count}
        del window["size"]
        attributes = attributes_of(group)
        for later in ("digests", "stamps", "rows"):
            del attributes[later]
        write_group(OnDisk(group), attributes)
    for group in [*manifest.catalog, *manifest.spans]:
        shutil.rmtree(result.path / group)
    fields = ["name", "fingerprint", "windows", "kept", "dropped", "units"]
    rows = [{field: getattr(record, field) for field in fields} for record in records]
    write_group(OnDisk(result.path / "granules-00000001"), {"granules": rows})
    content |= {"format": 1, "catalog": "granules-00000001"}
    for later in (
        "spans",
        "held",
        "missing",
        "sampled_files",
        "base",
        "forgotten_before",
        "history",
    ):
        del content[later]
    write_group(OnDisk(result.path), root)
