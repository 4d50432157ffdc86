"""One schema for many tables. The same rules join the files of a batch and the batches of a run."""

import base64
import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from firecube.engine.records import Part, Receipt
from firecube.errors import ManifestError, SchemaDriftError
from firecube.formats.parquet.types import InexactError, cast_exactly, common_type, is_text
from firecube.formats.units import same_unit

_EXACT_IN_FLOAT = 2**53

_log = logging.getLogger(__name__)


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def decode_schema(text: str) -> pa.Schema:
    try:
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
    except (ValueError, OSError):
        raise ManifestError(f"A schema among this run's records is damaged. {Receipt.remedy}") from None


class Shape(Part, frozen=True):
    """A schema, and what joining needs to know of the values behind it."""

    encoded: str
    orders: tuple[tuple[str, ...], ...]
    """The column names of each table that went into it."""
    empty: tuple[str, ...] = ()
    """Columns without a value, whose type says nothing."""
    inferred: tuple[str, ...] = ()
    """Columns that were parsed from text, and can be had as text again."""
    huge: tuple[str, ...] = ()
    """Inferred columns with an integer that is beyond what a float counts to."""

    @classmethod
    def of(cls, table: pa.Table, inferred: Set[str] = frozenset()) -> Self:
        columns = dict(zip(table.column_names, table.columns, strict=True))
        return cls(
            encoded=encode_schema(table.schema),
            orders=(tuple(columns),),
            empty=tuple(name for name, values in columns.items() if values.null_count == len(values)),
            inferred=tuple(name for name in columns if name in inferred),
            huge=tuple(name for name, values in columns.items() if name in inferred and _is_huge(values)),
        )

    @property
    def arrow(self) -> pa.Schema:
        return decode_schema(self.encoded)


def _is_huge(values: pa.ChunkedArray) -> bool:
    ends = pc.min_max(values).as_py().values() if pa.types.is_integer(values.type) else ()
    return any(abs(end or 0) > _EXACT_IN_FLOAT for end in ends)


@dataclass
class _Column:
    field: pa.Field
    origin: str
    empty: bool
    inferred: bool
    huge: bool


def _columns(shapes: Mapping[Shape, str]) -> dict[str, list[_Column]]:
    columns = defaultdict(list)
    for shape, origin in shapes.items():
        facts = set(shape.empty), set(shape.inferred), set(shape.huge)
        for field in shape.arrow:
            columns[field.name].append(_Column(field, origin, *(field.name in names for names in facts)))
    return columns


def join(shapes: Mapping[Shape, str]) -> Shape:
    """Each shape comes with the name of a file that has it. Their order does not affect the result."""
    columns = _columns(shapes)
    orders = sorted({order for shape in shapes for order in shape.orders}, key=lambda order: (-len(order), order))
    fields, inferred = [], []
    for name in dict.fromkeys(name for order in orders for name in order if name in columns):
        same = columns[name]
        _check_units(same)
        filled = [column for column in same if not column.empty]
        kind = _joined_type(filled) if filled else _any_type(same)
        nullable = len(same) < len(shapes) or any(column.field.nullable for column in same)
        metadata = min((column.field.metadata or {} for column in same), key=_richest_first)
        fields.append(pa.field(name, kind, nullable, metadata or None))
        if any(column.inferred for column in same) and not (filled and is_text(kind)):
            inferred.append(name)
    schema = pa.schema(fields)
    alike = (own.metadata or {} for own in (shape.arrow for shape in shapes) if own.equals(schema))
    return Shape(
        encoded=encode_schema(schema.with_metadata(min(alike, key=_richest_first, default={}))),
        orders=tuple(orders),
        empty=tuple(name for name in schema.names if all(column.empty for column in columns[name])),
        inferred=tuple(inferred),
        huge=tuple(name for name in inferred if any(column.huge for column in columns[name])),
    )


def _richest_first(metadata: Mapping[bytes, bytes]) -> tuple[int, list[tuple[bytes, bytes]]]:
    return -len(metadata), sorted(metadata.items())


