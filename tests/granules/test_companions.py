"""Positions and variables in a file that goes with each granule."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from coexdbscan import run
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.listing import list_granules
from tests.granules.reading import job_dict, make_job, read, write

BY_NAME = {"geo": {"files": "GEO.*.nc", "match": r"A\d+"}}


def write_values(path, value):
    path.parent.mkdir(exist_ok=True)
    return write(path, {"v": ("along across", np.full((2, 3), float(value)))})


def write_positions(path, lon):
    path.parent.mkdir(exist_ok=True)
    cells = np.zeros((2, 3))
    variables = {"longitude": ("y x", cells + lon), "latitude": ("y x", cells)}
    return write(path, variables, "NETCDF3_CLASSIC")


@pytest.fixture
def archive(tmp_path):
    for day in 1, 2:
        write_values(tmp_path / f"in/CLOUD.A{day}.made{day}.nc", day)
        write_positions(tmp_path / f"in/GEO.A{day}.made{9 - day}.nc", 10 * day)
    return tmp_path / "in"


def pairs(granules, companions, **keys):
    found = read(make_job(str(granules), companions=companions, variables=["v"], **keys))
    assert len(found.lon) % 6 == 0
    return list(zip(found.values["v"][::6], found.lon[::6], strict=True))


def test_paired_by_name_and_never_read_as_granules(archive):
    assert pairs(archive, BY_NAME) == [(1, 10), (2, 20)]
    elsewhere = {"geo": {"files": f"{archive}/GEO*", "match": r"^\w+\.(A\d+)"}}
    assert pairs(archive, elsewhere, lon="geo/longitude") == [(1, 10), (2, 20)]


def test_one_file_serves_all(archive):
    one = {"geo": f"{archive}/GEO.A2.made7.nc"}
    assert pairs(archive / "CLOUD*", one) == [(1, 20), (2, 20)]


def test_paired_by_folder_on_disk_in_a_zip_and_on_the_web(tmp_path):
    root = tmp_path / "in"
    root.mkdir()
    for day in 1, 2:
        write_values(root / f"{day}.SEN3/v.nc", day)
        write_positions(root / f"{day}.SEN3/geo.nc", 10 * day)
    expected, beside = [(1, 10), (2, 20)], {"geo": "geo.nc"}
    assert pairs(root, beside) == pairs(root, {"geo": f"{root}/*/geo.nc"}) == expected
    zipped = shutil.make_archive(tmp_path / "all", "zip", root)
    assert pairs(f"zip://*/v.nc::file://{zipped}", beside) == expected
    handler = partial(SimpleHTTPRequestHandler, directory=root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert pairs(f"http://127.0.0.1:{server.server_port}/*/*.nc", beside) == expected
        finally:
            server.shutdown()


def test_errors_name_both_files(archive):
    extra = write_positions(archive / "GEO.A1.made10.nc", 30)
    with pytest.raises(GranuleError, match=r"CLOUD.A1.*could be .*GEO.A1.* or .*GEO.A1"):
        pairs(archive, BY_NAME)
    assert pairs(archive, BY_NAME, versions=r"made\d+") == [(1, 30), (2, 20)]
    (archive / "GEO.A1.made8.nc").unlink()
    extra.write_bytes(b"")
    with pytest.raises(GranuleError, match=r"CLOUD.A1.*companion .*made10.nc is an empty file"):
        pairs(archive, BY_NAME)
    extra.unlink()
    with pytest.raises(GranuleError, match=r"CLOUD.A1.*nothing matches .*GEO\.\*\.nc with A1 in"):
        pairs(archive, BY_NAME)
    with pytest.raises(JobError, match="matches every granule"):
        pairs(archive, {"geo": "*.nc"})


def test_a_late_or_replaced_companion_changes_its_granule(archive, tmp_path):
    job = job_dict(str(archive), output=str(tmp_path / "out"), companions=BY_NAME, variables=["v"])
    late = archive / "GEO.A2.made7.nc"
    late.unlink()

    def longitudes(**keys):
        return sorted(set(run(job, workers=1, **keys).observations.lon.values))

    assert longitudes(skip_unreadable=True) == [10]
    write_positions(late, 20)
    assert longitudes() == [10, 20]
    write_positions(late, 25)
    assert longitudes() == [10, 25]


def test_a_job_records_its_companions_without_secrets(archive):
    job = make_job(str(archive), companions={"geo": "https://me:hush@example.org/g.nc?key=hush"})
    assert job.document()["input"]["companions"] == {"geo": {"files": "https://example.org/g.nc"}}
    assert "example" not in json.dumps(job.identity())
    assert not any(each.companions for each in list_granules(make_job(str(archive))))
