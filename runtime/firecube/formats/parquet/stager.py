"""Staging the tables that a plugin gives for one batch, as they come, so that only a few are held at a time."""

import functools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pyarrow as pa

from firecube.engine.staging import BatchStaging
from firecube.errors import IngestorError
from firecube.formats.parquet import files, marks, partitions
from firecube.formats.parquet.files import FileEncoder, as_read, opened
from firecube.formats.parquet.geometry import with_points
from firecube.formats.parquet.paths import checked_key, in_partition, numbered, partition_of
from firecube.formats.parquet.records import FileSet, Marks, PartContents, RowRange, StagedPart, StagedTables
from firecube.formats.parquet.schema import ObservedSchema, conform, decode_schema, encode_schema, join
from firecube.formats.parquet.settings import ParquetTemplateConfig
from firecube.formats.parquet.types import is_text

_ENCODING_THREADS = 2


@dataclass
class SourceTable:
    table: pa.Table
    items: list[int]
    origin: str
    """Its files, as messages name them."""
    text: pa.Table | None = None
    shows: Sequence[str] = ()
    doubts: Mapping[str, str] = field(default_factory=dict)
    parsed_from: Sequence[bytes] = ()
    source_bytes: bytes | None = None

    @property
    def inferred(self) -> set[str]:
        return set() if self.text is None else set(self.text.column_names)

    @functools.cached_property
    def shape(self) -> ObservedSchema:
        for name, count in Counter(self.table.column_names).items():
            if count > 1:
                raise IngestorError(f"The column {name!r} occurs {count} times in {self.origin}. Rename one.")
        return ObservedSchema.of(self.table, self.inferred)

    def with_text(self, names: set[str]) -> pa.Table:
        if self.text is None or not (names := names & self.inferred):
            return self.table
        columns = [(self.text if name in names else self.table)[name] for name in self.table.column_names]
        fields = [each.with_type(column.type) for each, column in zip(self.table.schema, columns, strict=True)]
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))

    def marks(self) -> tuple[str, str]:
        """Of its rows, and of its source's bytes if the plugin gave them."""
        source = "" if self.source_bytes is None else marks.mark_of_bytes(self.source_bytes)
        if self.parsed_from:
            parts = [str(self.table.schema.types), *map(marks.mark_of_bytes, self.parsed_from), source]
            return marks.combined(filter(None, parts)), source
        return marks.combined(marks.mark_of_table(each) for each in (self.table, self.text) if each is not None), source


def joined(pieces: Sequence[SourceTable], settled: pa.Schema | None = None) -> tuple[ObservedSchema, list[pa.Table]]:
    """The pieces under one schema. Its text columns, or those of `settled`, are taken as they were typed."""
    shape = join({piece.shape: piece.origin for piece in reversed(pieces)})
    texts = {each.name for each in shape.arrow if is_text(each.type)}
    if settled is not None:
        texts = texts.difference(shape.inferred) | {each.name for each in settled if is_text(each.type)}
    schema = pa.schema(
        (
            each.with_type(pa.string()) if each.name in texts and not is_text(each.type) else each
            for each in shape.arrow
        ),
        shape.arrow.metadata,
    )
    return shape, [conform(piece.with_text(texts), schema, piece.origin) for piece in pieces]


@dataclass
class _Note:
    """What is remembered of a piece once its rows are staged."""

    group: str
    items: list[int]
    origin: str
    shape: ObservedSchema
    mark: str
    source_mark: str
    older_mark: str
    ends: marks.Ends
    shows: Sequence[str]
    doubts: Mapping[str, str]


@dataclass
class _Held:
    note: int
    piece: SourceTable
    folders: list[tuple[str, pa.Array | None]]
    """Each with the numbers of its rows, unless it has all."""

    @property
    def size(self) -> int:
        arrays = self.piece.table, self.piece.text, *(rows for _, rows in self.folders)
        return sum(each.nbytes for each in arrays if each is not None)


@dataclass
class _Planned:
    group: str
    key: str
    schema: pa.Schema
    ranges: list[tuple[int, int]]
    """A note's place, and a count of its piece's rows."""


