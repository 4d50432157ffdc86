"""Variables that do not grow: compared with each other and the cube, then written once."""

import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from firecube.engine.staging import LostStagingError
from firecube.errors import DamagedDataError
from firecube.formats.zarr.boxes import Array, Box
from firecube.formats.zarr.changes import ComparedBox, Side, read_pairs
from firecube.formats.zarr.chunking import reencoded
from firecube.formats.zarr.contributions import Contribution
from firecube.formats.zarr.contributors import (
    CUBE,
    LEAVE_IT_OUT,
    Contributor,
    Refusals,
    if_split_along,
    mismatch,
    stacking,
)
from firecube.formats.zarr.hierarchy import METADATA, join
from firecube.formats.zarr.layout import Layout
from firecube.formats.zarr.pieces import WHOLE_BLOCK, Placed
from firecube.formats.zarr.schema import Variable, labels_along
from firecube.formats.zarr.stored import StoredGroup
from firecube.formats.zarr.values import differing, with_marker
from firecube.formats.zarr.widening import common_encoding, refusing_inexact
from firecube.plugin.specs import FIRECUBE_STATIC_WRITTEN_ATTR
from firecube.times.cf import bounds_of

_GRID_NAMES = {"lat", "latitude", "lon", "longitude"}
_DEGREES = re.compile(r"degrees?[_ ]?(north|east|n|e)?", re.IGNORECASE)
_LARGEST_COORDINATE = 1e8
"""Degrees, metres and pascals stay below it. Counts of time, which must agree exactly, mostly do not."""


class StaticArray:
    def __init__(
        self, group: StoredGroup, name: str, variables: Mapping[str, Variable], contributions: Sequence[Contribution]
    ) -> None:
        self._group, self._name, self._variable = group, name, variables[name]
        self._is_grid = is_grid(name, variables)
        self.is_labels = "cf_role" in self._variable.attrs or any(
            labels_along(dim, variables) == name for dim in self._variable.dims
        )
        self._whole = Box.whole(self._variable.shape)
        self._stored = group.arrays.get(name)
        self._sources: dict[str, list[Contributor]] = defaultdict(list)
        self._versions: dict[str, Side] = {}
        """Each distinct set of values, by its digest."""
        self._contributions = given = [each for each in contributions if name in each.record.digests]
        for each in given:
            self._sources[digest := each.record.digests[name]] += each.sources
            if name in each.record.pieces:
                self._versions.setdefault(digest, functools.partial(each.placed, name))
        for each in given:
            if each.record.digests[name] not in self._versions:  # The batch that staged it is no longer in the plan.
                raise LostStagingError(each.batch.receipt.objects[0].key)
        encodings = {placed.layout.encoding for side in self._versions.values() for placed in side(self._whole)}
        encoding = common_encoding(name, self._variable, encodings, given)
        is_unwritten = not given and self._variable.fills_with_zero
        self._common = reencoded(self._variable.layout, with_marker(encoding) if is_unwritten else encoding)
        self.layout: Layout = self._stored.layout if self._stored and (self._is_stored or not given) else self._common

    @property
    def is_given(self) -> bool:
        return bool(self._versions)

    def settle(self, refusals: Refusals, *, may_restore: bool) -> list[Placed]:
        """What to write. Values that differ are refused whatever the options."""
        if not self._versions:
            return []
        sources = [source for each in self._sources.values() for source in each]
        with refusing_inexact(self._group, self._name, self._common.encoding, sources[::-1]):
            best, *others = (digest for digest in self._sources)
            for other in others:
                with refusals.gathering():
                    # Of a grid and its rounding, the finer is kept, whichever came first.
                    best = other if self._check(other, self._versions[best], self._sources[best]) else best
            given = list(self._versions[best](self._whole))
            if not self._is_stored:
                return given
            assert self._stored
            try:
                with refusals.gathering():
                    for digest in itertools.filterfalse(self._is_recorded, self._versions):
                        self._check(digest, self._stored.placed, [CUBE])
                if may_restore:
                    self._stored.read(self._group.reader)
            except DamagedDataError:
                values = self._group.reader.compose(given, self._whole, self.layout)[0]
                if may_restore and self._stored.was_written_from(values):
                    return given
                raise
            # Our records of an altered group are dropped, so its checksums are taken anew.
            return list(self._stored.placed(self._whole)) if self._group.is_altered else []

    @functools.cached_property
    def _is_stored(self) -> bool:
        """A Direct plugin declares an array before it gives its values."""
        if self._stored is None or not self._group.slotted or self._stored.attrs.get(FIRECUBE_STATIC_WRITTEN_ATTR):
            return self._stored is not None
        return bool(set(self._group.target.store.children(self._stored.path)) - {METADATA})

    def _is_recorded(self, digest: str) -> bool:
        """Whether the ledger shows that the cube has these values, which saves a request for each small array."""
        stored, given = self._stored, list(self._versions[digest](self._whole))
        if not (stored and self._group.target.store.is_object_store):
            return False
        is_small = all(each.piece.offset != WHOLE_BLOCK and each.layout == stored.layout for each in given)
        return is_small and stored.was_written_from(self._group.reader.compose(given, self._whole, stored.layout)[0])

    def _check(self, digest: str, known: Side, holders: Sequence[Contributor]) -> bool:
        """Refuses values that differ. Returns whether the known ones are a rounding of these."""
        layout, encoding, is_finer = self._common, self._common.encoding, False
        pair = ComparedBox(self._whole, self._versions[digest], known)
        tile = layout.tile(self._whole.shape, ())
        for _, box, own, other in read_pairs([pair], layout, tile, self._group.reader, trust_ledger=True):
            different = differing(own, other) & ~(encoding.is_missing(own) & encoding.is_missing(other))
            if different.any() and self._is_grid and own.dtype.kind == "f":
                different &= ~_same_grid(own, other)
                is_finer |= _is_single_precision(other) and not _is_single_precision(own)
            if different.any():
                at = np.unravel_index(np.argmax(different), different.shape)
                name = join(self._group.path, self._name) if self._group.slotted else self._name
                place = str(np.add(box.origin, at).tolist()) if at else ""
                sides = (encoding.show(own[at]), self._sources[digest]), (encoding.show(other[at]), holders)
                raise mismatch(f"{name}{place}", *sides, self._way_out())
        return is_finer

    def _way_out(self) -> str:
        name = self._name
        if self._group.slotted:
            return LEAVE_IT_OUT
        if self._variable.dims == (name,):
            return if_split_along(name, name, self._group.dims, is_stored=self._is_stored)
        # The cube's own value would be taken for true of the new file too.
        where = " in a new target" if self._is_stored else ""
        drop = f'To do without it, the built-in plugins take drop_variables=["{name}"]{where}.'
        if math.prod(self._variable.shape) > 1:
            split = if_split_along(self._variable.dims[0], name, self._group.dims, is_stored=self._is_stored)
            return f"{split if self.is_labels else LEAVE_IT_OUT} {drop}"
        fill = " and on_missing=fill" if self._is_stored or self._is_ragged() else ""
        stack = stacking(name, name, self._group.dims, is_stored=self._is_stored)
        own = f"If it changes with time, a plugin of your own can give it the dimension {self._group.time_dim}{where}."
        return f"To keep it, {stack}{fill}. {own} {drop}"

    def _is_ragged(self) -> bool:
        """Whether some value of it comes with times or variables that another lacks."""
        found: dict[str, set[object]] = defaultdict(set)
        for each in self._contributions:
            timed = (name for name, variable in each.schema.variables.items() if variable.stacked)
            found[each.record.digests[self._name]].update(timed, each.record.labels[self._group.time_dim][1])
        return len(set(map(frozenset, found.values()))) > 1


