"""Telling URLs from paths, and showing them without their secrets."""

import re

from coexdbscan.redaction import KEYED_QUERY, USER


def is_url(location: str) -> bool:
    return "://" in location


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def links_of(url: str) -> list[str]:
    """The parts of a chain such as `zip://*.nc::s3://bucket/a.zip`, outermost first."""
    return re.split(r"::(?![\da-fA-F:]*\])", url)  # not within an IPv6 address


def without_secrets(location: str) -> str:
    """One URL or chain without any user, password or query. For other text, use `redact`."""
    if not is_url(location):
        return location
    links = (USER.sub("", link) for link in links_of(location))
    return "::".join(re.split(r"\?" if is_web(link) else KEYED_QUERY, link)[0] for link in links)
