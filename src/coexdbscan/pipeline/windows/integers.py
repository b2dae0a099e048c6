"""Whole numbers on their way from granules to a window.

They travel as floats, like all other values, unless a granule has some that floats would round.
Then it spills that variable as integers. A window brings its granules to one type when it loads.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.slab import Slab
from coexdbscan.pipeline.windows.observations import Observations
from coexdbscan.store.format import GranuleRecord
from coexdbscan.store.groups import INDEX_BITS
from coexdbscan.store.integers import FILLS, FLOAT, Traits, converted, joined, traits_of


class RetypedError(Exception):
    """A variable needs another type than the one in which part of its granule was spilled."""


def _traits_in(slab: Slab, name: str) -> Traits:
    if name not in slab.integers:
        return Traits.FLOATS if name in slab.units else Traits.GAPS
    dtype = slab.integers[name].dtype
    traits = traits_of(slab.values[name], may_have_fractions=dtype.kind == "f")
    if dtype.kind == "f" and Traits.LARGE in traits:  # they may have been rounded already
        return Traits.FLOATS
    return traits | Traits.UNSIGNED if dtype == np.uint64 else traits


def working_values(
    slab: Slab, variables: Iterable[str], traits: dict[str, Traits], has_spilled: bool
) -> dict[str, NDArray]:
    """The variables to be spilled as integers. `traits` are the granule's, and are updated."""
    found = {}
    for name in variables if len(slab.index) else ():
        before = traits.get(name, Traits(0))
        traits[name] = before | _traits_in(slab, name)
        dtype = traits[name].working_dtype
        if has_spilled and dtype != before.working_dtype:
            raise RetypedError
        if dtype != FLOAT:
            with np.errstate(invalid="ignore"):
                found[name] = slab.integers.get(name, slab.values[name]).astype(dtype)
            found[name][np.isnan(slab.values[name])] = FILLS[dtype.kind]
    return found


class Integers(NamedTuple):
    """The variables that a window stores as integers.

    `spilled` has each granule's type on scratch, for the variables where any needs converting.
    """

    traits: Mapping[str, Traits]
    spilled: Mapping[str, list[str]]

    @classmethod
    def of(
        cls, members: Sequence[GranuleRecord], restored: Mapping[str, Mapping[str, Traits]]
    ) -> "Integers":
        """`restored` has, by a restored granule's key, the variables that came as integers."""
        traits, spilled = {}, {}
        names = {name for record in members for name in record.integers}
        for name in sorted(names.union(*restored.values())):
            found = [_as_spilled(record, name, restored.get(record.key)) for record in members]
            whole = joined(own for own, _ in found)
            if whole.dtype != FLOAT:
                traits[name] = whole
            if any(dtype != whole.working_dtype for _, dtype in found):
                spilled[name] = [dtype.name for _, dtype in found]
        return cls(traits, spilled)

    @property
    def large(self) -> dict[str, np.dtype]:
        return {name: each.dtype for name, each in self.traits.items() if Traits.LARGE in each}

    def alone(self) -> "Integers":
        """Without what grows with the granules, for the tasks that write."""
        return self._replace(spilled={})

    def unified(self, observations: Observations) -> Observations:
        """Convert observations, as they were spilled, in place."""
        large = self.large
        for name, types in self.spilled.items():
            column = observations.columns[observations.names.index(name)]
            wanted, granule = large.get(name, FLOAT), observations["rank"] >> INDEX_BITS
            for dtype in set(types) - {wanted.name}:
                rows = (np.array(types) == dtype)[granule]
                column[rows] = converted(column[rows].view(dtype), wanted).view(np.int64)
        return replace(observations, large=large)


NO_INTEGERS = Integers({}, {})


def _as_spilled(
    record: GranuleRecord, name: str, restored: Mapping[str, Traits] | None
) -> tuple[Traits, np.dtype]:
    traits = Traits(record.integers.get(name, Traits.FLOATS))
    if name in record.unasked:
        traits = Traits(record.integers.get(name, 0)) | Traits.GAPS
    if restored is None:
        return traits, traits.working_dtype
    if name in restored:
        return traits, restored[name].dtype
    return Traits.FLOATS if Traits.LARGE in traits else traits, FLOAT  # the result rounded them
