"""Giving labels their indexes: on a sorted axis, on a regular axis, or in the slots that a Direct plugin names."""

import bisect
import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from firecube.errors import ConfigurationError, DamagedDataError, ResumeConflictError
from firecube.formats.zarr import clock
from firecube.formats.zarr.boxes import Array, Box, IndexRun, crossed, runs
from firecube.formats.zarr.clock import MICROSECONDS, Clock, InexactError
from firecube.formats.zarr.contributions import Contribution
from firecube.formats.zarr.contributors import Refusals, conflict
from firecube.formats.zarr.encoding import INT64, Encoding
from firecube.formats.zarr.pieces import Placed
from firecube.formats.zarr.regular import RegularAxis
from firecube.formats.zarr.rules import Rules
from firecube.formats.zarr.schema import Variable
from firecube.formats.zarr.stored import STEP_ATTR, StoredArray, StoredGroup
from firecube.formats.zarr.values import LARGEST_LEVEL, converted
from firecube.formats.zarr.widening import common_encoding, refusing_inexact

_ROUNDING_IN_STEPS = 0.05
"""A cube does not record how its files rounded their times. So small a share of its usual step may be that."""


class SortedAxis:
    """The stored labels of one dimension and the new ones, sorted and unique."""

    def __init__(
        self, group: StoredGroup, dim: str, variable: Variable, contributions: Sequence[Contribution], rules: Rules
    ) -> None:
        self.dim, self._group, self._variable, self._rules = dim, group, variable, rules
        self._refusals = Refusals(gather=rules.on_error == "skip")
        self._contributions = [each for each in contributions if dim in each.record.labels]
        self._ticks = Encoding(INT64, Clock(MICROSECONDS, variable.calendar).written())
        self.regular = self._regular_axis()
        self.is_restored = False
        """The stored labels were damaged, and the run's own mend them."""
        self._convert()
        slots = self._regular_slots(self.regular) if self.regular and self._given else self.stored_labels
        self.labels: Array = np.unique(np.concatenate([self.stored_labels, slots, *self._given]))
        self.stored_to = np.searchsorted(self.labels, self.stored_labels)
        self.indexes = dict(zip(self._contributions, map(self.labels.searchsorted, self._given), strict=True))
        self.is_new = np.ones(len(self.labels), bool)
        self.is_new[self.stored_to] = False
        late = np.flatnonzero(self.is_new[: self.stored_to.max(initial=0)])
        self.inserted: list[int] = (late - np.arange(len(late))).tolist()
        """The stored indexes before which a label goes."""
        if len(late) and rules.on_late != "insert":
            self._refuse_late(late)

    def show(self, index: int | np.integer) -> str:
        return self.encoding.show(self.labels[index])

    def rounding_advice(self, suspects: Array) -> str:
        """Opens a refusal's advice, if a time at one of these indexes may be only the rounding of its neighbour."""
        if self.dim != self._group.time_dim or self.regular or self._variable.encoding.kind != "dates":
            return ""
        ticks = self._microseconds(self.labels)[0]
        distances, leeway = np.diff(ticks), np.zeros(len(ticks), np.int64)
        for each, indexes in self.indexes.items():
            np.maximum.at(leeway, indexes, each.schema.variables[self.dim].rounding)
        is_rounded = distances <= leeway[1:] + leeway[:-1]
        stored_leeway = _ROUNDING_IN_STEPS * np.median(np.diff(ticks[self.stored_to])) if len(self.stored_to) > 1 else 0
        is_twin = is_rounded | ((distances <= stored_leeway) & (self.is_new[1:] != self.is_new[:-1]))
        for own in (self.stored_to, *self.indexes.values()):  # Whoever has both tells them apart.
            is_twin[own[:-1][np.diff(own) == 1]] = False
        firsts = np.flatnonzero(is_twin)
        if not len(firsts := firsts[np.isin(firsts, suspects) | np.isin(firsts + 1, suspects)]):
            return ""
        where = "" if is_rounded[firsts].all() else " in a new target"
        return (
            f"The times {self.show(firsts[0])} and {self.show(firsts[0] + 1)} may be one that a file has rounded, by "
            f"counting in floats. If so, give the files' step{where}, such as time_step=1h, which puts both into one "
            "slot. The rest applies only if they really differ. "
        )

    def _regular_axis(self) -> RegularAxis | None:
        """A cube remembers its step, so that it stays regular."""
        step = self._rules.time_step or (self._group.state and self._group.state.attrs.get(STEP_ATTR))
        if not step or self.dim != self._group.time_dim:
            return None
        if (kind := self._variable.encoding.kind) != "dates":
            raise ConfigurationError(f"time_step needs dates, but {self.dim} holds {kind}. Remove the option.")
        return RegularAxis(step, self._rules.time_start, Clock(MICROSECONDS, self._variable.calendar).written())

    def _convert(self, *more: Encoding) -> None:
        """Bring all labels into one encoding, in which they compare."""
        given = [each.labels(self.dim) for each in self._contributions]
        encodings = {*more, *(layout.encoding for _, layout in given)}
        self.encoding = common_encoding(self.dim, self._variable, encodings, self._contributions)
        self._given = []
        for each, (labels, layout) in zip(self._contributions, given, strict=True):
            with refusing_inexact(self._group, self.dim, self.encoding, each.sources):
                self._given.append(converted(labels, layout.encoding, self.encoding))
        self.stored_labels = np.empty(0, self.encoding.dtype)
        if stored := self._group.arrays.get(self.dim):
            wider = (each for each, (_, own) in zip(self._contributions, given, strict=True) if own != stored.layout)
            with refusing_inexact(self._group, self.dim, self.encoding, [s for each in wider for s in each.sources]):
                self.stored_labels = converted(self._read(stored), stored.layout.encoding, self.encoding)
        if (self.stored_labels[1:] <= self.stored_labels[:-1]).any():
            raise ResumeConflictError(
                f"{self._group.where} has a {self.dim} that is not sorted and unique. Use a new target."
            )
        if self.dim != self._group.time_dim and self.encoding.dtype == np.float64 and self._given:
            self._given = _without_roundings(self._given, self.stored_labels)

    def _read(self, stored: StoredArray) -> Array:
        try:
            return stored.read(self._group.reader)
        except DamagedDataError:
            if not (self._rules.force_reingest and self._given and self.encoding == stored.layout.encoding):
                raise
            guess = np.unique(np.concatenate(self._given))
            if self.regular:
                ticks = self._microseconds(np.concatenate(self._given))[0]
                guess = converted(self.regular.fit(ticks[:0], ticks, self._leeway())[0], self._ticks, self.encoding)
            if not stored.was_written_from(guess := guess[: stored.extent[0]]):
                raise
            self.is_restored = True
            return guess

    def _microseconds(self, labels: Array) -> tuple[Array, Array]:
        """And the nanoseconds that are left over."""
        if not (len(labels) and self.encoding.clock):
            return labels.astype(np.int64), labels
        ticks, own = clock.ours(labels, self.encoding.clock)
        return np.divmod(ticks, 1000 // own.tick_nanoseconds)

    def _leeway(self) -> Array:
        """For each given label."""
        own = [each.schema.variables[self.dim].rounding for each in self._contributions]
        return np.repeat(own, list(map(len, self._given)))

    def _regular_slots(self, axis: RegularAxis) -> Array:
        ticks, fractions = self._microseconds(np.concatenate(self._given))
        leeway = self._leeway()
        slots, name, meant = axis.fit(self._microseconds(self.stored_labels)[0], ticks, leeway)
        way_out = "Give a time_step and a time_start that fit all files, or leave this one out."
        is_off = ~np.isin(meant, slots) | ((fractions != 0) & (leeway == 0))
        self._refuse(is_off, f"which is no slot of {name}. {way_out}")
        try:
            labels = converted(slots, self._ticks, self.encoding)
        except InexactError:
            self._convert(self._ticks)
            labels = converted(slots, self._ticks, self.encoding)
        self._given = np.split(labels[slots.searchsorted(meant)], np.cumsum(list(map(len, self._given)))[:-1])
        return labels

    def _refuse_late(self, late: Array) -> None:
        way_out = self.rounding_advice(late)
        way_out += "Set on_late=insert to put it in its place; that rewrites what comes after it."
        last = self.encoding.show(self.stored_labels[-1])
        is_late = np.isin(np.concatenate(list(self.indexes.values())), late)
        self._refuse(is_late, f"which is before the cube's last, {last}. {way_out}")
        raise ConfigurationError(f"The cube lacks the slot {self.show(late[0])} of its regular axis. {way_out}")

    def _refuse(self, marked: Array, problem: str) -> None:
        """`marked` has a flag for each given label. Every source with one is refused."""
        if not marked.any():
            return
        noun = "time" if self.dim == self._group.time_dim else self.dim
        shares = np.split(marked, np.cumsum(list(map(len, self._given)))[:-1])
        for contribution, labels, own in zip(self._contributions, self._given, shares, strict=True):
            found = {contribution.source_at(self.dim, index): labels[index] for index in np.flatnonzero(own)[::-1]}
            for source, label in reversed(found.items()):
                cause = f"{source.name} has the {noun} {self.encoding.show(label)}, {problem}"
                self._refusals.add(conflict(cause, [source]))
        self._refusals.raise_any()


def _without_roundings(given: list[Array], stored: Array) -> list[Array]:
    """A level is one label, whether a file has it as float32 or as float64. The stored one stays, or else the finer."""
    labels = np.unique(np.concatenate([stored, *given]))
    labels = labels[np.abs(labels) < LARGEST_LEVEL]
    is_single = labels.astype(np.float32) == labels
    fine = labels[~is_single]
    rounded, first, counts = np.unique(fine.astype(np.float32).astype(float), return_index=True, return_counts=True)
    is_twin = (counts == 1) & np.isin(rounded, labels[is_single])
    meant: dict[float, float] = {}
    for pair in zip(rounded[is_twin], fine[first][is_twin], strict=True):
        if not any(np.isin(pair, each).all() for each in (stored, *given)):  # Whoever has both tells them apart.
            meant |= dict([pair[::-1] if pair[0] in stored else pair])
    return [np.array([meant.get(label, label) for label in each]) for each in given] if meant else given


class Placement:
    """The length of each stacked dimension after the commit, and where its labels go."""

    def __init__(
        self, group: StoredGroup, variables: Mapping[str, Variable], contributions: Sequence[Contribution], rules: Rules
    ) -> None:
        self.axes: dict[str, SortedAxis] = {}
        if group.slotted:
            ends = (
                piece.box.end[0]
                for each in contributions
                for name, pieces in each.record.pieces.items()
                if variables[name].stacked
                for piece in pieces
            )
            self.sizes = {
                group.time_dim: max(group.steps, *(each.schema.least_slots for each in contributions), *ends, 0)
            }
        else:
            self.axes = {dim: SortedAxis(group, dim, variables[dim], contributions, rules) for dim in group.dims}
            self.sizes = {dim: len(axis.labels) for dim, axis in self.axes.items()}
        self.inserted = {dim: axis.inserted for dim, axis in self.axes.items() if axis.inserted}

    def indexes(self, contribution: Contribution) -> dict[str, Array]:
        return {dim: self.axes[dim].indexes[contribution] for dim in contribution.record.labels}

    @functools.cached_property
    def _stored_runs(self) -> dict[str, list[IndexRun]]:
        return {dim: runs(self.axes[dim].stored_to) for dim in self.inserted}

    def relocated(self, array: StoredArray, variable: Variable) -> "RelocatedArray":
        along = [[IndexRun(0, 0, size)] for size in array.extent]
        for dim, axis in variable.stacked.items():
            along[axis] = self._stored_runs.get(dim, along[axis])
        return RelocatedArray(array, along)


class RelocatedArray:
    """A stored array at the indexes that its values have after the commit. Only inserted labels move any."""

    def __init__(self, array: StoredArray, along: list[list[IndexRun]]) -> None:
        self.array, self._along = array, along
        self.unmoved = Box.whole([0 if own[0].target else own[0].length for own in along])

    def boxes(self) -> list[Box]:
        return [box for box, _ in crossed(self._along)]

    def placed(self, box: Box) -> Iterator[Placed]:
        along = [
            own[bisect.bisect_right(own, start, key=_end) : bisect.bisect_left(own, end, key=lambda run: run.target)]
            for own, start, end in zip(self._along, box.origin, box.end, strict=True)
        ]
        for part, shift in crossed(along):
            if shared := part.shared_with(box):
                yield from self.array.placed(shared, shift)


def _end(run: IndexRun) -> int:
    return run.target + run.length
