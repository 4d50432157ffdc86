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
_NUMBER = rf" *(?:{'|'.join(PATTERNS.values())}) *"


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
    for name in words:
        if _TOTAL.fullmatch(label := str(text[name][-1]).strip()) and any(map(_ends_in_its_sum, typed)):
            raise IngestorError(
                f"its last row, {label!r}, adds up the others. Remove it, or keep it by making {name!r} text with "
                "column_types"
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
    pattern = f" *(?i:{VALUE.pattern}|{MISSING}) *"
    rest = cells[1:]
    if all_match(cells[:1], pattern) or rest.null_count == len(rest):
        return False
    return all_match(rest, pattern)


def _ends_in_its_sum(values: pa.ChunkedArray) -> bool:
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)) or not values[-1].is_valid:
        return False
    return math.isclose(pc.sum(values[:-1], min_count=0).as_py(), values[-1].as_py(), rel_tol=1e-3)
