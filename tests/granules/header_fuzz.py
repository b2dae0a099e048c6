"""Damage each byte of a netCDF-3 header in turn, and read the file. Run it as a program.

It prints each case before it tries it, so a crash leaves its cause as the last line.
"""

import resource
import sys
from pathlib import Path

import netCDF4
import numpy as np
import psutil

from coexdbscan.errors import GranuleError
from tests.granules.reading import make_job, read

FIRST_VALUE = 12.5


def write_sound(path, file_format):
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.title = "sound"
        file.createDimension("scan", None)
        file.createDimension("n", 3)
        file.createVariable("lon", "f8", ["n"])[:] = [FIRST_VALUE, 2, 3]
        file.createVariable("lat", "f4", ["scan"])[:] = [1, 2]
        x = file.createVariable("x", "i2", ["scan", "n"], fill_value=-1)
        x[:], x.units = np.arange(6).reshape(2, 3), "K"
    return path.read_bytes()


def damaged_copies(sound, masks):
    for position in range(sound.index(np.array(FIRST_VALUE, ">f8").tobytes())):
        for mask in masks:
            damaged = bytearray(sound)
            damaged[position] ^= mask
            yield f"byte {position} ^ {mask}", damaged


def main(folder, masks):
    path = Path(folder, "a.nc")
    job = make_job(path, variables=["x"])
    for file_format in ("NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"):
        sound = write_sound(path, file_format)
        assert read(job).values["x"].tolist() == list(range(6))
        before = psutil.Process().memory_info()
        resource.setrlimit(resource.RLIMIT_AS, (before.vms + 2**28, resource.RLIM_INFINITY))
        for case, content in damaged_copies(sound, masks):
            print(file_format, case, end=": ", flush=True)
            path.write_bytes(content)
            try:
                print("read", len(read(job).index))
            except GranuleError as error:
                print(ascii(str(error)))


if __name__ == "__main__":
    main(sys.argv[1], [int(mask) for mask in sys.argv[2:]])
