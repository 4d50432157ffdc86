"""A published cube as `inspect`, `verify` and `chunks` show it."""

import bisect
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from firecube.engine.format import Target
from firecube.engine.ledger import PublishedOrigin
from firecube.errors import DamagedDataError
from firecube.formats.zarr import clock
from firecube.formats.zarr.clock import NAT, Array, Clock
from firecube.formats.zarr.hierarchy import Hierarchy
from firecube.formats.zarr.provenance import steps_by_origin
from firecube.formats.zarr.schema import PRESENT, STATE
from firecube.formats.zarr.stored import stored_arrays

_LISTED_GAPS = 100
_GAP = 1.5
"""A step this many times the usual one is a gap. Months of 28 and 31 days are not."""


def groups_of(target: Target) -> list["CubeGroup"]:
    hierarchy = Hierarchy(target.store)
    arrays = (path for path, node in hierarchy.descendants().items() if node["node_type"] == "array")
    return [CubeGroup(target, hierarchy, path) for path in sorted({path.rpartition("/")[0] for path in arrays})]


class CubeGroup:
    def __init__(self, target: Target, hierarchy: Hierarchy, path: str) -> None:
        self.target = target
        self.path = path
        documents = hierarchy.arrays(path)
        self.is_appended = STATE in documents
        # A directly written cube has no state array, and its time is a native datetime array.
        dated = (name for name, each in documents.items() if "datetime64" in str(each["data_type"]))
        slotted = next((name for name in dated if documents[name].get("dimension_names") in ([name], None)), "")
        self.time_dim: str = documents[STATE]["dimension_names"][0] if self.is_appended else slotted
        self.arrays = stored_arrays(hierarchy, path, self.time_dim, named=self.is_appended)

    @functools.cached_property
    def _axis(self) -> tuple[Array, Clock | None, Array]:
        """The times as ticks, their clock, and which steps hold data."""
        if (array := self.arrays.get(self.time_dim)) is None:
            return np.empty(0), None, np.empty(0, bool)
        times, counting = array.read(self.target), array.layout.clock
        if times.dtype.kind == "M":
            times, counting = clock.to_ticks(times)
        elif counting and len(times):
            times, counting = clock.ours(times, counting)
        present = self.arrays[STATE].read(self.target) == PRESENT if self.is_appended else times != NAT
        return times, counting, present

    @property
    def _filled_rows(self) -> Array:
        """In order of time, which a directly written cube's slots need not be."""
        times, _, present = self._axis
        rows = np.flatnonzero(present)
        return rows[np.argsort(times[rows], kind="stable")]

    def show(self, row: int | np.integer[Any]) -> str:
        times, counting, _ = self._axis
        return clock.show(times[row], counting) if row < len(times) else f"slot {row}"

    def describe(self) -> dict[str, Any]:
        variables = {
            name: {
                "dimensions": list(array.dims),
                "shape": array.document["shape"],
                "type": "time" if array.layout.clock else str(array.layout.dtype).replace("object", "text"),
                "units": None if array.layout.clock else array.document.get("attributes", {}).get("units"),
                "chunks": array.layout.stored_order(array.layout.chunks),
                "shards": array.layout.shards and array.layout.stored_order(array.layout.shards),
            }
            for name, array in self.arrays.items()
            if name != STATE
        }
        (times, counting, _), rows = self._axis, self._filled_rows
        steps = np.diff(times[rows])
        gaps = np.flatnonzero(steps > _GAP * np.quantile(steps, 0.5, method="lower")) if len(steps) else steps
        return {
            "variables": variables,
            "time_steps": len(rows),
            "time_start": self.show(rows[0]) if len(rows) else None,
            "time_end": self.show(rows[-1]) if len(rows) else None,
            "calendar": counting and counting.written().calendar,
            "gap_count": len(gaps),
            "gaps": [{"after": self.show(rows[at]), "before": self.show(rows[at + 1])} for at in gaps[:_LISTED_GAPS]],
        }

    @functools.cached_property
    def origins(self) -> list[tuple[PublishedOrigin, Array]]:
        """Each with the rows that still hold what it gave."""
        if not self.is_appended:
            from firecube.formats.zarr.direct import slots_by_origin

            return list(slots_by_origin(self.target.ledger, self.path))
        times, counting, present = self._axis
        found = steps_by_origin(self.target.ledger, self.path, times, counting) if len(times) else ()
        return [(origin, rows[present[rows]]) for origin, rows in found if present[rows].any()]

    def rows_at(self, moment: str) -> Array:
        """The rows whose ISO 8601 time starts with `moment`."""
        rows = self._filled_rows
        first = bisect.bisect_left(rows, moment, key=self.show)
        return rows[first : bisect.bisect_right(rows, moment, key=lambda row: self.show(row)[: len(moment)])]

    def origins_of(self, wanted: Array) -> Iterator[tuple[PublishedOrigin, Array]]:
        is_wanted = set(wanted.tolist()).__contains__
        for origin, rows in reversed(self.origins):
            if shared := sorted(filter(is_wanted, set(rows.tolist()))):
                yield origin, np.array(shared)

    @functools.cached_property
    def _givers(self) -> tuple[Array, Array] | None:
        """Sorted rows, and beside each an index into `origins`. None if the times are damaged."""
        try:
            given = [rows for _, rows in self.origins]
        except DamagedDataError:
            return None
        rows = np.concatenate([np.empty(0, int), *given])
        order = np.argsort(rows)
        return rows[order], np.repeat(np.arange(len(given)), np.array(list(map(len, given)), int))[order]

    @functools.cached_property
    def _files(self) -> list[list[str]]:
        """Of every origin that the group has had, oldest first."""
        return [each.origin.files for each in self.target.ledger.origins() if each.origin.output == self.path]

    def files_behind(self, key: str) -> list[str] | None:
        """The source files that restore a block. None if the key is not one of this group's blocks."""
        for name, array in self.arrays.items():
            if key.startswith(f"{array.path}/") and (origin := array.layout.origin(key[len(array.path) + 1 :])):
                every = self._files
                if self.is_appended and self.time_dim not in array.dims:
                    return every[-1] if every else []
                if name != self.time_dim and self._givers:  # Without the times, any file may be one of them.
                    rows, givers = self._givers
                    first, end = np.searchsorted(rows, [origin[0], origin[0] + array.layout.block[0]])
                    every = [self.origins[index][0].origin.files for index in np.unique(givers[first:end])]
                return sorted({file for files in every for file in files})
        return None