def is_grid(name: str, variables: Mapping[str, Variable]) -> bool:
    variable = variables[name]
    is_bounds = any(name in bounds_of(other.attrs) for other in variables.values())
    return not variable.encoding.clock and (variable.is_coordinate or is_bounds or is_in_degrees(name, variable.attrs))


def is_in_degrees(name: str, attrs: Mapping[str, object]) -> bool:
    return bool(_DEGREES.fullmatch(str(attrs.get("units")))) or name.lower() in _GRID_NAMES


def _is_single_precision(values: Array) -> bool:
    with np.errstate(over="ignore"):
        return not differing(values.astype(np.float32), values).any()


def _same_grid(left: Array, right: Array) -> Array:
    """Where they differ by far less than a cell's width, or by no more than rounding to float32."""
    left, right = left.astype(np.float64), right.astype(np.float64)
    width = np.zeros(left.shape)
    with np.errstate(all="ignore"):
        for axis in (axis for axis, size in enumerate(left.shape) if size > 1):
            steps = np.abs(np.diff(left, axis=axis, prepend=np.nan, append=np.nan))
            width = np.fmax(width, np.fmin(np.delete(steps, 0, axis), np.delete(steps, -1, axis)))
        distance = np.abs(left - right)
        same = distance <= np.maximum(1e-4 * width, 1e-14 * np.abs(left))
        if _is_single_precision(left) or _is_single_precision(right):
            unit = np.spacing(np.abs(left).astype(np.float32))
            same |= (distance <= unit) & ((distance <= width / 4) | (width == 0))
    return np.asarray(same & (np.abs(left) < _LARGEST_COORDINATE))
