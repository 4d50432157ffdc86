"""A plugin's schema as data that receipts can hold, with every default filled in."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from firecube.engine.batches import plain
from firecube.engine.records import Part
from firecube.errors import ConfigurationError, describe
from firecube.formats.zarr.chunking import Chunking, codec_chain
from firecube.formats.zarr.clock import InexactError
from firecube.formats.zarr.direct.payloads import typed
from firecube.formats.zarr.hierarchy import checked_path, join
from firecube.formats.zarr.layout import (
    BYTES,
    TEXT,
    ZSTD,
    Layout,
    Shape,
    canonical,
    data_type_of,
    dtype_of,
    fill_json,
    float_attribute,
)
from firecube.plugin.specs import ZarrArraySpec, ZarrGroupSpec
from firecube.storage.store import MAX_OBJECT_BYTES

MAX_SLOTS = 100_000_000


class DeclaredArray(Part):
    shape: tuple[int, ...]
    """With 0 for time."""
    timed: bool
    layout: Layout
    dims: tuple[str, ...] | None
    attrs: dict[str, Any]
    has_fill: bool = True
    has_asked_blocks: bool = False
    """Its chunks and shards are the plugin's or the user's choice, not ours."""
    least_slots: int = 0
    implied: bool = False
    """The time coordinate of a group that does not declare it."""

    @property
    def extent(self) -> Shape:
        return self.shape or (1,)


class DeclaredGroup(Part):
    time_dim: str
    arrays: dict[str, DeclaredArray]
    attrs: dict[str, Any]
    write_empty: bool


def declare(specs: object, time_dim: str, chunking: Chunking) -> dict[str, DeclaredGroup]:
    if not isinstance(specs, list | tuple) or not all(isinstance(spec, ZarrGroupSpec) for spec in specs):
        raise ConfigurationError(f"zarr_schema must return a list of ZarrGroupSpec, not {specs!r:.80}.")
    groups: dict[str, DeclaredGroup] = {}
    for spec in specs:
        if (path := checked_path(spec.group, "group")) in groups:
            raise ConfigurationError(f"zarr_schema declares the group {path!r} twice.")
        groups[path] = DeclaredGroup(
            time_dim=time_dim,
            arrays=_arrays(path, spec, time_dim, chunking),
            attrs=plain(dict(spec.attrs or {})),
            write_empty=chunking.write_empty_chunks,
        )
    arrays = {join(path, name) for path, group in groups.items() for name in group.arrays}
    for path in groups:
        if clash := next((each for each in arrays if f"{path}/".startswith(f"{each}/")), None):
            raise ConfigurationError(f"zarr_schema declares {clash} both as an array and as a group.")
    return groups


def _arrays(path: str, group: ZarrGroupSpec, time_dim: str, chunking: Chunking) -> dict[str, DeclaredArray]:
    arrays: dict[str, DeclaredArray] = {}
    for spec in group.arrays:
        if (name := checked_path(spec.name, "array")) in arrays:
            raise ConfigurationError(f"zarr_schema declares the array {join(path, name)} twice.")
        try:
            arrays[name] = _array(spec, group.coord_names, time_dim, chunking)
        except (TypeError, ValueError, OverflowError, ConfigurationError) as error:
            cause = describe(error) if isinstance(error, ConfigurationError) else f"{error}."
            raise ConfigurationError(f"zarr_schema cannot declare the array {join(path, name)}: {cause}") from None
    return arrays


def implied_coordinate(time_dim: str, unit: str) -> DeclaredArray:
    spec = ZarrArraySpec(time_dim, (0,), f"datetime64[{unit}]", dimension_names=(time_dim,))
    return _array(spec, (), time_dim, Chunking()).model_copy(update={"implied": True})


def _array(spec: ZarrArraySpec, coord_names: Collection[str], time_dim: str, chunking: Chunking) -> DeclaredArray:
    dims = tuple(spec.dimension_names) if spec.dimension_names else None
    is_coordinate = spec.name in coord_names and spec.name != time_dim and dims is not None and time_dim not in dims
    timed = bool(spec.time_indexed and spec.shape and not is_coordinate)
    if timed and time_dim in (dims or ())[1:]:
        raise ValueError(f"{time_dim} must be its first dimension")
    if (spec.expected_time_count or 0) > MAX_SLOTS:
        raise ValueError(f"an array has at most {MAX_SLOTS:,} slots")
    shape = tuple(0 if timed and axis == 0 else int(size) for axis, size in enumerate(spec.shape))
    data_type = _data_type(spec.dtype)
    chunks, shards = _blocks(spec, dims or (time_dim,) * timed + ("",) * (len(shape) - timed), shape, timed, chunking)
    layout = Layout(data_type, _codecs(spec, data_type, chunking), _fill(spec.fill_value, data_type), chunks, shards)
    if layout.nbytes(layout.block) > MAX_OBJECT_BYTES:
        raise ValueError(f"chunks and shards are limited to 5 GiB, which {layout.block} exceeds")
    has_fill = spec.fill_value is not None
    return DeclaredArray(
        shape=shape,
        timed=timed,
        layout=layout,
        dims=dims,
        attrs=plain(dict(spec.attrs or {})) | (_fill_attribute(layout) if has_fill else {}),
        has_fill=has_fill,
        has_asked_blocks=bool(spec.chunks or shards or (chunking.chunk_shape and dims != (spec.name,))),
        least_slots=int(spec.expected_time_count or 0),
    )


def _data_type(declared: Any) -> str:
    dtype = np.dtype(str if isinstance(declared, str) and declared == TEXT else declared)
    if dtype.kind in "OT" or (dtype.kind in "US" and not dtype.itemsize):
        return canonical(BYTES if dtype.kind == "S" else TEXT)
    if dtype.kind in "mM" and np.datetime_data(dtype)[0] == "generic":
        raise ValueError(f"{dtype} needs a unit, as in {dtype}[ns]")
    return data_type_of(dtype.newbyteorder("="))


def _blocks(
    spec: ZarrArraySpec, dims: tuple[str, ...], shape: Shape, timed: bool, chunking: Chunking
) -> tuple[Shape, Shape | None]:
    if declared := spec.chunks or spec.shards:
        return tuple(map(int, declared)), tuple(map(int, spec.shards)) if spec.shards else None
    shaping = Chunking() if dims == (spec.name,) else chunking  # Readers load an index whole.
    data_type = _data_type(spec.dtype)
    chunks = shaping.chunks(dims, shape, data_type, timed=timed)
    return chunks, shaping.shards(dims, shape, data_type, chunks, timed=timed)


def _codecs(spec: ZarrArraySpec, data_type: str, chunking: Chunking) -> str:
    if spec.filters is None and spec.serializer is None and spec.compressors is None:
        return chunking.codec_chain(data_type)
    if not chunking.compression:
        raise ValueError("it has codecs of its own, which zarr_compression=false contradicts")
    if spec.filters and dtype_of(data_type).kind == "O":
        raise ValueError("text cannot have filters")
    codecs = plain([*spec.codecs, *([ZSTD] if spec.compressors is None else [])])
    return codec_chain(data_type, codecs, len(spec.shape))


def _fill(value: Any, data_type: str) -> str:
    dtype = dtype_of(data_type)
    if value is None and dtype.kind in "OUS":
        return canonical("")
    if value is None:
        return fill_json(data_type, np.array("NaT", dtype)[()] if dtype.kind in "mM" else np.zeros((), dtype)[()])
    if dtype.kind in "fc" or (dtype.kind in "mM" and isinstance(value, str) and value == "NaT"):
        # A fill value is a mark and not data, so -999.9 may be rounded.
        return fill_json(data_type, np.array(value, dtype)[()])
    try:
        return fill_json(data_type, typed(np.asarray(value), data_type)[()])
    except InexactError:
        raise ValueError(f"the type {dtype} cannot hold the fill_value {value!r}") from None


def _fill_attribute(layout: Layout) -> dict[str, Any]:
    """xarray masks by this, not by the array's own fill value."""
    if isinstance(layout.fill_value, str):
        return {"_FillValue": str(layout.fill_value)}
    if layout.dtype.kind in "biu":
        return {"_FillValue": layout.fill_value.item()}
    finite = layout.dtype.kind == "f" and math.isfinite(layout.fill_value)
    return {"_FillValue": float_attribute(float(layout.fill_value))} if finite else {}


def check_options_apply(groups: Collection[DeclaredGroup], chunking: Chunking, supplied: Collection[str]) -> None:
    """They shape only arrays that declare no chunks, unless the plugin reads them itself."""
    arrays = [array for group in groups for array in group.arrays.values()]
    unmet = ["zarr_sharding"] if chunking.sharding and not any(array.layout.shards for array in arrays) else []
    for kind, asked in (("chunk", chunking.chunk_shape), ("shard", chunking.shard_shape)):
        given = {
            (dim, size)
            for group in groups
            for array in group.arrays.values()
            for dims in [array.dims or (group.time_dim,) * array.timed]
            for dim, size in zip(dims, getattr(array.layout, f"{kind}s") or (), strict=False)
        }
        unmet += [f"zarr_{kind}_shape"] * (not given.issuperset((asked or {}).items()))
    for option in filter(supplied.__contains__, unmet):
        raise ConfigurationError(
            f"The option {option} has no effect on this plugin's arrays: they declare their own chunks, or do "
            "not name the dimension. Remove it, or change zarr_schema."
        )
