"""Arithmetic on rectangular parts of an array."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from firecube.formats.zarr.layout import Layout, region


class Box(NamedTuple):
    origin: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def between(cls, starts: Iterable[int], ends: Iterable[int]) -> "Box":
        origin = tuple(starts)
        return cls(origin, tuple(end - start for start, end in zip(origin, ends, strict=True)))

    @classmethod
    def whole(cls, shape: Sequence[int]) -> "Box":
        return cls((0,) * len(shape), tuple(shape))

    @property
    def end(self) -> tuple[int, ...]:
        return tuple(map(int.__add__, self.origin, self.shape))

    @property
    def slots(self) -> range:
        return range(self.origin[0], self.origin[0] + self.shape[0])

    def shared_with(self, other: "Box") -> "Box | None":
        shared = Box.between(map(max, self.origin, other.origin), map(min, self.end, other.end))
        return shared if min(shared.shape) > 0 else None

    def within(self, outer: "Box") -> tuple[slice, ...]:
        """Where this box is in an array that holds the values of `outer`."""
        return region(list(map(int.__sub__, self.origin, outer.origin)), self.shape)

    def cells(self, size: Sequence[int], extent: Sequence[int]) -> Iterator["Box"]:
        """The cells that it touches in a grid, cut off at `extent`."""
        edges = zip(self.origin, self.end, size, strict=True)
        for origin in itertools.product(*(range(start - start % step, end, step) for start, end, step in edges)):
            yield Box.between(origin, map(min, map(int.__add__, origin, size), extent))

    def without(self, other: "Box") -> list["Box"]:
        if (shared := self.shared_with(other)) is None:
            return [self]
        parts, starts, ends = [], list(self.origin), list(self.end)
        for axis, (first, last) in enumerate(zip(shared.origin, shared.end, strict=True)):
            for start, end in ((starts[axis], first), (last, ends[axis])):
                starts[axis], ends[axis] = start, end
                parts += [Box.between(starts, ends)] * (start < end)
            starts[axis], ends[axis] = first, last
        return parts


def cell_shape(layout: Layout, across: Sequence[int]) -> tuple[int, ...]:
    """Blocks that are long in time are often narrow, and a piece for each would be tiny."""
    return layout.block if layout.block[0] == 1 else layout.tile(across)


def coalesced(boxes: Iterable[Box]) -> list[Box]:
    """The same elements in few boxes: stripes become slots, and slots become runs."""
    merged = list(boxes)
    rank = len(merged[0].shape) if merged else 0
    for axis in (*range(1, rank), 0):

        def across(box: Box, axis: int = axis) -> tuple[int, ...]:
            return (*box.origin[:axis], *box.origin[axis + 1 :], *box.shape[:axis], *box.shape[axis + 1 :])

        ordered, merged = sorted(merged, key=lambda box: (across(box), box.origin)), []
        for box in ordered:
            if merged and across(merged[-1]) == across(box) and box.origin[axis] <= merged[-1].end[axis]:
                merged[-1] = Box.between(merged[-1].origin, map(max, merged[-1].end, box.end))
            else:
                merged.append(box)
    return merged
