"""What reading an archive over a network costs, survives and keeps secret."""

import gc
import gzip
import itertools
import json
import os
from base64 import b64encode
from contextlib import ExitStack
from urllib.parse import quote

import fsspec
import h5py
import numpy as np
import pytest
import xarray as xr

from coexdbscan import run
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules import retries
from coexdbscan.granules.checksums import checksum_batch
from coexdbscan.granules.folders import opening as folders
from coexdbscan.granules.formats.ranged_file import RangedFile
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.reader import read_granule
from tests.granules.reading import make_job, read, soundings
from tests.granules.servers import serving

MANIFEST = json.dumps({"attributes": {"coexdbscan": {}}}).encode()


@pytest.fixture
def serve(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.001)
    fsspec.get_filesystem_class("http").clear_instance_cache()  # with its cookies
    with ExitStack() as stack:
        yield lambda *arguments, **keys: stack.enter_context(serving(*arguments, **keys))


@pytest.fixture
def small(tmp_path):
    return {"b/a.nc": soundings(tmp_path / "a.nc", x=[1.0, 2, 3]).read_bytes()}


def s3_job(server, pattern, **keys):
    options = {"endpoint_url": server.url, "key": "dummy", "secret": "dummy"}
    options["config_kwargs"] = {"retries": {"max_attempts": 0}}  # botocore's waits are long
    return make_job(f"s3://b/{pattern}", storage_options=options, **keys)


def values(job):
    return read(job).values["x"].tolist()


def daily(count):
    return {f"b/day/{n // 900:02}/{n // 30 % 30:02}/g{n}.nc": b"%d" % n for n in range(count)}


def result_at(folder, count):
    chunks = {f"{folder}/all-{n // 50}/lon/c/{n}": b"" for n in range(count)}
    return chunks | {f"{folder}/zarr.json": MANIFEST}


@pytest.mark.parametrize("pattern", ["day", "day/**/*.nc", "day/*/*/*.nc", "d*/*/*/*.nc"])
def test_ten_thousand_granules_in_daily_folders_take_twelve_requests(serve, pattern):
    server = serve(daily(10_000) | {f"b/other/{n}.nc": b"" for n in range(3000)})
    assert len(list_granules(s3_job(server, pattern))) == 10_000
    assert len(server.requests) <= 12


@pytest.mark.parametrize("pattern", ["day/**/*.nc", "day/*/*.nc", "day/*.nc"])
def test_a_result_or_a_deep_tree_is_not_walked(serve, pattern):
    files = {"b/day/a.nc": b"", "b/day/z/a.nc": b""} | result_at("b/day/out", 12_000)
    if "**" not in pattern:
        files |= {f"b/day/tree/{n % 40}/{n}.nc": b"" for n in range(12_000)}
    server = serve(files)
    assert {g.name for g in list_granules(s3_job(server, pattern))} <= {"a.nc", "z/a.nc"}
    assert len(server.requests) <= 6


@pytest.mark.parametrize("pattern", ["day", "**/*.nc", "day/*", "day/0*/*/g1*", "day/out/a*/*.nc"])
def test_a_flat_listing_equals_one_by_folders(serve, monkeypatch, pattern):
    files = daily(60) | result_at("b/day/out", 1200) | result_at("b/day/small.zarr", 3)
    files |= {f"b/day/big.zarr/x/{n}": b"" for n in range(1600)}
    files |= {f"b/day/pictures/{n}.png": b"" for n in range(1600)}
    others = ["big.zarr/zarr.json", "pictures/z/late.nc", ".hidden/a.nc", "marker/", "a b+c.nc"]
    others += ["work/coexdbscan.lock", "work/a.nc", "odd//a.nc", "pictures0", "store/.zgroup"]
    others += ["out/all-9/inside.nc", "small.zarr/inside.nc"]
    server = serve(files | {f"b/day/{name}": b"{}" for name in others} | {"b/last.nc": b""})
    job = s3_job(server, pattern)
    job = make_job([*job.input.granules, "s3://b/l*"], storage_options=job.input.storage_options)
    flat = list_granules(job)
    monkeypatch.setattr(folders, "S3Folders", folders.RemoteFolders)
    assert flat == list_granules(job)


