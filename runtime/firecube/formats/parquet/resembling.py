"""Files that were both moved and changed. They are known by their rows, or by the files that moved with them."""

import bisect
import functools
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from firecube.engine.records import name_of
from firecube.formats.parquet.comparing import RowComparison
from firecube.formats.parquet.contents import Contents
from firecube.formats.parquet.ends import EndIndex
from firecube.formats.parquet.input_files import Folders, InputFile, Matches
from firecube.formats.parquet.records import NewPath
from firecube.formats.parquet.whereabouts import Where, Whereabouts

_NAME = operator.attrgetter("item.name")


class Resemblance:
    def __init__(
        self,
        contents: Contents,
        rows: RowComparison,
        whereabouts: Whereabouts,
        stored: Sequence[InputFile],
        matches: Matches,
    ) -> None:
        self._contents = contents
        self._file_sets = contents.file_sets
        self._rows = rows
        self._whereabouts = whereabouts
        self._stored = stored
        self._matches = matches
        self._claimed = {*matches.same.values(), *matches.unclear.values(), *(old for _, old in matches.changed)}
        self._found: dict[InputFile, InputFile] = {}
        self._folders = Folders(stored)

    @functools.cached_property
    def _ends(self) -> EndIndex:
        def may_have_left(stored: InputFile) -> bool:
            """Takes no request, since the listing has the versions of the files in the source."""
            return self._is_absent(stored) or (stored not in self._claimed and self._where(stored) is not Where.HERE)

        return EndIndex(self._contents, self._stored, may_have_left)

    def match(self, files: list[InputFile]) -> None:
        """Of the files that the dataset knows neither by address nor by content."""
        likely = self._match_grown(files)
        self._note_moved_folders()
        self._match_by_folder(self._left(files), likely)
        self._match_corrected(self._left(files))
        self._note_joined()
        self._matches.changed += self._found.items()

    def _left(self, files: list[InputFile]) -> list[InputFile]:
        return [file for file in files if file not in self._found and file not in self._matches.unclear]

    def _claim(self, kind: dict[InputFile, InputFile], file: InputFile, stored: InputFile) -> None:
        kind[file] = stored
        self._claimed.add(stored)

    def _where(self, stored: InputFile) -> Where:
        return self._whereabouts.of(stored.item)

    def _is_absent(self, stored: InputFile) -> bool:
        return stored not in self._claimed and self._whereabouts.is_absent(stored.item)

    def _may_be_namesake(self, file: InputFile, stored: InputFile) -> bool:
        return file.base_name == stored.base_name and not self._folders.are_side_by_side(file, stored)

    def _alike(self, file: InputFile, *, only_last: bool = False) -> Iterator[InputFile]:
        """A file that is still at its address is another file, unless its folder was copied."""
        free = (each for each in self._ends.alike(file, only_last=only_last) if each not in self._claimed)
        return (each for each in free if self._where(each) is not Where.OUTSIDE or self._may_be_namesake(file, each))

    def _match_grown(self, files: list[InputFile]) -> dict[InputFile, InputFile]:
        """Returns the pairs whose stored file may still exist."""
        unmarked: dict[tuple[str, str], list[InputFile]] = defaultdict(list)
        for each in (each for each in self._stored if not each.marks.rows):
            # A local file's version begins with its size.
            unmarked[each.base_name, (each.item.version or "").partition(":")[0]].append(each)
        likely = {}
        for file in files:
            alike = sorted(self._alike(file), key=lambda each: self._where(each) is not Where.GONE)
            begun = next((e for e in alike if self._rows.begins_with(file.file_set or "", e.file_set or "")), None)
            namesakes = filter(self._is_absent, unmarked.get((file.base_name, str(file.item.size)), ()))
            if begun and self._where(begun) is not Where.GONE:
                likely[file] = begun
            elif stored := begun or next((each for each in namesakes if self._may_come_from(file, each)), None):
                self._claim(self._found, file, stored)
        return likely

    def _match_by_folder(self, files: list[InputFile], likely: dict[InputFile, InputFile]) -> None:
        """A file that still exists gives up its rows only if both its folder and its rows speak for that."""
        by_new_path = {each.marks.new_path.name: each for each in self._stored if each.marks.new_path}
        for file in files:
            if (stored := by_new_path.get(file.item.name)) and stored.marks.new_path and self._is_absent(stored):
                exists = stored.has_rows and self._where(stored) in (Where.OUTSIDE, Where.UNREAD)
                is_clear = stored.marks.new_path.is_clear and (likely.get(file) is stored or not exists)
                self._claim(self._found if is_clear else self._matches.unclear, file, stored)
            elif file in likely:
                self._matches.unclear[file] = likely[file]

    def _match_corrected(self, files: list[InputFile]) -> None:
        by_period: dict[tuple[str, str], list[InputFile]] = defaultdict(list)
        for each in self._stored:
            if period := self._file_sets[each.file_set or ""].period:
                by_period[each.base_name, period].append(each)
        for file in (each for each in files if each.file_set):
            own = file.file_set or ""
            namesakes = filter(self._is_absent, by_period.get((file.base_name, self._file_sets[own].period), ()))
            moved = (each for each in namesakes if self._may_be_namesake(file, each))
            # One that is growing at its address is no reason to refuse another station's rows.
            alike = [e for e in self._alike(file) if self._where(e) is not Where.UNREAD or self._is_absent(e)]
            sharing = (each for each in alike if self._overlap(own, each.file_set or ""))
            wholes = (each for each in alike if len(files) > 1 and self._rows.begins_with(each.file_set or "", own))
            if whole := next(wholes, None):
                self._claim(self._matches.split, file, whole)
            elif stored := next(itertools.chain(moved, sharing), None):
                self._claim(self._matches.unclear, file, stored)

    def _overlap(self, one: str, other: str) -> bool:
        """Either may be a piece of the other."""
        return self._rows.shares_rows(one, other) or self._rows.shares_rows(other, one)

    def _note_joined(self) -> None:
        """Such a file goes on with the rows of the next file that is gone, or ends like another."""
        absent = sorted((e for e in self._stored if self._found and e.has_rows and self._is_absent(e)), key=_NAME)
        for file, stored in (pair for pair in self._found.items() if pair[0].has_rows):
            own, place = file.file_set or "", bisect.bisect(absent, stored.item.name, key=_NAME)
            following, alike = absent[place : place + 1], self._alike(file, only_last=True)
            others = itertools.chain(
                (e for e in following if self._rows.begins_with(own, e.file_set or "", stored.file_set)),
                (e for e in alike if self._is_absent(e) and self._rows.shares_rows(own, e.file_set or "")),
            )
            if other := next(others, None):
                self._matches.joined[file] = stored, other

    def _may_come_from(self, file: InputFile, stored: InputFile) -> bool:
        """Name and size alone do not show it: each month's data.csv may be as long as the last."""
        if not (file.file_set and file.has_rows and file.is_alone):
            return True
        return self._rows.shares_rows(stored.file_set or "", file.file_set)

    def _note_moved_folders(self) -> None:
        """Gives a new path to each stored file that has not been recognised in a folder that others moved to.

        It is recorded, since the file may be young or skipped now, and a later run no longer sees the others move.
        """
        matches = self._matches
        pairs = [*matches.same.items(), *self._found.items(), *(p for p in matches.changed if p[0].has_source_of(p[1]))]
        moves = Counter(
            _move(old.item.name, new.item.name) for new, old in pairs if old.has_rows and old.base_name == new.base_name
        )
        if not (folders := [(old, new, count) for (old, new), count in moves.most_common() if old != new]):
            return
        known = (*self._stored, *matches.copies, *(new for new, _ in pairs))
        strangers = set(map(name_of, self._whereabouts.in_source())).difference(each.item.name for each in known)
        missing = {each.item.name: each for each in self._stored if self._is_absent(each)}
        missing |= {each.marks.new_path.name: each for each in missing.values() if each.marks.new_path}
        for old, new, recognised in folders:
            paths = {name: old + name.removeprefix(new) for name in strangers if name.startswith(new)}
            twins = {name: missing.pop(path) for name, path in paths.items() if path in missing}
            strangers.difference_update(twins)
            # Each month's folder may hold the same list of stations beside its own data.csv.
            for name, stored in twins.items():
                was_clear = stored.marks.new_path == NewPath(name, is_clear=True)
                stored.marks.new_path = NewPath(name, was_clear or recognised > len(twins) or not stored.has_rows)


def _move(old: str, new: str) -> tuple[str, str]:
    """The folders that differ between two paths of one file."""
    before, after = old.split("/"), new.split("/")
    while before and after and before[-1] == after[-1]:
        del before[-1], after[-1]
    return "/".join([*before, ""]), "/".join([*after, ""])
