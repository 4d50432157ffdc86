"""The plain files inside compressed files and zip archives."""

import bz2
import errno
import fnmatch
import gzip
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from firecube.ingestor.api import IngestorError
from firecube.readers.netcdf.opening import Sighted, sighted

MAX_UNPACKED_BYTES = 16 * 2**30
MAX_MEMBERS = 100_000

_PLAIN = (".nc", ".nc3", ".nc4", ".netcdf", ".cdf", ".h5", ".hdf5", ".he5", ".hdf")
SUFFIXES = (*(suffix + packing for suffix in _PLAIN for packing in ("", ".gz", ".bz2")), ".zip")

# Content decides, since download services hand out zip archives named .nc, and browsers unpack what is named .gz.
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_STREAMS: dict[bytes, tuple[str, Callable[[Path], BufferedIOBase]]] = {
    b"\x1f\x8b": ("gzip file", gzip.GzipFile),
    b"BZh": ("bzip2 file", bz2.BZ2File),
}
_BLOCK_BYTES = 2**20


def unpacked(path: Path, pattern: str | None, workspace: Path | None) -> Generator[tuple[Sighted, str | None]]:
    """Each plain file, with its name if it is a zip archive's member. A copy lasts until the next is asked for."""
    unpacker = _Unpacker(workspace)
    if not (file := sighted(path)).start.startswith(_ZIP):
        with unpacker.decompressed(file) as plain:
            yield plain, None
        return
    with _explaining("zip archive"):
        archive = zipfile.ZipFile(path)
    with archive:
        for member in _members(archive, pattern):
            with _explaining("zip archive"):
                source = archive.open(member)
            with unpacker.copy(source, "zip archive") as copy, unpacker.decompressed(copy) as plain:
                yield plain, member.filename


def _members(archive: zipfile.ZipFile, pattern: str | None) -> list[zipfile.ZipInfo]:
    if len(archive.infolist()) > MAX_MEMBERS:
        raise IngestorError(f"the archive has more than {MAX_MEMBERS:,} members. Unpack it, and ingest the folder.")
    members = []
    for member in sorted(archive.infolist(), key=lambda each: each.filename):
        *folders, name = member.filename.split("/")
        hidden = any(part.startswith(".") and part.strip(".") for part in (*folders, name))
        if pattern:
            wanted = fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(member.filename, pattern)
        else:
            wanted = name.lower().endswith(SUFFIXES)
        if name and wanted and not hidden:
            members.append(member)
    if not members:
        wanted_text = f"that matches zip_members={pattern}" if pattern else "with a NetCDF or HDF5 suffix"
        held = ", ".join(archive.namelist()[:5]) or "nothing"
        raise IngestorError(
            f"the archive has no file {wanted_text} (it starts with: {held}). "
            "Choose its files with zip_members=PATTERN, or leave it out with an input filter."
        )
    if any(member.flag_bits & 1 for member in members):
        raise IngestorError("the archive needs a password. Unpack it, and ingest the folder.")
    _check_size(sum(member.file_size for member in members))
    return members


class _Unpacker:
    """Counts what one item unpacks to. Copies have names of our own, so no member's name can lead anywhere."""

    def __init__(self, workspace: Path | None) -> None:
        self._workspace = workspace
        self._written = 0

    @contextmanager
    def decompressed(self, file: Sighted) -> Iterator[Sighted]:
        for signature, (kind, open_stream) in _STREAMS.items():
            if file.start.startswith(signature):
                with self.copy(open_stream(file.path), kind) as copy:
                    yield copy
                return
        yield file

    @contextmanager
    def copy(self, source: IO[bytes] | BufferedIOBase, kind: str) -> Iterator[Sighted]:
        with source, tempfile.NamedTemporaryFile(prefix="unpacked-", dir=self._workspace) as copy:
            while True:
                with _explaining(kind):
                    block = source.read(_BLOCK_BYTES)
                if not block:
                    break
                self._written += len(block)
                _check_size(self._written)
                copy.write(block)
            copy.flush()
            yield sighted(Path(copy.name))


def _check_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise IngestorError(
            f"it unpacks to more than {MAX_UNPACKED_BYTES / 2**30:g} GiB. Unpack it yourself, and ingest the result."
        )


@contextmanager
def _explaining(kind: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise IngestorError(f"the {kind} cannot be unpacked ({error}). Unpack it, and ingest the folder.") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OSError) as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # A damaged index leads to an invalid seek.
            raise
        raise IngestorError(f"the {kind} is damaged or cut short ({error}). Fetch it again.") from None
