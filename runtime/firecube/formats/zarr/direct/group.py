"""Drafting the commit of one group."""

from collections.abc import Sequence

import numpy as np

from firecube.engine.format import Target
from firecube.engine.records import Draft, Origin
from firecube.engine.staging import LostStagingError, Staging
from firecube.formats.zarr.assembly import with_checksums
from firecube.formats.zarr.direct.batches import Giver
from firecube.formats.zarr.direct.boxes import Box, coalesced
from firecube.formats.zarr.direct.cells import Rules, TimedArray
from firecube.formats.zarr.direct.drift import settle_arrays
from firecube.formats.zarr.direct.regions import Extent, Precedence, recorded_from
from firecube.formats.zarr.direct.staging import time_text
from firecube.formats.zarr.direct.statics import settle_static
from firecube.formats.zarr.hierarchy import METADATA, Hierarchy, join
from firecube.plugin.options import EngineConfig
from firecube.plugin.specs import FIRECUBE_STATIC_WRITTEN_ATTR
from firecube.plugin.times import epoch_ns


class GroupDraft:
    def __init__(
        self, group: str, givers: Sequence[Giver], target: Target, hierarchy: Hierarchy, options: EngineConfig
    ) -> None:
        self._group, self._target, self._hierarchy, self._options = group, target, hierarchy, options
        self._givers = sorted(givers, key=lambda giver: giver.first)
        distinct: dict[str, Giver] = {}
        for giver in self._givers:
            distinct.setdefault(giver.schema_text, giver)
        declarations = [(giver.declared(), giver.witness) for giver in distinct.values()]
        self._declared = declarations[0][0]
        self._arrays, self._stored = settle_arrays(hierarchy, group, declarations)
        self._statics = sorted({name for giver in givers for name in giver.writes.statics})
        self._timed = sorted({name for giver in givers for name in giver.writes.regions})
        boxes = (box for giver in givers for boxes in giver.writes.regions.values() for box in boxes)
        self._runs = coalesced(Box(box.origin[:1], box.shape[:1]) for box in boxes)
        self._stored_slots = max((self._arrays[name].least_slots for name in self._stored), default=0)
        expected = (array.least_slots for each, _ in declarations for array in each.arrays.values())
        self._slots = max([self._stored_slots, *expected, *(run.end[0] for run in self._runs)])

    def add_to(self, draft: Draft, staging: Staging) -> None:
        self._check_statics_arrived()
        for name in self._statics:
            draft.moves += settle_static(
                join(self._group, name),
                self._arrays[name],
                self._givers,
                self._stored.get(name),
                self._target,
                staging,
                may_restore=self._options.force_reingest,
            )
        self._place_writes(draft)
        self._set_metadata(draft)
        self._warn_of_kept_layout(draft)
        self._report(draft)

    def _check_statics_arrived(self) -> None:
        """A plugin may give a static array once for each instance, in a batch that a later plan has dropped."""
        written = {name for name in self._stored if FIRECUBE_STATIC_WRITTEN_ATTR in self._arrays[name].attrs}
        for giver in self._givers:
            if giver.receipt.objects and set(giver.writes.earlier_statics).difference(self._statics, written):
                raise LostStagingError(giver.receipt.objects[0].key)

    def _place_writes(self, draft: Draft) -> None:
        options = self._options
        recorded = self._recorded()
        precedence: Precedence = (
            "replace" if options.force_reingest else "keep" if options.resume_existing else "compare"
        )
        recorded.precedence = precedence
        if self._is_foreign():
            recorded.foreign_slots = self._stored_slots
            draft.origins.append(Origin(self._group, "", [], Extent(foreign_slots=self._stored_slots).text()))
        givers = self._givers[:: -1 if options.on_duplicate == "last" else 1]
        rules = Rules(self._slots, recorded, options.on_duplicate, self._interleaved(), self._declared.write_empty)
        for name in self._timed:
            array = TimedArray(join(self._group, name), self._arrays[name], self._stored.get(name), rules)
            moves, tasks = array.place(givers, self._target)
            with_checksums(tasks, self._target.ledger)
            draft.moves += moves
            draft.tasks += [task.model_dump(mode="json") for task in tasks]
            draft.task_bytes += sum(task.nbytes for task in tasks)
        for giver in givers:
            if regions := giver.writes.regions:
                extent = Extent(regions=regions, precedence=precedence)
                draft.origins.append(Origin(self._group, giver.receipt.batch_id, giver.files, extent.text()))

    def _recorded(self) -> Extent:
        first = self._runs[0].origin[0] if self._runs else self._slots
        if self._options.force_reingest:  # To rewrite a damaged block, we must know of all its slots.
            first = min((first - first % self._arrays[name].layout.block[0] for name in self._timed), default=first)
        return recorded_from(self._target.ledger, self._group, first) if first < self._stored_slots else Extent()

    def _is_foreign(self) -> bool:
        keys = [join(array.path, METADATA) for array in self._stored.values()]
        return bool(self._stored_slots) and not self._target.ledger.objects(keys)

    def _interleaved(self) -> set[Giver]:
        """Batches kept from an unfinished run can have a newer file's place between their own."""
        found, furthest = set(), self._givers[0]
        for giver in self._givers[1:]:
            if giver.first < furthest.last:
                found |= {furthest, giver}
            furthest = giver if giver.last > furthest.last else furthest
        return found

    def _set_metadata(self, draft: Draft) -> None:
        if not self._stored:
            known = (self._hierarchy.node(self._group) or {}).get("attributes", {})
            self._hierarchy.set_group(self._group, self._declared.attrs | known)
            draft.created += [self._group, *(join(self._group, name) for name in self._arrays)]
        for name, array in self._arrays.items():
            shape = [self._slots, *array.shape[1:]] if array.timed else list(array.shape)
            attrs = array.attrs | ({FIRECUBE_STATIC_WRITTEN_ATTR: True} if name in self._statics else {})
            if stored := self._stored.get(name):
                document = stored.document | {"shape": shape, "attributes": attrs}
            else:
                document = array.layout.document(shape, array.dims, attrs)
            self._hierarchy.set(join(self._group, name), document)

    def _warn_of_kept_layout(self, draft: Draft) -> None:
        for name in sorted(self._stored.keys() & self._declared.arrays.keys()):
            own, kept = self._declared.arrays[name], self._stored[name].layout
            other_blocks = own.has_asked_blocks and (own.layout.chunks, own.layout.shards) != (kept.chunks, kept.shards)
            if other_blocks or own.layout.codecs != kept.codecs:
                draft.warnings.append(
                    f"{join(self._group, name)} keeps the chunks, shards and codecs that it was created with; "
                    "other settings apply only to a new target."
                )
                break

    def _report(self, draft: Draft) -> None:
        given = [time for giver in self._givers for time in giver.writes.time_range or ()]
        if times := [*given, *self._stored_times(), *(draft.time_range or ())]:
            draft.time_range = min(times), max(times)
        coverage = {
            "group": self._group,
            "arrays": [join(self._group, name) for name in self._timed],
            "time_index_ranges": [[run.slots[0], run.slots[-1]] for run in self._runs],
            "time_min": min(given, default=None),
            "time_max": max(given, default=None),
            "time_dim_name": self._declared.time_dim,
        }
        draft.metrics.setdefault("zarr", {"coverage": []})["coverage"].append(coverage)

    def _stored_times(self) -> Sequence[str]:
        """The first and the last. The coordinate is read only if no commit has recorded them."""
        coordinate = self._stored.get(self._declared.time_dim)
        if coordinate is None or self._target.head.time_range or coordinate.layout.dtype.kind != "M":
            return (self._target.head.time_range or ()) if self._stored else ()
        times = coordinate.read(self._target)
        times = times[~np.isnat(times)]
        return [time_text(epoch_ns(end)) for end in (times.min(), times.max())] if len(times) else ()
