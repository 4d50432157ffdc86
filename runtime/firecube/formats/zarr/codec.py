"""Between arrays and the bytes of chunks, shards and staged pieces."""

import dataclasses
import functools
import json
import warnings
from typing import Any

import numpy as np

from firecube.engine.records import checksum
from firecube.errors import ConfigurationError
from firecube.formats.zarr.clock import Array
from firecube.formats.zarr.layout import (
    LITTLE_ENDIAN,
    TEXT,
    Layout,
    Shape,
    canonical,
    grid,
    is_number,
    region,
)
from firecube.storage.store import MAX_OBJECT_BYTES

_ABSENT = np.iinfo(np.uint64).max


@functools.cache
def _numcodec(name: str, **settings: Any) -> Any:
    import numcodecs  # Runs that write Parquet should not pay for it.

    return numcodecs.get_codec({"id": name, **settings})


def pack(values: Array, layout: Layout) -> bytes:
    """Part of an array, in a form that only assembly reads."""
    flat = np.ascontiguousarray(values).ravel()
    return bytes(
        _numcodec("zstd", level=1).encode(
            _text_codec(layout).encode(flat) if flat.dtype.kind == "O" else flat.view("B")
        )
    )


def unpack(data: bytes, layout: Layout, shape: Shape) -> Array:
    raw = _numcodec("zstd").decode(data)
    flat: Array = _text_codec(layout).decode(raw) if layout.dtype.kind == "O" else np.frombuffer(raw, layout.dtype)
    return flat.reshape(shape)


def _text_codec(layout: Layout) -> Any:
    return _numcodec("vlen-utf8" if layout.data_type == canonical(TEXT) else "vlen-bytes")


def padded(values: Array, layout: Layout) -> Array:
    if values.shape == layout.block:
        return values
    block = layout.empty(layout.block)
    block[region([0] * values.ndim, values.shape)] = values
    return block


def encode(values: Array, layout: Layout, previous: bytes | None = None) -> bytes:
    """One block. A shard keeps every byte of its `previous` self where it was.

    A reader fetches a shard's index and its chunks in separate requests, and a commit may come in between.
    """
    block = np.moveaxis(padded(values, layout), 0, layout.axis)
    if not layout.shards:
        return _encode_chunk(block, layout)
    chunks = list(grid(block.shape, layout.stored_order(layout.chunks)))
    old = _index(previous, len(chunks)) if previous else np.full((len(chunks), 2), _ABSENT, "<u8")
    index = np.full_like(old, _ABSENT)
    # The old index goes, since no index points to it.
    body = bytearray(memoryview(previous)[: -old.nbytes - 4] if previous else b"")
    for position, cell in enumerate(chunks):
        if layout.is_empty(chunk := block[region(*cell)]):
            continue
        data = _encode_chunk(chunk, layout)
        offset, size = old[position].tolist()
        if size != len(data) or body[offset : offset + size] != data:
            offset = len(body)
            body += data
        index[position] = offset, len(data)
    body += index.tobytes() + checksum(index.tobytes()).to_bytes(4, "little")
    if len(body) > MAX_OBJECT_BYTES:
        raise ConfigurationError("A shard would exceed 5 GiB. Ingest into a new target with smaller shards.")
    return bytes(body)


def decode(data: bytes, layout: Layout) -> Array:
    """One whole block. Raises ValueError or RuntimeError if the bytes are not one."""
    if not layout.shards:
        return np.moveaxis(_decode_chunk(data, layout), layout.axis, 0)
    block = layout.empty(layout.stored_order(layout.shards))
    chunks = list(grid(block.shape, layout.stored_order(layout.chunks)))
    for cell, (offset, size) in zip(chunks, _index(data, len(chunks)).tolist(), strict=True):
        if offset != _ABSENT:
            block[region(*cell)] = _decode_chunk(data[offset : offset + size], layout)
    return np.moveaxis(block, layout.axis, 0)


def _index(shard: bytes, chunks: int) -> Array:
    raw = shard[-16 * chunks - 4 : -4]
    if checksum(raw) != int.from_bytes(shard[-4:], "little"):
        raise ValueError("the shard's index has a wrong checksum")
    return np.frombuffer(raw, "<u8").reshape(chunks, 2)


@functools.cache
def _usual_compressors(layout: Layout) -> list[Any] | None:
    """For numbers with Zstandard or no compression, which need no trip through zarr's event loop."""
    serializer, *rest = json.loads(layout.codecs)
    if is_number(layout.data_type) and serializer == LITTLE_ENDIAN and all(each["name"] == "zstd" for each in rest):
        return [_numcodec("zstd", **each.get("configuration", {})) for each in rest]
    return None


def _encode_chunk(chunk: Array, layout: Layout) -> bytes:
    if (compressors := _usual_compressors(layout)) is None:
        objects: dict[str, Any] = {}
        array = _one_chunk_array(layout, objects)
        array[...] = chunk.reshape(array.shape)
        return bytes(objects[_chunk_key(layout)].to_bytes())
    data: Any = np.ascontiguousarray(chunk, layout.dtype.newbyteorder("<")).data.cast("B")
    for compressor in compressors:
        data = compressor.encode(data)
    return bytes(data)


def _decode_chunk(data: bytes, layout: Layout) -> Array:
    shape = layout.stored_order(layout.chunks) or [1]
    if (compressors := _usual_compressors(layout)) is None:
        from zarr.buffer.cpu import Buffer

        array = _one_chunk_array(layout, {_chunk_key(layout): Buffer.from_bytes(data)})
        return np.asarray(array[...], layout.dtype).reshape(shape)
    for compressor in reversed(compressors):
        data = compressor.decode(data)
    return np.frombuffer(data, layout.dtype.newbyteorder("<")).reshape(shape)


def _chunk_key(layout: Layout) -> str:
    return layout.separator.join(["c", *"0" * (len(layout.chunks) or 1)])


def _one_chunk_array(layout: Layout, objects: dict[str, Any]) -> Any:
    import zarr
    from zarr.storage import MemoryStore, StorePath

    # zarr cannot write a scalar of bytes, but an array of one has the same chunk.
    layout = dataclasses.replace(layout, shards=None, chunks=layout.chunks or (1,))
    document = layout.document(layout.stored_order(layout.chunks), None, {})
    with warnings.catch_warnings(action="ignore"):  # that Zarr v3 has yet to specify a type or a codec
        array = zarr.Array.from_dict(StorePath(MemoryStore(objects)), document)
    return array.with_config({"write_empty_chunks": True})
