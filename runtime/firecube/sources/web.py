"""Sources on a web server: files, and folders that the server shows as pages of links."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin

import aiohttp

from firecube.errors import ConfigurationError, IngestorError, StorageAccessError
from firecube.sources import http
from firecube.sources.access import Access
from firecube.sources.protocols import Listing, Reader, names_starting
from firecube.sources.urls import file_name, path_of, unsigned
from firecube.storage.local import explained
from firecube.storage.store import Stat, bounded_map

MAX_PAGE_BYTES = 256 * 2**20
MAX_DEPTH = 16
_MAX_CUTS = 4
_START_BYTES = 512
_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*<(!doctype html|html|head|body)\b", re.I | re.S
)


class _CutShort(Exception):
    pass


class Web(Reader):
    threads = http.CONNECTIONS_PER_HOST

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self._client = http.Client(access)
        self._searched: dict[str, list[str]] = {}
        self._answering_head: set[str] = set()
        """Folders in which HEAD has found a file. Elsewhere its 404 may be for the method."""
        self._file_suffixes: set[str] = {".html", ".htm"}

    def expect_answers(self, address: str) -> None:
        http.service(address).has_answered = True

    def stat(self, address: str) -> Stat | None:
        async def from_headers(response: http.Response) -> Stat | None:
            stat = _stat(response)
            return stat if stat.version and "html" not in response.content_type else None

        async def from_start(response: http.Response) -> Stat | None:
            start = await _start(response)
            if (
                _PAGE.match(start)
                and response.url.path.endswith("/")
                and file_name(str(response.url)) == file_name(address)
            ):
                return None  # a folder
            _refuse_page(address, start)
            return _stat(response)

        if path_of(address).endswith("/") and "?" not in address:
            return None
        folder = path_of(address).rpartition("/")[0]
        doubted = () if folder in self._answering_head else (FileNotFoundError,)
        try:
            if unsigned(address) == address:  # A signature is valid for GET alone.
                with suppress(http.RefusedError, *doubted):  # Many servers refuse HEAD, or redirect to a signature.
                    if stat := self._client.request(address, from_headers, "HEAD"):
                        self._answering_head.add(folder)
                        return stat
            return self._client.request(address, from_start, headers={"Range": f"bytes=0-{_START_BYTES - 1}"})
        except FileNotFoundError:
            return None
        except http.RefusedError as refusal:
            if refusal.status != 416:  # An empty file has no first bytes.
                raise
            return Stat(0, "", 0.0)

    def download(self, address: str, path: Path) -> Sequence[str]:
        async def save(response: http.Response) -> tuple[list[str], bool]:
            with explained("write", str(path)):
                file = path.open("wb", buffering=0)
            try:
                block = await _start(response)
                _refuse_page(address, block)
                while block:
                    with explained("write", str(path)):
                        while block:
                            block = block[file.write(block) :]
                    block = await response.content.readany()
            except aiohttp.ClientPayloadError:
                raise _CutShort from None
            finally:
                file.close()
            is_framed = "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
            return _versions(response), is_framed and response.status != 206

        # Some servers call the compression of a .gz file an encoding, which must then stay.
        packed = file_name(address).lower().endswith((".gz", ".tgz"))
        for _ in range(_MAX_CUTS):
            with suppress(_CutShort):
                versions, is_whole = self._client.request(address, save, auto_decompress=not packed)
                # A body that ends only with its connection looks whole wherever it is cut.
                if is_whole or not (stat := self.stat(address)) or stat.size <= path.stat().st_size:
                    return versions
        raise IngestorError(f"the server cut it short {_MAX_CUTS} times in a row. Run the same command again later.")

    def read(
        self, url: str, method: str = "GET", headers: Mapping[str, str] | None = None, **arguments: Any
    ) -> tuple[bytes, str]:
        """A whole page, and the URL that it came from in the end."""

        async def content(response: http.Response) -> tuple[bytes, str]:
            data = bytearray()
            async for block in response.content.iter_any():
                data += block
                if len(data) > MAX_PAGE_BYTES:
                    raise ConfigurationError(f"The page {unsigned(url)} is larger than {MAX_PAGE_BYTES >> 20} MiB.")
            return bytes(data), str(response.url)

        return self._client.request(url, content, method, headers, **arguments)

    def walk(self, folder: str, starting: str, enter: Callable[[str], bool]) -> Listing:
        def names_in(below: str) -> list[str]:
            with suppress(FileNotFoundError):  # a dead link
                return [below + name for name in self._links(f"{folder}/{below}")]
            return []

        def look_at(path: str) -> tuple[Stat | None, list[str]]:
            """Not every server ends a link to a folder in a slash. One file answers for all with its suffix."""
            if path.endswith("/"):
                return None, names_in(path) if enter(path[:-1]) else []
            if (suffix := _suffix(path)) in self._file_suffixes or not enter(path):
                return None, []
            try:
                if stat := self.stat(f"{folder}/{path}"):
                    self._file_suffixes.update(filter(None, [suffix]))
                    return stat, []
            except http.RefusedError:  # If it is wanted, it fails by name.
                return None, []
            except StorageAccessError:  # a page
                pass
            return None, names_in(f"{path}/")

        names = self._searched.get(folder) or self._links(f"{folder}/")
        if starting:
            self._searched[folder] = names
        paths = list(names_starting(names, starting))
        for _ in range(MAX_DEPTH):
            found = list(zip(paths, bounded_map(look_at, paths, self.threads), strict=True))
            yield from ((path, stat) for path, (stat, inside) in found if not (inside or path.endswith("/")))
            if not (paths := [path for _, (_, inside) in found for path in inside]):
                return
        raise ConfigurationError(f"{folder} has folders more than {MAX_DEPTH} deep. Give a glob or a list instead.")

    def _links(self, folder: str) -> list[str]:
        """What lies directly in the folder, as its URL spells it. A folder's name ends in a slash."""
        content, url = self.read(folder)
        page = _Links()
        page.feed(content.decode(errors="replace"))
        base = path_of(url)
        names = {_below(base, link) for link in page.links}
        names = {name for name in names if re.fullmatch(r"[^/?]+/?", name) and unquote(name).strip("./")}
        if not names and (page.asks_for_password or file_name(base) != file_name(folder)):
            _refuse_page(folder, b"<html>")
        return sorted(names)


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []
        self.asks_for_password = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.asks_for_password |= ("type", "password") in attrs
        if tag == "a" and (link := dict(attrs).get("href")):
            self.links.append(link)


