"""What the rows of two file sets have in common, where their marks cannot say."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from firecube.formats.parquet.contents import Contents, RecordedPart
from firecube.formats.parquet.files import RowReader
from firecube.formats.parquet.records import RowRange
from firecube.formats.parquet.schema import ObservedSchema
from firecube.formats.parquet.types import common_type, equal_values, is_text
from firecube.storage.store import Store

_MOST_CANDIDATES, _SAMPLE_ROWS = 100, 9
_GAP = r"(?i)^(#?n/?a|nan|null|none|\W*)$"


class RowComparison:
    def __init__(self, contents: Contents, store: Store) -> None:
        self._contents = contents
        # A comparison is mostly of a stored part with a staged one, and the next of the same two.
        self._readers = {is_staged: RowReader(store) for is_staged in (False, True)}
        self._shape_of = functools.cache(ObservedSchema.model_validate_json)

    @functools.cached_property
    def _parts(self) -> dict[str, list[RecordedPart]]:
        return self._contents.parts_by_file_set()

    @functools.cached_property
    def _ranges(self) -> dict[tuple[RecordedPart, str | None], list[tuple[int, RowRange]]]:
        """`located` by file set, since a compacted part may have thousands."""
        ranges = defaultdict(list)
        for part in self._contents.parts:
            for first, rows in part.located():
                ranges[part, rows.file_set].append((first, rows))
        return ranges

    def _columns(self, file_set: str, group: str) -> set[str]:
        """Its own. A part also has those of other files, as nulls."""
        shape = self._contents.file_sets[file_set].shapes.get(group)
        return {name for order in self._shape_of(shape).orders for name in order} if shape else set()

    def _beside(self, part: RecordedPart, file_set: str) -> list[RecordedPart]:
        return [each for each in self._parts[file_set] if each.partition == part.partition and not each.is_lost]

    def begins_with(self, file_set: str, beginning: str, after: str | None = None) -> bool:
        """Whether the rows of `beginning` are the first of the file set's, not counting as many as `after` has.

        Rows are replaced on this proof, so every value of theirs must be there.
        """
        for part in self._parts[beginning]:
            names = self._columns(beginning, part.extent.group)
            if part.is_lost or not names <= self._columns(file_set, part.extent.group):
                return False
            others = self._beside(part, file_set)
            earlier = self._beside(part, after) if after else ()
            passed = sum(rows.rows for each in earlier for _, rows in self._ranges[each, after])
            for first, rows in self._ranges[part, beginning]:
                start = passed + rows.start
                for table in self._tables(part, first, rows.rows):
                    offset = 0
                    for other in self._rows_in(others, file_set, start, len(table)):
                        if not all(_verdicts(table.slice(offset, len(other)), other, names)):
                            return False
                        offset += len(other)
                    if offset < len(table):
                        return False
                    start += offset
        return True

    def count(self, file_set: str) -> int:
        return sum(rows.rows for part in self._parts[file_set] for _, rows in self._ranges[part, file_set])

    def is_equal(self, one: str, other: str) -> bool:
        ours, theirs = self._contents.file_sets[one], self._contents.file_sets[other]
        is_alike = (ours.shapes, ours.shows, ours.doubts) == (theirs.shapes, theirs.shows, theirs.doubts)
        return is_alike and self.count(one) == self.count(other) and self.begins_with(one, other)

    def has_nested_columns(self, one: str, other: str) -> bool:
        """Whether either has all the other's."""
        pairs = ((self._columns(one, g), self._columns(other, g)) for g in self._contents.file_sets[one].shapes)
        return all(ours <= theirs or theirs <= ours for ours, theirs in pairs)

    def shares_rows(self, file_set: str, of: str) -> bool:
        """Whether the file set has, anywhere, the other's middle row, or most of a few evenly spaced ones."""
        ranges = [
            (rows.rows, first, part)
            for part in self._parts[of]
            for first, rows in self._ranges[part, of]
            if rows.rows and not part.is_lost
        ]
        if not ranges:
            return False
        count, first, part = max(ranges, key=lambda each: each[0])
        names = self._columns(of, part.extent.group) & self._columns(file_set, part.extent.group)
        places = sorted({first + count * (2 * step + 1) // (2 * _SAMPLE_ROWS) for step in range(_SAMPLE_ROWS)})
        missing = {place: next(self._tables(part, place, 1)) for place in places}
        for other in self._beside(part, file_set):
            for start, rows in self._ranges[other, file_set]:
                for table in self._tables(other, start, rows.rows):
                    missing = {place: row for place, row in missing.items() if not _has_row(table, row, names)}
        return first + count // 2 not in missing or 2 * len(missing) < len(places)

    def _tables(self, part: RecordedPart, start: int, count: int) -> Iterator[pa.Table]:
        return self._readers[part.file.is_staged].tables(part.file, start, count)

    def _rows_in(self, parts: Iterable[RecordedPart], file_set: str, start: int, count: int) -> Iterator[pa.Table]:
        """Some of a file set's rows in one partition."""
        for part in parts:
            for first, rows in self._ranges[part, file_set]:
                low, high = max(start, rows.start), min(start + count, rows.start + rows.rows)
                if low < high:
                    yield from self._tables(part, first + low - rows.start, high - low)


def _verdicts(one: pa.Table, other: pa.Table, names: set[str]) -> Iterator[bool | None]:
    """Whether each column is equal. None if it is text in one, and that cannot be read as the other's type."""
    for name in names:
        left, right = _values(one, name), _values(other, name)
        if _is_blank(right) or (is_text(left.type) and not _is_blank(left)):
            left, right = right, left
        if is_text(right.type) and (not is_text(left.type) or _is_blank(left)):
            right = _parsed(right, left)
        if right is not None and _is_blank(left) and _is_blank(right):
            yield True
            continue
        yield None if right is None or common_type(left.type, right.type) is None else equal_values(left, right)


def _values(table: pa.Table, name: str) -> pa.ChunkedArray:
    """A staged part lacks the columns that only other tables of its file have."""
    return table[name] if name in table.column_names else pa.chunked_array([pa.nulls(len(table))])


def _is_blank(values: pa.ChunkedArray) -> bool:
    return bool(values.null_count == len(values))


def _parsed(text: pa.ChunkedArray, like: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Another file may have made the column text. A word where `like` has no value, such as NA, is a gap."""
    try:
        text = pc.utf8_ltrim(pc.utf8_trim_whitespace(text.cast(pa.string())), "+")
        is_gap = pc.and_(like.is_null(), pc.match_substring_regex(text, _GAP))
        text = pc.if_else(is_gap, pa.scalar(None, pa.string()), text)
        return text if _is_blank(text) else text.cast(like.type)
    except pa.ArrowException:
        return None


def _has_row(table: pa.Table, row: pa.Table, names: set[str]) -> bool:
    shared = names.intersection(table.column_names, row.column_names)
    for name in (name for name in shared if common_type(table[name].type, row[name].type) is not None):
        with suppress(pa.ArrowException):  # Arrow cannot search lists, for one. The other columns narrow it down.
            table = table.filter(pc.is_in(table[name], row[name].cast(table[name].type).combine_chunks()))
    candidates = (table.slice(place, 1) for place in range(min(len(table), _MOST_CANDIDATES)))
    return any(set(_verdicts(each, row, names)) - {None} == {True} for each in candidates)
