"""Keeping a copy or a link out of the dataset when the file that it repeats goes on growing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from firecube.formats.parquet.input_files import InputFile, Matches


def repeats_in_run(
    stored: Iterable[InputFile], files: Sequence[InputFile], unplaced: Sequence[InputFile], matches: Matches
) -> dict[InputFile, InputFile]:
    """Those that only repeat another of the run's files. Two stations' may be equal too, so it takes a sign of that."""
    former = {identity for each in stored for identity in each.marks.copies}
    # Yesterday latest.csv held what d1.csv does now, so today it may hold what a neighbour of d1.csv does.
    heirs = {old.item.identity: new for new, old in matches.same.items() if new.item.identity != old.item.identity}
    replacing = {file.mark: file for file, _ in matches.changed if file.has_rows}
    passed = {*matches.same, *matches.copies}
    others = [f for f in files if f.has_rows and f not in passed and f.item.identity not in former]
    by_mark = {file.mark: file for file in others}
    by_folder = {(file.mark, file.folder): file for file in others if file.item.identity not in heirs}

    def original_of(file: InputFile) -> InputFile | None:
        if heir := heirs.get(file.item.identity):
            return by_folder.get((file.mark, heir.folder))
        return replacing.get(file.mark) or (by_mark.get(file.mark) if file.item.identity in former else None)

    found = {file: original for file in unplaced if (original := original_of(file))}
    return {file: found.get(original, original) for file, original in found.items()}


def copies_by_original(
    stored: Iterable[InputFile], files: Iterable[InputFile], matches: Matches
) -> dict[str, dict[str, str]]:
    """What `Marks.copies` is after the run, by the identity that each original then has."""
    successors = {old: file for file, old in (*matches.same.items(), *matches.changed)}
    read = {file.item.identity for file in files}
    pairs = [(each, {key: mark for key, mark in each.marks.copies.items() if key not in read}) for each in stored]
    pairs += [(old, {file.item.identity: file.marks.source or file.mark}) for file, old in matches.copies.items()]
    remembered: dict[str, dict[str, str]] = defaultdict(dict)
    for original, copies in (pair for pair in pairs if pair[1]):
        remembered[successors.get(original, original).item.identity] |= copies
    return remembered
