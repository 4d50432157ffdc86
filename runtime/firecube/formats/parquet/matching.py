"""Which of a run's files the dataset has already: as they are, under another name, or as they were before a change."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from firecube.formats.parquet.comparing import RowComparison
from firecube.formats.parquet.contents import Contents
from firecube.formats.parquet.copies import repeats_in_run
from firecube.formats.parquet.input_files import Folders, InputFile, Matches
from firecube.formats.parquet.marks import mark_of_name
from firecube.formats.parquet.resembling import Resemblance
from firecube.formats.parquet.whereabouts import Where, Whereabouts
from firecube.storage.store import Store


class Matcher:
    def __init__(self, contents: Contents, store: Store, stored: Sequence[InputFile], whereabouts: Whereabouts) -> None:
        self._contents = contents
        self._rows = RowComparison(contents, store)
        self._stored = stored
        self._whereabouts = whereabouts
        self._folders = Folders(stored)
        self._matches = Matches()
        self._claimed: set[InputFile] = set()

    def match(self, files: Sequence[InputFile], *, forced: bool, elsewhere: bool) -> Matches:
        """If `forced`, each file that is recognised counts as changed. Other addresses count only `elsewhere`."""
        matches, by_identity = self._matches, {each.item.identity: each for each in self._stored}
        own = {file: by_identity[file.item.identity] for file in files if file.item.identity in by_identity}
        for file, stored in own.items():
            if _is_same(file, stored, is_moved=False):
                self._claim(matches.same, file, stored)
        if elsewhere:
            self._match_moved([file for file in files if file not in matches.same], own)
        matches.changed = [(file, stored) for file, stored in own.items() if stored not in self._claimed]
        self._claimed.update(own.values())
        if elsewhere and self._stored:
            unknown = [file for file in files if not (file in own or file in matches.same or file in matches.copies)]
            unknown = self._match_read_otherwise(unknown)
            Resemblance(self._contents, self._rows, self._whereabouts, self._stored, matches).match(unknown)
            placed = {*matches.same, *matches.copies, *matches.unclear, *(file for file, _ in matches.changed)}
            matches.copies |= repeats_in_run(self._stored, files, [f for f in files if f not in placed], matches)
        for file, stored in matches.changed:
            if stored.marks.copies and not self._has_grown(file, stored):
                stored.marks.copies = {}  # Their rows leave the dataset with it.
        if forced:
            matches.changed, matches.same = [*matches.changed, *matches.same.items()], {}
        return matches

    def spare_equal_rows(self) -> None:
        """Other options may give the same rows. That takes reading them, and replacing them is as good."""
        matches = self._matches
        for file, stored in matches.changed:
            may_be = file.has_source_of(stored) and file.is_alone and stored.is_alone
            if may_be and self._rows.is_equal(file.file_set or "", stored.file_set or ""):
                matches.same[file] = stored
        matches.changed = [pair for pair in matches.changed if pair[0] not in matches.same]

    def _claim(self, kind: dict[InputFile, InputFile], file: InputFile, stored: InputFile) -> None:
        kind[file] = stored
        self._claimed.add(stored)

    def _has_grown(self, file: InputFile, stored: InputFile) -> bool:
        is_comparable = file.has_rows and stored.has_rows and file.is_alone and stored.is_alone
        return is_comparable and self._rows.begins_with(file.file_set or "", stored.file_set or "")

    def _may_move(self, stored: InputFile, to: InputFile) -> bool:
        """A folder's copy takes its place. Any other file that repeats one which still exists is only a copy."""
        if not stored.has_rows:  # Nothing is at stake, so it is not worth a request.
            return self._whereabouts.is_absent(stored.item)
        if to.base_name == stored.base_name and self._whereabouts.is_absent(stored.item):
            return True
        if to.item.identity in stored.marks.copies:  # Tomorrow's latest.csv would otherwise replace these rows.
            return False
        return self._whereabouts.of(stored.item) in (Where.GONE, Where.UNKNOWN)

    def _match_moved(self, files: list[InputFile], own: dict[InputFile, InputFile]) -> None:
        by_mark: dict[tuple[str, str | None], list[InputFile]] = defaultdict(list)
        for stored in self._stored if files else ():
            for mark in filter(None, (stored.marks.rows, stored.marks.content, *stored.marks.older)):
                by_mark[mark, stored.base_name].append(stored)
                by_mark[mark, None].append(stored)
        overwritten = {stored: file for file, stored in own.items()}
        copied = {pair: each for each in self._stored for pair in each.marks.copies.items()}

        has_grown = functools.cache(self._has_grown)

        def has_made_way(stored: InputFile, twin: InputFile) -> bool:
            """A file that has only grown still has its rows, so another that holds them is a copy."""
            if (file := overwritten.get(stored)) is None or self._matches.same.get(file) is stored:
                return False
            # Rows that share a table with other files' cannot be compared, but the twin has the same.
            return not has_grown(file, stored if stored.is_alone else twin)

        def twins(file: InputFile, base_name: str | None) -> Iterator[InputFile]:
            marks = file.marks.rows, file.marks.content, *file.marks.older, mark_of_name(file.item)
            found = itertools.chain.from_iterable(by_mark.get((mark, base_name), ()) for mark in marks)
            return (each for each in found if each is not own.get(file))

        for by_name in (True, False):  # Of several equal files, each goes with its namesake.
            for file in (each for each in files if each not in self._matches.same):
                unclaimed = (e for e in twins(file, file.base_name if by_name else None) if e not in self._claimed)
                free = (each for each in unclaimed if has_made_way(each, file) or self._may_move(each, file))
                if moved := next((each for each in free if _is_same(file, each, is_moved=True)), None):
                    self._claim(self._matches.same, file, moved)
        for file in files:
            if file.has_rows and file not in self._matches.same and file not in own:
                proven = (each for each in twins(file, None) if _is_same(file, each, is_moved=True, by_content=True))
                earlier = copied.get((file.item.identity, file.marks.source or file.mark))
                if original := next(proven, None if earlier and has_made_way(earlier, file) else earlier):
                    self._matches.copies[file] = original

    def _match_read_otherwise(self, files: list[InputFile]) -> list[InputFile]:
        """A stored file's bytes at a new address give other rows under other options. Returns the other files."""
        by_source: dict[tuple[str, str | None], list[InputFile]] = defaultdict(list)
        for stored in (each for each in self._stored if files and each.marks.source and each.has_rows):
            by_source[stored.marks.source, stored.base_name].append(stored)
            by_source[stored.marks.source, None].append(stored)
        found: dict[InputFile, InputFile] = {}
        for by_name in (True, False):
            for file in (each for each in files if each not in found):
                twins = by_source.get((file.marks.source, file.base_name if by_name else None), ())
                # Under the same options, it is the name that makes the rows differ.
                others = (e for e in twins if e.item.identity not in self._whereabouts.read_alike)
                others = (e for e in others if not self._folders.are_side_by_side(file, e))
                if moved := next((e for e in others if e not in self._claimed and self._may_move(e, file)), None):
                    self._claim(found, file, moved)
        for file, stored in found.items():
            # Two stations may have equal files and options of their own, so one file alone shows no copied folder.
            has_moved = len(found) > 1 or self._whereabouts.of(stored.item) is Where.GONE
            is_namesake = has_moved and file.base_name == stored.base_name
            # The text below a header says nothing of it, and rain may have been 0 on the same days as snow.
            if is_namesake and self._rows.has_nested_columns(file.file_set or "", stored.file_set or ""):
                self._matches.changed.append((file, stored))
            else:
                self._matches.unclear[file] = stored
        return [file for file in files if file not in found]


def _is_same(file: InputFile, stored: InputFile, *, is_moved: bool, by_content: bool = False) -> bool:
    ours, theirs = file.marks, stored.marks
    keeps_time = is_moved and file.item.version is not None and mark_of_name(file.item) == mark_of_name(stored.item)
    if not theirs.rows:
        return not set(ours.older).isdisjoint(theirs.older) or (keeps_time and not by_content)
    if ours.rows == theirs.rows:
        return True
    # A plugin may take values from a file's name, so equal bytes under another do not outweigh different rows.
    rows_differ = is_moved and file.is_alone and stored.is_alone and not keeps_time
    return bool(ours.content) and ours.content == theirs.content and not rows_differ
