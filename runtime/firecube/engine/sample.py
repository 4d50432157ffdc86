"""Noticing, with one small read, that a target's data is older than its records, as after a restore."""

from collections.abc import Collection

from firecube.engine.format import Target
from firecube.engine.ledger import Fingerprint
from firecube.engine.records import Draft, checksum
from firecube.engine.session import Session
from firecube.engine.snapshots import check_branch
from firecube.engine.wording import counted, listed
from firecube.errors import DamagedDataError
from firecube.storage.store import Store

_LARGEST_READ = 8 * 2**20
"""Of a larger object, only the size is compared."""

type Sample = tuple[str, int, int]


def choose(target: Target, draft: Draft, *, vouches: bool) -> Sample | None:
    """An object that is overwritten tells more than a new one, which outlasts a backup that is copied over it.

    Unless the commit `vouches` for the target, a sample that shows damage stays, so that later runs still notice.
    """
    if not vouches and _is_left_damaged(target, draft):
        return target.head.sample
    stored = target.ledger.objects(move.destination for move in draft.moves)
    changed = [move for move in draft.moves if stored.get(move.destination) != (move.size, move.checksum)]
    if changed:
        best = min(changed, key=lambda move: (move.size > _LARGEST_READ, move.destination not in stored, move.size))
        return best.destination, best.size, best.checksum
    sample = target.head.sample
    if sample is None or sample[0] in draft.removals:
        return None
    return sample if sample[0] in stored or not _problem(target.store, sample) else None


def vouches(session: Session, target: Target, read: Collection[str]) -> bool:
    """Whether the run has checked the head's sample, or has `read` again every item that it may have come from."""
    if not session.engine.force_reingest or target.head.sample is None:
        return True
    behind = target.ledger.items_behind([target.ledger.output_of(target.head.sample[0])])
    return not session.engine.only_files and all(item.identity in read for item in behind)


def _is_left_damaged(target: Target, draft: Draft) -> bool:
    sample = target.head.sample
    if sample is None or sample[0] in {*draft.removals, *(move.destination for move in draft.moves)}:
        return False
    return bool(_problem(target.store, sample)) and target.ledger.output_of(sample[0]) not in draft.created


def check(session: Session, target: Target) -> None:
    head = target.head
    try:
        check_branch(target.store, head, take_over=session.engine.force_reingest)
    except DamagedDataError:
        if not _is_changing(session, target):
            raise
    sample = head.sample or (_of_version_1(target) if head.version == 1 else None)
    if session.engine.force_reingest or sample is None or not (problem := _problem(target.store, sample)):
        return
    if _is_changing(session, target):
        return
    output = target.ledger.output_of(sample[0])
    if session.format.surviving(target, {output}):  # Otherwise its files are read again, or missed by commit.
        raise DamagedDataError(
            f"{target.store.root}/{sample[0]} {problem}, so the target may have been restored from an older backup "
            "or changed by another tool. `firecube verify` names the files that mend it, and says how."
        )


def check_none_is_forgotten(session: Session, target: Target, draft: Draft, read: Collection[str]) -> None:
    """A group that has changed behind its records gets new ones, which name only the items `read` by this run.

    What the others gave may be gone, and nothing would show it afterwards. A deleted group is simply begun anew.
    A forced run is only warned.
    """
    for output in draft.created:
        absent = [item for item in target.ledger.items_behind([output]) if item.identity not in read]
        if absent and target.store.children(output):
            names = list(dict.fromkeys(item.name for item in sorted(absent, key=lambda item: -item.commit)))
            loss = (
                f"The group {output or '/'} of {target.store.root} is not as it was written, as after a restore from "
                f"an older backup. It may lack the data of {counted(len(names), 'file')} that this run has not read, "
                f"newest first: {listed(names)}."
            )
            if not session.engine.force_reingest:
                raise DamagedDataError(
                    f"{loss} Add them to the source. To go on without those that you no longer have, set "
                    "force_reingest=true for one run. Nothing was published."
                )
            draft.warnings.append(f"{loss} Ingest those that you still have.")


def _is_changing(session: Session, target: Target) -> bool:
    """Whether a commit is under way."""
    return session.journal.has_entry(target.head.number + 1) or not session.journal.finished(target.head.number)


def _of_version_1(target: Target) -> Sample | None:
    """Those heads have no sample. The ledger lists a commit's data before its metadata."""
    newest: tuple[str, Fingerprint] | None = target.ledger.first_of_last_objects()
    return newest and (newest[0], *newest[1])


def _problem(store: Store, sample: Sample) -> str | None:
    key, size, crc = sample
    if size > _LARGEST_READ:
        found = store.stat(key)
        intact = found and found.size == size
    else:
        data = store.read_if_present(key)
        intact = None if data is None else (len(data), checksum(data)) == (size, crc)
    return "is missing" if intact is None else None if intact else "is not what was written"
