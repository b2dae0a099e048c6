"""Files that list granules: lines of text, and STAC item collections."""

import os
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, NamedTuple
from urllib.parse import unquote, urljoin

from pydantic import AfterValidator, AliasChoices, AliasPath, BaseModel, Field, ValidationError

from coexdbscan.errors import JobError
from coexdbscan.granules.table_layout import find_layout
from coexdbscan.job.paths import is_url, is_web, without_secrets
from coexdbscan.job.quantities import DAY, SECOND, instant_ns

_TEXT = (".txt", ".lst", ".list", ".urls")
_STAC = (".json", ".geojson")
_STAC_ENDPOINTS = ("/search", "/items")
_READABLE_TYPE = re.compile(r"netcdf|hdf5|zarr", re.IGNORECASE)
_HOUR = 3600 * SECOND
_MATCHED = AliasChoices("numberMatched", "numMatched", AliasPath("context", "matched"))
_MOST_EMPTY_PAGES = 100  # in a row

Moment = Annotated[datetime, AfterValidator(lambda time: time.replace(tzinfo=time.tzinfo or UTC))]


class Listed(NamedTuple):
    """A granule in a list. `version` is None if the list tells nothing of its content."""

    name: str
    location: str
    size: int = 0
    version: str | None = None
    touched: float | None = None
    times: tuple[int, int] | None = None


class _Asset(BaseModel):
    href: str
    type: str | None = None
    roles: list[str] | None = None
    size: int | None = Field(None, alias="file:size", ge=0)
    checksum: str | None = Field(None, alias="file:checksum")
    updated: Moment | None = None


class _Properties(BaseModel):
    nominal: Moment | None = Field(None, alias="datetime")
    start_datetime: Moment | None = None
    end_datetime: Moment | None = None
    updated: Moment | None = None


class _Link(BaseModel):
    rel: str
    href: str
    method: str = "GET"


class _Item(BaseModel):
    id: str
    properties: _Properties
    assets: dict[str, _Asset]
    links: list[_Link] = []


class _Collection(BaseModel):
    """One page of items. `matched` counts the items of all the pages, if the server tells."""

    features: list[_Item]
    links: list[_Link] = []
    matched: int | None = Field(None, validation_alias=_MATCHED)


