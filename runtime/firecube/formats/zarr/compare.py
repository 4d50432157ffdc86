"""Checking that a time which is given twice has the same values both times."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from firecube.engine.format import Target
from firecube.formats.zarr.assembly import compose, with_checksums
from firecube.formats.zarr.clock import Array, show
from firecube.formats.zarr.fragments import Reader
from firecube.formats.zarr.hierarchy import join
from firecube.formats.zarr.layout import TILE_BYTES, Layout, Shape
from firecube.formats.zarr.sources import Source, tile_tasks
from firecube.formats.zarr.timeline import runs
from firecube.formats.zarr.values import differing


@dataclass
class Difference:
    pair: int
    name: str
    left: str
    right: str


class Comparer:
    def __init__(self, target: Target, group: str, arrays: Mapping[str, tuple[Layout, Shape]]) -> None:
        """`arrays` gives the final layout and the extent after time of each variable to compare."""
        self._target = target
        self._group = group
        self._arrays = arrays
        self._reader = Reader(target.store)

    def first_difference(self, left: Source, left_rows: Array, right: Source, right_rows: Array) -> Difference | None:
        for name, (layout, across) in self._arrays.items():
            rows = layout.block[0] * max(1, TILE_BYTES // layout.nbytes(layout.tile(across)))
            for start in range(0, len(left_rows), rows):
                sides = []
                for source, wanted in (
                    (left, left_rows[start : start + rows]),
                    (right, right_rows[start : start + rows]),
                ):
                    feed = source.feed(name, runs(wanted, np.arange(len(wanted))))
                    sides.append(tile_tasks(join(self._group, name), layout, 0, (len(wanted), *across), [feed]))
                    with_checksums(sides[-1], self._target.ledger)
                for tasks in zip(*sides, strict=True):
                    one, other = (compose(task, self._reader).values for task in tasks)
                    if (different := differing(one, other)).any():
                        at = np.unravel_index(np.argmax(different), different.shape)
                        values = show(one[at], layout.clock), show(other[at], layout.clock)
                        return Difference(start + int(at[0]), name, *values)
        return None
