"""Missing values, packing, flags and units, in every format."""

from itertools import combinations

import numpy as np
import pytest
import xarray as xr

from coexdbscan.errors import GranuleError
from coexdbscan.granules.cf.units import same_units
from coexdbscan.granules.corrections import noting
from tests.granules.reading import make_job, read, soundings

i1, i2, f4 = np.int8, np.int16, np.float32


@pytest.fixture(params=["NETCDF4", "NETCDF3_CLASSIC", "zarr2", "zarr3", "decoded", "lazy"])
def granule(request, tmp_path):
    def granule(**variables):
        kind = request.param
        path = soundings(
            tmp_path / "a.nc", file_format=kind if kind.isupper() else "NETCDF4", **variables
        )
        if kind.isupper():
            return path
        if kind.startswith("zarr"):
            dataset = xr.load_dataset(path, decode_cf=False).drop_encoding()
            dataset.to_zarr(tmp_path / "a.zarr", zarr_format=int(kind[-1]), consolidated=False)
            return tmp_path / "a.zarr"
        return xr.load_dataset(path) if kind == "decoded" else xr.open_dataset(path, chunks=2)

    return granule


@pytest.mark.filterwarnings("ignore:variable .* has multiple fill values")
@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (f4([1, -999.9, np.nan, np.inf]), {"_FillValue": f4(-999.9)}, [1]),
        (i2([1, -1, -2]), {"missing_value": i2([-1, -2])}, [1]),
        (f4([1, 9.969209968386869e36]), {}, [1]),
        (i2([1, -32767]), {}, [1]),
        (i1([1, -127]), {}, [1, -127]),
        (i2([0, 1, 5, 6]), {"valid_range": i2([1, 5])}, [1, 5]),
        (f4([0.1, 0.7, 0.8]), {"valid_min": 0.7}, f4([0.7, 0.8])),
        (i1([40, 70, 101]), {"scale_factor": f4(0.01), "valid_max": i1(100)}, [0.4, 0.7]),
        (i2([40, 100, 101]), {"scale_factor": f4(0.01), "valid_max": f4(1)}, [0.4, 1]),
        (i2([-1, 5]), {"scale_factor": f4(0.01), "add_offset": f4(273.15)}, [273.14, 273.2]),
        (i2([3]), {"scale_factor": f4(2**-10)}, [3 / 1024]),
        (i1([-56, -1, 3]), {"_Unsigned": "true", "_FillValue": i1(-1)}, [200, 3]),
        (i1([-56, -5]), {"_Unsigned": "true", "valid_range": i1([0, -6])}, [200]),
        (i1([-128, -1, 3]), {"valid_range": i2([0, 255])}, [128, 255, 3]),
        (i1([-56, -1, 3]), {"valid_range": i2([0, 255]), "_FillValue": i1(-1)}, [200, 3]),
        (i1([-56, -5]), {"valid_max": i2(250), "scale_factor": f4(0.5)}, [100]),
        (i1([-56, -5]), {"valid_range": i1([0, -6])}, [200]),
        (i1([-56, 3]), {"valid_range": i2([-100, 200])}, [-56, 3]),
        (i1([-56, 3]), {"valid_range": i2([0, 255]), "_Unsigned": "false"}, [3]),
        (i2([4096, -32767]), {"valid_max": i2(7), "flag_masks": i2([1, 2])}, [4096, -32767]),
    ],
)
def test_decoding(granule, stored, attributes, expected):
    got = read(make_job(granule(x=(stored, attributes)), variables=["x"]))
    assert got.values["x"].tolist() == list(map(float, expected))
    assert got.dropped.get("missing x", 0) == len(stored) - len(expected)


FLAGS = {"flag_masks": i2([1, 6, 6, -32768]), "flag_values": i2([1, 2, 4, -32768])}


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("flag(f, 'land')", [1, 3]),
        ("flag(f, 'thin') or flag(f, 'thick')", [2, 3]),
        ("flag(f, 'top-bit')", [4]),
        ("bit(f, 15)", [4]),
        ("bit(f, 16)", []),
        ("f & 0b110 == 0", [0, 1, 4]),
    ],
)
def test_flags(granule, where, kept):
    attributes = FLAGS | {"flag_meanings": "land thin thick top-bit"}
    path = granule(f=(i2([0, 1, 2, 5, -32768, 6]), attributes))
    assert read(make_job(path, variables=["f"], where=where)).index.tolist() == kept


def test_a_misspelt_meaning_gets_the_nearest(tmp_path):
    path = soundings(tmp_path / "a.nc", f=(i1([1]), {"flag_masks": i1(1), "flag_meanings": "land"}))
    with pytest.raises(GranuleError, match=r"a.nc: f has no 'lnad'.* Did you mean land"):
        read(make_job(path, variables=["f"], where="flag(f, 'lnad')"))


def test_all_64_bits_count_and_lie_outside_any_valid_range(tmp_path):
    path = soundings(tmp_path / "a.nc", f=(np.uint64([2**63, 2**63 + 1]), {"valid_max": 1}))
    assert read(make_job(path, variables=["f"], where="bit(f, 0)")).index.tolist() == [1]


