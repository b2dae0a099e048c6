"""Local features and `clustering.where`, against slow references and at several tilings."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy.spatial import KDTree

from coexdbscan import CoExDBSCAN, MSEChange, SameFit, run
from coexdbscan.analysis import stability, suggest_eps, sweep
from coexdbscan.analysis.advice.check import check
from coexdbscan.core.local.cells import GRADIENT, MEAN, QUANTILE, STD, Statistic, summarise
from coexdbscan.core.local.field import field
from coexdbscan.core.local.rings import cell_ids, centres
from coexdbscan.core.sphere import EARTH_RADIUS_KM, arc_km, chord, unit_vectors, wrap_longitude
from coexdbscan.errors import JobError
from coexdbscan.pipeline.methods.registry import load_job
from tests.archives import ranked, write_archive
from tests.reference import sky

TILINGS = [{"size": 30}, {"max_points": 700}, {"size": 60, "max_points": 150}]
STATISTICS = [(QUANTILE, 0.5), (QUANTILE, 0.83), (MEAN, 0.5), (STD, 0.5), (GRADIENT, 0.5)]


def local(statistic, lon, lat, values):
    return field(statistic, summarise(statistic, lon, lat, values)[0], lon, lat)


def km_from(vectors, lon, lat):
    return arc_km(np.linalg.norm(vectors - unit_vectors(np.array([lon]), np.array([lat])), axis=1))


def plain(statistic, lon, lat, vectors, values):
    """The statistic of some points, which lie around a position."""
    if statistic.kind == QUANTILE:
        return np.quantile(values, statistic.share, method="averaged_inverted_cdf")
    if statistic.kind != GRADIENT:
        return values.mean() if statistic.kind == MEAN else values.std()
    east, north = unit_vectors(np.array([lon + 90, lon]), np.array([0, lat + 90]))
    flat = EARTH_RADIUS_KM * (vectors - vectors.mean(axis=0)) @ np.column_stack([east, north])
    spreads = np.linalg.eigvalsh(flat.T @ flat)
    if spreads[0] <= 0.1**2 * spreads[1]:
        return np.nan
    return np.hypot(*np.linalg.lstsq(flat, values - values.mean())[0])


def by_definition(statistic, lon, lat, values, rows):
    """Interpolate between four nodes, whose discs hold the points of whole cells."""
    known = np.isfinite(values)
    vectors, values = unit_vectors(lon[known], lat[known]), values[known]
    homes = unit_vectors(*centres(statistic.cells, cell_ids(statistic.cells, lon, lat)[known]))
    nodes = statistic.nodes
    for row in rows:
        height = np.clip((lat[row] + 90) / nodes.height - 0.5, 0, len(nodes.columns) - 1)
        found, weights = [], []
        for ring in {int(np.floor(height)), int(np.ceil(height))}:
            columns = nodes.columns[ring]
            across = (lon[row] + 180) / 360 * columns - 0.5
            for column in (np.floor(across), np.floor(across) + 1):
                node = (column + 0.5) / columns * 360 - 180, (ring + 0.5) * nodes.height - 90
                near = km_from(homes, *node) <= statistic.km
                value = np.nan
                if near.any():
                    value = plain(statistic, *node, vectors[near], values[near])
                if not np.isnan(value):
                    found.append(value)
                    weights.append((1 - abs(height - ring)) * (1 - abs(across - column)))
        yield np.average(found, weights=weights) if found else np.nan


@pytest.mark.parametrize(("kind", "share"), [*STATISTICS, (QUANTILE, 0), (QUANTILE, 1)])
@pytest.mark.parametrize("km", [90, 700, 30_000])
def test_the_lattice_is_as_defined(kind, share, km):
    rng = np.random.default_rng(kind + km)
    lon, lat = np.vstack(
        [[[-180, 90], [10, -90], [-180, 10], [179.999, 10]], sky(rng, 900)]
    ).T.copy()
    values = np.round(rng.normal(size=len(lon)), 1)
    values[5::9] = np.nan
    statistic = Statistic(kind, km, share)
    expected = list(by_definition(statistic, lon, lat, values, range(60)))
    np.testing.assert_allclose(local(statistic, lon, lat, values)[:60], expected, 1e-6, 1e-9)


@pytest.mark.parametrize(("kind", "share"), [*STATISTICS, (QUANTILE, 0.99)])
@pytest.mark.parametrize("place", [(0, 0), (180, 60), (0, 90)], ids=str)
def test_dense_points_are_within_the_stated_error_of_true_discs(kind, share, place):
    rng = np.random.default_rng(kind)
    east, north, up = unit_vectors(
        *np.transpose([(place[0] + 90.0, 0), (place[0], place[1] + 90), place]).copy()
    )
    x, y = rng.uniform(-450, 450, (2, 60_000)) / EARTH_RADIUS_KM
    vectors = up + np.outer(x, east) + np.outer(y, north)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    lon = np.degrees(np.arctan2(vectors[:, 1], vectors[:, 0]))
    lat = np.degrees(np.arcsin(vectors[:, 2]))
    values = x * EARTH_RADIUS_KM / 150 + rng.normal(size=len(x))

    statistic, errors = Statistic(kind, 150, share), []
    found = local(statistic, lon, lat, values)
    for row in np.argsort(np.hypot(x, y))[:12_000:300]:
        near = km_from(vectors, lon[row], lat[row]) <= 150
        errors.append(
            found[row] - plain(statistic, lon[row], lat[row], vectors[near], values[near])
        )
    unit = 1 / 150 if kind == GRADIENT else 1
    assert np.sqrt(np.mean(np.square(errors))) / unit < (0.15 if share > 0.9 else 0.04)


def test_a_constant_stays_exact():
    lon, lat = sky(np.random.default_rng(0), 2000).T.copy()
    for kind, expected in (QUANTILE, 0.1), (MEAN, 0.1), (STD, 0):
        assert (local(Statistic(kind, 900), lon, lat, np.full(2000, 0.1)) == expected).all()


@pytest.mark.parametrize("km", [60, 500])
def test_one_pass_has_no_gradient_and_two_have_where_they_cross(km):
    """The passes bend and waver a little, as ground tracks do."""
    rng = np.random.default_rng(0)
    along = np.arange(-20, 20, 0.05)
    lon = np.r_[0.4 * along, -0.4 * along] + np.tile(0.002 * along**2, 2)
    lon, lat = lon + rng.normal(0, 0.005, len(lon)), np.tile(along, 2)
    values = lat * np.radians(EARTH_RADIUS_KM) + rng.normal(0, 5, len(lon))
    found = local(Statistic(GRADIENT, km), lon, lat, values)
    assert np.isnan(found[np.abs(lat) > 12]).all()
    assert found[np.abs(lat) < 0.2] == pytest.approx(1, rel=0.15)


def test_a_real_altimeter_pass_has_no_gradient(data):
    [path] = (data / "granules" / "sentinel6_alt").glob("*.nc")
    track = xr.load_dataset(path, group="data_01", decode_times=False)
    lon, lat = wrap_longitude(track.longitude), track.latitude.to_numpy()
    assert np.isnan(local(Statistic(GRADIENT, 200), lon, lat, np.sin(lat * 5))).all()


FEATURES = {
    "background": {"local": "median", "of": "a", "within": "800 km"},
    "excess": "a - background",
    "scatter": {"local": "std", "of": "excess", "within": "150 km"},
    "high": {"local": "quantile", "q": 0.9, "of": "log(a)", "within": "5000 km"},
    "front": {"local": "gradient", "of": "background + b", "within": "600 km"},
    "smooth": {"local": "mean", "of": "front", "within": "300 km"},
}


class Scene:
    def __init__(self, folder, client, count=2500):
        rng = np.random.default_rng(1)
        self.positions = sky(rng, count)
        self.positions[:400] = rng.uniform([179.7, 29.7], [180, 30], (400, 2))  # crowded cells
        self.a, self.b = rng.normal(size=(2, count))
        self.source = write_archive(folder / "in", self.positions, {"a": self.a, "b": self.b})
        self.outputs = (str(folder / f"{number}.zarr") for number in range(99))
        self.client = client

    def job(self, tiles=None, features=FEATURES, **clustering):
        return {
            "input": self.source,
            "features": features,
            "clustering": {"eps": "500.5 km", "min_samples": 4, **clustering},
            "tiles": tiles or {},
            "output": next(self.outputs),
        }

    def run(self, *arguments, **keys):
        return run(self.job(*arguments, **keys), client=self.client, progress=False)


@pytest.fixture
def scene(tmp_path, client):
    return Scene(tmp_path, client)


def test_every_tiling_gives_the_same_bits(scene):
    result = scene.run(where="excess > 0.3")
    whole = ranked(result)
    lon, lat = scene.positions.T.copy()
    background = local(Statistic(QUANTILE, 800), lon, lat, scene.a)
    np.testing.assert_array_equal(whole.background, background)
    np.testing.assert_array_equal(
        whole.scatter, local(Statistic(STD, 150), lon, lat, scene.a - background)
    )
    assert whole.front.isna().any()
    assert (result.units["excess"], result.units["front"]) == ("K", "K km-1")
    assert "high" not in result.units
    assert load_job(result.job.document()).identity() == result.job.identity()
    for tiles in TILINGS:
        assert ranked(scene.run(tiles, where="excess > 0.3")).equals(whole)


@pytest.mark.parametrize("tiles", [{}, {"size": 20, "exact": True}], ids=str)
@pytest.mark.parametrize(
    "constraint", [MSEChange("b", "front", 1e-7), SameFit(y="excess")], ids=repr
)
def test_only_what_is_chosen_and_has_values_is_clustered(scene, tiles, constraint):
    result = scene.run(tiles, where="excess > -0.5 and lat > -60", constraints=[constraint])
    found = ranked(result)
    chosen = (found.excess > -0.5) & (found.lat > -60) & found[constraint.y].notna()
    model = CoExDBSCAN(500.5, 4, spatial_dims=["lon", "lat"], metric="great_circle")
    model.set_params(constraints=[constraint]).fit(
        found.loc[chosen, ["lon", "lat", "b", constraint.y]]
    )
    np.testing.assert_array_equal(found.label[chosen], model.labels_)
    assert (found.label[~chosen] == -3).all() and not found.is_core[~chosen].any()
    [record] = result.records
    assert (record.set_aside, record.noise) == ((~chosen).sum(), (model.labels_ < 0).sum())
    np.testing.assert_array_equal(result.clusters()["size"], np.bincount(model.labels_ + 1)[1:])


@pytest.mark.parametrize("tiles", [{}, {"size": 60}], ids=str)
def test_everything_may_be_set_aside(scene, tiles):
    result = scene.run(tiles, {}, where="a > 100")
    assert (ranked(result).label == -3).all() and result.clusters().empty
    assert "none meets clustering.where" in str(result.summary)


def test_a_float32_meets_the_bound_that_it_was_written_as(tmp_path, client):
    source = write_archive(tmp_path / "in", np.zeros((3, 2)), {"qa": np.float32([0.6, 0.7, 0.8])})
    clustering = {"eps": "1 km", "min_samples": 1, "where": "qa >= 0.7"}
    job = {"input": source, "clustering": clustering, "output": str(tmp_path / "out.zarr")}
    assert list(ranked(run(job, client=client, progress=False)).label) == [-3, 0, 0]


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ({"local": "mode"}, r"features\.x\.local: must be 'median'"),
        ({"local": "quantile"}, "q goes with"),
        ({"within": 150}, r"features\.x\.within.*unit"),
        ({"within": "1 m"}, "at least 100 m"),
        ({"of": "c"}, r"features\.x: 'c' is not in"),
        ({"of": "x + 1"}, "made from itself"),
        ({"of": "flag(a, 'land')"}, "a feature of its own"),
        ({}, "Put this under clustering.where"),
    ],
)
def test_mistakes(feature, message):
    job = {
        "input": {
            "granules": "*.nc",
            "variables": {"a": "a"},
            "where": None if feature else "x > 0",
        },
        "features": {"x": {"local": "median", "of": "a", "within": "9 km"} | feature},
        "clustering": {"eps": "1 km", "min_samples": 1},
        "output": "out.zarr",
    }
    with pytest.raises(JobError, match=message):
        load_job(job)


@pytest.mark.parametrize("tiles", [{}, {"size": 60}], ids=str)
def test_choosing_parameters_sees_only_what_is_clustered(scene, tiles):
    features = {name: FEATURES[name] for name in ("background", "excess")}
    job = scene.job(tiles, features, where="excess > 0.3")
    result = run(job, client=scene.client, progress=False)
    [record], where = result.records, {"client": scene.client, "progress": False}
    assert check(job).chosen == record.clustered / record.observations
    [row] = sweep(job, min_samples=[4], **where).itertuples()
    assert (row.clusters, row.noise) == (record.clusters, record.noise / record.clustered)
    found = suggest_eps(job, noise=record.noise / record.clustered, **where)
    assert found.eps == pytest.approx(500, rel=0.15)
    assert stability(result, shuffles=1).ari == pytest.approx(1, abs=0.01)


def test_the_example_finds_what_stands_out_on_a_real_orbit(data, tmp_path, client):
    job = load_job(Path(__file__).parents[2] / "examples" / "tropomi-plumes.yaml").document()
    job["input"]["granules"] = str(data / "granules" / "s5p_ch4_orbit" / "*.nc4")
    result = run(job | {"output": str(tmp_path / "out.zarr")}, client=client, progress=False)
    found = ranked(result)
    vectors = unit_vectors(found.lon.to_numpy(), found.lat.to_numpy())
    discs = KDTree(vectors).query_ball_point(vectors[::50], chord(150))
    errors = found.background[::50] - [np.median(found.ch4.to_numpy()[disc]) for disc in discs]
    assert np.sqrt(np.mean(errors**2)) < 1.5
    assert result.records[0].clustered == pytest.approx(1630, rel=0.03)
    assert len(result.clusters()) > 10
