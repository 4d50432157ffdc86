"""Staging one dataset: a segment is its sorted time steps, not yet placed in the cube."""

import base64
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, TypeAdapter

from firecube.engine.batches import plain
from firecube.engine.records import Part
from firecube.engine.staging import BatchStaging
from firecube.errors import ConfigurationError, IngestorError
from firecube.formats.zarr import codec
from firecube.formats.zarr.chunking import Chunking
from firecube.formats.zarr.clock import NAT, Array
from firecube.formats.zarr.datasets import check_bounds, coordinate_attributes, describe, with_decoded_times
from firecube.formats.zarr.fragments import Fragment, Writer
from firecube.formats.zarr.hierarchy import checked_path
from firecube.formats.zarr.layout import (
    TILE_BYTES,
    Layout,
    Shape,
    canonical,
    grid,
    region,
    time_first,
)
from firecube.formats.zarr.schema import STATE, Schema, Variable

if TYPE_CHECKING:
    import xarray as xr

ANY_ITEM = -1
LAYOUTS = TypeAdapter(dict[str, Layout])


class Segment(Part):
    group: str
    schema_index: int
    """This and the next two are indexes into the receipt's schemas."""
    layouts_index: int
    attrs_index: int
    times: str
    sources: list[tuple[int, int]]
    """Runs of steps: the item's place in the receipt, or ANY_ITEM, and how many steps."""
    fragments: dict[str, list[Fragment]] = Field(default_factory=dict)
    digests: dict[str, str] = Field(default_factory=dict)
    """Of the static variables."""


def pack_times(times: Array) -> str:
    return f"{times.dtype.str} {base64.b64encode(times.tobytes()).decode()}"


def unpack_times(text: str) -> Array:
    dtype, _, data = text.partition(" ")
    return np.frombuffer(base64.b64decode(data), dtype)