def test_a_float32_equals_the_number_it_was_written_as(tmp_path):
    path = soundings(tmp_path / "a.nc", q=f4([0.6, 0.7]))
    assert read(make_job(path, variables=["q"], where="q >= 0.7")).index.tolist() == [1]


def test_the_long_form_gives_a_fill_and_units(tmp_path):
    path = soundings(tmp_path / "a.nc", x=(f4([1, -9999.99]), {"units": "ppm"}))
    got = read(make_job(path, variables={"x": {"path": "x", "fill": -9999.99, "units": "ppb"}}))
    assert (got.index.tolist(), got.units) == ([0], {"x": "ppb"})


UNITS = [
    ["m/s", "m s-1", "meters second^-1", "m  s**-1", "m.s-1", "s-1 m", "m per s", "m s⁻¹"],
    ["10^15 molecules/cm^2", "1e15 molec cm-2", "10**15 molecules cm^(-2)", "10¹⁵ molec/cm²"],
    ["mW/(m2 sr cm-1)", "mW m-2 sr-1 cm", "mW/m^2/sr/cm^-1", "mW (m2 sr)-1 (cm-1)-1"],
    ["1", "", "-", "1.0", "unitless"],
    ["K", "kelvin"],
    ["1e-9", "1.0E-09", "10^-9"],
    ["1/s", "s-1", "/s"],
    ["seconds since 2010-01-02", "s since 2010-01-02"],
    *(
        [units]
        for units in (
            *("1015 molecules cm-2", "10^16 molecules/cm^2", "mW/m2 sr cm-1", "MW m-2 sr-1 cm"),
            *("m s", "ms", "km/s", "m2", "m", "m2.5", "5 m2", ".5 m", "5 m", "m^0.5", "(m", "m)"),
            *("1e-6", "10-9", "90", "degC", "g/kg", "kg/kg", "mol/mol", "%", "log(m)", "m log"),
            *("s since 2010-02-01", "N2O", "O N2", "((9^999)^999)^999", "1/0", "(" * 999),
        )
    ),
]


def test_units_compare_by_meaning():
    spellings = [(units, group) for group, same in enumerate(UNITS) for units in same]
    for (first, group), (second, other) in combinations(spellings, 2):
        assert same_units(first, second) == (group == other), (first, second)


@pytest.mark.parametrize("units", ["10^15 molecules/cm^2", "mW/(m2 sr cm-1)", "1"])
def test_units_are_kept_as_written(granule, units):
    assert read(make_job(granule(x=([1.0], {"units": units})), variables=["x"])).units["x"] == units


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"slope": "derived from the 30 m DEM"}, [1, 20, 1e20]),
        ({"offset": "UTC+2", "valid_range": "see tables 3 and 4"}, [1, 20, 1e20]),
        ({"missing_value": "1.0D+20"}, [1, 20]),
        ({"missing_value": "1.e20f", "scale_factor": "5.0d-1"}, [0.5, 10]),
        ({"valid_range": "[2 to 30]"}, [20]),
        ({"scale": 1.0, "time_scale": 10, "Scaling": "linear"}, [1, 20, 1e20]),
        ({"scale": 2, "scale_factor": 0.5}, [0.5, 10, 5e19]),
    ],
)
def test_text_is_a_number_only_if_all_of_it_is(tmp_path, attrs, expected):
    path = soundings(tmp_path / "a.nc", v=([1.0, 20, 1e20], attrs))
    job = make_job(path, variables={"v": {"path": "v", "not_fill": 1e20}})
    with noting() as corrections:
        assert read(job).values["v"].tolist() == expected
    was_misread = attrs.keys() & {"slope", "offset", "missing_value"}
    assert corrections == ({"numbers in attributes that are text"} if was_misread else set())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, 100) for name in ("scale", "Scale", "SCALING_FACTOR", "ScaledBy", "multiplier")),
        ("scale", "100"),
        ("scale_factor", "1/100"),
        ("radiance_scales", [0.5, 0.25]),
    ],
)
def test_what_looks_like_a_scale_stops_until_the_job_gives_one(tmp_path, name, value):
    path = soundings(tmp_path / "a.nc", v=(np.array([100, 250], "i2"), {name: value}))
    with pytest.raises(GranuleError, match=rf'v has {name} = .*`{{path: v, scale: "<fill in>"}}`'):
        read(make_job(path, variables=["v"]))
    job = make_job(path, variables={"v": {"path": "v", "scale": 0.01}})
    assert read(job).values["v"].tolist() == [1, 2.5]


def test_what_looks_like_an_offset_stops_too(tmp_path):
    path = soundings(tmp_path / "a.nc", v=([1, 2], {"radiance_offsets": [316.9, 316.9]}))
    with pytest.raises(GranuleError, match="radiance_offsets = 316"):
        read(make_job(path, variables={"v": {"path": "v", "scale": 2}}))
