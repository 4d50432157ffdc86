"""Finding the stored files that share a first or last row with another, without reading a part."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from firecube.formats.parquet.contents import Contents
from firecube.formats.parquet.input_files import InputFile
from firecube.formats.parquet.marks import cells_by_name

type _Names = tuple[str, ...]
type _Index = dict[object, list[InputFile]]

_MOST_FILES, _LATEST = 12, 2
_ORDERS: tuple[Callable[[InputFile], str], ...] = (
    lambda file: file.item.name[::-1],
    lambda file: file.base_name,
    lambda file: file.item.name,
)
"""A move or a new name mostly keeps the end of a path, the start of a name, or the start of a path."""


class _Sharers:
    """The stored files that have one row. If many have, it says little, and each one tried costs requests."""

    def __init__(self, files: list[InputFile]) -> None:
        self._files = files
        self._sorted = [(sorted(files, key=order), order) for order in _ORDERS if len(files) > _MOST_FILES]

    def near(self, file: InputFile) -> list[InputFile]:
        if not self._sorted:
            return self._files
        places = ((files, bisect.bisect(files, order(file), key=order)) for files, order in self._sorted)
        neighbours = (each for files, place in places for each in files[max(place - 1, 0) : place + 1])
        return [*neighbours, *self._files[-_LATEST:]]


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
        self._counted: dict[object, _Sharers] = {}
        for each in stored:
            file_set = self._file_sets[each.file_set or ""]
            for mark in file_set.end_rows:
                self._by_row[mark].append(each)
            for row in file_set.end_cells:
                self._by_header[_header(row)].append((each, row))

    def alike(self, file: InputFile, *, only_last: bool = False) -> list[InputFile]:
        """Those of its own name first."""
        if not file.file_set:
            return []
        file_set, first = self._file_sets[file.file_set], -1 if only_last else 0
        typed = (self._counting(file, mark, self._by_row.get(mark)) for mark in file_set.end_rows[first:])
        valued = (files for row in file_set.end_cells[first:] for files in self._with_cells(file, row))
        found = dict.fromkeys(itertools.chain(*typed, *valued))
        return sorted(found, key=lambda each: each.base_name != file.base_name)

    def _with_cells(self, file: InputFile, row: str) -> Iterator[list[InputFile]]:
        cells = cells_by_name(row)
        for header, names in self._nested(_header(row)):
            values = tuple(cells[name] for name in names)
            yield self._counting(file, (header, names, values), self._index(header, names).get(values))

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

    def _counting(self, file: InputFile, key: object, files: list[InputFile] | None) -> list[InputFile]:
        if files and key not in self._counted:
            self._counted[key] = _Sharers(list(filter(self._counts, files)))
        return self._counted[key].near(file) if files else []


def _header(row: str) -> str:
    return row.partition(":")[0]
