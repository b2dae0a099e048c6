"""Writing a synthetic archive, and a job file that suits it."""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from coexdbscan import __version__
from coexdbscan.errors import JobError
from coexdbscan.synthetic.mission import Mission

_GRANULES = "granules/*/synthetic_*.nc"
_SIGNATURE = "# A job for synthetic granules, written by coexdbscan"
_UNUSED = 2
_PARALLEL_OBSERVATIONS = {"flat": 2_000_000, "musica": 200_000}


def write_archive(
    folder: str | os.PathLike,
    granules: int = Mission.granules,
    observations: int = Mission.observations,
    *,
    per_window: int = Mission.per_window,
    seed: int = Mission.seed,
    scene: bool = False,
    layout: Literal["flat", "musica"] = "flat",
    unused: float = _UNUSED,
    job: Mapping[str, object] | None = None,
) -> Path:
    """Write the granules of a `Mission` below `folder`, and return the path of their `job.yaml`.

    The same archive is left as it is if it is already there, and another synthetic one is replaced.
    Large archives are written on all cores, with one granule in each one's memory.

    Parameters
    ----------
    layout
        "flat" has one value for each observation, and "musica" has profiles.
    unused
        How many times more bytes a MUSICA granule holds than its job reads, uncompressed.
    job
        Sections of the job file that replace the suggested ones.
    """
    if layout not in _PARALLEL_OBSERVATIONS:
        raise JobError(f"layout: expected flat or musica, not {layout!r}")
    mission = Mission(granules, observations, per_window, seed, scene)
    return _write(folder, mission, job or {}, layout, unused)


def write_demo(folder: str | os.PathLike, seed: int = 0, *, touching: bool = True) -> Path:
    """Write the granules of `coexdbscan demo`, and a job that finds their air masses in tiles.

    The air masses are always `touching`. `write_archive` parts them with cloud.
    """
    if not touching:
        raise JobError("touching: the demo's air masses always touch. See write_archive")
    job = {"tiles": {"max_points": 30_000}, "features": {"log_h2o": "log(h2o)"}}
    return _write(folder, Mission(seed=seed, touching=True), job, "flat", _UNUSED)


def _write(
    folder: str | os.PathLike,
    mission: Mission,
    job: Mapping[str, object],
    layout: str,
    unused: float,
) -> Path:
    from coexdbscan.analysis.yaml_text import yaml_text

    path = Path(folder, "job.yaml")
    text = yaml_text(_suggested_job(mission, layout) | dict(job))
    digest = zlib.crc32(repr((__version__, mission, layout, unused, text)).encode())
    heading = f"{_SIGNATURE} ({digest:08x})\n".encode()
    try:
        before = path.read_bytes() if path.exists() else _SIGNATURE.encode()
        if not before.startswith(_SIGNATURE.encode()):
            raise JobError(f"{path} is not a synthetic archive's job; choose another folder")
        present = list(path.parent.glob(_GRANULES))
        if not before.startswith(heading) or len(present) != mission.granules:
            for stale in (path, *present):
                stale.unlink(missing_ok=True)
            _write_granules(path.parent, mission, layout, unused)
            path.write_bytes(heading + text.encode())  # Last, so that it marks a whole archive.
    except OSError as error:
        raise JobError(f"{error.filename or folder}: {error.strerror}") from None
    return path


def _suggested_job(mission: Mission, layout: str) -> dict[str, object]:
    from coexdbscan.synthetic.layouts import JOB_FEATURES, JOB_INPUT

    return {
        "input": {"granules": _GRANULES, **JOB_INPUT[layout]},
        "features": JOB_FEATURES[layout],
        "window": "12h",
        "clustering": mission.clustering(),
        "output": "clusters.zarr",
    }


def _write_granules(folder: Path, mission: Mission, layout: str, unused: float) -> None:
    calls = ((folder.absolute(), mission, n, layout, unused) for n in range(mission.granules))
    if mission.granules * mission.observations < _PARALLEL_OBSERVATIONS[layout]:
        for call in calls:
            _write_one(*call)
        return
    # Processes, as netCDF is not thread-safe; and joblib's, as they need no guard around __main__.
    from joblib import Parallel, delayed, parallel_config

    with parallel_config("loky", idle_worker_timeout=1):
        Parallel(n_jobs=-1)(delayed(_write_one)(*call) for call in calls)


def _write_one(folder: Path, mission: Mission, number: int, layout: str, unused: float) -> None:
    from coexdbscan.synthetic.layouts import write_granule

    start = mission.window_start(number // mission.per_window).item()
    path = folder / f"granules/{start:%Y-%m}/synthetic_{start:%Y%m%dT%H}_{number:06d}.nc"
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng([mission.seed, 4, number])
    write_granule(path, mission.granule(number), layout, unused, random)
