"""Commit: check the receipts, assemble what does not fit, journal the moves and carry them out."""

import functools
import gc
import itertools
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from firecube.contract.step import Counts, Failure, Reason, Step
from firecube.engine import activity, left_out, sample, shares, slice_receipts
from firecube.engine.faults import may_be_the_codes_fault
from firecube.engine.format import PlannedRun, StagedBatch, Target
from firecube.engine.items import discover, look_up
from firecube.engine.ledger import PublishedItem
from firecube.engine.plan import check_target
from firecube.engine.process import restage
from firecube.engine.publish import next_head, publish
from firecube.engine.records import (
    Assembled,
    Draft,
    FailedBatch,
    Move,
    Outcome,
    Plan,
    PlannedBatch,
    Receipt,
    Record,
)
from firecube.engine.session import Session
from firecube.engine.snapshots import SnapshotStore
from firecube.engine.staged import StagedFolders
from firecube.engine.staging import COMMIT_OWNER, LostStagingError, Staging
from firecube.engine.tally import Tally, failure_message, failures_of, new_report
from firecube.errors import FirecubeError, IngestorError, ManifestError

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_NEVER = 2**30

_log = logging.getLogger(__name__)


class _StartOver(Exception):
    """What was planned no longer holds. A new plan keeps every receipt that is still good."""


class _Refusal(Record):
    """Why a slice could not be assembled."""

    message: str
    files: list[str]


