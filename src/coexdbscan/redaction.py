"""Taking passwords and signatures out of text, whoever wrote it.

Libraries quote a URL after normalising it or following a redirect, so looking for the job's own
URL would miss it.
"""

import re

# The first form is a password with a raw / or ? in it, which a port number cannot be.
USER = re.compile(r"(?<=://)(?:[^\s/?:@\[]*:(?!\d*[/?:])(?:(?!://)[^\s@])*@)?(?:[^\s/?]*@)?")
# Outside web addresses ? is also a wildcard, so there only `?key=` starts a query.
KEYED_QUERY = r"\?[\w%.-]+="
_UP_TO_PUNCTUATION = r"""\S*?(?=['"),.:;>\]]*(?:\s|$))"""
_WEB_QUERY = re.compile(rf"(https?://[^?\n]{{0,2000}})\?(?=\S){_UP_TO_PUNCTUATION}", re.IGNORECASE)
_OTHER_QUERY = re.compile(KEYED_QUERY + _UP_TO_PUNCTUATION)


def redact(text: str) -> str:
    """`text` without the user, password and query of any URL in it."""
    text = USER.sub("", text)
    return _OTHER_QUERY.sub("", _WEB_QUERY.sub(r"\1", text))
