"""Directions are circular in local features, the cluster table, `aggregate` and `grid`."""

import numpy as np
import pytest
import xarray as xr
from scipy.stats import circmean, circstd

from coexdbscan import run
from coexdbscan.analysis.aggregates import quantiles
from coexdbscan.core.sphere import KM_PER_DEGREE
from tests.archives import ranked

STATISTICS = {
    "mean": {"local": "mean"},
    "median": {"local": "median"},
    "high": {"local": "quantile", "q": 0.9},
    "std": {"local": "std"},
    "gradient": {"local": "gradient"},
}
LON, LAT = (axis.ravel() for axis in np.meshgrid(np.arange(178, 182, 0.1), np.arange(-2, 2, 0.1)))
# It turns from 20° west of north to 20° east of it, across the antimeridian.
VEER = 10 * (LON - 180) + np.random.default_rng(0).uniform(-10, 10, len(LON))
COLUMNS = {
    "veer": (VEER, "1"),
    "wind": (VEER % 360, "degree"),
    "signed": (np.radians(VEER % 360 - 180), "rad"),
    "zenith": (VEER + 90, "degree"),
    "phase": (VEER * 100, "degree"),  # unwrapped, over many turns
    "u": (np.sin(np.radians(VEER)), "m/s"),
    "v": (np.cos(np.radians(VEER)), "m/s"),
}


def apart(first, second):
    """The angle from `second` to `first`, the short way."""
    return (np.asarray(first) - second + 180) % 360 - 180


def clustered(client, folder, features, **keys):
    folder.mkdir(exist_ok=True)
    columns = {name: ("n", values, {"units": units}) for name, (values, units) in COLUMNS.items()}
    xr.Dataset({"lon": ("n", LON), "lat": ("n", LAT), **columns}).to_netcdf(folder / "a.nc")
    job = {
        "input": {"granules": str(folder / "a.nc"), "variables": {name: name for name in COLUMNS}},
        "features": features,
        "clustering": {"eps": "20 km", "min_samples": 3},
        "output": str(folder / "out.zarr"),
    }
    return run(job | keys, client=client, progress=False)


LOCAL = {
    f"{of}_{name}": {**keys, "of": of, "within": "80 km"}
    for of in ("veer", "wind", "signed", "zenith", "phase")
    for name, keys in STATISTICS.items()
}


@pytest.fixture(scope="module")
def local(tmp_path_factory, client):
    return ranked(clustered(client, tmp_path_factory.mktemp("local"), LOCAL))


@pytest.mark.parametrize("name", STATISTICS)
def test_local_statistics_do_not_see_north(local, name):
    expected, wind = local[f"veer_{name}"], local[f"wind_{name}"]
    signed = np.degrees(local[f"signed_{name}"])
    if name in ("std", "gradient"):
        np.testing.assert_allclose([wind, signed], [expected] * 2, rtol=0.01)
    else:
        np.testing.assert_allclose(
            [apart(wind, expected), apart(signed, expected + 180)], 0, 0, 0.05
        )
        assert wind.between(0, 360, "left").all() and signed.between(-180, 180).all()
    assert local.wind_gradient.median() == pytest.approx(10 / KM_PER_DEGREE, rel=0.05)


@pytest.mark.parametrize("name", STATISTICS)
def test_zenith_angles_and_unwrapped_phases_stay_ordinary_numbers(local, name):
    expected, shift = local[f"veer_{name}"], 0 if name in ("std", "gradient") else 90
    np.testing.assert_allclose(local[f"zenith_{name}"], expected + shift, atol=1e-9)
    np.testing.assert_allclose(local[f"phase_{name}"], expected * 100, atol=1e-7)


def test_local_directions_have_the_same_bits_at_any_tiling(local, tmp_path, client):
    result = clustered(client, tmp_path, LOCAL, tiles={"max_points": 700})
    assert result.records[0].tiles > 1
    assert ranked(result).equals(local)


DERIVED = {
    "renamed": "wind",
    "again": "renamed",
    "reversed": "(signed * 180 / pi + 180) % 360",
    "from_parts": "degrees(arctan2(u, v)) % 360",
    "chosen": "wind if u > -2 else 0",
    "converted": "degrees(radians(wind))",
}


@pytest.fixture(scope="module")
def result(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("derived")
    axes = {"lat": np.unique(LAT), "lon": np.unique(LON)}
    field = xr.DataArray((VEER % 360).reshape(40, 40), axes, name="dir", attrs={"units": "degree"})
    field.to_netcdf(folder / "field.nc")
    features = DERIVED | {
        "sampled": {"sample": folder / "field.nc", "path": "dir"},
        "smooth": {"local": "mean", "of": "sampled", "within": "50 km"},
    }
    return clustered(client, folder, features)


def test_the_cluster_table_follows_directions_through_features(result):
    [row] = result.clusters().to_dict("records")
    for name in ("wind", "sampled", *DERIVED):
        assert row[f"{name}_mean"] == pytest.approx(circmean(VEER, 360)), name
        assert row[f"{name}_std"] == pytest.approx(circstd(VEER, 360)), name
    assert abs(apart(row["smooth_mean"], VEER.mean())) < 0.5


@pytest.mark.parametrize("most_values", [100, quantiles.MOST_VALUES])
@pytest.mark.parametrize("of", ["wind", "again", "sampled", "degrees(arctan2(u, v)) % 360"])
def test_aggregates(result, monkeypatch, of, most_values):
    monkeypatch.setattr(quantiles, "MOST_VALUES", most_values)
    [row] = result.aggregate(
        mean=f"mean({of})",
        std=f"std({of})",
        median=f"median({of})",
        low=f"quantile({of}, 0.1)",
        western=f"weighted_mean({of}, veer < 5)",
    ).itertuples()
    assert row.mean == pytest.approx(circmean(VEER, 360))
    assert row.std == pytest.approx(circstd(VEER, 360))
    assert [row.median, row.low] == pytest.approx(np.quantile(VEER, [0.5, 0.1]) % 360)
    assert row.western == pytest.approx(circmean(VEER[VEER < 5], 360))


def test_aggregates_of_other_angles(result):
    table = result.aggregate(lon="mean(lon)", zenith="mean(zenith)", phase="median(phase)")
    expected = [179.95, VEER.mean() + 90, np.median(VEER) * 100]
    assert table[["lon", "zenith", "phase"]].iloc[0].tolist() == pytest.approx(expected)


def test_composites(result):
    maps = result.grid(2, composites=["again", "phase"], region=(177.95, -176.05, -2.05, 1.95))
    for subset in ("seen", "in_cluster"):
        for row, column in np.ndindex(2, 2):
            values = VEER[((LAT > -0.05) == row) & ((LON > 179.95) == column)]
            found = [
                maps[f"{name}_{subset}"][row, column].item()
                for name in ("again_mean", "again_std", "phase_mean")
            ]
            expected = circmean(values, 360), circstd(values, 360), 100 * values.mean()
            assert found == pytest.approx(expected)
    assert maps["again_mean_seen"][:, 2].isnull().all()
