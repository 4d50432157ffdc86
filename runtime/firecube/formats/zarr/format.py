"""Zarr as the engine sees it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from firecube.engine.format import Format, StagedBatch, Target
from firecube.engine.records import Draft, Move
from firecube.engine.staging import Staging
from firecube.errors import ConfigurationError
from firecube.formats.zarr import assembly
from firecube.formats.zarr.group import GroupCommit
from firecube.formats.zarr.hierarchy import Hierarchy
from firecube.formats.zarr.segments import Segment
from firecube.formats.zarr.sources import Staged
from firecube.storage.store import Store


class ZarrFormat(Format):
    """What appended and directly written cubes have in common."""

    name = "zarr"

    def check_target(self, target: Target) -> None:
        if {".zgroup", ".zarray"} & set(target.store.children("")):
            raise ConfigurationError(
                f"{target.store.root} is a Zarr v2 store, and Firecube writes v3. Use a new target."
            )

    def surviving(self, store: Store, outputs: set[str]) -> set[str]:
        return set(filter(Hierarchy(store).is_whole, outputs))

    def assemble(self, tasks: Sequence[Any], staging: Staging) -> list[Move]:
        return assembly.assemble(tasks, staging)


class AppendedZarr(ZarrFormat):
    commit_options = frozenset({"on_duplicate", "on_late"})

    def draft(self, target: Target, batches: Sequence[StagedBatch], staging: Staging) -> Draft:
        groups: dict[str, list[Staged]] = defaultdict(list)
        for batch in batches:
            for segment in map(Segment.model_validate, batch.receipt.parts):
                groups[segment.group].append(Staged(batch, segment))
            batch.receipt.parts.clear()  # With many batches, this copy would double the commit's memory.
        draft, hierarchy = Draft(), Hierarchy(target.store)
        for group, sources in sorted(groups.items()):
            GroupCommit(group, sources, target, hierarchy, staging, self.plugin.engine_config, draft).add_to_draft()
        draft.metadata = hierarchy.stage(staging)
        return draft
