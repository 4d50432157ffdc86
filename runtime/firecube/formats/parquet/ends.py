"""Finding the stored files that share a first or last row with another, without reading a part."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from firecube.formats.parquet.contents import Contents
from firecube.formats.parquet.input_files import InputFile


class EndIndex:
    def __init__(self, contents: Contents, stored: Iterable[InputFile], counts: Callable[[InputFile], bool]) -> None:
        """`counts` is asked only about the files that are found."""
        self._file_sets = contents.file_sets
        self._counts = counts
        self._by_row: dict[str, list[InputFile]] = defaultdict(list)
        self._counted: dict[str, list[InputFile]] = {}
        for each in stored:
            for mark in set(self._file_sets[each.file_set or ""].end_rows):
                self._by_row[mark].append(each)

    def alike(self, file: InputFile, *, only_last: bool = False) -> list[InputFile]:
        if not file.file_set:
            return []
        marks = self._file_sets[file.file_set].end_rows[-1 if only_last else 0 :]
        return list(dict.fromkeys(each for mark in marks for each in self._with(mark)))

    def _with(self, mark: str) -> list[InputFile]:
        if mark not in self._counted:
            self._counted[mark] = list(filter(self._counts, self._by_row.get(mark, ())))
        return self._counted[mark]
