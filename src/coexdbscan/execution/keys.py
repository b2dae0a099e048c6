"""The TLS keys of a cluster that a run starts. Its ports serve only those who hold them.

dask-jobqueue can hand keys to workers too, but writes their paths into the script unquoted.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from distributed import Security

from coexdbscan.errors import JobError

# Before and after now. The key lasts only for its run, so a narrower span would protect nothing.
_VALIDITY = timedelta(days=365)


def new_keys() -> Security:
    """Make one key and certificate for every role, which trust only each other.

    Dask's `Security.temporary` dates its certificate from this second, so a node whose clock lags
    would reject it.
    """
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "coexdbscan")])
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .issuer_name(name)
        .subject_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _VALIDITY)
        .not_valid_after(now + _VALIDITY)
        .sign(key, SHA256())
    )
    certificate_text = certificate.public_bytes(Encoding.PEM).decode()
    key_text = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    roles = "client", "scheduler", "worker"
    return Security(
        require_encryption=True,
        tls_ciphers=None,  # A site's ciphers may not suit this key.
        tls_ca_file=certificate_text,
        **{f"tls_{role}_cert": certificate_text for role in roles},
        **{f"tls_{role}_key": key_text for role in roles},
    )


@contextmanager
def shared_keys(security: Security, home: Path) -> Iterator[dict[str, object]]:
    """Dask settings that give workers these keys, through a private folder in `home`.

    The settings hold only paths, so they are safe in a job script or on a command line.
    """
    with ExitStack() as stack:
        try:
            folder = Path(tempfile.mkdtemp(prefix=".keys-", dir=home)).absolute()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            if folder.stat().st_mode & 0o077:
                raise JobError(
                    f"{home}: this file system cannot keep TLS keys private; name another with "
                    "shared-temp-directory for a batch queue, or with TMPDIR for a local run"
                )
            tls = _tls_settings(security, folder)
        except OSError as error:
            raise JobError(f"{home}: cannot write TLS keys: {error.strerror}") from None
        yield {"distributed": {"comm": {"require-encryption": True, "tls": tls}}}


def _tls_settings(security: Security, folder: Path) -> dict[str, object]:
    paths: dict[str, str] = {}

    def path_of(value: str | None, name: str) -> str | None:
        if value is None or "\n" not in value:  # Dask takes anything else for the text itself.
            return value
        if value not in paths:
            path = folder / f"{name}.pem"
            path.touch(0o600)
            path.write_text(value)
            paths[value] = str(path)
        return paths[value]

    worker = security.get_tls_config_for_role("worker")
    client = security.get_tls_config_for_role("client")  # for a task that itself uses Dask
    return {
        "ciphers": worker["ciphers"],
        "ca-file": path_of(worker["ca_file"], "authority"),
        "worker": {part: path_of(worker[part], part) for part in ("cert", "key")},
        "client": {part: path_of(client[part], f"client-{part}") for part in ("cert", "key")},
        "scheduler": {"cert": None, "key": None},
    }
