"""Deflated chunks that are read without HDF5's filters, against h5py."""

import h5py
import numpy as np
import pytest

from coexdbscan.errors import GranuleError
from coexdbscan.granules.formats import hdf5_deflate
from coexdbscan.granules.formats.hdf5 import open_hdf5
from tests.granules.reading import make_job, read


def random_key(random, shape):
    def one(length):
        start, stop = sorted(random.integers(0, length + 1, 2).tolist())
        cut = slice(start, stop, int(random.choice([1, 1, 3, 200])))
        return [slice(None), cut, cut, min(start, length - 1)][random.integers(4)]

    return tuple(map(one, shape))


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2", "<f4", ">f4", "<f8", ">u8"])
def test_any_part_of_an_array(tmp_path, dtype, shuffle):
    random = np.random.default_rng(0)
    values = (random.random((3, 300, 250)) * 250).astype(dtype)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", data=values, chunks=(2, 128, 100), compression=1, shuffle=shuffle)
    with open_hdf5(str(tmp_path / "a.h5")) as file:
        array = file.array("v")
        for _ in range(30):
            key = random_key(random, values.shape)
            assert np.array_equal(array.read(key), values[key])
        assert array.deflated


def test_hdf5_reads_what_is_unusual(tmp_path):
    values = np.arange(30_000, dtype="f4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": (10_000,), "compression": 1}
        file.create_dataset("checked", data=values, fletcher32=True, **options)
        file.create_dataset("unwritten", values.shape, "f4", fillvalue=7, **options)[:9] = 1
        skipped = file.create_dataset("skipped", data=values, **options)
        skipped.id.write_direct_chunk((10_000,), values[:10_000].tobytes(), filter_mask=1)
    with h5py.File(tmp_path / "a.h5") as file:
        expected = {name: file[name][:] for name in file}
    with open_hdf5(str(tmp_path / "a.h5")) as file:
        for name, values in expected.items():
            assert np.array_equal(file.array(name).read((slice(None),)), values)


def test_a_damaged_chunk_is_an_error(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in ("lon", "lat"):
            file.create_dataset(name, data=np.linspace(0, 9, 9000), chunks=(9000,), compression=1)
        _, packed = file["lat"].id.read_direct_chunk((0,))
        file["lat"].id.write_direct_chunk((0,), packed[:-1] + bytes([packed[-1] ^ 1]))
    with pytest.raises(GranuleError, match=r"a\.h5: cannot be read"):
        read(make_job(str(tmp_path / "a.h5")))


def test_slabs_of_one_level_keep_one_row_of_chunks_and_inflate_each_once(tmp_path, monkeypatch):
    values = np.arange(400 * 200 * 5, dtype="f4").reshape(1, 400, 200, 5)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", data=values, chunks=(1, 20, 100, 5), compression=1)
    inflated, inflate = [], hdf5_deflate.DeflatedChunks._inflate

    def counting(chunks, corner):
        inflated.append(corner)
        return inflate(chunks, corner)

    monkeypatch.setattr(hdf5_deflate.DeflatedChunks, "_inflate", counting)
    monkeypatch.setattr(hdf5_deflate, "_LEAST_CACHED_BYTES", 0)
    with open_hdf5(str(tmp_path / "a.h5")) as file:
        array = file.array("v")
        for start in range(0, 400, 150):
            key = 0, slice(start, start + 150), slice(None), 3
            assert np.array_equal(array.read(key), values[key])
            assert len(array.deflated._kept) == 2
    assert len(inflated) == 40
