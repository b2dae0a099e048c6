"""What `init` takes from the table of products, and the windows that it chooses."""

import re

import numpy as np
import pytest
from click.testing import CliRunner

from coexdbscan.analysis.advice.check import check
from coexdbscan.analysis.advice.starter import write_job
from coexdbscan.analysis.advice.trials import trial_job
from coexdbscan.cli.group import main
from coexdbscan.granules.products.table import matching, with_choices
from coexdbscan.pipeline.methods.registry import load_job
from tests.granules.reading import dates, make_job, read, write

RAMP = np.array([1.0, 2, 3])
ROW = ("n", RAMP)
HOURS = {"units": "hours since 2020-01-01"}
ENTRIES = with_choices({})


def first_job(path, *variables):
    """The job that `init` writes, and what it says."""
    target = path.parent / "job.yaml"
    said = " ".join(write_job(path, target, variables, overwrite=True))
    return load_job(target), said


def swath(folder, variables, **about):
    return write(folder / "a.nc", {"lon": ROW, "lat": ROW, **variables}, **about)


def omi(folder, flags=(0, 1, 0), **variables):
    """A file with no date but its TAI93 seconds, which are 2015-01-21T00:00:00 in UTC."""
    fields = {"ColumnAmountNO2Trop": ROW, "VcdQualityFlags": ("n", list(flags)), **variables}
    places = {"Longitude": ROW, "Latitude": ROW, "Time": ("n", [695_952_008.0] * 3)}
    arrays = {f"NO2/Data Fields/{name}": each for name, each in fields.items()}
    arrays |= {f"NO2/Geolocation Fields/{name}": each for name, each in places.items()}
    return write(folder / "a.nc", arrays)


def test_every_entry_gives_keys_that_a_job_takes():
    for title, entry in ENTRIES.items():
        patterns = [*entry.variables, entry.lon, entry.lat, entry.quality and entry.quality.path]
        for pattern in filter(None, patterns):
            level = {"nearest": 1, "in": "z"} if re.search(r"\[.*level", pattern) else None
            trial_job("a", {"variables": {"v": pattern}, "level": level, "time": entry.time})
        has_level = any(re.search(r"\[.*level", pattern) for pattern in entry.variables)
        assert has_level == bool(entry.level), title


def test_no_entry_is_hidden_by_an_earlier_one():
    unconditional = []
    for title, entry in ENTRIES.items():
        names = [pattern.partition("[")[0] for pattern in entry.variables]
        paths = [name.lstrip("/").replace("*", "1") for name in names]
        assert not [pattern for pattern in unconditional if matching(pattern, paths)], title
        unconditional += [] if entry.attributes or entry.has else names


def test_an_entry_gives_the_variable_the_time_and_the_filter(tmp_path):
    job, said = first_job(omi(tmp_path, Albedo=ROW, AlbedoError=ROW))
    got = read(job)
    assert got.values["columnamountno2trop"].tolist() == [1, 3]
    assert dates(got.time) == ["2015-01-21T00:00:00"] * 2
    assert '"OMI nitrogen dioxide" in the table of products. Confirmed by HARP' in said


@pytest.mark.parametrize(("flags", "variables"), [((1, 1, 1), []), ((0, 1, 0), ["Albedo"])])
def test_the_filter_is_only_offered_if_it_keeps_nothing_or_the_user_chose(
    tmp_path, flags, variables
):
    job, said = first_job(omi(tmp_path, flags, Albedo=ROW), *variables)
    assert (job.input.where, len(read(job).index)) == (None, 3)
    assert '`where: "not bit(quality, 0)"`' in said


def test_an_unconfirmed_entry_drops_no_observation(tmp_path):
    variables = {"ssha_karin_2": ROW, "ssha_karin_2_qual": ("n", [0, 1, 0])}
    job, said = first_job(swath(tmp_path, variables))
    assert read(job).values["ssha_karin_2"].tolist() == [1, 2, 3]
    assert "The entry is not confirmed" in said
    assert "`quality: ssha_karin_2_qual`" in said


@pytest.mark.parametrize("unfit", [("m", [1.0, 2]), ("n", RAMP * np.nan)])
def test_an_entry_that_does_not_fit_is_not_used(tmp_path, unfit):
    job, said = first_job(swath(tmp_path, {"analysed_sst": unfit, "rain": ROW}))
    assert list(job.input.variables) == ["rain"]
    assert "does not fit with analysed_sst" in said


def test_a_file_without_positions_still_gets_its_main_variable(tmp_path):
    write_job(write(tmp_path / "a.nc", {"A865": ROW, "CHL_NN": ROW}), tmp_path / "job.yaml")
    assert "\n    chl_nn: CHL_NN\n" in (tmp_path / "job.yaml").read_text()


def test_an_entrys_time_gives_way_to_the_files_own(tmp_path):
    job, _ = first_job(swath(tmp_path, {"ColumnAmountO3": ROW, "time": (*ROW, HOURS)}))
    assert dates(read(job).time, "h") == ["2020-01-01T01", "2020-01-01T02", "2020-01-01T03"]