class BatchStager:
    def __init__(self, staging: BatchStaging, settings: ParquetTemplateConfig) -> None:
        self._staging = staging
        self._settings = settings
        self._notes: list[_Note] = []
        self._parts: list[_Planned] = []
        self._first_blob = len(staging.objects)

    def settled(self, group: str) -> pa.Schema | None:
        """The group's schema, when commit has files read again for it."""
        schemas = self._staging.hint or {}
        return decode_schema(schemas[group]) if group in schemas else None

    def stage(self, group: str, key: str, pieces: Iterable[SourceTable], encoding: FileEncoder | None = None) -> None:
        """One part for each partition, and more where the pieces outgrow `HELD_BYTES`."""
        encoding = encoding or FileEncoder(self._settings.parquet_row_group_size)
        held: list[_Held] = []
        size = number = 0
        encoding_now: deque[Future[list[bytes]]] = deque()
        with ThreadPoolExecutor(_ENCODING_THREADS) as pool:
            for piece in pieces:
                if size >= files.HELD_BYTES:
                    self._put_encoded(encoding_now, leaving=_ENCODING_THREADS - 1)
                    encoding_now.append(pool.submit(self._planned(group, numbered(key, number), held, encoding)))
                    held, size, number = [], 0, number + 1
                held.append(self._held(group, piece))
                size += held[-1].size
            last = self._planned(group, numbered(key, number), held, encoding)() if held else []
            self._put_encoded(encoding_now, leaving=0)
        for data in last:
            self._staging.put(data)

    def _put_encoded(self, encoding_now: deque[Future[list[bytes]]], leaving: int) -> None:
        while len(encoding_now) > leaving or (encoding_now and encoding_now[0].done()):
            for data in encoding_now.popleft().result():
                self._staging.put(data)

    def stage_written(
        self, group: str, key: str, data: bytes, whole: SourceTable, given: ObservedSchema | None
    ) -> None:
        """A file from the plugin's own writer. It is kept byte for byte unless an option needs it changed."""
        file, settings = opened(data), self._settings
        sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
        limit = settings.parquet_row_group_size
        if settings.partitions or settings.parquet_geometry or (limit and max(sizes, default=0) > limit):
            self.stage(group, key, [whole], FileEncoder.of(file, limit))
        else:
            self._parts.append(
                _Planned(group, key, file.schema_arrow, [(self._held(group, whole).note, len(whole.table))])
            )
            self._staging.put(data)
        # A file that is read back no longer says which of its columns came from text.
        if given:
            note = self._notes[-1]
            empty = tuple(sorted({*note.shape.empty, *set(given.inferred).intersection(given.empty)}))
            note.shape = note.shape.model_copy(update={"inferred": given.inferred, "huge": given.huge, "empty": empty})

    def _held(self, group: str, piece: SourceTable) -> _Held:
        settings, given = self._settings, piece
        _ = given.shape  # It refuses a name that is used twice.
        folders: list[tuple[str, pa.Array | None]] = [("", None)]
        if settings.partitions:
            folders = list(partitions.split(piece.table, settings.partitions, piece.origin))
            shows, doubts = partitions.conventions(piece.table, piece.text, settings.partitions)
            piece = replace(piece, shows=[*piece.shows, *shows], doubts={**piece.doubts, **doubts})
        if settings.parquet_geometry:
            piece = replace(piece, table=with_points(piece.table, settings.parquet_geometry, piece.origin))
        if present := [name for name in settings.folder_columns if name in piece.table.column_names]:
            table = piece.table.drop_columns(present)
            metadata = {key: value for key, value in (table.schema.metadata or {}).items() if key != b"pandas"}
            piece = replace(piece, table=table.replace_schema_metadata(metadata))
        ends = marks.ends_of(given.table, given.with_text(given.inferred))
        older = marks.mark_of_table(given.table) if settings.parquet_append else ""
        self._notes.append(
            _Note(group, piece.items, piece.origin, piece.shape, *given.marks(), older, ends, piece.shows, piece.doubts)
        )
        piece.parsed_from, piece.source_bytes = (), None
        return _Held(len(self._notes) - 1, piece, folders)

    def _planned(self, group: str, key: str, held: list[_Held], encoding: FileEncoder) -> Callable[[], list[bytes]]:
        """Notes the parts that these pieces make, and returns the work of encoding them."""
        if not (held := [each for each in held if each.folders]):
            return list
        _, tables = joined([each.piece for each in held], self.settled(group))
        folders: dict[str, list[tuple[int, pa.Table, pa.Array | None]]] = defaultdict(list)
        for each, table in zip(held, tables, strict=True):
            for folder, rows in each.folders:
                folders[folder].append((each.note, table, rows))
        schema, ordered = as_read(tables[0].schema), sorted(folders.items())
        for folder, shares in ordered:
            ranges = [(note, len(table if rows is None else rows)) for note, table, rows in shares]
            self._parts.append(_Planned(group, checked_key(in_partition(key, folder)), schema, ranges))
        return lambda: [
            encoding.encode(table if rows is None else table.take(rows) for _, table, rows in shares)
            for _, shares in ordered
        ]

    @property
    def is_by_file(self) -> bool:
        return all(len(note.items) == 1 for note in self._notes)

    def finish(self, item_count: int, content_marks: Sequence[Marks]) -> list[StagedPart]:
        """Describes what was staged in the receipt."""
        staging, settings = self._staging, self._settings
        by_file = self.is_by_file
        owners = [note.items[0] if by_file else 0 for note in self._notes]
        notes: dict[int, list[_Note]] = defaultdict(list)
        for owner, note in zip(owners, self._notes, strict=True):
            notes[owner].append(note)
        places = {owner: str(place) for place, owner in enumerate(notes)}
        before: Counter[tuple[str, str, str]] = Counter()
        parts = []
        for part, blob in zip(self._parts, staging.objects[self._first_blob :], strict=True):
            ranges: list[RowRange] = []
            for place, rows in part.ranges:
                file_set = places[owners[place]]
                where = file_set, part.group, partition_of(part.key, len(settings.partitions))
                earlier = ranges.pop().rows if ranges and ranges[-1].file_set == file_set else 0
                ranges.append(RowRange(file_set, before[where] - earlier, earlier + rows))
                before[where] += rows
            extent = PartContents(
                group=part.group,
                rows=sum(each.rows for each in ranges),
                partition_by=settings.partition_names,
                geometry=settings.parquet_geometry or [],
                row_group_size=settings.parquet_row_group_size,
                columns=str(staging.add_schema(encode_schema(part.schema.remove_metadata()))),
                ranges=ranges,
            )
            parts.append(StagedPart(key=part.key, blob=blob, extent=extent))
        items = {owner: [owner] if by_file else list(range(item_count)) for owner in notes}
        file_sets = [(items[owner], self._file_set(own, items[owner], content_marks)) for owner, own in notes.items()]
        staging.parts.append(StagedTables(parts=parts, file_sets=file_sets).model_dump(exclude_defaults=True))
        staging.outputs.update(part.key for part in parts)
        staging.rows += sum(part.extent.rows for part in parts)
        return parts

    def _file_set(self, notes: list[_Note], items: list[int], content_marks: Sequence[Marks]) -> FileSet:
        groups: dict[str, dict[ObservedSchema, str]] = defaultdict(dict)
        for note in notes:
            groups[note.group].setdefault(note.shape, note.origin)
        rows = marks.combined(f"{note.group} {note.mark}" for note in notes)
        sources = [note.source_mark for note in notes]
        source = marks.combined(sources) if all(sources) else ""
        older = [notes[0].older_mark] if len(notes) == 1 and notes[0].older_mark else []
        suffixes = [f":{place}" * (len(items) > 1) for place in range(len(items))]
        filled = [note.ends for note in notes if note.ends.rows and len(items) == 1]
        timed = [ends for ends in filled if ends.times]
        return FileSet(
            marks=[
                Marks(
                    rows=rows + suffix,
                    content=content_marks[item].content if content_marks else "",
                    source=content_marks[item].source if content_marks else source,
                    older=[mark + suffix for mark in older],
                )
                for item, suffix in zip(items, suffixes, strict=True)
            ],
            shapes={group: str(self._staging.add_schema(_as_stored(shapes))) for group, shapes in groups.items()},
            end_rows=[*filled[0].rows[:2], filled[-1].rows[-1]] if filled else [],
            end_cells=[*filled[0].cells[:2], filled[-1].cells[-1]] if filled else [],
            period=marks.combined([timed[0].times[0], timed[-1].times[-1]]) if timed else "",
            shows=sorted({convention for note in notes for convention in note.shows}),
            doubts={convention: cause for note in notes for convention, cause in note.doubts.items()},
        )


def _as_stored(shapes: dict[ObservedSchema, str]) -> str:
    shape = next(iter(shapes)) if len(shapes) == 1 else join(shapes)
    return shape.model_copy(update={"encoded": encode_schema(as_read(shape.arrow))}).model_dump_json()
