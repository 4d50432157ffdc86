"""Telling rows of data from the other rows that people put in a table.

One rule does it: where a column holds values but for words in its first or last few rows, those rows are not data,
unless their other cells show that the word stands for a missing value. A header is such a row too, so the same rule
says whether the first line is one. Only a total escapes it, by having values: see `totals`.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from firecube.ingestor.api import IngestorError
from firecube.readers.csv.cells import FEW_ROWS, Block, Body
from firecube.readers.csv.kinds import NO_WORD, VALUES, Kind, kind_of, matching
from firecube.readers.csv.layout import CsvLayout, names_option
from firecube.readers.csv.numbers import signs_in
from firecube.readers.csv.options import CsvConfig

type Row = dict[str, str]

_SAMPLE_CELLS = 16
_REMARK = re.compile(r"[#*©].*|.*:( .*)?", re.DOTALL)
_CODE = re.compile(r"\d+[A-Za-z]\w?|[A-Z\d-]{,9}\d{3}[A-Z\d]*")
_YEAR = re.compile(r"(18|19|20|21)\d\d")


class BlockRows:
    """The rows of a block, beside what its columns hold. The first is the key, which says what a row is about."""

    def __init__(
        self, block: Block, text: dict[str, pa.StringArray], parsed: Mapping[str, pa.Array], config: CsvConfig
    ) -> None:
        self.block = block
        self.text = text
        self.key = next(iter(text), "")
        self.length = len(text.get(self.key, ()))
        self._ends: dict[str, list[str]] = {}
        self.typed: dict[str, Kind] = {}
        """The columns of mostly values, with their kind."""
        self._wordy: dict[str, list[int]] = {}
        """For those that have words, the first rows that do."""
        self._mixed: set[str] = set()
        """Those in which a word says nothing, since they have others among their values."""
        self._parsed = set(parsed)
        for name, cells in text.items():
            if name in parsed and parsed[name].null_count < self.length:
                self.typed[name] = Kind.TIME if pa.types.is_temporal(parsed[name].type) else Kind.NUMBER
            elif config.declared_types.get(name) != pa.string():
                self._survey(name, cells)

    def _survey(self, name: str, cells: pa.StringArray) -> None:
        filled = cells.drop_null()
        kinds = Counter(kind_of(str(filled[row])) for row in range(0, len(filled), len(filled) // _SAMPLE_CELLS + 1))
        if not (values := sum(kinds[kind] for kind in VALUES)) or 2 * values < kinds[Kind.WORD]:
            return
        self.typed[name] = max(sorted(VALUES), key=kinds.__getitem__)
        if "?" in signs_in(cells) and len(words := pc.indices_nonzero(pc.invert(matching(cells, NO_WORD)))):
            self._wordy[name] = words[: 2 * FEW_ROWS + 1].to_pylist()
            ends = [kind_of(cell) for cell in self.near_ends(name) if kind_of(cell) is not Kind.GAP]
            runs = [is_word for is_word, _ in itertools.groupby(kind is Kind.WORD for kind in ends)]
            if runs.count(False) > 1 or len(words) > ends.count(Kind.WORD) or (values < 2 and not kinds[Kind.TIME]):
                self._mixed.add(name)

    def near_ends(self, name: str) -> list[str]:
        if name not in self._ends:
            ends = self.text[name][:FEW_ROWS], self.text[name][max(self.length - FEW_ROWS, FEW_ROWS) :]
            self._ends[name] = [cell or "" for end in ends for cell in end.to_pylist()]
        return self._ends[name]

    def __getitem__(self, place: int) -> Row:
        return {name: cells[place].as_py() or "" for name, cells in self.text.items()}

    def kind(self, row: Row, name: str) -> Kind:
        """Of a typed column's cell. One that was parsed is no word, however `date_format` spells it."""
        kind = kind_of(row[name])
        is_parsed = kind is Kind.WORD and name in self._parsed and pc.index(self.text[name], row[name]).as_py() >= 0
        return self.typed[name] if is_parsed else kind

    def values(self, row: Row) -> list[str]:
        """The columns in which it has one. 1 is also the unit of a ratio, unless the key counts on from it."""
        counts_on = self.key in self.typed and "2" in self.near_ends(self.key)
        found = (name for name in self.typed if self.kind(row, name) in VALUES)
        return [name for name in found if row[name] not in {"1", "1e-3"} or (name == self.key and counts_on)]

    def labels(self, row: Row) -> list[str]:
        return [name for name in self.text if name not in self.typed and kind_of(row[name]) is Kind.WORD]

    def is_usual(self, row: Row, label: str) -> bool:
        return self.near_ends(label).count(row[label]) > 1

    def misfits(self, row: Row, ignored: Collection[str] | None = None) -> list[str]:
        """The columns in which a row shows that it is no data. There are none for a row of data."""
        key, values = self.key, self.values(row)
        words = [name for name in self.typed if self.kind(row, name) is Kind.WORD]
        words = [name for name in words if name not in (self._mixed if ignored is None else ignored)]
        if not words or (len(words) == 1 and (values or key in words) and _CODE.fullmatch(row[words[0]])):
            return list(self.typed) if len(row) > 1 and self._is_remark(row) else []
        if key in values or any(self.typed[name] is Kind.TIME for name in values):
            return []
        if key in words or any(self.typed[name] is Kind.TIME for name in words):
            return words
        is_like_others = len(values) > len(words) or any(self.is_usual(row, label) for label in self.labels(row))
        return [] if is_like_others else words

    def _is_remark(self, row: Row) -> bool:
        """Dashes for units, or a sentence alone below a key of text, have no word in a typed column."""
        label, *others = row.values()
        if any(others) or label == "-":
            return {label, *others} <= {"", "-"}
        usual = self[(self.length - 1) // 2][self.key]
        return not _REMARK.fullmatch(usual) and bool(
            _REMARK.fullmatch(label) or label.count(" ") > usual.count(" ") + 2
        )

    def strays(self, places: range) -> list[int]:
        """Among those, up to the first row of data that has a value."""
        found = []
        for place in places[:FEW_ROWS] if self.typed else ():
            if self.misfits(row := self[place]):
                found.append(place)
            elif self.values(row):
                break
        return sorted(found)

    def heading(self) -> int | None:
        """Further in, a word may be anything. A row counts there only if it has no value, and reads like a header."""
        for place in self._wordy.get(next(iter(self.typed)), ()) if len(self.typed) > 1 else ():
            words = self.misfits(row := self[place], ignored=())
            if (self.key in words or len({row[name] for name in words}) > 1) and not self.values(row):
                return place
        return None


def check(rows: BlockRows, body: Body, config: CsvConfig) -> None:
    block = rows.block

    def refusal(places: list[int], like: str, ways: str, keep: str = "") -> IngestorError:
        lines = body.line_of(block, places[0]), body.line_of(block, places[-1])
        misfits = [(row, name) for row in map(rows.__getitem__, places) for name in rows.misfits(row, ignored=())]
        row, name = min(misfits, key=lambda each: not each[0][each[1]])
        as_text = json.dumps({name: "text" for _, name in misfits}, ensure_ascii=False, separators=(",", ":"))
        which = f"line {lines[0]} is" if lines[0] == lines[1] else f"lines {lines[0]} to {lines[1]} are"
        return IngestorError(
            f"{which} no data, like {like}: there is {row[name] or row[rows.key]!r:.80} where the column {name!r} has "
            f"values. {ways}. To keep such rows, set {keep or f'column_types={as_text}'}"
        )

    if block.is_first and (places := rows.strays(range(rows.length - 1))):
        line, names = body.line_of(block, places[-1]), [name.lstrip("#") for name in body.layout.names]
        ways = [f"If it is below the header, set skip_rows={line} and {names_option(names[: body.layout.width])}"]
        if not config.column_names and all(kind_of(cell) is Kind.WORD for cell in list(rows[places[-1]].values())[1:]):
            # Units are one row below a full header. Lines such as `Station:,Bern,` come above the real one.
            is_units = len(places) == 1 and all(names)
            ways.insert(is_units, f"If line {line} is the header, set skip_rows={line - 1}")
        raise refusal([0, *places], "units or a second header", ". ".join(ways))
    if block.is_first and config.skip_rows is None and not config.column_names:
        _check_header(rows, body.layout)
    if config.skip_footer == 0:
        return
    if block.is_last and (places := rows.strays(range(rows.length - 1, 0, -1))):
        option = body.footer_option(block, body.line_of(block, places[0]))
        keep = "" if config.skip_footer else "skip_footer=0"
        raise refusal([*places, rows.length - 1], "a total or a footnote", f"Set {option}", keep)
    if (place := rows.heading()) is not None:
        line = body.line_of(block, place)
        lower = f". To read only the table below it, set skip_rows={line - 1}" * (not config.column_names)
        raise refusal([place], "the header of another table", f"Remove it, or keep the tables in separate files{lower}")


def _check_header(rows: BlockRows, layout: CsvLayout) -> None:
    """A row of data that is taken for the header would be lost."""
    ways = f"Set skip_rows={layout.line - 1} if it is the header"
    names = [name for name in map(str.strip, layout.names) if name in rows.text]
    if not rows.length and len(names) == 1 and " " in names[0]:
        raise IngestorError(f"it holds only {names[0][:80]!r}, perhaps a server's error. Download it again. {ways}")
    proofs = [name for name in names if name in rows.typed and kind_of(name) not in {Kind.GAP, rows.typed[name]}]
    alike = [name for name in names if kind_of(name) in VALUES and name not in proofs]
    alike = [name for name in alike if name in rows.typed or not any(rows.near_ends(name))]
    if _count_up(alike, rows, is_proven=bool(proofs)):
        alike = []
    if len(proofs) < 2 and len(names) > 1:
        words = (name for name in names if kind_of(name) is Kind.WORD)
        alike += [name for name in words if _pattern(name) in map(_pattern, rows.near_ends(name))]
    if not proofs:
        alike += [name for name in names if kind_of(name) is Kind.GAP and name in rows.typed]
        alike += ["" for name in rows.typed if name not in names and name != rows.key]
    if alike:
        others = ", with skip_rows for any titles. If the file has one column, set delimiter=|"
        raise IngestorError(
            f"line {layout.line} should be the header, but {alike[0]!r} in it looks like data. {ways}, or "
            f"column_names if there is none{others * layout.titles}"
        )
    if len(proofs) < layout.proofs:
        raise IngestorError(
            f"the lines above line {layout.line} could be a title, or the start of the table. {ways}, or skip_rows=0 "
            "if the first line is. For a file of one column, set delimiter to a sign that it lacks"
        )


def _pattern(word: str) -> str:
    """ST1 is like ST24, and one address like another."""
    return "@" if re.fullmatch(r"\S+@\S+\.\w+|\w+://\S+", word) else re.sub(r"\d+", "0", word)


def _count_up(names: list[str], rows: BlockRows, *, is_proven: bool) -> bool:
    """Whether numbers are the names of columns: years above values that are none, or even steps such as wavelengths."""
    if len(names) < 2 or not all(re.fullmatch(r"[0-9]{1,9}", name) for name in names):
        return False
    below = [cell for name in names for cell in rows.near_ends(name) if cell]
    if below and all(map(_YEAR.fullmatch, names)) and not any(map(_YEAR.fullmatch, below)):
        return True
    steps = {int(later) - int(earlier) for earlier, later in itertools.pairwise(names)}
    return is_proven and len(names) > 2 and len(steps) == 1 and min(steps) > 0
