"""A batch's staged writes, as commit sees them."""

import functools

from firecube.engine.format import StagedBatch
from firecube.engine.records import batch_name
from firecube.formats.zarr.assembly import Feed
from firecube.formats.zarr.direct.declared import DeclaredGroup
from firecube.formats.zarr.direct.staging import StagedWrites
from firecube.formats.zarr.fragments import Fragment
from firecube.formats.zarr.layout import Layout
from firecube.formats.zarr.schema import Witness
from firecube.formats.zarr.segments import LAYOUTS

_layouts = functools.lru_cache(256)(LAYOUTS.validate_json)


class Giver:
    def __init__(self, batch: StagedBatch, writes: StagedWrites) -> None:
        self.receipt = batch.receipt
        self.writes = writes
        self.first, self.last = min(batch.positions), max(batch.positions)
        """Of its items, in discovery order."""
        self.files = [item.name for item in self.receipt.items]
        name = batch_name(self.files)
        self.witness = Witness(name, [name])

    @property
    def schema_text(self) -> str:
        return self.receipt.schemas[self.writes.schema_index]

    def declared(self) -> DeclaredGroup:
        return DeclaredGroup.model_validate_json(self.schema_text)

    def layout(self, name: str) -> Layout:
        return _layouts(self.receipt.schemas[self.writes.layouts_index])[name]

    def feed(self, name: str, fragments: list[Fragment]) -> Feed:
        witness = self.witness
        return Feed(layout=self.layout(name), fragments=fragments, runs=[], source=witness.name, files=witness.files)
