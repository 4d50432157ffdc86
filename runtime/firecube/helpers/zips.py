"""Unpacking zip archives."""

import errno
import lzma
import os
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PureWindowsPath

from firecube.errors import describe

MAX_MEMBERS = 100_000
MAX_UNPACKED_BYTES = 256 * 2**30

_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError)
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)


def safe_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Raises ValueError for an archive that must not be unpacked.

    The declared sizes can be trusted, since zipfile reads no further than they say.
    """
    members = archive.infolist()
    if len(members) > MAX_MEMBERS:
        raise ValueError(f"{archive.filename} has {len(members):,} members; the limit is {MAX_MEMBERS:,}.")
    if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
        raise ValueError(f"{archive.filename} unpacks to {size:,} bytes; the limit is {MAX_UNPACKED_BYTES >> 30} GiB.")
    seen = set()
    for member in members:
        path = PureWindowsPath(member.filename)  # knows both separators
        if path.anchor or ".." in path.parts or stat.S_ISLNK(member.external_attr >> 16):
            raise ValueError(f"{archive.filename} has the unsafe member {member.filename!r}: a link or a way out.")
        if path.parts in seen and not member.is_dir():
            raise ValueError(f"{archive.filename} has two members named {member.filename!r}.")
        seen.add(path.parts)
    return members


def extract_all_from_zips(
    zip_paths: Iterable[str | os.PathLike[str]], dest_dir_for: Callable[[Path], Path], *, workers: int = 1
) -> tuple[dict[Path, Path], dict[Path, str]]:
    """The folder of each archive that was unpacked, and the error of each that was not.

    `dest_dir_for` runs first, in input order. A full disk is no archive's fault, so it is raised.
    """
    folders = {path: Path(dest_dir_for(path)) for path in dict.fromkeys(map(Path, zip_paths))}
    with ThreadPoolExecutor(max(workers, 1)) as pool:
        errors = dict(zip(folders, pool.map(_extract, folders, folders.values()), strict=True))
    unpacked = {path: folder for path, folder in folders.items() if errors[path] is None}
    return unpacked, {path: error for path, error in errors.items() if error is not None}


def _extract(path: Path, folder: Path) -> str | None:
    begun: list[Path] = []
    try:
        with zipfile.ZipFile(path) as archive:
            members = safe_members(archive)
            folder.mkdir(parents=True, exist_ok=True)
            for member in members:
                begun.append(folder / member.filename)
                archive.extract(member, folder)
    except _BAD_ARCHIVE as error:
        for file in filter(os.path.isfile, begun):  # A half-written file would pass for data.
            file.unlink()
        if isinstance(error, OSError) and error.errno in _FULL_DISK:
            raise
        return describe(error)
    return None
