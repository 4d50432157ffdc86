"""Giving each column of a block its type."""

import datetime
import re
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from firecube.ingestor.api import IngestorError
from firecube.readers.csv import clocks, times
from firecube.readers.csv.kinds import MISSING, all_match, first_other, matching, often_repeat, trimmed
from firecube.readers.csv.numbers import PATTERNS, Numbers, has_leading_zero, signs_in
from firecube.readers.csv.options import CsvConfig
from firecube.readers.csv.ways import AS_TEXT, ColumnSpellings, UnclearError

_LONGEST_VALUE = 400
_SAMPLE_ROWS = 32
_ANY_TIME = datetime.datetime(2000, 11, 22, tzinfo=datetime.UTC)
_BOOLEAN = "(?i:true|false)"
_NUMBER = re.compile("|".join(PATTERNS.values()))
_DATE_START = r"\d+[-/.]\d+[-/.]\d|\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d|[A-Za-z]{3,9} \d"
_MAY_BE_TYPED = re.compile(rf"{MISSING}|{_BOOLEAN}|{_NUMBER.pattern}|(?:{_DATE_START}).*")


class Columns:
    """The columns of one block, which together may show how its numbers are spelt."""

    def __init__(self, text: dict[str, pa.StringArray], delimiter: str, config: CsvConfig) -> None:
        self._text = text
        self._config = config
        self.ways = ColumnSpellings()
        self.clock_seconds: dict[str, bool] = {}
        """For times of day that are only digits, whether their length was taken to mean that they have seconds."""
        self._iso: dict[str, pa.Array] = {}
        self._candidates: dict[str, pa.StringArray] = {}
        self._places: dict[str, pa.Array] = {}
        """For the candidates that have each of their cells only once, where each row's is."""
        declared, signs = config.declared_types, {}
        for name, cells in text.items():
            if (declared[name] == pa.string()) if name in declared else not _may_be_typed(cells, config):
                continue
            # Clean ISO times are too common to pay for cleaning.
            if name not in declared and not config.date_format and (values := times.iso(cells)) is not None:
                self._iso[name] = values
                continue
            found = signs_in(cells)
            if set(found) & set("?,") and often_repeat(cells):  # These signs take regular expressions.
                distinct = cells.dictionary_encode()
                cells, self._places[name] = distinct.dictionary, distinct.indices
            if "?" in found:
                self._candidates[name] = trimmed(cells)
            else:
                self._candidates[name], signs[name] = cells, found
        self.numbers = Numbers(self._candidates.values(), signs, delimiter, config.decimal_mark, self.ways)

    def typed(self, way_of: Callable[[str], str | None]) -> dict[str, pa.Array]:
        """The columns that are not text. `way_of` says how the rest of the file reads one that is unclear here."""
        columns = {}
        for name in self._text:
            try:
                values = self.values(name)
            except UnclearError:
                way = way_of(name)
                if way is None or (way == AS_TEXT and name in self._config.declared_types):
                    raise
                self.ways.given[name] = way
                values = None if way == AS_TEXT else self.values(name)
            if values is not None:
                columns[name] = values
        return columns

    def values(self, name: str) -> pa.Array | None:
        """None for text."""
        if name not in self._candidates:
            return self._iso.get(name)
        values = self._parsed(name, self._candidates[name])
        return values.take(self._places[name]) if values is not None and name in self._places else values

    def _parsed(self, name: str, cells: pa.StringArray) -> pa.Array | None:
        if name in self._config.declared_types:
            return self._converted(name, cells, self._config.declared_types[name])
        if (first := _first(cells)) is None:
            return cells  # Only "NA": null beside numbers in other files, and Namibia beside text.
        if len(first) <= _LONGEST_VALUE and _NUMBER.fullmatch(first) and not self._fits_date_format(name, first):
            return self.numbers.infer(name, cells)
        if re.fullmatch(_BOOLEAN, first):
            return cells.cast(pa.bool_()) if all_match(cells, _BOOLEAN) else None
        return times.infer(name, cells, first, self._config.date_format, self.ways)

    def _fits_date_format(self, name: str, first: str) -> bool:
        """Under date_format=%y%m%d, 240131 is a date, unless `join_date_time` takes it for a time of day."""
        pattern, pairs = self._config.date_format, (self._config.join_date_time or {}).values()
        if not pattern or any(name == clock for _, clock in pairs):
            return False
        cells, shape = self._candidates[name], re.sub(r"\d", r"\\d", re.escape(_ANY_TIME.strftime(pattern)))
        return bool(re.fullmatch(shape, first)) and all_match(cells, shape) and times.fits(cells, pattern)

    def joined_time(self, name: str, date_name: str, time_name: str) -> pa.Array:
        """The timestamps that `join_date_time` asks for."""
        for missing in {date_name, time_name} - self._text.keys():
            raise IngestorError(f"join_date_time names the column {missing!r}, but it has only {', '.join(self._text)}")
        if name in self._text:
            raise IngestorError(f"it has a column {name!r} already. Give the joined one another name in join_date_time")
        days = self._text[date_name]
        days = trimmed(days) if "?" in signs_in(days) else days
        dates = self._converted(date_name, days, pa.date32(), asker="join_date_time")
        durations, has_seconds = clocks.durations(time_name, trimmed(self._text[time_name]), self._config.time_format)
        if has_seconds is not None:
            self.clock_seconds[time_name] = has_seconds
        stamps = pc.add(dates.cast(pa.timestamp("us")), durations)
        return stamps.cast(self._config.declared_types.get(name, stamps.type))

    def _converted(self, name: str, cells: pa.StringArray, kind: pa.DataType, asker: str = "column_types") -> pa.Array:
        if (first := _first(cells)) is None:
            return pa.nulls(len(cells), kind)
        try:
            if kind == pa.bool_():
                if not all_match(cells, f"{_BOOLEAN}|0|1"):
                    raise ValueError(repr(first_other(cells, f"{_BOOLEAN}|0|1")))
                return cells.cast(kind)
            if not pa.types.is_temporal(kind):
                return self.numbers.convert(name, cells, kind)
            if (values := times.infer(name, cells, first, self._config.date_format, self.ways)) is None:
                raise ValueError(f"not every value is a date in the spelling of {first!r}; date_format may help")
            if getattr(values.type, "tz", None) and not getattr(kind, "tz", None):
                raise ValueError(f"{first!r} has a time zone, which needs timestamp_utc")
            if not values.cast(kind).cast(values.type).equals(values):
                raise ValueError("it has times of day")
            return values.cast(kind)
        except ValueError as error:
            raise IngestorError(f"the column {name!r} cannot be {kind}, as {asker} asks: {error}") from None


