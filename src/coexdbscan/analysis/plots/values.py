"""A value space: the points in any two features, and each cluster's least-squares line."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from numpy.typing import NDArray

from coexdbscan.analysis.plots.colours import INK, PALETTE
from coexdbscan.analysis.plots.points import Axis, Points
from coexdbscan.analysis.plots.raster import Raster
from coexdbscan.core.moments import Moments, moments_of
from coexdbscan.errors import JobError
from coexdbscan.store.groups import SET_ASIDE

_PAIRS = np.array([(0, 0), (0, 1)])
_PIXELS = 1_000_000


class NothingToPlotError(JobError):
    """Every point was set aside, or lacks a value."""


def draw_values(ax: Axes, points: Points, x: Axis, y: Axis, lines: int) -> None:
    if lines < 0:
        raise JobError(f"lines: expected 0 or more, not {lines}")
    fitted = points.largest(lines)
    moments = moments_of(_blocks(points, x, y, fitted), len(fitted) + 1, 2, _PAIRS)
    if not moments.count.any():
        raise NothingToPlotError(
            f"cannot plot {y!r} against {x!r}: no point has a finite value of both"
            ", apart from any that were set aside"
        )
    low, high = moments.low.min(axis=0), moments.high.max(axis=0)
    margin = np.where(high > low, 0.03 * (high - low), 0.5 + 0.01 * np.abs(high))
    across, up = zip(low - margin, high + margin, strict=True)
    ax.set(xlim=across, ylim=up)
    raster = Raster(ax, _PIXELS, ax.bbox.width / ax.bbox.height)
    read_x, read_y = points.reader(x), points.reader(y)
    for batch in points.batches():
        shown = batch.labels != SET_ASIDE
        raster.add(read_x(batch)[shown], read_y(batch)[shown], batch.colours[shown])
    raster.show().set_alpha(0.75 if len(fitted) else 1)
    _draw_lines(ax, Moments(*(array[:-1] for array in moments)), fitted["colour"].to_numpy(int))
    ax.set_xlabel(points.caption(x), parse_math=False)
    ax.set_ylabel(points.caption(y), parse_math=False)
    ax.locator_params(nbins=6)
    ax.ticklabel_format(scilimits=(-4, 5), useMathText=True)
    ax.spines[["top", "right"]].set_visible(False)


def _blocks(
    points: Points, x: Axis, y: Axis, fitted: pd.DataFrame
) -> Iterator[tuple[NDArray, NDArray]]:
    """Each point's row of `fitted`, or one past its end, and the values, shape (2, n).

    Points that were set aside, or that lack a finite value, are left out.
    """
    read_x, read_y = points.reader(x), points.reader(y)
    windows, labels = fitted["window"].to_numpy(), fitted["label"].to_numpy()
    for batch in points.batches():
        here = np.flatnonzero(windows == batch.window)
        row_of = np.full(labels[here].max(initial=0) + 3, len(fitted), np.int32)
        row_of[labels[here] + 1] = here
        rows = row_of.take(batch.labels + 1, mode="clip")
        values = np.array([read_x(batch), read_y(batch)], np.float64)
        finite = np.isfinite(values).all(axis=0) & (batch.labels != SET_ASIDE)
        if not finite.all():
            rows, values = rows[finite], values.compress(finite, axis=1)
        yield rows, values


def _draw_lines(ax: Axes, moments: Moments, colours: NDArray) -> None:
    """A line spans its cluster, up to 2.5 standard deviations of x. Larger clusters are bolder."""
    drawn = np.flatnonzero(moments.high[:, 0] > moments.low[:, 0])[::-1]
    count, low, high = moments.count[drawn], moments.low[drawn], moments.high[drawn]
    mean, comoment = moments.mean[drawn], moments.comoment[drawn]
    reach = 2.5 * np.sqrt(comoment[:, :1] / count[:, None])
    x = np.clip(mean[:, :1] + reach * [-1, 1], low[:, :1], high[:, :1])
    y = mean[:, 1:] + comoment[:, 1:] / comoment[:, :1] * (x - mean[:, :1])
    weight = np.sqrt(count / count.max(initial=1))
    widths = 0.25 + 2.2 * weight
    # Each line comes straight after its outline, so that crossings stay legible.
    inks = np.stack([np.full((len(drawn), 4), to_rgba(INK)), PALETTE[colours[drawn]]], axis=1)
    inks[:, 0, 3] = np.clip(3 * weight - 0.4, 0, 1)
    collection = LineCollection(
        list(np.repeat(np.stack([x, y], axis=-1), 2, axis=0)),
        colors=inks.reshape(-1, 4),
        linewidths=np.column_stack([widths + 0.9, widths]).ravel(),
        capstyle="round",
        zorder=3,
    )
    ax.add_collection(collection, autolim=False)
