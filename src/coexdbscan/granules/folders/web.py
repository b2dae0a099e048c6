"""The HTTP client that fsspec is given. It follows redirects itself, to keep credentials home.

aiohttp would pass a custom header on to any host, and a netrc file's `default` entry too.
"""

import errno
import netrc
import os
from base64 import b64encode
from collections.abc import Coroutine, Generator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from aiohttp import ClientResponse, ClientSession, ClientTimeout, CookieJar
from yarl import URL

Origin = tuple[str, str | None, int | None]

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 15
_HARMLESS_HEADERS = ("range", "accept", "accept-encoding", "user-agent")
# A download may take any time, as long as it moves.
_TIMEOUT = ClientTimeout(total=None, sock_connect=30, sock_read=120)


async def connect(**settings: object) -> "Client":
    """fsspec's `get_client`."""
    return Client(settings)


class _Exchange:
    """A request that can be awaited or entered, as fsspec does both."""

    def __init__(self, answer: Coroutine[None, None, ClientResponse]) -> None:
        self.answer = answer

    def __await__(self) -> Generator[None, None, ClientResponse]:
        return self.answer.__await__()

    async def __aenter__(self) -> ClientResponse:
        self.response = await self.answer
        return self.response

    async def __aexit__(self, *error: object) -> None:
        self.response.release()


class Client:
    """Stands in for a ClientSession. Each origin has a session, and so its own cookies."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.headers = dict(settings.pop("headers", None) or {})
        self.secrets = {key: settings.pop(key) for key in ("auth", "cookies") if key in settings}
        self.settings = {"timeout": _TIMEOUT, **settings, "trust_env": False}
        self.sessions: dict[Origin, ClientSession] = {}

    def get(self, url: URL, **options: object) -> _Exchange:
        return _Exchange(self._follow("GET", URL(url), self.secrets | options))

    def head(self, url: URL, **options: object) -> _Exchange:
        return _Exchange(self._follow("HEAD", URL(url), self.secrets | options))

    async def close(self) -> None:
        for session in self.sessions.values():
            await session.close()

    async def _follow(self, method: str, url: URL, options: dict[str, Any]) -> ClientResponse:
        options.pop("allow_redirects", None)
        given = self.headers | dict(options.pop("headers", None) or {})
        harmless = {key: value for key, value in given.items() if key.lower() in _HARMLESS_HEADERS}
        cookies = options.pop("cookies", None)
        login = _login(url, options.pop("auth", None), options.pop("token_env", None))
        url = url.with_user(None)
        home = url
        first_visits: dict[str | None, URL] = {}
        was_secure = False
        for _ in range(_MOST_REDIRECTS):
            is_downgraded = was_secure and url.scheme != "https"
            was_secure |= url.scheme == "https"
            is_home = _is_same_place(home, url) and not is_downgraded
            headers = dict(given if is_home else harmless)
            # A netrc entry names no port, so it is for the first at which its host is met.
            may_log_in = _is_same_place(first_visits.setdefault(url.host, url), url)
            if may_log_in and not is_downgraded and "authorization" not in map(str.lower, headers):
                headers |= (is_home and login) or _netrc_login(url)
            response = await self._session(url).request(
                method,
                url,
                headers=headers,
                cookies=cookies if is_home else None,
                allow_redirects=False,
                **{"proxy": _proxy_for(url), **options},
            )
            if response.status not in _REDIRECTS or "Location" not in response.headers:
                return response
            response.release()
            options.pop("params", None)
            url = _target(url, response.headers["Location"])
        raise OSError(errno.ELOOP, "too many redirects. A login may have been refused")

    def _session(self, url: URL) -> ClientSession:
        origin = url.scheme, url.host, url.port
        if origin not in self.sessions:
            # Only an "unsafe" jar takes cookies from a host that is known by its number.
            jar = CookieJar(unsafe=True, quote_cookie=False)
            self.sessions[origin] = ClientSession(**{"cookie_jar": jar, **self.settings})
        return self.sessions[origin]


def _target(url: URL, location: str) -> URL:
    """Where a redirect leads. A signature holds only if its spelling is kept."""
    is_encoded = location.isascii() and " " not in location
    target = url.join(URL(location, encoded=is_encoded))
    if target.scheme not in ("http", "https"):
        raise OSError(errno.EINVAL, "it redirects to something other than a web address")
    return target.with_user(None) if target.user else target


def _is_same_place(first: URL, url: URL) -> bool:
    """Whether `url` has the origin of `first`, or is its upgrade to HTTPS."""
    ends = (first.scheme, first.port), (url.scheme, url.port)
    return first.host == url.host and (ends[0] == ends[1] or ends == (("http", 80), ("https", 443)))


def _login(url: URL, auth: tuple[str, ...] | None, token_env: str | None) -> dict[str, str]:
    """The header for the credential that the job gives, if it gives one."""
    if token_env:
        token = os.environ.get(token_env, "").strip()
        if not token:
            # Its name is not shown, in case the token itself was put there.
            raise OSError(
                errno.EACCES, "the variable that storage_options.token_env names is unset"
            )
        return {"Authorization": f"Bearer {token}"}
    if auth:
        return _basic(auth[0], auth[1])
    return _basic(url.user or "", url.password or "") if url.user or url.password else {}


def _netrc_login(url: URL) -> dict[str, str]:
    path = Path(os.environ.get("NETRC") or "~/.netrc").expanduser()
    try:
        entry = netrc.netrc(path).hosts.get(url.host or "")
    except OSError:
        return {}
    except netrc.NetrcParseError:  # whose message may quote a password
        raise OSError(errno.EINVAL, f"{path} is not a valid netrc file") from None
    return _basic(entry[0], entry[2] or "") if entry else {}


def _basic(user: str, password: str) -> dict[str, str]:
    return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}


def _proxy_for(url: URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    return proxy if urlsplit(proxy).scheme in ("http", "https") else None
