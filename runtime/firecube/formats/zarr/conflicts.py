"""The one table of conflicts: who gets a cell that several files, or a file and the cube, have values for."""

import functools
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from firecube.engine.records import SEVERAL_FILES
from firecube.engine.wording import counted, listed
from firecube.errors import DamagedDataError
from firecube.formats.zarr.boxes import Array, Shape, overlay, runs
from firecube.formats.zarr.changes import ArrayChange, ComparedBox, Side, read_pairs
from firecube.formats.zarr.chunking import reencoded
from firecube.formats.zarr.contributions import Claim
from firecube.formats.zarr.contributors import IF_RAGGED, Contributor, Refusals, conflict
from firecube.formats.zarr.encoding import Encoding
from firecube.formats.zarr.hierarchy import join
from firecube.formats.zarr.placement import Placement
from firecube.formats.zarr.provenance import Holding
from firecube.formats.zarr.rules import Rules
from firecube.formats.zarr.stored import StoredGroup
from firecube.formats.zarr.values import converted, differing, is_rounding

type Verdict = Literal["write", "yield", "compare", "correct", "rewrite"]
"""To correct is to write only what differs, so that other files which have the same values keep their share in them.
To rewrite is to write everything, and still leave them that share."""

_MEMBER_ATTRS = (
    "variant_label",
    "member_id",
    "ensemble_member",
    "member",
    "realization_index",
    "realization",
    "number",
)


def against_stored(source: Contributor, holding: Holding, rules: Rules, *, is_own: bool, is_changed: bool) -> Verdict:
    """`is_own` says that the source gave this cell before, and `is_changed` that the cube has read it before."""
    if holding.origin is None and source.provisional:
        return "compare"
    if holding.origin and source.provisional != (holding.provisional or rules.is_provisional(holding.files)):
        return "yield" if source.provisional else "write"
    if rules.force_reingest:
        return "rewrite" if is_own and holding.origin else "write"
    if rules.on_change == "replace" and is_own:
        return "correct" if len(holding.files) == 1 else "write"
    if rules.on_change == "replace" and is_changed and holding.origin and rules.on_duplicate != "refuse":
        return "write" if (source.files < holding.files) == (rules.on_duplicate == "first") else "yield"
    return "compare"


@dataclass
class _Difference:
    where: Shape
    values: tuple[str, str]
    """The first that differ, of the claim and of its rival."""
    rows: set[int] = field(default_factory=set)


