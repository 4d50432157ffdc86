"""What a cell looks like, whatever type its column gets. Headers and stray rows are told from data by this."""

import enum
import functools
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from firecube.readers.csv.buffers import strings_of

_MISSING_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None")
MISSING = "|".join(_MISSING_WORDS)
_SAMPLE_CELLS = 2**12


class Kind(enum.IntEnum):
    GAP = enum.auto()
    """Empty, or a sign that a value is missing."""
    NUMBER = enum.auto()
    PERCENT = enum.auto()
    TIME = enum.auto()
    WORD = enum.auto()


VALUES = frozenset({Kind.NUMBER, Kind.PERCENT, Kind.TIME})

_NUMBER = (
    "[<>]?=? ?[-+\N{MINUS SIGN}]?[$€£]?[.,]?\\d[\\d.,'\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE} ]*(?:e[-+]?\\d+)?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d{{4}}-\d\d|\d\d?[- ]?{_MONTH}[- ]?\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
_PATTERNS = {
    Kind.GAP: r"|na|#?n/a|n\.[ad]\.|nan|null|none|[-+]?inf|--?|[?.*]+|#[a-z/0]+[!?]",
    Kind.TIME: rf"(?:{_DAY}|\d\d?:\d\d)(?:(?:[t:]|,? +)\d[\d:.,]*)? ?(?:z|utc|[ap]m|[-+]\d\d(?::?\d\d)?)?",
    Kind.NUMBER: f"{_NUMBER}|true|false",
    Kind.PERCENT: f"{_NUMBER}%",
}
_KIND = re.compile("|".join(f"(?P<{kind.name}>{each})" for kind, each in _PATTERNS.items()), re.IGNORECASE | re.ASCII)
NO_WORD = rf"\s*(?i:{'|'.join(_PATTERNS.values())})\s*"
_LONGEST_VALUE = 400


def kind_of(cell: str | None) -> Kind:
    return Kind.WORD if cell and len(cell) > _LONGEST_VALUE else _kind_of(cell or "")


@functools.lru_cache(maxsize=4096)
def _kind_of(cell: str) -> Kind:
    found = _KIND.fullmatch(cell.strip())
    return Kind[found.lastgroup] if found and found.lastgroup else Kind.WORD


def matching(cells: pa.StringArray, pattern: str) -> pa.BooleanArray:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def all_match(cells: pa.StringArray, pattern: str) -> bool:
    """Most columns that do not match show it in their first rows."""
    return all(pc.all(matching(some, pattern), min_count=0).as_py() for some in (cells[:32], cells))


def first_other(cells: pa.StringArray, pattern: str) -> str:
    return str(cells.filter(pc.invert(matching(cells, pattern)))[0])


def trimmed(cells: pa.StringArray, missing: Sequence[str] = _MISSING_WORDS) -> pa.StringArray:
    """Without padding, and with null for the words that stand for it."""
    cells = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(cells, strings_of([word.encode() for word in missing]))
    return pc.if_else(is_missing, pa.nulls(len(cells), cells.type), cells) if is_missing.true_count else cells


def often_repeat(cells: pa.StringArray) -> bool:
    """Whether it saves time to read each spelling only once."""
    sample = cells[:_SAMPLE_CELLS]
    return 5 * len(sample.unique()) < 4 * len(sample)
