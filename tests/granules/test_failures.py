"""What a library fails to read is the granule's fault. A bug of ours is not."""

import h5py
import numpy as np
import pandas as pd
import pytest

from coexdbscan.errors import GranuleError
from coexdbscan.granules.formats import hdf5
from coexdbscan.granules.formats.tables import cells
from tests.granules.reading import make_job, read


def points(path, **options):
    with h5py.File(path, "w", **options) as file:
        file["lon"] = file["lat"] = np.linspace(1, 2, 500)
    return path


@pytest.mark.parametrize("options", [{}, {"libver": "latest"}, {"userblock_size": 1024}])
def test_a_truncated_file_is_told_by_its_superblock(tmp_path, options):
    path = points(tmp_path / "a.h5", **options)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(GranuleError, match="is truncated"):
        read(make_job(path))


def test_a_file_that_this_process_has_open_with_a_lock_is_read(tmp_path):
    path = points(tmp_path / "a.h5")
    with h5py.File(path):
        assert len(read(make_job(path)).index) == 500


def test_a_name_that_is_not_utf8_does_not_end_the_search_for_a_time(tmp_path):
    with h5py.File(points(tmp_path / "a.h5"), "a") as file:
        file[b"caf\xe9"] = 1
    with pytest.raises(GranuleError, match="no variable is marked as time"):
        read(make_job(tmp_path / "a.h5", window="1d"))


def test_a_bug_in_a_formats_own_code_is_not_blamed_on_the_granule(tmp_path, monkeypatch):
    def bug(*arguments):
        raise ValueError("oh")

    monkeypatch.setattr(hdf5.DeflatedChunks, "read", bug)
    monkeypatch.setattr(cells, "to_numbers", bug)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in "lon", "lat":
            file.create_dataset(name, data=np.ones(4096), chunks=(4096,), compression="gzip")
    pd.DataFrame({"lon": [1.5], "lat": [2.5]}).to_csv(tmp_path / "a.csv")
    for name in "a.h5", "a.csv":
        with pytest.raises(ValueError, match=r"^oh$"):
            read(make_job(tmp_path / name))
