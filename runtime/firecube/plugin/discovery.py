"""Finding the files in a folder or under an S3 prefix."""

# pathlib costs several times what the system call does, and archives hold a million files.

import dataclasses
import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from firecube.errors import ConfigurationError
from firecube.storage.config import StorageConfig
from firecube.storage.local import explained
from firecube.storage.place import Place
from firecube.storage.store import Stat

DEFAULT_SUFFIXES = (".zip", ".h5", ".nc", ".nc4", ".hdf", ".he5")
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_UNFINISHED = (".part", ".partial", ".crdownload", ".download", ".tmp", ".filepart")


class MissingSourceError(ConfigurationError, ValueError):
    pass


class Globs:
    """Patterns tried on a file's name, its path below the source, and its whole address."""

    def __init__(self, patterns: Iterable[str]) -> None:
        expression = "|".join(map(fnmatch.translate, patterns))
        self._match = re.compile(expression).match if expression else None

    def __call__(self, address: str, root: str) -> bool:
        if self._match is None:
            return False
        forms = (address.rpartition("/")[2], address.removeprefix(f"{root}/"), address)
        return any(map(self._match, forms))


def split_filters(filters: Iterable[str]) -> tuple[list[str], list[str]]:
    """The patterns that add files, and those that exclude them."""
    adding, excluding = [], []
    for pattern in filters:
        if pattern.startswith("!"):
            excluding.append(pattern[1:])
        else:
            adding.append(pattern[1:] if pattern.startswith("\\!") else pattern)
    return adding, excluding


@dataclass
class Search:
    """What the run adds to every listing that its plugin makes, and what it learns from them."""

    config: StorageConfig | None = None
    filters: Sequence[str] = ()
    target: Place | None = None
    source: Place | None = None
    listed: bool = False
    stats: dict[str, Stat] = field(default_factory=dict)


_searches: list[Search] = []


def current_search() -> Search:
    return _searches[-1] if _searches else Search()


@contextmanager
def searching(search: Search) -> Iterator[None]:
    _searches.append(search)
    try:
        yield
    finally:
        _searches.remove(search)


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
    """Absolute paths or `s3://` URIs, sorted by file name. Hidden files and folders are left out.

    During a run its source's credentials apply, as do its filters within its source. Its target is never listed.
    """
    if not source:
        raise MissingSourceError("This plugin needs a source. Give --input-data, or spec.source in an IngestRun.")
    search = current_search()
    place = Place.parse(os.fspath(source), storage_config or search.config)
    if search.source and search.source.holds(place.address):  # Messages name it as the user did.
        place = dataclasses.replace(place, uri=search.source.uri_of(place.address))
    # The run's filters are about its source, and not about, say, a folder that the plugin has unpacked.
    in_source = search.source is None or search.source.holds(place.address)
    search.listed |= in_source
    adding, excluding = split_filters([*_listed(preferred_globs), *(search.filters if in_source else ())])
    added, excluded = Globs(adding), Globs([*excluding, *_listed(exclude)])
    suffixes = tuple(suffix.lower() for suffix in _listed(include_suffixes))
    root = place.address
    lister = _remote_files if place.is_remote else _local_files
    found = [
        address
        for address in lister(place, recursive, search)
        if not excluded(address, root)
        and (
            address.lower().endswith(suffixes)
            or added(address, root)
            or (sniff_hdf5 and not place.is_remote and _looks_like_hdf5(address))
        )
    ]
    return sorted(found, key=lambda address: (address.rpartition("/")[2], address))


def _listed(patterns: Iterable[str] | None) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())


def missing_source(place: Place) -> MissingSourceError:
    name = place.address if place.uri.startswith("file://") else place.uri
    return MissingSourceError(f"The source {name} does not exist. Check its spelling.")


def _remote_files(place: Place, recursive: bool, search: Search) -> Iterator[str]:
    store = place.open()
    empty = True
    for key, stat in store.walk(""):
        empty = False
        address = f"{place.address}/{key}"
        hidden = key.startswith(".") or "/." in key
        if not hidden and (recursive or "/" not in key) and not (search.target and search.target.holds(address)):
            search.stats[address] = stat
            yield address
    if not empty or "/" not in place.address.removeprefix("s3://"):
        return
    if single := store.stat(""):
        search.stats[place.address] = single
        yield place.address
        return
    parent, _, name = place.address.rpartition("/")
    if name not in Place(parent, parent, place.config).open().children(""):
        raise missing_source(place)


def _local_files(place: Place, recursive: bool, search: Search) -> Iterator[str]:
    if not os.path.exists(place.address):
        raise missing_source(place)
    if not os.path.isdir(place.address):
        yield place.address
        return
    # Links to folders are followed, so each real folder is entered once, and the target never.
    entered = {os.path.realpath(search.target.address)} if search.target else set()
    folders = [place.address]
    while folders:
        folder = folders.pop()
        if (real := os.path.realpath(folder)) in entered:
            continue
        entered.add(real)
        with explained("list", folder):
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name, reverse=True)
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "lost+found":
                continue
            if not entry.is_dir():
                yield entry.path
            elif recursive:
                folders.append(entry.path)


def _looks_like_hdf5(path: str) -> bool:
    # Most NetCDF files are HDF5 files too, and a usual suffix gets here only if it was left out on purpose.
    if path.lower().endswith((*DEFAULT_SUFFIXES, *_UNFINISHED)) or not os.path.isfile(path):
        return False
    with explained("read", path), open(path, "rb") as file:
        return file.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE
