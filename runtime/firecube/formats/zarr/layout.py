"""How one array is cut up and encoded."""

import base64
import functools
import itertools
import json
import math
import struct
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from firecube.errors import SchemaDriftError
from firecube.formats.zarr.clock import Array, Clock

type Shape = tuple[int, ...]
type Document = dict[str, Any]

TEXT, BYTES = "string", "variable_length_bytes"
LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
ZSTD = {"name": "zstd", "configuration": {"level": 0, "checksum": False}}
TILE_BYTES = 32 * 2**20
"""About what one assembly task holds in memory, unless a single block is larger."""

_INDEX_CODECS = [LITTLE_ENDIAN, {"name": "crc32c"}]
_NUMBERS = {"bool", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))}
_NUMBERS |= {"float16", "float32", "float64"}
_TEXT_BYTES = 64


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


@dataclass(frozen=True)
class Layout:
    """Equal layouts encode equal values to interchangeable objects. Shapes have the time axis first."""

    data_type: str
    """This, `codecs` and `fill` are JSON, as in the array's metadata."""
    codecs: str
    fill: str
    chunks: tuple[int, ...]
    shards: tuple[int, ...] | None = None
    axis: int = 0
    """Where the first axis is in the stored order."""
    separator: str = "/"
    clock: Clock | None = None

    @classmethod
    def read(cls, path: str, document: Document, axis: int = 0, clock: Clock | None = None) -> "Layout":
        grid, encoding, codecs = document["chunk_grid"], document["chunk_key_encoding"], document["codecs"]
        outer, inner = grid["configuration"].get("chunk_shape"), None
        usual = grid["name"] == "regular" and encoding["name"] == "default"
        if any(codec["name"] == "sharding_indexed" for codec in codecs):
            sharding = codecs[0].get("configuration", {})
            usual &= len(codecs) == 1 and sharding.get("index_location", "end") == "end"
            usual &= sharding.get("index_codecs") == _INDEX_CODECS
            inner, codecs = sharding.get("chunk_shape"), sharding.get("codecs")
        if not usual or document.get("storage_transformers"):
            raise SchemaDriftError(
                f"The stored array {path} has a chunk grid, key encoding or shard index that Firecube does not "
                "write. Ingest into a new target."
            )
        if (data_type := document["data_type"]) in ("bool", "int8", "uint8"):
            codecs = [LITTLE_ENDIAN if codec["name"] == "bytes" else codec for codec in codecs]
        return cls(
            canonical(data_type),
            canonical(codecs),
            canonical(document["fill_value"]),
            time_first(inner or outer, axis),
            time_first(outer, axis) if inner else None,
            axis,
            encoding.get("configuration", {}).get("separator", "/"),
            clock,
        )

    def document(
        self, shape: Sequence[int], dimensions: Sequence[str] | None, attributes: Mapping[str, Any]
    ) -> Document:
        """The array's `zarr.json`. `shape` and `dimensions` are in the stored order."""
        codecs = json.loads(self.codecs)
        if self.shards:
            sharding = {"chunk_shape": self.stored_order(self.chunks), "codecs": codecs}
            sharding |= {"index_codecs": _INDEX_CODECS, "index_location": "end"}
            codecs = [{"name": "sharding_indexed", "configuration": sharding}]
        block = self.stored_order(self.shards or self.chunks)
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(shape),
            "data_type": json.loads(self.data_type),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": block}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": self.separator}},
            "fill_value": json.loads(self.fill),
            "codecs": codecs,
            "attributes": dict(attributes) | (self.clock.attributes() if self.clock else {}),
        } | ({"dimension_names": list(dimensions)} if dimensions else {})

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self.data_type)

    @property
    def fill_value(self) -> Any:
        return _fill_value(self.data_type, self.fill)

    @property
    def block(self) -> Shape:
        """A scalar is handled as an array of one."""
        return self.shards or self.chunks or (1,)

    def stored_order(self, values: Sequence[int]) -> list[int]:
        rest = list(values[1:])
        return [*rest[: self.axis], *values[:1], *rest[self.axis :]]

    def key(self, path: str, origin: Sequence[int]) -> str:
        """The key of the block that starts at `origin`."""
        indexes = [start // size for start, size in zip(origin, self.block, strict=True)] if self.chunks else []
        return f"{path}/" + self.separator.join(["c", *map(str, self.stored_order(indexes))])

    def origin(self, name: str) -> Shape | None:
        """The reverse of `key`, for a key below the array's path."""
        prefix, *indexes = name.split(self.separator)
        if prefix != "c" or len(indexes) != len(self.chunks) or not all(map(str.isdecimal, indexes)):
            return None
        grid = time_first(list(map(int, indexes)), self.axis) or (0,)
        return tuple(index * size for index, size in zip(grid, self.block, strict=True))

    def nbytes(self, shape: Sequence[int]) -> int:
        return math.prod(shape) * item_bytes(self.data_type)

    def empty(self, shape: Sequence[int]) -> Array:
        return np.full(shape, self.fill_value, self.dtype)

    def is_empty(self, values: Array) -> bool:
        """Whether a reader gets these very values from an absent block."""
        fill = self.fill_value
        if values.dtype.kind in "fcmM" and fill != fill:
            first = values.flat[0]
            return bool(first != first and (values != values).all() and values.dtype.kind != "c")
        same = values.flat[0] == fill and (values == fill).all()
        return bool(same and (values.dtype.kind != "f" or (np.signbit(values) == np.signbit(fill)).all()))

    def tile(self, extent: Sequence[int]) -> Shape:
        """One block along time and whole blocks across `extent`, as many as fit `TILE_BYTES`."""
        tile = list(self.block)
        for axis in range(len(tile) - 1, 0, -1):
            wanted = -(-extent[axis - 1] // tile[axis])
            tile[axis] *= max(1, min(wanted, TILE_BYTES // self.nbytes(tile)))
        return tuple(tile)


def time_first[T](values: Sequence[T], axis: int) -> tuple[T, ...]:
    return (*values[axis : axis + 1], *values[:axis], *values[axis + 1 :])


def grid(extent: Sequence[int], step: Sequence[int]) -> Iterator[tuple[Shape, Shape]]:
    """The origin and the shape of each cell, cut off at the edge."""
    for origin in itertools.product(*(range(0, end, size) for end, size in zip(extent, step, strict=True))):
        yield origin, tuple(min(size, end - at) for at, size, end in zip(origin, step, extent, strict=True))


def region(origin: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(origin, shape, strict=True))


def is_number(data_type: str) -> bool:
    return data_type.strip('"') in _NUMBERS


def item_bytes(data_type: str) -> int:
    dtype = dtype_of(data_type)
    return _TEXT_BYTES if dtype.kind == "O" else dtype.itemsize


def _zarr_type(data_type: str) -> Any:
    from zarr.dtype import parse_dtype  # Most cubes never need zarr itself, which takes long to import.

    return parse_dtype(json.loads(data_type), zarr_format=3)


@functools.cache
def dtype_of(data_type: str) -> np.dtype[Any]:
    if (name := json.loads(data_type)) in (TEXT, BYTES):
        return np.dtype(object)
    dtype: np.dtype[Any] = np.dtype(name) if is_number(data_type) else _zarr_type(data_type).to_native_dtype()
    return dtype


@functools.cache
def data_type_of(dtype: np.dtype[Any]) -> str:
    if dtype.name in _NUMBERS:
        return canonical(dtype.name)
    from zarr.dtype import parse_dtype

    with warnings.catch_warnings(action="ignore"):  # that Zarr v3 has yet to specify the type
        return canonical(parse_dtype(dtype, zarr_format=3).to_json(zarr_format=3))


@functools.cache
def _fill_value(data_type: str, fill: str) -> Any:
    value = json.loads(fill)
    if is_number(data_type) and not str(value).startswith("0x"):
        return dtype_of(data_type).type(value)
    return value if data_type == canonical(TEXT) else _zarr_type(data_type).from_json_scalar(value, zarr_format=3)


def fill_json(data_type: str, value: Any) -> str:
    """A fill value as `Layout.fill` holds it."""
    if not is_number(data_type):
        return canonical(_zarr_type(data_type).to_json_scalar(value, zarr_format=3))
    number = dtype_of(data_type).type(value).item()
    return canonical(number if math.isfinite(number) else json.dumps(number))


def float_attribute(value: float) -> str:
    """A float `_FillValue` as xarray expects it in Zarr v3."""
    return base64.b64encode(struct.pack("<d", value)).decode()


def float_from_attribute(value: str | float) -> float:
    return float(struct.unpack("<d", base64.b64decode(value))[0] if isinstance(value, str) else value)
