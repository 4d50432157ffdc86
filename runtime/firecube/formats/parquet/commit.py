"""Bringing a run's tables into the dataset, and deciding which parts must be written again for that."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from firecube.engine.format import PlannedRun, StagedBatch, Target
from firecube.engine.records import Draft, Item
from firecube.engine.wording import counted, listed
from firecube.errors import ConfigurationError, ResumeConflictError
from firecube.formats.parquet import paths
from firecube.formats.parquet.contents import Contents, RecordedPart
from firecube.formats.parquet.inspection import unknown_parts
from firecube.formats.parquet.intake import Intake
from firecube.formats.parquet.records import named
from firecube.formats.parquet.rewriting import NewPart, Reread, Rewrite, Rows
from firecube.formats.parquet.schema import decode_schema, encode_schema
from firecube.formats.parquet.settings import TableSettings
from firecube.formats.parquet.settling import GroupSchema
from firecube.formats.parquet.whereabouts import Whereabouts


class DatasetCommit:
    def __init__(self, target: Target, template: TableSettings, run: PlannedRun) -> None:
        self._target = target
        self._template = template
        self._run = run
        self._contents = Contents(target)
        self._draft = Draft()

    def draft(self, batches: Sequence[StagedBatch]) -> Draft:
        contents, draft = self._contents, self._draft
        self._check_stored()
        receipts = [receipt for receipt, _ in batches]
        items = [item for receipt in receipts for item in receipt.items]
        whereabouts = Whereabouts(self._run, items, self._target.ledger)
        intake = Intake(contents, self._target, self._template, self._run, draft, whereabouts)
        intake.take(receipts)
        self._place_parts(intake.redone)
        groups = {}
        for group in dict.fromkeys(part.extent.group for part in contents.parts if not part.is_lost):
            settled = groups[group] = GroupSchema(
                group, contents, intake.new, self._template, replaces=intake.has_replaced
            )
            settled.check_sources(whereabouts.can_read_again)
            settled.log_changes()
            draft.warnings += settled.warnings
        self._add_work(groups, receipts[0].index)
        self._note_outputs(intake, items)
        if lost := sorted(part.key for part in contents.parts if part.is_lost):
            draft.warnings.append(
                f"{counted(len(lost), 'part')} missing or damaged, such as {lost[0]}, and this run does not have all "
                "their files. `firecube verify` lists them."
            )
        contents.record(draft)
        return draft

    def _check_stored(self) -> None:
        contents = self._contents
        if unknown := unknown_parts(contents.listing, {part.key for part in contents.parts}):
            raise ResumeConflictError(
                f"{self._target.store.root} has parts that its records do not know, so rows may be there twice: "
                f"{listed(unknown)}. If a backup brought them back, delete them."
            )

    def _place_parts(self, redone: set[RecordedPart]) -> None:
        """Removes the parts that have nothing left, and gives each new one a key that is free."""
        contents = self._contents
        emptied = [part for part in contents.parts if not part.file_sets]
        owners = dict.fromkeys(contents.listing, "the stored dataset")
        thinned = set(contents.retired)
        for part in (each for each in contents.parts if not each.file.is_staged):
            if not part.file_sets:
                owners.pop(part.key, None)
            elif part.is_lost or any(each.file_set is None for each in part.extent.ranges):
                thinned.add(part.key)
        staged = [part for part in contents.parts if part.file.is_staged and part.file_sets]
        for part in sorted(staged, key=redone.__contains__):
            if part in redone or part.key in thinned:
                others = (paths.numbered(part.key, number) for number in itertools.count())
                part.key = paths.checked_key(next(key for key in others if key not in owners and key not in thinned))
            owner = f"the group {part.extent.group} of {part.batch_id}"
            if part.key in owners:
                raise ConfigurationError(
                    f"Both {owners[part.key]} and {owner} have the part {part.key}. "
                    "output_relpath must give each part a path of its own; put batch.batch_id and the group in it."
                )
            owners[part.key] = owner
        paths.check_tree(owners)
        contents.remove(emptied, self._draft)

    def _add_work(self, groups: dict[str, GroupSchema], batch_index: int) -> None:
        draft, file_sets = self._draft, self._contents.file_sets
        schemas = {group: encode_schema(settled.schema) for group, settled in groups.items()}
        rewritten: list[NewPart] = []
        for settled in groups.values():
            columns = encode_schema(settled.schema.remove_metadata())
            fits = {
                text: decode_schema(text).equals(settled.schema) for text in {p.extent.columns for p in settled.parts}
            }
            for part in settled.parts:
                if not fits[part.extent.columns] or any(each.file_set is None for each in part.extent.ranges):
                    rewritten.append(self._rewritten(part, settled))
                    part.extent.columns = columns
                elif part.file.is_staged:
                    draft.moves.append(part.file.blob.to(part.key))
        rows: Counter[str | None] = Counter()
        for part in self._contents.parts:
            for each in part.extent.ranges:
                rows[each.file_set] += each.rows
        causes = functools.cache(lambda group: groups[group].causes())
        for parts in _sharing_files(rewritten):
            names = {each.source for part in parts for each in part.rows if isinstance(each.source, str)}
            task = Rewrite(
                parts=parts,
                schemas=schemas,
                rereads={name: Reread(items=file_sets[name].items, rows=rows[name]) for name in names},
                batch_index=batch_index,
                causes=causes(parts[0].group),
            )
            draft.tasks.append(task.model_dump())
            draft.task_bytes += sum(part.model.size for part in parts)

    def _rewritten(self, part: RecordedPart, settled: GroupSchema) -> NewPart:
        rows = []
        for first, each in part.located():
            if each.file_set and each.rows:
                origin = named(self._contents.file_sets[each.file_set].names)
                reread, blank = settled.conversion(part, each.file_set)
                if reread:
                    rows.append(Rows(each.file_set, each.start, each.rows, origin))
                else:
                    rows.append(Rows(part.file, first, each.rows, origin, blank))
        extent = part.extent
        extent.ranges = [each for each in extent.ranges if each.file_set]
        extent.rows = sum(each.rows for each in extent.ranges)
        group, partition = part.partition
        return NewPart(
            key=part.key,
            group=group,
            partition=partition,
            model=part.file,
            row_group_size=extent.row_group_size,
            rows=rows,
        )

    def _note_outputs(self, intake: Intake, items: list[Item]) -> None:
        """Ties each file to the parts that have its rows, so that it is read again if one of them is lost."""
        contents, draft = self._contents, self._draft
        outputs = {
            item.identity: keys
            for name, parts in contents.parts_by_file_set().items()
            for keys in [[part.key for part in parts]]
            for item in contents.file_sets[name].items
        }
        draft.item_outputs = {
            item.identity: None if item.identity in intake.copies else outputs.get(item.identity, []) for item in items
        }
        moved: dict[str, set[str]] = defaultdict(set, {key: set() for key in draft.removals})
        for identity, keys in intake.regrouped.items():
            for key in keys:
                moved[key].update(outputs.get(identity, ()), {key}.difference(draft.removals))
        draft.moved_outputs = {key: sorted(keys) for key, keys in moved.items()}
        staged = [part for part in contents.parts if part.file.is_staged]
        own = {item.identity for item in items}
        counts = {name for name in intake.new if contents.file_sets[name].items[0].identity in own}
        draft.rows = sum(each.rows for part in staged for each in part.extent.ranges if each.file_set in counts)
        if intake.has_dropped_staged:
            root = self._target.store.root
            draft.metrics |= {"rows": draft.rows, "outputs": [f"{root}/{part.key}" for part in staged], "coverage": []}


def _sharing_files(parts: list[NewPart]) -> Iterator[list[NewPart]]:
    """The parts in groups, such that no file is read again for two of them."""
    readers: dict[str, list[int]] = defaultdict(list)
    for place, part in enumerate(parts):
        for each in part.rows:
            if isinstance(each.source, str):
                readers[each.source].append(place)
    seen: set[int] = set()
    for first in range(len(parts)):
        found, waiting = [], [first]
        while waiting:
            if (place := waiting.pop()) not in seen:
                seen.add(place)
                found.append(place)
                names = (each.source for each in parts[place].rows if isinstance(each.source, str))
                waiting += (other for name in names for other in readers.pop(name, ()))
        if found:
            yield [parts[place] for place in sorted(found)]