class GranuleList:
    """`read` gives the bytes at a path or URL. `suffixes` mark the assets that can be read."""

    def __init__(self, location: str, read: Callable[[str], bytes], suffixes: tuple[str, ...]):
        self.location, self.read, self.suffixes = location, read, suffixes

    def granules(self, asset: str | None) -> list[Listed]:
        if without_secrets(self.location).lower().endswith(_TEXT):
            return self._lines()
        return [self._item(item, page, asset) for item, page in self._items()]

    def is_table(self) -> bool:
        """Whether a `.txt` file has headings above numbers, as NASA's FIRMS files do."""
        if not without_secrets(self.location).lower().endswith(".txt"):
            return False
        layout = find_layout(lambda length: self._content[:length].decode("utf-8-sig", "replace"))
        return bool(layout and layout.is_table)

    @cached_property
    def _content(self) -> bytes:
        return self.read(self.location)

    def _error(self, cause: str) -> JobError:
        return JobError(f"input.granules: {without_secrets(self.location)}: {cause}")

    def _lines(self) -> list[Listed]:
        listed = []
        for line in map(str.strip, self._content.decode("utf-8-sig").splitlines()):
            if line.lower().startswith(("<!doctype html", "<html")):
                raise self._error("it is a web page, probably a login or error page")
            if line and not line.startswith("#"):
                location = self._resolved(line, self.location)
                name = os.path.normpath(line)
                # Below the list's own folder, a path is a name, as below a glob's.
                is_below = not is_url(self.location) and not is_url(line)
                is_below = is_below and not name.startswith(("/", "../"))
                listed.append(Listed(name if is_below else _file_name(location), location))
        return listed

    def _resolved(self, href: str, base: str) -> str:
        if is_url(href):
            is_remote = re.match(r"(https?|s3a?|gc?s|az|abfss?|ftp)://", href) and "::" not in href
            if is_url(self.location) and not is_remote:
                raise self._error(f"a remote list cannot name {without_secrets(href)}")
            return href
        if is_web(base):
            return urljoin(base, href)
        if is_url(base):
            scheme, _, rest = base.partition("://")
            return f"{scheme}://{urljoin(f'http://{rest}', href).partition('://')[2]}"
        return os.path.normpath(os.path.join(os.path.dirname(base), href))  # noqa: PTH118, PTH120

    def _items(self) -> Iterator[tuple[_Item, str]]:
        """Yield each item with the address of its page. Raises JobError if any are left out."""
        page, pages_seen = self.location, {self.location}
        # Pages can overlap while a catalogue changes, and a repeated item makes up for no other.
        items_seen: set[tuple[str, ...]] = set()
        matched: int | None = None
        empty_pages = 0
        while True:
            collection = self._collection(page)
            for item in collection.features:
                items_seen.add((item.id, *(without_secrets(a.href) for a in item.assets.values())))
                yield item, page
            # The first count holds. Later ones include what was added since, or only what is left.
            matched = collection.matched if matched is None else matched
            empty_pages = 0 if collection.features else empty_pages + 1
            link = next((link for link in collection.links if link.rel == "next"), None)
            has_all = matched is not None and len(items_seen) >= matched
            if link is None or (has_all and empty_pages):
                break
            if link.method != "GET":
                raise self._error(
                    "it is one page of a search by POST. Save all the items in a file"
                )
            if empty_pages >= _MOST_EMPTY_PAGES:
                raise self._error(f"{empty_pages} pages in a row are empty, yet link to another")
            page = self._resolved(link.href, page)
            if page in pages_seen:
                raise self._error("its `next` links go round in a circle")
            pages_seen.add(page)
        if matched is not None and not has_all:
            raise self._error(
                f"the search matched {matched:,} items, but its pages hold {len(items_seen):,} and "
                "link to no more. Raise its `limit`, or list several narrower searches. In a saved "
                "file that is meant to hold only these, delete `numberMatched` and `context`"
            )

    def _collection(self, page: str) -> _Collection:
        try:
            return _Collection.model_validate_json(self.read(page).decode("utf-8-sig"))
        except ValidationError as error:
            fault = error.errors()[0]
        # Raised here, it does not carry pydantic's error, which quotes signed URLs.
        cause = ": ".join(filter(None, (".".join(map(str, fault["loc"])), fault["msg"])))
        raise self._error(f"it is not a STAC item collection: {cause}")

    def _item(self, item: _Item, page: str, key: str | None) -> Listed:
        asset = self._asset(item, key)
        own = (link.href for link in item.links if link.rel == "self" and is_url(link.href))
        location = self._resolved(asset.href, next(own, page))
        name = _file_name(location)
        updated = asset.updated or item.properties.updated
        version = asset.checksum or (updated and updated.astimezone(UTC).isoformat())
        return Listed(
            # Many catalogues give the same file name to every item.
            name if item.id in name else f"{item.id}/{name}",
            location,
            asset.size or 0,
            version or (None if asset.size is None else ""),
            updated.timestamp() if updated else None,
            _times(item.properties),
        )

    def _asset(self, item: _Item, key: str | None) -> _Asset:
        """Return the asset to read. `key` may be a pattern, as keys may differ among items."""
        if key is None:
            data = [k for k, asset in item.assets.items() if "data" in (asset.roles or [k])]
            readable = [k for k, asset in item.assets.items() if self._is_readable(asset)]
            keys = [k for k in data if k in readable] or readable or data or list(item.assets)
        else:
            keys = [key] if key in item.assets else [k for k in item.assets if fnmatchcase(k, key)]
        assets = [item.assets[k] for k in keys]
        # NASA lists a file on the web and on S3, which serves only machines in its own region.
        on_the_web = {_file_name(asset.href) for asset in assets if is_web(asset.href)}
        assets = [a for a in assets if not _is_in_bucket(a) or _file_name(a.href) not in on_the_web]
        if len(assets) != 1:
            problem = "has no one asset that is clearly its data"
            if key:
                problem = f"has {'more than one' if assets else 'no'} asset {key!r}"
            raise self._error(
                f"the item {item.id} {problem}. Set input.asset to one of: "
                f"{', '.join(item.assets)}, or to a pattern with * if the keys differ among items"
            )
        return assets[0]

    def _is_readable(self, asset: _Asset) -> bool:
        is_named = asset.href.partition("?")[0].rstrip("/").lower().endswith(self.suffixes)
        return is_named or bool(_READABLE_TYPE.search(asset.type or ""))


def is_list(location: str) -> bool:
    path = without_secrets(location).lower()
    return path.endswith(_TEXT + _STAC) or (is_web(path) and path.endswith(_STAC_ENDPOINTS))


def _is_in_bucket(asset: _Asset) -> bool:
    return is_url(asset.href) and not is_web(asset.href)


def _file_name(location: str) -> str:
    name = without_secrets(location).rstrip("/").rpartition("/")[2]
    return unquote(name) if is_web(location) else name


def _times(item: _Properties) -> tuple[int, int] | None:
    """The first and last nanosecond in which an item may have observations."""
    if item.start_datetime and item.end_datetime:
        first, last = instant_ns(item.start_datetime), instant_ns(item.end_datetime)
        # Catalogues drop fractions of a second.
        whole = first // SECOND * SECOND, (last // SECOND + 1) * SECOND - 1
        return whole if first <= last else None
    if not item.nominal:
        return None
    # One time is taken as `input.dates` takes a name's, and midnight stands for its whole day.
    time = instant_ns(item.nominal)
    return time - _HOUR, time + 3 * _HOUR + (0 if time % DAY else DAY) - 1
