import netCDF4
import numpy as np
import pytest
import xarray as xr
from ruamel.yaml import YAML
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score

from coexdbscan import CoExDBSCAN, MSEChange, SameFit
from coexdbscan.core.sphere import arc_km, unit_vectors
from coexdbscan.errors import JobError
from coexdbscan.synthetic import (
    SCENES_WITH_BORDERS,
    SCENES_WITHOUT_BORDERS,
    Mission,
    archive,
    correlated_scene,
    paper_data,
    scene_events,
    smooth_field,
    write_archive,
)


def window(mission, number):
    first = number * mission.per_window
    granules = [mission.granule(n) for n in range(first, first + mission.per_window)]
    return {name: np.concatenate([granule[name] for granule in granules]) for name in granules[0]}


def cluster(mission, observed, gated):
    """The labels that the mission's suggested settings give."""
    settings = mission.clustering()
    features = [np.log(observed["h2o"]) / 0.2, observed["delta_d"] / 20]
    return CoExDBSCAN(
        eps=float(settings["eps"].removesuffix(" km")),
        min_samples=settings["min_samples"],
        metric="great_circle",
        spatial_dims=[0, 1],
        constraints=[MSEChange(2, 3, settings["constraints"][0]["delta"])] if gated else [],
    ).fit_predict(np.column_stack([observed["lon"], observed["lat"], *features]))


def files(folder):
    return sorted(folder.glob("granules/*/*.nc"))


def test_paper_data_is_table_1(data):
    table = np.loadtxt(data / "synthetic.csv", delimiter=",", skiprows=1)
    points, truth = paper_data(1234)
    np.testing.assert_allclose(points, table[:, :3], rtol=1e-15)
    np.testing.assert_array_equal(truth, table[:, 3])
    model = CoExDBSCAN(eps=0.1, min_samples=20, constraints=[MSEChange(0, 2, 9e-6)])
    np.testing.assert_array_equal(model.fit_predict(points), table[:, 4])


