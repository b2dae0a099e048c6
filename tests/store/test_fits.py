"""The cluster table's r², standard errors and missing values, against SciPy and pandas."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import linregress

from coexdbscan import open_result, run
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.arrays import open_array
from coexdbscan.store.groups import TABLE
from coexdbscan.store.migrate import Fit, derived_columns
from tests.archives import ranked
from tests.granules.reading import job_dict, soundings
from tests.store.test_formats import Stored


def assert_like_scipy(table, rows, x, y):
    clusters = rows.query("label >= 0").groupby(["window", "label"])
    for row, (_, members) in zip(table.itertuples(), clusters, strict=True):
        expected = np.nan, np.nan
        if len(members) > 1:
            line = linregress(members[x], members[y])
            expected = line.rvalue**2, line.stderr if len(members) > 2 else np.nan
        assert (row.r2, row.slope_stderr) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("tiles", [{}, {"size": 10}])
def test_fits_and_missing_values(tmp_path, client, tiles):
    rng = np.random.default_rng(0)
    place = np.repeat(np.arange(6), [1, 2, 3, 60, 200, 90])
    a, b, noise, gappy = rng.normal(size=(4, len(place)))
    gappy = np.where((noise < 0.5) | (place == 3), np.nan, gappy + 1e9)
    lon = 10.0 * place + rng.uniform(-0.1, 0.1, len(place))
    path = soundings(tmp_path / "a.nc", lon=lon, a=a, b=b + a, c=a - b + noise, gappy=gappy)
    gates = [{"type": "mse_change", "x": x, "y": "c", "delta": 1e9} for x in ("a", ["a", "b"])]
    job = job_dict(
        path,
        variables={"a": "a", "b": "b", "c": "c", "gappy": {"path": "gappy", "optional": True}},
        clustering={"min_samples": 1, "constraints": gates},
        output=tmp_path / "out.zarr",
    )
    result = run(job | {"tiles": tiles}, client=client, progress=False)
    table, rows = result.clusters(), ranked(result)
    assert table["size"].tolist() == [1, 2, 3, 60, 200, 90]
    shifted = (rows.gappy - 1e9).groupby(rows.label)
    np.testing.assert_allclose(table.gappy_mean - 1e9, shifted.mean(), atol=1e-6)
    np.testing.assert_allclose(table.gappy_std, shifted.std(ddof=0), atol=1e-6)
    assert_like_scipy(table, rows, "a", "c")

    errors = table[["slope_stderr_2_on_a", "slope_stderr_2_on_b"]].to_numpy()
    assert np.isnan(errors[:3]).all()
    for label, members in list(rows.groupby("label"))[3:]:
        design = np.column_stack([members.a, members.b, np.ones(len(members))])
        [squares] = np.linalg.lstsq(design, members.c)[1]
        covariance = np.linalg.inv(design.T @ design) * squares / (len(members) - 3)
        np.testing.assert_allclose(errors[label], np.sqrt(covariance.diagonal()[:2]))
        assert table.r2_2[label] == pytest.approx(1 - squares / len(members) / np.var(members.c))

    for unstored in ("west", "a_std", "c_std"):
        stored = {name: table[name].to_numpy() for name in table if name != unstored}
        for name, column in derived_columns([Fit("", ("a",), "c")], stored).items():
            pd.testing.assert_series_equal(pd.Series(column, name=name), table[name])


def test_windows_of_format_1_gain_them(tmp_path, client):
    stored = Stored(tmp_path, 1, client)
    stored.add_day(2)
    stored.run()
    result = open_result(stored.output)
    arrays = {r.start: open_array(OnDisk(stored.output) / r.group / TABLE) for r in result.records}
    assert ["r2" in each.attributes["statistics"] for each in arrays.values()] == [0, 0, 1]
    assert_like_scipy(result.clusters(), ranked(result), "speed", "column")
