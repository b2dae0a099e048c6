"""The logins in a netrc file.

Other programs share the file, and each allows words and comments that the standard library's parser
refuses. So a line that is not understood is only noted, to be named if a server refuses a login.
The file is kept as bytes, which is how a password is sent.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

_WORD = re.compile(rb'"(?P<quoted>(?:\\.|[^"\\])*)"|(?P<plain>\S+)')
_ESCAPE = re.compile(rb"\\(.)")
_FIELDS = {
    b"login": "login",
    b"user": "login",
    b"password": "password",
    b"account": "account",
    b"port": "port",
    b"protocol": "protocol",
}


class Login(NamedTuple):
    """What a netrc file has for a host. `user` is None if it has no entry.

    `doubt` names a line that was not understood, and that may be meant for the host.
    """

    user: bytes | None = None
    password: bytes = b""
    doubt: str = ""


@dataclass
class _Entry:
    host: bytes | None  # None for `default`, and for words that belong to no machine
    fields: dict[str, bytes] = field(default_factory=dict)
    odd_lines: list[int] = field(default_factory=list)


def login_for(host: str, port: int | None) -> Login:
    """Return the last entry for a host, preferring those with this port, then those with none."""
    path = Path(os.environ.get("NETRC") or "~/.netrc").expanduser()
    try:
        entries = _entries(path.read_bytes())
    except OSError:
        return Login()

    def fit(entry: _Entry) -> tuple[bool, bool]:
        return entry.fields.get("port") == str(port).encode(), "port" not in entry.fields

    for_host = [entry for entry in reversed(entries) if entry.host == host.lower().encode()]
    chosen = max(for_host, key=fit, default=None)
    odd_lines = [line for entry in ([chosen] if chosen else entries) for line in entry.odd_lines]
    # The line is not quoted, as it may hold a password.
    doubt = f"line {odd_lines[0]} of {path} is not understood" if odd_lines else ""
    if chosen is None or not chosen.fields.keys() & {"login", "password"}:
        return Login(doubt=doubt)
    return Login(chosen.fields.get("login", b""), chosen.fields.get("password", b""), doubt)


def _entries(content: bytes) -> list[_Entry]:
    entries = [_Entry(None)]
    for line, keyword, value in _statements(content):
        name = _FIELDS.get(keyword)
        if keyword == b"default":
            entries.append(_Entry(None))
        elif keyword == b"machine" and value is not None:
            entries.append(_Entry(value.lower()))
        elif name is None or value is None:
            entries[-1].odd_lines.append(line)
        elif name in entries[-1].fields:
            # After a misspelt `machine`, this and what follows are another host's.
            entries[-1].odd_lines.append(line)
            entries.append(_Entry(None))
        else:
            entries[-1].fields[name] = value
    return entries


def _statements(content: bytes) -> Iterator[tuple[int, bytes, bytes | None]]:
    """Yield each keyword with its line number and value. The value is None if it has none."""
    keyword = None  # which awaits its value, perhaps on a later line
    number, is_macro = 0, False
    for number, line in enumerate(content.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if is_macro:  # which ends at an empty line
            is_macro = bool(line.strip())
            continue
        for word in _WORD.finditer(line):
            if keyword:
                yield number, keyword, _value(word)
                keyword = None
            elif word[0].startswith(b"#"):
                break
            elif word[0].lower() == b"macdef":
                is_macro = True
                break
            elif word[0].lower() in (b"machine", *_FIELDS):
                keyword = word[0].lower()
            else:
                yield number, word[0].lower(), None
    if keyword:
        yield number, keyword, None


def _value(word: re.Match[bytes]) -> bytes | None:
    """Return a word without its quotes and escapes, or None if its quote is not closed."""
    if word["plain"] and word["plain"].startswith(b'"'):
        return None
    return _ESCAPE.sub(rb"\1", word["plain"] or word["quoted"])
