"""Giving each column of one file its type."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from firecube.ingestor.api import IngestorError
from firecube.readers.csv import times
from firecube.readers.csv.cells import all_match, first_other, without
from firecube.readers.csv.numbers import PATTERNS, Numbers, signs_in
from firecube.readers.csv.options import CsvConfig

MISSING = r"|NA|N/A|n/a|#N/A|NULL|null|None"
_LONGEST_VALUE = 400
_BOOLEAN = "(?i:true|false)"
_NUMBER = re.compile("|".join(PATTERNS.values()))
_MAY_BE_TYPED = re.compile(rf"{MISSING}|{_BOOLEAN}|{_NUMBER.pattern}|(?:[A-Za-z]{{3,9}} )?\d.*")


def typed_columns(text: dict[str, pa.StringArray], delimiter: str, config: CsvConfig) -> tuple[pa.Table, list[str]]:
    """The table, and the columns in it that differ from their text by inference."""
    declared = config.declared_types
    columns, inferred, candidates = dict(text), [], {}
    for name, cells in text.items():
        if (declared[name] == pa.string()) if name in declared else not _may_be_typed(cells, config):
            continue
        # Clean ISO times are too common to pay for cleaning.
        if name not in declared and not config.date_format and (values := times.iso(cells)) is not None:
            columns[name] = values
            inferred.append(name)
        else:
            candidates[name] = _cleaned(cells)
    numbers = Numbers(candidates.values(), delimiter, config.decimal_mark)
    for name, cells in candidates.items():
        if name in declared:
            columns[name] = _converted(name, cells, declared[name], numbers, config)
        elif (values := _inferred(name, cells, numbers, config)) is not None:
            columns[name] = values
            inferred.append(name)
    return pa.table(columns), inferred


def _first(cells: pa.StringArray) -> str | None:
    return None if cells.null_count == len(cells) else str(cells[0].as_py() or cells.drop_null()[0])


def _may_be_typed(cells: pa.StringArray, config: CsvConfig) -> bool:
    if (first := _first(cells)) is None or len(first) > _LONGEST_VALUE:
        return False
    return bool(config.date_format or _MAY_BE_TYPED.fullmatch(first.strip()))


def _cleaned(cells: pa.StringArray) -> pa.StringArray:
    """Without padding, and with null for the words that stand for it."""
    return without(pc.utf8_trim_whitespace(cells), MISSING) if "?" in signs_in(cells) else cells


def _inferred(name: str, cells: pa.StringArray, numbers: Numbers, config: CsvConfig) -> pa.Array | None:
    if (first := _first(cells)) is None:
        return cells  # Only "NA": null beside numbers in other files, and Namibia beside text.
    if len(first) <= _LONGEST_VALUE and _NUMBER.fullmatch(first) and not _fits_date_format(cells, config):
        return numbers.infer(name, cells)
    if re.fullmatch(_BOOLEAN, first):
        return cells.cast(pa.bool_()) if all_match(cells, _BOOLEAN) else None
    return times.infer(name, cells, first, config.date_format)


def _fits_date_format(cells: pa.StringArray, config: CsvConfig) -> bool:
    """Under date_format=%Y%m%d, 20240131 is a date."""
    if not config.date_format or not re.fullmatch("(%[YmdHMS])+", config.date_format):
        return False
    return all_match(cells, rf"\d{{{len(config.date_format) + 2}}}") and times.fits(cells, config.date_format)


def _converted(name: str, cells: pa.StringArray, kind: pa.DataType, numbers: Numbers, config: CsvConfig) -> pa.Array:
    if (first := _first(cells)) is None:
        return pa.nulls(len(cells), kind)
    try:
        if kind == pa.bool_():
            if not all_match(cells, f"{_BOOLEAN}|0|1"):
                raise ValueError(repr(first_other(cells, f"{_BOOLEAN}|0|1")))
            return cells.cast(kind)
        if not pa.types.is_temporal(kind):
            return numbers.convert(name, cells, kind)
        if (values := times.infer(name, cells, first, config.date_format)) is None:
            raise ValueError(f"not every value is a date in the spelling of {first!r}; date_format may help")
        if getattr(values.type, "tz", None) and not getattr(kind, "tz", None):
            raise ValueError(f"{first!r} has a time zone, which needs timestamp_utc")
        if not values.cast(kind).cast(values.type).equals(values):
            raise ValueError("it has times of day")
        return values.cast(kind)
    except ValueError as error:
        raise IngestorError(f"the column {name!r} cannot be {kind}, as column_types asks: {error}") from None
