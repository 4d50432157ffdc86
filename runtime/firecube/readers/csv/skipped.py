"""The lines that options leave out. Options hold for every file, but only some may have a total or a row of units."""

from collections.abc import Iterable

from firecube.readers.csv.cells import Body
from firecube.readers.csv.layout import cells_of
from firecube.readers.csv.options import CsvConfig
from firecube.readers.csv.strays import BlockRows
from firecube.readers.csv.totals import Totals

_NEAR_BYTES = 2**16
_APART = "Ingest each kind of file with its own options, using input filters and parquet_append=true"


class Skipped:
    """What they show of a file, and why the run is refused if other files show what this one lacks."""

    def __init__(self, body: Body, config: CsvConfig, first: BlockRows, last: BlockRows, totals: Totals) -> None:
        self.shows: list[str] = []
        self.doubts: dict[str, str] = {}
        self.notes: dict[str, str] = {}
        self._body = body
        self._totals = totals
        if config.skip_footer:
            below = body.text.read(body.end, _NEAR_BYTES).decode(errors="replace").splitlines()
            self._judge("a footer", "skip_footer", last, (cells_of(line, body.layout.delimiter) for line in below))
        if config.skip_rows and config.column_names:
            self._judge("more lines above its rows", "skip_rows", first, reversed(body.lines_above))
            self._compare_names(config.column_names)

    def _judge(self, convention: str, option: str, rows: BlockRows, outside: Iterable[list[str]]) -> None:
        """The nearest line that is left out, by the rule that would hold for it if it were not."""
        if not (rows.typed and (cells := next(filter(None, outside), []))):
            return
        row = dict(zip(self._body.layout.columns, map(str.strip, cells), strict=False))
        is_whole = len(cells) == self._body.layout.width
        if is_whole and not (rows.misfits(row, ignored=()) or self._totals.may_be_total(rows, row)):
            self.doubts[convention] = f"{option} would lose the row of {row[rows.key]!r:.80} here. {_APART}"
            self.notes[option] = f"{option} leaves out the row of {row[rows.key]!r:.80}, which looks like data"
        else:
            self.shows.append(convention)

    def _compare_names(self, names: list[str]) -> None:
        convention = "its columns in the order of column_names"
        for own in self._body.lines_above:
            if own == names:
                self.shows.append(convention)
            elif sorted(own) == sorted(names):
                self.doubts[convention] = f"this file's other order would put values under the wrong names. {_APART}"
