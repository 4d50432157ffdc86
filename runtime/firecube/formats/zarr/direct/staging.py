"""Staging a batch's writes, one payload at a time."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from pydantic import Field

from firecube.engine.records import Part
from firecube.engine.staging import BatchStaging
from firecube.formats.zarr import codec
from firecube.formats.zarr.clock import Array
from firecube.formats.zarr.direct.boxes import Box, cell_shape, coalesced
from firecube.formats.zarr.direct.declared import MAX_SLOTS, DeclaredArray
from firecube.formats.zarr.direct.writes import GroupWrites, Write
from firecube.formats.zarr.fragments import Fragment, Writer
from firecube.formats.zarr.layout import Layout
from firecube.formats.zarr.segments import LAYOUTS
from firecube.plugin.times import SECOND, epoch_ns


class StagedWrites(Part):
    """What one batch gives one group."""

    group: str
    schema_index: int
    """This and the next are indexes into the receipt's schemas."""
    layouts_index: int
    fragments: dict[str, list[Fragment]] = Field(default_factory=dict)
    """In the order of the writes."""
    regions: dict[str, list[Box]] = Field(default_factory=dict)
    statics: dict[str, dict[str, list[Fragment]]] = Field(default_factory=dict)
    """Each array's blocks, by the digest of its values."""
    earlier_statics: list[str] = Field(default_factory=list)
    """Arrays that this plugin instance gave in earlier batches, and may have left out for that reason."""
    time_range: tuple[str, str] | None = None


def stage_group(
    writes: GroupWrites, stored: Mapping[str, Layout], given_statics: set[str], staging: BatchStaging
) -> StagedWrites:
    """`given_statics` is the instance's memory of this group, and is added to."""
    layouts = {name: _layout(array, stored.get(name)) for name, array in writes.declared.arrays.items()}
    staged = StagedWrites(
        group=writes.path,
        schema_index=staging.add_schema(writes.declared.model_dump_json()),
        layouts_index=staging.add_schema(LAYOUTS.dump_json(layouts).decode()),
        earlier_statics=sorted(given_statics),
    )
    writer = Writer(staging, write_empty=writes.declared.write_empty)
    for write in writes.statics:
        _stage_static(write, layouts[write.name], writer, staged.statics.setdefault(write.name, {}))
        given_statics.add(write.name)
    boxes, times = defaultdict(list), set(writes.times)
    for write in (write for slot in writes.slots.values() for write in slot):
        values = write.fetch()
        if values.size:
            staged.fragments.setdefault(write.name, []).extend(_stage_timed(write, values, layouts[write.name], writer))
            boxes[write.name].append(write.box)
        if write.name == writes.declared.time_dim and values.dtype.kind == "M" and not np.isnat(values.flat[0]):
            times.add(epoch_ns(values.flat[0]))
        del values  # before the next payload is fetched
    writer.flush()
    staged.regions = {name: coalesced(each) for name, each in boxes.items()}
    if times:
        staged.time_range = time_text(min(times)), time_text(max(times))
    return staged


def time_text(nanoseconds: int) -> str:
    """As appended cubes show a time, which sorts as text."""
    seconds, fraction = divmod(nanoseconds, SECOND)
    return f"{np.datetime64(seconds, 's')}.{fraction:09d}".rstrip("0").removesuffix(".")


def _layout(array: DeclaredArray, stored: Layout | None) -> Layout:
    """The stored layout if the data fits it, so that whole blocks need only be moved."""
    own = array.layout
    return stored if stored and (stored.data_type, len(stored.chunks)) == (own.data_type, len(own.chunks)) else own


def _stage_static(write: Write, layout: Layout, writer: Writer, variants: dict[str, list[Fragment]]) -> None:
    values = write.fetch()
    if (digest := _digest(values, layout)) not in variants:
        blocks = write.box.cells(layout.block, write.box.shape)
        variants[digest] = [writer.block(values[block.within(write.box)], layout, block.origin) for block in blocks]


def _digest(values: Array, layout: Layout) -> str:
    raw = codec.pack(values, layout) if values.dtype.kind == "O" else np.ascontiguousarray(values).view("B")
    return hashlib.sha256(raw).hexdigest()[:32]


def _stage_timed(write: Write, values: Array, layout: Layout, writer: Writer) -> Iterator[Fragment]:
    across = write.array.shape[1:]
    for cell in write.box.cells(cell_shape(layout, across), (MAX_SLOTS, *across)):
        if part := write.box.shared_with(cell):
            stage = writer.block if part == cell and layout.block[0] == 1 else writer.piece
            yield stage(values[part.within(write.box)], layout, part.origin)
