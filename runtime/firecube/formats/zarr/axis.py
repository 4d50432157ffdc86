"""One group's time axis in a commit: every new step is placed or refused, and the axis is staged."""

import bisect
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from firecube.engine.format import Target
from firecube.engine.records import Move, Origin
from firecube.engine.staging import Staging
from firecube.errors import DamagedDataError, ResumeConflictError
from firecube.formats.zarr import clock
from firecube.formats.zarr.assembly import Feed, fitted
from firecube.formats.zarr.clock import MICROSECONDS, Array, Clock
from firecube.formats.zarr.compare import Comparer
from firecube.formats.zarr.frame import Frame
from firecube.formats.zarr.layout import Layout, canonical
from firecube.formats.zarr.provenance import extent_of
from firecube.formats.zarr.schema import PRESENT, STATE
from firecube.formats.zarr.sources import Source, Staged
from firecube.formats.zarr.stored import stage_whole
from firecube.formats.zarr.timeline import DROPPED, place
from firecube.plugin.options import EngineConfig


class TimeAxis:
    """New steps are numbered through the frame's sources, one after another."""

    def __init__(self, frame: Frame, target: Target, staging: Staging, options: EngineConfig) -> None:
        self._frame, self._target, self._staging, self._options = frame, target, staging, options
        self._name = frame.time_dim
        self._edges = list(itertools.accumulate((len(source.times) for source in frame.sources), initial=0))
        self._restored: list[Move] = []
        self._raw = self._stored_numbers()
        self._counting = self._counting_layout()
        self._new = self._new_times(self._counting)
        stored = self._as(self._counting, frame.cube, self._raw) if len(self._raw) else self._new[:0]
        if (stored[1:] <= stored[:-1]).any():
            raise ResumeConflictError(
                f"The stored times of {frame.path(self._name)} are not sorted and unique. Use a new target."
            )
        self._state = frame.cube.arrays[STATE].read(target) if STATE in frame.cube.arrays else None
        present = np.ones(len(stored), bool) if self._state is None else self._state == PRESENT
        positions = np.concatenate([source.positions for source in frame.sources])
        self.timeline = place(self._new, positions, stored, present, options)
        if len(self.timeline.late) and options.on_late != "insert":
            raise self._late(int(self.timeline.late[0]), stored[-1])
        self._compare_repeated()

    def show(self, row: int) -> str:
        return clock.show(self.timeline.times[row], self._counting.clock)

    def places(self) -> Iterator[tuple[Staged, Array]]:
        """Each source, with the row that each of its steps gets."""
        for source, (first, end) in zip(self._frame.sources, itertools.pairwise(self._edges), strict=True):
            yield source, self.timeline.new_to[first:end]

    def stage(self) -> list[Move]:
        """The time and state arrays are small enough to be built here, whole."""
        frame, final, stored_to = self._frame, self._frame.layouts[self._name], self.timeline.stored_to
        times = final.empty(self.timeline.times.shape)
        states = np.full(len(times), PRESENT, np.uint8)
        if (kept := stored_to != DROPPED).any():
            times[stored_to[kept]] = self._as(final, frame.cube, self._raw[kept])
            states[stored_to[kept]] = PRESENT if self._state is None else self._state[kept]
        for source, places in self.places():
            if (written := places != DROPPED).any():
                times[places[written]] = self._as(final, source, source.times[written])
        same_keys = self._name in frame.cube.arrays and frame.cube.layout(self._name) == final
        moves = stage_whole(frame.path(self._name), final, times, self._staging, self._raw if same_keys else None)
        moves += stage_whole(frame.path(STATE), frame.layouts[STATE], states, self._staging, self._state)
        return list({move.destination: move for move in (*self._restored, *moves)}.values())

    def origins(self) -> Iterator[Origin]:
        for source, places in self.places():
            written = places != DROPPED
            items, times = source.items[written], self.timeline.times[places[written]]
            order = np.argsort(items, kind="stable")
            ordered = items[order]
            for item in dict.fromkeys(items.tolist()):
                first, end = np.searchsorted(ordered, [item, item + 1])
                extent = extent_of(times[order[first:end]], self._counting.clock)
                yield Origin(self._frame.group, source.batch.receipt.batch_id, source.files(item), extent)

    def _stored_numbers(self) -> Array:
        if (stored := self._frame.cube.arrays.get(self._name)) is None:
            return np.empty(0)
        try:
            return stored.read(self._target)
        except DamagedDataError:
            if not self._options.force_reingest:
                raise
            guess = np.unique(self._new_times(stored.layout))[: stored.extent[0]]
            if not (moves := stored.restoring(guess, self._target, self._staging)):
                raise
            self._restored = moves
            return guess

    def _counting_layout(self) -> Layout:
        """Times are ordered as our own ticks, whatever the cube stores."""
        final = self._frame.layouts[self._name]
        if final.clock is None:
            return final
        clocks = [source.layout(self._name).clock for source in self._frame.sources]
        clocks.append(clock.ours(self._raw, final.clock)[1] if len(self._raw) else final.clock)
        units = {each.units for each in clocks if each and each.is_ours}
        counting = Clock(MICROSECONDS if MICROSECONDS in units else units.pop(), final.clock.calendar)
        return dataclasses.replace(final, data_type=canonical("int64"), clock=counting)

    def _new_times(self, layout: Layout) -> Array:
        return np.concatenate([self._as(layout, source, source.times) for source in self._frame.sources])

    def _as(self, layout: Layout, source: Source, times: Array) -> Array:
        own = source.layout(self._name)
        if own.clock == layout.clock and times.dtype == layout.dtype:
            return times
        witness = source.witness()
        feed = Feed(layout=own, fragments=[], runs=[], source=witness.name, files=witness.files)
        return fitted(times, feed, self._frame.path(self._name), layout)

    def _locate(self, step: int) -> tuple[Staged, int]:
        index = bisect.bisect_right(self._edges, step) - 1
        return self._frame.sources[index], step - self._edges[index]

    def _late(self, step: int, last: object) -> ResumeConflictError:
        source, row = self._locate(step)
        witness, counting = source.witness(row), self._counting.clock
        return ResumeConflictError(
            f"{witness.name} has the time {clock.show(self._new[step], counting)}, which is before the cube's last, "
            f"{clock.show(last, counting)}. Nothing was published. Set on_late=insert to put it in its place; "
            "that rewrites the later steps.",
            files=witness.files,
        )

    def _compare_repeated(self) -> None:
        frame = self._frame
        pairs: dict[tuple[Source, Source], list[tuple[int, int, int]]] = defaultdict(list)
        for (steps, others), in_cube in ((self.timeline.twins, False), (self.timeline.repeats, True)):
            for step, other in zip(steps.tolist(), others.tolist(), strict=True):
                source, row = self._locate(step)
                earlier, earlier_row = (frame.cube, other) if in_cube else self._locate(other)
                pairs[source, earlier].append((row, earlier_row, step))
        comparer = Comparer(self._target, frame.group, {n: (frame.layouts[n], frame.across(n)) for n in frame.timed})
        for (one, another), rows in pairs.items():
            own_rows, other_rows, _ = np.transpose(rows)
            if found := comparer.first_difference(one, own_rows, another, other_rows):
                row, other_row, step = rows[found.pair]
                later, first = one.witness(row), another.witness(other_row)
                way_out = (
                    "force_reingest=true replaces the stored steps; resume_existing=true keeps them."
                    if another is frame.cube
                    else "on_duplicate=first or on_duplicate=last chooses by file name order."
                )
                raise ResumeConflictError(
                    f"The time {clock.show(self._new[step], self._counting.clock)} is in {first.name} and in "
                    f"{later.name} with different values ({found.name}: {found.right} and {found.left}). "
                    f"Nothing was published. {way_out}",
                    files=[*later.files, *first.files],
                )
