"""The times that `init` finds, in small files that are laid out as products lay them out."""

import numpy as np
import pytest

from coexdbscan.analysis.advice.starter import write_job
from coexdbscan.pipeline.methods.registry import load_job
from tests.granules.reading import dates, read, write

STEPS = np.array([0, 60, 120])
START = np.datetime64("2015-01-21T03:20:00")
TIMES = np.datetime_as_string(START + STEPS).tolist()
OF_DAY = 12_000.0 + STEPS
COVERAGE = {
    "time_coverage_start": "2015-01-21T03:20:00Z",
    "time_coverage_end": "2015-01-21T03:25:00Z",
}
CORE_METADATA = "".join(
    f'OBJECT = {key}\n  NUM_VAL = 1\n  VALUE = "{value}"\nEND_OBJECT = {key}\n'
    for key, value in {"RANGEBEGINNINGDATE": "2015-01-21", "RANGEBEGINNINGTIME": "03:20:00"}.items()
)


def since(epoch, leap_seconds=0):
    return (START + STEPS - np.datetime64(epoch)) / np.timedelta64(1, "s") + leap_seconds


def row(values, **attrs):
    return "n", np.broadcast_to(values, 3), attrs


def characters(form):
    texts = np.array([time.strftime(form) for time in (START + STEPS).tolist()], "S")
    return "n length", texts.view("S1").reshape(3, -1)


def fields(pattern, **values):
    return {pattern.format(name): row(value) for name, value in values.items()}


TAI93 = since("1993-01-01", 8)
LAYOUTS = {
    "MOD04_L2.A2015021.0320.061.2017320.nc": (
        {"Scan_Start_Time": row(TAI93, units="Seconds since 1993-1-1 00:00:00.0 0")},
        {},
    ),
    "core_metadata.nc": ({"Time": row(TAI93)}, {"CoreMetadata.0": CORE_METADATA}),
    "CAL_LID_L2_05kmCLay-Standard-V4-20.2015-01-21T03-20-00ZN.nc": (
        {"Profile_Time": row(TAI93, units="seconds"), "Profile_UTC_Time": row(150121.139)},
        {},
    ),
    "AIRS.2015.01.21.033.L2.RetStd.v6.0.11.0.G15022.nc": ({"Time": row(TAI93)}, {}),
    "OMI-Aura_L2-OMNO2_2015m0121t0320-o55_v003-2019m0820t102252.nc": (
        {"Time": row(TAI93, Units="s", Title="Time at Start of Scan (s, TAI93)")},
        {"GranuleYear": 2015, "GranuleMonth": 1, "GranuleDay": 21},
    ),
    "MLS-Aura_L2GP-O3_v04-23-c01_2015d021.nc": (
        {"Time": row(TAI93, Units="s"), "LocalSolarTime": row(STEPS / 9, Units="h")},
        {},
    ),
    "GEDI02_A_2015021032000_O01959_T03909_02.nc": (
        {"delta_time": row(since("2012-01-01"), description="Time delta since Jan 1 00:00 2012")},
        {},
    ),
    "SMAP_L2_SM_P_00934_A_20150121T032000_R18290.nc": (
        {"tb_time_seconds": row(since("2000-01-01T11:58:55.816", 3), units="seconds")},
        {},
    ),
    "oco2_LtCO2_150121_B10206Ar.nc": (
        {"date": ("n part", [[2015, 1, 21, 3, minute, 0, 0] for minute in (20, 21, 22)])},
        {},
    ),
    "2015021032000_46449_CS_2B-GEOPROF.nc": (
        {"Profile_time": row(STEPS, units="seconds"), "TAI_start": ("one", TAI93[:1])},
        {"start_time": "20150121032000"},
    ),
    "SM_OPER_MIR_SMUDP2_20150121T032000_20150121T041000_650.nc": (
        {"Days": row(5499), "Seconds": row(OF_DAY)},
        {},
    ),
    "named_epoch.nc": (
        {"days_since_01-01-2000": row(5499), "seconds_since_midnight": row(OF_DAY)},
        {},
    ),
    "prefixed_fields.nc": (
        fields("ScanTime_{}", year=2015, month=1, dom=21, hour=3, minute=[20, 21, 22], second=0),
        {},
    ),
    "day_of_year.nc": (fields("scan_line_attributes/{}", year=2015, day=21, msec=OF_DAY * 1e3), {}),
    "gps.nc": ({"time": row(since("1980-01-06", 16))}, COVERAGE),
    "tai2000.nc": (
        {"time": row(since("2000-01-01", 35), units="s since 2000-01-01", long_name="TAI time")},
        {},
    ),
    "without_leap_seconds.nc": (
        {"time": row(since("1993-01-01"), units="seconds since 1993-01-01")},
        COVERAGE,
    ),
    "SVM01_npp_d20150121_t0320004_e0325000_b16.nc": (
        {"MidTime": row((since("1958-01-01", 35) * 1e6).astype("i8"))},
        {},
    ),
    "julian_day.nc": ({"jd": row(since("1858-11-17") / 86400 + 2400000.5)}, COVERAGE),
    "milliseconds.nc": ({"obs_time": row(since("1970-01-01") * 1000)}, COVERAGE),
    "characters.nc": ({"utc": characters("%d-%b-%Y %H:%M:%S.%f")}, {}),
    "date_and_clock.nc": ({"date": characters("%Y/%m/%d"), "time": row([320, 321, 322])}, {}),
    "digits.nc": ({"datetime": row([201501210320, 201501210321, 201501210322])}, {}),
    "from_start.nc": ({"scan_time": row(STEPS, units="s")}, COVERAGE),
    "from_midnight_20150121_0320.nc": ({"scan_time": row(OF_DAY, units="s")}, {}),
    "day_count.nc": ({"daycnt": row(5499), "mscnt": row(OF_DAY * 1000)}, COVERAGE),
    "of_day.nc": ({"row_time": row(OF_DAY, units="UTC seconds of day")}, COVERAGE),
    "hours_20150121.nc": ({"utc_time": row(OF_DAY / 3600)}, {}),
}


