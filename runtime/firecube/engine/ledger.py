"""What is published: items, objects with their checksums, and the files behind each part.

Each of the three tables is one large Parquet file and one small file of recent rows. A commit rewrites
the small one and now and then folds it into the large one, so its requests do not grow with history.
"""

import array
import itertools
import json
import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from firecube.engine.records import LEDGER, Draft, Head, Move, Origin, Table
from firecube.errors import ManifestError, describe
from firecube.storage.store import Store

if TYPE_CHECKING:
    import pyarrow as pa

_RECENT_ROWS = 2000
_MAX_SCANS = 200
"""An index of all objects costs about as much as this many scans for a few."""
_TEXT, _NUMBER = "large_string", "int64"
_COLUMNS = {
    "items": {"key": _TEXT, "identity": _TEXT, "scope": _TEXT, "version": _TEXT, "code": _TEXT}
    | {"outputs": _TEXT, "commit": _NUMBER},
    "objects": {"key": _TEXT, "size": _NUMBER, "checksum": _NUMBER, "commit": _NUMBER},
    "origins": {"key": _TEXT, "output": _TEXT, "batch_id": _TEXT, "files": _TEXT, "extent": _TEXT}
    | {"run_id": _TEXT, "commit": _NUMBER},
}

type Row = tuple[Any, ...]


class PublishedItem(NamedTuple):
    identity: str
    scope: str
    version: str
    """Empty if the item has none."""
    code: str
    outputs: str
    """A JSON list. Most items share it, so it is parsed only where needed."""
    commit: int


class Fingerprint(NamedTuple):
    size: int
    checksum: int


class PublishedOrigin(NamedTuple):
    origin: Origin
    run_id: str
    commit: int


class Ledger:
    def __init__(self, store: Store, head: Head) -> None:
        self._store = store
        self._head = head
        self._loaded: dict[str, pa.Table] = {}
        self._scans = 0
        self._all_objects: dict[str, Fingerprint] | None = None

    def items(self, identities: Sequence[str]) -> Iterator[PublishedItem]:
        """Under any scope, older rows first."""
        for key, _ in self._files("items"):
            rows = _where(self._load("items", key), "identity", identities)
            yield from map(PublishedItem._make, _rows(rows, PublishedItem._fields))

    def objects(self, keys: Iterable[str]) -> dict[str, Fingerprint]:
        """The recorded ones among these published keys."""
        wanted = set(keys)
        self._scans += bool(wanted)
        if self._scans > _MAX_SCANS:
            known = self.all_objects()
            return {key: known[key] for key in wanted if key in known}
        found: dict[str, Fingerprint] = {}
        for file, _ in reversed(self._files("objects")):
            if wanted := wanted - found.keys():
                found |= _fingerprints(_where(self._load("objects", file), "key", list(wanted)))
        return found

    def all_objects(self) -> dict[str, Fingerprint]:
        if self._all_objects is None:
            found: dict[str, Fingerprint] = {}
            for file, _ in self._files("objects"):
                found |= _fingerprints(self._load("objects", file))
            self._all_objects = found
        return self._all_objects

    def origins(self, least_extent: str = "") -> Iterator[PublishedOrigin]:
        """Oldest first, without those whose extent sorts before `least_extent`."""
        for file, _ in self._files("origins"):
            rows = _at_least(self._load("origins", file), "extent", least_extent)
            columns = (*Origin._fields, "run_id", "commit")
            for output, batch_id, files, extent, *commit in _rows(rows, columns):
                yield PublishedOrigin(Origin(output, batch_id, json.loads(files), extent), *commit)

    def extended(
        self, run_id: str, items: Iterable[PublishedItem], moves: Iterable[Move], draft: Draft
    ) -> dict[str, Table]:
        """Write the next commit's tables, which count only once its entry names them."""
        number = self._head.number + 1
        rows: dict[str, list[Row]] = {
            "items": [(f"{item.scope} {item.identity}", *item) for item in items],
            "objects": [(move.destination, move.size, move.checksum, number) for move in moves],
            "origins": [
                (f"{number} {index}", output, batch_id, json.dumps(files), extent, run_id, number)
                for index, (output, batch_id, files, extent) in enumerate(draft.origins)
            ],
        }
        voided = self._voided(draft)
        tables = {name: self._extended(name, rows[name], voided.get(name, {})) for name in _COLUMNS}
        self._store.sync([f"{LEDGER}/tables"])
        return tables

    def _voided(self, draft: Draft) -> dict[str, dict[str, Callable[[str], bool]]]:
        """For each table, the columns and the values that mark a row as no longer true."""
        voided: dict[str, dict[str, Callable[[str], bool]]] = {name: {} for name in _COLUMNS}
        if incomplete := {*draft.created, *draft.reopened}:
            voided["items"]["outputs"] = lambda outputs: not incomplete.isdisjoint(json.loads(outputs))
        if created := set(draft.created):
            known = (self._load("origins", file)["output"].unique().to_pylist() for file, _ in self._files("origins"))
            outputs = created.union(*known)
            voided["objects"]["key"] = lambda key: _owner(key, outputs) in created
            voided["origins"]["output"] = created.__contains__
        return voided

    def _files(self, name: str) -> list[tuple[str, int]]:
        return self._head.tables.get(name, Table()).files

    def _load(self, name: str, key: str) -> "pa.Table":
        import pyarrow as pa
        import pyarrow.parquet as pq

        if key not in self._loaded:
            try:
                file = pq.ParquetFile(pa.BufferReader(self._store.read(key)), page_checksum_verification=True)
                self._loaded[key] = file.read(list(_COLUMNS[name]), use_threads=False).cast(_schema(name))
            except (OSError, ValueError, KeyError, pa.ArrowException) as error:
                raise ManifestError(
                    f"The ledger file {self._store.root}/{key} is missing or damaged ({describe(error)}). "
                    "Restore it from a backup, or ingest into a new target."
                ) from error
        return self._loaded[key]

    def _extended(self, name: str, rows: list[Row], voided: dict[str, Callable[[str], bool]]) -> Table:
        files = list(self._files(name))
        if not rows and not (voided and files):
            return Table(files=files)
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema = _schema(name)
        columns = [_array([row[index] for row in rows], kind) for index, kind in enumerate(_COLUMNS[name].values())]
        table = pa.Table.from_arrays(columns, schema=schema)
        # The square root balances rewriting the small file often against rewriting the large one at all.
        while files and (voided or len(files) > 1 or len(table) > max(_RECENT_ROWS, 16 * math.isqrt(files[0][1]))):
            older = _where(self._load(name, files.pop()[0]), "key", table["key"], present=False)
            for column, is_void in voided.items():
                void = list(filter(is_void, older[column].unique().to_pylist()))
                older = _where(older, column, void, present=False)
            table = pa.concat_tables([older, table])
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd", write_page_checksum=True, write_statistics=False)
        key = f"{LEDGER}/{self._head.number + 1:08d}-{uuid.uuid4().hex}.{name}"
        self._store.put(key, sink.getvalue().to_pybytes())
        return Table(files=[*files, (key, len(table))])


