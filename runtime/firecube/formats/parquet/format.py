"""Parquet as the engine sees it."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from firecube.engine.format import Format, PlannedRun, Restage, StagedBatch, Target
from firecube.engine.records import Draft, Item, Move
from firecube.engine.staging import Staging
from firecube.errors import ResumeConflictError
from firecube.formats.parquet import attributes
from firecube.formats.parquet.records import published_parts
from firecube.formats.parquet.settings import TableSettings
from firecube.plugin.writer import CONTROL_FOLDER
from firecube.storage.store import Store

_REFERENCE_RUNS = f"{CONTROL_FOLDER}/runs"
_NOT_DATA = {CONTROL_FOLDER, "lost+found", ".DS_Store"}


class ParquetFormat(Format):
    name = "parquet"
    commit_options = frozenset({"on_change"})
    unique_batch_ids = True
    imports = ("firecube.formats.parquet.stager",)

    @property
    def _template(self) -> TableSettings:
        return cast(TableSettings, self.plugin)

    def check_target(self, target: Target) -> None:
        root = target.store.root
        if target.head.format == self.name:
            if not self._template._settings.parquet_append:
                raise ResumeConflictError(
                    f"The Parquet target {root} holds a finished run, and resume_existing and force_reingest cannot "
                    "tell which rows to keep. Use a new, empty target, or add new files with parquet_append=true."
                )
            self._check_layout(target)
        elif target.head.format or any(_foreign_objects(target.store)):
            raise ResumeConflictError(
                f"The Parquet target {root} already holds data or a run that is not this Firecube's, so nothing "
                "says which files it has rows of. Use a new, empty target."
            )

    def _check_layout(self, target: Target) -> None:
        settings = self._template._settings
        parts = {part.key: part.extent for part in published_parts(target.ledger)}
        for option, own, stored in (
            ("parquet_partition_by", settings.partition_names, {key: e.partition_by for key, e in parts.items()}),
            ("parquet_geometry", settings.parquet_geometry or [], {key: e.geometry for key, e in parts.items()}),
        ):
            others = {key for key in parts if stored[key] != own}
            if others and (key := min(self.surviving(target, others), default=None)):
                raise ResumeConflictError(
                    f"The stored group {parts[key].group} has {option}={stored[key]}, and this run {own}. "
                    "Use the same, or a new target."
                )

    def check_republished(self, target: Target, items: Sequence[Item]) -> None:
        """Whether they have changed shows only once they are read."""
        engine = self.plugin.engine_config
        if engine.force_reingest and engine.on_change != "replace":
            raise ResumeConflictError(
                f"{items[0].name} is already in the dataset, and force_reingest would read it again. Leave that option "
                "out, or add on_change=replace to replace the rows that it gave.",
                files=[items[0].name],
            )

    def has_changes_of_its_own(self, target: Target) -> bool:
        return bool(target.head.format and attributes.amended(target.store, self._template._settings.attrs))

    def surviving(self, target: Target, outputs: set[str]) -> set[str]:
        recorded = target.ledger.objects(outputs)
        return {key for key, stat in target.store.walk("") if key in recorded and stat.size == recorded[key].size}

    def draft(self, target: Target, batches: Sequence[StagedBatch], staging: Staging, run: PlannedRun) -> Draft:
        from firecube.formats.parquet.commit import DatasetCommit

        draft = DatasetCommit(target, self._template, run).draft(batches) if batches else Draft()
        if content := attributes.amended(target.store, self._template._settings.attrs):
            draft.metadata.append([staging.put(content).to(attributes.KEY)])
        return draft

    def assemble(self, tasks: Sequence[Any], staging: Staging, restage: Restage) -> list[Move]:
        from firecube.formats.parquet.rewriting import Rewrite, Rewriter

        return [move for task in tasks for move in Rewriter(Rewrite.model_validate(task), staging, restage).moves()]


def _foreign_objects(store: Store) -> Iterator[object]:
    yield store.stat("")
    yield store.children(_REFERENCE_RUNS)
    for name in set(store.children("")) - _NOT_DATA:
        yield store.stat(name) or next(store.walk(name), None)