@pytest.fixture(params=[None, (20, 500)], ids=["contiguous", "chunked"])
def large(request, tmp_path):
    rng = np.random.default_rng(0)
    with h5py.File(tmp_path / "large.h5", "w") as file:
        for name in ("lon", "u1", "lat", "u2", "x", "u3", "u4", "u5"):
            file.create_dataset(name, data=rng.random((200, 500)), chunks=request.param)
    return {"b/large.h5": (tmp_path / "large.h5").read_bytes()}


def test_only_what_is_read_is_fetched_and_in_few_requests(serve, large, tmp_path):
    server = serve(large)
    local = values(make_job(tmp_path / "large.h5", variables=["x"]))
    assert values(make_job(f"{server.url}/b/large.h5", variables=["x"])) == local
    assert server.sent < 0.55 * len(large["b/large.h5"])
    assert sum(request.method == "GET" for request in server.requests) <= 8


@pytest.mark.parametrize("fault", [(503, {}), (429, {"Retry-After": "0"}), "drop", "cut"])
@pytest.mark.parametrize("protocol", ["http", "s3"])
def test_passing_failures_are_survived(serve, small, tmp_path, fault, protocol):
    soundings(tmp_path / "big.nc", x=np.arange(40_000.0))
    xr.load_dataset(tmp_path / "a.nc").to_zarr(tmp_path / "c.zarr", zarr_format=2)
    paths = [path for path in tmp_path.rglob("*") if path.is_file()]
    seen = set()

    def first_time(request):
        key = request.method, request.target, request.headers.get("range")
        is_new = key not in seen
        seen.add(key)
        return fault if is_new and (protocol == "http" or "zarr" not in request.target) else None

    server = serve({f"b/{p.relative_to(tmp_path)}": p.read_bytes() for p in paths}, first_time)
    names = ["a.nc", "big.nc", "c.zarr"]
    job = make_job([f"{server.url}/b/{name}" for name in names], variables=["x"])
    job = s3_job(server, "*", variables=["x"]) if protocol == "s3" else job
    local = make_job(tmp_path, variables=["x"])
    assert values(job) == values(local)
    seen.clear()
    remote_sum, local_sum = (checksum_batch(j, list_granules(j)[:1], False) for j in (job, local))
    assert remote_sum == local_sum


def numbered_csv(rows):
    return ("lon,lat,x\n" + "".join(f"1.25,2.25,{row:09}\n" for row in range(rows))).encode()


@pytest.mark.parametrize("verdict", [None, "gzip", "from the start"])
@pytest.mark.parametrize("rows", [100, 40_000])
@pytest.mark.parametrize("name", ["a.csv", "a.nc"])
def test_a_server_that_keeps_a_gzipped_copy(serve, tmp_path, name, rows, verdict):
    content = numbered_csv(rows)
    if name == "a.nc":
        content = soundings(tmp_path / name, x=np.arange(rows)).read_bytes()
    server = serve({name: content, f"{name}.gz": gzip.compress(content)}, lambda request: verdict)
    job = make_job(f"{server.url}/{name}", variables=["x"])
    if verdict == "from the start" and rows > 100:
        with pytest.raises(GranuleError, match="only part of what was asked"):
            values(job)
    else:
        assert values(job) == list(range(rows))
    assert {request.headers["accept-encoding"] for request in server.requests} == {"identity"}


@pytest.mark.parametrize("rows", [100, 40_000])
def test_a_body_that_ends_early_with_no_stated_length_is_asked_for_again(serve, rows):
    faults = ["unmeasured"] * 2
    server = serve(
        {"a.csv": numbered_csv(rows)},
        lambda request: faults.pop() if faults and request.method == "GET" else None,
    )
    assert values(make_job(f"{server.url}/a.csv", variables=["x"])) == list(range(rows))


def test_gzip_that_is_sent_unasked_must_be_whole(serve):
    content = numbered_csv(1000)
    server = serve({"a.csv": content, "a.csv.gz": gzip.compress(content)[:-99]}, lambda _: "gzip")
    with pytest.raises(GranuleError, match="truncated"):
        values(make_job(f"{server.url}/a.csv", variables=["x"]))


