import json
import sys
import warnings
from functools import partial

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely
import xarray as xr
from click.testing import CliRunner

import coexdbscan
from coexdbscan.analysis.outlines import blocks
from coexdbscan.analysis.outlines.corners import UNIT, Corners, united
from coexdbscan.analysis.outlines.rings import polygons
from coexdbscan.cli import main
from coexdbscan.core.sphere import EARTH_RADIUS_KM, KM_PER_DEGREE, arc_km, lon_lat, unit_vectors
from coexdbscan.errors import JobError
from tests.archives import command, write_granule

pytestmark = pytest.mark.filterwarnings("ignore:The size of a pixel")

CENTRES = [(20, 0), (-70, 60), (0, 90), (0, -90), (180, -30)]
RADIUS = 300


def around(centre, east_km, north_km):
    """Positions from an equal-area plane that touches the globe at `centre`."""
    lon, lat = centre
    up, east, north = unit_vectors([lon, lon + 90, lon], [lat, 0, lat + 90])
    x, y = (np.ravel(km)[:, None] / EARTH_RADIUS_KM for km in (east_km, north_km))
    squared = x**2 + y**2
    return lon_lat((1 - squared / 2) * up + np.sqrt(1 - squared / 4) * (x * east + y * north))


def km_from(centre, lon, lat):
    return arc_km(np.linalg.norm(unit_vectors(lon, lat) - unit_vectors(*zip(centre)), axis=1))


def grid(step=0.25):
    lon, lat = np.meshgrid(np.arange(-180, 180, step), np.arange(-90, 90, step))
    return lon.ravel() + step / 2, lat.ravel() + step / 2


def swath(centre):
    """Turned by 25°, with pixels 14 km long that widen from 12 to 25 km."""
    across, along = np.meshgrid(np.arange(-28, 29), np.arange(-32, 33) * 14.0)
    turned = (12 * across + 0.0055 * across**3 + 1j * along) * np.exp(np.radians(25) * 1j)
    return around(centre, turned.real, turned.imag)


def scattered(centre):
    return around(centre, *np.random.default_rng(3).uniform(-450, 450, (2, 8100)))


@pytest.fixture
def clustered(client):
    return partial(run_on, client)


def run_on(client, folder, lon, lat, chosen, eps=45, min_samples=1, **job):
    columns = {"lon": lon, "lat": lat, "chosen": np.broadcast_to(chosen, len(lon)).astype(float)}
    folder.mkdir(exist_ok=True)
    xr.Dataset({name: ("n", values) for name, values in columns.items()}).to_netcdf(folder / "a.nc")
    clustering = {"eps": f"{eps} km", "min_samples": min_samples, "where": "chosen > 0"}
    job = {
        "input": {"granules": str(folder / "a.nc"), "variables": {"chosen": "chosen"}},
        "clustering": clustering | job.pop("clustering", {}),
        "output": str(folder / "out.zarr"),
        **job,
    }
    return coexdbscan.run(job, client=client, progress=False)


def checked(result, **options):
    found = result.outlines(**options)
    assert found[["window", "label"]].equals(result.clusters()[["window", "label"]])
    assert found.crs == "EPSG:4326"
    assert found.is_valid.all()
    for part in shapely.get_parts(found.geometry.array):
        assert part.exterior.is_ccw
        assert not any(ring.is_ccw for ring in part.interiors)
    assert (np.abs(found.total_bounds) <= [180, 90, 180, 90]).all()
    equal_area = found.to_crs(f"+proj=cea +R={EARTH_RADIUS_KM * 1000}")
    np.testing.assert_allclose(found["area_km2"], equal_area.area / 1e6, rtol=1e-4)
    return found


@pytest.mark.parametrize("margin", [0, 100], ids=["in a cloud", "among others"])
@pytest.mark.parametrize(("layout", "pixel_km"), [(grid, 28), (swath, 12), (scattered, 10)])
def test_discs_get_their_area_and_centre(clustered, tmp_path, layout, pixel_km, margin):
    lon, lat = grid() if layout is grid else np.hstack([layout(centre) for centre in CENTRES])
    km = np.min([km_from(centre, lon, lat) for centre in CENTRES], axis=0)
    seen = km <= RADIUS + margin
    found = checked(clustered(tmp_path, lon[seen], lat[seen], km[seen] <= RADIUS))
    assert len(found) == len(CENTRES)
    for centre in CENTRES:
        off = km_from(centre, found["centroid_lon"], found["centroid_lat"])
        disc = found.iloc[off.argmin()]
        assert off.min() < pixel_km
        assert disc["area_km2"] == pytest.approx(np.pi * RADIUS**2, rel=0.1)
        assert not any(part.interiors for part in disc.geometry.geoms)


