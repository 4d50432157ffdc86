"""Which rows of a run go into the dataset, and which stored rows make way for them."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

from firecube.engine.format import PlannedRun, Target
from firecube.engine.records import Draft, Item, Receipt
from firecube.engine.wording import counted, listed
from firecube.errors import IngestorError, ResumeConflictError
from firecube.formats.parquet.contents import Contents, RecordedPart
from firecube.formats.parquet.copies import copies_by_original
from firecube.formats.parquet.input_files import InputFile, Matches, files_of
from firecube.formats.parquet.matching import Matcher
from firecube.formats.parquet.rewriting import read_again
from firecube.formats.parquet.settings import TableSettings
from firecube.formats.parquet.whereabouts import BRING_BACK, NOT_AT_HAND, Where, Whereabouts

_IF_NEW = "If it is new, run once with only_files set to it and parquet_allow_repeats=true."
"""Without only_files, the files that moved with it would be stored again."""
_WHY = {
    Where.OUTSIDE: " The old file still exists, outside this run's source. If it is obsolete, remove it.",
    Where.UNREAD: " The old path has other content, which this run has not read. A run that reads both can tell.",
    Where.UNKNOWN: " This run cannot see whether the old file still exists. If its place is gone, use a new target.",
}

_log = logging.getLogger(__name__)


class Intake:
    def __init__(
        self,
        contents: Contents,
        target: Target,
        template: TableSettings,
        run: PlannedRun,
        draft: Draft,
        whereabouts: Whereabouts,
    ) -> None:
        self._contents = contents
        self._target = target
        self._template = template
        self._run = run
        self._draft = draft
        self._whereabouts = whereabouts
        self._parts = contents.parts_by_file_set()
        self.new: set[str] = set()
        """The file sets that this commit adds."""
        self.copies: set[str] = set()
        """Identities that the ledger must not learn. Such a file takes over if the one that it repeats is replaced."""
        self.redone: set[RecordedPart] = set()
        """Parts from files that were read again without the rest of their batch."""
        self.regrouped: dict[str, list[str]] = {}
        """For each stored one of those files, the parts that had its rows."""
        self.has_replaced = self.has_dropped_staged = False

    def take(self, receipts: Sequence[Receipt]) -> None:
        contents, settings = self._contents, self._template._settings
        stored = list(files_of(contents, contents.file_sets))
        added = [name for receipt in receipts for name in contents.add(receipt)]
        self.new.update(added)
        with_tables = {file.item: file for file in files_of(contents, added)}
        files = [with_tables.get(item) or InputFile(item) for receipt in receipts for item in receipt.items]
        matcher = Matcher(contents, self._target.store, stored, self._whereabouts)
        engine = self._template.engine_config
        matches = matcher.match(files, forced=engine.force_reingest, elsewhere=not settings.parquet_allow_repeats)
        if engine.on_change != "replace" and not engine.force_reingest:
            matcher.spare_equal_rows()
        remembered = copies_by_original(stored, files, matches)
        self._check(matches)
        restored = [(file, old) for file, old in matches.same.items() if self._lost_parts(old)]
        for file, _ in restored:
            del matches.same[file]
        self._tell(matches, files)
        for file, old in matches.same.items():
            file_set = contents.file_sets[old.file_set or ""]
            file_set.items[old.place], file_set.marks[old.place] = file.item, file.marks
        known = [*matches.same.items(), *matches.changed, *restored]
        self._draft.forgotten_items = sorted({old.item.identity for _, old in known})
        self.copies = {file.item.identity for file in matches.copies}
        self._take_out([*matches.changed, *restored], receipts[0].index)
        indexes = {item: receipt.index for receipt in receipts for item in receipt.items}
        self._pass_over([*matches.same, *matches.copies], indexes)
        for file_set in contents.file_sets.values():
            for marks in (each for each in file_set.marks if each.rows):
                marks.older = []
            for item, marks in zip(file_set.items, file_set.marks, strict=True):
                marks.copies = remembered.get(item.identity, {})

    def _lost_parts(self, stored: InputFile) -> int:
        return sum(part.is_lost for part in self._parts[stored.file_set or ""])

    def _has_rows_left(self, stored: InputFile) -> bool:
        return stored.has_rows and self._lost_parts(stored) < len(self._parts[stored.file_set or ""])

    def _check(self, matches: Matches) -> None:
        whereabouts = self._whereabouts
        for file, old in matches.split.items():
            # Nobody is blamed, since on_error=skip would store the middle pieces, which nothing gives away.
            raise ResumeConflictError(
                f"{file.item.name} has the first rows of {old.item.name}, which seems to have been split, so its rows "
                "would be stored twice. To replace them with the pieces, put a file with only the header at its old "
                f"path, and run with on_change=replace. {_IF_NEW}",
                files=[file.item.name],
            )
        causes = {
            file.item.name: f"{file.item.name} may be {old.item.name}, moved and changed, or a new file. {_IF_NEW} "
            f"If not, ingest it once from its old path with on_change=replace.{_WHY.get(whereabouts.of(old.item), '')}"
            for file, old in matches.unclear.items()
        }
        for file, old in matches.changed if self._template.engine_config.on_change != "replace" else ():
            if not self._has_rows_left(old):
                continue
            if file.item.identity != old.item.identity:
                how = f"{file.item.name} seems to be {old.item.name}, moved and changed"
                how += ", or read under other options" * file.has_source_of(old)
                other = f" {_IF_NEW}"
            elif file.item.version is not None and file.item.version == old.item.version:
                how, other = (
                    f"{old.item.name} is already in the dataset, and this plugin or its options give other rows",
                    "",
                )
            else:
                how, other = f"{old.item.name} is already in the dataset, and has changed", ""
            causes[file.item.name] = f"{how}. Set on_change=replace to replace the rows that it gave.{other}"
        for file, (first, last) in matches.joined.items():
            causes[file.item.name] = (
                f"{file.item.name} begins with the rows of {first.item.name}, and seems to have those of "
                f"{last.item.name} too, which would then be stored twice. If it only joins stored files, leave it out "
                "with an input filter. If it has new rows too, use a new target."
            )
        for name, cause in list(causes.items())[:1]:
            more = f" ({len(causes) - 1} more files are affected.)" * (len(causes) > 1)
            raise ResumeConflictError(cause + more, files=[name], blamed=causes)

    def _tell(self, matches: Matches, files: list[InputFile]) -> None:
        draft = self._draft
        if matches.same:
            _log.info("Passing over %s whose content is stored", counted(len(matches.same), "file"))
        if replaced := [old.item.name for _, old in matches.changed if self._has_rows_left(old)]:
            _log.info("Replacing the rows of %s", listed(replaced))
        self.has_replaced = bool(matches.changed)
        counts = {"files_recognised": len(matches.same) + len(matches.copies), "files_replaced": len(replaced)}
        draft.metrics |= {name: count for name, count in counts.items() if count}
        renamed = [pair for pair in matches.same.items() if pair[0].base_name != pair[1].base_name and pair[1].has_rows]
        for file, old in list(matches.copies.items())[:1]:
            draft.warnings.append(
                f"Passed over {counted(len(matches.copies), 'file')} whose rows are stored from another, such as "
                f"{file.item.name}, which repeats {old.item.name}. parquet_allow_repeats=true stores such files."
            )
        for file, old in renamed[:1]:
            draft.warnings.append(
                f"Passed over {counted(len(renamed), 'file')} whose rows were stored under an earlier name, such as "
                f"{file.item.name}, which holds what {old.item.name} did."
            )
        if moved := [(file, old) for file, old in matches.changed if file.item.identity != old.item.identity]:
            file, old = moved[0]
            draft.warnings.append(
                f"Replaced the rows of {counted(len(moved), 'file')} that had moved and changed, such as "
                f"{old.item.name}, which is now {file.item.name}."
            )
        if not self._template._settings.parquet_allow_repeats:
            stored = (file for file in files if not (file in matches.same or file in matches.copies))
            draft.warnings += _repeats_among(file for file in stored if file.has_rows)

    def _take_out(self, pairs: list[tuple[InputFile, InputFile]], batch_index: int) -> None:
        """Drops stored files' rows. Files that shared a table with them are read again."""
        contents, going = self._contents, defaultdict[str, dict[int, InputFile]](dict)
        for file, old in pairs:
            going[old.file_set or ""][old.place] = file
        dropped = []
        for name, places in going.items():
            file_set = contents.file_sets[name]
            rest = [place for place in range(len(file_set.items)) if place not in places]
            items = [file_set.items[place] for place in rest]
            if rest and all(part.is_lost for part in self._parts[name]):  # `verify` goes on naming the others.
                file_set.items, file_set.marks = items, [file_set.marks[place] for place in rest]
                continue
            dropped.append(name)
            names = [file.item.name for file in places.values()]
            if gone := [item.name for item in items if not self._whereabouts.can_read_again(item)]:
                message = (
                    f"The stored rows of {names[0]} cannot be told from those of its batch, so replacing them needs "
                    f"{NOT_AT_HAND}: {listed(gone)}. {BRING_BACK} Or use a new target."
                )
                raise ResumeConflictError(message, files=gone, blamed=dict.fromkeys(names, message))
            self.regrouped |= {item.identity: [part.key for part in self._parts[name]] for item in items}
            try:
                self._redo(items, batch_index)
            except IngestorError as error:
                raise IngestorError(str(error), files=error.files, blamed=dict.fromkeys(names, str(error))) from None
        contents.drop(dropped)

    def _pass_over(self, files: list[InputFile], indexes: dict[Item, int]) -> None:
        passed = {file.item for file in files}
        names = [name for name in dict.fromkeys(file.file_set for file in files) if name]
        for name in names:
            if rest := [item for item in self._contents.file_sets[name].items if item not in passed]:
                self._redo(rest, indexes[rest[0]])
        self._contents.drop(names)
        self.new.difference_update(names)
        self.has_dropped_staged = bool(names)

    def _redo(self, items: list[Item], batch_index: int) -> None:
        if items:
            before = len(self._contents.parts)
            self.new.update(self._contents.add(read_again(self._run.restage, items, batch_index, None)))
            self.redone.update(self._contents.parts[before:])


def _repeats_among(files: Iterable[InputFile]) -> list[str]:
    """A warning, if a run stores the same content under several names, as links and copies have."""
    twins: dict[str, list[str]] = defaultdict(list)
    for file in files:
        twins[file.mark].append(file.item.name)
    repeated = [names for names in twins.values() if len(names) > 1]
    return [
        f"{listed(names)} have the same content, so its rows are stored {len(names)} times. If they are one file "
        "under several names, leave all but one out with an input filter, and use a new target."
        + f" ({len(repeated) - 1} more files are affected.)"
        * (len(repeated) > 1)
        for names in repeated[:1]
    ]
