"""Sorting one array's writes into cells: a move where a staged block fits an empty place, else a merge."""

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from firecube.engine.format import Target
from firecube.engine.records import Move
from firecube.formats.zarr.assembly import Feed
from firecube.formats.zarr.direct.batches import Giver
from firecube.formats.zarr.direct.boxes import Box, cell_shape, coalesced
from firecube.formats.zarr.direct.declared import DeclaredArray
from firecube.formats.zarr.direct.merging import Merge, box_of
from firecube.formats.zarr.direct.regions import Extent
from firecube.formats.zarr.fragments import WHOLE_BLOCK, Fragment
from firecube.formats.zarr.sources import CUBE
from firecube.formats.zarr.stored import StoredArray

type Share = dict[Giver, list[Fragment]]


@dataclass
class Rules:
    """What holds for all arrays of a group."""

    slots: int
    recorded: Extent
    """Its precedence is this run's."""
    on_duplicate: str
    interleaved: Collection[Giver]
    write_empty: bool


class TimedArray:
    def __init__(self, path: str, array: DeclaredArray, stored: StoredArray | None, rules: Rules) -> None:
        self._path, self._layout, self._rules = path, array.layout, rules
        self._name = path.rpartition("/")[2]
        self._extent = (rules.slots, *array.shape[1:])
        self._stored_extent = stored.extent if stored else (0, *array.shape[1:])
        self._cell = cell_shape(array.layout, array.shape[1:])

    def place(self, givers: Sequence[Giver], target: Target) -> tuple[list[Move], list[Merge]]:
        """`givers` are in the order in which they win."""
        shares: dict[Box, Share] = defaultdict(lambda: defaultdict(list))
        order = -1 if self._rules.on_duplicate == "last" else 1
        for giver in givers:
            for fragment in giver.writes.fragments.get(self._name, [])[::order]:
                for cell in box_of(fragment).cells(self._cell, self._extent):
                    shares[cell][giver].append(fragment)
        recorded = self._recorded_by_row(sorted({cell.origin[0] for cell in shares}))
        regions = {cell: list(filter(None, map(cell.shared_with, recorded[cell.origin[0]]))) for cell in shares}
        fitting = {cell: block for cell, share in shares.items() if (block := self._fitting_block(share))}
        for cell in self._occupied(fitting, regions, target):
            del fitting[cell]
        moves = [
            Move(each.key, each.size, each.checksum, self._key(cell)) for cell, each in fitting.items() if each.key
        ]
        return moves, [self._merge(cell, shares[cell], regions[cell]) for cell in sorted(shares.keys() - fitting)]

    def _key(self, block: Box) -> str:
        return self._layout.key(self._path, block.origin)

    def _recorded_by_row(self, rows: list[int]) -> dict[int, list[Box]]:
        """By the first slot of each row of cells."""
        found = defaultdict(list)
        for box in coalesced(self._rules.recorded.regions.get(self._name, ())):
            first = bisect.bisect_right(rows, box.origin[0] - self._cell[0])
            for row in rows[first : bisect.bisect_left(rows, box.end[0])]:
                found[row].append(box)
        return found

    def _fitting_block(self, share: Share) -> Fragment | None:
        (giver, fragments), *others = share.items()
        alone = not others and len(fragments) == 1
        fits = alone and fragments[0].offset == WHOLE_BLOCK and giver.layout(self._name) == self._layout
        return fragments[0] if fits else None

    def _occupied(self, fitting: dict[Box, Fragment], regions: dict[Box, list[Box]], target: Target) -> list[Box]:
        """The cells that a move would not settle, since something is stored there."""
        inside = [cell for cell in fitting if cell.origin[0] < self._stored_extent[0]]
        if self._rules.recorded.precedence == "replace":
            return [cell for cell in inside if not fitting[cell].key]
        taken = target.store.map(lambda cell: regions[cell] or target.store.stat(self._key(cell)), inside)
        return [cell for cell, is_taken in zip(inside, taken, strict=True) if is_taken]

    def _merge(self, cell: Box, share: Share, recorded: list[Box]) -> Merge:
        rules = self._rules
        unordered = sum(giver in rules.interleaved for giver in share) > 1
        return Merge(
            path=self._path,
            layout=self._layout,
            origin=cell.origin,
            shape=cell.shape,
            feeds=[*self._stored_feed(cell), *(giver.feed(self._name, own) for giver, own in share.items())],
            write_empty=rules.write_empty,
            duplicates="refuse" if rules.on_duplicate == "refuse" else "unordered" if unordered else "first",
            precedence=rules.recorded.precedence,
            recorded=recorded,
            foreign_slots=rules.recorded.foreign_slots,
        )

    def _stored_feed(self, cell: Box) -> Iterable[Feed]:
        if cell.origin[0] < self._stored_extent[0]:
            blocks = [
                Fragment(*block, self._key(block)) for block in cell.cells(self._layout.block, self._stored_extent)
            ]
            yield Feed(layout=self._layout, fragments=blocks, runs=[], source=CUBE.name)
