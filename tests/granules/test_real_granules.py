"""Real granules of nine products, read from a job alone and held to independent statistics."""

import json

import numpy as np
import pytest

from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.spans import probe
from tests.granules.reading import dates, make_job, read

PRODUCTS = [
    "ascat_wind",
    "ghrsst_amsr2",
    "ghrsst_modis",
    "gosat_ch4",
    "musica_iasi",
    "olci_cube_zarr",
    "s5p_ch4_orbit",
    "s5p_ch4_qa",
    "sentinel6_alt",
    "tempo_no2",
]


def index_entry(data, product):
    index = json.loads((data / "granules/index.json").read_text())["granules"]
    entries = {item["path"].partition("/")[0]: item for item in index}
    assert sorted(entries) == PRODUCTS
    return entries[product] | {"path": data / "granules" / entries[product]["path"]}


def inputs_for(entry):
    science, time = entry["science"][0], entry["time"]["variables"]
    if entry["science_selection"]:
        science += "[:, 0, 7]"
        time = [{"path": "Date", "units": "YYYYMMDD"}, {"path": "Time", "units": "hhmmss"}]
    # The statistics count the fill that GOSAT leaves undeclared.
    spec = {"path": science} | ({"not_fill": -9999.99} if science == "xch4" else {})
    return {"variables": {"x": spec}} | ({"time": time} if len(time) > 1 else {})


def assert_statistics(stats, lon, lat, x, time):
    assert len(x) == stats["n_valid"]
    if stats["lon"]["max"] > 180:
        lon = lon % 360
    for values, name in ((lon, "lon"), (lat, "lat"), (x, "science")):
        found = {"min": values.min(), "max": values.max(), "mean": values.mean()}
        assert found == pytest.approx(stats[name], rel=1e-6)
    for found, name in ((time.min(), "first_time"), (time.max(), "last_time")):
        error = np.datetime64(int(found), "ns") - np.datetime64(stats[name].rstrip("Z"))
        assert abs(error) <= np.timedelta64(20, "s")


@pytest.mark.parametrize("product", PRODUCTS)
def test_what_is_read_matches_the_statistics(data, product):
    item = index_entry(data, product)
    got = read(make_job(item["path"], window="1d", **inputs_for(item)))
    assert_statistics(item["stats"], got.lon, got.lat, got.values["x"], got.time)
    assert len(got.index) + sum(got.dropped.values()) == item["stats"]["n_total"]


@pytest.mark.parametrize("product", PRODUCTS)
def test_a_probe_holds_what_is_read(data, product):
    item = index_entry(data, product)
    job = make_job(item["path"], window="1 min", **inputs_for(item))
    got, found = read(job), probe(job, *list_granules(job))
    assert found.span.first <= got.window.min() <= got.window.max() <= found.span.last
    assert found.units == got.units


def test_a_packed_quality_of_forty_hundredths_passes(data):
    variables = ["PRODUCT/methane_mixing_ratio", "PRODUCT/qa_value"]
    job = make_job(
        index_entry(data, "s5p_ch4_qa")["path"], variables=variables, where="qa_value >= 0.4"
    )
    assert len(read(job).index) == 3


@pytest.mark.parametrize(
    "where", ["quality_level == 5", "flag(quality_level, '5_best_quality_data')"]
)
def test_best_quality_sea_surface_temperatures(data, where):
    variables = ["sea_surface_temperature", "quality_level"]
    job = make_job(index_entry(data, "ghrsst_amsr2")["path"], variables=variables, where=where)
    assert len(read(job).index) == 28_739


def test_bit_fields_keep_values_outside_their_declared_range(data):
    got = read(make_job(index_entry(data, "ghrsst_amsr2")["path"], variables=["l2p_flags"]))
    assert "missing l2p_flags" not in got.dropped
    assert got.values["l2p_flags"].max() > 2047


def test_the_offset_is_that_of_the_observations_and_not_of_an_ancillary_field(data):
    path, variables = data / "products/viirs_sst", ["sea_surface_temperature"]
    with pytest.raises(GranuleError, match=r"\[time, sst_dtime\]"):
        read(make_job(path, window="1d", variables=variables))
    got = read(make_job(path, window="1d", variables=variables, time=["time", "sst_dtime"]))
    assert dates(np.sort(got.time)[[0, -1]], "ms") == [
        "2019-08-05T20:37:02.000",
        "2019-08-05T20:38:02.500",
    ]


def test_the_undeclared_fill_in_gosat_stops_a_run(data):
    with pytest.raises(JobError, match=r"`xch4: {path: xch4, fill: -9999.99}`"):
        read(make_job(index_entry(data, "gosat_ch4")["path"], variables=["xch4"]))


@pytest.mark.parametrize(
    ("product", "advice"),
    [
        ("s5p_ch4_orbit", r"\[PRODUCT/time, PRODUCT/delta_time\]"),
        ("s5p_ch4_qa", r"\[PRODUCT/time, PRODUCT/delta_time\]"),
        ("ghrsst_modis", r"\[time, sst_dtime\]"),
    ],
)
def test_a_reference_time_is_refused_for_windows(data, product, advice):
    item = index_entry(data, product)
    with pytest.raises(GranuleError, match=f"window needs .* {advice}"):
        read(make_job(item["path"], window="12h", variables=item["science"][:1]))