def _common(columns: list[_Column]) -> pa.DataType | None:
    kinds = sorted({column.field.type for column in columns}, key=str)
    return functools.reduce(lambda left, right: None if left is None else common_type(left, right), kinds)


def _any_type(columns: list[_Column]) -> pa.DataType:
    kind = _common(columns)
    return pa.string() if kind is None else kind


def _joined_type(columns: list[_Column]) -> pa.DataType:
    kind = _common(columns)
    rounds = kind is not None and pa.types.is_floating(kind) and any(column.huge for column in columns)
    if kind is not None and not rounds:
        return kind
    examples = {str(column.field.type): column.origin for column in reversed(columns)}
    found = " but ".join(f"{kind} in {origin}" for kind, origin in reversed(examples.items()))
    if all(column.inferred or is_text(column.field.type) for column in columns):
        _log.warning("The column %r is %s, so it is stored as text, as it was typed", columns[0].field.name, found)
        return pa.string()
    if kind is not None:
        return kind  # The cast names the value.
    raise SchemaDriftError(
        f"The column {columns[0].field.name!r} is {found}, and no type holds them all without loss. "
        "Have the plugin return one type for it."
    )


def _check_units(columns: list[_Column]) -> None:
    units = {
        unit.decode(errors="replace"): column.origin
        for column in columns
        if (unit := (column.field.metadata or {}).get(b"units")) is not None
    }
    first = next(iter(units), "")
    for unit, origin in units.items():
        if not same_unit(first, unit):
            raise SchemaDriftError(
                f"The column {columns[0].field.name!r} has the units {first!r} in {units[first]} but {unit!r} in "
                f"{origin}. Convert it in the plugin."
            )


def check_fits(shapes: Mapping[Shape, str], stored: pa.Schema) -> None:
    """Refuse what no cast to the stored schema can mend."""
    for name, columns in _columns(shapes).items():
        if stored.get_field_index(name) < 0:
            raise SchemaDriftError(
                f"The column {name!r} of {columns[0].origin} is not in the stored dataset, whose parts never change. "
                "Ingest all the files into a new target."
            )
        field = stored.field(name)
        _check_units([_Column(field, "the stored dataset", False, False, False), *columns])
        for column in columns:
            as_text = column.inferred and is_text(field.type)
            if not (column.empty or as_text) and common_type(column.field.type, field.type) is None:
                raise SchemaDriftError(
                    f"The column {name!r} is {column.field.type} in {column.origin} but {field.type} in the stored "
                    "dataset. Correct the file, or ingest all the files into a new target."
                )


def conform(table: pa.Table, schema: pa.Schema, origin_of: Callable[[int], str], *, stored: bool = False) -> pa.Table:
    """The table under the schema, with every value unchanged. `origin_of` names the file behind a row."""
    if table.schema.equals(schema):
        return table
    whose, remedy = "of the other files", "Give the column one type that holds all its values."
    if stored:
        whose, remedy = "that is stored", "Correct the file, or ingest all the files into a new target."
    columns, present = [], set(table.column_names)
    for field in schema:
        values = table[field.name] if field.name in present else pa.chunked_array([pa.nulls(len(table))])
        if values.null_count and not field.nullable:
            raise SchemaDriftError(
                f"The column {field.name!r} lacks values in {origin_of(pc.index(values.is_null(), True).as_py())}, "
                f"which the schema {whose} forbids. {remedy}"
            )
        try:
            columns.append(cast_exactly(values, field.type))
        except InexactError as error:
            raise SchemaDriftError(
                f"The column {field.name!r} has the value {values[error.row]!s:.80} in {origin_of(error.row)}, "
                f"which the type {whose}, {field.type}, cannot hold exactly. {remedy}"
            ) from None
    # pandas would turn the columns back into the types that its own metadata names.
    own = {key: value for key, value in (table.schema.metadata or {}).items() if key != b"pandas"}
    return pa.Table.from_arrays(columns, schema=schema.with_metadata((schema.metadata or {}) | own))
