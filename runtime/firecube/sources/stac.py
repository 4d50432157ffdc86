"""Searching one collection of a STAC API."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import unquote, urlencode, urljoin

from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, ValidationError

from firecube.errors import ConfigurationError, StorageAccessError
from firecube.sources.dates import Period, iso, parse_span
from firecube.sources.item import SourceItem
from firecube.sources.urls import is_web, resolved, scheme_of, unsigned, web_address
from firecube.storage.store import Stat

SCHEMES = {"stac": "https", "stac+http": "http", "stac+https": "https"}
_ADDRESS = re.compile(r"[^:]+://([^?]+?)/collections/([^/?]+)(?:/items)?/?")
_KEYS = {"datetime": str, "bbox": list, "intersects": dict, "ids": list}
_PAGE_ITEMS = 100
_MAX_FRUITLESS_PAGES = 5

type Read = Callable[..., tuple[bytes, str]]


class _Document(BaseModel):
    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)


class _Link(_Document):
    rel: str = ""
    href: str = ""
    method: str = "GET"
    headers: dict[str, str] | None = None
    body: dict[str, Any] | None = None
    merge: bool = False


class _Band(_Document):
    """STAC 1.0 has these in `raster:bands`. STAC 1.1 has them in `bands`, or in the asset for all its bands."""

    nodata: Any = None
    scale: Any = Field(default=None, validation_alias=AliasChoices("raster:scale", "scale"))
    offset: Any = Field(default=None, validation_alias=AliasChoices("raster:offset", "offset"))

    @property
    def stated(self) -> dict[str, str]:
        return {key: str(value) for key in _Band.model_fields if (value := getattr(self, key)) is not None}


class _AssetDocument(_Band):
    href: str
    scale: Any = Field(default=None, alias="raster:scale")  # Without the prefix, they may mean anything here.
    offset: Any = Field(default=None, alias="raster:offset")
    type: str | None = None
    roles: list[str] | None = None
    updated: str | None = None
    checksum: str | None = Field(default=None, alias="file:checksum")
    size: int | None = Field(default=None, alias="file:size")
    # Other plugins have no use for bands, so they must not fail over odd ones.
    bands: list[_Band] | Any = Field(default=None, union_mode="left_to_right")
    raster_bands: list[_Band] | Any = Field(default=None, alias="raster:bands", union_mode="left_to_right")

    @property
    def stated_bands(self) -> tuple[dict[str, str], ...]:
        for given in (self.raster_bands, self.bands):
            bands = [each.stated for each in given if isinstance(each, _Band)] if isinstance(given, list) else []
            if any(bands):
                return tuple(self.stated | each for each in bands)
        return (self.stated,) if self.stated else ()


class _Properties(_Document):
    datetime: str | None = None
    start_datetime: str | None = None
    updated: str | None = None
    offset_applied: Any = Field(default=None, alias="earthsearch:boa_offset_applied")

    def corrected(self, band: dict[str, str]) -> dict[str, str]:
        """Earth Search states an offset that the pixels already have, and often does so where it denies that."""
        if self.offset_applied is None or band.get("offset", "0") in ("0", "0.0"):
            return band
        return band | {"offset": "0" if self.offset_applied is True else "unknown"}


class _ItemDocument(_Document):
    id: str
    collection: str | None = None
    bbox: tuple[float, ...] | None = None
    properties: _Properties = Field(default_factory=_Properties)
    assets: dict[str, _AssetDocument] = Field(default_factory=dict)
    links: list[_Link] = Field(default_factory=list)


class _Page(_Document):
    features: list[_ItemDocument]
    matched: Any = Field(default=None, validation_alias=AliasChoices("numberMatched", AliasPath("context", "matched")))
    links: list[_Link] = Field(default_factory=list)


class Asset(NamedTuple):
    item: SourceItem
    """Its href is as the catalogue gave it, signed or not, and may lead anywhere."""
    stat: Stat | None
    """If the catalogue has a version of its own."""


def _parts(address: str) -> tuple[str, str]:
    if not (match := _ADDRESS.fullmatch(address)):
        raise ConfigurationError("A STAC source has the form stac://HOST/ROOT/collections/ID, with no query.")
    return f"{SCHEMES[scheme_of(address)]}://{match[1]}", match[2]


def api_url(address: str) -> str:
    return _parts(address)[0]


def collections_uri(address: str) -> str:
    return f"stac://{api_url(address).partition('://')[2]}/collections"


def first_search(address: str, search: Mapping[str, Any], period: Period) -> dict[str, Any]:
    """The body of the first request."""
    for key, value in search.items():
        if key not in _KEYS:
            raise ConfigurationError(f"A STAC search has no key {key!r}. Its keys: {', '.join(_KEYS)}.")
        if not isinstance(value, _KEYS[key]) or not value:
            raise ConfigurationError(
                f'The STAC search has an unusable {key}. An example: {{"datetime": "2024-01/2024-03", '
                '"bbox": [5, 45, 10, 50], "ids": ["one"]}; intersects takes a GeoJSON geometry.'
            )
    body = {"collections": [unquote(_parts(address)[1])], "limit": _PAGE_ITEMS, **search}
    if period.every or (period and "datetime" in search):
        raise ConfigurationError("A STAC source takes from and to, or a datetime in its search, and never every.")
    if period:
        first, last = period.bounds()
        body["datetime"] = f"{iso(first) if first else '..'}/{iso(last) if period.end else '..'}"
    elif "datetime" in search:
        # Servers take only whole RFC 3339 times, and people write days and months.
        start, slash, end = search["datetime"].partition("/")
        ends = enumerate((start, end if slash else start))
        now = datetime.now(UTC)
        times = [".." if text in ("", "..") else iso(parse_span(text, now)[index]) for index, text in ends]
        body["datetime"] = "/".join(times)
    if body.get("datetime", "").endswith("Z"):
        body["datetime"] = body["datetime"][:-1] + ".999999Z"
    return body


def assets(read: Read, address: str, body: Mapping[str, Any], warnings: list[str]) -> Iterator[Asset]:
    collection = body["collections"][0]
    for item, page_url in _items(read, address, body, warnings):
        if item.collection not in (None, collection) or ("ids" in body and item.id not in map(str, body["ids"])):
            continue
        base = next((resolved(page_url, link.href) for link in item.links if link.rel == "self"), page_url)
        time = item.properties.datetime or item.properties.start_datetime
        for key, asset in item.assets.items():
            href = asset.href if "://" in asset.href.partition("?")[0] else resolved(base, asset.href)
            roles, bands = tuple(asset.roles or ()), tuple(map(item.properties.corrected, asset.stated_bands))
            described = SourceItem(href, "stac", collection, item.id, key, time, item.bbox, asset.type, roles, bands)
            updated = asset.updated or item.properties.updated
            version = f"stac {asset.checksum or updated} {asset.size} {described.facts}"
            yield Asset(
                described, Stat(asset.size or 0, version, _seconds(updated)) if asset.checksum or updated else None
            )


def _seconds(time: str | None) -> float:
    with suppress(ValueError):
        return datetime.fromisoformat(time or "").timestamp()
    return 0.0


def _first_requests(address: str, body: Mapping[str, Any]) -> Iterator[_Link]:
    """An API need not offer every way of searching."""
    root, collection = _parts(address)
    yield _Link(href=f"{root}/search", method="POST", body=dict(body))
    query = {
        key: ",".join(map(str, value))
        if isinstance(value, list)
        else json.dumps(value)
        if key == "intersects"
        else value
        for key, value in body.items()
    }
    yield _Link(href=f"{root}/search?{urlencode(query)}")
    if "intersects" not in query:
        plain = {key: value for key, value in query.items() if key not in ("collections", "ids")}
        yield _Link(href=f"{root}/collections/{collection}/items?{urlencode(plain)}")


def _items(
    read: Read, address: str, body: Mapping[str, Any], warnings: list[str]
) -> Iterator[tuple[_ItemDocument, str]]:
    for request in _first_requests(address, body):
        try:
            page, url = _page(read, address, request)
            break
        except (FileNotFoundError, StorageAccessError) as error:
            if isinstance(error, StorageAccessError) and getattr(error, "status", None) not in (405, 501):
                raise
    else:
        raise ConfigurationError(f"{address} is no collection of a STAC API that can be searched. Check its spelling.")
    if not page.features:
        _check_collection(read, address)
    seen: set[str] = set()
    matched = page.matched
    asked, fruitless = {request.model_dump_json(include={"href", "method", "headers", "body"})}, 0
    while True:
        new = {item.id: item for item in page.features if item.id not in seen}
        seen.update(new)
        yield from ((item, url) for item in new.values())
        if (link := next((link for link in page.links if link.rel == "next"), None)) is None:
            if isinstance(matched, int) and matched > len(seen):  # No error, since some servers only estimate.
                warnings.append(
                    f"{address} counts {matched:,} matching items, but its pages gave only {len(seen):,}. "
                    "If it limits a search's results, ingest a shorter period at a time."
                )
            return
        merged = (request.body or {}) | (link.body or {}) if link.merge or link.body is None else link.body
        method = link.method.upper()
        request = _Link(
            href=urljoin(url, link.href), method=method, headers=link.headers, body=merged if method == "POST" else None
        )
        key = request.model_dump_json(include={"href", "method", "headers", "body"})
        fruitless = 0 if new else fruitless + 1
        broken = f"The pages of {address} {{}}, so the results may be incomplete. Narrow the search, or tell its owner."
        if key in asked or fruitless == _MAX_FRUITLESS_PAGES:
            raise StorageAccessError(broken.replace("{}", "go round in a loop"))
        if not is_web(request.href) or method not in ("GET", "POST"):
            raise StorageAccessError(broken.replace("{}", "lead to something that is no web page"))
        asked.add(key)
        try:
            page, url = _page(read, address, request)
        except FileNotFoundError:
            raise StorageAccessError(broken.replace("{}", "lead to one that does not exist")) from None


def _check_collection(read: Read, address: str) -> None:
    """Most servers search a misspelt collection without complaint. Some can search, but describe no collections."""
    root, collection = _parts(address)
    with suppress(FileNotFoundError, StorageAccessError):
        with suppress(FileNotFoundError):
            read(f"{root}/collections/{collection}")
            return
        read(f"{root}/collections")
        raise ConfigurationError(f"The catalogue at {root} has no collection {collection}. Check its spelling.")


def _page(read: Read, address: str, request: _Link) -> tuple[_Page, str]:
    headers = {"Accept": "application/geo+json, application/json", "Accept-Encoding": "gzip", **(request.headers or {})}
    content, url = read(web_address(request.href), request.method, headers, json=request.body)
    try:
        return _Page.model_validate_json(content), url
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        cause = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" if problem["loc"] else "it is not JSON"
        raise StorageAccessError(
            f"Cannot search {address}: {unsigned(request.href)} gave no page of STAC items ({cause}). "
            "Check the address, and whether the catalogue asks for a login."
        ) from None