@pytest.mark.parametrize("is_cloud", [True, False])
def test_a_ring_keeps_its_hole_and_the_island_in_it_keeps_its_own(clustered, tmp_path, is_cloud):
    lon, lat = swath((10, 45))
    km = km_from((10, 45), lon, lat)
    chosen = ((km > 200) & (km < 300)) | ((km > 60) & (km < 130))
    seen = chosen if is_cloud else km < 400
    [outline] = checked(
        clustered(tmp_path, lon[seen], lat[seen], chosen[seen], eps=110)
    ).itertuples()
    assert [len(part.interiors) for part in outline.geometry.geoms] == [1, 1]
    assert outline.area_km2 == pytest.approx(np.pi * (300**2 - 200**2 + 130**2 - 60**2), rel=0.05)


def test_a_band_round_the_globe_is_one_rectangle_less_a_missing_pixel(clustered, tmp_path):
    lon, lat = grid(1.0)
    seen = (lat > 30) & (lat < 40) & ~((lon == 7.5) & (lat == 35.5))
    [band] = checked(clustered(tmp_path, lon[seen], lat[seen], True, eps=200)).geometry
    [part] = band.geoms
    assert part.bounds == pytest.approx((-180, 30, 180, 40), abs=0.1)
    [hole] = part.interiors
    assert hole.bounds == pytest.approx((7, 35, 8, 36), abs=0.1)


def test_small_clusters_have_the_area_of_their_pixels(clustered, tmp_path):
    column, row = (index.ravel() for index in np.meshgrid(np.arange(60), np.arange(30)))
    chosen = (row == 5) & np.isin(column, [5, 20, 21]) | (row == 20) & (column < 40)
    chosen |= (row - 8 == column - 50) & (row > 7) & (row < 13)  # which meet only at corners
    found = checked(clustered(tmp_path, 3 + column * 0.1, row * 0.1 - 1, chosen))
    assert found["area_km2"].to_numpy() / (0.1 * KM_PER_DEGREE) ** 2 == pytest.approx(
        [1, 2, 5, 40], rel=0.25
    )


def test_a_lone_line_is_a_pixel_wide_at_any_eps(clustered, tmp_path):
    lon, lat = around((5, 50), np.arange(50) * 3.0, np.arange(50) * 4.0)
    for eps in (8, 80):
        found = checked(clustered(tmp_path / str(eps), lon, lat, True, eps=eps))
        assert found["area_km2"].item() == pytest.approx(50 * 5**2, rel=0.1)


@pytest.mark.slow
def test_touching_regions_share_their_border_at_any_tiling(clustered, tmp_path, monkeypatch):
    lon, lat = scattered((180, 10))
    level = 1 + (lat > 10 + np.sin(np.radians(lon) * 60))
    apart = {"constraints": [{"type": "max_difference", "dim": "chosen", "limit": 0.5}]}
    whole = checked(clustered(tmp_path / "a", lon, lat, level, clustering=apart))
    tiled = clustered(tmp_path / "b", lon, lat, level, clustering=apart, tiles={"size": 2})
    assert tiled.records[0].tiles > 1
    assert tiled.outlines().equals(whole)
    monkeypatch.setattr(blocks, "TILE_POINTS", 7000)
    one, other = checked(tiled).geometry
    assert one.intersection(other).area == 0
    assert not any(part.interiors for part in one.union(other).geoms)
    assert whole["area_km2"].sum() == pytest.approx(900**2, rel=0.02)


def patch(step, count, west=0.0, south=0.0, turn=0):
    """The centres of a square of pixels, turned by some degrees about its middle."""
    x, y = np.meshgrid(*[np.arange(count) - (count - 1) / 2] * 2)
    places = step * ((x + 1j * y).ravel() * np.exp(1j * np.radians(turn)) + (1 + 1j) * count / 2)
    return west + places.real, south + places.imag


def km2(square_degrees):
    return square_degrees * KM_PER_DEGREE**2


@pytest.fixture
def of_views(tmp_path, client):
    """Clusters views of (lon, lat, chosen), an hour apart, in one granule each or all in one."""

    def cluster(views, eps, in_one=False, **clustering):
        tables = [np.broadcast_arrays(*view, 3600.0 * hour) for hour, view in enumerate(views)]
        for number, (lon, lat, chosen, time) in enumerate(
            [np.hstack(tables)] if in_one else tables
        ):
            write_granule(tmp_path / "in" / f"{number}.nc", lon, lat, chosen=chosen, time=time)
        clustering |= {"eps": f"{eps} km", "min_samples": 1, "where": "chosen > 0"}
        source = {"granules": str(tmp_path / "in"), "variables": ["chosen"], "time": "time"}
        job = {"input": source, "clustering": clustering, "output": str(tmp_path / "out.zarr")}
        result = coexdbscan.run(job, client=client, progress=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "The size of a pixel")
            return checked(result)

    return cluster


