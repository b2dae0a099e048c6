"""Telling URLs from paths, and showing them without their secrets."""

import re


def is_url(location: str) -> bool:
    return "://" in location


def without_secrets(location: str) -> str:
    """A URL without its user, password and query, which may be a signature."""
    if not is_url(location):
        return location
    location = re.sub(r"(?<=://)[^/]*@", "", location)
    return location.partition("?")[0] if location.startswith("http") else location
