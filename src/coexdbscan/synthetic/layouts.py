"""Granules as netCDF-4 files: a flat table, or the profiles of the MUSICA IASI product."""

from pathlib import Path

import netCDF4
import numpy as np
from numpy.typing import NDArray

_EPOCH = np.datetime64("2000-01-01T00:00:00", "s")
_ROWS, _SPECIES, _LEVELS = "observation_id", "musica_species_id", "atmospheric_levels"
_CHUNK_VALUES = 2**18
_FILL = np.float32(-999)
_TARGET_METRES = 4220
_ALTITUDES = np.concatenate(
    [[0, 390, 820, 1290, 1810, 2370, 2950, 3570, _TARGET_METRES], np.geomspace(4900, 56000, 20)]
).astype(np.float32)
_MUSICA_USED_BYTES = 3 * len(_ALTITUDES) * 4 + 19

JOB_INPUT: dict[str, dict[str, object]] = {
    "flat": {"variables": {"h2o": "h2o", "delta_d": "delta_d", "truth": "truth"}},
    "musica": {
        "level": {"nearest": 4200, "in": "musica_altitude_levels", "within": 500},
        "variables": {
            "h2o": "musica_wv[:, 0, level]",
            "hdo": "musica_wv[:, 1, level]",
            "quality": "musica_fit_quality_flag",
            "truth": "truth",
        },
        "where": "quality >= 2",
    },
}
JOB_FEATURES = {
    "flat": {"log_h2o": "log(h2o) / 0.2", "scaled_d": "delta_d / 20"},
    "musica": {"log_h2o": "log(h2o) / 0.2", "scaled_d": "1000 * (hdo / h2o - 1) / 20"},
}


def write_granule(
    path: Path, granule: dict[str, NDArray], layout: str, unused: float, random: np.random.Generator
) -> None:
    """Write `Mission.granule`'s arrays. MUSICA files get `unused` times the bytes that jobs use."""
    with netCDF4.Dataset(path, "w") as file:
        file.setncatts(
            {
                "Conventions": "CF-1.8",
                "featureType": "point",
                "title": "Synthetic water vapour isotopologues; not measurements",
                "source": "coexdbscan.synthetic",
            }
        )
        file.createDimension(_ROWS, len(granule["lon"]))
        _add(file, "lon", granule["lon"], standard_name="longitude", units="degrees_east")
        _add(file, "lat", granule["lat"], standard_name="latitude", units="degrees_north")
        seconds = (granule["time"] - _EPOCH).astype(np.int64)
        _add(file, "time", seconds, standard_name="time", units="seconds since 2000-01-01 00:00:00")
        _add(file, "truth", granule["truth"], long_name="true air mass, or -1 for none")
        if layout == "flat":
            _add(file, "h2o", granule["h2o"], long_name="water vapour mixing ratio", units="ppmv")
            _add(file, "delta_d", granule["delta_d"], long_name="HDO depletion", units="1e-3")
        else:
            _add_profiles(file, granule, random)
            _add_ballast(file, round(unused * _MUSICA_USED_BYTES / 4), random)


def _add(
    file: netCDF4.Dataset, name: str, values: NDArray, *more_dims: str, **attributes: object
) -> None:
    rows = max(1, min(len(values), _CHUNK_VALUES // int(np.prod(values.shape[1:]))))
    variable = file.createVariable(
        name,
        values.dtype,
        (_ROWS, *more_dims),
        compression="zlib",
        complevel=1,
        chunksizes=(rows, *values.shape[1:]),
        fill_value=_FILL if more_dims else None,
    )
    if name not in ("lon", "lat", "time"):
        attributes["coordinates"] = "time lat lon"
    variable.setncatts(attributes)
    variable.set_auto_maskandscale(False)
    variable[:] = values


def _add_profiles(
    file: netCDF4.Dataset, granule: dict[str, NDArray], random: np.random.Generator
) -> None:
    """Profiles start at the ground, so over high ground they have fewer levels and are padded."""
    count, levels = len(granule["lon"]), len(_ALTITUDES)
    file.createDimension(_SPECIES, 2)
    file.createDimension(_LEVELS, levels)
    buried = random.choice(5, count, p=[0.7, 0.12, 0.08, 0.06, 0.04])
    level = buried[:, None] + np.arange(levels)
    padding = level >= levels
    altitude = _ALTITUDES[np.minimum(level, levels - 1)]
    above = np.minimum(altitude, 16_000) - _TARGET_METRES
    h2o = granule["h2o"][:, None] * np.exp(-above / 1900)
    hdo = h2o * (1 + granule["delta_d"][:, None] / 1000) * np.exp(-above / 40_000)
    vapour = np.where(padding[:, None], _FILL, np.stack([h2o, hdo], axis=1))
    altitude[padding] = _FILL
    quality = random.choice(4, count, p=[0.02, 0.03, 0.25, 0.7]).astype(np.int8)
    _add(file, "musica_wv", vapour, _SPECIES, _LEVELS, long_name="H2O and HDO", units="ppmv")
    _add(file, "musica_altitude_levels", altitude, _LEVELS, standard_name="altitude", units="m")
    _add(file, "musica_nol", (levels - buried).astype(np.int8), long_name="number of levels")
    _add(
        file,
        "musica_fit_quality_flag",
        quality,
        flag_values=np.arange(4, dtype=np.int8),
        flag_meanings="poor restricted fair good",
    )


def _add_ballast(file: netCDF4.Dataset, columns: int, random: np.random.Generator) -> None:
    """Stand-ins for the averaging kernels, which are most of a real file and rarely wanted."""
    width, count = 2 * len(_ALTITUDES), len(file.dimensions[_ROWS])
    file.createDimension("kernel_element", width)
    values = random.random((count, width), np.float32)
    for number in range(-(-columns // width)):
        name = f"musica_wv_avk_{number}"
        file.createVariable(name, "f4", (_ROWS, "kernel_element"))[:] = values
