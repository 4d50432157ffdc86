"""A run's sources, and what one process has learnt of their files."""

import dataclasses
import functools
import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from firecube.errors import ConfigurationError, IngestorError, StorageAccessError, StorageError
from firecube.sources import lists, sides
from firecube.sources.access import Access
from firecube.sources.dates import name_at
from firecube.sources.item import SourceItem
from firecube.sources.listing import File, Listing, search_stac
from firecube.sources.partial import Needless, PartialCopy
from firecube.sources.protocols import PROTOCOLS, Reader, reader_class
from firecube.sources.selection import Selection
from firecube.sources.source import InputSource, check_one_site
from firecube.sources.urls import file_name, is_web, path_of, scheme_of, site_of, spelt_alike, unsigned
from firecube.storage.place import Place
from firecube.storage.store import Stat, bounded_map

MAX_FILES = 5_000_000
_AFTER_FILE_VERSION = " of "


class _FileDetails(NamedTuple):
    """Of a file whose address does not tell all about it."""

    source: InputSource
    item: SourceItem | None
    is_signed: bool
    side_files: Mapping[str, str]
    """The version of each, by its address."""


def has_changed(version: str, downloaded: Sequence[str]) -> bool:
    """A download may state its version in several forms, each beginning with a word of its own, or in none."""
    version = version.partition(_AFTER_FILE_VERSION)[0]
    comparable = [each for each in downloaded if each.startswith(version[: version.find(" ") + 1])]
    return bool(comparable) and version not in comparable


def is_remote(address: str) -> bool:
    return not address.startswith("/") and (scheme := scheme_of(address)) in PROTOCOLS and scheme != "file"