class SegmentStager:
    """Stages the datasets that one batch gives one group."""

    def __init__(
        self,
        staging: BatchStaging,
        group: str,
        time_dim: str,
        chunking: Chunking,
        stored: Mapping[str, Layout],
    ) -> None:
        if (first := json.loads(chunking.codec_chain(canonical("float32")))[0]["name"]) != "bytes":
            raise ConfigurationError(f"zarr_codecs takes only compressors, which keep values exact. Remove {first}.")
        self._staging = staging
        self._group = group
        self._time_dim = time_dim
        self._chunking = chunking
        self._stored = stored
        self._writer = Writer(staging, write_empty=chunking.write_empty_chunks)
        self._statics: dict[tuple[str, Layout], list[Fragment]] = {}

    def finish(self) -> None:
        self._writer.flush()

    def stage(self, dataset: "xr.Dataset", sources: Sequence[tuple[int, int]] | None) -> int:
        """Returns the number of time steps."""
        dataset = self._checked(dataset)
        steps = dataset.sizes[self._time_dim]
        if not steps:
            return 0
        items = np.repeat(*np.transpose(sources or [(ANY_ITEM, steps)]))
        if len(items) != steps:
            raise ConfigurationError(f"A DatasetPart declares {len(items)} time steps, but its dataset has {steps}.")
        coordinates = coordinate_attributes(dataset)
        described = {
            checked_path(name, "array"): describe(dataset, str(name), self._time_dim, coordinates.get(name))
            for name in dataset.variables
            if name != STATE
        }
        variables = {name: variable for name, (variable, _) in described.items()}
        check_bounds(variables)
        times = self._times(*described[self._time_dim])
        order = None if (times[1:] >= times[:-1]).all() else np.argsort(times, kind="stable")
        if order is not None:
            times, items = times[order], items[order]

        layouts = {name: self._layout(name, variable) for name, variable in variables.items()}
        schema = Schema(
            time_dim=self._time_dim,
            variables=variables,
            chunking=self._chunking,
            complete=sources is not None,
        )
        attrs = plain(dataset.attrs) | ({"coordinates": coordinates[None]} if None in coordinates else {})
        starts = np.flatnonzero(np.diff(items, prepend=items[0] - 1))
        segment = Segment(
            group=self._group,
            schema_index=self._staging.add_schema(schema.model_dump_json()),
            layouts_index=self._staging.add_schema(LAYOUTS.dump_json(layouts).decode()),
            attrs_index=self._staging.add_schema(json.dumps(attrs)),
            times=pack_times(times),
            sources=list(zip(items[starts].tolist(), np.diff(starts, append=steps).tolist(), strict=True)),
        )
        for name, (variable, data) in described.items():
            if self._time_dim not in variable.dims:
                segment.digests[name], segment.fragments[name] = self._static(data, layouts[name])
            elif name != self._time_dim:
                segment.fragments[name] = list(self._steps(data, layouts[name], order))
        self._staging.parts.append(segment.model_dump(mode="json"))
        return steps

    def _checked(self, dataset: "xr.Dataset") -> "xr.Dataset":
        dims, time_dim = ", ".join(map(str, dataset.sizes)) or "none", self._time_dim
        if time_dim not in dataset.sizes:
            raise IngestorError(
                f"the dataset has no dimension {time_dim!r} to append along (it has: {dims}). "
                "Add or rename that dimension in build_dataset, or set the plugin's time_dim_name."
            )
        if time_dim not in dataset.variables or dataset.variables[time_dim].dims != (time_dim,):
            raise IngestorError(f"the dimension {time_dim!r} has no coordinate, so its steps have no times.")
        for name, variable in dataset.variables.items():
            if variable.dims.count(time_dim) > 1:
                raise IngestorError(f"the variable {name} has the dimension {time_dim!r} twice. Rename one or drop it.")
        for option, shape in (("chunk", self._chunking.chunk_shape), ("shard", self._chunking.shard_shape)):
            for unknown in sorted(set(shape or ()) - set(dataset.sizes)):
                raise ConfigurationError(f"zarr_{option}_shape names {unknown!r}, but the dimensions are: {dims}.")
        return with_decoded_times(dataset)

    def _times(self, variable: Variable, data: Any) -> Array:
        times = np.asarray(data)
        if times.dtype.kind not in "iuf":
            raise IngestorError(f"the coordinate {self._time_dim!r} holds {times.flat[0]!r}, not dates or numbers.")
        if (missing := times == NAT if variable.clock else ~np.isfinite(times)).any():
            raise IngestorError(f"step {np.argmax(missing)} of {self._time_dim!r} has no time.")
        return times

    def _layout(self, name: str, variable: Variable) -> Layout:
        """The stored layout if this data fits it as it is, so that whole blocks need only be moved."""
        stored = self._stored.get(name)
        fits = (
            stored
            and (stored.data_type, len(stored.chunks)) == (variable.data_type, len(variable.dims))
            and stored.axis == variable.axis(self._time_dim)
            and stored.clock == (variable.clock and variable.clock.written())
        )
        return stored if stored and fits else variable.new_layout(name, self._time_dim, self._chunking)

    def _static(self, data: Any, layout: Layout) -> tuple[str, list[Fragment]]:
        values = np.atleast_1d(np.asarray(data)).astype(layout.dtype, copy=False)
        raw = codec.pack(values, layout) if values.dtype.kind == "O" else np.ascontiguousarray(values).view("B")
        digest = hashlib.sha256(raw)
        digest.update(repr((layout.data_type, layout.clock, values.shape)).encode())
        key = digest.hexdigest()[:32], layout
        if key not in self._statics:
            self._statics[key] = [self._writer.piece(values, layout, (0,) * values.ndim)] if values.size else []
        return key[0], self._statics[key]

    def _steps(self, data: Any, layout: Layout, order: Array | None) -> Iterator[Fragment]:
        """Whole blocks on the guess that the segment starts at a block's edge; the rest as pieces."""
        steps, *extent = time_first(data.shape, layout.axis)
        length, tile = layout.block[0], layout.tile(extent)
        whole = steps - steps % length
        fitting = max(1, TILE_BYTES // max(1, layout.nbytes(extent)))
        for first, end, rows in ((0, whole, length * max(1, fitting // length)), (whole, steps, fitting)):
            for start in range(first, end, rows):
                stop = min(start + rows, end)
                wanted = slice(start, stop) if order is None else order[start:stop]
                slab = (
                    data if order is None and stop - start == steps else data[(slice(None),) * layout.axis + (wanted,)]
                )
                values = np.moveaxis(np.asarray(slab), layout.axis, 0).astype(layout.dtype, copy=False)
                cell: Shape = layout.block if start < whole else (len(values), *tile[1:])
                write = self._writer.block if start < whole else self._writer.piece
                for corner, shape in grid(values.shape, cell):
                    yield write(values[region(corner, shape)], layout, (start + corner[0], *corner[1:]))
