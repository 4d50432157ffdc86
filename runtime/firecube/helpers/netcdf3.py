"""Finding out that a NetCDF3 file is cut short. The libraries read zeros for what is missing."""

import math
import os
from pathlib import Path
from typing import BinaryIO

from firecube.errors import IngestorError

_SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def check_netcdf_complete(path: str | Path) -> None:
    """Files of other formats pass: HDF5 notices by itself."""
    with open(path, "rb") as file:
        if not file.peek(4).startswith(_SIGNATURES):
            return
        size = os.fstat(file.fileno()).st_size
        try:
            needed = _Header(file, size).end_of_data()
        except EOFError:
            raise IngestorError(
                f"the file is cut short or damaged: its {size:,} bytes end inside its header. Fetch it again."
            ) from None
        except LookupError:
            raise IngestorError("the file's NetCDF3 header is damaged. Fetch it again.") from None
    if size < needed:
        raise IngestorError(
            f"the file is cut short: it has {size:,} bytes, but its header describes {needed:,}. Fetch it again."
        )


class _Header:
    """Reads the classic, 64-bit offset and 64-bit data variants, which differ only in the width of numbers."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self._size = size
        version = file.read(4)[3]
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 4 if version == 1 else 8

    def end_of_data(self) -> int:
        records = self._count()
        lengths = []
        for _ in self._list():
            self._skip(self._count())
            lengths.append(self._count())
        self._skip_attributes()
        ends, in_records = [], []
        for _ in self._list():
            self._skip(self._count())
            shape = [lengths[self._count()] for _ in self._entries()]
            self._skip_attributes()
            size = _TYPE_BYTES[self._number(4)] * math.prod(filter(None, shape))
            self._count()  # The stated size is clipped for large variables.
            end = self._number(self._offset_bytes) + size
            if shape[:1] == [0]:
                in_records.append((end, size))
            else:
                ends.append(end)
        if records:
            # A record's variables are padded, unless there is only one.
            stride = in_records[0][1] if len(in_records) == 1 else sum(_padded(size) for _, size in in_records)
            ends += [end + (records - 1) * stride for end, _ in in_records]
        return max(ends, default=0)

    def _number(self, width: int) -> int:
        if len(data := self._file.read(width)) < width:
            raise EOFError
        return int.from_bytes(data)

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _entries(self) -> range:
        if (count := self._count()) > self._size:
            raise EOFError
        return range(count)

    def _list(self) -> range:
        self._number(4)  # its tag
        return self._entries()

    def _skip(self, size: int) -> None:
        if size > self._size:
            raise EOFError
        self._file.seek(_padded(size), os.SEEK_CUR)

    def _skip_attributes(self) -> None:
        for _ in self._list():
            self._skip(self._count())
            self._skip(_TYPE_BYTES[self._number(4)] * self._count())


def _padded(size: int) -> int:
    return size + -size % 4
