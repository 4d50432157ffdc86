"""Drafting the commit of one group: check, place, settle, merge, and describe what results."""

import functools
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from firecube.engine.records import Draft, Origin
from firecube.engine.staged import ABANDONED_AFTER_SECONDS
from firecube.engine.staging import Staging
from firecube.formats.zarr.boxes import Box, without
from firecube.formats.zarr.changes import ArrayChange
from firecube.formats.zarr.conflicts import Conflicts
from firecube.formats.zarr.contributions import Contribution
from firecube.formats.zarr.contributors import Contributor, Refusals
from firecube.formats.zarr.missing import lacking_cells, refuse_lacking, unwritten_cells
from firecube.formats.zarr.placement import Placement
from firecube.formats.zarr.provenance import Holding, OriginRecord, Provenance, cells_of, inserted_boxes, showing
from firecube.formats.zarr.rules import Rules
from firecube.formats.zarr.schema import Schema, merged_variables, standard_name_warnings
from firecube.formats.zarr.statics import StaticArray, is_grid
from firecube.formats.zarr.steps import TimeSteps
from firecube.formats.zarr.stored import StoredGroup
from firecube.formats.zarr.widening import common_encoding, refusing_inexact, superseded_keys
from firecube.formats.zarr.writing import GroupWriter
from firecube.times.cf import bounds_of