def test_retry_after_is_obeyed(serve, small, monkeypatch):
    answers = []
    server = serve(small, lambda request: answers.pop() if answers else None)
    job = make_job(f"{server.url}/b/a.nc")
    [granule] = list_granules(job)
    answers.append((429, {"Retry-After": "7"}))
    waits = []
    monkeypatch.setattr(retries.time, "sleep", waits.append)
    next(read_granule(job, granule))
    assert [wait for wait in waits if wait] == [7]


@pytest.mark.parametrize(
    ("status", "cause", "count"),
    [(401, "401.*token", 1), (403, "403", 1), (404, "No such file", 1), (503, "503", 8)],
)
def test_lasting_failures_are_named(serve, small, status, cause, count):
    server = serve(small)
    job = make_job(f"{server.url}/b/a.nc")
    [granule] = list_granules(job)
    server.intercept, server.requests = lambda request: (status, {}), []
    with pytest.raises(GranuleError, match=rf"a\.nc: cannot be read: .*{cause}"):
        next(read_granule(job, granule))
    assert len(server.requests) == count


def basic(text):
    return f"Basic {b64encode(text.encode()).decode()}"


def test_the_earthdata_login(serve, small, tmp_path):
    (tmp_path / "netrc").write_text(
        "machine localhost login me password hush\ndefault login any password hush\n"
    )
    signature = "?credential=a%2Fb%3D&signature=%7Ex"

    def at_data(request):
        if request.target.startswith("/back?code=1"):
            return 302, {"Location": "/b/a.nc", "Set-Cookie": "session=a/b=; Path=/"}
        if request.headers.get("cookie") == "session=a/b=":
            return 303, {"Location": f"{signed.url}/b/a.nc{signature}"}
        return 302, {"Location": f"http://localhost:{login.server_port}/?to={quote(data.url)}"}

    def at_login(request):
        is_known = request.headers.get("authorization") == basic("me:hush")
        return (302, {"Location": f"{data.url}/back?code=1"}) if is_known else (401, {})

    signed = serve(small, lambda request: None if request.target.endswith(signature) else (403, {}))
    data, login = serve({}, at_data), serve({}, at_login)
    assert values(make_job(f"{data.url}/b/a.nc", variables=["x"])) == [1, 2, 3]
    assert len(login.requests) == 1
    assert not any("authorization" in each.headers for each in data.requests + signed.requests)
    assert "cookie" not in login.requests[0].headers


@pytest.mark.parametrize(
    ("attributes", "receivers"),
    [
        ("Domain=archive.test; Path=/", {"data.archive.test"}),
        ("Path=/", {"auth.archive.test"}),
        ("Domain=archive.test; Path=/back", {"auth.archive.test"}),
        ("Domain=archive.test; Path=/; Secure", set()),
        ("Domain=other.test; Path=/", set()),
    ],
)
def test_a_cookie_goes_where_rfc_6265_says(serve, small, monkeypatch, attributes, receivers):
    """One server plays every host, as their proxy."""

    def redirect(request):
        if request.headers["host"] == "other.test":
            return None
        if request.headers["host"] == "auth.archive.test":
            back = {"Location": "http://data.archive.test/b/a.nc"}
            return 302, back | {"Set-Cookie": f"session=1; {attributes}"}
        if "cookie" in request.headers:
            return 302, {"Location": "http://other.test/b/a.nc"}
        return 302, {"Location": "http://auth.archive.test/back"}

    proxy = serve(small, redirect)
    monkeypatch.setenv("http_proxy", proxy.url)
    job = make_job("http://data.archive.test/b/a.nc", variables=["x"])
    if "data.archive.test" in receivers:
        assert values(job) == [1, 2, 3]
    else:
        with pytest.raises(JobError, match="too many redirects"):
            values(job)
    assert {r.headers["host"] for r in proxy.requests if "cookie" in r.headers} == receivers


def behind_login(serve, files, login):
    known = basic(login)
    return serve(files, lambda r: None if r.headers.get("authorization") == known else (401, {}))


