"""Totals and subtotals. They have values where rows of data do, so it takes adding up to find them."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firecube.ingestor.api import IngestorError
from firecube.readers.csv.buffers import floats_of
from firecube.readers.csv.cells import Body
from firecube.readers.csv.kinds import VALUES, Kind
from firecube.readers.csv.layout import names_option
from firecube.readers.csv.strays import BlockRows, Row

_SUBTOTAL_ROWS, _LAST_ROWS = 2000, 3
_ROUNDING = 0.01
_CHANCE_AT_ENDS, _CHANCE_INSIDE = 3, 5
"""The weight that a sum must exceed. 1, 2 and 3 are no table with a total, and many rows give chance many tries."""
_SUMMARY = re.compile(r"\W*((grand |sub-?)?totals?|sum|mean|average)\W*", re.IGNORECASE)
_HINT = re.compile(r"tota+l|\bsum\b|s[ou]mm[ae]\b|gesamt|^all\b|overall|итого|всего|[合小][计計]", re.I | re.M)


@dataclass(frozen=True)
class Sum:
    total: float = 0
    count: int = 0

    def plus(self, total: float, count: int) -> "Sum":
        return Sum(self.total + total, self.count + count)

    def rounds_to(self, number: float) -> bool:
        """Whether they differ by no more than is usual if it and the addends were rounded to its last digit."""
        exponent = Decimal(f"{number:.12g}").normalize().as_tuple().exponent
        last_digit = 10.0**exponent if isinstance(exponent, int) else 0  # Infinity has none.
        return math.isclose(self.total, number, abs_tol=last_digit * math.sqrt(self.count + 1) / 2)


def _number_columns(table: pa.Table) -> list[str]:
    return [field.name for field in table.schema if pa.types.is_integer(field.type) or pa.types.is_floating(field.type)]


def _addends(column: pa.ChunkedArray) -> np.ndarray:
    """With 0 where there is no number."""
    values = column.combine_chunks().cast(pa.float64(), safe=False)
    found = floats_of(values)
    is_valid = np.frombuffer(values.is_valid().cast(pa.uint8()).buffers()[1], bool, len(values))
    return np.where(is_valid & np.isfinite(found), found, 0)


class Totals:
    def __init__(self, body: Body, marks: Mapping[str, str]) -> None:
        """`marks` has the decimal mark of each column that has shown one."""
        self._body = body
        self._marks = marks
        self._sums: dict[str, Sum] = {}

    def add(self, table: pa.Table) -> None:
        for name in _number_columns(table):
            total, count = pc.sum(table[name]).as_py() or 0, len(table) - table[name].null_count
            self._sums[name] = self._sums.get(name, Sum()).plus(total, count)

    def check_inside(self, rows: BlockRows, table: pa.Table) -> None:
        """Of the first block. One small sum may be chance, but hardly three in a row, or two that fill the table."""
        head = table[:_SUBTOTAL_ROWS]
        if any(pa.types.is_temporal(column.type) and not column.null_count for column in head.columns):
            labels = (head[name].unique().drop_null().to_pylist() for name in rows.text if name not in rows.typed)
            if not _HINT.search("\n".join(itertools.chain.from_iterable(labels))):
                return  # Among rows that all have their time, only its label can mark one.
        found = list(itertools.islice(self._subtotals(rows, head, 0), 3))
        if len(found) == 2 and found[1][0] < rows.length - _LAST_ROWS:
            del found[1]
        if sum(weight for _, weight in found) > _CHANCE_INSIDE and found[0][0] < rows.length - _LAST_ROWS:
            raise IngestorError(
                f"line {self._body.line_of(rows.block, found[0][0])} is no data: like a subtotal, it adds up the rows "
                "above it. Remove such rows. To keep them, set skip_footer=0"
            )

    def check_ends(self, first: BlockRows, last: BlockRows) -> None:
        """Once every block is added."""
        body = self._body
        for place in range(max(last.length - _LAST_ROWS, 1), last.length):
            ending = [last[each] for each in range(place, last.length)]
            if _is_summary(last, ending[0]) or self._is_total(last, ending):
                line = body.line_of(last.block, place)
                raise IngestorError(
                    f"line {line} is no data: it sums up the rows above it, or lacks the time that they have. "
                    f"If the table ends above it, set {body.footer_option(last.block, line)}. "
                    "Otherwise remove it. To keep it, set skip_footer=0"
                )
        if first.length and (_lacks_time(first, top := first[0]) or self._is_total(first, [top])):
            line = body.line_of(first.block, 0)
            raise IngestorError(
                f"line {line} is no data: it adds up the rows below it, or lacks the time that they have. "
                f"Set skip_rows={line} and {names_option(body.layout.names)}. To keep it, set skip_footer=0"
            )

    def may_be_total(self, rows: BlockRows, outside: Row) -> bool:
        """Of a row that the user has left out as one, so that any sign of it will do."""
        return _is_summary(rows, outside) or self._weight(rows, outside, self._sums, fewest=1) > 0

    def _is_total(self, rows: BlockRows, some: list[Row]) -> bool:
        """Whether the first of these rows sums up all that are not among them."""
        is_new = any(not rows.is_usual(some[0], label) for label in rows.labels(some[0]))
        if not (is_new or _has_odd_key(rows, some[0]) or _has_hint(rows, some[0])):
            return False
        others = dict(self._sums)
        for name, row in itertools.product(others, some):
            if (number := self._number(row, name)) is not None:
                others[name] = others[name].plus(-number, -1)
        weight = self._weight(rows, some[0], others)
        return weight == math.inf or (is_new and weight > _CHANCE_AT_ENDS)

    def _subtotals(self, rows: BlockRows, table: pa.Table, start: int) -> Iterator[tuple[int, float]]:
        """The places and weights of rows that each add up those since the one before."""
        if not (names := _number_columns(table)) or len(table) <= start:
            return
        values = np.array([_addends(table[name][start:]) for name in names])
        with np.errstate(all="ignore"):
            above, counts = values.cumsum(1) - values, (values != 0).cumsum(1) - 1
            fits = (abs(above - values) < _ROUNDING * abs(values)) & (counts > 1)
        for place in np.flatnonzero(fits.any(0)).tolist():
            sums = {name: Sum(*each) for name, *each in zip(names, above[:, place], counts[:, place], strict=True)}
            # A sum of both signs, or a rounded one, comes close to some row in most long tables.
            is_exact = abs(above[:, place] - values[:, place]) <= 1e-9 * abs(values[:, place])
            is_sound = (values[fits[:, place] & is_exact, :place] >= 0).all(1).any()
            row = rows[start + place]
            hints = (_has_hint(rows, rows[start + each]) for each in range(place, -1, -1))
            if (is_sound or (next(hints) and not any(hints))) and (weight := self._weight(rows, row, sums)):
                yield start + place, weight
                yield from self._subtotals(rows, table, start + place + 1)
                return

    def _weight(self, rows: BlockRows, row: Row, others: Mapping[str, Sum], fewest: int = 2) -> float:
        """How surely a row sums up others: the count of its addends and digits, or infinite if it also looks so."""
        is_marked, weights, means = _has_hint(rows, row) or _has_odd_key(rows, row), [], 0
        for name, other in others.items():
            if other.count >= fewest and (number := self._number(row, name)):
                if math.isclose(other.total, number, rel_tol=_ROUNDING) and (is_marked or other.rounds_to(number)):
                    digits = f"{abs(number):.12g}".replace(".", "").strip("0")
                    weights.append(other.count + (len(digits) if math.isclose(other.total, number) else 1))
                else:
                    last_digit = 10.0 ** -len(f"{number:.9f}".rstrip("0").partition(".")[2])
                    means += abs(other.total / other.count - number) <= last_digit * 0.51
        is_all_sums = 0 < len(weights) + means >= sum(rows.kind(row, name) in VALUES for name in rows.typed)
        if (weights and is_marked) or (is_all_sums and _has_odd_key(rows, row)):
            return math.inf
        # Under a label in any language, the row must hold nothing but sums and means.
        return max(weights, default=0) if is_all_sums and rows.labels(row) else 0

    def _number(self, row: Row, name: str) -> float | None:
        mark = self._marks.get(name, ".")
        try:
            return float(
                re.sub(rf"[^-\w{mark}]", "", row.get(name, "").replace("\N{MINUS SIGN}", "-")).replace(mark, ".")
            )
        except ValueError:
            return None


def _has_odd_key(rows: BlockRows, row: Row) -> bool:
    if not row[rows.key]:
        return bool(2 * rows.text[rows.key].null_count < rows.length)
    return rows.key in rows.typed and rows.kind(row, rows.key) is Kind.WORD


def _has_hint(rows: BlockRows, row: Row) -> bool:
    """`Total ozone` on every other row is none."""
    labels = (name for name in (rows.key, *rows.labels(row)) if _HINT.search(row[name]))
    return any(rows.near_ends(name).count(row[name]) <= max(len(rows.near_ends(name)) / 3, 1) for name in labels)


def _lacks_time(rows: BlockRows, row: Row) -> bool:
    return not row[rows.key] and rows.typed.get(rows.key) is Kind.TIME and rows.near_ends(rows.key).count("") <= 1


def _is_summary(rows: BlockRows, row: Row) -> bool:
    """Whether it shows so without any adding: it alone lacks its time, or is called Total or Mean."""
    if not row[rows.key]:
        return _lacks_time(rows, row)
    return bool(_SUMMARY.fullmatch(row[rows.key]) and rows.values(row)) and not rows.is_usual(row, rows.key)
