"""A file of the run or of the dataset, and how the two kinds can be related."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from firecube.engine.records import Item
from firecube.formats.parquet.contents import Contents
from firecube.formats.parquet.records import Marks


@dataclass(eq=False)
class InputFile:
    item: Item
    file_set: str | None = None
    """None if it gave no table."""
    place: int = 0
    marks: Marks = field(default_factory=Marks)
    is_alone: bool = True
    """Its file set has no other."""
    has_rows: bool = False

    @property
    def base_name(self) -> str:
        return self.item.name.rpartition("/")[2]

    @property
    def mark(self) -> str:
        """Equal files have the same, also in different batches."""
        return self.marks.rows if self.is_alone else self.marks.content or self.marks.rows

    def has_source_of(self, other: "InputFile") -> bool:
        return bool(self.marks.source) and self.marks.source == other.marks.source

    @property
    def folder(self) -> str:
        return self.item.name.rpartition("/")[0]


@dataclass
class Folders:
    stored: Sequence[InputFile]

    @functools.cached_property
    def _names_in(self) -> dict[str, set[str]]:
        names: dict[str, set[str]] = defaultdict(set)
        for each in self.stored:
            names[each.folder].add(each.base_name)
        return names

    def are_side_by_side(self, one: InputFile, other: InputFile) -> bool:
        """Two folders that have both given a file of one name are separate series, as of two stations."""
        return one.folder != other.folder and not self._names_in[one.folder].isdisjoint(self._names_in[other.folder])


@dataclass
class Matches:
    """Each is a file of the run with a stored one."""

    same: dict[InputFile, InputFile] = field(default_factory=dict)
    """Touched, fetched again or moved."""
    copies: dict[InputFile, InputFile] = field(default_factory=dict)
    """With the file that holds its rows, which is a stored one or another of the run's."""
    changed: list[tuple[InputFile, InputFile]] = field(default_factory=list)
    unclear: dict[InputFile, InputFile] = field(default_factory=dict)
    """Either moved and changed, or new."""
    joined: dict[InputFile, tuple[InputFile, InputFile]] = field(default_factory=dict)
    """With the stored file that it begins with, and another whose rows it has."""
    split: dict[InputFile, InputFile] = field(default_factory=dict)
    """With a stored file that begins with its rows, and whose other rows may be in any of the run's new files."""


def files_of(contents: Contents, names: Iterable[str]) -> Iterator[InputFile]:
    with_rows = {each.file_set for part in contents.parts for each in part.extent.ranges if each.rows}
    for name in names:
        file_set = contents.file_sets[name]
        for place, (item, marks) in enumerate(zip(file_set.items, file_set.marks, strict=True)):
            yield InputFile(item, name, place, marks, len(file_set.items) == 1, name in with_rows)