def _below(base: str, link: str) -> str:
    """The link's path below the folder `base`, which it may escape in another way. Empty if it leads elsewhere."""
    try:
        url = urljoin(base, link.strip()).partition("#")[0]
    except ValueError:  # a malformed host
        return ""
    folder = base.rstrip("/")
    *start, rest = url.split("/", folder.count("/") + 1)
    return rest if list(map(unquote, start)) == list(map(unquote, folder.split("/"))) else ""


def _suffix(path: str) -> str | None:
    """Folders have dots too, as in `gfs.20240101` and `v1.0`."""
    return found[0] if (found := re.search(r"\.[A-Za-z][A-Za-z0-9]{0,5}$", path)) else None


async def _start(response: http.Response) -> bytes:
    try:
        return await response.content.readexactly(_START_BYTES)
    except asyncio.IncompleteReadError as short:
        return short.partial


def _refuse_page(address: str, start: bytes) -> None:
    if _PAGE.match(start) and not file_name(address).lower().endswith((".html", ".htm")):
        raise StorageAccessError(
            f"Cannot read {unsigned(address)}: the server sent a web page instead, most likely to ask for a login. "
            f"{http.CREDENTIALS}, or check the address. A folder's address ends in a slash."
        )


def _size(response: http.Response) -> int | None:
    if response.status != 206:
        return response.content_length
    total = response.headers.get("Content-Range", "").rpartition("/")[2]
    return int(total) if total.isdecimal() else None


def _versions(response: http.Response) -> list[str]:
    """The better one first. A time without a size is that of a reply made on request, and says nothing."""
    tag = response.headers.get("ETag", "").removeprefix("W/").strip('"')
    modified, size = http.timestamp(response.headers.get("Last-Modified", "")), _size(response)
    by_time = [f"time {modified:.0f}:{size}"] if modified is not None and size is not None else []
    return [f"etag {tag!a}", *by_time] if tag else by_time


def _stat(response: http.Response) -> Stat:
    modified = http.timestamp(response.headers.get("Last-Modified", ""))
    return Stat(_size(response) or 0, next(iter(_versions(response)), ""), modified or 0.0)
