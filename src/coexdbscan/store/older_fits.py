"""r² and the slope's standard error, for cluster tables that were stored without them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.store.arrays import StoredArray


class Fit(NamedTuple):
    suffix: str  # of its columns' names
    x: tuple[str, ...]
    y: str

    def error_names(self) -> list[str]:
        if len(self.x) == 1:
            return [f"slope_stderr{self.suffix}"]
        return [f"slope_stderr{self.suffix}_on_{name}" for name in self.x]


def _regressions(constraints: object) -> Iterator[tuple[tuple[str, ...], str]]:
    for keys in constraints if isinstance(constraints, list) else ():
        if "y" in keys and ("x" in keys or keys["type"] == "same_fit"):
            x = tuple(np.ravel(keys.get("x") or []).tolist())
            yield from ((x, y) for y in np.ravel(keys["y"]).tolist())
        yield from _regressions(keys.get("constraints"))


def with_fits(table: StoredArray, clustering: Mapping[str, object]) -> StoredArray:
    """Tell a table which of its fits lack r², from the `clustering` of the job that made it."""
    stored = table.attributes["statistics"]
    regressions = dict.fromkeys(_regressions(clustering.get("constraints")))
    fits = [Fit(f"_{n}" * (n > 1), x, y) for n, (x, y) in enumerate(regressions, start=1)]
    older = [
        f for f in fits if f.x and f"mse{f.suffix}" in stored and f"r2{f.suffix}" not in stored
    ]
    return table._replace(attributes=table.attributes | {"older_fits": older})


def column_names(table: StoredArray) -> tuple[str, ...]:
    """The stored and the derived columns, in the order of a table that is written today."""
    names = list(table.attributes["statistics"])
    for fit in table.attributes.get("older_fits", ()):
        after = names.index(f"mse{fit.suffix}") + 1
        names[after:after] = [f"r2{fit.suffix}", *fit.error_names()]
    return tuple(names)


def derived_columns(fits: Sequence[Fit], stored: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """Those that follow from the stored ones. The errors of several slopes do not."""
    size, columns = stored["size"], {}
    unknown = np.full(len(size), np.nan)
    for fit in fits:
        mse, slope = stored[f"mse{fit.suffix}"], stored.get(f"slope{fit.suffix}", unknown)
        y_variance, *x_variances = (stored.get(f"{n}_std", unknown) ** 2 for n in (fit.y, *fit.x))
        with np.errstate(divide="ignore", invalid="ignore"):
            # Position and time have no stored deviation, but either variance gives the other.
            if f"{fit.y}_std" not in stored:
                y_variance = mse + slope**2 * x_variances[0]
            elif f"{fit.x[0]}_std" not in stored:
                x_variances[0] = (y_variance - mse) / slope**2
            # Format 1 stored a fit even where the points did not determine one.
            determined = (size > len(fit.x)) & ~np.any(np.equal(x_variances, 0), axis=0)
            r2 = np.maximum(1 - mse / y_variance, 0)
            error = np.sqrt(mse / (size - 2) / x_variances[0])
        columns[f"r2{fit.suffix}"] = np.where(determined & (y_variance > 0), r2, np.nan)
        if len(fit.x) == 1:
            columns[fit.error_names()[0]] = np.where(determined & (size > 2), error, np.nan)
    return columns
