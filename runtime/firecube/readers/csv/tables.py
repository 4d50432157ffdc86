"""One file as a stream of tables. Its blocks are read side by side, and only a few are held at a time."""

import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from firecube.ingestor.api import IngestorError, TablePart
from firecube.readers.csv import strays
from firecube.readers.csv.cells import Block, Body
from firecube.readers.csv.columns import Columns, why_text
from firecube.readers.csv.kinds import Kind, kind_of
from firecube.readers.csv.layout import find_layout
from firecube.readers.csv.options import CsvConfig
from firecube.readers.csv.skipped import Skipped
from firecube.readers.csv.text import Text
from firecube.readers.csv.totals import Totals
from firecube.readers.csv.ways import AS_TEXT, UnclearError

_MAX_THREADS = 3
"""Each adds up to 80 MB. Others encode and write meanwhile."""
_DECIMAL_COMMA = "decimal commas"


@dataclass
class _ParsedBlock:
    rows: strays.BlockRows
    part: TablePart
    ways: dict[str, str]
    notes: dict[str, str]


class FileTables:
    def __init__(self, text: Text, item: Any, config: CsvConfig) -> None:
        self._item = item
        self._config = config
        self._body = Body(text, find_layout(text, config), config.skip_footer or 0)
        self._names = {name.strip() for name in self._body.layout.names}
        self._searching = threading.Lock()
        self._search = functools.cache(self._first_way_of)
        self.notes = self._file_notes(text)
        """What the log should say of the file, by topic. It is complete after the last table."""

    def _file_notes(self, text: Text) -> dict[str, str]:
        found, notes = self._body.layout, {}
        if found.titles:
            notes["titles"] = f"the header is on line {found.line}, and what is above it is left out"
        if not (text.ends_with_line or self._config.skip_footer):
            notes["end"] = "its last line has no line end, so check that its last cell is whole"
        if absent := sorted(
            self._config.declared_types.keys() - {*found.columns, *(self._config.join_date_time or ())}
        ):
            notes["types"] = f"column_types names {', '.join(absent)}, which it does not have"
        return notes

    def __iter__(self) -> Iterator[TablePart]:
        ways, first = dict[str, str](), None
        totals, finds_totals = Totals(self._body, ways), self._config.skip_footer != 0
        for read in _in_parallel(self._read, self._body.blocks()):
            block, part, first = read.rows.block, read.part, first or read.rows
            for name, way in read.ways.items():
                if ways.setdefault(name, way) != way:
                    raise self._two_ways(name, way, block)
            totals.add(part.table)
            if block.is_first and finds_totals:
                totals.check_inside(first, part.table)
            if block.is_last and finds_totals:
                totals.check_ends(first, read.rows)
            if block.is_last:
                skipped = Skipped(self._body, self._config, first, read.rows, totals)
                part.shows, part.doubts = [*part.shows, *skipped.shows], {**part.doubts, **skipped.doubts}
                self.notes |= skipped.notes
            self.notes = read.notes | self.notes
            yield part

    def _two_ways(self, name: str, way: str, block: Block) -> IngestorError:
        what, option = ("order of day and month", "date_format") if "%" in way else ("decimal mark", "decimal_mark")
        return IngestorError(
            f"the column {name!r} changes its {what} at about line {self._body.text.line_at(block.offset)}. "
            f"Set {option}, or make the column text with column_types"
        )

    def _read(self, block: Block) -> _ParsedBlock:
        config = self._config
        text = self._body.split(block)
        columns = Columns(text, self._body.layout.delimiter, config)
        try:
            typed = columns.typed(lambda name: None if block.is_first and block.is_last else self._way_of(name))
        except IngestorError:
            self._check_rows(block, text, {})  # A stray row is the better explanation, if there is one.
            raise
        rows = self._check_rows(block, text, typed)
        inferred = {name: text[name] for name in typed if name not in config.declared_types}
        table = pa.table(text | typed | self._joined_times(columns))
        part = TablePart(table, [self._item], pa.table(inferred))
        layout = self._body.layout
        reading = layout.names, layout.delimiter, columns.ways.taken, self._time_options(typed)
        part.parsed_from, part.source_bytes = [repr(reading).encode()], block.data
        shows, doubts = list[str](), dict[str, str]()
        if not config.decimal_mark:
            shows += [_DECIMAL_COMMA] * ("," in columns.ways.taken.values())
            for name in columns.numbers.assumed[:1]:
                cause = f"the points in the column {name!r} could separate thousands. Set decimal_mark"
                doubts[_DECIMAL_COMMA] = cause
        for name, has_seconds in columns.clock_seconds.items():
            convention = f"times with seconds in the column {name!r}"
            if has_seconds:
                shows.append(convention)
            else:
                doubts[convention] = "1000 here could be 10:00 or 00:10:00. Set time_format to %H%M or %H%M%S"
        part.shows, part.doubts = shows, doubts
        words = {name: cells for name, cells in text.items() if name not in typed and name not in config.declared_types}
        notes = {
            f"column {name}": f"the column {name!r} is stored as text, since {why}" for name, why in why_text(words)
        }
        if rows.length and not (rows.typed or config.column_names or config.skip_rows is not None):
            notes["header"] = f"it has only text, so check that line {layout.line} is its header, or set column_names"
        return _ParsedBlock(rows, part, columns.ways.taken, notes)

    def _joined_times(self, columns: Columns) -> dict[str, pa.Array]:
        return {name: columns.joined_time(name, *pair) for name, pair in (self._config.join_date_time or {}).items()}

    def _time_options(self, typed: dict[str, pa.Array]) -> object:
        """Those that may decide what the block's times are."""
        config = self._config
        has_times = config.join_date_time or any(pa.types.is_temporal(each.type) for each in typed.values())
        return (config.date_format, config.time_format, config.join_date_time) if has_times else None

    def _check_rows(
        self, block: Block, text: dict[str, pa.StringArray], typed: dict[str, pa.Array]
    ) -> strays.BlockRows:
        # A column that was parsed cannot hold its own name, if that is a word.
        parsed = (name for name, values in typed.items() if values.null_count < len(values) and name in self._names)
        if self._config.skip_footer != 0 and not any(kind_of(name) is Kind.WORD for name in parsed):
            self._body.check_header_is_not_repeated(block, text)
        strays.check(rows := strays.BlockRows(block, text, typed, self._config), self._body, self._config)
        return rows

    def _way_of(self, name: str) -> str | None:
        with self._searching:
            return self._search(name)

    def _first_way_of(self, name: str) -> str | None:
        """How the first block that leaves no doubt reads the column."""
        for block in self._body.blocks():
            text = self._body.split(block)
            columns = Columns(text, self._body.layout.delimiter, self._config)
            with suppress(UnclearError):
                if name in text and text[name].null_count < len(text[name]) and columns.values(name) is None:
                    return AS_TEXT
                if name in columns.ways.taken:
                    return columns.ways.taken[name]
        return None


def _in_parallel(read: Callable[[Block], _ParsedBlock], blocks: Iterator[Block]) -> Iterator[_ParsedBlock]:
    """In order. Arrow works without Python's lock, so threads will do."""
    first = next(blocks)
    if first.is_last:
        yield read(first)
        return
    threads = min(pa.cpu_count(), _MAX_THREADS)
    pool = ThreadPoolExecutor(threads)
    try:
        running = deque([pool.submit(read, first)])
        running += (pool.submit(read, block) for block in itertools.islice(blocks, threads))
        while running:
            yield running.popleft().result()
            running += (pool.submit(read, block) for block in itertools.islice(blocks, 1))
    finally:
        pool.shutdown(cancel_futures=True)
