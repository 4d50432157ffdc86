"""Drafting the commit of one group: checks first, then moves for what fits and tasks for the rest."""

import bisect
import dataclasses
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from firecube.engine.format import Target
from firecube.engine.records import Draft, Move, Origin
from firecube.engine.staging import Staging
from firecube.errors import ConfigurationError, DamagedDataError, ResumeConflictError, SchemaDriftError
from firecube.formats.zarr import clock
from firecube.formats.zarr.assembly import Feed, Run, Task, fitted, with_checksums
from firecube.formats.zarr.clock import MICROSECONDS, Array, Clock
from firecube.formats.zarr.compare import Comparer
from firecube.formats.zarr.fragments import WHOLE_BLOCK
from firecube.formats.zarr.hierarchy import Hierarchy, join
from firecube.formats.zarr.layout import Layout, canonical
from firecube.formats.zarr.provenance import extent_of
from firecube.formats.zarr.schema import DELETED, PRESENT, STATE, merge, state_variable
from firecube.formats.zarr.sources import CUBE, Cube, Source, Staged, tile_tasks
from firecube.formats.zarr.statics import settle_static
from firecube.formats.zarr.stored import stage_whole, stored_arrays
from firecube.formats.zarr.timeline import DROPPED, Timeline, cut, place, runs_to
from firecube.plugin.options import EngineConfig


