"""Settings with other values: those that a sweep tries, and those that suit part of the data."""

from dataclasses import replace

from coexdbscan.core.constraints.builtin import SameFit
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.pipeline.methods.coexdbscan import CoExDBSCANMethod
from coexdbscan.pipeline.methods.method import Method


def thinned_count(count: int, share: float) -> int:
    """What is left of a group of `count` around one that is kept, if this share of others is."""
    return 1 + int((count - 1) * share + 0.5)


def thinned(settings: Settings, share: float) -> Settings:
    """The settings that ask the same of a random share of the observations.

    The cost of `SameFit` is a sum over observations, so a given penalty shrinks with them.
    """
    constraints = [
        each.replaced({"penalty": each.penalty * share})
        if isinstance(each, SameFit) and each.penalty
        else each
        for each in settings.constraints
    ]
    return replace(
        settings,
        constraints=constraints,
        min_samples=thinned_count(settings.min_samples, share),
        min_cluster_size=thinned_count(settings.min_cluster_size, share),
    )


def thinned_method(method: Method, share: float) -> Method:
    if isinstance(method, CoExDBSCANMethod):
        return with_settings(method, thinned(method.settings, share))
    size = thinned_count(method.min_cluster_size, share)
    return method.model_copy(update={"min_cluster_size": size})


def with_settings(method: CoExDBSCANMethod, settings: Settings) -> CoExDBSCANMethod:
    keys = {key: getattr(settings, key) for key in ("min_samples", "min_cluster_size")}
    return method.model_copy(
        update={"eps_km": settings.eps, "constraints": settings.constraints, **keys}
    )
