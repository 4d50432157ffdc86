"""Finding a plugin's files in its sources."""

import dataclasses
import functools
import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from firecube.errors import ConfigurationError
from firecube.sources.access import Access, ambient_access
from firecube.sources.inventory import Inventory
from firecube.sources.item import SourceItem
from firecube.sources.listing import MissingSourceError
from firecube.sources.selection import DEFAULT_SUFFIXES, Selection
from firecube.sources.sides import SideFiles
from firecube.sources.source import InputSource
from firecube.sources.urls import file_name
from firecube.storage.config import StorageConfig
from firecube.storage.place import Place


@dataclass
class Search:
    """What the run adds to every listing that its plugin makes, and what it learns from them."""

    inventory: Inventory
    filters: Sequence[str] = ()
    target: Place | None = None
    listed: bool = False
    fruitless: dict[str, Counter[str]] = field(default_factory=dict)
    """The suffixes in each source that holds files, but none that the plugin takes."""

    @property
    def config(self) -> StorageConfig:
        return self.inventory.fallback.storage

    def source(self, text: str, config: StorageConfig | None = None, stac_search: Any = None) -> InputSource:
        """One of the run's sources, with its period and credentials, or another place that a plugin names."""
        known = next((source for source in self.inventory.sources if source.address == text), None)
        source = known or InputSource.parse(text, Access())
        if not known:
            # Records and messages name it as a part of the source that holds it.
            uri = self.inventory.identity_of(source.place.address)
            access = self.inventory.access_near(source.place.address)
            source = dataclasses.replace(source, place=Place(uri, source.place.address), access=access)
        if config and config != source.access.storage:
            source = dataclasses.replace(source, access=dataclasses.replace(source.access, storage=config))
        return dataclasses.replace(source, stac_search=stac_search) if stac_search and source.is_stac else source

    def find(self, sources: Sequence[InputSource], selection: Selection) -> list[str]:
        """Each file once, in order of name."""
        if not sources:
            raise MissingSourceError("This plugin needs a source. Give --input-data, or spec.source in an IngestRun.")
        addresses: dict[str, str] = {}
        real_folder = functools.cache(lambda folder: os.path.realpath(folder or "/"))
        for source in sources:
            # The run's filters are about its sources, and not about, say, a folder that the plugin has unpacked.
            holder = source if source in self.inventory.sources else self.inventory.source_holding(source.place.address)
            is_the_runs = holder is not None or not self.inventory.sources
            self.listed |= is_the_runs
            filters = [*selection.filters, *(self.filters if is_the_runs else ()), *(holder.filters if holder else ())]
            own = dataclasses.replace(selection, filters=filters, target=self.target, passed_over=Counter())
            files = self.inventory.find(source, own)
            if holder is source and own.passed_over and not files:
                self.fruitless[source.name] = own.passed_over
            for file in files:
                folder, _, name = file.address.rpartition("/")
                # Links can give one folder several names.
                key = f"{real_folder(folder)}/{name}" if file.address.startswith("/") else file.identity
                addresses.setdefault(key, file.address)
        return sorted(set(addresses.values()), key=lambda address: (file_name(address), address))


_searches: dict[object, tuple[int, Search]] = {}
"""Of the runs in this process, each with its thread. A context variable would not reach a plugin's own threads."""


def current_search() -> Search:
    running = list(_searches.values())
    own = [each for each in running if each[0] == threading.get_ident()] or running
    if len({thread for thread, _ in own}) > 1:
        raise ConfigurationError(
            "A thread of the plugin's own cannot tell which of this process's runs it belongs to. "
            "Start one run at a time, or each in a process of its own."
        )
    return own[-1][1] if own else Search(Inventory((), ambient_access()))


@contextmanager
def searching(search: Search) -> Iterator[None]:
    _searches[key := object()] = threading.get_ident(), search
    try:
        yield
    finally:
        del _searches[key]


def discover_input_files(
    source: str | os.PathLike[str],
    *,
    storage_config: StorageConfig | None = None,
    include_suffixes: Iterable[str] = DEFAULT_SUFFIXES,
    preferred_globs: Iterable[str] | None = None,
    recursive: bool = True,
    sniff_hdf5: bool = True,
    exclude: Iterable[str] | None = None,
) -> list[str]:
    """Absolute paths or URIs, sorted by file name. Hidden files and folders are left out.

    During a run its source's credentials apply, as do its filters within its source. Its target is never listed.
    """
    search = current_search()
    filters = [*_listed(preferred_globs), *(f"!{pattern}" for pattern in _listed(exclude))]
    selection = Selection(filters, tuple(_listed(include_suffixes)), sniff_hdf5, recursive)
    return search.find([search.source(os.fspath(source), storage_config)] if source else [], selection)


def find_in_sources(texts: Sequence[str], suffixes: Iterable[str] | None, side_files: SideFiles | None) -> list[str]:
    """What a plugin gets unless it finds its items itself."""
    search = current_search()
    selection = Selection(
        (), tuple(_listed(suffixes)) or DEFAULT_SUFFIXES, sniff_hdf5=suffixes is None, side_files=side_files
    )
    return search.find(search.inventory.sources or [search.source(text) for text in texts], selection)


@dataclass(frozen=True)
class DiscoveryRequest:
    sources: Sequence[str]
    storage_config: StorageConfig | None = None
    input_filters: Sequence[str] | None = None
    stac_search: Mapping[str, Any] | None = None


def discover(request: DiscoveryRequest) -> list[SourceItem]:
    """The files of any sources, in order of name. Outside a run, an href keeps its signature."""
    search = current_search()
    sources = [search.source(text, request.storage_config, request.stac_search) for text in _listed(request.sources)]
    items = [
        search.inventory.item(address) for address in search.find(sources, Selection(_listed(request.input_filters)))
    ]
    return (
        items if _searches else [dataclasses.replace(item, href=search.inventory.signed(item.href)) for item in items]
    )


def _listed(patterns: Iterable[str] | None) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())