class GroupCommit:
    """Adds one group's part to the draft."""

    def __init__(
        self,
        group: str,
        sources: Sequence[Staged],
        target: Target,
        hierarchy: Hierarchy,
        staging: Staging,
        options: EngineConfig,
        draft: Draft,
    ) -> None:
        self._group, self._target, self._hierarchy = group, target, hierarchy
        self._staging, self._options, self._draft = staging, options, draft
        self._time_dim = sources[0].schema.time_dim
        # The earliest data names things, so that file order and batch size do not show in the cube.
        self._sources = sorted(sources, key=self._start)
        self._cube = Cube(stored_arrays(hierarchy, group, self._time_dim))
        self._check_whole()
        stored = {name: each.variable(self._time_dim) for name, each in self._cube.arrays.items() if name != STATE}
        distinct = {source.schema_text: source for source in reversed(self._sources)}
        firsts = sorted(distinct.values(), key=self._start)
        self._variables = merge(stored, CUBE, ((source.schema, source.witness()) for source in firsts))
        self._variables[STATE] = state_variable(self._time_dim)
        self._chunking = self._sources[0].schema.chunking
        self._layouts = {name: self._layout(name) for name in self._variables}
        self._timed = [
            name
            for name, variable in self._variables.items()
            if self._time_dim in variable.dims and name not in (self._time_dim, STATE)
        ]
        self._edges = list(itertools.accumulate((len(source.times) for source in self._sources), initial=0))

    def _start(self, source: Staged) -> tuple[float, int]:
        own = source.layout(self._time_dim).clock
        scale = 1000 if own and own.units == MICROSECONDS else 1
        return source.times[0].item() * scale, min(source.batch.positions)

    def _check_whole(self) -> None:
        arrays, where = self._cube.arrays, f"The group {self._group or '/'} of {self._target.store.root}"
        if self._hierarchy.node(self._group) and arrays and not self._hierarchy.is_whole(self._group):
            raise DamagedDataError(f"{where} has lost an array. Delete the group's folder and run again to rebuild it.")
        if arrays and self._time_dim not in arrays:
            raise SchemaDriftError(f"{where} has no coordinate {self._time_dim!r} to append along. Use a new target.")
        if len({each.extent[0] for each in arrays.values() if self._time_dim in each.dims}) > 1:
            raise DamagedDataError(
                f"{where} has arrays of different lengths in time, as after another tool's crash. "
                "Delete the group's folder and run again to rebuild it."
            )

    def _layout(self, name: str) -> Layout:
        variable = self._variables[name]
        if (stored := self._cube.arrays.get(name)) is None:
            return variable.new_layout(name, self._time_dim, self._chunking)
        if variable.clock == stored.layout.clock:
            return stored.layout
        # Dates that nanoseconds cannot count have arrived. The array is written anew under other chunk keys,
        # so that readers of the old metadata never meet the new numbers.
        separator = "." if stored.layout.separator == "/" else "/"
        return dataclasses.replace(stored.layout, clock=variable.clock, separator=separator)

    def add_to_draft(self) -> None:
        self._check_asked_layout()
        for name, variable in self._variables.items():
            if self._time_dim not in variable.dims:
                self._draft.moves += settle_static(
                    join(self._group, name),
                    self._layouts[name],
                    self._sources,
                    self._cube.arrays.get(name),
                    self._target,
                    self._staging,
                    may_restore=self._options.force_reingest,
                )
        timeline = self._place_steps()
        tasks = [task for name in self._timed for task in self._array(name, timeline)]
        with_checksums(tasks, self._target.ledger)
        self._draft.tasks += [task.model_dump(mode="json") for task in tasks]
        self._draft.task_bytes += sum(task.nbytes for task in tasks)
        self._set_metadata(len(timeline.times))

    def _check_asked_layout(self) -> None:
        """A cube's layout is fixed when it is created."""
        for name, stored in self._cube.arrays.items():
            if name not in self._timed:
                continue
            asked = self._variables[name].new_layout(name, self._time_dim, self._chunking)
            dims = (self._time_dim, *(dim for dim in stored.dims if dim != self._time_dim))
            chunks = dict(zip(dims, stored.layout.chunks, strict=True))
            other = {dim for dim, size in (self._chunking.chunk_shape or {}).items() if chunks.get(dim, size) != size}
            if other - {self._time_dim}:
                raise ConfigurationError(
                    f"{stored.path} has the chunks {json.dumps(chunks)}, which zarr_chunk_shape cannot change. "
                    "Give the same shape, or ingest into a new target."
                )
            shards = (self._chunking.sharding or self._chunking.shard_shape) and asked.shards != stored.layout.shards
            codecs = (self._chunking.codecs or not self._chunking.compression) and asked.codecs != stored.layout.codecs
            if other or shards or codecs:
                self._draft.warnings.append(
                    f"{stored.path} keeps the chunks, shards and codecs that it was created with; "
                    "other settings apply only to a new target."
                )
                return

    def _place_steps(self) -> Timeline:
        """Decide where each step goes, refuse conflicts, and stage the time and state arrays."""
        path, final = join(self._group, self._time_dim), self._layouts[self._time_dim]
        counting = self._counting_layout(final)
        new = np.concatenate([self._times(source, source.times, counting) for source in self._sources])
        raw = self._stored_times(new, counting)
        stored = self._times(self._cube, raw, counting) if len(raw) else new[:0]
        if (stored[1:] <= stored[:-1]).any():
            raise ResumeConflictError(f"The stored times of {path} are not sorted and unique. Use a new target.")
        state = self._cube.arrays[STATE].read(self._target) if STATE in self._cube.arrays else None
        present = np.ones(len(stored), bool) if state is None else state == PRESENT
        positions = np.concatenate([source.positions for source in self._sources])
        timeline = place(new, positions, stored, present, self._options)
        self._refuse_conflicts(timeline, new, stored, counting.clock)

        times, states = final.empty(timeline.times.shape), np.full(len(timeline.times), PRESENT, np.uint8)
        kept = timeline.stored_to != DROPPED
        if kept.any():
            times[timeline.stored_to[kept]] = self._times(self._cube, raw[kept], final)
            states[timeline.stored_to[kept]] = PRESENT if state is None else state[kept]
        for source, places in self._places(timeline):
            if (written := places != DROPPED).any():
                times[places[written]] = self._times(source, source.times[written], final)
                self._record_origins(source, written, timeline.times[places[written]], counting.clock)
        unmoved = self._time_dim in self._cube.arrays and self._cube.layout(self._time_dim) == final
        rewritten = stage_whole(path, final, times, self._staging, raw if unmoved else None)
        replaced = {move.destination for move in rewritten}
        self._draft.moves = [move for move in self._draft.moves if move.destination not in replaced] + rewritten
        self._draft.moves += stage_whole(join(self._group, STATE), self._layouts[STATE], states, self._staging, state)
        self._report(timeline, counting.clock)
        return timeline

    def _counting_layout(self, final: Layout) -> Layout:
        """Times are ordered as our own ticks, whatever the cube stores."""
        if final.clock is None:
            return final
        clocks = [source.layout(self._time_dim).clock for source in self._sources]
        if not final.clock.is_ours:
            stored = self._cube.arrays[self._time_dim].read(self._target)
            clocks.append(clock.ours(stored, final.clock)[1] if len(stored) else None)
        units = {each.units for each in (*clocks, final.clock) if each and each.is_ours}
        counting = Clock(MICROSECONDS if MICROSECONDS in units else units.pop(), final.clock.calendar)
        return dataclasses.replace(final, data_type=canonical("int64"), clock=counting)

    def _times(self, source: Source, values: Array, layout: Layout) -> Array:
        path = join(self._group, self._time_dim)
        if source.layout(self._time_dim).clock == layout.clock and values.dtype == layout.dtype:
            return values
        witness = source.witness()
        feed = Feed(
            layout=source.layout(self._time_dim),
            fragments=[],
            runs=[],
            source=witness.name,
            files=witness.files,
        )
        return fitted(values, feed, path, layout)

    def _stored_times(self, new: Array, counting: Layout) -> Array:
        if (stored := self._cube.arrays.get(self._time_dim)) is None:
            return new[:0]
        try:
            return stored.read(self._target)
        except DamagedDataError:
            guess = np.unique(new)[: stored.extent[0]]
            may_restore = self._options.force_reingest and counting == stored.layout
            if not (may_restore and (moves := stored.restoring(guess, self._target, self._staging))):
                raise
            self._draft.moves += moves
            return guess

    def _places(self, timeline: Timeline) -> Iterator[tuple[Staged, Array]]:
        for source, first, end in zip(self._sources, self._edges, self._edges[1:], strict=False):
            yield source, timeline.new_to[first:end]

    def _locate(self, step: int) -> tuple[Staged, int]:
        index = bisect.bisect_right(self._edges, step) - 1
        return self._sources[index], step - self._edges[index]

    def _refuse_conflicts(self, timeline: Timeline, new: Array, stored: Array, counting: Clock | None) -> None:
        if len(timeline.late) and self._options.on_late != "insert":
            source, row = self._locate(step := int(timeline.late[0]))
            witness = source.witness(row)
            raise ResumeConflictError(
                f"{witness.name} has the time {clock.show(new[step], counting)}, which is before the cube's last, "
                f"{clock.show(stored[-1], counting)}. Nothing was published. Set on_late=insert to put it in its "
                "place; that rewrites the later steps.",
                files=witness.files,
            )
        arrays = {name: (self._layouts[name], self._variables[name].extent(self._time_dim)[1:]) for name in self._timed}
        comparer = Comparer(self._target, self._group, arrays)
        for steps, others, in_cube in ((*timeline.twins, False), (*timeline.repeats, True)):
            pairs: dict[tuple[Source, Source], list[tuple[int, int, int]]] = defaultdict(list)
            for step, other in zip(steps.tolist(), others.tolist(), strict=True):
                (left, row), (right, other_row) = (
                    self._locate(step),
                    (self._cube, other) if in_cube else self._locate(other),
                )
                pairs[left, right].append((row, other_row, step))
            for (one, another), rows in pairs.items():
                own_rows, other_rows, _ = np.transpose(rows)
                if found := comparer.first_difference(one, own_rows, another, other_rows):
                    row, other_row, step = rows[found.pair]
                    first, second = one.witness(row), another.witness(other_row)
                    way_out = (
                        "force_reingest=true replaces the stored steps; resume_existing=true keeps them."
                        if in_cube
                        else "on_duplicate=first or on_duplicate=last chooses by file name order."
                    )
                    raise ResumeConflictError(
                        f"The time {clock.show(new[step], counting)} is in {second.name} and in {first.name} with "
                        f"different values ({found.name}: {found.right} and {found.left}). Nothing was published. {way_out}",
                        files=[*first.files, *second.files],
                    )

    def _array(self, name: str, timeline: Timeline) -> Iterator[Task]:
        layout, across = self._layouts[name], self._variables[name].extent(self._time_dim)[1:]
        path, length = join(self._group, name), layout.block[0]
        shares: dict[int, dict[Source, list[Run]]] = defaultdict(lambda: defaultdict(list))
        for source, places in self._places(timeline):
            for start, run in (share for run in runs_to(places) for share in cut(run, length)):
                shares[start][source].append(run)
        rekeyed = name in self._cube.arrays and self._cube.layout(name) != layout
        touched = sorted(shares)
        for source_row, row, count in runs_to(timeline.stored_to):
            if rekeyed or source_row != row:
                own = list(cut((source_row, row, count), length))
            else:  # Rows that stay matter only in blocks that get new rows.
                near = touched[bisect.bisect_right(touched, row - length) : bisect.bisect_left(touched, row + count)]
                spans = ((start, max(start, row), min(start + length, row + count)) for start in near)
                own = [(start, (first, first, end - first)) for start, first, end in spans]
            for start, run in own:
                shares[start][self._cube].append(run)

        for start, share in sorted(shares.items()):
            feeds = [source.feed(name, runs) for source, runs in share.items()]
            replaces = start < len(timeline.stored_to)
            if (moves := _fitting(path, layout, start, feeds, replaces=replaces)) is not None:
                self._draft.moves += moves
            else:
                shape = (min(length, len(timeline.times) - start), *across)
                write_empty = replaces or self._chunking.write_empty_chunks
                yield from tile_tasks(path, layout, start, shape, feeds, write_empty=write_empty)

    def _record_origins(self, source: Staged, written: Array, times: Array, counting: Clock | None) -> None:
        items = source.items[written]
        for item in dict.fromkeys(items.tolist()):
            extent = extent_of(times[items == item], counting)
            self._draft.origins.append(Origin(self._group, source.batch.receipt.batch_id, source.files(item), extent))

    def _report(self, timeline: Timeline, counting: Clock | None) -> None:
        first, last = (clock.show(timeline.times[end], counting) for end in (0, -1))
        known = self._draft.time_range or (first, last)
        self._draft.time_range = min(first, known[0]), max(last, known[1])
        written = np.sort(timeline.new_to[timeline.new_to != DROPPED])
        coverage = {
            "group": self._group,
            "arrays": [join(self._group, name) for name in self._timed],
            "time_index_ranges": [[row, row + count - 1] for _, row, count in runs_to(written)],
            "time_min": clock.show(timeline.times[written[0]], counting) if len(written) else None,
            "time_max": clock.show(timeline.times[written[-1]], counting) if len(written) else None,
            "time_dim_name": self._time_dim,
            "state_array": join(self._group, STATE),
            "state_deleted_value": DELETED,
            "steps_written": len(written),
            "steps_already_there": len(timeline.new_to) - len(written),
        }
        self._draft.metrics.setdefault("zarr", {"coverage": []})["coverage"].append(coverage)

    def _set_metadata(self, steps: int) -> None:
        if not self._cube.arrays:
            first = self._sources[0]
            known: Mapping[str, object] = (self._hierarchy.node(self._group) or {}).get("attributes", {})
            attrs = json.loads(first.batch.receipt.schemas[first.segment.attrs_index])
            self._hierarchy.set_group(self._group, {**attrs, **known})
            self._draft.created.append(self._group)
        for name, variable in self._variables.items():
            layout, stored = self._layouts[name], self._cube.arrays.get(name)
            shape = [
                steps if dim == self._time_dim else n for dim, n in zip(variable.dims, variable.shape, strict=True)
            ]
            if stored and stored.layout == layout:
                document = stored.document | {"shape": shape}
            else:
                document = layout.document(shape, variable.dims, variable.written_attrs())
            self._hierarchy.set(join(self._group, name), document)


def _fitting(path: str, layout: Layout, start: int, feeds: list[Feed], *, replaces: bool) -> list[Move] | None:
    """Moves for a row of blocks that one segment staged just as the cube needs them."""
    feed = feeds[0]
    if len(feeds) > 1 or len(feed.runs) > 1 or feed.layout != layout:
        return None
    source_row, _, count = feed.runs[0]
    if count != layout.block[0] or source_row % count:
        return None
    if any(each.offset != WHOLE_BLOCK or each.is_published or (replaces and not each.key) for each in feed.fragments):
        return None
    return [
        Move(each.key, each.size, each.checksum, layout.key(path, (start, *each.origin[1:])))
        for each in feed.fragments
        if each.key
    ]
