"""The `clustering` and `tiles` keys of a job."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import cloudpickle
from pydantic import Field

from coexdbscan.job.hints import nearest_names
from coexdbscan.job.schema import Count, Formula, Positive, Section


class Clustering(Section):
    """Each method adds its keys in a subclass."""

    method: str
    """The clustering method, which is `coexdbscan` (the default) or `bacteria_farm`."""
    where: Formula | None = None
    """Only the observations for which this holds are clustered. It may use local features.

    The others stay in the result with label -3, and count neither as noise nor as a cluster.
    """

    @classmethod
    def choose(cls, keys: object, context: Mapping[str, Any]) -> "Clustering":
        """The section of the method that the keys name, among `context["methods"]`."""
        methods: Mapping[str, type[Clustering]] = context["methods"]
        name = next(iter(methods))
        if isinstance(keys, Mapping):
            name = str(keys.get("method") or name)
            if name not in methods:
                raise ValueError(f"there is no method {name!r}. {nearest_names(name, methods)}")
            own = methods[name].key_names()
            others = {key for method in methods.values() for key in method.key_names()} - set(own)
            for key in sorted(others & {key for key in keys if keys[key] is not None}):
                taken = ", ".join(each for each in own if each != "method")
                raise ValueError(f"{key} does not apply to the method {name}, which takes {taken}")
            keys = {key: keys[key] for key in keys if key not in others} | {"method": name}
        return methods[name].model_validate(keys, context=context)

    def uses(self) -> dict[str, str]:
        """Each variable or feature that it reads, with a field that names it."""
        return {}

    def check_tiles(self, tiles: "Tiles") -> None:
        """Raise ValueError if they do not suit it."""

    def identity(self) -> dict[str, object]:
        """JSON data that changes whenever the labels could."""
        return self.model_dump()

    def document(self, folder: Path) -> dict[str, object]:
        """JSON data that loads as this section in any folder. The job is in `folder`."""
        return self.identity()

    # Dask tries plain pickle first, which would name a user's class instead of sending it.
    def __getstate__(self) -> dict[str, bytes]:
        return {"pickled": cloudpickle.dumps(super().__getstate__())}

    def __setstate__(self, state: dict[str, bytes]) -> None:
        super().__setstate__(cloudpickle.loads(state["pickled"]))


class Tiles(Section):
    """Tiles adapt to hold `max_points` each, unless `size` fixes a grid, in degrees."""

    max_points: Count = 2_000_000
    """Tiles are split until each holds at most this many observations, its halo included."""
    size: Annotated[Positive, Field(le=360)] | None = None
    """Tiles form a fixed grid of this many degrees instead, at least 1/100 of `eps` wide."""
    exact: bool = False
    """If true, the labels are those of a single tile even under expand gates."""
