"""The part of a job that says how to cluster a window, and whether that fits in a worker."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from coexdbscan.errors import TooLargeError
from coexdbscan.job.clustering import Tiles
from coexdbscan.job.features import written
from coexdbscan.job.model import Job
from coexdbscan.pipeline.methods.method import Method, Tiling
from coexdbscan.pipeline.windows.observations import FIXED_COLUMNS

IDLE_WORKER_BYTES = 250_000_000  # Python, Dask and the compiled kernels


@dataclass(frozen=True)
class Recipe:
    method: Method
    tiles: Tiles
    columns: tuple[str, ...]  # variables and features
    features: Mapping[str, object]  # as the job writes them
    task_memory: int | None = None  # in bytes, if the workers have a limit

    @classmethod
    def of(cls, job: Job) -> "Recipe":
        assert isinstance(job.clustering, Method)
        features = {name: written(feature) for name, feature in job.features.items()}
        return cls(job.clustering, job.tiles, tuple(job.columns), features)

    def on_workers(self, task_memory: int | None) -> "Recipe":
        return replace(self, task_memory=task_memory)

    @property
    def names(self) -> tuple[str, ...]:
        """The columns of `Observations`."""
        return FIXED_COLUMNS + self.columns

    @cached_property
    def tiling(self) -> Tiling | None:
        return self.method.tiling(self.tiles.exact)

    @property
    def bytes_per_point(self) -> int:
        """An upper estimate of a task's peak memory, for each observation that it loads."""
        return self.method.bytes_per_point(len(self.names))

    @property
    def most_points(self) -> float:
        """How many observations one task can hold."""
        if self.task_memory is None:
            return float("inf")
        room = max(self.task_memory - IDLE_WORKER_BYTES, self.task_memory // 5)
        return room // self.bytes_per_point

    @property
    def max_points(self) -> int:
        """In a tile. Tiles shrink to fit a task, unless the tiling is part of the result."""
        if self.tiling and self.tiling.changes_labels:
            return self.tiles.max_points
        return int(min(self.tiles.max_points, self.most_points))

    def is_one_tile(self, count: float) -> bool:
        return self.tiling is None or (self.tiles.size is None and count <= self.max_points)

    def require_room(self, count: int, what: str, ways: str) -> None:
        """Raise TooLargeError unless `what`, which has `count` observations, fits in one task."""
        if self.task_memory is not None and count > self.most_points:
            needed = IDLE_WORKER_BYTES + count * self.bytes_per_point
            raise TooLargeError(
                f"{what} has {count:,} observations and needs about {needed / 1e9:.2f} GB, but a "
                f"worker has {self.task_memory / 1e9:.2f} GB for a task, enough for "
                f"{self.most_points:,}. Give each worker more (--memory, or fewer --workers), "
                f"or {ways}."
            )