@pytest.mark.parametrize("in_one", [False, True])
@pytest.mark.parametrize("west", [0.8, -1.0], ids=["beside", "over"])
def test_pixels_are_sized_within_their_own_view(of_views, in_one, west):
    lon, lat = patch(0.25, 20, west, -1.0)
    found = of_views([(*patch(0.01, 6), 1), (lon, lat, lon > west + 2)], 40, in_one)
    assert found["area_km2"].tolist() == pytest.approx([km2(0.06**2), km2(3 * 5)], rel=0.08)


@pytest.mark.parametrize("in_one", [False, True])
@pytest.mark.parametrize(("shift", "turn"), [(0, 0), (0.05, 0), (0.03, 0), (0.02, 25)])
def test_an_overpass_that_sees_no_plume_takes_none_of_its_ground(of_views, in_one, shift, turn):
    lon, lat = patch(0.1, 40)
    plume = (np.abs(lon - 2) < 0.5) & (np.abs(lat - 2) < 0.5)
    views = [(lon, lat, plume), (*patch(0.1, 40, shift, shift, turn), 0)]
    [outline] = of_views(views, 20, in_one).itertuples()
    assert outline.area_km2 == pytest.approx(km2(1), rel=0.03)
    assert [len(part.interiors) for part in outline.geometry.geoms] == [0]


@pytest.mark.parametrize("in_one", [False, True])
def test_the_clusters_of_two_time_steps_overlap(of_views, in_one):
    lon, lat = patch(0.1, 30)
    apart = [{"type": "max_difference", "dim": "chosen", "limit": 0.5}]
    views = [(lon, lat, 1.0 * (lon < 1)), (lon, lat, 2.0 * (lon < 2))]
    found = of_views(views, 20, in_one, constraints=apart)
    assert found["area_km2"].tolist() == pytest.approx([km2(3), km2(6)], rel=0.02)


def test_a_cluster_of_two_overpasses_has_their_union(of_views):
    [outline] = of_views([(*patch(0.1, 20), 1), (*patch(0.1, 20, turn=45), 1)], 20).itertuples()
    assert outline.area_km2 == pytest.approx(km2(4 * (4 - 2 * np.sqrt(2))), rel=0.02)


@pytest.mark.parametrize(("is_shuffled", "in_one"), [(False, False), (True, False), (True, True)])
def test_one_lattice_in_several_parts_has_no_cracks(of_views, is_shuffled, in_one):
    lon, lat = patch(0.1, 40, turn=20)
    chosen, rows = np.hypot(lon - 2, lat - 2) < 1.5, np.arange(len(lon))
    parts = np.array_split(np.random.default_rng(0).permutation(rows) if is_shuffled else rows, 5)
    [outline] = of_views([(lon[p], lat[p], chosen[p]) for p in parts], 40, in_one).itertuples()
    assert outline.area_km2 == pytest.approx(km2(0.01 * chosen.sum()), rel=0.01)
    assert [len(part.interiors) for part in outline.geometry.geoms] == [0]


def test_a_union_is_that_of_shapely():
    random = np.random.default_rng(0)
    low = random.integers(0, 30, (2, 300)) << 20
    (west, south), (east, north) = low, low + (random.integers(1, 8, (2, 300)) << 20)
    label, ones = random.integers(0, 4, 300), np.ones(300)
    sides = (west, south, 1), (east, south, -1), (west, north, -1), (east, north, 1)
    union = united([Corners.at(label, x, y, weight * ones) for x, y, weight in sides])
    boxes = shapely.box(*np.array([west, south, east, north]) * UNIT - [[180], [90]] * 2)
    for number, found in enumerate(polygons(union, 4)):
        assert found.is_valid
        assert found.symmetric_difference(shapely.union_all(boxes[label == number])).area < 1e-5


