"""Naming a plugin's items so that another process, on another machine, can find them again."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from firecube.engine.records import Item, is_utf8
from firecube.engine.session import Session
from firecube.errors import ConfigurationError, IngestorError, OptionError, StorageError
from firecube.plugin.base import overrides
from firecube.plugin.registry import discover_ingestors
from firecube.queries import redacted
from firecube.sources.disk import why_unreadable
from firecube.sources.inventory import MAX_FILES, Inventory, has_changed, is_remote
from firecube.sources.item import SourceItem
from firecube.sources.selection import Globs, split_filters
from firecube.sources.urls import is_web, unsigned
from firecube.storage.local import stat_file
from firecube.storage.place import local_path
from firecube.storage.store import Stat

_SHOWN_SUFFIXES = 5
_PLAIN = (str, os.PathLike, SourceItem)


class FoundItem(NamedTuple):
    item: Any
    identity: str
    address: str | None
    """The file behind the item, if it names one."""


def discover(session: Session) -> list[FoundItem]:
    own, inventory = overrides(session.plugin, "discover_source_files"), session.inventory
    filters = [*session.search.filters, *(each for source in session.run.sources for each in source.filters)]
    adding, excluding = split_filters(filters)
    found: dict[str, FoundItem] = {}
    inventory.forget_listings()
    # Another source's filters are not about a file that one of our listings gave.
    excluded, excluded_by_run = Globs(excluding), Globs(split_filters(session.search.filters)[1])
    for item in session.plugin.discover_source_files(session.ctx):
        address = _address(item, inventory)
        if own:
            holder = inventory.source_holding(address or "")
            is_excluded = excluded_by_run if session.search.listed else excluded
            root = holder.address if holder else next(iter(session.ctx.sources), "")
            if is_excluded(address or str(item), root) or session.run.target.holds(address or ""):
                continue
        identity = _identity(item, address, inventory)
        if not is_utf8(identity):
            if session.engine.on_error != "skip" or is_utf8(address or ""):
                raise IngestorError(f"The name {identity!a} is not valid UTF-8. Rename the file.")
            # Without an address it has no version, so `unreadable` looks at it.
            identity, address = identity.encode(errors="backslashreplace").decode(), None
        if identity in found:
            raise ConfigurationError(
                f"Discovery gave {identity} twice. Each item needs a `uri` or a `str()` that no other has."
            )
        if len(found) == MAX_FILES:
            raise ConfigurationError(f"The source has over {MAX_FILES:,} items. Ingest it folder by folder.")
        found[identity] = FoundItem(item, identity, address)
    if adding and not session.search.listed:
        raise OptionError(
            f"The plugin {session.plugin.name} finds its items itself, so filters can only exclude some. "
            f"Remove {adding[0]!r}."
        )
    if own:
        session.discovered = {identity: each.item for identity, each in found.items()}
    return list(found.values())


def discovery_warnings(session: Session) -> list[str]:
    fruitless = (_why_none_is_taken(session, *each) for each in session.search.fruitless.items())
    return [*session.inventory.warnings, *fruitless]


def _why_none_is_taken(session: Session, source: str, suffixes: Counter[str]) -> str:
    common = suffixes.most_common(_SHOWN_SUFFIXES)
    seen = ", ".join(f"{count:,} {suffix or 'without a suffix'}" for suffix, count in common)
    readers: dict[str, str] = {}
    for name, plugin in discover_ingestors().items():
        takes = tuple(suffix.lower() for suffix in plugin.source_suffixes or ())
        readers = {suffix: name for suffix, _ in common if suffix.lower().endswith(takes)} | readers
    other = "".join(f"The plugin {readers[each]} reads {each} files. " for each, _ in common if each in readers)
    return (
        f"The plugin {session.plugin.name} takes none of the files in {source} ({seen}). {other}To take "
        f"files whatever they are called, add a filter such as --input-filters '[\"*{common[0][0]}\"]'."
    )


def _address(item: Any, inventory: Inventory) -> str | None:
    if type(item) is str and item.startswith("/"):  # An archive has a million of these.
        return item
    is_plain = isinstance(item, _PLAIN)
    name = item.href if isinstance(item, SourceItem) else item if is_plain else getattr(item, "uri", None)
    if name is None:
        return None
    text = str(os.fspath(name) if isinstance(name, os.PathLike) else name)
    if text.startswith(("/", "s3://")):
        return text
    if is_remote(text):  # An object of the plugin's own may mean anything by its URL.
        return inventory.adopt(text) if is_plain else None
    return local_path(text) if text.startswith("file:///") or stat_file(text) else None


def _identity(item: Any, address: str | None, inventory: Inventory) -> str:
    """The item's URI and its text, both free of where the source happens to be mounted."""
    if isinstance(item, _PLAIN):
        identity = inventory.identity_of(address or str(item))
    else:
        uri = address or str(getattr(item, "uri", ""))
        # Python's own text for an object is its place in this process's memory.
        texts = dict.fromkeys(filter(None, (uri, "" if uri and str(item) == object.__repr__(item) else str(item))))
        # The text may quote a signed URL anywhere, as that of a dataclass or a tuple does.
        identity = "\n".join(_without_secrets(text, uri) for text in texts)
        if source := inventory.source_holding(address or "") or next(iter(inventory.sources), None):
            place = source.place
            identity = identity.replace(f"file://{place.address}", place.address).replace(place.address, place.uri)
    return identity