def _owner(key: str, outputs: set[str]) -> str:
    """The innermost output that holds the key. Groups nest, and the root's name is empty."""
    while key and key not in outputs:
        key = key.rpartition("/")[0]
    return key


def _schema(name: str) -> "pa.Schema":
    import pyarrow as pa

    return pa.schema(_COLUMNS[name].items())


def _array(values: Sequence[Any], kind: str) -> "pa.Array":
    """`pa.array` imports pandas, which takes longer than a small run."""
    import pyarrow as pa

    if kind == _NUMBER:
        buffers: list[Any] = [array.array("q", values)]
    else:
        texts = [value.encode() for value in values]
        buffers = [array.array("q", itertools.accumulate(map(len, texts), initial=0)), b"".join(texts)]
    return pa.Array.from_buffers(pa.type_for_alias(kind), len(values), [None, *map(pa.py_buffer, buffers)])


def _where(table: "pa.Table", column: str, values: Any, *, present: bool = True) -> "pa.Table":
    import pyarrow as pa
    import pyarrow.compute as pc

    wanted = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else _array(values, _TEXT)
    mask = pc.is_in(table[column], wanted)
    return table.filter(mask if present else pc.invert(mask))


def _at_least(table: "pa.Table", column: str, least: str) -> "pa.Table":
    import pyarrow.compute as pc

    return table.filter(pc.greater_equal(table[column], _array([least], _TEXT)[0]))


def _rows(table: "pa.Table", columns: Sequence[str]) -> Iterator[Row]:
    return zip(*(table[column].to_pylist() for column in columns), strict=True)


def _fingerprints(table: "pa.Table") -> dict[str, Fingerprint]:
    return {key: Fingerprint(size, crc) for key, size, crc in _rows(table, ("key", "size", "checksum"))}
