"""Deciding a group's schema from the shapes of all its files, stored or new, so that it is what one run would give."""

import functools
import logging
from collections.abc import Callable, Collection
from typing import NamedTuple

import pyarrow as pa

from firecube.engine.records import Item
from firecube.engine.wording import listed
from firecube.errors import ResumeConflictError, SchemaDriftError
from firecube.formats.parquet.contents import Contents, RecordedPart
from firecube.formats.parquet.files import as_read
from firecube.formats.parquet.headers import check_conventions, check_headers
from firecube.formats.parquet.records import FileSet, named
from firecube.formats.parquet.schema import ObservedSchema, decode_schema, join
from firecube.formats.parquet.settings import TableSettings
from firecube.formats.parquet.types import is_text
from firecube.formats.parquet.whereabouts import BRING_BACK, NOT_AT_HAND

_log = logging.getLogger(__name__)


class ColumnChanges(NamedTuple):
    """What it takes to bring a file set's rows in one part under the schema, besides casts."""

    reread: tuple[str, ...]
    """Columns that go from text to values or back."""
    blank: tuple[str, ...]


class GroupSchema:
    def __init__(
        self, group: str, contents: Contents, new: Collection[str], template: TableSettings, *, replaces: bool
    ) -> None:
        """`new` names the run's file sets."""
        self._group = group
        self._template = template
        self._replaces = replaces
        self._file_sets = contents.file_sets
        self._shape_of = functools.cache(ObservedSchema.model_validate_json)
        self._conversions: dict[tuple[str, str], ColumnChanges] = {}
        self.parts = [part for part in contents.parts if part.extent.group == group and not part.is_lost]
        # Most files are alike in all that matters here, so one stands for the others.
        self._stored: dict[object, list[FileSet]] = {}
        self._new: dict[object, list[FileSet]] = {}
        for name in dict.fromkeys(name for part in self.parts for name in part.file_sets):
            each = self._file_sets[name]
            kind = each.shapes[group], tuple(each.shows), tuple(each.doubts)
            (self._new if name in new else self._stored).setdefault(kind, []).append(each)
        self.warnings: list[str] = []
        self.schema = self._joined_with_blame()

    def _joined(self, kinds: Collection[list[FileSet]]) -> pa.Schema:
        examples = [(alike[0], self._shape_of(alike[0].shapes[self._group])) for alike in kinds]
        check_conventions((named(each.names), each.shows, each.doubts) for each, _ in examples)
        if self._template._names_come_from_files:
            in_folders, made = self._template._settings.folder_columns, self._template._settings.added_columns
            headers = {
                frozenset((*order, *in_folders)).difference(made): named(each.names)
                for each, shape in reversed(examples)
                for order in shape.orders
            }
            check_headers(headers)
        shapes: dict[ObservedSchema, str] = {}
        for each, shape in examples:
            shapes.setdefault(shape, named(each.names))
        return as_read(join(shapes).arrow)

    def _joined_with_blame(self) -> pa.Schema:
        try:
            return self._joined([*self._stored.values(), *self._new.values()])
        except SchemaDriftError as error:
            blamed: dict[str, str] = {}
            for alike in self._new.values() if self._stored else ():
                try:
                    self._joined([*self._stored.values(), alike])
                except SchemaDriftError as own:
                    blamed |= {name: str(own) for each in alike for name in each.names}
            raise SchemaDriftError(str(error), blamed=blamed) from None

    def causes(self, columns: Collection[str] | None = None) -> list[str]:
        """The run's files that change the type of a stored column, or of one of these."""
        if not self._stored:
            return []
        before = [each for each in self._joined(self._stored.values()) if columns is None or each.name in columns]
        return [
            name
            for alike in self._new.values()
            for after in [self._joined([*self._stored.values(), alike])]
            if any(after.field(each.name).type != each.type for each in before)
            for file_set in alike
            for name in file_set.names
        ]

    def conversion(self, part: RecordedPart, file_set: str) -> ColumnChanges:
        pair = part.extent.columns, self._file_sets[file_set].shapes[self._group]
        if pair not in self._conversions:
            self._conversions[pair] = _conversion(decode_schema(pair[0]), self.schema, self._shape_of(pair[1]))
        return self._conversions[pair]

    def check_sources(self, is_readable: Callable[[Item], bool]) -> None:
        """Text may stay text for want of its files, since nothing is lost. Values cannot become text without them."""
        columns, files = self._wanting(is_readable)
        if texts := [name for name in columns if not is_text(self.schema.field(name).type)]:
            fields = (each.with_type(pa.string()) if each.name in texts else each for each in self.schema)
            self.schema, self._conversions = pa.schema(fields, self.schema.metadata), {}
            if self._replaces:
                self.warnings.append(
                    f"The column {texts[0]!r} stays text, though no file needs that any more. To read it anew takes "
                    f"{NOT_AT_HAND}: {listed(files)}."
                )
            columns, files = self._wanting(is_readable)
        if columns:
            causes = self.causes(columns)
            message = (
                f"The column {columns[0]!r} must become text, as it was typed, because of "
                f"{listed(causes) or 'this run'}. That needs {NOT_AT_HAND}: {listed(files)}. {BRING_BACK} "
                "Or correct the new file, or leave it out with on_error=skip. If the files need "
                "different options, use a new target, with a run for each kind that makes the column text from the "
                "start, as column_types does for the csv plugin."
            )
            raise ResumeConflictError(message, files=files, blamed=dict.fromkeys(causes, message))

    def _wanting(self, is_readable: Callable[[Item], bool]) -> tuple[list[str], list[str]]:
        """The columns that need files which cannot be read again, and those files."""
        columns, files = set[str](), set[str]()
        for part in (each for each in self.parts if not each.file.is_staged):
            for name in {each.file_set for each in part.extent.ranges if each.file_set and each.rows}:
                if needed := self.conversion(part, name).reread:
                    gone = [item.name for item in self._file_sets[name].items if not is_readable(item)]
                    columns.update(needed if gone else ())
                    files.update(gone)
        return sorted(columns), sorted(files)

    def log_changes(self) -> None:
        stored = next((part for part in self.parts if not part.file.is_staged), None)
        before = {each.name: each.type for each in decode_schema(stored.extent.columns)} if stored else {}
        kinds = [alike[0] for alike in (*self._new.values(), *self._stored.values())]
        shapes = [(each, self._shape_of(each.shapes[self._group])) for each in kinds]
        found: dict[str, dict[str, str]] = {}
        for each, shape in shapes if len(shapes) > 1 else ():
            empty = set(shape.empty)
            for own in (field for field in shape.arrow if field.name not in empty):
                found.setdefault(own.name, {}).setdefault(str(own.type), named(each.names))
        for field in self.schema:
            if before.get(field.name) == field.type:
                continue
            if is_text(field.type) and any("string" not in kind for kind in found.get(field.name, ())):
                types = " but ".join(f"{kind} in {file}" for kind, file in found[field.name].items())
                _log.warning("The column %r is %s, so it is stored as text, as it was typed", field.name, types)
            if stored:
                was = before.get(field.name, "absent")
                _log.info(
                    "Rewriting the stored parts: the column %r was %s, and is now %s", field.name, was, field.type
                )


def _conversion(held: pa.Schema, wanted: pa.Schema, shape: ObservedSchema) -> ColumnChanges:
    own, types = {each.name: each.type for each in shape.arrow}, {each.name: each.type for each in wanted}
    empty, inferred = set(shape.empty), set(shape.inferred)
    reread, blank = [], []
    for each in held:
        name = each.name
        if name not in own or name not in types or is_text(each.type) == is_text(types[name]):
            continue
        if name in empty and (is_text(each.type) or name not in inferred):
            blank.append(name)
        elif name in inferred or is_text(own[name]):
            reread.append(name)
    return ColumnChanges(tuple(reread), tuple(blank))