def _without_secrets(text: str, uri: str) -> str:
    return unsigned(text) if is_web(text) else redacted(text.replace(uri, unsigned(uri)))


def stats_of(session: Session, found: Sequence[FoundItem]) -> list[Stat | None]:
    session.inventory.look_up(at for each in found if (at := each.address) and at[0] != "/")
    remote = session.inventory.stat
    return [
        (_local_stat(session, at) if at[0] == "/" else remote(at)) if (at := each.address) else None for each in found
    ]


def look_up(session: Session, identity: str) -> Stat | None:
    """Raises LookupError if it names no file, or one in a bucket or on a host that the run was not given."""
    inventory = session.inventory
    with suppress(ConfigurationError, StorageError, IngestorError):
        address = inventory.address_of(identity.partition("\n")[0])
        if address.startswith("/"):
            return _local_stat(session, address)
        if is_remote(address) and inventory.is_near(address):
            return inventory.stat_now(address)
    raise LookupError(identity)


def _local_stat(session: Session, path: str) -> Stat | None:
    stat = stat_file(path)
    for side_path in session.plugin.side_files(path):
        if stat and (side := stat_file(side_path)):
            version = f"{stat.version} {Path(side_path).suffix} {side.version}"
            stat = stat._replace(version=version, modified=max(stat.modified, side.modified))
    return stat


def resolve(session: Session, items: list[Item]) -> list[Any]:
    """The plugin's own objects for the items of a plan."""
    if not overrides(session.plugin, "discover_source_files"):
        addresses = [session.inventory.address_of(item.identity) for item in items]
        return list(map(session.inventory.item, addresses)) if session.plugin.SOURCE_ITEMS else addresses
    if session.discovered is None:
        discover(session)
    known = session.discovered or {}
    for item in items:
        if item.identity not in known:
            raise ConfigurationError(
                f"The plan has the item {item.name}, but discovery does not give it in this worker. If the source "
                "changed, run again; otherwise give items a `uri` and a `str()` that are the same in every process."
            )
    return [known[item.identity] for item in items]


def unreadable(session: Session, items: list[Item], objects: list[Any]) -> dict[Item, str]:
    """Why no plugin should open these items. On a disk, only what is no regular file lacks a version."""
    own, causes = overrides(session.plugin, "discover_source_files"), {}
    for item, given in zip(items, objects, strict=True):
        address = None if item.version else _address(given, session.inventory)
        if not address or is_remote(address) or (own and not os.path.lexists(address)):  # It may be only a name.
            continue
        if cause := why_unreadable(address) if is_utf8(address) else "its name is not valid UTF-8. Rename it.":
            causes[item] = cause
    return causes


def check_readable(session: Session, items: list[Item], objects: list[Any]) -> None:
    for item, cause in unreadable(session, items, objects).items():
        raise IngestorError(cause, files=[item.name])


def check_unchanged(session: Session, items: list[Item], objects: list[Any]) -> None:
    """The ledger must record the version that was read, and a file being written has none."""
    for item, given in zip(items, objects, strict=True):
        if item.version is None or (address := _address(given, session.inventory)) is None:
            continue
        if is_remote(address):
            changed = has_changed(item.version, session.files.versions.get(address, ()))
        else:
            changed = not (found := _local_stat(session, address)) or found.version != item.version
        if changed:
            raise IngestorError(
                "it changed or vanished during the run. Run again once it is complete; "
                "settle_seconds leaves young files for a later run.",
                files=[item.name],
            )
