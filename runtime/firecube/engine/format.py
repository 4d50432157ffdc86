"""What the engine needs of an output format, and the base of the templates that stage one."""

# Formats override only the checks that they need.
# ruff: noqa: B027

import functools
import sys
import time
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
from firecube.storage.place import Place
from firecube.storage.store import Stat, Store

_REUSE_SECONDS = 60


@dataclass
class Target:
    """The target as of one finished commit."""

    store: Store
    head: Head

    def __post_init__(self) -> None:
        self.ledger = Ledger(self.store, self.head)
        self.forget_reads()

    @property
    def has_old_reads(self) -> bool:
        """A short run's commit reuses the metadata that its plan has read. A long one must see changes by hand."""
        return time.monotonic() - self._since > _REUSE_SECONDS

    def forget_reads(self) -> None:
        self._since = time.monotonic()
        self.read_metadata = functools.cache(self.store.read_if_present)
        self.list_folder = functools.cache(self.store.children)


class StagedBatch(NamedTuple):
    receipt: Receipt
    positions: list[int]
    """The place in discovery order of each of the receipt's items."""


COMMIT_OPTIONS = frozenset({"on_duplicate", "on_late", "on_change"})

type Restage = Callable[[PlannedBatch, Any], Receipt]
"""Calls the plugin for a batch again, when what it staged cannot be converted. The second argument reaches the
template as `staging.hint`."""


class PlannedRun(NamedTuple):
    """What `draft` may need of its run."""

    prepared: Any
    """What the template's `_prepare_run` returned."""
    restage: Restage
    """For items outside the plan, give the batch the key `COMMIT_OWNER`, so that its staging goes with the commit."""
    discover: Callable[[], set[str]]
    """The identities of what the source holds now. Each call lists the source."""
    look_up: Callable[[str], Stat | None]
    """What is at an identity's address now, in the source or not. Raises LookupError if the run cannot ask."""
    scope: str
    """Under which the ledger files this run's items."""


class Format(ABC):
    """Under `on_error=skip`, the items that an error of `check_republished`, `draft` or `assemble` has as `blamed`
    are left out, and the run is planned again. Each refusal costs a round, so blame all that can be seen at once.
    """

    name: ClassVar[str]
    commit_options: ClassVar[frozenset[str]] = frozenset()
    """Which of `COMMIT_OPTIONS` it obeys."""
    unique_batch_ids: ClassVar[bool] = False
    """Batch numbers go on from the last commit, instead of starting at 0."""
    imports: ClassVar[tuple[str, ...]] = ()
    """Slow modules that workers and commit both need. They are loaded once, before workers are forked."""

    def __init__(self, plugin: BaseIngestor) -> None:
        self.plugin = plugin

    def check_target(self, target: Target) -> None:
        """Refuse a target that this run may not write to. Called before discovery and before `draft`."""

    def check_republished(self, target: Target, items: Sequence[Item]) -> None:
        """These items are in the ledger, yet would be read again: changed, forced or under other options."""

    def has_changes_of_its_own(self, target: Target) -> bool:
        """Whether the options change the target, so that `draft` is called even if no item is new."""
        return False

    @abstractmethod
    def surviving(self, target: Target, outputs: set[str]) -> set[str]:
        """The outputs that nobody has deleted or cut short by hand."""

    @abstractmethod
    def draft(self, target: Target, batches: Sequence[StagedBatch], staging: Staging, run: PlannedRun) -> Draft:
        """Check the batches against each other and the target, and say how to publish them."""

    def join_shares(self, receipts: Sequence[Receipt]) -> Receipt:
        """One receipt for an item that several batches have shared. Needed if a template of it has `can_share`."""
        raise NotImplementedError

    def assemble(self, tasks: Sequence[Any], staging: Staging, restage: Restage) -> list[Move]:
        """Carry out some of a draft's tasks, in any process."""
        raise NotImplementedError


class Template(BaseIngestor):
    """A plugin whose output the engine stages, checks and publishes."""

    _format_class: ClassVar[type[Format]]

    @property
    def batches_by_size(self) -> bool:
        """Whether batches may be cut by bytes when no `pipeline_batch_size` is given.

        Set it if the plugin treats each item by itself and holds one at a time, so that a batch may have hundreds.
        """
        return False

    def can_share(self, item: Any, ctx: PluginContext) -> bool:
        """With `batches_by_size`, whether several workers may each open this large item and read a share of it."""
        return False

    @classmethod
    def _open_store(cls, target: Place, objects: Store, options: Mapping[str, Any]) -> Store:
        """The store through which the format reads and publishes."""
        return objects

    def _prepare_run(self, ctx: PluginContext, items: Sequence[Any], target: Target) -> Any:
        """JSON data that the plan stores. `items` are those that the run will read. An error may have `blamed`."""
        return None

    def _new_state(self, prepared: Any) -> Any:
        """What one instance keeps between the batches of a plan. Hooks get it with `state_of(ctx)`."""
        return None

    @abstractmethod
    def _stage_batch(self, batch: PipelineBatch, ctx: PluginContext, staging: BatchStaging) -> Mapping[str, Any]:
        """Call the plugin, stage what it returns, and give the batch's metrics."""

    def _process_batch(self, batch: PipelineBatch, ctx: PluginContext) -> PipelineResult:
        self.batch_setup(ctx)
        try:
            metrics = dict(self.prepare_batch_data(batch, ctx) or {})
            metrics |= self._stage_batch(batch, ctx, ctx._runtime.staging)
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


def state_of(ctx: PluginContext) -> Any:
    """What the template's `_new_state` returned, or None before there is a plan."""
    return ctx._runtime.template_state


def with_state(ctx: PluginContext, state: Any) -> PluginContext:
    """For calling hooks from `_prepare_run` as they will be called once there is a plan."""
    return ctx._with(template_state=state)
