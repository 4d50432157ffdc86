"""Finding the stored files that share a first or last row with another, without reading a part."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from firecube.formats.parquet.contents import Contents
from firecube.formats.parquet.input_files import InputFile
from firecube.formats.parquet.marks import cells_by_name

type _Names = tuple[str, ...]
type _Index = dict[object, list[InputFile]]


class EndIndex:
    """Rows are alike if they are typed alike, or if one has all the other's columns, with the same values."""

    def __init__(self, contents: Contents, stored: Iterable[InputFile], counts: Callable[[InputFile], bool]) -> None:
        """`counts` is asked only about the files that are found."""
        self._file_sets = contents.file_sets
        self._counts = counts
        self._by_row: _Index = defaultdict(list)
        self._by_header: dict[str, list[tuple[InputFile, str]]] = defaultdict(list)
        self._by_cells: dict[tuple[str, _Names], _Index] = {}
        self._shared: dict[str, list[tuple[str, _Names]]] = {}
        self._counted: dict[object, list[InputFile]] = {}
        for each in stored:
            file_set = self._file_sets[each.file_set or ""]
            for mark in file_set.end_rows:
                self._by_row[mark].append(each)
            for row in file_set.end_cells:
                self._by_header[_header(row)].append((each, row))

    def alike(self, file: InputFile, *, only_last: bool = False) -> list[InputFile]:
        if not file.file_set:
            return []
        file_set, first = self._file_sets[file.file_set], -1 if only_last else 0
        typed = (self._counting(mark, self._by_row.get(mark)) for mark in file_set.end_rows[first:])
        valued = (files for row in file_set.end_cells[first:] for files in self._with_cells(row))
        return list(dict.fromkeys(itertools.chain(*typed, *valued)))

    def _with_cells(self, row: str) -> Iterator[list[InputFile]]:
        cells = cells_by_name(row)
        for header, names in self._nested(_header(row)):
            values = tuple(cells[name] for name in names)
            yield self._counting((header, names, values), self._index(header, names).get(values))

    def _nested(self, own: str) -> list[tuple[str, _Names]]:
        """The stored headers that have all of this one's columns or no others, each with the shared ones."""
        if own not in self._shared:
            ours = cells_by_name(own).keys()
            others = ((header, cells_by_name(header).keys()) for header in self._by_header)
            self._shared[own] = [
                (header, tuple(sorted(ours & theirs))) for header, theirs in others if ours <= theirs or theirs <= ours
            ]
        return self._shared[own]

    def _index(self, header: str, names: _Names) -> _Index:
        if (header, names) not in self._by_cells:
            index = self._by_cells[header, names] = defaultdict(list)
            for each, row in self._by_header[header]:
                index[tuple(map(cells_by_name(row).get, names))].append(each)
        return self._by_cells[header, names]

    def _counting(self, key: object, files: list[InputFile] | None) -> list[InputFile]:
        if files and key not in self._counted:
            self._counted[key] = list(filter(self._counts, files))
        return self._counted.get(key, [])


def _header(row: str) -> str:
    return row.partition(":")[0]