def first_times(path, variables, about):
    """The times that the first job reads, or None if it has no window, and what `init` said."""
    ramp = row(STEPS / 60)
    write(path, {"lon": ramp, "lat": ramp, "rain": ramp, **variables}, **about)
    said = " ".join(write_job(path, path.with_suffix(".yaml"), ["rain"]))
    job = load_job(path.with_suffix(".yaml"))
    return dates(read(job).time + 500_000) if job.window else None, said


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_observation_gets_its_time(tmp_path, name):
    times, said = first_times(tmp_path / name, *LAYOUTS[name])
    assert times == TIMES, said
    assert "Check it" not in said


@pytest.mark.parametrize(
    ("name", "about"),
    [
        ("a.nc", COVERAGE | {"date_created": "2020-01-01"}),
        ("a.nc", {"StartTime": "UTC=2015-01-21T03:20:00"}),
        ("a.nc", {"start_date": "21-JAN-2015", "start_time": "03:20:00"}),
        ("a.nc", {"start_year": 2015, "start_doy": 21, "start_hour": 3, "start_minute": 20}),
        ("OR_ABI-L2_G16_s20150210320004_e20150210329000_c20150210330000.nc", {}),
        ("3B-HHR.20150121-S032000-E034959.nc", {}),
    ],
)
def test_one_stated_time_serves_all(tmp_path, name, about):
    times, said = first_times(tmp_path / name, {}, about)
    assert times == TIMES[:1] * 3
    assert "All observations get this one time" in said


@pytest.mark.parametrize("variables", [{}, {"Time": row(TAI93)}])
def test_no_time_is_invented(tmp_path, variables):
    times, said = first_times(tmp_path / "orbit_069662.nc", variables, {"date_created": "20200101"})
    assert times is None
    assert ("Time may hold each observation's time" in said) == bool(variables)
    assert "time_coverage_start" not in (tmp_path / "orbit_069662.yaml").read_text()


def test_a_time_of_day_may_restart_at_midnight(tmp_path):
    clock = row([86_340, 0, 60], units="s")
    times, _ = first_times(tmp_path / "a_20150121_2359.nc", {"scan_time": clock}, {})
    assert times == ["2015-01-21T23:59:00", "2015-01-22T00:00:00", "2015-01-22T00:01:00"]


def test_it_says_what_confirms_a_guess(tmp_path):
    _, said = first_times(tmp_path / "a_20150121.nc", {"Time": row(TAI93)}, COVERAGE)
    assert "Time (seconds since 1993-01-01, with leap seconds)" in said
    assert "agrees with time_coverage_start, and with the file's name" in said


def test_it_says_what_contradicts_a_declared_time(tmp_path):
    time = row(STEPS, units="seconds since 2015-01-21 03:20")
    times, said = first_times(tmp_path / "a_20190805.nc", {"time": time}, {})
    assert times == TIMES
    assert "Check it, since the file's name gives 2019-08-05" in said


def test_an_epoch_of_one_granule_is_not_written_into_the_job(tmp_path):
    time = row(OF_DAY, long_name="seconds since 2015-01-21")
    times, _ = first_times(tmp_path / "a_20150121.nc", {"time": time}, {})
    assert times == TIMES
    assert load_job(tmp_path / "a_20150121.yaml").input.time[0].pattern == "%Y%m%d"
