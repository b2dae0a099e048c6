"""The files and folders that a web server's index page links to."""

import re
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.targets += [value for name, value in attrs if name == "href" and value]

    def handle_data(self, data: str) -> None:
        self.targets += re.findall(r"https?://\S+", data)


def members(folder: str, page: str) -> list[str]:
    """What lies directly in the URL `folder`, spelt as the page does. Folders end in `/`."""
    links = _Links()
    links.feed(page)
    links.close()
    home = urlsplit(folder)
    found: dict[str, str] = {}
    for target in links.targets:
        # Some servers omit the ./ without which a name such as T00:00.nc reads as a scheme.
        is_name = "/" not in target.rstrip("/") and not target.startswith(
            ("mailto:", "javascript:")
        )
        try:
            link = urlsplit(urljoin(f"{folder}/", f"./{target}" if is_name else target))
        except ValueError:
            continue
        parent, _, name = link.path.rstrip("/").rpartition("/")
        is_inside = link.hostname == home.hostname and unquote(parent) == unquote(home.path)
        # A page also links to its own sort orders.
        if is_inside and name and not link.query:
            found[unquote(name)] = name + "/" * link.path.endswith("/")
    return list(found.values())
