"""`error` of `same_fit`, through a job file."""

import numpy as np
import pandas as pd
import pytest

from coexdbscan import CoExDBSCAN, SameFit, run
from coexdbscan.errors import CoExDBSCANError, JobError
from tests.archives import ranked, write_archive

JOB = """\
input:
  granules: in
  variables: {{v: v, e: {{path: e, optional: {optional}}}}}
features: {{doubled: 2 * e}}
clustering:
  eps: 250 km
  min_samples: 4
  where: {where}
  constraints:
    - {{type: same_fit, y: v, error: {error}}}
tiles: {tiles}
output: out.zarr
"""
TILES = ["{}", "{size: 12}"]


@pytest.fixture
def table():
    """A step of 3 at the equator. Every third observation is a hundred times less certain."""
    lat, lon = np.mgrid[-15:15, 0:30].reshape(2, -1) + 0.5
    e = np.resize([0.3, 0.3, 30], len(lon))
    v = np.random.default_rng(0).normal(3 * (lat > 0), e)
    return pd.DataFrame({"lon": lon, "lat": lat, "v": v, "e": e})


@pytest.fixture
def run_on(tmp_path, client):
    def run_on(table, tiles="{}", error="e", optional="false", where="null"):
        write_archive(tmp_path / "in", table[["lon", "lat"]], table[["v", "e"]].to_dict("series"))
        job = tmp_path / "job.yaml"
        job.write_text(JOB.format(tiles=tiles, error=error, optional=optional, where=where))
        return run(job, client, progress=False)

    return run_on


def fitted(table, error="e"):
    constraints = [SameFit(y="v", error=error)]
    model = CoExDBSCAN(250, 4, metric="great_circle", spatial_dims=[0, 1], constraints=constraints)
    return model.fit(table)


@pytest.mark.parametrize("tiles", TILES)
@pytest.mark.parametrize("error", ["e", "doubled"])
def test_a_variable_or_a_feature_weighs_the_observations(run_on, table, tiles, error):
    result, model = run_on(table, tiles, error), fitted(table)
    np.testing.assert_array_equal(ranked(result).label, model.labels_)
    found = result.borders(lines=False).drop(columns="window")
    pd.testing.assert_frame_equal(found, model.borders_, rtol=1e-6)
    np.testing.assert_allclose(found.step, [3], atol=0.3)
    assert not model.borders_.equals(fitted(table, error=None).borders_)


@pytest.mark.parametrize("tiles", TILES)
def test_a_missing_optional_error_sets_its_row_aside(run_on, table, tiles):
    table.loc[::50, "e"] = np.nan
    labels, known = ranked(run_on(table, tiles, optional="true")).label, table.e.notna()
    assert labels[~known].tolist() == [-3] * 18
    np.testing.assert_array_equal(labels[known], fitted(table[known]).labels_)


def test_a_missing_error_drops_its_row(run_on, table):
    table.loc[::50, "e"] = np.nan
    result = run_on(table)
    assert result.granules["missing e"].sum() == 18
    np.testing.assert_array_equal(ranked(result).label, fitted(table.dropna()).labels_)


@pytest.mark.parametrize("tiles", TILES)
@pytest.mark.parametrize("value", [0, -2])
def test_an_error_that_is_not_positive_stops_the_run_unless_left_out(run_on, table, tiles, value):
    table.loc[400, "e"] = value
    with pytest.raises(CoExDBSCANError, match=f"'e', which must be above 0 but holds {value}"):
        run_on(table, tiles)
    labels = ranked(run_on(table, tiles, where="e > 0")).label
    assert labels[400] == -3
    np.testing.assert_array_equal(labels.drop(400), fitted(table.drop(400)).labels_)


@pytest.mark.parametrize(("error", "message"), [("sigma", "sigma"), ("[e, doubled]", "one dim")])
def test_an_error_must_name_one_column(run_on, table, error, message):
    with pytest.raises(JobError, match=message):
        run_on(table, error=error)
