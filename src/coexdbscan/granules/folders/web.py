"""The HTTP client that fsspec is given. It follows redirects itself, to keep credentials home.

aiohttp would pass a custom header on to any host, and a netrc file's `default` entry too. It would
also ask for gzip, and a server then takes a range to mean that range of the compressed bytes.
"""

import errno
import os
import re
from base64 import b64encode
from collections.abc import Coroutine, Generator
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from aiohttp import ClientResponse, ClientSession, ClientTimeout, CookieJar
from yarl import URL

from coexdbscan.granules.folders.netrc_file import login_for

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 15
_HARMLESS_HEADERS = ("range", "accept", "user-agent")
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
    """Stands in for a ClientSession. Cookies follow RFC 6265, by which a login may span hosts."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.headers = dict(settings.pop("headers", None) or {})
        self.secrets = {key: settings.pop(key) for key in ("auth", "cookies") if key in settings}
        # Only an "unsafe" jar takes cookies from a host that is known by its number.
        jar = CookieJar(unsafe=True, quote_cookie=False)
        settings = {"timeout": _TIMEOUT, "cookie_jar": jar, **settings, "trust_env": False}
        self.session = ClientSession(**settings)

    def get(self, url: URL, **options: object) -> _Exchange:
        return _Exchange(self._get(URL(url), self.secrets | options))

    def head(self, url: URL, **options: object) -> _Exchange:
        return _Exchange(self._follow("HEAD", URL(url), self.secrets | options))

    async def close(self) -> None:
        await self.session.close()

    async def _get(self, url: URL, options: dict[str, Any]) -> ClientResponse:
        """Return the range that is asked for, or else the whole file, as any server may."""
        response = await self._follow("GET", url, options)
        headers = dict(options.get("headers") or {})
        asked_range = headers.pop("Range", None)
        if asked_range and response.status == 206 and not _is_range(response, asked_range):
            response.close()
            return await self._follow("GET", url, options | {"headers": headers})
        return response

    async def _follow(self, method: str, url: URL, options: dict[str, Any]) -> ClientResponse:
        options = {key: value for key, value in options.items() if key != "allow_redirects"}
        given = self.headers | dict(options.pop("headers", None) or {})
        given = {key: value for key, value in given.items() if key.lower() != "accept-encoding"}
        harmless = {key: value for key, value in given.items() if key.lower() in _HARMLESS_HEADERS}
        cookies = options.pop("cookies", None)
        login = _login(url, options.pop("auth", None), options.pop("token_env", None))
        url = url.with_user(None)
        home = url
        first_visits: dict[str | None, URL] = {}
        was_secure = False
        netrc_advice = ""
        for _ in range(_MOST_REDIRECTS):
            is_downgraded = was_secure and url.scheme != "https"
            was_secure |= url.scheme == "https"
            is_home = _is_same_place(home, url) and not is_downgraded
            headers = (given if is_home else harmless) | {"Accept-Encoding": "identity"}
            # A netrc entry need name no port, so it is for the first at which its host is met.
            may_log_in = _is_same_place(first_visits.setdefault(url.host, url), url)
            if may_log_in and not is_downgraded and "authorization" not in map(str.lower, headers):
                if is_home and login:
                    headers |= login
                else:
                    user, password, doubt = login_for(url.host or "", url.port)
                    headers |= {} if user is None else _basic(user, password)
                    netrc_advice = f", and {doubt}" if doubt else ""
            response = await self.session.request(
                method,
                url,
                headers=headers,
                cookies=cookies if is_home else None,
                allow_redirects=False,
                **{"proxy": _proxy_for(url), **options},
            )
            if response.status in (401, 403) and netrc_advice:
                response.release()
                raise OSError(errno.EACCES, f"HTTP {response.status}{netrc_advice}")
            if response.status not in _REDIRECTS or "Location" not in response.headers:
                return response
            response.release()
            options.pop("params", None)
            url = _target(url, response.headers["Location"])
        cause = f"too many redirects. A login may have been refused{netrc_advice}"
        raise OSError(errno.ELOOP, cause)


def _is_range(response: ClientResponse, asked: str) -> bool:
    """Whether a partial answer has the file's own bytes, and starts where `asked` does."""
    if response.headers.get("Content-Encoding", "identity").lower() not in ("identity", ""):
        return False
    asked_start = re.match(r"bytes=(\d+)-", asked)
    sent_start = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
    return not asked_start or not sent_start or int(asked_start[1]) == int(sent_start[1])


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
        return _basic(auth[0].encode(), auth[1].encode())
    if url.user or url.password:
        return _basic((url.user or "").encode(), (url.password or "").encode())
    return {}


def _basic(user: bytes, password: bytes) -> dict[str, str]:
    return {"Authorization": f"Basic {b64encode(user + b':' + password).decode()}"}


def _proxy_for(url: URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    return proxy if urlsplit(proxy).scheme in ("http", "https") else None
