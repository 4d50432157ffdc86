"""Static arrays: compared with each other and the cube, block by block, then written once."""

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
from firecube.formats.zarr.fragments import Reader
from firecube.formats.zarr.schema import Witness
from firecube.formats.zarr.sources import CUBE, Cube
from firecube.formats.zarr.stored import StoredArray
from firecube.formats.zarr.values import differing, is_single_precision
from firecube.plugin.specs import FIRECUBE_STATIC_WRITTEN_ATTR


class StaticArray:
    def __init__(self, path: str, array: DeclaredArray, target: Target) -> None:
        self._path, self._array, self._target = path, array, target
        self._name = path.rpartition("/")[2]
        self._reader = Reader(target.store)
        self._blocks = list(Box.whole(array.extent).cells(array.layout.block, array.extent))

    def settle(
        self, givers: Sequence[Giver], stored: StoredArray | None, staging: Staging, *, may_restore: bool
    ) -> list[Move]:
        variants: dict[str, Feed] = {}
        for giver in givers:
            for digest, fragments in giver.writes.statics.get(self._name, {}).items():
                variants.setdefault(digest, giver.feed(self._name, fragments))
        best, *others = variants.values()
        for other in others:
            self._check_equal(other, best)
            # Of a grid and its rounding, the finer is kept, whichever came first.
            best = other if self._is_rounded(best) else best
        if stored is None or not self._is_written(stored):
            return self._moves(best, staging)
        if self._is_recorded(best):
            return self._moves(best, staging) if may_restore else []
        self._check_equal(best, Cube({self._name: stored}).feed(self._name, [(0, 0, stored.extent[0])]))
        return []

    def _is_written(self, stored: StoredArray) -> bool:
        if stored.document.get("attributes", {}).get(FIRECUBE_STATIC_WRITTEN_ATTR):
            return True
        return any(name != "zarr.json" for name in self._target.store.children(self._path))

    def _is_recorded(self, feed: Feed) -> bool:
        """Whether these very objects were published, which saves reading them."""
        layout = self._array.layout
        if feed.layout != layout:
            return False
        staged = {layout.key(self._path, each.origin): each for each in feed.fragments}
        objects = {key: (each.size, each.checksum) for key, each in staged.items() if each.key}
        return bool(objects) and self._target.ledger.objects(staged) == objects

    def _read(self, feed: Feed, block: Box) -> Array:
        fragments = [fragment for fragment in feed.fragments if block.shared_with(box_of(fragment))]
        rows = (block.origin[0], block.origin[0], block.shape[0])
        own = feed.model_copy(update={"fragments": fragments, "runs": [rows]})
        task = Task(path=self._path, layout=self._array.layout, origin=block.origin, shape=block.shape, feeds=[own])
        with_checksums([task], self._target.ledger)
        return compose(task, self._reader).values

    def _is_rounded(self, feed: Feed) -> bool:
        floating = self._array.layout.dtype.kind == "f"
        return floating and all(is_single_precision(self._read(feed, block)) for block in self._blocks)

    def _check_equal(self, feed: Feed, known: Feed) -> None:
        rounded: bool | None = None
        for block in self._blocks:
            values, others = self._read(feed, block), self._read(known, block)
            if not (different := differing(values, others)).any():
                continue
            if rounded is None:
                rounded = self._is_rounded(feed) or self._is_rounded(known)
            with np.errstate(over="ignore"):
                different = differing(values.astype(np.float32), others.astype(np.float32)) if rounded else different
            if different.any():
                at = np.unravel_index(np.argmax(different), different.shape)
                place = str(np.add(block.origin, at).tolist()) if self._array.shape else ""
                source = Witness(known.source, known.files) if known.files else CUBE
                raise Witness(feed.source, feed.files).differs(
                    f"{self._path}{place}", str(values[at]), source, str(others[at])
                )

    def _moves(self, feed: Feed, staging: Staging) -> list[Move]:
        layout = self._array.layout
        if feed.layout == layout:
            staged = (each for each in feed.fragments if each.key)
            return [Move(each.key, each.size, each.checksum, layout.key(self._path, each.origin)) for each in staged]
        return [
            staging.put(codec.encode(self._read(feed, block), layout)).to(layout.key(self._path, block.origin))
            for block in self._blocks
        ]