class Conflicts:
    """Settles a group's arrays one by one, and gathers what it has refused and dropped."""

    def __init__(self, group: StoredGroup, placement: Placement, rules: Rules, changed: Collection[str]) -> None:
        self._group, self._placement, self._rules, self._changed = group, placement, rules, changed
        self.refusals = Refusals(gather=rules.on_error == "skip")
        self._dropped: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))

    def settle(
        self, change: ArrayChange, encoding: Encoding, holdings: Sequence[Holding], agreements: Sequence[Holding]
    ) -> None:
        """Fills in what the change's claims have won, and where they agree. `encoding` holds all their values."""
        claims = sorted(change.claims, key=lambda claim: claim.source.first)
        claims = claims[:: -1 if self._rules.on_duplicate == "last" else 1]
        claims.sort(key=lambda claim: claim.source.provisional)
        shown: list[Claim] = []
        rivals: list[tuple[Claim, Claim | Holding]] = []
        for index, top, box in overlay([claim.box for claim in claims]):
            if index == top:
                shown.append(claims[index] if box is claims[index].box else claims[index]._replace(box=box))
            elif claims[index].source.provisional == claims[top].source.provisional:
                rivals.append((claims[index]._replace(box=box), claims[top]))
        corrections: set[int] = set()
        rewritten: list[tuple[Claim, Holding]] = []
        for claim, holding, verdict in self._over_stored(shown, holdings, agreements):
            if verdict == "correct":
                corrections.add(len(rivals))
            if verdict == "write":
                change.won.append(claim)
            elif holding and verdict == "rewrite":
                rewritten.append((claim, holding))
            elif holding and verdict != "yield":
                rivals.append((claim, holding))
        if rewritten:
            self._rewrite(change, encoding, rewritten, agreements)
        differences = self._differences(change, encoding, rivals)
        for index, (claim, rival) in enumerate(rivals):
            equal = [claim]
            if difference := differences.get(index):
                rows = np.arange(claim.box.origin[0], claim.box.end[0])
                differs = np.isin(rows, list(difference.rows))
                equal = _at_rows(claim, rows[~differs])
                if index in corrections:
                    change.won += _at_rows(claim, rows[differs])
                else:
                    self._differs(change, claim, rival, difference)
            # What another writer stored is written again, and so gets its checksums and provenance.
            (change.won if isinstance(rival, Holding) and not rival.origin else change.agreed).extend(equal)

    def _rewrite(
        self,
        change: ArrayChange,
        encoding: Encoding,
        rewritten: Sequence[tuple[Claim, Holding]],
        agreements: Sequence[Holding],
    ) -> None:
        """The stored values are read only where a file that this run leaves out has them too."""
        read = {file for claim in change.claims for file in claim.source.files}
        others = [each.box for each in agreements if not read.issuperset(each.files)]
        layers = overlay([*others, *(claim.box for claim, _ in rewritten)])
        shared = {index for index, top, _ in layers if top < len(others)}
        for index, (claim, holding) in enumerate(rewritten, len(others)):
            if change.is_auxiliary or (index not in shared and read.issuperset(holding.files)):
                change.won.append(claim)
                continue
            differing_rows: list[int] = []
            with suppress(DamagedDataError):  # The file is then read to restore what it had.
                for difference in self._differences(change, encoding, [(claim, holding)]).values():
                    differing_rows += difference.rows
            rows = np.arange(claim.box.origin[0], claim.box.end[0])
            differs = np.isin(rows, differing_rows)
            change.confirmed.update(equal := _at_rows(claim, rows[~differs]))
            change.won += [*equal, *_at_rows(claim, rows[differs])]

    def _over_stored(
        self, claims: list[Claim], holdings: Sequence[Holding], agreements: Sequence[Holding]
    ) -> Iterator[tuple[Claim, Holding | None, Verdict]]:
        if not holdings:
            yield from ((claim, None, "write") for claim in claims)
            return
        by_source: dict[Contributor, list[tuple[Claim, Holding]]] = defaultdict(list)
        for index, top, box in overlay([*(each.box for each in holdings), *(claim.box for claim in claims)]):
            if index >= len(holdings):
                claim = claims[index - len(holdings)]._replace(box=box)
                if index == top:
                    yield claim, None, "write"
                else:
                    by_source[claim.source].append((claim, holdings[top]))
        agreed = defaultdict(list)
        for each in agreements:
            for file in each.files:
                agreed[file].append(each.box)
        for source, overlaps in by_source.items():
            files, own = set(source.files), agreed[source.files[0]]
            layers = overlay([*own, *(claim.box for claim, _ in overlaps)])
            not_agreed = {index for index, top, _ in layers if index == top}
            is_changed = source.files[0] in self._changed
            for index, (claim, holding) in enumerate(overlaps, len(own)):
                is_own = index not in not_agreed or not files.isdisjoint(holding.files)
                yield claim, holding, against_stored(source, holding, self._rules, is_own=is_own, is_changed=is_changed)

    def _differences(
        self, change: ArrayChange, encoding: Encoding, rivals: Sequence[tuple[Claim, Claim | Holding]]
    ) -> dict[int, _Difference]:
        def side(holder: Claim | Holding) -> Side:
            return functools.partial(change.placed, holder) if isinstance(holder, Claim) else change.stored.placed  # type: ignore[union-attr]

        found: dict[int, _Difference] = {}
        layout, time = reencoded(change.variable.layout, encoding), change.axes[0]
        pairs = [ComparedBox(change.expanded(claim.box), side(claim), side(rival)) for claim, rival in rivals]
        tile = layout.tile(change.extent, change.variable.stacked.values())
        across = tuple(axis for axis in range(len(tile)) if axis != time)
        for index, box, own, other in read_pairs(pairs, layout, tile, self._group.reader):
            absent = encoding.is_missing(other)
            different = differing(own, other) & ~(absent & encoding.is_missing(own))
            if change.is_grid and own.dtype == np.float64 and different.any():
                different &= ~(is_rounding(own, other) | is_rounding(other, own))  # as the labels that they describe
            if isinstance(rival := rivals[index][1], Holding) and not rival.origin:
                if self._group.slotted:  # Without a record, a region counts as stored if it holds anything but fill.
                    stored = change.variable.layout
                    absent |= other == converted(stored.empty(()), stored.encoding, encoding)
                different &= ~absent.all(axis=across, keepdims=True)
            if different.any():
                at = np.unravel_index(np.argmax(different), different.shape)
                first = _Difference(
                    tuple(np.add(box.origin, at).tolist()), (encoding.show(own[at]), encoding.show(other[at]))
                )
                rows = box.origin[time] + np.flatnonzero(different.any(axis=across))
                found.setdefault(index, first).rows.update(rows.tolist())
        return found

    def _differs(self, change: ArrayChange, claim: Claim, rival: Claim | Holding, difference: _Difference) -> None:
        source, rules = claim.source, self._rules
        other = rival.source if isinstance(rival, Claim) else None
        if other is None and source.provisional and not (isinstance(rival, Holding) and rival.origin):
            return
        # Batches that are kept from an unfinished run can have a newer file's place between their own.
        unordered = (
            other is not None and other is not source and source.first < other.last and other.first < source.last
        )
        if (rules.on_duplicate != "refuse" and not unordered) if other else rules.resume_existing:
            option = f"on_duplicate={rules.on_duplicate}" if other else "resume_existing=true"
            self._dropped[option][source.name] |= difference.rows if change.is_timed else set()
            return
        if isinstance(rival, Holding):
            whose, way_out = f"is in the cube and in {source.name}", self._way_out_of_stored(source, rival)
        else:
            whose = f"is in {rival.source.name} and in {source.name}"
            whose = f"is written twice by {source.name}" if other is source else whose
            way_out = self._way_out_of_duplicate(source, rival.source, unordered=unordered)
        if SEVERAL_FILES in whose:
            way_out += " To see the very files, run `firecube clean --older-than 0`, then set pipeline_batch_size=1."
        place, detail = self._place(change, difference.where)
        own, rivals = difference.values
        cause = f"{place} {whose} with different values ({detail}{rivals} and {own}). {way_out}"
        self.refusals.add(conflict(cause, [source], [other] if other else []))

    def _place(self, change: ArrayChange, where: Shape) -> tuple[str, str]:
        if self._group.slotted:
            within = f"at {list(where[1:])}: " if where[1:] else ""
            return f"Slot {where[0]} of {join(self._group.path, change.name)}", within
        labels = labels_at(self._placement, change, tuple(where[axis] for axis in change.axes))
        return f"The {labels}", f"{change.name}: "

    def _way_out_of_duplicate(self, source: Contributor, other: Contributor, *, unordered: bool) -> str:
        if unordered and self._rules.on_duplicate != "refuse":
            return (
                "An unfinished run batched these files out of order, so on_duplicate cannot choose. "
                "Run `firecube clean --older-than 0` on the target, then the same command again."
            )
        choose = "on_duplicate=first or on_duplicate=last chooses by file name order."
        if self._group.slotted:
            return choose
        return _as_members(source.attrs, other.attrs, "") or (
            f'If they are members or leads, keep both with dims={{"member": SOURCE}}{IF_RAGGED}. Otherwise {choose}'
        )

    def _way_out_of_stored(self, source: Contributor, holding: Holding) -> str:
        choose = "force_reingest=true replaces what is stored; resume_existing=true keeps it."
        if not set(source.files).isdisjoint(holding.files):
            return f"The file has changed: on_change=replace takes in corrected files. {choose}"
        stored = self._group.hierarchy.attributes(self._group.path)
        if not self._group.slotted and (advice := _as_members(source.attrs, stored, " in a new target")):
            return advice
        if len(holding.files) == 1:
            return f"The cube has it from {holding.files[0]}; provisional=GLOB lets such files yield. {choose}"
        return choose

    def warnings(self) -> Iterator[str]:
        for option, files in self._dropped.items():
            names = listed([f"{name} ({len(rows):,})" for name, rows in sorted(files.items())])
            steps = counted(sum(map(len, files.values())), "time step")
            yield f"{option} left out {steps} with different values, from {counted(len(files), 'file')}: {names}."


def _at_rows(claim: Claim, rows: Array) -> list[Claim]:
    return [claim._replace(box=claim.box.along(0, run.target, run.length)) for run in runs(rows)]


def labels_at(placement: Placement, change: ArrayChange, indexes: Shape) -> str:
    """Such as "time 2024-01-31T00:00:00, member 3"."""
    shown = [f"{dim} {placement.axes[dim].show(at)}" for dim, at in zip(change.variable.stacked, indexes, strict=True)]
    return ", ".join([f"time {shown[0].partition(' ')[2]}", *shown[1:]] if change.is_timed else shown)


def _as_members(own: Mapping[str, object], other: Mapping[str, object], where: str) -> str | None:
    for key in _MEMBER_ATTRS:
        if key in own and key in other and own[key] != other[key]:
            option = json.dumps({"member": f"attr:{key}"})
            return (
                f"They differ in {key} ({other[key]} and {own[key]}): keep both{where} with dims={option}{IF_RAGGED}."
            )
    return None