@pytest.mark.parametrize(
    ("netrc", "password"),
    [
        ("machine a login b password c\n\n# a note\n{entry} password hush # mine\n", "hush"),
        ("{entry} port 443 protocol https password hush", "hush"),
        ("{entry} password hush port {port}\n{entry} password other port 21\n", "hush"),
        ("macdef init\ncd /\nmachine 127.0.0.1\n\n{entry}\r\n\tpassword\r\n#hüsh\r\n", "#hüsh"),
        ('\ufeff{entry} password "a \\"b\\" c"\nmachine a password "open\n', 'a "b" c'),
        ("{entry} password hush\nmashine a login b password c\n", "hush"),
    ],
)
def test_a_netrc_file_as_other_programs_take_it(serve, small, tmp_path, netrc, password):
    server = behind_login(serve, small, f"me:{password}")
    text = netrc.format(entry="machine 127.0.0.1 login me", port=server.server_port)
    (tmp_path / "netrc").write_bytes(text.encode() + b"\n# Latin-1: \xe9\n")
    assert values(make_job(f"{server.url}/b/a.nc", variables=["x"])) == [1, 2, 3]


@pytest.mark.parametrize(
    "line",
    [
        'machine 127.0.0.1 login me password "hush',
        "machine 127.0.0.1 login me pasword hush",
        "mashine 127.0.0.1 login me password hush",
        "machine 127.0.0.1 login me password",
    ],
)
def test_a_faulty_netrc_line_is_named_only_if_a_login_fails(serve, small, tmp_path, line):
    (tmp_path / "netrc").write_text(f"machine a login b password c\n\n{line}\n")
    assert values(make_job(f"{serve(small).url}/b/a.nc", variables=["x"])) == [1, 2, 3]
    with pytest.raises(JobError, match=r"HTTP 401, and line 3 of .*netrc is not und") as caught:
        values(make_job(f"{behind_login(serve, small, 'me:hush').url}/b/a.nc"))
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("user", "options", "sent"),
    [
        ("", {"headers": {"Authorization": "Bearer hush"}}, "Bearer hush"),
        ("", {"headers": {"X-Api-Key": "hush"}}, "hush"),
        ("", {"client_kwargs": {"headers": {"X-Api-Key": "hush"}}}, "hush"),
        ("", {"token_env": "ARCHIVE_TOKEN"}, "Bearer hush"),
        ("me:hush@", {}, basic("me:hush")),
        ("", {}, basic("netrc:hush")),
    ],
)
def test_a_credential_stays_at_home(serve, small, tmp_path, monkeypatch, user, options, sent):
    monkeypatch.setenv("ARCHIVE_TOKEN", "hush")
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login netrc password hush\n")
    other = serve(small)
    onward = 307, {"Location": f"{other.url}/b/a.nc"}
    home = serve({}, lambda request: onward if sent in request.headers.values() else (401, {}))
    url = f"{home.url.replace('//', f'//{user}')}/b/a.nc"
    job = make_job(url, variables=["x"], storage_options=options)
    assert values(job) == [1, 2, 3]
    assert not {"authorization", "x-api-key"} & {h for r in other.requests for h in r.headers}
    assert "hush" not in json.dumps(job.document())


def test_a_token_that_is_not_set(serve, small):
    job = make_job(f"{serve(small).url}/b/a.nc", storage_options={"token_env": "NO_SUCH_TOKEN"})
    with pytest.raises(JobError, match="token_env names is unset"):
        list_granules(job)


def test_proxy_variables(serve, small, monkeypatch):
    origin, proxy = serve(small), serve(small)
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:hush@"))
    job = make_job(f"{origin.url}/b/a.nc", variables=["x"])
    assert (values(job), origin.requests) == ([1, 2, 3], [])
    assert proxy.requests[0].headers["proxy-authorization"] == basic("me:hush")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    proxy.requests.clear()
    assert (values(job), proxy.requests) == ([1, 2, 3], [])


