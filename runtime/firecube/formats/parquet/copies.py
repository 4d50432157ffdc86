"""Keeping a copy or a link out of the dataset when the file that it repeats goes on growing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from firecube.formats.parquet.input_files import InputFile, Matches


def repeats_in_run(
    stored: Iterable[InputFile], files: Sequence[InputFile], unplaced: Sequence[InputFile], matches: Matches
) -> dict[InputFile, InputFile]:
    """Those that equal a file which replaces stored rows, or that equal a new one and have repeated another before.

    A file whose stored rows have gone to another name is such a one: yesterday, latest.csv held what d1.csv does now.
    """
    former = {identity for each in stored for identity in each.marks.copies}
    former.update(old.item.identity for file, old in matches.same.items() if file.item.identity != old.item.identity)
    replacing = {file.mark: file for file, _ in matches.changed if file.has_rows}
    passed = {*matches.same, *matches.copies}
    others = {f.mark: f for f in files if former and f.has_rows and f not in passed and f.item.identity not in former}
    found = (
        (file, replacing.get(file.mark) or (others.get(file.mark) if file.item.identity in former else None))
        for file in unplaced
    )
    return {file: original for file, original in found if original}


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
