"""Static arrays: compared with each other and the cube, block by block, then written once."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from firecube.engine.format import Target
from firecube.engine.records import Move
from firecube.engine.staging import Staging
from firecube.formats.zarr import codec
from firecube.formats.zarr.assembly import Feed, Task, compose, with_checksums
from firecube.formats.zarr.clock import Array
from firecube.formats.zarr.direct.batches import Giver
from firecube.formats.zarr.direct.boxes import Box
from firecube.formats.zarr.direct.declared import DeclaredArray
from firecube.formats.zarr.direct.merging import box_of
from firecube.formats.zarr.fragments import Fragment, Reader
from firecube.formats.zarr.hierarchy import METADATA
from firecube.formats.zarr.schema import Witness
from firecube.formats.zarr.sources import Cube
from firecube.formats.zarr.stored import StoredArray
from firecube.formats.zarr.values import differing, is_single_precision
from firecube.plugin.specs import FIRECUBE_STATIC_WRITTEN_ATTR


def settle_static(
    path: str,
    array: DeclaredArray,
    givers: Sequence[Giver],
    stored: StoredArray | None,
    target: Target,
    staging: Staging,
    *,
    may_restore: bool,
) -> list[Move]:
    name = path.rpartition("/")[2]
    feeds: dict[str, Feed] = {}
    for giver in givers:
        for digest, fragments in giver.writes.statics.get(name, {}).items():
            feeds.setdefault(digest, giver.feed(name, fragments))
    best, *others = (_Version(path, array, feed, target) for feed in feeds.values())
    for other in others:
        other.check_equals(best)
        # Of a grid and its rounding, the finer is kept, whichever came first.
        best = other if best.is_rounded else best
    if stored is None or not _is_written(stored, target):
        return best.moves(staging)
    if best.is_published():
        return best.moves(staging) if may_restore else []
    best.check_equals(_Version(path, array, Cube({name: stored}).feed(name, [(0, 0, stored.extent[0])]), target))
    return []


def _is_written(stored: StoredArray, target: Target) -> bool:
    marked = stored.document.get("attributes", {}).get(FIRECUBE_STATIC_WRITTEN_ATTR)
    return bool(marked or set(target.store.children(stored.path)) - {METADATA})


class _Version:
    """The values that one batch, or the cube, has for the array."""

    def __init__(self, path: str, array: DeclaredArray, feed: Feed, target: Target) -> None:
        self._path, self._array, self._layout, self._feed, self._target = path, array, array.layout, feed, target
        self._witness = Witness(feed.source, feed.files)
        self._reader = Reader(target.store)

    @functools.cached_property
    def _blocks(self) -> dict[Box, Task]:
        shares: dict[Box, list[Fragment]] = defaultdict(list)
        for fragment in self._feed.fragments:
            for block in box_of(fragment).cells(self._layout.block, self._array.extent):
                shares[block].append(fragment)
        tasks = {}
        for block, fragments in shares.items():
            rows = (block.origin[0], block.origin[0], block.shape[0])
            feed = self._feed.model_copy(update={"fragments": fragments, "runs": [rows]})
            tasks[block] = Task(path=self._path, layout=self._layout, feeds=[feed], **block._asdict())
        with_checksums(list(tasks.values()), self._target.ledger)
        return tasks

    def _read(self, block: Box) -> Array:
        return compose(self._blocks[block], self._reader).values

    @functools.cached_property
    def is_rounded(self) -> bool:
        return self._layout.dtype.kind == "f" and all(is_single_precision(self._read(each)) for each in self._blocks)

    def is_published(self) -> bool:
        """Whether the ledger has these very objects, which saves reading them."""
        staged = {self._layout.key(self._path, each.origin): each for each in self._feed.fragments}
        objects = {key: (each.size, each.checksum) for key, each in staged.items() if each.key}
        return self._feed.layout == self._layout and bool(objects) and self._target.ledger.objects(staged) == objects

    def check_equals(self, known: "_Version") -> None:
        for block in self._blocks:
            values, others = self._read(block), known._read(block)
            different = differing(values, others)
            if different.any() and (self.is_rounded or known.is_rounded):
                with np.errstate(over="ignore"):
                    different = differing(values.astype(np.float32), others.astype(np.float32))
            if different.any():
                at = np.unravel_index(np.argmax(different), different.shape)
                place = str(np.add(block.origin, at).tolist()) if self._array.shape else ""
                raise self._witness.differs(f"{self._path}{place}", str(values[at]), known._witness, str(others[at]))

    def moves(self, staging: Staging) -> list[Move]:
        key = functools.partial(self._layout.key, self._path)
        if self._feed.layout == self._layout:
            staged = (each for each in self._feed.fragments if each.key)
            return [Move(each.key, each.size, each.checksum, key(each.origin)) for each in staged]
        return [staging.put(codec.encode(self._read(each), self._layout)).to(key(each.origin)) for each in self._blocks]