def test_a_text_file_of_granules(serve, small, tmp_path):
    server = serve(small | {"b/c d.nc": small["b/a.nc"]})
    (tmp_path / "sub").mkdir()
    soundings(tmp_path / "sub/e[1].nc", x=[4.0])
    signatures = itertools.count()

    def listed(*lines):
        text = "\r\n".join(["\ufeff# saved", "", *lines]).replace("SIG", str(next(signatures)))
        (tmp_path / "list.txt").write_bytes(text.encode())
        job = make_job(tmp_path / "list.txt", variables=["x"])
        return job, {granule.name: granule.fingerprint for granule in list_granules(job)}

    first = f"{server.url}/b/a.nc?signature=SIG"
    job, three = listed(first, f" {server.url}/b/c%20d.nc ", "sub/e[1].nc", first)
    assert list(three) == ["a.nc", "c d.nc", "sub/e[1].nc"]
    assert values(job) == [1, 2, 3, 1, 2, 3, 4]
    assert listed(first)[1] == {"a.nc": three["a.nc"]}
    with pytest.raises(GranuleError, match=r"gone\.nc: cannot be read: HTTP 404"):
        read(listed(f"{server.url}/b/gone.nc")[0])


def test_a_remote_list_names_no_local_file(serve, tmp_path):
    server = serve({"list.txt": f"file://{tmp_path}/a.nc".encode()})
    with pytest.raises(JobError, match="a remote list cannot name"):
        list_granules(make_job(f"{server.url}/list.txt"))


@pytest.fixture
def catalogue(serve, tmp_path):
    files, items = {}, []
    for day in (1, 2, 3):
        time = [3600.0, 7200, 86399.5], {"units": f"seconds since 2020-01-0{day}"}
        files[f"data/g{day}.nc"] = soundings(tmp_path / "g", x=[day] * 3, time=time).read_bytes()
        data = {"href": f"../data/g{day}.nc?sig=hush", "file:size": len(files[f"data/g{day}.nc"])}
        ends = {"start_datetime": "T00:00:00Z", "end_datetime": "T23:59:59Z"}
        times = {key: f"2020-01-0{day}{clock}" for key, clock in ends.items()}
        assets = {"browse": {"href": "g.png"}, "product": data}
        items.append({"id": f"g{day}", "properties": {"datetime": None, **times}, "assets": assets})

    def publish():
        links = [{"rel": "next", "href": "more.json"}]
        files["stac/items.json"] = json.dumps({"features": items[:2], "links": links}).encode()
        files["stac/more.json"] = json.dumps({"features": items[2:]}).encode()
        return f"{server.url}/stac/items.json"

    server = serve(files)
    return server, items, publish


@pytest.mark.slow
def test_a_run_opens_only_the_items_in_range(catalogue, tmp_path):
    server, _, publish = catalogue
    period = {"from": "2020-01-02", "until": "2020-01-03"}
    job = make_job(publish(), variables=["x"], window="1d", period=period, output=tmp_path / "out")
    result = run(job, workers=1)
    assert result.observations.x.compute(scheduler="synchronous").values.tolist() == [2, 2, 2]
    assert {r.target for r in server.requests if "data" in r.target} == {"/data/g2.nc?sig=hush"}
    assert not any(b"hush" in file.read_bytes() for file in (tmp_path / "out").rglob("*.json"))


def test_items_give_names_and_fingerprints(catalogue):
    server, items, publish = catalogue
    items[0]["assets"]["product"]["file:checksum"] = "1220ab"
    items[1]["properties"]["updated"] = "2021-01-01T01:00:00+01:00"
    del items[2]["assets"]["product"]["file:size"]
    items[2]["id"] = "third"
    granules = list_granules(make_job(publish()))
    assert [granule.name for granule in granules] == ["g1.nc", "g2.nc", "third/g3.nc"]
    assert granules[0].fingerprint.endswith("-1220ab")
    assert granules[1].fingerprint.endswith("-2021-01-01T00:00:00+00:00")
    assert [r.target for r in server.requests if r.method == "HEAD"] == ["/data/g3.nc?sig=hush"]


