"""Building blocks that several batches, or a batch and stored data, have a share in."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from firecube.engine.ledger import Ledger
from firecube.engine.records import Move, Part
from firecube.engine.staging import Staging
from firecube.errors import SchemaDriftError
from firecube.formats.zarr import codec
from firecube.formats.zarr.clock import Array, InexactError
from firecube.formats.zarr.fragments import Fragment, Reader
from firecube.formats.zarr.layout import Layout, Shape, grid, region
from firecube.formats.zarr.values import converted

type Run = tuple[int, int, int]
"""Consecutive rows: the first in the source, the first in the target, and how many."""


class Feed(Part):
    """Rows of one source. Across the other axes, source and target have the same coordinates."""

    layout: Layout
    fragments: list[Fragment]
    runs: list[tuple[int, int, int]]
    source: str
    """For messages."""
    files: list[str] = Field(default_factory=list)


class Task(Part):
    """One tile of an array. Later feeds overwrite earlier ones."""

    path: str
    layout: Layout
    origin: tuple[int, ...]
    shape: tuple[int, ...]
    feeds: list[Feed]
    write_empty: bool = False
    """An all-fill block must be written if it replaces a stored one, since keys are never deleted."""

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes(self.shape)


@dataclass
class Tile:
    values: Array
    shards: dict[str, bytes]
    """The published shards that were read for it."""


def overlap(origin: Sequence[int], shape: Sequence[int], other: Fragment) -> tuple[Shape, Shape] | None:
    """The origin and shape of what a box and a fragment share across the axes after the first."""
    starts = tuple(map(max, origin[1:], other.origin[1:]))
    boxes = zip(starts, origin[1:], shape[1:], other.origin[1:], other.shape[1:], strict=True)
    sizes = tuple(min(a + a_size, b + b_size) - start for start, a, a_size, b, b_size in boxes)
    return (starts, sizes) if all(size > 0 for size in sizes) else None


def compose(task: Task, reader: Reader) -> Tile:
    tile = Tile(task.layout.empty(task.shape), {})
    wanted = [(feed, fragment) for feed in task.feeds for fragment in feed.fragments]
    loaded = reader.store.map(lambda each: reader.values(each[1], each[0].layout), wanted)
    for (feed, fragment), (values, data) in zip(wanted, loaded, strict=True):
        if data and fragment.is_published and task.layout.shards:
            tile.shards[fragment.key] = data
        if (shared := overlap(task.origin, task.shape, fragment)) is None:
            continue
        inside = region(np.subtract(shared[0], fragment.origin[1:]).tolist(), shared[1])
        outside = region(np.subtract(shared[0], task.origin[1:]).tolist(), shared[1])
        for source, target, count in feed.runs:
            first, end = (
                max(source, fragment.origin[0]),
                min(source + count, fragment.origin[0] + fragment.shape[0]),
            )
            if first < end:
                rows = values[(slice(first - fragment.origin[0], end - fragment.origin[0]), *inside)]
                start = target + first - source - task.origin[0]
                tile.values[(slice(start, start + end - first), *outside)] = fitted(rows, feed, task.path, task.layout)
    return tile


def fitted(values: Array, feed: Feed, path: str, layout: Layout) -> Array:
    try:
        return converted(values, feed.layout, layout)
    except InexactError as error:
        storage = f"{layout.dtype} {layout.clock.units}" if layout.clock else layout.dtype
        raise SchemaDriftError(
            f"The array {path} is stored as {storage}, which cannot hold the value {error} of {feed.source} "
            "exactly. Nothing was published. Ingest all the files into a new target, or leave this one out.",
            files=feed.files[:1],
        ) from None


def assemble(tasks: Iterable[Any], staging: Staging) -> list[Move]:
    reader = Reader(staging.store)
    return [move for task in map(Task.model_validate, tasks) for move in _stage(task, reader, staging)]


def _stage(task: Task, reader: Reader, staging: Staging) -> Iterator[Move]:
    tile, layout = compose(task, reader), task.layout
    for corner, shape in grid(task.shape, layout.block):
        values = tile.values[region(corner, shape)]
        if task.write_empty or not layout.is_empty(values):
            key = layout.key(task.path, np.add(task.origin, corner).tolist())
            yield staging.put(codec.encode(values, layout, tile.shards.get(key))).to(key)


def with_checksums(tasks: Sequence[Task], ledger: Ledger) -> None:
    """Give published fragments their recorded checksums, so that nothing is built on a damaged one."""
    feeds = [feed for task in tasks for feed in task.feeds if feed.fragments and feed.fragments[0].is_published]
    recorded = ledger.objects(fragment.key for feed in feeds for fragment in feed.fragments)
    for feed in feeds:
        feed.fragments = [
            fragment._replace(**recorded[fragment.key]._asdict()) if fragment.key in recorded else fragment
            for fragment in feed.fragments
        ]