class Inventory:
    """Addresses that leave it never carry a signature. It adds that again when it reads the file."""

    def __init__(self, sources: Sequence[InputSource] = (), fallback: Access | None = None) -> None:
        self.sources = list(sources)
        self.fallback = (_access_of(sources[0]) if sources else fallback or Access()).for_strangers()
        """Reaches what a plugin names outside its sources."""
        for source in sources:
            reader_class(source.site or source.place.address)  # Workers that are forked later need not import it.
        self.warnings: list[str] = []
        self._stats: dict[str, Stat | None] = {}
        self._identities: dict[str, str] = {}
        self._addresses: dict[str, str] = {}
        self._origins: dict[str, _FileDetails] = {}
        self._signed: dict[str, str] = {}
        self._readers: dict[tuple[str, Access], Reader] = {}
        self._list_access: dict[str, Access] = {}
        self._unreachable: set[str] = set()
        self._guard = threading.RLock()
        self._is_planned = False

    def forget_listings(self) -> None:
        self.warnings.clear()
        self._stats.clear()
        self._signed.clear()
        self._readers.clear()

    def find(self, source: InputSource, selection: Selection) -> list[File]:
        listing = Listing(source, selection, functools.partial(self._reader, source))
        files: dict[str, File] = {}
        for found in listing.files():
            file = found._replace(identity=spelt_alike(found.identity)) if is_web(found.identity) else found
            if (first := files.setdefault(file.address, file)) is not file:
                _check_same_file(first, file.signed)
                files[file.address] = min(first, file, key=lambda each: each.identity)
            if len(files) > MAX_FILES:
                raise ConfigurationError(f"{source.name} has over {MAX_FILES:,} files. Ingest it part by part.")
        self.warnings += listing.warnings
        needs_origin = source.is_list or source not in self.sources  # An address would not lead back to it.
        side_files = self._side_files(source, selection, listing, files)
        for file in files.values():
            if file.identity != file.address or is_remote(file.address):
                self._identities[file.address] = file.identity
                self._addresses[file.identity] = file.address
            if file.stat:
                self._stats[file.address] = file.stat
            if file.signed:
                if not source.is_stac:  # Another source may have given it.
                    _check_same_file(file, self._signed.get(file.address, file.signed))
                self._signed[file.address] = file.signed
            beside = side_files.get(file.address, {})
            is_respelt = is_web(file.identity) and file.identity != file.address
            if file.item or file.signed or beside or is_respelt or (needs_origin and is_remote(file.address)):
                self._origins[file.address] = _FileDetails(source, file.item, bool(file.signed), beside)
        return list(files.values())

    def _side_files(
        self, source: InputSource, selection: Selection, listing: Listing, files: Mapping[str, File]
    ) -> dict[str, dict[str, str]]:
        """An asset or a URL with a query has no neighbours that could be named."""
        if not (names_for := selection.side_files) or source.is_stac:
            return {}
        plain = [at for at, file in files.items() if is_remote(at) and not file.signed and path_of(at) == at]

        def beside(address: str) -> dict[str, str]:
            listed = listing.listed if address in listing.listed else None
            return sides.present(names_for(address), listed, self._reader(source, address))

        threads = self._reader(source, plain[0]).threads if plain else 1
        return dict(zip(plain, bounded_map(beside, plain, threads), strict=True))

    def adopt(self, url: str) -> str:
        """The address of a URL that a plugin has found for itself."""
        if (address := unsigned(url)) != url:
            self._signed[address] = url
        return address

    def source_holding(self, address: str) -> InputSource | None:
        return next((source for source in self.sources if source.place.holds(address)), None)

    def identity_of(self, address: str) -> str:
        if address in self._identities:
            return self._identities[address]
        return source.place.uri_of(address) if (source := self.source_holding(address)) else address

    def address_of(self, identity: str) -> str:
        if identity in self._addresses:
            return self._addresses[identity]
        for source in self.sources:
            if (address := source.place.address_of(identity)) != identity:
                return address
        if identity.startswith("pvc://"):
            return Place.parse(identity, None, self.sources[0].volumes).address
        return identity.removeprefix("file://")

    def item(self, address: str) -> SourceItem:
        origin = self._origins.get(address)
        return (origin and origin.item) or SourceItem(address, scheme_of(address))

    def notes(self, identities: Iterable[str]) -> dict[str, dict[str, Any]]:
        """What a worker must be told about these files, so that it need not search the sources again."""
        wanted = set(identities)
        return {
            identity: {
                "address": address,
                "source": self.sources.index(origin.source),
                "signed": origin.is_signed,
                "side_files": origin.side_files,
                "item": origin.item and {key: value for key, value in vars(origin.item).items() if value},
            }
            for address, origin in self._origins.items()
            if (identity := self._identities.get(address)) in wanted and origin.source in self.sources
        }

    def learn(self, notes: Mapping[str, Mapping[str, Any]]) -> None:
        for identity, note in notes.items():
            fields: dict[str, Any] = {
                key: tuple(each) if type(each) is list else each for key, each in (note["item"] or {}).items()
            }
            self._addresses[identity] = note["address"]
            source, item = self.sources[note["source"]], SourceItem(**fields) if fields else None
            self._origins[note["address"]] = _FileDetails(source, item, note["signed"], note["side_files"])

    def expect_answers(self) -> None:
        """The plan has reached the sources, so silence is an outage and not a wrong address."""
        self._is_planned = True

    def look_up(self, addresses: Iterable[str]) -> None:
        """Ask for many versions at once."""
        unknown = [address for address in addresses if address not in self._stats]
        if unknown:
            list(bounded_map(self.stat, unknown, self._reader_of(unknown[0]).threads))

    def stat(self, address: str) -> Stat | None:
        if address not in self._stats:
            self._stats[address] = self._ask(address)
        stat, origin = self._stats[address], self._origins.get(address)
        if stat and stat.version and origin and origin.side_files:
            return stat._replace(version=_AFTER_FILE_VERSION.join([stat.version, *origin.side_files.values()]))
        return stat

    def stat_now(self, address: str) -> Stat | None:
        """Unlike `stat`, it does not take a failure for absence at an address that no listing gave."""
        return self.stat(address) if address in self._identities else self._reader_of(address).stat(address)

    def _ask(self, address: str) -> Stat | None:
        if address in self._identities or address.startswith("s3://"):
            stat = self._reader_of(address).stat(self.signed(address))
            item = self.item(address)
            if stat and item.item_id:
                return stat._replace(version=f"{stat.version or 'stac none'}{_AFTER_FILE_VERSION}{item.facts}")
            return stat
        # A plugin may fetch its own URLs with credentials that we lack. They are then read on every run.
        if (site := "/".join(address.split("/")[:3])) not in self._unreachable:
            with suppress(StorageError, ConfigurationError):
                return self._reader_of(address).stat(self.signed(address))
            self._unreachable.add(site)
        return None

    def download(self, address: str, path: Path, needless: Needless | None = None) -> Sequence[str]:
        reader, origin = self._reader_of(address), self._origins.get(address)
        if self._is_planned and not (origin and origin.source.is_stac):  # A plan need not visit the assets' hosts.
            reader.expect_answers(address)
        download = functools.partial(reader.download_needed, needless=needless) if needless else reader.download
        try:
            for side in origin.side_files if origin else ():
                reader.download(side, path.with_name(file_name(side)))
            try:
                return download(self.signed(address), path)
            except StorageAccessError:
                if not (origin and origin.is_signed and origin.source.is_stac):
                    raise
                del self._signed[address]  # It may have expired since the search.
                return download(self.signed(address), path)
        except FileNotFoundError:
            what = f"{address}, or one of its side files," if origin and origin.side_files else address
            raise IngestorError(f"{what} does not exist. Run the same command again once it does.") from None

    def partial_copy(self, address: str, path: Path) -> PartialCopy | None:
        reader = self._reader_of(address)
        if self._is_planned:
            reader.expect_answers(address)
        try:
            return reader.partial_copy(address, path)
        except FileNotFoundError:
            raise IngestorError(f"{address} does not exist. Run the same command again once it does.") from None

    def signed(self, address: str) -> str:
        """Records hold no signatures, so a worker asks the source for them."""
        origin = self._origins.get(address)
        if address in self._signed or not (origin and origin.is_signed):
            # A plugin may fetch one of `ctx.sources` without having listed it.
            given = (source.signed for source in self.sources if source.place.address == address)
            return self._signed.get(address) or next(given, address)
        source, item = origin.source, origin.item
        reader_for = functools.partial(self._reader, source)
        if source.is_list:
            self._signed |= {place.address: url for place, url in lists.entries(source, reader_for(source.signed))}
        elif item and source.is_stac:
            for found, _ in search_stac(source, reader_for, [], ids=[item.item_id]):
                if found.asset_key == item.asset_key:
                    self._signed[address] = lists.remote_location(found.href, f"An asset of {item.item_id}")[1]
                    break
        else:
            time = item and item.datetime
            self._signed[address] = name_at(source.signed, datetime.fromisoformat(time)) if time else source.signed
        if address not in self._signed:
            raise FileNotFoundError(address)
        return self._signed[address]

    def _reader_of(self, address: str) -> Reader:
        if origin := self._origins.get(address):
            return self._reader(origin.source, address)
        return self._reader(self._nearest(address), address)

    def _nearest(self, address: str) -> InputSource | None:
        """Of the sources in the same bucket, or on the same host."""
        site = "/".join(address.split("/")[:3]) + "/"
        near = [source for source in self.sources if f"{source.place.address}/".startswith(site)]
        return max(near, key=lambda source: _shared_length(source.place.address, address), default=None)

    def is_near(self, address: str) -> bool:
        return address in self._identities or self._nearest(address) is not None

    def access_near(self, address: str) -> Access:
        return source.access if (source := self._nearest(address)) else self.fallback

    def _reader(self, source: InputSource | None, address: str) -> Reader:
        with self._guard:
            access = source.access if source else self.fallback
            if source and address.startswith("gs://"):
                access = _access_of(source)
            if source and access.has_login and is_web(address):
                access = self._with_hosts(source)
            key = scheme_of(address), access
            if key not in self._readers:
                self._readers[key] = reader_class(address)(access)
            return self._readers[key]

    def _with_hosts(self, source: InputSource) -> Access:
        """A login is for the hosts that were named with it, or else for the source's own."""
        access = source.access
        if access.hosts:
            return access
        if source.is_list and source.scheme == "file":
            if source.key not in self._list_access:
                urls = (url for _, url in lists.entries(source, self._reader(source, source.signed)) if is_web(url))
                check_one_site(sites := {site_of(url) for url in urls})
                self._list_access[source.key] = dataclasses.replace(access, hosts=tuple(sites))
            return self._list_access[source.key]
        return dataclasses.replace(access, hosts=(source.site,) if source.site else ())


def _access_of(source: InputSource) -> Access:
    """The endpoint of another remote source is an S3 store's. It must not get Google's token by naming `gs://`."""
    return source.access if source.scheme in ("gs", "file") else dataclasses.replace(source.access, own_endpoint=None)


def _shared_length(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071  A glob ends in the middle of a name.


def _check_same_file(first: File, signed: str | None) -> None:
    """A server may use a parameter that looks like a secret, such as `token`, to say which file is meant."""
    if first.signed != signed and not re.search(r"(?i)\?.*sig(nature_*)?=", str(first.signed)):
        raise ConfigurationError(
            f"Two addresses differ only in a token, so both are known as {first.address}. "
            "If they are one file, remove one; otherwise download them first."
        )
