"""Merging the writes into one cell with each other and with what is stored there."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np
from pydantic import Field

from firecube.engine.records import SEVERAL_FILES, Move
from firecube.engine.staging import Staging
from firecube.errors import DamagedDataError, ResumeConflictError
from firecube.formats.zarr import codec
from firecube.formats.zarr.assembly import Feed, Task, fitted
from firecube.formats.zarr.clock import Array
from firecube.formats.zarr.direct.boxes import Box
from firecube.formats.zarr.direct.regions import Precedence
from firecube.formats.zarr.fragments import Fragment, Reader
from firecube.formats.zarr.values import differing

_WAY_OUT = {
    "refuse": "on_duplicate=first or on_duplicate=last chooses by file name order.",
    "unordered": "An unfinished run batched these files out of order, so on_duplicate cannot choose. "
    "Run `firecube clean --older-than 0` on the target, then the same command again.",
    "stored": "force_reingest=true replaces what is stored; resume_existing=true keeps it.",
}


class Merge(Task):
    """Its feeds are the stored blocks, if any, then the batches. Writes keep their slots, so there are no runs."""

    duplicates: Literal["refuse", "unordered", "first"]
    precedence: Precedence
    recorded: list[Box] = Field(default_factory=list)
    foreign_slots: int = 0


def box_of(fragment: Fragment) -> Box:
    return Box(fragment.origin, fragment.shape)


def merge_all(tasks: Iterable[Any], staging: Staging) -> list[Move]:
    reader = Reader(staging.store)
    return [move for task in map(Merge.model_validate, tasks) for move in _Cell(task, reader).stage(staging)]


class _Cell:
    def __init__(self, task: Merge, reader: Reader) -> None:
        self._task, self._reader, self._layout = task, reader, task.layout
        self._box = Box(task.origin, task.shape)
        fragments = [(feed, fragment) for feed in task.feeds for fragment in feed.fragments]
        self._stored = [fragment for _, fragment in fragments if fragment.is_published]
        self._writes = [(feed, fragment) for feed, fragment in fragments if not fragment.is_published]
        self._values = self._layout.empty(task.shape)
        self._written = np.zeros(task.shape, bool)

    def stage(self, staging: Staging) -> Iterator[Move]:
        self._add_writes()
        stored = {fragment.origin: fragment for fragment in self._stored}
        blocks = self._box.cells(self._layout.block, self._box.end)
        touched = [block for block in blocks if self._written[block.within(self._box)].any()]
        loaded = self._reader.store.map(lambda block: self._load(stored.get(block.origin)), touched)
        for block, old in zip(touched, loaded, strict=True):
            previous, replaces = None, False
            if old is not None:
                previous, replaces = self._add_stored(stored[block.origin], old)
            where = block.within(self._box)
            needed = replaces or self._task.write_empty or not self._layout.is_empty(self._values[where])
            if needed and self._written[where].any():
                data = codec.encode(self._values[where], self._layout, previous if self._layout.shards else None)
                yield staging.put(data).to(self._layout.key(self._task.path, block.origin))

    def _add_writes(self) -> None:
        loaded = self._reader.store.map(lambda each: self._reader.values(each[1], each[0].layout)[0], self._writes)
        for (feed, fragment), values in zip(self._writes, loaded, strict=True):
            if (part := box_of(fragment).shared_with(self._box)) is None:
                continue
            new = fitted(values[part.within(box_of(fragment))], feed, self._task.path, self._layout)
            earlier, taken = self._values[part.within(self._box)], self._written[part.within(self._box)]
            if self._task.duplicates != "first" and taken.any() and (clash := taken & differing(earlier, new)).any():
                raise self._conflict(part, clash, earlier, new, feed)
            np.copyto(earlier, new, where=~taken)
            taken[...] = True

    def _load(self, fragment: Fragment | None) -> tuple[Array, bytes | None] | DamagedDataError | None:
        try:
            return self._reader.values(fragment, self._layout) if fragment else None
        except DamagedDataError as error:
            return error

    def _add_stored(
        self, fragment: Fragment, loaded: tuple[Array, bytes | None] | DamagedDataError
    ) -> tuple[bytes | None, bool]:
        """Returns the stored block's bytes, and whether its key is in use."""
        box, precedence = box_of(fragment), self._task.precedence
        values, written = self._values[box.within(self._box)], self._written[box.within(self._box)]
        known = np.zeros(box.shape, bool)
        for part in filter(None, map(box.shared_with, self._task.recorded)):
            known[part.within(box)] = True
        if isinstance(loaded, DamagedDataError):
            known[: max(0, self._task.foreign_slots - box.origin[0])] = True
            if precedence != "replace" or (known & ~written).any():
                raise loaded
            return None, True
        old, data = loaded
        if precedence != "replace":
            if data is not None:
                self._add_unrecorded(box, old, known)
            if precedence == "compare" and (clash := written & known & differing(old, values)).any():
                raise self._conflict(box, clash, old, values, None)
            written &= ~known
        np.copyto(values, old, where=~written)
        return data, data is not None

    def _add_unrecorded(self, box: Box, old: Array, known: Array) -> None:
        """Another writer left no record, so a write's region counts as stored if it holds anything but fill."""
        parts = [part.within(box) for _, each in self._writes if (part := box.shared_with(box_of(each)))]
        unknown = [(where, old[where][~known[where]]) for where in parts]
        for where, values in unknown:
            if values.size and not self._layout.is_empty(values):
                known[where] = True

    def _conflict(self, box: Box, clash: Array, old: Array, new: Array, later: Feed | None) -> ResumeConflictError:
        """Between the first write to an element and a `later` one, or else the cube."""
        at = np.unravel_index(np.argmax(clash), clash.shape)
        element = Box(tuple(np.add(box.origin, at).tolist()), (1,) * len(at))
        first = next(feed for feed, fragment in self._writes if element.shared_with(box_of(fragment)))
        if later is first:
            givers = f"is written twice by {first.source}"
        else:
            givers = f"is in {first.source} and in {later.source}" if later else f"is in the cube and in {first.source}"
        slot, *across = element.origin
        place = f"at {across}: " if across else ""
        way_out = _WAY_OUT[self._task.duplicates if later else "stored"]
        if SEVERAL_FILES in givers:
            way_out += " To see the very files, run `firecube clean --older-than 0`, then set pipeline_batch_size=1."
        return ResumeConflictError(
            f"Slot {slot} of {self._task.path} {givers} with different values ({place}{old[at]!s} and {new[at]!s}). "
            f"Nothing was published. {way_out}",
            files=list(dict.fromkeys([*first.files, *(later.files if later else ())])),
        )
