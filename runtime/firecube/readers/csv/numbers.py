"""Columns of numbers. One that a number type would change stays text."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firecube.readers.csv.buffers import bytes_of
from firecube.readers.csv.kinds import all_match, first_other, matching
from firecube.readers.csv.precision import floats_keep
from firecube.readers.csv.ways import ColumnSpellings, UnclearError

_SPECIAL = r"[-+]?(?:NaN|nan|NAN|inf|Inf|INF|Infinity)"
_SPACERS = "'\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_MINUS = "\N{MINUS SIGN}"
_OTHER = {".": ",", ",": "."}


def _pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_SPACERS}]\d{{3}})+(?:[{mark}]\d+)?"
    spaced = rf"[1-9]\d{{0,2}}(?: \d{{3}})+[{mark}]\d+"
    return rf"[-+{_MINUS}]?(?:(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][-+]?\d+)?|{grouped}|{spaced})|{_SPECIAL}"


PATTERNS = {mark: _pattern(mark) for mark in _OTHER}
_WITH_COMMA = re.compile(PATTERNS[","])


def signs_in(cells: pa.StringArray) -> str:
    """Which characters other than digits occur, as far as they bear on numbers; `?` stands for the rest."""
    data = bytes_of(cells)[0]
    if not len(data) or (data.min() >= ord("-") and data.max() <= ord("9")):  # A slash then fails the cast.
        return "." * any((some == ord(".")).any() for some in (data[:64], data))
    text, is_no_e = data.tobytes(), data | 0x20 != ord("e")
    is_beyond = data - ord("+") > ord("9") - ord("+")  # In ASCII, + , - . / come just before the digits.
    found = {
        ".": b"." in text,
        ",": b"," in text,
        # That of an exponent needs no removing.
        "+": b"+" in text and (text.startswith(b"+") or ((data[1:] == ord("+")) & is_no_e[:-1]).any()),
        "e": not is_no_e.all(),
        "?": b"/" in text or (is_beyond & is_no_e).any(),
    }
    return "".join(sign for sign, occurs in found.items() if occurs)


class Numbers:
    """Reads the columns of one block, which together may show what the decimal mark is."""

    def __init__(
        self,
        columns: Iterable[pa.StringArray],
        signs: dict[str, str],
        delimiter: str,
        mark: str | None,
        ways: ColumnSpellings,
    ) -> None:
        """`signs` are those of the columns in which they have been looked for."""
        self._columns = columns
        self._signs = signs
        self._delimiter = delimiter
        self._mark = mark
        self._ways = ways
        self._shown: dict[str, bool] = {}
        self.assumed: list[str] = []
        """Columns whose points were taken for decimal marks only because that is usual."""

    def infer(self, name: str, cells: pa.StringArray) -> pa.Array | None:
        try:
            found = self._standard(name, cells)
        except UnclearError:
            if pc.any(matching(cells, r"[-+]?0\d.*")).as_py():
                return None
            raise
        if found is None or has_leading_zero(found[0]):
            return None
        text, signs = found
        if _may_be_codes(text, signs):
            return None
        try:
            values = text.cast(pa.float64() if signs else pa.int64())
        except pa.ArrowInvalid:
            return None
        return values if not signs or floats_keep(text, values, "e" in signs) else None

    def convert(self, name: str, cells: pa.StringArray, kind: pa.DataType) -> pa.Array:
        """Raises ValueError with the value that does not fit."""
        if (found := self._standard(name, cells)) is None:
            raise ValueError(repr(first_other(cells, PATTERNS[self._mark or "."])))
        text = found[0]
        if pa.types.is_integer(kind):
            text = pc.replace_substring_regex(text, r"\.0*$", "")
        values = text.cast(kind)
        if pa.types.is_floating(kind):
            for overflow in text.filter(pc.and_not(pc.is_inf(values), matching(text, _SPECIAL)))[:1]:
                raise ValueError(repr(str(overflow)))
        return values

    def _standard(self, name: str, cells: pa.StringArray) -> tuple[pa.StringArray, str] | None:
        """The cells as Arrow spells numbers, and their signs. None if they are certainly not numbers."""
        signs = self._signs[name] if name in self._signs else signs_in(cells)
        if not signs:
            return cells, signs
        if (mark := self._mark or self._ways.given.get(name) or self._mark_of(name, cells, signs)) is None:
            return None
        is_plain = not set(signs) & {_OTHER[mark], "+", "?"}
        if not is_plain and not all_match(cells, PATTERNS[mark]):
            return None
        if set(signs) & set(".,"):
            self._ways.taken[name] = mark
        if is_plain:
            return (_with_points(cells), signs.replace(",", ".")) if "," in signs else (cells, signs)
        cells = pc.replace_substring_regex(cells, rf"^\+|[{_OTHER[mark]}{_SPACERS} ]", "")
        cells = pc.replace_substring(pc.replace_substring(cells, ",", "."), _MINUS, "-")
        return cells, signs_in(cells)

    def _mark_of(self, name: str, cells: pa.StringArray, signs: str) -> str | None:
        first = (cell for cell in cells[:4].to_pylist() if cell)  # They mostly settle it, at no cost.
        if not (set(signs) & set(".,") and all(map(_WITH_COMMA.fullmatch, first)) and all_match(cells, PATTERNS[","])):
            return "."
        if not all_match(cells, PATTERNS["."]):
            if "," not in signs:  # 1.234.567 could be an address or a version.
                return "," if self._shows(",") else None
            if self._delimiter != "," or "." in signs:
                return ","
            if self._shows("."):
                return None
            raise UnclearError(
                f"{first_other(cells, '[^,]*')!r} in the column {name!r} could be a number or two values, since commas "
                "also divide the cells. Set decimal_mark=, for numbers, or decimal_mark=. to keep it as text"
            )
        if "," not in signs and self._delimiter != ";" and not self._shows(","):
            if not self._shows("."):
                self.assumed.append(name)
            return "."
        if self._shows(".") != self._shows(","):
            if self._shows("."):
                return "."
            if self._delimiter != ",":
                return ","
        value = first_other(cells, "[^.,]*")
        raise UnclearError(
            f"{value!r} in the column {name!r} could have a decimal mark or a thousands separator. "
            "Set decimal_mark to . or , or make the column text with column_types"
        )

    def _shows(self, mark: str) -> bool:
        if mark not in self._shown:
            self._shown[mark] = self._has_decimals_with(mark)
        return self._shown[mark]

    def _has_decimals_with(self, mark: str) -> bool:
        return any(
            mark in signs_in(cells)
            and all_match(cells, PATTERNS[mark])
            and not all_match(cells, PATTERNS[_OTHER[mark]])
            and pc.any(matching(cells, rf"[^{mark}]*[{mark}][^{mark}]*")).as_py()
            for cells in self._columns
        )


def _with_points(cells: pa.StringArray) -> pa.StringArray:
    """For commas. No cell changes its length, so all can be done in one step."""
    *places, data = cells.buffers()
    points = pa.py_buffer(data.to_pybytes().replace(b",", b"."))
    return pa.Array.from_buffers(cells.type, len(cells), [*places, points], offset=cells.offset)


def _may_be_codes(cells: pa.StringArray, signs: str) -> bool:
    """12E3 names a well or a gene. Programs that write exponents give some value a point, or the exponent a sign."""
    if "." in signs or "e" not in signs:
        return False
    return not pc.any(pc.match_substring_regex(cells, "[eE][-+]")).as_py()


def has_leading_zero(cells: pa.StringArray) -> bool:
    """0034 is a name. With numpy this costs a tenth of a regular expression."""
    data, starts = bytes_of(cells)
    if not len(data):
        return False
    first = starts[:-1].astype(np.intp)
    lead = data.take(first, mode="clip")
    if (is_negative := lead == ord("-")).any():
        first += is_negative
        lead = data.take(first, mode="clip")
    rows = np.flatnonzero(lead == ord("0"))
    second = first[rows] + 1
    return bool((data[second[second < starts[rows + 1]]] - ord("0") < 10).any())
