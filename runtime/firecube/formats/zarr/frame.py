"""What one group will consist of after a commit: its variables, their layouts, and its metadata."""

import dataclasses
import json
from collections.abc import Sequence

from firecube.errors import ConfigurationError, DamagedDataError, SchemaDriftError
from firecube.formats.zarr.clock import MICROSECONDS
from firecube.formats.zarr.hierarchy import Hierarchy, join
from firecube.formats.zarr.layout import Layout, Shape
from firecube.formats.zarr.schema import STATE, merge, state_variable
from firecube.formats.zarr.sources import CUBE, Cube, Staged
from firecube.formats.zarr.stored import stored_arrays


class Frame:
    """Building it refuses segments whose schemas do not fit each other or the cube."""

    def __init__(self, group: str, sources: Sequence[Staged], hierarchy: Hierarchy) -> None:
        self.group = group
        self._hierarchy = hierarchy
        self.time_dim = sources[0].schema.time_dim
        # The earliest data gives the attributes, so that file order and batch size do not show in the cube.
        self.sources = sorted(sources, key=self._start)
        self.chunking = self.sources[0].schema.chunking
        self.cube = Cube(stored_arrays(hierarchy, group, self.time_dim))
        self._check_cube()
        stored = {name: each.variable(self.time_dim) for name, each in self.cube.arrays.items() if name != STATE}
        distinct: dict[str, Staged] = {}
        for source in self.sources:
            distinct.setdefault(source.schema_text, source)
        self.variables = merge(stored, CUBE, ((source.schema, source.witness()) for source in distinct.values()))
        self.static = [name for name, each in self.variables.items() if self.time_dim not in each.dims]
        self.timed = [name for name in self.variables if name not in (*self.static, self.time_dim)]
        """The variables along time, apart from the time and state arrays."""
        self.variables[STATE] = state_variable(self.time_dim)
        self.layouts = {name: self._layout(name) for name in self.variables}

    def path(self, name: str) -> str:
        return join(self.group, name)

    def across(self, name: str) -> Shape:
        """The shape of one time step."""
        return self.variables[name].extent(self.time_dim)[1:]

    def _start(self, source: Staged) -> tuple[float, int]:
        clock = source.layout(self.time_dim).clock
        scale = 1000 if clock and clock.units == MICROSECONDS else 1
        return source.times[0].item() * scale, int(source.positions[0])

    def _check_cube(self) -> None:
        arrays, where = self.cube.arrays, f"The group {self.group or '/'} of {self._hierarchy.store.root}"
        rebuild = "Delete the group's folder and run again to rebuild it."
        if arrays and (lost := self._hierarchy.lost_arrays(self.group)):
            raise DamagedDataError(f"{where} has lost the array {min(lost)}. {rebuild}")
        if arrays and self.time_dim not in arrays:
            raise SchemaDriftError(f"{where} has no coordinate {self.time_dim!r} to append along. Use a new target.")
        if len({each.extent[0] for each in arrays.values() if self.time_dim in each.dims}) > 1:
            raise DamagedDataError(f"{where} has arrays of different lengths, as after another tool's crash. {rebuild}")

    def _layout(self, name: str) -> Layout:
        variable = self.variables[name]
        if (stored := self.cube.arrays.get(name)) is None:
            return variable.new_layout(name, self.time_dim, self.chunking)
        if variable.clock == stored.layout.clock or name in self.static:
            return stored.layout
        # Dates that nanoseconds cannot count have arrived. The array is written anew under other chunk keys,
        # so that readers of the old metadata never meet the new numbers.
        separator = "." if stored.layout.separator == "/" else "/"
        return dataclasses.replace(stored.layout, clock=variable.clock, separator=separator)

    def unmet_wishes(self) -> list[str]:
        """A cube's layout is fixed when it is created. Another grid is refused; the rest gets a warning."""
        wishes, unmet = self.chunking, []
        for name in self.timed if self.cube.arrays else ():
            stored = self.cube.arrays[name]
            dims = (self.time_dim, *(dim for dim in stored.dims if dim != self.time_dim))
            chunks = dict(zip(dims, stored.layout.chunks, strict=True))
            other = {dim for dim, size in (wishes.chunk_shape or {}).items() if chunks.get(dim, size) != size}
            if other - {self.time_dim}:
                raise ConfigurationError(
                    f"{stored.path} has the chunks {json.dumps(chunks)}, which zarr_chunk_shape cannot change. "
                    "Give the same shape, or ingest into a new target."
                )
            asked = self.variables[name].new_layout(name, self.time_dim, wishes)
            other_shards = (wishes.sharding or wishes.shard_shape) and asked.shards != stored.layout.shards
            other_codecs = (wishes.codecs or not wishes.compression) and asked.codecs != stored.layout.codecs
            if other or other_shards or other_codecs:
                unmet.append(
                    f"{stored.path} keeps the chunks, shards and codecs that it was created with; "
                    "other settings apply only to a new target."
                )
        return unmet[:1]

    def set_metadata(self, steps: int) -> None:
        known = self._hierarchy.node(self.group)
        if not (known and self.cube.arrays):
            first = self.sources[0]
            attrs = json.loads(first.batch.receipt.schemas[first.segment.attrs_index])
            self._hierarchy.set_group(self.group, attrs | (known or {}).get("attributes", {}))
        for name, variable in self.variables.items():
            layout, stored = self.layouts[name], self.cube.arrays.get(name)
            shape = [steps if dim == self.time_dim else n for dim, n in zip(variable.dims, variable.shape, strict=True)]
            if stored and stored.layout == layout:
                document = stored.document | {"shape": shape}
            else:
                document = layout.document(shape, variable.dims, variable.written_attrs())
            self._hierarchy.set(self.path(name), document)
