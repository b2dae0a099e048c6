"""Configurations for batch systems that are played by small programs."""

import dask
import pytest
import yaml

from coexdbscan.errors import WorkerError
from coexdbscan.execution.connection import connect
from coexdbscan.execution.placement import Placement
from coexdbscan.execution.progress import show_progress
from coexdbscan.execution.scripts import JobTemplate
from coexdbscan.storage.disk import OnDisk


def placed(folder, queue, settings=(), patience="1s", **sections):
    loopback = {"scheduler-options": {"host": "127.0.0.1"}}
    config = {"jobqueue": {queue: {"cores": 1, "memory": "1GB", **loopback, **dict(settings)}}}
    config["distributed"] = {
        "adaptive": {"interval": "20ms"},
        "deploy": {"lost-worker-timeout": "50ms"},
        **sections,
    }
    config["coexdbscan"] = {"worker-timeout": patience}
    (folder / "dask.yaml").write_text(yaml.safe_dump(config))
    return Placement(dask=folder / "dask.yaml")


def template(placement):
    with dask.config.set({"jobqueue": placement.config["jobqueue"]}):
        return JobTemplate(placement)


def failure(placement, folder):
    progress = show_progress(True)
    with pytest.raises(WorkerError) as caught, connect(placement, [OnDisk(folder)], progress):
        pass
    return str(caught.value)
