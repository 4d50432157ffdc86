"""Rows and cells that do not belong with their neighbours, as people leave them in spreadsheets."""

import math
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from firecube.ingestor.api import IngestorError
from firecube.readers.csv.cells import all_match, matching
from firecube.readers.csv.columns import MISSING
from firecube.readers.csv.layout import VALUE
from firecube.readers.csv.numbers import PATTERNS
from firecube.readers.csv.options import CsvConfig

_SAMPLE_ROWS = 32
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_NAME = re.compile(r" *[^\W\d]")
_NOTE = r".*[ :].*"
_NUMBER = rf" *(?:{'|'.join(PATTERNS.values())}) *"
_VALUE_OR_GAP = f" *(?i:{VALUE.pattern}|{MISSING}) *"


def check_rows(text: dict[str, pa.StringArray], table: pa.Table, config: CsvConfig) -> None:
    """Such a row would be stored as a measurement, or turn its columns into text."""
    if len(table) < 3:
        return
    words = [name for name in _text_columns(table) if name not in config.declared_types]
    typed = [table[name] for name in text if table[name].type != pa.string()]
    if not any(values[0].is_valid for values in typed):
        spoiled = [name for name in words if _only_first_is_a_word(text[name])]
        if spoiled and len(spoiled) + len(typed) > 1:
            raise IngestorError(
                f"the row below the header has {str(text[spoiled[0]][0])!r} above the values of {spoiled[0]!r}, like "
                "units or a second header. Pass over it with skip_rows, adding column_names if the names are above "
                "it, or keep it by making the columns text with column_types"
            )
    _check_preamble(text, words, typed)
    _check_footer(text, words)
    for name in words:
        if _TOTAL.fullmatch(label := str(text[name][-1]).strip()) and any(map(_ends_in_its_sum, typed)):
            raise IngestorError(
                f"its last row, {label!r}, adds up the others. Remove it, or keep it by making {name!r} text with "
                "column_types"
            )


def _check_preamble(text: dict[str, pa.StringArray], words: list[str], typed: list[pa.ChunkedArray]) -> None:
    """A spreadsheet pads lines such as `Station:,Bern` to the table's width, so the first looks like a header."""
    if len(words) < 2 or any(values.null_count < len(values) for values in typed):
        return
    rows = list(zip(*(cells[:_SAMPLE_ROWS].to_pylist() for cells in text.values()), strict=True))
    for index, row in enumerate(rows[1:], 1):
        is_header = None not in row and len(set(row)) == len(row) and all(map(_NAME.match, row))
        if is_header and None in rows[index - 1] and sum(_only_first_is_a_word(text[n][index:]) for n in words) > 1:
            raise IngestorError(
                f"the row that begins with {row[0]!r} looks like the header, below other lines. Set skip_rows to "
                "the number of lines above it, or keep it by making the columns text with column_types"
            )


def _check_footer(text: dict[str, pa.StringArray], words: list[str]) -> None:
    name, *others = text
    if name not in words or not others or any(text[other][-1].is_valid for other in others):
        return
    end = len(text[name]) - 1
    while end > max(1, len(text[name]) - _SAMPLE_ROWS) and not any(text[other][end - 1].is_valid for other in others):
        end -= 1
    above, below = text[name][:end], text[name][end:]
    is_filled = any(text[other][end - 1].is_valid for other in others) and above.null_count < end
    remarks = below.filter(pc.and_not(matching(below, _NOTE), matching(below, _VALUE_OR_GAP)))
    if is_filled and len(remarks) and all_match(above, _VALUE_OR_GAP):
        raise IngestorError(
            f"it ends with {str(remarks[0])[:80]!r} alone in a row, below the values of {name!r}, "
            "like a footnote. Remove it, or keep it by making that column text with column_types"
        )


def notes(table: pa.Table, config: CsvConfig) -> Iterator[str]:
    """Why columns that are mostly numbers are text. Codes such as 0034 need no remark."""
    for name in _text_columns(table):
        cells = table[name]
        share = pc.mean(matching(cells[:_SAMPLE_ROWS], _NUMBER)).as_py()
        if name in config.declared_types or not share or share < 0.5:
            continue
        others = cells.filter(pc.invert(matching(cells, f"{_NUMBER}|{MISSING}")))
        if len(others):
            yield f"the column {name!r} is stored as text, since {str(others[0])[:80]!r} is not a number"
        elif not pc.any(matching(cells, r" *-?0\d.*")).as_py():
            yield f"the column {name!r} is stored as text, since no one number type or decimal mark fits all of it"


def _text_columns(table: pa.Table) -> list[str]:
    return [field.name for field in table.schema if field.type == pa.string()]


def _only_first_is_a_word(cells: pa.StringArray) -> bool:
    rest = cells[1:]
    if all_match(cells[:1], _VALUE_OR_GAP) or rest.null_count == len(rest):
        return False
    return all_match(rest, _VALUE_OR_GAP)


def _ends_in_its_sum(values: pa.ChunkedArray) -> bool:
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)) or not values[-1].is_valid:
        return False
    return math.isclose(pc.sum(values[:-1], min_count=0).as_py(), values[-1].as_py(), rel_tol=1e-3)
