"""A file's fields, in any order, gathered into blocks that have every combination of their labels."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from firecube.ingestor.api import IngestorError
from firecube.readers.grib.config import GribConfig
from firecube.readers.grib.fields import LEAD_TIME, MEMBER, GribField, field_of
from firecube.readers.grib.framing import Extents, fields_in, message_of
from firecube.readers.grib.grids import Grid, grid_of
from firecube.readers.grib.message import Message, naming_message
from firecube.readers.gridded import limits
from firecube.readers.gridded.config import TIME
from firecube.readers.gridded.granule import GRID_MAPPING, Granule, Variable, chunked_by_step

MAX_BLOCK_BYTES = 32 * 2**20
_KEPT_MESSAGES, _KEPT_BYTES = 128, 16 * 2**20
"""So many stay parsed between reading their keys and their values. A small one takes longer to parse than to decode."""
_KEPT_GRIDS = 4
_VALUE_BYTES = 8


@dataclass
class _IndexedField:
    number: int
    extents: Extents
    field: GribField
    grid_key: str
    points: int
    message: Message | None


class FileReader:
    def __init__(self, file: BinaryIO, config: GribConfig, grids: dict[str, Grid]) -> None:
        """`grids` is kept from file to file."""
        self._file, self._config, self._grids = file, config, grids
        self._kept: list[Message] = []
        self._attrs = {"Conventions": "CF-1.11"}

    def close(self) -> None:
        for message in self._kept:
            message.close()

    def granules(self, seen: set[str]) -> Iterator[Granule]:
        """Adds the name of every variable that filter_by_keys lets through to `seen`."""
        entries = list(self._entries())
        seen.update(entry.field.name for entry in entries)
        dropped = set(self._config.drop_variables or ())
        seen.update(dropped & {f"{entry.field.name}_period" for entry in entries if entry.field.period is not None})
        alike: dict[tuple[Any, ...], list[list[_IndexedField]]] = defaultdict(list)
        for repeat, series in _series([entry for entry in entries if self._config.wants(entry.field.name)]):
            for block in _blocks(series):
                alike[repeat, block[0].grid_key, *_labels(block).items()].append(block)
        for blocks in alike.values():
            for some in itertools.batched(blocks, max(1, MAX_BLOCK_BYTES // _bytes(blocks[0]))):
                yield self._granule(some)

    def _entries(self) -> Iterator[_IndexedField]:
        key_filter, kept_bytes = self._config.key_filter, 0
        for number, extents in fields_in(self._file):
            with naming_message(number, "filter_by_keys"):  # It has no name yet.
                message = Message(data := message_of(self._file, extents))
                self._kept.append(message)
                is_wanted = all(message.matches(key, values) for key, values in key_filter.items())
                is_kept = is_wanted and len(self._kept) <= _KEPT_MESSAGES and kept_bytes <= _KEPT_BYTES
                if is_wanted:
                    if "institution" not in self._attrs:
                        self._attrs["institution"] = message.text("centreDescription")
                    grid = message.text("md5GridSection"), message.integer("numberOfPoints")
                    yield _IndexedField(
                        number, extents, field_of(message, self._config), *grid, message if is_kept else None
                    )
            if is_kept:
                kept_bytes += len(data)
            else:
                self._kept.pop().close()

    def _granule(self, blocks: Sequence[list[_IndexedField]]) -> Granule:
        labels, first = _labels(blocks[0]), blocks[0][0]
        shape = tuple(map(len, labels.values()))
        variables: dict[str, Variable] = {}
        for block in blocks:
            field = block[0].field
            grid, values = self._values(block)
            attrs = field.attrs | ({"grid_mapping": GRID_MAPPING} if GRID_MAPPING in grid.coordinates else {})
            if field.period is not None and f"{field.name}_period" not in (self._config.drop_variables or ()):
                attrs["ancillary_variables"] = f"{field.name}_period"
                periods = np.array([entry.field.period for entry in block], "m8[s]").reshape(shape)
                about = {"long_name": f"length of the period that {field.name} is for"}
                variables[f"{field.name}_period"] = Variable(tuple(labels), periods, about)
            cells, dims = values.shape[1:], (*labels, *grid.sizes)
            variables[field.name] = Variable(dims, values.reshape(shape + cells), attrs, chunked_by_step(cells))
        coordinates = {
            dim: Variable((dim,), np.array(each), self._label_attrs(dim, first.field)) for dim, each in labels.items()
        } | grid.coordinates
        is_small = sum(variable.nbytes for variable in variables.values()) <= limits.SMALL_BYTES
        return Granule(variables | coordinates, set(coordinates), self._attrs, is_small, tuple(labels)[1:])

    def _values(self, block: list[_IndexedField]) -> tuple[Grid, np.ndarray]:
        values = np.empty(0)
        for index, entry in enumerate(block):
            limits.check_declared({entry.field.name: _bytes([entry])}, sum(size for _, size in entry.extents))
            with naming_message(entry.number):
                message = entry.message or Message(message_of(self._file, entry.extents))
                try:
                    grid = self._grid(entry.grid_key, message)
                    cells = grid.arranged(message.values())
                finally:
                    message.close()
            if len(block) == 1:
                return grid, cells[None].astype(self._config.dtype, copy=False)
            values = values if index else np.empty((len(block), *cells.shape), self._config.dtype)
            values[index] = cells
        return grid, values

    def _grid(self, key: str, message: Message) -> Grid:
        if key not in self._grids:
            if len(self._grids) >= _KEPT_GRIDS:
                self._grids.clear()
            self._grids[key] = grid_of(message, self._config.bbox)
        return self._grids[key]

    def _label_attrs(self, dim: str, field: GribField) -> dict[str, Any]:
        is_valid_time = self._config.time_from == "valid_time"
        standard_names = {TIME: TIME if is_valid_time else "forecast_reference_time"}
        standard_names |= {LEAD_TIME: "forecast_period", MEMBER: "realization"}
        if dim in standard_names:
            return {"standard_name": standard_names[dim]}
        return field.level_attrs if dim == field.attrs["GRIB_typeOfLevel"] else {}


def _series(entries: list[_IndexedField]) -> list[tuple[int, list[_IndexedField]]]:
    """Each variable's fields.

    Those that repeat some labels form further, numbered series for the engine to judge. Those with other attributes,
    such as another unit, are kept apart too.
    """
    meanings: dict[Hashable, int] = {}
    series: dict[tuple[Any, ...], list[_IndexedField]] = defaultdict(list)
    counts: dict[tuple[Any, ...], int] = defaultdict(int)
    firsts: dict[str, _IndexedField] = {}
    for entry in entries:
        field, first = entry.field, firsts.setdefault(entry.field.name, entry)
        if field.labels.keys() != first.field.labels.keys():
            raise IngestorError(
                f"messages {first.number} and {entry.number} are both called {field.name}, but one has the dimensions "
                f"{', '.join(first.field.labels)} and the other {', '.join(field.labels)}. "
                "Set full_names=true to keep both types of level, or choose with filter_by_keys."
            )
        counts[place := (field.name, *field.labels.values())] += 1
        meaning = meanings.setdefault(field.meaning, len(meanings))
        series[counts[place], field.name, entry.grid_key, meaning].append(entry)
    return [
        (key[0], sorted(series[key], key=lambda entry: tuple(entry.field.labels.values()))) for key in sorted(series)
    ]


def _labels(entries: list[_IndexedField]) -> dict[str, tuple[Any, ...]]:
    return {dim: tuple(sorted({entry.field.labels[dim] for entry in entries})) for dim in entries[0].field.labels}


def _bytes(entries: list[_IndexedField]) -> int:
    return max(1, len(entries) * entries[0].points * _VALUE_BYTES)


def _blocks(entries: list[_IndexedField]) -> Iterator[list[_IndexedField]]:
    """Halves a series until each half is small and has no holes."""
    labels = _labels(entries)
    is_full = math.prod(map(len, labels.values())) == len(entries)
    if len(entries) == 1 or (is_full and _bytes(entries) <= MAX_BLOCK_BYTES):
        yield entries
        return
    dim, along = next((dim, each) for dim, each in labels.items() if len(each) > 1)
    middle = along[len(along) // 2]
    yield from _blocks([entry for entry in entries if entry.field.labels[dim] < middle])
    yield from _blocks([entry for entry in entries if entry.field.labels[dim] >= middle])