@dataclass(frozen=True)
class FanOut:
    """What commit does by itself, and into how many slices it cuts work beyond that for the executor."""

    max_slices: int
    inline_bytes: int
    """To assemble."""
    inline_moves: int
    """On S3, where each is a request. A disk's renames are never worth sharing."""


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """A large commit builds millions of objects that all stay in use, so the collector looks at each only once."""
    usual = gc.get_threshold()
    gc.set_threshold(max(usual[0], _OBJECTS_BETWEEN_COLLECTIONS), _NEVER, _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_collecting_rarely()
def commit(session: Session, plan_id: str, fan_out: FanOut, *, report_only: bool = False) -> Outcome:
    target = session.settled_target()
    if outcome := session.journal.outcome_of(session.run.attempt_id, target.head):
        return outcome
    plan = session.load_plan(plan_id)
    start_over = Outcome(report=new_report(session, Step.COMMIT, next=Step.PLAN))
    if plan is None or plan.head != target.head.number:
        return start_over
    tally = _gather(session, plan)
    if tally.failed or report_only:
        return _failed(tally)
    try:
        return _commit(session, target, tally, fan_out)
    except (_StartOver, LostStagingError) as cause:
        _log.warning("Planning again: %s", cause)
        session.swap_memory(None)
        if not session.journal.has_entry(plan.head + 1):
            # Without its receipt, a batch is redone. Its objects stay, since a rival may be about to journal them.
            damaged = cause.key if isinstance(cause, LostStagingError) else None
            staged = StagedFolders(session, plan, tally.receipts.values(), doubt_all=True)
            session.store.delete(_lost_batches(tally, staged, damaged))
            session.store.delete_folders([plan.folder])
        return start_over
    except FirecubeError as error:
        if error.reason is Reason.TRANSIENT:
            raise
        if session.journal.has_entry(plan.head + 1):
            return start_over  # What we saw was another writer's commit under way.
        if count := left_out.add(session, plan, left_out.skippable(session, error)):
            _log.info("Planning again without %d items that on_error=skip leaves out", count)
            session.store.delete_folders([plan.folder])
            return Outcome(report=new_report(session, Step.COMMIT, next=Step.PLAN, counts=Counts(items_failed=count)))
        return tally.outcome(Step.COMMIT, error=error)


def is_due_without_items(target: Target, tally: Tally) -> bool:
    """A first run that has left out every file must fail instead."""
    return tally.session.format.has_changes_of_its_own(target) and (not tally.skipped or _has_worked(target, tally))


def _has_worked(target: Target, tally: Tally) -> bool:
    """Whether the files are to blame for being skipped, since the plugin has ingested others with these options."""
    is_code_in_doubt = any(may_be_the_codes_fault(cause) for _, cause in tally.skipped)
    return target.ledger.has_scope(tally.session.scope, tally.session.code if is_code_in_doubt else None)


def without_commit(target: Target, tally: Tally, step: Step) -> Outcome:
    """How a run ends that has nothing to publish."""
    session, plan = tally.session, tally.plan
    if not (skipped := tally.skipped):
        return tally.outcome(step, target.head.time_range)
    # These would keep the next run from trying the files again. Only the good shares of a bad file name objects.
    staged = {key for key, receipt in tally.receipts.items() if receipt.objects}
    session.store.delete(plan.receipt_key(batch) for batch in plan.batches if batch.key not in staged)
    if _has_worked(target, tally):
        session.store.delete_folders([plan.folder, left_out.folder(session, plan.head)])
        return tally.outcome(step, target.head.time_range)
    first = failure_message([Failure(file=item.name, cause=cause) for item, cause in skipped])
    advice = "No file has been ingested with this version of the plugin and these options, so check them and the files."
    return tally.outcome(step, error=IngestorError(f"on_error=skip left out every file. {first} {advice}"))


def assemble(session: Session, plan_id: str, index: int) -> None:
    """Carry out one slice of a stored draft's tasks."""
    plan = session.load_plan(plan_id)
    draft = Draft.load(session.store, _draft_key(plan)) if plan else None
    if plan is None or draft is None or session.store.stat(_assembled_key(plan, index)):
        return
    try:
        assembled = _assemble_slice(session, plan, draft, index)
    except LostStagingError:
        return  # Commit finds the slice missing, and sees for itself.
    except FirecubeError as error:
        if error.reason is Reason.TRANSIENT:
            raise
        if session.journal.has_entry(plan.head + 1):
            return
        session.store.replace(_refusal_key(plan), _Refusal(message=str(error), files=list(error.files)).encode())
        raise
    session.store.create(_assembled_key(plan, index), assembled.encode())


def move(session: Session, plan_id: str, index: int) -> None:
    """Make one slice of the moves that the plan's commit has journalled."""
    if plan := session.load_plan(plan_id):
        session.journal.move_slice(plan.head + 1, index)


def _draft_key(plan: Plan) -> str:
    return f"{plan.folder}/draft.json"


def _assembled_key(plan: Plan, index: int) -> str:
    return f"{plan.folder}/assembled/{index}.json"


def _refusal_key(plan: Plan) -> str:
    return f"{plan.folder}/refusal.json"


def _gather(session: Session, plan: Plan) -> Tally:
    copies = slice_receipts.load(session.store, plan)

    def load(batch: PlannedBatch) -> Receipt | FailedBatch | None:
        receipt = copies.pop(batch.key, None) or Receipt.load(session.store, plan.receipt_key(batch))
        if receipt is None:
            return FailedBatch.load(session.store, plan.failure_key(batch))
        if receipt.key != batch.key or not set(receipt.items) <= set(batch.items):
            raise ManifestError(f"The record {plan.receipt_key(batch)} is of another batch. {Receipt.remedy}")
        receipt.schemas = list(map(sys.intern, receipt.schemas))
        return receipt

    tally = Tally(session, plan)
    records = activity.counting(
        "Reading the receipts", session.store.map(load, plan.batches, light=True), len(plan.batches)
    )
    for batch, record in zip(plan.batches, records, strict=True):
        if isinstance(record, Receipt):
            tally.receipts[batch.key] = record
        elif record:
            tally.failed[batch.key] = record
    shares.void_incomplete(plan.batches, tally.receipts)
    return tally


def _failed(tally: Tally) -> Outcome:
    session = tally.session
    if refusal := _Refusal.load(session.store, _refusal_key(tally.plan)):
        return tally.outcome(Step.COMMIT, error=IngestorError(refusal.message, files=refusal.files))
    failures = failures_of(tally.failed.values())
    reasons = {batch.reason for batch in tally.failed.values()}
    reason = next((each for each in Reason if each in reasons), Reason.TRANSIENT)
    message = failure_message(failures) if failures else "The run stopped before all its work was done."
    if not session.run.self_writing:
        message += " Nothing was published."
    if reason is Reason.BAD_DATA and session.engine.on_error == "fail":
        message += " Fix or remove the file and run again, or set on_error=skip."
    outcome = tally.outcome(Step.COMMIT, error=IngestorError(message))
    if outcome.report.error:
        outcome.report.error.reason = reason
    return outcome


def _commit(session: Session, target: Target, tally: Tally, fan_out: FanOut) -> Outcome:
    plan = tally.plan
    if len(tally.receipts) < len(plan.batches):
        raise _StartOver("a batch has no receipt")
    if not any(receipt.items for receipt in tally.receipts.values()) and not is_due_without_items(target, tally):
        return without_commit(target, tally, Step.COMMIT)
    activity.begin("Checking and assembling")
    private = []
    contents = {each.folder: [blob.key for blob in each.objects] for each in tally.receipts.values()}
    if draft := Draft.load(session.store, _draft_key(plan)):
        if isinstance(session.store, SnapshotStore) and draft.snapshot != session.store.shown:
            raise _StartOver("someone else has changed the branch")
        draft.moves += _assembled(session, plan, draft)
    else:
        with Staging(session.store, COMMIT_OWNER, session.engine.upload_workers) as staging:
            draft = _draft(session, target, tally, fan_out, staging)
        private.append(staging.folder)
        contents[staging.folder] = [blob.key for blob in staging.objects]
        if draft.slices:
            session.store.create(_draft_key(plan), draft.encode())
            return Outcome(report=tally.report(Step.COMMIT, next=Step.ASSEMBLE, slices=draft.slices))

    time_range = draft.time_range or target.head.time_range
    outcome = tally.outcome(Step.COMMIT, time_range, draft=draft)
    outcome.report.commit_id = plan.head + 1
    outcome.report.warnings += draft.warnings
    outcome.metrics |= draft.metrics
    head = next_head(
        target,
        session.run.id,
        "ingest",
        plugin=session.plugin.name,
        items=outcome.report.counts.items_done,
        format=session.format.name,
        next_batch=max([target.head.next_batch, *(batch.index + 1 for batch in plan.batches)]),
        time_range=time_range,
        probed=plan.probed,
    )
    items = list(_item_rows(tally, draft, head.number))
    if session.engine.force_reingest and not session.run.self_writing:
        items += _overwritten(target, items)
    staged = StagedFolders(session, plan, tally.receipts.values())
    moves = itertools.chain(draft.moves, *draft.metadata)
    if _lost_batches(tally, staged) or not all(staged.holds(each.source, each.size) for each in moves):
        raise _StartOver("staged data is missing")
    batch_keys = {*tally.receipts, *left_out.load(session, plan.head).batch_keys}
    discard = staged.discardable(batch_keys, map(plan.receipt_key, plan.batches))
    slices = min(len(draft.moves) // fan_out.inline_moves, fan_out.max_slices) if session.run.target.is_remote else 0
    slices = slices if slices > 1 and not isinstance(session.store, SnapshotStore) else 0
    if not publish(
        target,
        head,
        draft,
        discard,
        items=items,
        attempt_id=session.run.attempt_id,
        request=session.request,
        outcome=outcome,
        slices=slices,
        private=private,
        contents=contents,
        take_over=session.engine.force_reingest,
        vouches=sample.vouches(session, target, {item.identity for item in items}),
    ):
        raise _StartOver("another writer committed first")
    return Outcome(report=tally.report(Step.COMMIT, next=Step.MOVE, slices=slices)) if slices else outcome


def _item_rows(tally: Tally, draft: Draft, number: int) -> Iterator[PublishedItem]:
    scope, code = tally.session.scope, tally.session.code
    for receipt in tally.receipts.values():
        usual = json.dumps(receipt.outputs)
        for item in receipt.counted_items:
            if (own := draft.item_outputs.get(item.identity, receipt.outputs)) is not None:
                outputs = usual if own is receipt.outputs else json.dumps(sorted(own))
                # Without a version, the next run reads it again.
                version = "" if receipt.files_failed else item.version or ""
                yield PublishedItem(item.identity, scope, version, code, outputs, number)


def _overwritten(target: Target, forced: list[PublishedItem]) -> list[PublishedItem]:
    """What the same items gave under other options may be gone, so those rows lose their version."""
    own = {item.identity: item for item in forced}
    rows = {(row.scope, row.identity): row for row in target.ledger.items(list(own))}
    return [
        row._replace(version="")
        for row in rows.values()
        if row.scope != own[row.identity].scope
        and not set(json.loads(row.outputs)).isdisjoint(json.loads(own[row.identity].outputs))
    ]


def _assembled(session: Session, plan: Plan, draft: Draft) -> list[Move]:
    """The moves of all slices. A slice that nobody finished is assembled here."""
    keys = [_assembled_key(plan, index) for index in range(draft.slices)]
    stored = session.store.map(lambda key: Assembled.load(session.store, key), keys)
    slices = [done or _assemble_slice(session, plan, draft, index) for index, done in enumerate(stored)]
    if blamed := {name: cause for each in slices for name, cause in each.blamed.items()}:
        raise IngestorError(next(iter(blamed.values())), blamed=blamed)
    return [move for each in slices for move in each.moves]


def _assemble_slice(session: Session, plan: Plan, draft: Draft, index: int) -> Assembled:
    # Neighbouring tasks read the same objects, so a slice is a run of them.
    first, last = (len(draft.tasks) * edge // draft.slices for edge in (index, index + 1))
    try:
        with Staging(session.store, COMMIT_OWNER, session.engine.upload_workers) as staging:
            return Assembled(moves=_assemble_tasks(session, plan, draft.tasks[first:last], staging))
    except FirecubeError as error:
        if blamed := left_out.skippable(session, error):  # The other slices go on, so that one round finds them all.
            return Assembled(moves=[], blamed=dict(blamed))
        raise


def _assemble_tasks(session: Session, plan: Plan, tasks: Sequence[object], staging: Staging) -> list[Move]:
    return session.format.assemble(tasks, staging, functools.partial(restage, session, plan))


def _draft(session: Session, target: Target, tally: Tally, fan_out: FanOut, staging: Staging) -> Draft:
    plan = tally.plan
    check_target(session, target)
    batches = list(_staged_batches(tally))
    again = functools.partial(restage, session, plan)
    ask = functools.partial(look_up, session)
    run = PlannedRun(plan.prepared, again, lambda: {each.identity for each in discover(session)}, ask, session.scope)
    draft = session.format.draft(target, batches, staging, run)
    read = {item.identity for batch in batches for item in batch.receipt.items}
    sample.check_none_is_forgotten(session, target, draft, read)
    if isinstance(session.store, SnapshotStore):
        session.store.spare_tasks(draft)
        draft.snapshot = session.store.shown
    if draft.task_bytes > fan_out.inline_bytes and min(len(draft.tasks), fan_out.max_slices) > 1:
        draft.slices = min(len(draft.tasks), fan_out.max_slices)
    elif draft.tasks:
        draft.moves += _assemble_tasks(session, plan, draft.tasks, staging)
    return draft


def _staged_batches(tally: Tally) -> Iterator[StagedBatch]:
    """With each shared item as one batch."""
    session, shared = tally.session, shares.by_item(tally.plan.batches)
    for batch in (batch for batch in tally.plan.batches if not batch.share):
        receipt, positions = tally.receipts[batch.key], dict(zip(batch.items, batch.positions, strict=True))
        if batch.shares > 1 and receipt.items:
            own = [tally.receipts[each.key] for each in shared[batch.items[0]]]
            if len({each.cuts for each in own}) == 1:
                receipt = session.format.join_shares(own)
            else:  # Some were staged before another run gave the target its chunks.
                receipt = restage(session, tally.plan, batch.model_copy(update={"shares": 1}), None)
        yield StagedBatch(receipt, [positions[item] for item in receipt.items])


def _lost_batches(tally: Tally, staged: StagedFolders, damaged: str | None = None) -> list[str]:
    """The receipts of batches whose staged objects are not all there."""
    return [
        tally.plan.receipt_key(batch)
        for batch in tally.plan.batches
        if (receipt := tally.receipts.get(batch.key))
        and not all(blob.key != damaged and staged.holds(blob.key, blob.size) for blob in receipt.objects)
    ]