def test_scattered_points_take_a_given_pixel_and_a_guess_says_so(clustered, tmp_path):
    centres = [(20, 0), (-70, 60), (180, -30), (5, 89)]
    offsets = np.random.default_rng(0).uniform(-4, 4, (2, 12))
    offsets[:, 1] = offsets[:, 0]  # one place is seen twice
    lon, lat = np.hstack([around(centre, *offsets) for centre in centres])
    result = clustered(tmp_path, lon, lat, True, eps=12)
    with pytest.warns(UserWarning, match="poor guess for 100%.*pixel_km"):
        result.outlines()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The size of a pixel")
        found = checked(result, pixel_km="100 m")
    assert found["area_km2"].tolist() == pytest.approx([11 * 0.1**2] * 4, rel=0.01)

    done = command("export", result.path, "outlines", tmp_path / "a.parquet", "--pixel", "100m")
    assert done.returncode == 0 and "guess" not in done.stderr
    assert geopandas.read_parquet(tmp_path / "a.parquet").area_km2.equals(found["area_km2"])
    assert (
        "--pixel 375m" in command("export", result.path, "outlines", tmp_path / "b.parquet").stderr
    )
    done = command("plot", result.path, "--outlines", "--pixel", "100m", "-o", tmp_path / "a.png")
    assert done.returncode == 0 and "guess" not in done.stderr
    for size in (0, float("nan"), "375", 2000):
        with pytest.raises(JobError, match="pixel"):
            result.outlines(size)


def test_given_pixels_unite_across_tiles_and_the_antimeridian(clustered, tmp_path, monkeypatch):
    lon, lat = patch(0.1, 20, 179, -1)
    monkeypatch.setattr(blocks, "TILE_POINTS", 100)
    [outline] = checked(clustered(tmp_path, lon, lat, True, eps=20), pixel_km=15).itertuples()
    assert outline.area_km2 == pytest.approx((1.9 * KM_PER_DEGREE + 15) ** 2, rel=0.005)
    assert [len(part.interiors) for part in outline.geometry.geoms] == [0, 0]


def test_a_selection_keeps_its_clusters_outlines_on_any_workers(clustered, client, tmp_path):
    lon, lat = swath((0, 0))
    result = clustered(tmp_path, lon, lat, np.abs(np.abs(lat) - 1.5) > 0.5)
    expected = result.outlines().iloc[[0, 2]].reset_index(drop=True)
    part = result.select("label != 1")
    assert part.outlines(client=client, progress=False).equals(expected)
    assert result.select("size < 0").outlines().columns.equals(expected.columns)


@pytest.mark.parametrize(
    "clustering",
    [{"eps": "45 km", "min_samples": 3}, {"method": "bacteria_farm", "noise": 0}],
)
def test_each_window_has_its_own_outlines(client, tmp_path, clustering):
    lon, lat = np.hstack([swath((0, 0)), swath((50, 20))])
    time = np.repeat(np.array(["2020-01-01", "2020-01-03"], "datetime64[ns]"), len(lon) // 2)
    columns = {"lon": ("n", lon), "lat": ("n", lat), "time": ("n", time)}
    xr.Dataset(columns).to_netcdf(tmp_path / "a.nc")
    job = {"input": {"granules": str(tmp_path / "a.nc"), "time": "time"}, "window": "1d"}
    job |= {"clustering": clustering, "output": str(tmp_path / "out.zarr")}
    found = checked(coexdbscan.run(job, client=client, progress=False))
    assert (found["centroid_lon"] > 25).equals(found["window"] == time[-1])
    areas = found.groupby("window")["area_km2"].sum()
    assert areas.tolist() == pytest.approx([938 * 910] * 2, rel=0.03)


@pytest.mark.parametrize("suffix", ["geojson", "parquet"])
@pytest.mark.parametrize("any_clusters", [True, False])
def test_exports_hold_the_outlines_and_the_cluster_table(clustered, tmp_path, suffix, any_clusters):
    lon, lat = swath((180, 0))
    result = clustered(tmp_path, lon, lat, np.abs(lat) > 1, min_samples=1 if any_clusters else 999)
    path = tmp_path / f"a.{suffix}"
    done = CliRunner().invoke(main, ["export", str(result.path), "outlines", str(path)])
    assert done.exit_code == 0, done.output
    found = geopandas.read_parquet(path) if suffix == "parquet" else pyogrio.read_dataframe(path)
    expected = result.outlines()
    assert len(found) == len(expected) == 2 * any_clusters
    if any_clusters:
        assert found.crs.equals("EPSG:4326", ignore_axis_order=True)
        assert found.geometry.to_wkb().tolist() == expected.geometry.to_wkb().tolist()
        assert found["area_km2"].tolist() == expected["area_km2"].tolist()
        assert found["size"].tolist() == result.clusters()["size"].tolist()
    if suffix == "geojson":
        assert json.loads(path.read_text())["type"] == "FeatureCollection"


def test_the_missing_extra_is_named(clustered, tmp_path, monkeypatch):
    result = clustered(tmp_path, *swath((0, 0)), True)
    for name in [name for name in sys.modules if name.startswith("coexdbscan.analysis.outlines")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "shapely", None)
    with pytest.raises(ImportError, match=r"shapely.*coexdbscan\[geo\]"):
        result.outlines()