class GroupCommit:
    """Building it refuses what does not fit. It stages nothing before `add_to`."""

    def __init__(
        self,
        group: StoredGroup,
        contributions: Sequence[Contribution],
        rules: Rules,
        *,
        changed: Mapping[str, bool] | None = None,
        deleted: Mapping[str, Sequence[Box]] | None = None,
    ) -> None:
        """`changed` has the files that replace what they gave, and says for each whether that includes the variables
        which it no longer has. `deleted` has cells to empty, by array.
        """
        self._group, self._contributions, self._rules = group, contributions, rules
        self._changed, self._deleted = changed or {}, deleted or {}
        refusals = Refusals(gather=rules.on_error == "skip")
        # The earliest data gives the attributes, so that file order and batch size do not show in the cube.
        self._by_time = sorted(contributions, key=_start)
        self._schemas = _distinct_schemas(self._by_time)
        group.stack_along([dim for schema, _ in self._schemas for dim in schema.dims])
        self._variables = merged_variables(group.variables, self._schemas, refusals)
        self._statics = {
            name: StaticArray(group, name, self._variables, self._by_time)
            for name, variable in self._variables.items()
            if not variable.stacked
        }
        # Labels that differ are the cause if anything along them does.
        labels_first = sorted(self._statics, key=lambda name: not self._statics[name].is_labels)
        self._static_pieces = {
            name: self._statics[name].settle(refusals, may_restore=rules.force_reingest) for name in labels_first
        }
        refusals.raise_any()
        self._placement = Placement(group, self._variables, contributions, rules)
        self._changes = self._array_changes()
        self._steps = TimeSteps(group, self._placement, rules)
        self._conflicts = Conflicts(group, self._placement, rules, self._changed)
        self._remaining: dict[str, list[Box]] = {}
        """By array, the stored cells that still hold data. It is known only where provenance had to be read."""
        self._withdrawn: dict[str, list[str]] = defaultdict(list)
        """By changed file, the arrays in which it shared cells with other files."""
        for change in self._changes:
            self._settle(change)
        self._conflicts.refusals.raise_any()
        self._steps.settle(self._changes, contributions, self._remaining)
        if group.slotted:
            for change in self._changes:
                change.lacking = unwritten_cells(change, group)
        else:
            for change in self._changes:
                change.lacking = lacking_cells(change, self._steps.was_filled, self._steps.is_filled)
            if rules.on_missing == "refuse":
                was_filled = self._steps.was_filled
                refuse_lacking(self._changes, self._placement, self._by_time, was_filled, self._changed, refusals)

    def _array_changes(self) -> list[ArrayChange]:
        group, placement = self._group, self._placement
        bounds = {name for each in self._variables.values() for name in bounds_of(each.attrs)}
        changes = {
            name: ArrayChange(
                name,
                variable,
                variable.claim_axes(slotted=group.slotted),
                variable.extent(placement.sizes),
                placement.relocated(group.arrays[name], variable) if name in group.arrays else None,
                claims=[],
                is_timed=(is_timed := group.time_dim in variable.stacked),
                is_auxiliary=name == group.time_dim or name in bounds or not is_timed,
                is_grid=not is_timed and is_grid(name, self._variables),
            )
            for name, variable in self._variables.items()
            if variable.stacked and name not in placement.axes
        }
        for contribution in self._contributions:
            indexes = placement.indexes(contribution)
            for name in contribution.record.pieces.keys() & changes.keys():
                changes[name].claims += contribution.claims(name, indexes)
        return list(changes.values())

    @functools.cached_property
    def _provenance(self) -> Provenance | None:
        """Of the steps that the run may touch. An ordinary append needs none."""
        group, first = self._group, 0
        if not (self._changed or self._deleted or self._placement.inserted):
            starts = [
                _first_step(each, self._rules, group.steps) for each in self._changes if each.stored and each.claims
            ]
            first = min(starts, default=group.steps)
        return Provenance(group, first, self._placement.inserted) if first < group.steps else None

    def _settle(self, change: ArrayChange) -> None:
        name, provenance = change.name, self._provenance if change.stored else None
        holdings, agreements = (provenance.holdings(name), provenance.agreements(name)) if provenance else ([], [])
        released: list[Box] = []
        if (self._changed or self._deleted) and (self._group.slotted or not change.is_auxiliary):
            claimants = {file for claim in change.claims for file in claim.source.files}
            outdated = {file for file, wholly in self._changed.items() if wholly or file in claimants}
            released = self._released(name, outdated, holdings, agreements)
            holdings = showing(holdings, released)
            for file in outdated & {each.files[0] for each in (*holdings, *agreements) if len(each.files) == 1}:
                self._withdrawn[file].append(name)
        encoding = common_encoding(name, change.variable, change.claimed_encodings(), self._contributions)
        with refusing_inexact(self._group, name, encoding, [claim.source for claim in change.claims[-1:]]):
            self._conflicts.settle(change, encoding, holdings, agreements)
        change.emptied = without(released, (claim.box for claim in change.won))
        if provenance:
            self._remaining[name] = [each.box for each in holdings]

    def _released(self, name: str, outdated: set[str], holdings: list[Holding], agreements: list[Holding]) -> list[Box]:
        """The stored cells that are deleted, or that only earlier versions of the changed files vouch for."""
        if self._deleted:
            held = [each.box for each in holdings]
            return without(held, without(held, self._deleted.get(name, ())))
        own = [each.box for each in holdings if each.files and outdated.issuperset(each.files)]
        return without(own, (each.box for each in agreements if not outdated.issuperset(each.files)))

    def add_to(self, draft: Draft, staging: Staging) -> None:
        group, schema = self._group, self._schemas[0][0] if self._schemas else None
        writer = GroupWriter(group, draft, staging, self._variables, schema, self._contributions)
        for name, static in self._statics.items():
            writer.write_static(name, static.layout, self._static_pieces[name], is_given=static.is_given)
        for axis in self._placement.axes.values():
            writer.write_labels(axis)
        for change in self._changes:
            unused: list[Box] = []
            if self._rules.force_reingest and change.stored and change.name in self._remaining:
                # A damaged block can be written again if the run has all the data that it held.
                block = Box.whole(change.variable.layout.block).only(change.axes).shape
                unused = without((claim.box.rounded_out(block) for claim in change.won), self._remaining[change.name])
            writer.write_change(change, self._steps, self._placement, unused)
        self._steps.write(writer, self._by_time)
        draft.origins += self._origins(writer.widened)
        draft.warnings += [*self._conflicts.warnings(), *standard_name_warnings(group.variables, self._schemas)]
        writer.finish()
        moment = time.time() - ABANDONED_AFTER_SECONDS
        settled = [array for name, array in group.arrays.items() if name not in writer.widened]
        since = group.target.head.time - ABANDONED_AFTER_SECONDS
        draft.removals += superseded_keys(group.target, group.path, settled, since, moment)

    def _origins(self, widened: Collection[str]) -> Iterator[Origin]:
        group, inserted = self._group, self._placement.inserted
        if inserted or widened:
            yield OriginRecord(inserted=inserted, widened=sorted(widened), time=time.time()).origin(group)
        if group.slotted and group.steps and (group.is_altered or not group.is_ours):
            yield OriginRecord(foreign_slots=group.steps).origin(group)
        for file, names in sorted(self._withdrawn.items()):
            yield OriginRecord(withdrawn=names).origin(group, files=[file])
        for timed in (True, False):
            changes = [change for change in self._changes if change.is_timed == timed]
            if emptied := cells_of({change.name: self._without_data(change) for change in changes}):
                yield OriginRecord(emptied=emptied).origin(group, timed=timed)
            given: dict[Contributor, dict[str, dict[str, list[Box]]]] = defaultdict(dict)
            for change in changes:
                won = [claim for claim in change.won if claim not in change.confirmed]
                agreed = (
                    [] if change.is_auxiliary else [*change.agreed, *filter(change.confirmed.__contains__, change.won)]
                )
                for kind, claims in (("given", won), ("agreed", agreed)):
                    for claim in claims:
                        given[claim.source].setdefault(kind, {}).setdefault(change.name, []).append(claim.box)
            for source, boxes in sorted(given.items(), key=lambda each: each[0].first):
                cells: dict[str, Any] = {kind: cells_of(each) for kind, each in boxes.items()}
                extent = OriginRecord(provisional=source.provisional, **cells)
                yield extent.origin(group, source.batch_id, source.files, timed=timed)

    def _without_data(self, change: ArrayChange) -> list[Box]:
        """What must lie on top of older origins, and of what is presumed of another writer's steps."""
        slabs = inserted_boxes(list(change.variable.stacked), self._placement.inserted, change.whole.shape)
        added = [change.whole] if self._group.slotted and self._group.steps and not change.stored else []
        return [*change.emptied, *change.lacking, *slabs, *added]


def _first_step(change: ArrayChange, rules: Rules, stored_steps: int) -> int:
    """Whose provenance the change needs. To mend a damaged block, we must know of all its steps."""
    if not change.is_timed:
        return stored_steps - 1
    first = min(claim.box.origin[0] for claim in change.claims)
    return first - first % change.variable.layout.block[change.axes[0]] if rules.force_reingest else first


def _start(contribution: Contribution) -> tuple[float, int]:
    labels, start = contribution.record.labels, 0
    if labels:
        index, times = labels[contribution.schema.dims[0]]
        clock = contribution.layout(index).encoding.clock
        start = times[0] * (clock.tick_nanoseconds if clock and clock.is_ours else 1)
    return start, contribution.sources[0].first


def _distinct_schemas(contributions: Sequence[Contribution]) -> list[tuple[Schema, list[Contributor]]]:
    found: dict[str, tuple[Schema, list[Contributor]]] = {}
    for each in contributions:
        found.setdefault(each.schema_text, (each.schema, []))[1].extend(each.sources)
    return list(found.values())
