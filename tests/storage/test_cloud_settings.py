"""Granules and results go by the same settings. No request here can leave loopback."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from botocore.session import Session
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from coexdbscan.errors import JobError
from coexdbscan.granules.folders import urls
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.reader import read_granule
from coexdbscan.storage.cloud_settings import fsspec_options, obstore_options
from coexdbscan.storage.locate import locate
from tests.granules.reading import make_job

URL = "s3://bucket/a.csv"
TABLE = b"lon,lat,x\n1,2,3\n"
IN_PROFILE = "region = eu-west-3\nendpoint_url = {url}\n"
NO_SERVER = "http://127.0.0.1:1"


@pytest.fixture
def configure(monkeypatch, tmp_path):
    def configure(server, profiles, **variables):
        (tmp_path / "config").write_text(profiles.format(url=server.url))
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        monkeypatch.delenv("AWS_DEFAULT_REGION")
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(url=server.url))

    return configure


def signatures(server):
    """Write a file as a result does, and read it as a granule. Return how that was signed."""
    file, granule = locate(URL), urls.locate(URL, {})
    endpoints = file.client().config["endpoint"], granule.fs.s3.meta.endpoint_url
    assert endpoints == (server.url, server.url)  # before any request is made
    file.put(TABLE)
    assert granule.fs.cat_file(granule.path) == TABLE
    scopes = (header.partition("=")[2].split("/") for _, header in server.requests)
    return {" ".join(scope[:3:2]) for scope in scopes}


@pytest.mark.parametrize(
    ("profiles", "variables"),
    [
        (f"[default]\n{IN_PROFILE}", {}),
        (f"[default]\nregion = us-west-1\n[profile p]\n{IN_PROFILE}", {"AWS_PROFILE": "p"}),
        (
            f"[default]\nregion = eu-west-3\nendpoint_url = {NO_SERVER}\nservices = own\n"
            "[services own]\ns3 =\n  endpoint_url = {url}\n",
            {},
        ),
        (
            f"[default]\nregion = us-west-1\nendpoint_url = {NO_SERVER}\n",
            {"AWS_REGION": "eu-west-3", "AWS_ENDPOINT_URL": "{url}"},
        ),
        (
            "[default]\nregion = eu-west-3\n",
            {"AWS_ENDPOINT_URL": NO_SERVER, "AWS_ENDPOINT_URL_S3": "{url}"},
        ),
    ],
)
def test_keys_in_the_environment_go_with_s3_settings_from_anywhere(
    server, configure, profiles, variables
):
    configure(server, profiles, **variables)
    assert Session().create_client("s3").meta.endpoint_url == server.url
    assert signatures(server) == {"dummy-key-id eu-west-3"}


@pytest.mark.parametrize(
    ("keys", "signed"),
    [("aws_access_key_id = own\naws_secret_access_key = dummy\n", "own eu-west-3"), ("", "")],
)
def test_s3_keys_come_from_the_profile_or_requests_go_unsigned(
    server, configure, monkeypatch, keys, signed
):
    configure(server, f"[default]\n{IN_PROFILE}{keys}")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert signatures(server) == {signed}


@pytest.fixture
def private_tls(tmp_path):
    """A server's context, whose certificate is signed by no authority but itself, in ca.pem."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "loopback")])
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    day, pem = timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(addresses, critical=False).sign(key, hashes.SHA256())
    (tmp_path / "ca.pem").write_bytes(certificate.public_bytes(pem))
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (tmp_path / "key.pem").write_bytes(key.private_bytes(pem, *plain))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    return context


@pytest.mark.parametrize("setting", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "ca_bundle"])
def test_a_private_authority_serves_all_s3_requests(
    serve, configure, private_tls, tmp_path, setting
):
    server, bundle = serve(private_tls), str(tmp_path / "ca.pem")
    if setting.isupper():
        configure(server, f"[default]\n{IN_PROFILE}", **{setting: bundle})
    else:
        configure(server, f"[default]\n{IN_PROFILE}{setting} = {bundle}\n")
    assert signatures(server) == {"dummy-key-id eu-west-3"}


def test_a_worker_with_no_s3_endpoint_uses_the_drivers(server, monkeypatch):
    file = locate(URL)
    file.put(TABLE)
    job = make_job(URL, variables=["x"])
    [granule] = list_granules(job)
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert file.client().config["endpoint"] == server.url
    assert urls.locate(URL, {}, granule.endpoint).fs.s3.meta.endpoint_url == server.url
    # Should the reader not pass the endpoint on, its requests would end at our own server.
    monkeypatch.setenv("https_proxy", server.url)
    assert next(read_granule(job, granule)).values["x"].tolist() == [3]


def test_a_jobs_own_s3_options_come_first(server):
    own = {"client_kwargs": {"endpoint_url": NO_SERVER, "region_name": "eu-west-3"}, "anon": True}
    assert fsspec_options("s3", own, "") == own
    assert fsspec_options("s3", {"profile": "p"}, server.url) == {"profile": "p"}


def test_a_profile_may_put_the_s3_bucket_in_the_host(server, configure):
    style = "s3 =\n  addressing_style = virtual\n"
    configure(server, f"[default]\nendpoint_url = http://store.test\n{style}")
    config = locate(URL).client().config
    assert config["endpoint"] == "http://bucket.store.test"
    assert config["virtual_hosted_style_request"] == "true"


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AWS_PROFILE": "absent"}, r"profile \(absent\) could not be found"),
        ({"AWS_CA_BUNDLE": "/absent.pem"}, r"CA bundle /absent\.pem: No such file"),
    ],
)
def test_faulty_s3_settings_are_named(server, configure, variables, cause):
    configure(server, "[default]\nendpoint_url = https://127.0.0.1:1\n", **variables)
    with pytest.raises(JobError, match=cause):
        locate(URL).client()


def test_azures_connection_string_serves_results_too(server, monkeypatch):
    parts = f"AccountName=me;AccountKey=ZHVtbXk=;BlobEndpoint={server.url}/me;"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", parts)
    file = locate("az://box/a.csv")
    assert file.client().config["endpoint"] == f"{server.url}/me"
    file.put(TABLE)
    assert server.objects == {"/me/box/a.csv": TABLE}
    assert server.requests[0][1].startswith("SharedKey me:")


def test_each_of_googles_variables_reaches_the_library_that_overlooks_it(server, monkeypatch):
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT", "/key.json")
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "127.0.0.1:1")
    assert fsspec_options("gs", {}, "") == {"token": "/key.json"}
    assert obstore_options("gs://bucket", "") == {"config": {"base_url": NO_SERVER}}
