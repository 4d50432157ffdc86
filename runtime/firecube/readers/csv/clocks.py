"""Times of day that stand in a column of their own."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firecube.ingestor.api import IngestorError
from firecube.readers.csv.buffers import array_of

_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,6}))?)?(?: ?([ap])m)?", re.IGNORECASE | re.ASCII)
_DOTTED = re.compile(r"^(\d\d?)\.(\d\d)\.")
"""18.30.00 is a time, but 18.30 could count hours."""
_ENDING = r"(?i)^(\d+)\.0$| ?UTC$|Z$"
"""pandas writes 1312.0 in a column that has gaps."""
_DIGITS = {"%H": 2, "%H%M": 4, "%H%M%S": 6}
_HOURS = 24


def durations(name: str, cells: pa.StringArray, time_format: str | None) -> tuple[pa.Array, bool | None]:
    """Since midnight. If only their length says how digits are read, also whether they have seconds."""
    distinct = cells.dictionary_encode()
    texts: list[str] = pc.replace_substring_regex(distinct.dictionary, _ENDING, r"\1").to_pylist()
    compact = [] if time_format else [text for text in texts if text.isdecimal()]
    digits = _DIGITS[time_format] if time_format else _digits_of(name, compact)
    values = np.array([_microseconds(name, text, digits) for text in texts], np.int64)
    has_seconds = digits == _DIGITS["%H%M%S"] if compact else None
    return array_of(pa.duration("us"), len(texts), values).take(distinct.indices), has_seconds


def _digits_of(name: str, texts: list[str]) -> int:
    """Programs drop leading zeros, so that 34 may be 00:34, and 1312 may be 00:13:12 beside longer ones."""
    longest = max(texts, key=len, default="0000")
    if len(longest) > _DIGITS["%H%M"]:
        is_clear = all(len(text) > _DIGITS["%H%M"] for text in texts)
    else:
        is_clear = len(longest) > _DIGITS["%H"] or max(map(int, texts)) > _HOURS
    if not is_clear:
        raise IngestorError(
            f"{min(texts, key=len)!r} in the column {name!r} could count hours, minutes or seconds. "
            "Set time_format to %H, %H%M or %H%M%S"
        )
    return _DIGITS["%H%M%S" if len(longest) > _DIGITS["%H%M"] else "%H%M"]


def _microseconds(name: str, text: str, digits: int) -> int:
    is_compact = text.isdecimal() and len(text) <= digits
    spelt = "{}{}:{}{}:{}{}".format(*text.zfill(digits).ljust(6, "0")) if is_compact else _DOTTED.sub(r"\1:\2:", text)
    if found := _CLOCK.fullmatch(spelt):
        hours, minutes, seconds = (int(each or 0) for each in found.groups()[:3])
        fits = minutes < 60 and seconds < 60 and (not found[5] or 1 <= hours <= 12)
        if found[5]:
            hours = hours % 12 + 12 * (found[5].lower() == "p")
        total = ((hours * 60 + minutes) * 60 + seconds) * 10**6 + int((found[4] or "").ljust(6, "0"))
        if fits and total <= _HOURS * 3600 * 10**6:
            return total
    raise IngestorError(
        f"{text[:80]!r} in the column {name!r} is no time of day, as join_date_time asks. It reads 13:12, 1:12:05 PM "
        "and 13.12.05, and digits such as 1312 as time_format says"
    )
