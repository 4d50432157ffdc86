"""Which times a source file gave, as the ledger keeps it."""

import json
from collections.abc import Iterator

import numpy as np

from firecube.engine.ledger import Ledger, PublishedOrigin
from firecube.formats.zarr import clock
from firecube.formats.zarr.clock import Array, Clock
from firecube.formats.zarr.segments import pack_times, unpack_times


def extent_of(times: Array, counting: Clock | None) -> str:
    return json.dumps([counting, pack_times(times)])


def steps_by_origin(
    ledger: Ledger, group: str, times: Array, counting: Clock | None
) -> Iterator[tuple[PublishedOrigin, Array]]:
    """Each origin with the rows of sorted `times` that still hold what it gave, newest first."""
    taken = np.zeros(len(times), bool)
    for published in reversed([each for each in ledger.origins() if each.origin.output == group]):
        recorded, packed = json.loads(published.origin.extent)
        given = unpack_times(packed)
        if recorded and counting:
            given = clock.convert(given, Clock(*recorded), counting, times.dtype)
        rows = np.searchsorted(times, given).clip(max=len(times) - 1)
        rows = rows[(times[rows] == given) & ~taken[rows]]
        taken[rows] = True
        if len(rows):
            yield published, rows
