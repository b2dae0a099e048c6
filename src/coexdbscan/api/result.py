"""A result as users hold it. Each view loads its libraries only when it is asked for."""

from os import PathLike
from typing import TYPE_CHECKING, Unpack, cast

from coexdbscan.store.result import StoredResult

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from geopandas import GeoDataFrame

    from coexdbscan.analysis.gridding.cells import Area
    from coexdbscan.analysis.gridding.dataset import Composites
    from coexdbscan.analysis.holdout.check import Fit
    from coexdbscan.analysis.prediction import Points
    from coexdbscan.analysis.tracks.tracking import Tracks
    from coexdbscan.job.model import Job
    from coexdbscan.pipeline.session import Where
    from coexdbscan.pipeline.summary import RunSummary


def open_result(path: str | PathLike[str]) -> "Result":
    """Open a result as it is now. Later runs do not change what it shows.

    Parameters
    ----------
    path : path or URL
        The `output` of the job that made it, or the web address of a copy.
    """
    return Result.open(path)


class Result(StoredResult):
    """The committed windows of a result, or some of them.

    Attributes
    ----------
    path : pathlib.Path or str
        The store's folder, or its URL as text.
    manifest : Manifest
        Its provenance, and a record of each window.
    summary : RunSummary or None
        What the run that returned this did, if a run did.
    """

    summary: "RunSummary | None" = None

    @property
    def job(self) -> "Job":
        """The job that made it. Opening one that has users' constraints imports their modules."""
        from coexdbscan.pipeline.stored_job import stored_job

        return stored_job(self)

    def to_grid(
        self,
        granule: str | int | PathLike[str],
        source: object = None,
        *,
        tracks: "Tracks | None" = None,
    ) -> "xr.Dataset":
        """`label`, `is_core`, `window` and `time` on a granule's own grid.

        Dropped cells have label -2, and those set aside -3. If the grid has a dimension named
        `time`, the times are `observation_time`.

        Parameters
        ----------
        granule : str, int or path
            A name, a number from `granules`, or a path. The file must be unchanged.
        source : optional
            Stands in for `input.granules`, if the archive has moved or was a Dataset.
        tracks : Tracks, optional
            What `analysis.track` found in this result, which adds `track`.
        """
        from coexdbscan.api.grid import labels_on_grid

        return labels_on_grid(self, granule, source, tracks)

    def aggregate(self, **arguments: object) -> "pd.DataFrame":
        """Statistics of each cluster's observations, in a row per (window, label).

        The rows are those of `clusters()`. Missing values are passed over, and quantiles are exact.
        The means, deviations and quantiles of a direction are circular.
        Memory grows with the number of clusters, and not with that of observations.

        Parameters
        ----------
        **arguments
            Each column's name and its statistic, as in ``peak="max(ch4 - background)"``: `count`,
            `sum`, `min`, `max`, `mean`, `std`, `median`, ``quantile(x, 0.9)``,
            ``weighted_mean(x, weight)`` or `circular_mean`. `argmax` and `argmin` give the columns
            NAME_lon, NAME_lat and NAME_time. Also the options of `run` that say where, such as
            `client`. The default is this process.
        """
        from coexdbscan.analysis.aggregates.table import aggregate
        from coexdbscan.pipeline.session import Where

        where = {key: arguments.pop(key) for key in Where.__annotations__ if key in arguments}
        return aggregate(self, arguments, **cast("Where", where))

    def borders(self, *, lines: bool | None = None) -> "pd.DataFrame":
        """A row for each pair of adjacent regions, under a merge constraint.

        The columns are `window`, the labels `first` and `second`, the `step` in y from the first
        to the second, the `evidence`, which is above 1 if it is more than noise would give, and
        the `length` in km. Under a selection, both regions must be selected.

        Parameters
        ----------
        lines : bool, optional
            Whether to return a GeoDataFrame, whose `geometry` is each border's MultiLineString.
            That needs the `geo` extra, and is the default if it is installed. Without lines, no
            observation is read.
        """
        import pandas as pd

        from coexdbscan.analysis.borders.table import border_frames

        return pd.concat(border_frames(self, lines), ignore_index=True)

    def outlines(
        self, pixel_km: float | str | None = None, **where: "Unpack[Where]"
    ) -> "GeoDataFrame":
        """Each cluster's polygons, area and centroid by area. This needs the `geo` extra.

        The columns are `window`, `label`, `geometry`, `area_km2`, `centroid_lon` and
        `centroid_lat`.

        Parameters
        ----------
        pixel_km
            The side of a square pixel, such as 0.375 or "375 m", for scattered observations. By
            default pixels are estimated from the spacing in each granule, with a warning if that
            is irregular.
        **where
            The options of `run` that say where, such as `client`.
        """
        from coexdbscan.analysis.outlines.table import outlines

        return outlines(self, pixel_km, **where)

    def held_out_error(
        self,
        *,
        fit: "Fit | None" = None,
        splits: int = 1,
        seed: int = 0,
        block_size: float | str | None = None,
        **where: "Unpack[Where]",
    ) -> "pd.DataFrame":
        """How well its clusters predict held-out points and blocks, beside position alone.

        A gain is no evidence of borders: for that, see `evidence` in `borders()`.
        See `coexdbscan.analysis.held_out_error`. No granule is read.
        """
        from coexdbscan.analysis.holdout.check import held_out_error

        return held_out_error(
            self, fit=fit, splits=splits, seed=seed, block_size=block_size, **where
        )

    def grid(
        self,
        degrees: float = 1.0,
        *,
        composites: "Composites" = (),
        by: str | None = None,
        region: "Area | None" = None,
        **where: "Unpack[Where]",
    ) -> "xr.Dataset":
        """How often each cell was seen and was in a cluster, and composites, as CF maps.

        See `coexdbscan.analysis.grid`.
        """
        from coexdbscan.analysis.gridding.dataset import grid

        return grid(self, degrees, composites=composites, by=by, region=region, **where)

    def predict(self, points: "Points", **where: "Unpack[Where]") -> "pd.Series":
        """For each row of lon, lat and time, the label of the nearest core point in eps, or -1.

        See `coexdbscan.analysis.predict`, which also gives each point's window.
        """
        from coexdbscan.analysis.prediction import predict

        return predict(self, points, **where)["label"]

    def _repr_html_(self) -> str:
        from coexdbscan.api.html import result_html

        return result_html(self)
