"""The paper's own data, against labels from an independent slow implementation."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_rand_score

from coexdbscan import CoExDBSCAN, MSEChange, open_result, run
from coexdbscan.core.sphere import chord, unit_vectors
from coexdbscan.partitioning.halos import owners
from tests.archives import command, ranked

pytestmark = pytest.mark.slow

PLAIN = {"eps": "150 km", "min_samples": 30}
GATED = {
    "eps": "556 km",
    "min_samples": 200,
    "constraints": [{"type": "mse_change", "x": "x", "y": "y", "delta": 1e-5}],
}


@pytest.fixture(scope="module")
def expected(data):
    return pd.read_csv(data / "iasi" / "expected.csv")


@pytest.fixture
def job(data, tmp_path):
    return {
        "input": {
            "granules": str(data / "iasi" / "granules"),
            "variables": {"h2o": "h2o", "delta_d": "delta_d"},
        },
        "features": {"x": "log(h2o) / 0.2", "y": "delta_d / 20"},
        "clustering": GATED,
        "output": str(tmp_path / "clusters.zarr"),
    }


def test_from_the_command_line(job, expected, tmp_path):
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    done = command("run", tmp_path / "job.yaml")
    assert done.returncode == 0, done.stderr
    assert "38,734 kept" in done.stderr
    np.testing.assert_array_equal(
        ranked(open_result(job["output"])).label, expected.sphere_mse_change
    )


@pytest.mark.parametrize("size", [None, 30, 5, 1])
def test_plain_in_any_tiles(job, expected, client, size):
    result = run(job | {"clustering": PLAIN, "tiles": {"size": size} if size else {}}, client)
    np.testing.assert_array_equal(ranked(result).label, expected.sphere_plain)


@pytest.mark.parametrize("size", [30, 5])
def test_exact_tiles(job, expected, client, size):
    result = run(job | {"tiles": {"size": size, "exact": True}}, client)
    np.testing.assert_array_equal(ranked(result).label, expected.sphere_mse_change)


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_a_zarr_copy(job, expected, client, data, tmp_path):
    for number, path in enumerate(sorted((data / "iasi" / "granules").iterdir())):
        copy = tmp_path / "copy" / f"{path.stem}.zarr"
        xr.load_dataset(path).drop_encoding().to_zarr(copy, zarr_format=2 + number % 2)
    job["input"]["granules"] = str(tmp_path / "copy")
    np.testing.assert_array_equal(ranked(run(job, client)).label, expected.sphere_mse_change)


@pytest.mark.parametrize("size", [30, 60])
def test_tiles_leave_no_seam(job, expected, client, size):
    result = run(job | {"tiles": {"size": size}}, client)
    found, whole = ranked(result), expected.sphere_mse_change.to_numpy()
    lon, lat, tiled = (found[name].to_numpy(copy=True) for name in ("lon", "lat", "label"))
    tile = owners(result.tiles()[["west", "east", "south", "north"]].to_numpy(copy=True), lon, lat)
    a, b = KDTree(unit_vectors(lon, lat)).query_pairs(chord(55.6), output_type="ndarray").T
    a, b = a[tile[a] != tile[b]], b[tile[a] != tile[b]]
    figures = (
        (tiled[a] != tiled[b]).mean() - (whole[a] != whole[b]).mean(),
        (tiled.max() + 1) / (whole.max() + 1),
        adjusted_rand_score(whole, tiled),
    )
    print("extra share of pairs cut %.3f, clusters %.2f times, ARI %.2f" % figures)  # noqa: UP031
    assert abs(figures[0]) <= 0.03
    assert 0.8 <= figures[1] <= 1.25
    assert figures[2] >= 0.6


def test_the_estimator_on_the_papers_coordinates(data, expected):
    files = sorted((data / "iasi" / "granules").iterdir())
    raw = pd.concat(xr.load_dataset(path).to_dataframe() for path in files).astype(float)
    lon = raw.lon * np.cos(np.radians(raw.lat))
    scaled = np.column_stack([lon / 0.5, raw.lat / 0.5, np.log(raw.h2o) / 0.2, raw.delta_d / 20])
    model = CoExDBSCAN(10, 200, spatial_dims=[0, 1], constraints=[MSEChange(2, 3, 1e-5)])
    np.testing.assert_array_equal(model.fit_predict(scaled), expected.paper_mse_change)
    assert np.bincount(CoExDBSCAN(10, 200).fit_predict(scaled) + 1).tolist() == [
        803,
        32318,
        1170,
        4443,
    ]


def test_the_estimator_on_the_papers_synthetic_data(data):
    table = pd.read_csv(data / "synthetic.csv")
    model = CoExDBSCAN(
        0.1, 20, spatial_dims=["x", "y", "z"], constraints=[MSEChange("x", "z", 9e-6)]
    )
    np.testing.assert_array_equal(model.fit_predict(table), table.expected)
