"""Which regions are stored and who gave them, as the ledger's origins keep it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
from pydantic import Field, ValidationError

from firecube.engine.ledger import Ledger, PublishedOrigin
from firecube.engine.records import Part
from firecube.errors import ManifestError
from firecube.formats.zarr.clock import Array
from firecube.formats.zarr.direct.boxes import Box

type Precedence = Literal["compare", "keep", "replace"]
"""What a run does where the cube already has values."""


class Extent(Part):
    regions: dict[str, list[Box]] = Field(default_factory=dict)
    precedence: Precedence = "compare"
    foreign_slots: int = 0
    """How long the group was when we took it over from a writer that left no such records."""

    def text(self) -> str:
        """It starts with its last slot, so that an append passes over all history without parsing any."""
        ends = (box.end[0] for boxes in self.regions.values() for box in boxes)
        return f"{_sortable(max(ends, default=self.foreign_slots) - 1)} {self.model_dump_json(exclude_defaults=True)}"


def _sortable(slot: int) -> str:
    return f"{slot:012d}"


def _extents(ledger: Ledger, group: str, first_slot: int) -> Iterator[tuple[PublishedOrigin, Extent]]:
    for published in ledger.origins(least_extent=_sortable(first_slot)):
        if published.origin.output == group:
            try:
                yield published, Extent.model_validate_json(published.origin.extent.partition(" ")[2])
            except ValidationError:
                raise ManifestError(
                    f"The ledger's record of the group {group or '/'} is not that of a directly written cube. "
                    "Ingest into a new target."
                ) from None


def recorded_from(ledger: Ledger, group: str, first_slot: int) -> Extent:
    """At least all that is recorded of the slots from `first_slot` on."""
    recorded = Extent()
    for _, extent in _extents(ledger, group, first_slot):
        recorded.foreign_slots = max(recorded.foreign_slots, extent.foreign_slots)
        for name, boxes in extent.regions.items():
            recorded.regions.setdefault(name, []).extend(boxes)
    return recorded


def slots_by_origin(ledger: Ledger, group: str) -> Iterator[tuple[PublishedOrigin, Array]]:
    """Each origin with the sorted slots that still hold something that it gave. A slot may have several."""
    extents = list(_extents(ledger, group, 0))
    foreign = max((extent.foreign_slots for _, extent in extents), default=0)

    def rank(each: tuple[PublishedOrigin, Extent]) -> int:
        return -each[0].commit if each[1].precedence == "replace" else each[0].commit

    taken: dict[tuple[str, int], list[Box]] = defaultdict(list)
    for published, extent in sorted(extents, key=rank):
        slots = set()
        for name, boxes in extent.regions.items():
            for box in boxes:
                across = Box((0, *box.origin[1:]), (1, *box.shape[1:]))
                for slot in box.slots:
                    if not _is_covered(across, taken[name, slot]):
                        taken[name, slot].append(across)
                        slots.add(slot)
        # Whether it yielded to another writer's values was not recorded.
        if named := [slot for slot in sorted(slots) if slot >= foreign or extent.precedence != "keep"]:
            yield published, np.array(named)


def _is_covered(box: Box, others: Iterable[Box]) -> bool:
    left = [box]
    for other in others:
        left = [part for each in left for part in each.without(other)]
    return not left
