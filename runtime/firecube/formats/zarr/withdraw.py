"""Taking steps out of an appended cube. Their slots stay, empty, until a later run fills them."""

import uuid
from collections.abc import Iterator, Mapping

import numpy as np

from firecube.engine.format import Target
from firecube.engine.publish import next_head, publish
from firecube.engine.records import Draft
from firecube.engine.staging import COMMIT_OWNER, Staging
from firecube.formats.zarr.assembly import Task, assemble, with_checksums
from firecube.formats.zarr.clock import Array
from firecube.formats.zarr.inspection import CubeGroup
from firecube.formats.zarr.schema import DELETED, STATE
from firecube.formats.zarr.sources import Cube, tile_tasks
from firecube.formats.zarr.stored import stage_whole
from firecube.formats.zarr.timeline import runs


def withdraw(target: Target, rows: Mapping[CubeGroup, Array]) -> bool:
    """False if another writer committed first."""
    draft = Draft(reopened=[group.path for group in rows])
    with Staging(target.store, COMMIT_OWNER, target.store.threads) as staging:
        for group, emptied in rows.items():
            tasks = list(_tasks(group, emptied))
            with_checksums(tasks, target.ledger)
            draft.moves += assemble(tasks, staging)
            state = group.arrays[STATE]
            before = state.read(target)
            after = before.copy()
            after[emptied] = DELETED
            draft.moves += stage_whole(state.path, state.layout, after, staging, before)
    head = next_head(target, f"delete-span-{uuid.uuid4().hex}", "delete-span")
    return publish(target, head, draft, ([], [staging.folder]))


def _tasks(group: CubeGroup, emptied: Array) -> Iterator[Task]:
    cube = Cube(group.arrays)
    for name, array in group.arrays.items():
        # Time bounds stay: most calendars have no way to say "no time".
        if group.time_dim not in array.dims or array.layout.clock or name in (group.time_dim, STATE):
            continue
        length = array.layout.block[0]
        for start in np.unique(emptied - emptied % length).tolist():
            rows = np.arange(start, min(start + length, array.extent[0]))
            kept = np.setdiff1d(rows, emptied)
            feeds = [cube.feed(name, runs(kept, kept))]
            shape = (len(rows), *array.extent[1:])
            yield from tile_tasks(array.path, array.layout, start, shape, feeds, write_empty=True)
