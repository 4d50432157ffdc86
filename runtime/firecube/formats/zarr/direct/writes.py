"""From a batch's intents to checked writes, in the order in which their payloads are fetched."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from firecube.errors import ConfigurationError, SchemaDriftError, SchemaSizeMismatchError
from firecube.formats.zarr import clock
from firecube.formats.zarr.clock import Array, InexactError
from firecube.formats.zarr.direct.boxes import Box
from firecube.formats.zarr.direct.declared import MAX_SLOTS, DeclaredArray, DeclaredGroup, implied_coordinate
from firecube.formats.zarr.direct.payloads import typed
from firecube.formats.zarr.hierarchy import checked_path, join
from firecube.plugin.axes import Key, is_whole_number, key_of
from firecube.plugin.index import ResolvedIndex
from firecube.plugin.intents import IndexedWrite, IndexedWriteCompilationError, WriteIntent, WriteIntentRangeError
from firecube.plugin.times import datetime64_of

_KINDS = ("region", "1d", "timestamp", "static")


@dataclass
class Write:
    path: str
    name: str
    array: DeclaredArray
    box: Box
    data: Any
    may_spread: bool = False
    """One value may stand for the whole box."""

    def fetch(self) -> Array:
        """The payload, in the shape of the box and the type of the array."""
        data = self.data() if callable(self.data) else self.data
        where = f"{self.path}, slot {self.box.origin[0]}," if self.array.timed else self.path
        if data is None:
            raise ConfigurationError(f"The payload for {where} is None. Leave out a write that has no data.")
        # On a square grid, the shape would not show that a DataArray has its dimensions in another order.
        dims = self.array.dims or ()
        if hasattr(data, "transpose") and hasattr(data, "dims") and set(data.dims) <= set(dims):
            data = data.transpose(*(dim for dim in dims if dim in data.dims))
        values = np.asarray(data)
        fits = [size for size in values.shape if size != 1] == [size for size in self.box.shape if size != 1]
        if not (fits or (self.may_spread and not values.ndim)):
            needed = self.box.shape[1:] if self.array.timed else self.array.shape
            raise SchemaSizeMismatchError(
                f"the payload for {where} has the shape {values.shape}, but zarr_schema gives it {needed}."
            )
        try:
            values = self._unmasked(data) if np.ma.is_masked(data) else typed(values, self.array.layout.data_type)
        except InexactError as error:
            dtype = self.array.layout.dtype
            raise SchemaDriftError(
                f"the payload for {where} has the value {error}, which the declared type "
                f"{'text' if dtype.kind == 'O' else dtype} cannot hold exactly. Declare a type that can, or convert "
                "the values in the plugin."
            ) from None
        return values.reshape(self.box.shape) if fits else np.broadcast_to(values, self.box.shape)

    def _unmasked(self, data: Any) -> Array:
        """What lies under a mask is not data."""
        layout, known = self.array.layout, ~np.ma.getmaskarray(data)
        values = layout.empty(known.shape)
        if not self.array.has_fill and layout.dtype.kind in "biufc":
            if layout.dtype.kind not in "fc":
                raise SchemaDriftError(f"the payload for {self.path} has masked values. Declare a fill_value for them.")
            values[...] = np.nan
        values[known] = typed(np.asarray(data)[known], layout.data_type)
        return values


@dataclass
class GroupWrites:
    path: str
    declared: DeclaredGroup
    statics: list[Write] = field(default_factory=list)
    slots: dict[int, list[Write]] = field(default_factory=lambda: defaultdict(list))
    times: list[int] = field(default_factory=list)
    """In nanoseconds."""


def compile_writes(
    intents: object, groups: Mapping[str, DeclaredGroup], index: ResolvedIndex | None
) -> list[GroupWrites]:
    if not isinstance(intents, Iterable):
        raise ConfigurationError(f"build_write_intents must return a list, not {type(intents).__name__}.")
    by_group: dict[str, list[WriteIntent]] = defaultdict(list)
    implied: dict[str, dict[tuple[int, Key], None]] = defaultdict(dict)
    for intent in intents:
        if not isinstance(intent, WriteIntent | IndexedWrite):
            found = type(intent).__name__
            raise ConfigurationError(f"build_write_intents must list WriteIntent or IndexedWrite, not {found}.")
        if (path := intent.group) not in groups and (path := checked_path(path, "group")) not in groups:
            raise ConfigurationError(f"A write is for the group {path!r}, which zarr_schema does not declare.")
        if isinstance(intent, IndexedWrite):
            slot = _slot_of(intent, index)
            implied[path][slot, key_of(intent.coordinate)] = None
        by_group[path].append(intent.at(slot) if isinstance(intent, IndexedWrite) else intent)
    return [_group_writes(path, groups[path], own, implied[path]) for path, own in by_group.items()]


def _slot_of(write: IndexedWrite, index: ResolvedIndex | None) -> int:
    if index is None or write.group not in index.groups:
        raise ConfigurationError(f"An IndexedWrite needs index_spec to give the group {write.group!r} an axis.")
    try:
        return index.position(write.group, write.coordinate)
    except (TypeError, ValueError, IndexError) as error:
        raise IndexedWriteCompilationError(f"{join(write.group, write.array)} has no slot: {error}.") from None


def _group_writes(
    path: str, declared: DeclaredGroup, intents: list[WriteIntent], implied: Iterable[tuple[int, Key]]
) -> GroupWrites:
    writes, time_dim = GroupWrites(path, declared), declared.time_dim
    coordinates: list[tuple[int, Key]] = []
    timed_by_plugin = set()
    for intent in intents:
        if intent.kind not in _KINDS:
            raise ConfigurationError(f"A WriteIntent's kind is one of {', '.join(_KINDS)}, not {intent.kind!r}.")
        if intent.kind == "static":
            array = _array(path, declared, intent.array, timed=False)
            writes.statics.append(
                Write(join(path, intent.array), intent.array, array, Box.whole(array.extent), intent.data)
            )
            continue
        slot = _checked_slot(path, intent.ts_index)
        if intent.kind == "timestamp":
            coordinates.append((slot, _time_key(path, slot, intent.timestamp_val)))
        else:
            writes.slots[slot].append(_timed_write(path, declared, intent, slot))
        if intent.kind == "timestamp" or intent.array == time_dim:
            timed_by_plugin.add(slot)

    # Slots that are merely numbered or labelled have a coordinate only where one is declared for it.
    holds_labels = time_dim in declared.arrays and declared.arrays[time_dim].layout.dtype.kind != "M"
    coordinates += [
        (slot, key) for slot, key in implied if slot not in timed_by_plugin and (key[0] == "time" or holds_labels)
    ]
    writes.times = [value for _, (kind, value) in coordinates if kind == "time"]
    if coordinates and time_dim not in declared.arrays:
        unit = "ns" if all(abs(time) < 2**63 for time in writes.times) else "us"
        declared.arrays[time_dim] = implied_coordinate(time_dim, unit)
    for slot, key in coordinates:
        array = _array(path, declared, time_dim, timed=True)
        write = Write(join(path, time_dim), time_dim, array, _slot_box(array, slot), _stored_form(key, array))
        writes.slots[slot].append(write)
    return writes


def _array(group: str, declared: DeclaredGroup, name: str, *, timed: bool) -> DeclaredArray:
    if (array := declared.arrays.get(name)) is None:
        raise ConfigurationError(
            f"A write is for the array {join(group, name)}, which zarr_schema does not declare "
            f"(it has: {', '.join(declared.arrays)})."
        )
    if array.timed != timed:
        way_out = "write it slot by slot, or declare time_indexed=False" if array.timed else "use WriteIntent.static"
        raise ConfigurationError(f"{join(group, name)} is {'' if array.timed else 'not '}time-indexed: {way_out}.")
    return array


def _checked_slot(group: str, slot: Any) -> int:
    if not (is_whole_number(slot) and 0 <= slot < MAX_SLOTS):
        raise WriteIntentRangeError(
            f"a write into the group {group or '/'} is for the slot {slot}, but slots are whole numbers from 0 to "
            f"{MAX_SLOTS - 1:,}. Check its time against the axis."
        )
    return int(slot)


def _slot_box(array: DeclaredArray, slot: int) -> Box:
    return Box((slot, *[0] * len(array.shape[1:])), (1, *array.shape[1:]))


def _timed_write(group: str, declared: DeclaredGroup, intent: WriteIntent, slot: int) -> Write:
    path, array = join(group, intent.array), _array(group, declared, intent.array, timed=True)
    origin, shape = map(list, _slot_box(array, slot))
    if (rows := intent.y_slice) is not None:
        if intent.kind != "region" or len(shape) < 2 or not isinstance(rows, slice) or rows.step not in (None, 1):
            raise ConfigurationError(f"y_slice must be a slice of consecutive rows in a region of {path}, not {rows}.")
        origin[1], end, _ = rows.indices(shape[1])
        shape[1] = max(0, end - origin[1])
    if (channel := intent.channel_index) is not None:
        if intent.kind != "region" or len(shape) != 4:
            raise ConfigurationError(f"channel_index needs a region of a (time, y, x, channel) array, unlike {path}.")
        if not (is_whole_number(channel) and -shape[3] <= channel < shape[3]):
            raise WriteIntentRangeError(f"a write is for the channel {channel}, but {path} has {shape[3]} channels.")
        origin[3], shape[3] = int(channel) % shape[3], 1
    return Write(path, intent.array, array, Box(tuple(origin), tuple(shape)), intent.data, intent.kind == "region")


def _time_key(group: str, slot: int, value: Any) -> Key:
    try:
        return key_of(value)
    except (TypeError, ValueError) as error:
        raise SchemaDriftError(f"slot {slot} of the group {group or '/'} has no time: {error}.") from None


def _stored_form(key: Key, array: DeclaredArray) -> Any:
    kind, value = key
    if kind != "time":
        return value
    time, dtype = datetime64_of(value), array.layout.dtype
    if dtype.kind in "iuf" and (counting := clock.clock_of(array.attrs)):
        ticks, own = clock.to_ticks(np.array([time]))
        if counting.calendar not in ("standard", clock.PROLEPTIC):
            raise ConfigurationError(f"Times of the calendar {counting.calendar} must be written as numbers.")
        try:
            return clock.convert(ticks, own, counting, dtype)
        except InexactError:
            return str(time)  # Refused like any value that does not fit.
    return f"{time}Z" if dtype.kind in "OUS" else time