def test_faults_of_a_catalogue(catalogue):
    _, items, publish = catalogue
    items[0]["assets"]["other"] = {"href": "other.nc"}
    with pytest.raises(JobError, match=r"input\.asset to one of: browse, product, other"):
        list_granules(make_job(publish()))
    job = make_job(publish(), asset="product")
    assert job.identity() == make_job(publish()).identity()
    items[0]["properties"]["end_datetime"] = "2020-01-01T01:00:00Z"
    publish()
    with pytest.raises(GranuleError, match="its STAC item allows only"):
        read(job)
    del items[0]["assets"]
    with pytest.raises(JobError, match=r"not a STAC item collection: features\.0\.assets"):
        list_granules(make_job(publish()))


def search(serve, *pages):
    """Serve pages of (item numbers, other keys), each but the last with a link to the next."""
    files = {}
    for number, (members, keys) in enumerate(pages):
        assets = [{"data": {"href": f"g{member}.nc", "file:size": 1}} for member in members]
        items = [{"id": a["data"]["href"], "properties": {}, "assets": a} for a in assets]
        links = [{"rel": "next", "href": f"{number + 1}.json"}] * (number + 1 < len(pages))
        files[f"{number}.json"] = json.dumps({"features": items, "links": links, **keys}).encode()
    return make_job(f"{serve(files).url}/0.json")


@pytest.mark.parametrize(
    "pages",
    [
        [([1, 2], {}), ([], {}), ([], {}), ([3, 4], {})],
        [([], {"numberMatched": 4}), ([1, 2, 3, 4], {})],
        [([1, 2], {"numberMatched": 4}), ([3, 4], {"numberMatched": 5})],
        [([1, 2], {"context": {"matched": 2}}), ([3, 4], {"context": None})],
        [([1, 2, 3, 4], {"numberMatched": 4}), *[([], {})] * 200],
    ],
)
def test_a_search_is_followed_to_its_end(serve, pages):
    assert [g.name for g in list_granules(search(serve, *pages))] == [f"g{n}.nc" for n in "1234"]


@pytest.mark.parametrize(
    ("pages", "cause"),
    [
        ([([1, 2], {"numberMatched": 4})], "matched 4 items, but its pages hold 2"),
        ([([1, 2], {"context": {"matched": 4}}), ([], {})], "matched 4 items, .* hold 2"),
        ([([1, 2], {"numberMatched": 4}), ([2, 3], {})], "matched 4 items, .* hold 3"),
        ([([1, 2], {}), *[([], {})] * 200], "100 pages in a row are empty"),
    ],
)
def test_an_incomplete_search_stops_the_run(serve, pages, cause):
    with pytest.raises(JobError, match=cause):
        list_granules(search(serve, *pages))


def test_of_one_file_on_the_web_and_on_s3_the_web_copy_is_read(catalogue):
    server, items, publish = catalogue
    for item in items:
        name = item["id"]
        hrefs = {f"s3_{name}": f"s3://b/{name}.nc", f"2020/{name}": f"{server.url}/data/{name}.nc"}
        data = {"roles": ["data"], "file:size": item["assets"]["product"]["file:size"]}
        item["assets"] = {key: {"href": href, **data} for key, href in hrefs.items()}
    assert values(make_job(publish(), variables=["x"])) == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert list_granules(make_job(publish(), asset="s3_*"))[2].location == "s3://b/g3.nc"
    items[0]["assets"]["s3_g1"]["href"] = "s3://b/other.nc"
    with pytest.raises(JobError, match="no one asset that is clearly its data"):
        list_granules(make_job(publish()))


@pytest.mark.slow
def test_a_published_result_is_input(serve, small, tmp_path):
    out = tmp_path / "out.zarr"
    run(make_job(tmp_path / "a.nc", variables=["x"], output=out), workers=1)
    files = {str(p.relative_to(tmp_path)): p.read_bytes() for p in out.rglob("*") if p.is_file()}
    assert values(make_job(f"{serve(files).url}/out.zarr", variables=["x"])) == [1, 2, 3]


def test_garbage_is_not_collected_while_h5py_waits_for_bytes():
    """The thread that freed an h5py object would wait for h5py's lock, and h5py for the thread."""
    collecting = []

    def fetch(start, stop):
        collecting.append(gc.isenabled())
        return bytes(stop - start)

    assert RangedFile(fetch, 100, b"", is_threadsafe=True).read(10) == bytes(10)
    assert (collecting, gc.isenabled()) == ([False], True)
