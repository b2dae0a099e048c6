"""S3 servers on loopback, and a proxy that makes one slow or unreliable."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

BUCKET = "bucket"
KEY, SECRET = "dummy-key-id", "dummy-secret-key"
_PORTS = [
    f"-{service}.port{kind}"
    for service in ("s3", "master", "volume", "filer")
    for kind in ("", ".grpc")
]


def environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def s3_client(endpoint):
    """botocore's, so that tests do not see the bucket through the code that they test."""
    import botocore.session
    from botocore.config import Config

    config = Config(retries={"max_attempts": 0})
    return botocore.session.Session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=config,
    )


def _free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


@contextmanager
def _serving(command, folder, port):
    from botocore.exceptions import BotoCoreError, ClientError

    endpoint, log = f"http://127.0.0.1:{port}", folder / "server.log"
    own = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with (
        log.open("w") as stream,
        subprocess.Popen(command, cwd=folder, env=own, stdout=stream, stderr=stream) as server,
    ):
        try:
            client, deadline = s3_client(endpoint), time.monotonic() + 120
            while True:
                try:
                    if not client.list_buckets()["Buckets"]:
                        client.create_bucket(Bucket=BUCKET)
                    client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
                    client.delete_object(Bucket=BUCKET, Key="ready")
                    break
                except (BotoCoreError, ClientError) as error:
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"no server: {log.read_text()[-2000:]}") from error
                    time.sleep(0.1)
            yield endpoint
        finally:
            server.kill()


@contextmanager
def seaweed(folder):
    """Yield the endpoint of a SeaweedFS that has `BUCKET`, and keeps its data in `folder`."""
    folder = Path(folder).resolve()
    (folder / "data").mkdir(parents=True, exist_ok=True)
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = _free_ports(len(_PORTS))
    with tempfile.TemporaryDirectory() as sockets:  # whose paths must be short
        command = [
            *(os.environ["COEXDBSCAN_WEED"], f"-logdir={folder}", "server", "-dir=data"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.raftHashicorp", "-master.electionTimeout=1s"),
            *("-volume.max=200", "-master.volumeSizeLimitMB=256"),
            *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
            *(f"-{service}.localSocket={sockets}/{service}" for service in ("s3", "filer")),
            *(f"{option}={port}" for option, port in zip(_PORTS, ports, strict=True)),
        ]
        with _serving(command, folder, ports[0]) as endpoint:
            yield endpoint


def moto(folder):
    """Like `seaweed`. It checks no credentials, and its conditional writes are not atomic."""
    [port] = _free_ports(1)
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    return _serving(command, Path(folder), port)


class Proxy:
    def __init__(self, process):
        self._process = process
        self.endpoint = process.stdout.readline().strip()

    def requests(self):
        """[method, target, fault or ""] of each request so far."""
        print(file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def counts(self):
        """A Counter of the requests so far, by method."""
        return Counter(method for method, _, _ in self.requests())


@contextmanager
def proxy(endpoint, delay=0.0, failing=0.0, seed=0):
    """Yield a `Proxy` that adds `delay` seconds to each request, and fails a share of them."""
    script = Path(__file__).with_name("relay.py")
    command = [sys.executable, "-I", script, endpoint, str(delay), str(failing), str(seed)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield Proxy(process)
        finally:
            process.kill()
