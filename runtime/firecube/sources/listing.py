"""From one source to its files."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple, cast

from firecube.errors import ConfigurationError
from firecube.sources import lists, stac
from firecube.sources.dates import iso, name_at
from firecube.sources.item import SourceItem
from firecube.sources.protocols import Reader
from firecube.sources.selection import UNFINISHED, Glob, Globs, Selection
from firecube.sources.source import InputSource, locate
from firecube.sources.urls import file_name, is_web, path_of, scheme_of
from firecube.storage.place import Place
from firecube.storage.store import Stat, bounded_map

if TYPE_CHECKING:
    from firecube.sources.web import Web

_SHOWN_GAPS = 3
_SHOWN_KEYS = 40


class MissingSourceError(ConfigurationError, ValueError):
    pass


def missing_source(source: InputSource) -> MissingSourceError:
    unmatched = ", and no file matches it as a glob" if Glob.of(source.place.address) else ""
    return MissingSourceError(f"The source {source.name} does not exist{unmatched}. Check its spelling.")


def check_present(source: InputSource) -> None:
    """Of a plain path. Any other source is judged when it is listed."""
    is_plain = source.scheme == "file" and not (source.is_list or source.is_dated or Glob.of(source.signed))
    if is_plain and not os.path.lexists(source.signed):
        raise missing_source(source)


class File(NamedTuple):
    address: str
    identity: str
    """The same on every machine, and in every run."""
    stat: Stat | None = None
    """If it is known already."""
    signed: str | None = None
    item: SourceItem | None = None
    """If the source says more than the address does."""


class Listing:
    def __init__(self, source: InputSource, selection: Selection, reader_for: Callable[[str], Reader]) -> None:
        self._source = source
        self._selection = selection
        self._reader_for = reader_for
        self.warnings: list[str] = []
        self.listed: dict[str, Stat | None] = {}
        """Every file in the remote folders that were listed, if the plugin reads side files."""

    def files(self) -> Iterator[File]:
        source = self._source
        if source.is_list:
            return self._listed()
        if source.is_stac:
            return self._assets()
        if source.is_dated:
            return self._dated()
        return self._plain()

    def _plain(self) -> Iterator[File]:
        place, signed = self._source.place, self._source.signed
        try:
            if is_web(signed):
                yield from self._at(place, signed)
            elif self._source.scheme == "file" and os.path.lexists(signed) and not os.path.isdir(signed):
                yield from self._single(File(signed, place.uri))
            else:
                yield from self._in_store(place)
        except FileNotFoundError:
            raise missing_source(self._source) from None

    def _in_store(self, place: Place) -> Iterator[File]:
        try:
            yield from self._below(place)
        except FileNotFoundError:
            if stat := self._reader_for(place.address).stat(place.address):
                yield from self._single(File(place.address, place.uri, stat))
            else:
                yield from self._matching(place)

    def _single(self, file: File) -> Iterator[File]:
        if self._selection.allows(file.address, file.address) and self._selection.is_wanted(file.address, file.address):
            yield file

    def _at(self, place: Place, signed: str) -> Iterator[File]:
        """The file, folder or glob that the user named. Raises FileNotFoundError if it is none of them."""
        address = place.address
        is_local = scheme_of(address) == "file"
        if is_web(address) and "*" in path_of(address):
            yield from self._matching(place)
        elif not self._selection.allows(address, ""):
            return
        elif (stat := self._reader_for(address).stat(signed)) or (
            is_local and os.path.lexists(address) and not os.path.isdir(address)
        ):
            yield self._named(place, signed, stat)
        elif os.path.isdir(address) if is_local else self._may_be_folder(address):
            yield from self._below(place)
        else:
            yield from self._matching(place)

    def _may_be_folder(self, address: str) -> bool:
        """Asking costs a request, which a long series of missing files should not pay."""
        is_called_like_a_file = address.lower().endswith(self._selection.suffixes)
        return path_of(address) == address and not is_called_like_a_file and not Glob.of(address)

    def _named(self, place: Place, signed: str, stat: Stat | None = None) -> File:
        identity = place.uri
        if identity.startswith("file://"):  # As in a folder, a link is known by its own name.
            folder, _, name = place.address.rpartition("/")
            identity = f"file://{os.path.realpath(folder or '/').rstrip('/')}/{name}"
        return File(place.address, identity, stat, signed if signed != place.address else None)

    def _matching(self, place: Place) -> Iterator[File]:
        if (glob := Glob.of(place.address)) is None:
            raise FileNotFoundError(place.address)
        depth = place.address.count("/", len(glob.root))
        local = place.uri.startswith("file://")
        root = f"file://{os.path.realpath(glob.root or '/')}" if local else place.uri.rsplit("/", depth)[0]
        yield from self._below(Place(root, glob.root), glob)

    def _below(self, folder: Place, glob: Glob | None = None) -> Iterator[File]:
        selection, root, uri = self._selection, folder.address.rstrip("/"), folder.uri.removesuffix("/")

        def enter(path: str) -> bool:
            return (not glob or glob.may_match_below(path)) and selection.enters(f"{root}/{path}", root)

        matched = not glob
        for path, stat in self._reader_for(folder.address).walk(root or "/", glob.starting if glob else "", enter):
            is_closed = path.endswith("/")  # A folder that cannot be listed may hold anything.
            path = path.removesuffix("/")
            if selection.side_files and "://" in root:
                self.listed[f"{root}/{path}"] = stat
            is_named = glob is not None and glob.matches(path)
            if path.startswith(".") or "/." in path or ("/" in path and not selection.recursive):
                continue
            if glob and not (is_named or is_closed or glob.matches_folder_of(path)):
                continue
            matched, address = True, f"{root}/{path}"
            if not selection.allows(address, root) or (is_closed and selection.excluded(f"{address}/", root)):
                continue
            is_named = is_named and glob is not None and glob.names_files and not path.endswith(UNFINISHED)
            if is_closed or is_named or selection.is_wanted(address, root):
                yield File(address, f"{uri}/{path}", stat)
        if not matched:
            raise FileNotFoundError(root)

    def _listed(self) -> Iterator[File]:
        def files_at(entry: tuple[Place, str]) -> list[File]:
            try:
                return list(self._at(*entry))
            except FileNotFoundError:  # It fails by name when it is read, which on_error=skip can pass over.
                return [self._named(*entry)]

        entries = list(lists.entries(self._source, self._reader_for(self._source.place.address)))
        threads = min((self._reader_for(signed).threads for _, signed in entries if signed[0] != "/"), default=1)
        for files in bounded_map(files_at, entries, threads):
            yield from files

    def _dated(self) -> Iterator[File]:
        source = self._source
        pattern = source.place.uri if source.place.uri.startswith("pvc://") else source.signed
        times: dict[str, datetime] = {}
        for time in source.period.times(pattern):
            times.setdefault(name_at(pattern, time), time)

        def files_at(name: str) -> list[File] | None:
            try:
                return list(self._at(*locate(name, source.volumes)))
            except FileNotFoundError:
                return None

        gaps = []
        found = bounded_map(files_at, times, self._reader_for(source.place.address).threads)
        for (name, time), files in zip(times.items(), found, strict=True):
            if files is None:
                gaps.append(name)
            for file in files or ():
                yield file._replace(item=SourceItem(file.address, source.scheme, datetime=iso(time)))
        shown = [
            locate(name, source.volumes)[0].uri.removeprefix("file://") for name in (*gaps[:_SHOWN_GAPS], *gaps[-1:])
        ]
        if len(gaps) == len(times):
            raise MissingSourceError(
                f"None of the {len(times):,} dated names exists, from {shown[0]} to {shown[-1]}. "
                "Check the pattern and the period."
            )
        if gaps:
            names = ", ".join(shown[:-1]) + (f", and so on up to {shown[-1]}" if len(gaps) > _SHOWN_GAPS else "")
            self.warnings.append(
                f"Gaps: {len(gaps):,} of {len(times):,} dated names do not exist, and the next run looks for them "
                f"again: {names}"
            )

    def _assets(self) -> Iterator[File]:
        source, selection = self._source, self._selection
        names: dict[str, str] = {}  # of one file, for each key
        unmatched = set(selection.adding)
        taken: set[str] = set()
        roleless: dict[str, list[str]] = {}  # the items, for each key
        for item, stat in search_stac(source, self._reader_for, self.warnings):
            key, address = str(item.asset_key), str(item)
            names.setdefault(key, file_name(address))
            if selection.excluded(address, "") or selection.excluded(key, ""):
                continue
            is_chosen = not selection.adding or selection.added(address, "") or selection.added(key, "")
            if not (key in selection.adding or ("data" in item.roles and is_chosen)):
                if is_chosen:
                    roleless.setdefault(key, []).append(str(item.item_id))
                continue
            taken.add(key)
            unmatched = {each for each in unmatched if not any(Globs([each])(text, "") for text in (address, key))}
            place, signed = lists.remote_location(item.href, f"The asset {key} of {item.item_id} in {source.name}")
            identity = f"{stac.collections_uri(source.place.address)}/{item.identity}"
            item = dataclasses.replace(item, href=place.address)
            yield File(place.address, identity, stat, signed if signed != place.address else None, item)
        for key in sorted(taken & roleless.keys()):
            self.warnings.append(
                f"The asset {key} is left out where it lacks the role data: in {len(roleless[key]):,} of the items in "
                f"{source.name}, such as {roleless[key][0]}. To take it there too, name its key in --input-filters."
            )
        keys = sorted(names, key=lambda key: not names[key].lower().endswith(selection.suffixes))[:_SHOWN_KEYS]
        offer = f"Its items have the assets {', '.join(keys)}"
        if keys and not taken:
            self.warnings.append(
                f"No asset in {source.name} has the role data and passes the filters. {offer}; choose one with "
                f"--input-filters '[\"{keys[0]}\"]'."
            )
        elif keys and unmatched:
            self.warnings.append(f"The filter {min(unmatched)} chooses no asset in {source.name}. {offer}.")


def search_stac(
    source: InputSource, reader_for: Callable[[str], Reader], warnings: list[str], **narrowing: object
) -> Iterator[stac.Asset]:
    address = source.place.address
    body = stac.first_search(address, source.stac_search, source.period) | narrowing
    return stac.assets(cast("Web", reader_for(stac.api_url(address))).read, address, body, warnings)
