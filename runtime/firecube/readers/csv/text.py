"""A file as UTF-8 text that is read by offset, so that no step holds all of it."""

import codecs
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from firecube.ingestor.api import IngestorError

_CHUNK_BYTES = 2**20


class Text:
    """Several threads may read it at once."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = file.fileno()
        self.size = os.fstat(self._descriptor).st_size
        self.start = len(codecs.BOM_UTF8) if self.read(0, 3) == codecs.BOM_UTF8 else 0

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self._descriptor, max(min(length, self.size - offset), 0), offset)

    @property
    def ends_with_line(self) -> bool:
        return self.read(self.size - 1, 1) in b"\r\n"

    def check(self, data: bytes, offset: int) -> None:
        """`data` is some whole lines, from that offset."""
        if np.frombuffer(data, np.int8).min(initial=1) > 0:  # ASCII without a zero, seen without Python's lock.
            return
        try:
            data.decode()
        except UnicodeDecodeError as error:
            raise _undecodable(self.line_at(offset + error.start), "utf-8") from None
        if (zero := data.find(0)) >= 0:
            raise IngestorError(
                f"line {self.line_at(offset + zero)} has a zero byte, so it is damaged or no text. "
                "For UTF-16, set encoding"
            )

    def line_at(self, offset: int) -> int:
        """Counted from 1. It reads all that is before, so it is for messages."""
        line = 1
        for start in range(0, offset, _CHUNK_BYTES):
            length = min(_CHUNK_BYTES, offset - start)
            data = self.read(start, length + 1)
            line += data.count(b"\n", 0, length) + data.count(b"\r", 0, length) - data.count(b"\r\n")
        return line

    def after_lines(self, count: int) -> int:
        """The offset of what follows the first lines."""
        offset = self.start
        while count and (data := self.read(offset, _CHUNK_BYTES)):
            lines = data.splitlines(keepends=True)
            # The last may go on in the next chunk.
            whole = lines if offset + len(data) == self.size else lines[:-1]
            offset += sum(map(len, whole[:count])) or len(data) - 1
            count -= len(whole[:count])
        return offset

    def before_last_lines(self, count: int, first: int, blank: bytes) -> int:
        """The offset of the last lines, not counting those of only `blank` signs. It is `first` at the least."""
        offset = self.size
        while count and offset > first:
            start = max(offset - _CHUNK_BYTES, first)
            lines = self.read(start, offset - start).splitlines(keepends=True)
            if start > first and not (lines := lines[1:]):
                offset = start
            while count and lines:
                offset -= len(line := lines.pop())
                count -= bool(line.strip(blank))
        return offset


@contextmanager
def open_text(path: Path, encoding: str, scratch: Path | None) -> Iterator[Text]:
    with path.open("rb") as file:
        if codecs.lookup(encoding).name == "utf-8":
            yield Text(file)
            return
        with tempfile.TemporaryFile(dir=scratch) as copy:
            try:
                for piece in codecs.iterdecode(iter(lambda: file.read(_CHUNK_BYTES), b""), encoding):
                    copy.write(piece.encode())
            except UnicodeError as error:
                copy.flush()
                done = Text(copy)
                further = getattr(error, "object", b"")[: getattr(error, "start", 0)].count(b"\n")
                raise _undecodable(done.line_at(done.size) + further, encoding) from None
            copy.flush()
            yield Text(copy)


def _undecodable(line: int, encoding: str) -> IngestorError:
    return IngestorError(
        f"line {line} is not {encoding} text. If this is a CSV file, set encoding, such as cp1252 or utf-16"
    )
