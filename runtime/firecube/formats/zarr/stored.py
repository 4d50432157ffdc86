"""The arrays that a cube already has."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from firecube.engine.format import Target
from firecube.engine.records import Move, checksum
from firecube.engine.staging import Staging
from firecube.errors import SchemaDriftError
from firecube.formats.zarr import codec
from firecube.formats.zarr.clock import Array, clock_of
from firecube.formats.zarr.fragments import Fragment, Reader
from firecube.formats.zarr.hierarchy import Hierarchy, join
from firecube.formats.zarr.layout import (
    Document,
    Layout,
    Shape,
    float_from_attribute,
    grid,
    region,
    time_first,
)
from firecube.formats.zarr.schema import Variable
from firecube.formats.zarr.values import differing

_FEW_BLOCKS = 4


@dataclass
class StoredArray:
    path: str
    document: Document
    layout: Layout

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.document.get("dimension_names") or ())

    @property
    def extent(self) -> Shape:
        return time_first(self.document["shape"], self.layout.axis) or (1,)

    def variable(self, time_dim: str) -> Variable:
        attrs: dict[str, Any] = dict(self.document.get("attributes", {}))
        floating = self.layout.dtype.kind == "f"
        if self.layout.clock or (floating and math.isnan(float_from_attribute(attrs.get("_FillValue", 0.0)))):
            attrs.pop("_FillValue", None)
        return Variable(
            dims=self.dims,
            shape=tuple(0 if dim == time_dim else n for dim, n in zip(self.dims, self.document["shape"], strict=True)),
            data_type=self.layout.data_type,
            attrs=attrs,
            clock=self.layout.clock,
            is_coordinate=self.dims == (self.path.rpartition("/")[2],),
        )

    def fragments(self, first_row: int, end_row: int) -> Iterator[Fragment]:
        """The blocks that hold these rows."""
        rows, block = self.extent[0], self.layout.block
        for start in range(first_row - first_row % block[0], min(end_row, rows), block[0]):
            for corner, shape in grid(self.extent[1:], block[1:]):
                origin = (start, *corner)
                yield Fragment(origin, (min(block[0], rows - start), *shape), self.layout.key(self.path, origin))

    def read(self, target: Target) -> Array:
        """The whole array, checked against the ledger."""
        fragments = list(self.fragments(0, self.extent[0]))
        recorded = target.ledger.objects(fragment.key for fragment in fragments)
        if len(fragments) > _FEW_BLOCKS:  # Most blocks of a sparse array are absent.
            present = {key for key, _ in target.store.walk(self.path)} | recorded.keys()
            fragments = [fragment for fragment in fragments if fragment.key in present]
        fragments = [f._replace(**recorded[f.key]._asdict()) if f.key in recorded else f for f in fragments]
        whole, reader = self.layout.empty(self.extent), Reader(target.store)
        blocks = target.store.map(lambda fragment: reader.values(fragment, self.layout)[0], fragments)
        for fragment, values in zip(fragments, blocks, strict=True):
            whole[region(fragment.origin, fragment.shape)] = values
        return whole

    def restoring(self, values: Array, target: Target, staging: Staging) -> list[Move] | None:
        """Moves that mend a damaged array, if `values` encode to the very objects that were recorded."""
        fragments = {fragment.key: fragment for fragment in self.fragments(0, self.extent[0])}
        if values.shape != self.extent:
            return None
        moves = []
        for key, recorded in target.ledger.objects(fragments).items():
            data = codec.encode(values[region(fragments[key].origin, fragments[key].shape)], self.layout)
            if (len(data), checksum(data)) != recorded:
                return None
            moves.append(staging.put(data).to(key))
        return moves or None


def stored_arrays(hierarchy: Hierarchy, group: str, time_dim: str, *, named: bool = True) -> dict[str, StoredArray]:
    """`named` insists on dimension names, without which nothing can be appended."""
    documents = hierarchy.arrays(group)
    # By the CF conventions, bounds have their coordinate's units.
    parents = {
        str(attrs.get(key)): attrs
        for attrs in (document.get("attributes", {}) for document in documents.values())
        for key in ("bounds", "climatology")
    }
    arrays = {}
    for name, document in documents.items():
        path, dims = join(group, name), list(document.get("dimension_names") or ())
        if named and len(dims) != len(document["shape"]):
            raise SchemaDriftError(f"The stored array {path} has no dimension names. Ingest into a new target.")
        inherited = {key: value for key, value in parents.get(name, {}).items() if key in ("units", "calendar")}
        clock = clock_of(inherited | document.get("attributes", {}))
        axis = dims.index(time_dim) if time_dim in dims else 0
        arrays[name] = StoredArray(path, document, Layout.read(path, document, axis, clock))
    return arrays


def stage_whole(
    path: str,
    layout: Layout,
    values: Array,
    staging: Staging,
    old: Array | None = None,
    *,
    write_empty: bool = False,
) -> list[Move]:
    """Stage the blocks in which an array that is held in memory differs from its `old`, published self."""
    old = layout.empty((0, *values.shape[1:])) if old is None else old
    changed = differing(values[: len(old)], old).any(axis=tuple(range(1, values.ndim)))
    first_row = int(np.argmax(changed)) if changed.any() else len(old)
    first_row -= first_row % layout.block[0]
    moves = []
    for corner, shape in grid((len(values) - first_row, *values.shape[1:]), layout.block):
        origin = (corner[0] + first_row, *corner[1:])
        new, before = values[region(origin, shape)], old[region(origin, shape)]
        added = new[len(before) :]
        if differing(new[: len(before)], before).any() or (added.size and (write_empty or not layout.is_empty(added))):
            key = layout.key(path, origin)
            previous = staging.store.read_if_present(key) if layout.shards and before.size else None
            moves.append(staging.put(codec.encode(new, layout, previous)).to(key))
    return moves
