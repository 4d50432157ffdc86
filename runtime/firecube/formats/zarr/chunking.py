"""Choosing the layout of a new array."""

import functools
import json
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from firecube.engine.records import Part
from firecube.errors import ConfigurationError, describe
from firecube.formats.zarr.layout import (
    BYTES,
    LITTLE_ENDIAN,
    TEXT,
    ZSTD,
    Shape,
    canonical,
    dtype_of,
    item_bytes,
)
from firecube.storage.store import MAX_OBJECT_BYTES

_LEAST_CHUNK_BYTES = 2**20
_MOST_CHUNK_BYTES = 16 * 10**6
_SHARD_BYTES = 64 * 2**20


class Chunking(Part):
    """What the plugin and the user ask for."""

    chunk_shape: dict[str, int] | None = None
    shard_shape: dict[str, int] | None = None
    sharding: bool = False
    compression: bool = True
    codecs: list[dict[str, Any]] | None = None
    write_empty_chunks: bool = False

    def chunks(self, dims: Sequence[str], extent: Sequence[int], data_type: str, *, timed: bool) -> Shape:
        """`dims` and `extent` start with time if `timed`; the result never depends on its length."""
        asked = self.chunk_shape or {}
        sizes = [asked.get(dim, max(size, 1)) for dim, size in zip(dims, extent, strict=True)]
        free_time = timed and dims[0] not in asked
        if free_time:
            sizes[0] = 1
        item = item_bytes(data_type)
        while not asked and math.prod(sizes) * item > _MOST_CHUNK_BYTES and max(sizes) > 1:
            longest = sizes.index(max(sizes))
            sizes[longest] = -(-sizes[longest] // 2)
        longest_time = (self.shard_shape or {}).get(dims[0], 0) if free_time else 0
        while free_time and math.prod(sizes) * item < _LEAST_CHUNK_BYTES and longest_time % (2 * sizes[0]) == 0:
            sizes[0] *= 2
        return _within_limit("chunk", sizes, item)

    def shards(
        self, dims: Sequence[str], extent: Sequence[int], data_type: str, chunks: Shape, *, timed: bool
    ) -> Shape | None:
        if not (self.sharding or self.shard_shape) or not chunks:
            return None
        sizes = []
        for axis, (dim, size, chunk) in enumerate(zip(dims, extent, chunks, strict=True)):
            whole = chunk if timed and axis == 0 else max(1, -(-size // chunk)) * chunk
            sizes.append((self.shard_shape or {}).get(dim, whole))
            if sizes[-1] % chunk:
                raise ConfigurationError(
                    f"zarr_shard_shape has {sizes[-1]} for {dim}, which is not a multiple of its chunk size "
                    f"{chunk}. Give zarr_chunk_shape and zarr_shard_shape sizes that fit each other."
                )
        item = item_bytes(data_type)
        if timed and not self.shard_shape:
            sizes[0] *= max(1, min(16, _SHARD_BYTES // (math.prod(sizes) * item)))
        return _within_limit("shard", sizes, item)

    def codec_chain(self, data_type: str) -> str:
        if not self.compression:
            return codec_chain(data_type, [])
        return codec_chain(data_type, self.codecs or [ZSTD])


def _within_limit(kind: str, sizes: list[int], item: int) -> Shape:
    if math.prod(sizes) * item > MAX_OBJECT_BYTES:
        raise ConfigurationError(f"A {kind} of shape {sizes} would exceed 5 GiB. Lower zarr_{kind}_shape.")
    return tuple(sizes)


def codec_chain(data_type: str, codecs: Sequence[Mapping[str, Any]], rank: int = 1) -> str:
    """The complete chain, as `Layout.codecs` holds it: a serializer is added unless `codecs` has one."""
    return _codec_chain(data_type, canonical(list(codecs)), rank)


@functools.cache
def _codec_chain(data_type: str, codecs: str, rank: int) -> str:
    name = json.loads(data_type)
    serializer: dict[str, Any] = LITTLE_ENDIAN
    if name in (TEXT, BYTES):
        serializer = {"name": "vlen-utf8" if name == TEXT else "vlen-bytes", "configuration": {}}
    asked = json.loads(codecs)
    if asked in ([], [ZSTD]):
        return canonical([serializer, *asked])
    try:
        return canonical(_checked_by_zarr(dtype_of(data_type), asked, serializer, rank))
    except Exception as error:
        raise ConfigurationError(f"The codecs {codecs} cannot be used: {describe(error)}") from error


def _checked_by_zarr(
    dtype: np.dtype[Any], asked: list[dict[str, Any]], serializer: dict[str, Any], rank: int
) -> list[Any]:
    """zarr fills in the settings that were left out, such as Blosc's type size."""
    import zarr
    from zarr.abc.codec import ArrayArrayCodec, ArrayBytesCodec, BytesBytesCodec
    from zarr.registry import get_codec_class

    with warnings.catch_warnings(action="ignore"):  # that Zarr v3 has yet to specify a type or a codec
        built = [get_codec_class(each["name"]).from_dict({"configuration": {}} | each) for each in asked]
        if any(each["name"] == "sharding_indexed" for each in asked):
            raise ValueError("ask for shards with a shard shape instead")
        numeric = dtype.kind != "O"
        array = zarr.create_array(
            {},
            shape=(1,) * rank,
            dtype=dtype if numeric else str,
            filters=[each for each in built if isinstance(each, ArrayArrayCodec) and numeric],
            serializer=next((each for each in built if isinstance(each, ArrayBytesCodec) and numeric), "auto"),
            compressors=[each for each in built if isinstance(each, BytesBytesCodec)],
        )
        chain: list[Any] = json.loads(json.dumps(array.metadata.to_dict()["codecs"], default=lambda each: each.value))
    own = ("vlen-utf8",) if not numeric else ("bytes",) if dtype.itemsize == 1 else ()
    return [serializer if each["name"] in own else each for each in chain]