@pytest.mark.parametrize("per_window", [1, 4, 14, 30])
def test_each_window_covers_the_globe_with_exact_counts(per_window):
    mission = Mission(2 * per_window, 12_000 // per_window, per_window)
    for number in range(2):
        observed = window(mission, number)
        assert len(observed["lon"]) == mission.observations * per_window
        assert mission.window_start(number) <= observed["time"].min()
        assert observed["time"].max() < mission.window_start(number + 1)
        boxes = np.histogram2d(observed["lon"], observed["lat"], (6, 3), [(-180, 180), (-90, 90)])
        assert boxes[0].min() > 50


def test_granules_are_sun_synchronous_swaths_in_scan_order():
    mission = Mission(10_220, 5000)
    for number in (0, 5, 17, 10_219):
        granule = mission.granule(number)
        assert (np.diff(granule["time"]) >= np.timedelta64(0)).all()
        steps = np.diff(unit_vectors(granule["lon"], granule["lat"]), axis=0)
        assert np.median(arc_km(np.linalg.norm(steps, axis=1))) < 200
        solar = granule["time"].astype(np.int64) / 3600 + granule["lon"] / 15
        assert np.abs(solar[np.abs(granule["lat"]) < 10] % 12 - 9.5).max() < 0.9


def test_the_gate_finds_air_masses_that_density_alone_joins():
    mission = Mission(seed=11)
    observed = window(mission, 0)
    assert adjusted_rand_score(observed["truth"], cluster(mission, observed, gated=True)) > 0.8
    assert adjusted_rand_score(observed["truth"], cluster(mission, observed, gated=False)) < 0.5


def test_touching_air_masses_are_parted_by_their_values_alone():
    mission = Mission(observations=2000, seed=11, touching=True)
    observed = window(mission, 0)
    assert cluster(mission, observed, gated=False).max() == 0
    columns = [observed["lon"], observed["lat"], np.log(observed["h2o"]), observed["delta_d"]]
    labels = CoExDBSCAN(
        470, 10, metric="great_circle", spatial_dims=[0, 1], constraints=[SameFit(x=2, y=3)]
    ).fit_predict(np.column_stack(columns))
    assert adjusted_rand_score(observed["truth"], labels) > 0.9


@pytest.mark.parametrize(("windows", "per_window"), [(6, 14), (60, 4)])
def test_a_scene_follows_its_events(windows, per_window):
    mission = Mission(windows * per_window, 4000 // per_window, per_window, scene=True)
    present, sides = {0, 2, 3, 5, 8}, set()
    for number in range(windows):
        for event in scene_events(windows):
            if event.window == number:
                present = present - set(event.before) | set(event.after)
        observed = window(mission, number)
        inside = observed["truth"] >= 0
        assert set(observed["truth"][inside]) == present
        labels = cluster(mission, observed, gated=False)
        assert labels.max() + 1 == len(present)
        assert adjusted_rand_score(observed["truth"][inside], labels[inside]) > 0.99
        sides.add(np.sign(np.median(observed["lon"][observed["truth"] == 0])))
    assert sides == {-1, 1}


def test_files_hold_the_recipes_arrays_however_they_were_written(tmp_path, monkeypatch):
    write_archive(tmp_path / "serial", 3, 200, seed=4)
    monkeypatch.setitem(archive._PARALLEL_OBSERVATIONS, "flat", 0)
    write_archive(tmp_path / "parallel", 3, 200, seed=4)
    for folder in tmp_path.iterdir():
        assert len(files(folder)) == 3
        for number, path in enumerate(files(folder)):
            with xr.open_dataset(path) as dataset:
                assert dataset["h2o"].dtype == np.float32 and dataset["h2o"].encoding["zlib"]
                for name, values in Mission(3, 200, seed=4).granule(number).items():
                    np.testing.assert_array_equal(dataset[name], values)


def test_musica_profiles_hold_the_values_at_the_jobs_level(tmp_path):
    job = YAML(typ="safe").load(
        write_archive(tmp_path, 1, 300, layout="musica", unused=50).read_text()
    )
    expected = Mission(1, 300).granule(0)
    with netCDF4.Dataset(files(tmp_path)[0]) as file:
        vapour, altitude = file["musica_wv"][:], file["musica_altitude_levels"][:]
        sizes = {name: variable[:].nbytes for name, variable in file.variables.items()}
    assert vapour.shape == (300, 2, 29) and vapour.mask.any()
    level = np.abs(altitude - job["input"]["level"]["nearest"]).argmin(axis=1)
    assert len(set(level)) > 1
    h2o, hdo = vapour[np.arange(300), :, level].T
    np.testing.assert_array_equal(h2o, expected["h2o"])
    np.testing.assert_allclose(1000 * (hdo / h2o - 1), expected["delta_d"], atol=1e-3)
    unused = sum(size for name, size in sizes.items() if "avk" in name)
    assert 49 < unused / (sum(sizes.values()) - unused) < 51


def test_an_archive_is_reused_or_replaced_but_never_overwrites_a_users_job(tmp_path):
    job = write_archive(tmp_path, 3, 10)
    stamps = [path.stat().st_mtime_ns for path in files(tmp_path)]
    write_archive(tmp_path, 3, 10)
    assert [path.stat().st_mtime_ns for path in files(tmp_path)] == stamps
    write_archive(tmp_path, 2, 10)
    assert len(files(tmp_path)) == 2
    job.write_text("output: mine.zarr")
    with pytest.raises(JobError, match="choose another folder"):
        write_archive(tmp_path, 2, 10)
    assert job.read_text() == "output: mine.zarr"


@pytest.mark.parametrize("options", [{"granules": 0}, {"layout": "round"}, {"scene": True}])
def test_bad_recipes_are_refused(tmp_path, options):
    with pytest.raises(JobError):
        write_archive(tmp_path, **options)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_a_smooth_field_has_the_stated_variance_and_correlation(dimensions):
    here = np.random.default_rng(0).uniform(0, 5000, (500, dimensions))
    distances = np.array([0, 2.5, 5, 10, 20])
    positions = np.concatenate([here + r / np.sqrt(dimensions) for r in distances])
    fields = np.hstack([smooth_field(positions, 5, seed).reshape(5, -1) for seed in range(20)])
    covariances = (fields * fields[0]).mean(axis=1)
    np.testing.assert_allclose(covariances, np.exp(-(distances**2) / (2 * 5**2)), atol=0.06)


def test_a_smooth_field_at_one_position_does_not_depend_on_the_others():
    positions = np.random.default_rng(0).uniform(0, 50, (100, 2))
    np.testing.assert_allclose(smooth_field(positions[::7], 5), smooth_field(positions, 5)[::7])


@pytest.mark.parametrize("name", SCENES_WITHOUT_BORDERS + SCENES_WITH_BORDERS)
def test_a_correlated_scene_is_a_seeded_grid_of_connected_regions(name):
    points, truth = correlated_scene(name, seed=3)
    assert points.shape == (14_400, 4) and np.isfinite(points).all()
    np.testing.assert_array_equal(points[:, :2], list(np.ndindex(120, 120)))
    np.testing.assert_array_equal(points, correlated_scene(name, seed=3)[0])
    assert (points[:, 3] != correlated_scene(name, seed=4)[0][:, 3]).all()
    regions = 1 if name in SCENES_WITHOUT_BORDERS else 2 if name == "front on a ramp" else 4
    assert set(truth) == set(range(regions))
    for region in range(regions):
        assert ndimage.label(truth.reshape(120, 120) == region, np.ones((3, 3)))[1] == 1


@pytest.mark.parametrize("cells", [1, 2, 4])
def test_blurred_noise_has_the_correlation_of_its_blur(cells):
    y = correlated_scene(f"noise blurred by {cells}")[0][:, 3].reshape(120, 120)
    assert y.std() == pytest.approx(1)
    correlation = np.corrcoef(y[cells:].ravel(), y[:-cells].ravel())[0, 1]
    assert correlation == pytest.approx(np.exp(-1 / 4), abs=0.05)


def test_uneven_noise_grows_across_the_scene():
    y = np.vstack(
        [correlated_scene("uneven noise", s)[0][:, 3].reshape(120, 120) for s in range(9)]
    )
    assert y[:, -5:].std() / y[:, :5].std() == pytest.approx(2.9, rel=0.15)


def test_regions_have_their_levels_and_slopes():
    def lines(name):
        points, truth = correlated_scene(name)
        return np.sort([np.polyfit(*points[truth == k, 2:].T, 1) for k in range(4)], axis=0).T

    slopes, levels = lines("four levels, blurred by 1")
    np.testing.assert_allclose(slopes, 0, atol=0.07)
    np.testing.assert_allclose(levels, [0, 2, 4, 6], atol=0.25)
    slopes, levels = lines("four slopes, blurred by 2")
    np.testing.assert_allclose(slopes, [-1.5, -0.5, 0.5, 1.5], atol=0.07)
    np.testing.assert_allclose(levels, 0, atol=0.5)


def test_an_unknown_scene_is_refused_with_the_names():
    with pytest.raises(JobError, match=r"name must be one of .*'front on a ramp'.*not 'front'"):
        correlated_scene("front")
