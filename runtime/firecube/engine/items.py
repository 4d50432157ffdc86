"""Naming a plugin's items so that another process, on another machine, can find them again."""

import os
from typing import Any, NamedTuple

from firecube.engine.records import Item
from firecube.engine.session import Session
from firecube.errors import ConfigurationError, IngestorError, OptionError
from firecube.plugin.base import overrides
from firecube.plugin.discovery import Globs, split_filters
from firecube.storage.local import stat_file
from firecube.storage.place import Place, local_path
from firecube.storage.store import Stat

MAX_ITEMS = 5_000_000


class Found(NamedTuple):
    item: Any
    identity: str
    address: str | None
    """The file behind the item, if it names one."""


def discover(session: Session) -> list[Found]:
    own = overrides(session.plugin, "discover_source_files")
    adding, excluding = split_filters(session.search.filters)
    excluded = Globs(excluding)
    found: dict[str, Found] = {}
    for item in session.plugin.discover_source_files(session.ctx):
        address = _address(item)
        if own and (excluded(address or str(item), session.ctx.source) or session.run.target.holds(address or "")):
            continue
        identity = _identity(item, address, session.run.source)
        if identity in found:
            raise ConfigurationError(
                f"Discovery gave {item} twice. Each item needs a `uri` or a `str()` that no other has."
            )
        if len(found) == MAX_ITEMS:
            raise ConfigurationError(f"The source has over {MAX_ITEMS:,} items. Ingest it folder by folder.")
        found[identity] = Found(item, identity, address)
    if adding and not session.search.listed:
        raise OptionError(
            f"The plugin {session.plugin.name} finds its items itself, so filters can only exclude some. "
            f"Remove {adding[0]!r}."
        )
    if own:
        session.discovered = {identity: each.item for identity, each in found.items()}
    return list(found.values())


def _address(item: Any) -> str | None:
    name = item if isinstance(item, str | os.PathLike) else getattr(item, "uri", None)
    if name is None:
        return None
    text = str(os.fspath(name) if isinstance(name, os.PathLike) else name)
    if text.startswith(("/", "s3://")):
        return text
    return local_path(text) if text.startswith("file:///") or stat_file(text) else None


def _identity(item: Any, address: str | None, source: Place | None) -> str:
    """The item's URI and its text, both free of where the source happens to be mounted."""
    if isinstance(item, str | os.PathLike):
        identity = address or str(item)
        identity = source.uri_of(identity) if source else identity
    else:
        uri = address or str(getattr(item, "uri", ""))
        # Python's own text for an object is its place in this process's memory.
        texts = dict.fromkeys(filter(None, (uri, "" if uri and str(item) == object.__repr__(item) else str(item))))
        identity = "\n".join(texts)
        if source:
            identity = identity.replace(source.address_uri, source.address).replace(source.address, source.uri)
    if not identity.isascii() and identity.encode(errors="replace").decode() != identity:
        raise IngestorError(f"The name {identity!a} is not valid UTF-8. Rename the file.")
    return identity


def stat_of(session: Session, address: str | None) -> Stat | None:
    if address is None:
        return None
    if not address.startswith("s3://"):
        return stat_file(address)
    return session.search.stats.get(address) or Place.parse(address, session.search.config).open().stat("")


def resolve(session: Session, items: list[Item]) -> list[Any]:
    """The plugin's own objects for the items of a plan."""
    if not overrides(session.plugin, "discover_source_files"):
        source = session.run.source
        return [source.address_of(item.identity) if source else item.identity for item in items]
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


def check_unchanged(session: Session, items: list[Item], objects: list[Any]) -> None:
    """The ledger must record the version that was read, and a file being written has none."""
    for item, address in zip(items, map(_address, objects), strict=True):
        if item.version is None or address is None:
            continue
        if address.startswith("s3://"):
            version = session.files.versions.get(address, item.version)
        else:
            version = found.version if (found := stat_file(address)) else ""
        if version != item.version:
            raise IngestorError(
                "it changed or vanished during the run. Run again once it is complete; "
                "settle_seconds leaves young files for a later run.",
                files=[item.name],
            )
