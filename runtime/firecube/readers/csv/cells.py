"""From text to blocks of whole rows, and from a block to columns of text, with every row accounted for."""

import codecs
import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from firecube.ingestor.api import IngestorError
from firecube.readers.csv.buffers import strings_of
from firecube.readers.csv.even import even_columns
from firecube.readers.csv.kinds import matching, trimmed
from firecube.readers.csv.layout import CsvLayout, cells_of, single_spaced, with_quotes_first
from firecube.readers.csv.text import Text

BLOCK_BYTES = 8 * 2**20
MAX_ROW_BYTES = 64 * 2**20
FEW_ROWS = 50
"""How many rows at either end of a file may be something else than data."""
_LINE_BYTES, _ABOVE_BYTES = 2**12, 2**16


class Block(NamedTuple):
    data: bytes
    offset: int
    is_first: bool
    is_last: bool
    has_quotes: bool


class Body:
    """A file's rows, without its header and the footer that `skip_footer` names."""

    def __init__(self, text: Text, layout: CsvLayout, skip_footer: int) -> None:
        self.text = text
        self.layout = layout
        self.skip_footer = skip_footer
        self._blank = f"{layout.delimiter} \t\x1a\r\n"
        self.end = text.before_last_lines(skip_footer, layout.body, self._blank.encode())
        self._marks = r" \t" if layout.delimiter == " " else rf"\x{ord(layout.delimiter):02x}"
        ends = rf"{self._marks}\r\n"
        self._cell = rf'(?:"(?:[^"]|"")*" *|[^"{ends}][^{ends}]*)?'
        self._sound = rf"{self._cell}(?:[{ends}]{self._cell})*"

    def blocks(self) -> Iterator[Block]:
        """There is at least one. The last is never short, so that it shows how the file ends."""
        offset = self.layout.body
        while True:
            yield (
                block := self._rows_from(offset) if self.end - offset > BLOCK_BYTES * 5 // 4 else self._to_end(offset)
            )
            if block.is_last:
                return
            offset += len(block.data)

    def _block(self, data: bytes, offset: int) -> Block:
        if (has_quotes := b'"' in data) and self.layout.is_padded:
            data = with_quotes_first(data, self.layout.delimiter)
        return Block(data, offset, offset == self.layout.body, offset + len(data) >= self.end, has_quotes)

    def _read(self, offset: int, length: int) -> bytes:
        length = min(length, self.end - offset)
        if len(data := self.text.read(offset, length)) < length:
            raise IngestorError("it shrank while it was read. Run again once it is complete")
        return data

    def _to_end(self, offset: int) -> Block:
        if not self._quotes_are_sound(block := self._block(self._read(offset, self.end - offset), offset)):
            self._refuse_row(block)
        return block

    def _rows_from(self, offset: int) -> Block:
        """About a block's worth, up to the end of a row."""
        # Looking for the line's end first saves copying the block to cut it.
        length = BLOCK_BYTES + self._read(offset + BLOCK_BYTES, _LINE_BYTES).find(b"\n") + 1
        while length < self.end - offset:
            data = self._read(offset, length)
            block = self._block(data[: data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1], offset)
            if not self._quotes_are_sound(block):  # The line may end inside a quoted cell.
                cell = self._cell.replace('(?:[^"]|"")*', '(?:[^"]++|"")*+')
                whole = re.match(rf"(?:{cell}(?:[{self._marks}]{cell})*+[\r\n])*+".encode(), block.data)
                block = self._block(data[: whole.end() if whole else 0], offset)
            if block.data:
                return block
            if length >= MAX_ROW_BYTES:
                raise IngestorError(
                    f"the row on line {self.text.line_at(offset)} does not end within {MAX_ROW_BYTES >> 20} MiB, the "
                    "limit for a row. Look for a quote that is never closed, or has text after it"
                )
            length = min(2 * length, MAX_ROW_BYTES)
        return self._to_end(offset)

    def _quotes_are_sound(self, block: Block) -> bool:
        """Arrow lets a quote that is never closed swallow the rows after it."""
        if not block.has_quotes or (len(block.data) < 2 * BLOCK_BYTES and self._quotes_are_strict(block.data)):
            return True
        return bool(matching(strings_of([block.data]).view(pa.binary()), self._sound)[0].as_py())

    def _quotes_are_strict(self, data: bytes) -> bool:
        """Whether each stands at an end of a cell, or is doubled. That is usual, and far quicker to see."""
        signs = np.frombuffer(data, np.uint8)
        quotes, is_edge = np.flatnonzero(signs == ord('"')), np.zeros(256, bool)
        is_edge[list(f'{self.layout.delimiter}"\r\n'.encode())] = True
        outside = (signs.take(places, mode="clip") for places in (quotes[::2] - 1, quotes[1::2] + 1))
        return len(quotes) % 2 == 0 and all(is_edge.take(each).all() for each in outside)

    def split(self, block: Block) -> dict[str, pa.StringArray]:
        """An empty cell is null. Blank rows are left out, and so are columns with neither a name nor a value."""
        self.text.check(block.data, block.offset)
        names, columns = self.layout.names, self._parsed(block)
        if any(column.null_count < len(column) for column in columns[len(names) :]):
            self._refuse_row(block)
        if all(column.null_count for column in columns):
            filled = functools.reduce(pc.or_, (column.is_valid() for column in columns))
            columns = [column.filter(filled) for column in columns]
        if self.layout.is_padded:
            columns = [trimmed(column, missing=[""]) for column in columns]
        named = [
            (name, column)
            for name, typed, column in zip(self.layout.columns, names, columns, strict=False)
            if typed.strip() or column.null_count < len(column)
        ]
        for name, count in Counter(name for name, _ in named).items():
            if count > 1:
                raise IngestorError(
                    f"line {self.layout.line}, read as the header, has {name!r} {count} times. Set column_names, "
                    f"with skip_rows={self.layout.line} if that line is no row of data"
                )
        return dict(named)

    def _parsed(self, block: Block) -> list[pa.StringArray]:
        # Arrow's parser leaves out this mark too. It is there if a header was put above an exported file.
        spellings = [data := block.data.removeprefix(codecs.BOM_UTF8)]
        if self.layout.delimiter == " ":
            # Where single spaces divide the cells, two in a row are an empty one.
            spellings = [single_spaced(data), *spellings * (not self.layout.aligned)]
        for data in spellings:
            try:
                return self._columns(data, quoted=block.has_quotes)
            except pa.ArrowInvalid as error:
                cause = str(error)
        return self._refuse_row(block, cause)

    def _columns(self, data: bytes, *, quoted: bool) -> list[pa.StringArray]:
        keys = [str(index) for index in range(self.layout.width)]
        if not data:
            return [pa.nulls(0, pa.string()) for _ in keys]
        if not quoted and (columns := even_columns(data, self.layout.delimiter, self.layout.width)):
            return columns
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self.layout.delimiter,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
                invalid_row_handler=lambda row: "error" if row.text.strip(self._blank) else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def rows(self, block: Block) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with its line. Arrow counts no lines, so messages use this slow reader."""
        self.text.check(block.data, block.offset)
        delimiter = self.layout.delimiter
        data = single_spaced(block.data) if delimiter == " " else block.data
        reader = csv.reader(io.StringIO(data.decode(), newline=""), delimiter=delimiter, strict=True)
        line = first = self.text.line_at(block.offset)
        try:
            for row in reader:
                if any(row) if len(row) == self.layout.width else "".join(row).strip(self._blank):
                    yield line, row
                line = first + reader.line_num
        except csv.Error:
            raise IngestorError(
                f"a quote in the row on line {line} is never closed, or has text after it. The file may be cut short; "
                f"otherwise double each quote inside a quoted cell{self._as_footer(block, line)}"
            ) from None

    def line_of(self, block: Block, row: int) -> int:
        return next(itertools.islice(self.rows(block), row, None))[0]

    def footer_option(self, block: Block, line: int) -> str:
        """The option that leaves out this line of the last block, and all below it."""
        if (count := self._footer_from(block, line)) > 1 or self.text.ends_with_line:
            return f"skip_footer={count}"
        return (
            "skip_footer=1, but only if the file is complete, since that drops the last row of every file. This line "
            "has no line end, so it may be half written: then run again later, or set settle_seconds"
        )

    def _footer_from(self, block: Block, line: int) -> int:
        lines = block.data.splitlines()[line - self.text.line_at(block.offset) :]
        return self.skip_footer + sum(bool(each.strip(self._blank.encode())) for each in lines)

    def _as_footer(self, block: Block, line: int) -> str:
        above = block.data.splitlines()[: line - self.text.line_at(block.offset)]
        if block.is_last and any(above) and 0 < self._footer_from(block, line) <= FEW_ROWS:
            return f". If the table ends above that line, set {self.footer_option(block, line)}"
        return ""

    def _refuse_row(self, block: Block, cause: str = "a quote is out of place") -> NoReturn:
        layout = self.layout

        def fits(row: list[str]) -> bool:
            return len(row) == layout.width and not any(row[len(layout.names) :])

        rows = self.rows(block)
        for line, row in rows:
            if not fits(row):
                expected = layout.width if len(row) != layout.width else len(layout.names)
                ends_here = not any(fits(below) and all(below[:2]) for _, below in itertools.islice(rows, FEW_ROWS))
                raise IngestorError(
                    f"line {line} has {len(row)} cells, but the table has {expected}, divided by {layout.delimiter!r}. "
                    "The file is cut short or ragged, or it needs delimiter, or skip_rows and column_names"
                    + self._as_footer(block, line)
                    * ends_here
                )
        raise IngestorError(f"it is not CSV: {cause}")

    @functools.cached_property
    def lines_above(self) -> list[list[str]]:
        """The cells of the nearest lines above the rows, from the top down."""
        start = max(self.layout.body - _ABOVE_BYTES, self.text.start)
        lines = self.text.read(start, self.layout.body - start).decode(errors="replace").splitlines()[-FEW_ROWS:]
        rows = (cells_of(line.lstrip("# "), self.layout.delimiter) for line in lines)
        return [[cell.strip() for cell in row] for row in rows if row]

    def check_header_is_not_repeated(self, block: Block, text: dict[str, pa.StringArray]) -> None:
        """Files joined with `cat` would otherwise turn columns into text, or gain a row of names."""
        layout = self.layout
        for header in [layout.names, *(row for row in self.lines_above if len(row) == len(layout.names) and all(row))]:
            named = [
                (text[name], typed.strip("# "))
                for name, typed in zip(layout.columns, header, strict=True)
                if name in text
            ]
            patterns = [
                (cells, rf"[\x{{feff}}#\s]*(?i:\Q{name}\E)\s*") for cells, name in named if name and "\\" not in name
            ]
            same = (matching(*each) for each in patterns[:FEW_ROWS])
            if not (patterns and pc.any(first := next(same)).as_py()):
                continue
            for row in pc.indices_nonzero(functools.reduce(pc.and_, same, first))[:1].to_pylist():
                line = self.line_of(block, row)
                raise IngestorError(
                    f"line {line} repeats the header. Remove it, or keep the tables in separate files"
                    + (f", or set skip_rows={line} to pass over it" if block.is_first and not row else "")
                    + ". To keep it, set skip_footer=0"
                )
