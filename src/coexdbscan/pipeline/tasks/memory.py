"""How much memory a task needs, and the refusal of those that cannot fit."""

from dataclasses import replace

from coexdbscan.errors import TooLargeError
from coexdbscan.pipeline.tasks.recipe import Recipe

IDLE_WORKER_BYTES = 250_000_000  # Python, Dask and the compiled kernels


def bytes_per_point(recipe: Recipe) -> int:
    """An upper estimate of a task's peak memory, for each observation that it loads."""
    row = 8 * len(recipe.names)
    if recipe.settings is None:
        from coexdbscan.core.farm import PEAK_BYTES_PER_POINT

        return row + PEAK_BYTES_PER_POINT
    read = sum(len(each.dims()) for each in recipe.settings.constraints)
    return max(2 * row + 40, row + 190 + 32 * (read + len(recipe.subspace)))


def most_points(recipe: Recipe, task_memory: int | None) -> float:
    """How many observations one task can hold."""
    if task_memory is None:
        return float("inf")
    return max(task_memory - IDLE_WORKER_BYTES, task_memory // 5) // bytes_per_point(recipe)


def fitted(recipe: Recipe, task_memory: int | None) -> Recipe:
    """The recipe with tiles that fit a task, unless its tiling is part of the result."""
    if recipe.grows_in_tiles:
        return recipe
    return replace(recipe, max_points=int(min(recipe.max_points, most_points(recipe, task_memory))))


def require_room(recipe: Recipe, task_memory: int | None, count: int, what: str, ways: str) -> None:
    """Raise TooLargeError unless `what`, which has `count` observations, fits in one task."""
    if count > most_points(recipe, task_memory):
        assert task_memory is not None
        needed = IDLE_WORKER_BYTES + count * bytes_per_point(recipe)
        raise TooLargeError(
            f"{what} has {count:,} observations and needs about {needed / 1e9:.2f} GB, but a "
            f"worker has {task_memory / 1e9:.2f} GB for a task, enough for "
            f"{most_points(recipe, task_memory):,}. Give each worker more (--memory, or fewer "
            f"--workers), or {ways}."
        )
