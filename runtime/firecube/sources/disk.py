"""Sources on a disk."""

# pathlib costs several times what the system call does, and archives hold a million files.

import os
import shutil
import stat
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from firecube.sources.access import Access
from firecube.sources.protocols import Listing, Reader, names_starting
from firecube.storage.local import explained, stat_file
from firecube.storage.store import Stat

_MAX_FOLLOWINGS = 8
"""Of one link. Folders that all link to each other have too many names to try."""


class Disk(Reader):
    threads = 1

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self._searched: dict[str, tuple[list[str], set[str]]] = {}

    def stat(self, address: str) -> Stat | None:
        return stat_file(address)

    def download(self, address: str, path: Path) -> Sequence[str]:
        with explained("read", address, may_be_missing=True):
            shutil.copyfile(address, path)
        return ()

    def walk(self, folder: str, starting: str, enter: Callable[[str], bool]) -> Listing:
        """A folder that cannot be listed is given with a final slash, so that it can fail as one item."""
        with explained("list", folder, may_be_missing=True):
            names, folders = self._searched.get(folder) or _scan(folder)
        if starting:
            self._searched[folder] = names, folders
        # A folder is entered under each of its names, since a glob or a filter may take only one of them.
        followed: Counter[str] = Counter()
        levels = [("", os.path.realpath(folder), names_starting(names, starting), folders)]
        while levels:
            below, parent, remaining, folders = levels[-1]
            for name in remaining:
                if name not in folders:
                    yield below + name, None
                elif enter(below + name):
                    real = os.path.realpath(path := os.path.join(parent, name))
                    if followed[path] == _MAX_FOLLOWINGS or any(real == level[1] for level in levels):
                        continue
                    if real != path:
                        followed[path] += 1
                    try:
                        names, inner = _scan(real)
                    except OSError:
                        yield f"{below}{name}/", None
                    else:
                        levels.append((f"{below}{name}/", real, iter(names), inner))
                        break
            else:
                levels.pop()


def _scan(folder: str) -> tuple[list[str], set[str]]:
    """The sorted names, and which of them are folders."""
    entries = [entry for entry in os.scandir(folder) if entry.name != "lost+found"]
    return sorted(entry.name for entry in entries), {entry.name for entry in entries if _is_folder(entry)}


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # such as a link that leads back to itself
        return False


def why_unreadable(path: str) -> str | None:
    """What would stop or hang whoever opens the path. Plugins may take whole folders as items."""
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            os.scandir(path).close()
        elif not stat.S_ISREG(mode):
            return "it is a pipe, a socket or a device, not a file. Remove it, or exclude it with a filter."
    except (OSError, ValueError) as error:
        what = "it is a link that leads nowhere" if os.path.islink(path) else "it cannot be read"
        return f"{what} ({getattr(error, 'strerror', error)}). Mend that, or exclude it with a filter."
    return None
