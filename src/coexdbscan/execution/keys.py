"""The TLS keys of a cluster that a run starts. Its ports serve only those who hold them.

dask-jobqueue can hand keys to workers too, but writes their paths into the script unquoted.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Security

from coexdbscan.errors import JobError


def new_keys() -> Security:
    """One new key and certificate for every role, which trust only each other."""
    return Security.temporary(tls_ciphers=None)  # A site's ciphers may not suit this key.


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