def test_an_entry_serves_all_beams(tmp_path):
    arrays = {
        f"BEAM0{beam}/{name}": (f"n{beam}", RAMP[:beam])
        for beam in (2, 3)
        for name in ("lon_lowestmode", "lat_lowestmode", "elev_lowestmode", "quality_flag")
    }
    arrays |= {f"BEAM0{beam}/delta_time": (f"n{beam}", RAMP[:beam]) for beam in (2, 3)}
    job, _ = first_job(write(tmp_path / "a.nc", arrays))
    assert job.input.variables["quality"].path == "BEAM*/quality_flag"
    assert dates(read(job).time) == ["2018-01-01T00:00:01"] * 2


def test_an_entry_of_ones_own_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    swath(tmp_path, {"analysed_sst": ROW, "z": (*ROW, {"gain": 2})}, source="Ours 1.0")
    (tmp_path / "ours.yaml").write_text(
        "Ours: {attributes: {source: ours}, variables: z, confirmed_by: a file, "
        "quirks: {arrays: z, divide_by: gain}}"
    )
    outcome = CliRunner().invoke(main, ["init", "a.nc", "--products", "ours.yaml"])
    assert 'The variable is z, from "Ours"' in outcome.output
    assert read(load_job("job.yaml")).values["z"].tolist() == [0.5, 1, 1.5]


def test_it_reports_times_outside_the_stated_coverage(tmp_path):
    coverage = {"time_coverage_start": "2020-01-01T01:10", "time_coverage_end": "2020-01-01T03:00"}
    _, said = first_job(swath(tmp_path, {"rain": ROW, "time": (*ROW, HOURS)}, **coverage))
    assert "Check it, since 1 of 3 times lie outside" in said
    assert "agrees" not in said


def field(path, hours, west=0, **about):
    axes = {"lon": ("lon", west + np.arange(10.0)), "lat": ("lat", np.arange(10.0))}
    values = np.arange(len(hours) * 100.0).reshape(-1, 10, 10)
    variables = {"time": ("time", hours, HOURS), "rain": ("time lat lon", values)}
    return write(path, axes | variables, **about)


@pytest.mark.parametrize(
    ("hours", "window"),
    [([0, 1, 2], "1h"), ([0.25, 0.75, 1.249], "30min"), ([0, 6, 18], "6h"), ([0, 48], "1d")],
)
def test_each_time_step_gets_a_window(tmp_path, hours, window):
    job, _ = first_job(field(tmp_path / "a.nc", hours))
    assert str(job.window) == window
    assert len(set(read(job).window)) == len(hours)
    assert "sees each place" not in str(check(job))


def test_a_single_step_goes_by_the_next_granule_or_its_stated_span(tmp_path):
    folder = tmp_path / "fields"
    folder.mkdir()
    span = {
        "time_coverage_start": "2020-01-01T00:00:00",
        "time_coverage_end": "2020-01-01T00:29:59",
    }
    assert str(first_job(field(tmp_path / "bare.nc", [0]))[0].window) == "1d"
    field(folder / "a.nc", [0], **span)
    assert str(first_job(folder)[0].window) == "30min"
    field(folder / "b.nc", [3])
    assert str(first_job(folder)[0].window) == "3h"


def test_hourly_fields_in_a_table_get_hourly_windows(tmp_path):
    rows = [f"{x},{y},2020-01-01T0{h}:00,{x + h}" for h in range(4) for x, y in np.ndindex(8, 8)]
    (tmp_path / "a.csv").write_text("\n".join(["lon,lat,time,rain", *rows]))
    assert str(first_job(tmp_path / "a.csv")[0].window) == "1h"


def test_check_says_when_a_window_sees_one_place_many_times(tmp_path):
    job = make_job(field(tmp_path / "a.nc", np.arange(24)), window="1d", variables=["rain"])
    assert re.search(r"sees each place about 24 times.*`window: 1h`", str(check(job)))


def test_check_says_so_of_fields_that_are_too_large_to_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("coexdbscan.analysis.advice.check._MOST_OBSERVATIONS", 1)
    for hour in range(0, 72, 6):
        field(tmp_path / f"{hour:02}.nc", [hour])
    report = check(make_job(tmp_path, window="1d", variables=["rain"]))
    assert report.sampled == 3
    assert re.search(r"sees each place about 4 times.*`window: 6h`", str(report))
    assert check(make_job(tmp_path, window="6h", variables=["rain"])).revisits is None


def test_scenes_of_different_places_are_no_steps_of_a_field(tmp_path):
    folder = tmp_path / "scenes"
    folder.mkdir()
    for hour in (0, 1):
        field(folder / f"{hour}.nc", [hour], west=20 * hour)
    assert str(first_job(folder)[0].window) == "1d"


def test_a_sparse_record_gets_no_window_but_keeps_its_time(tmp_path):
    ramp = ("n", np.linspace(0, 1, 100))
    time = ("n", np.arange(100) * 48, HOURS)
    job, _ = first_job(
        write(tmp_path / "a.nc", {"lon": ramp, "lat": ramp, "v": ramp, "time": time})
    )
    assert job.window is None
    assert dates(read(job).time, "D")[1] == "2020-01-03"