def _first(cells: pa.StringArray) -> str | None:
    return None if cells.null_count == len(cells) else str(cells[0].as_py() or cells.drop_null()[0])


def _may_be_typed(cells: pa.StringArray, config: CsvConfig) -> bool:
    if (first := _first(cells)) is None or len(first) > _LONGEST_VALUE:
        return False
    return bool(config.date_format or _MAY_BE_TYPED.fullmatch(first.strip()))


def why_text(text: dict[str, pa.StringArray]) -> Iterator[tuple[str, str]]:
    """Each of these columns that is mostly numbers, and why it is text. Codes such as 0034 need no remark."""
    number = rf" *(?:{_NUMBER.pattern}) *"
    for name, cells in text.items():
        sample = [cell for cell in cells[:_SAMPLE_ROWS].to_pylist() if cell and len(cell) < _LONGEST_VALUE]
        if not sample or 2 * sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in sample) < len(sample):
            continue
        if not signs_in(cells) and has_leading_zero(cells):
            continue
        if len(others := cells.filter(pc.invert(matching(cells, f"{number}|{MISSING}")))):
            yield name, f"{str(others[0])[:80]!r} is not a number"
        elif not pc.any(matching(cells, r" *[-+]?0\d.*")).as_py():
            yield name, "no one number type or decimal mark fits all of it, or its values may be codes"
