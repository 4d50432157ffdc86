"""Where a cube's rows come from: staged segments, or the cube itself."""

import bisect
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from firecube.engine.format import StagedBatch
from firecube.engine.records import batch_name
from firecube.formats.zarr.assembly import Feed, Run, Task, overlap
from firecube.formats.zarr.clock import Array
from firecube.formats.zarr.fragments import Fragment
from firecube.formats.zarr.layout import Layout, Shape, grid
from firecube.formats.zarr.schema import Schema, Witness
from firecube.formats.zarr.segments import ANY_ITEM, LAYOUTS, Segment, unpack_times
from firecube.formats.zarr.stored import StoredArray

CUBE = Witness("the cube", [])

_schema = functools.lru_cache(256)(Schema.model_validate_json)
_layouts = functools.lru_cache(256)(LAYOUTS.validate_json)


class Source(ABC):
    @abstractmethod
    def witness(self, row: int | None = None) -> Witness: ...

    @abstractmethod
    def layout(self, name: str) -> Layout: ...

    @abstractmethod
    def fragments(self, name: str, first_row: int, end_row: int) -> Iterable[Fragment]: ...

    def feed(self, name: str, runs: list[Run]) -> Feed:
        needed = {each.origin: each for row, _, count in runs for each in self.fragments(name, row, row + count)}
        witness = self.witness(runs[0][0] if runs else None)
        fragments = list(needed.values())
        return Feed(
            layout=self.layout(name),
            fragments=fragments,
            runs=runs,
            source=witness.name,
            files=witness.files[:1],
        )


class Cube(Source):
    def __init__(self, arrays: Mapping[str, StoredArray]) -> None:
        self.arrays = arrays

    def witness(self, row: int | None = None) -> Witness:
        return CUBE

    def layout(self, name: str) -> Layout:
        return self.arrays[name].layout

    def fragments(self, name: str, first_row: int, end_row: int) -> Iterable[Fragment]:
        return self.arrays[name].fragments(first_row, end_row)


class Staged(Source):
    def __init__(self, batch: StagedBatch, segment: Segment) -> None:
        self.batch = batch
        self.segment = segment
        self.times = unpack_times(segment.times)

    @property
    def schema_text(self) -> str:
        return self.batch.receipt.schemas[self.segment.schema_index]

    @property
    def schema(self) -> Schema:
        return _schema(self.schema_text)

    @functools.cached_property
    def items(self) -> Array:
        """Of each step, the item's place in the receipt."""
        items, counts = np.transpose(self.segment.sources)
        return np.asarray(items).repeat(counts)

    @property
    def positions(self) -> Array:
        """Of each step, its item's place in discovery order."""
        known = self.batch.positions
        items, counts = zip(*self.segment.sources, strict=True)
        return np.repeat([min(known) if item == ANY_ITEM else known[item] for item in items], counts)

    def files(self, item: int) -> list[str]:
        items = self.batch.receipt.items
        return [each.name for each in (items if item == ANY_ITEM else items[item : item + 1])]

    def witness(self, row: int | None = None) -> Witness:
        sources = self.segment.sources
        item = sources[0][0] if not row or len(sources) == 1 else int(self.items[row])
        items = self.batch.receipt.items
        ends = (0, len(items) - 1) if item == ANY_ITEM else (item,)
        name = batch_name([items[index].name for index in dict.fromkeys(ends)])
        return Witness(name, [name])

    def layout(self, name: str) -> Layout:
        return _layouts(self.batch.receipt.schemas[self.segment.layouts_index])[name]

    def fragments(self, name: str, first_row: int, end_row: int) -> Iterable[Fragment]:
        staged = self.segment.fragments[name]
        first = bisect.bisect_right(staged, first_row, key=lambda each: each.origin[0] + each.shape[0])
        return staged[first : bisect.bisect_left(staged, end_row, key=lambda each: each.origin[0])]


def tile_tasks(
    path: str,
    layout: Layout,
    first_row: int,
    shape: Shape,
    feeds: Sequence[Feed],
    *,
    write_empty: bool = False,
) -> list[Task]:
    """Rows across the whole grid, as tasks of bounded size that each read only their own fragments."""
    tasks = []
    for corner, across in grid(shape[1:], layout.tile(shape[1:])[1:]):
        origin, size = (first_row, *corner), (shape[0], *across)
        own = [
            feed.model_copy(update={"fragments": [f for f in feed.fragments if overlap(origin, size, f)]})
            for feed in feeds
        ]
        tasks.append(Task(path=path, layout=layout, origin=origin, shape=size, feeds=own, write_empty=write_empty))
    return tasks
