"""What the engine needs of an output format, and the base of the templates that stage one."""

# Formats override only the checks that they need.
# ruff: noqa: B027

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from firecube.engine.ledger import Ledger
from firecube.engine.records import Draft, Head, Item, Move, PlannedBatch, Receipt
from firecube.engine.staging import BatchStaging, Staging
from firecube.errors import describe
from firecube.plugin.base import BaseIngestor
from firecube.plugin.context import PluginContext
from firecube.plugin.results import OutputPaths, PipelineBatch, PipelineResult
from firecube.storage.store import Store


@dataclass
class Target:
    """The target as of one finished commit."""

    store: Store
    head: Head

    def __post_init__(self) -> None:
        self.ledger = Ledger(self.store, self.head)


class StagedBatch(NamedTuple):
    receipt: Receipt
    positions: list[int]
    """The place in discovery order of each of the receipt's items."""


class Format(ABC):
    name: ClassVar[str]
    commit_options: ClassVar[frozenset[str]] = frozenset()
    """Which of `on_duplicate` and `on_late` it obeys."""
    unique_batch_ids: ClassVar[bool] = False
    """Batch numbers go on from the last commit, instead of starting at 0."""
    imports: ClassVar[tuple[str, ...]] = ()
    """Slow modules that workers and commit both need. They are loaded once, before workers are forked."""
    restage: Callable[[PlannedBatch], Receipt]
    """Only in `assemble`: calls the plugin for a batch again, when what it staged cannot be converted."""

    def __init__(self, plugin: BaseIngestor) -> None:
        self.plugin = plugin

    def check_target(self, target: Target) -> None:
        """Refuse a target that this run may not write to. Called before discovery and before `draft`."""

    def check_republished(self, target: Target, items: Sequence[Item]) -> None:
        """These items are in the ledger, yet would be read again: changed, forced or under other options."""

    @abstractmethod
    def surviving(self, store: Store, outputs: set[str]) -> set[str]:
        """The outputs that nobody has deleted by hand."""

    @abstractmethod
    def draft(self, target: Target, batches: Sequence[StagedBatch], staging: Staging) -> Draft:
        """Check the batches against each other and the target, and say how to publish them."""

    def assemble(self, tasks: Sequence[Any], staging: Staging) -> list[Move]:
        """Carry out some of a draft's tasks, in any process."""
        raise NotImplementedError


class Template(BaseIngestor):
    """A plugin whose output the engine stages, checks and publishes."""

    _format_class: ClassVar[type[Format]]
    _staging: BatchStaging

    def _prepare_run(self, ctx: PluginContext, items: Sequence[Any], target: Target) -> Any:
        """JSON data that the plan stores. `items` are those that the run will read."""
        return None

    def _adopt_run(self, prepared: Any) -> None:
        """Every instance gets what `_prepare_run` returned before it is used for a batch."""

    @abstractmethod
    def _stage_batch(self, batch: PipelineBatch, ctx: PluginContext, staging: BatchStaging) -> Mapping[str, Any]:
        """Call the plugin, stage what it returns, and give the batch's metrics."""

    def _process_batch(self, batch: PipelineBatch, ctx: PluginContext) -> PipelineResult:
        self.batch_setup(ctx)
        try:
            metrics = dict(self.prepare_batch_data(batch, ctx) or {})
            metrics |= self._stage_batch(batch, ctx, self._staging)
        finally:
            self._end_batch(batch, ctx, failing=sys.exception() is not None)
        outputs = OutputPaths(primary=ctx.target)
        return PipelineResult(batch=batch, outputs=outputs, metrics=metrics, output_format=self._format_class.name)

    def _end_batch(self, batch: PipelineBatch, ctx: PluginContext, *, failing: bool) -> None:
        try:
            self.cleanup_batch_data(batch, ctx)
        except Exception as error:
            self._log.warning("cleanup_batch_data failed for %s: %s", batch.batch_id, describe(error))
        try:
            self.batch_teardown(ctx)
        except Exception as error:
            if not failing:
                raise
            self._log.warning("batch_teardown failed for %s: %s", batch.batch_id, describe(error))
