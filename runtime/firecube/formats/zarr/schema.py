"""What a dataset consists of, and the rules by which datasets may share a cube."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from firecube.engine.records import Part
from firecube.errors import SchemaDriftError
from firecube.formats.units import same_unit
from firecube.formats.zarr.chunking import Chunking
from firecube.formats.zarr.clock import EITHER_GREGORIAN, MICROSECONDS, NAT, PROLEPTIC, Clock
from firecube.formats.zarr.layout import (
    BYTES,
    Layout,
    Shape,
    canonical,
    data_type_of,
    dtype_of,
    fill_json,
    float_attribute,
    float_from_attribute,
    time_first,
)

STATE = "firecube_timestamp_state"
PRESENT, DELETED = 1, 2
_STATE_MEANING = {"0": "unknown", "1": "present", "2": "deleted_by_firecube", "3": "failed_batch"}
_MEANING = (
    *("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "positive"),
    *("flag_values", "flag_masks", "flag_meanings", "grid_mapping_name"),
)
"""Attributes that change what the stored numbers say."""
_MEANING_OUTSIDE_CF = {"slope", "intercept", "scale", "offset", "scalefactor", "fillvalue", "units", "unit"}
"""Their like in HDF products, in any letter case. No reader applies these, so users will."""


class Variable(Part):
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    """With 0 for time."""
    data_type: str
    attrs: dict[str, Any]
    clock: Clock | None = None
    is_coordinate: bool = False

    def axis(self, time_dim: str) -> int:
        return self.dims.index(time_dim) if time_dim in self.dims else 0

    def extent(self, time_dim: str) -> Shape:
        """The shape in memory order; a scalar is an array of one."""
        return time_first(self.shape, self.axis(time_dim)) or (1,)

    def new_layout(self, name: str, time_dim: str, chunking: Chunking) -> Layout:
        axis, timed = self.axis(time_dim), time_dim in self.dims
        dims, extent = time_first(self.dims, axis), time_first(self.shape, axis)
        # Readers load an index whole when they open the cube, so it is cut up as little as can be.
        shaping = Chunking() if self.dims == (name,) else chunking
        chunks = shaping.chunks(dims, extent, self.data_type, timed=timed)
        return Layout(
            self.data_type,
            shaping.codec_chain(self.data_type),
            canonical(PRESENT) if name == STATE else self._fill(),
            chunks,
            shaping.shards(dims, extent, self.data_type, chunks, timed=timed),
            axis,
            clock=self.clock and self.clock.written(),
        )

    def _fill(self) -> str:
        kind, declared = dtype_of(self.data_type).kind, self.attrs.get("_FillValue")
        if kind == "O":
            return canonical("")
        if kind == "f":
            return fill_json(self.data_type, math.nan if declared is None else float_from_attribute(declared))
        if self.clock and self.data_type == canonical("int64"):
            return fill_json(self.data_type, NAT)
        return fill_json(self.data_type, declared if kind in "iu" and declared else 0)

    def written_attrs(self) -> dict[str, Any]:
        if dtype_of(self.data_type).kind != "f":
            return self.attrs
        # It is still a plain number if the earliest file had integers.
        return self.attrs | {
            "_FillValue": float_attribute(float_from_attribute(self.attrs.get("_FillValue", math.nan)))
        }


def state_variable(time_dim: str) -> Variable:
    attrs = {"firecube_meaning": _STATE_MEANING}
    return Variable(dims=(time_dim,), shape=(0,), data_type=canonical("uint8"), attrs=attrs)


class Schema(Part):
    time_dim: str
    variables: dict[str, Variable]
    chunking: Chunking
    complete: bool
    """It is one kind of file's, so a static variable that it lacks is missing, not merely left out."""


@dataclass
class Witness:
    """Who gave a schema or a value, for messages."""

    name: str
    files: list[str]

    def refuse(self, problem: str) -> SchemaDriftError:
        return SchemaDriftError(f"{problem} Nothing was published.", files=self.files[:1])

    def differs(self, what: str, own: object, other: "Witness", others: object) -> SchemaDriftError:
        return self.refuse(
            f"{what} differs: {self.name} has {own}, but {other.name} has {others}. "
            "Correct the file, leave it out with an input filter, or give it a target of its own."
        )


def merge(
    stored: dict[str, Variable] | None, cube: Witness, schemas: Iterable[tuple[Schema, Witness]]
) -> dict[str, Variable]:
    """The variables of the cube after this run. Those of a new cube have the run's widest types."""
    merged = {name: (variable.model_copy(), cube) for name, variable in (stored or {}).items()}
    first = cube if stored else None
    for schema, witness in schemas:
        first = first or witness
        for name in sorted(merged.keys() ^ schema.variables.keys()) if first is not witness else ():
            variable = schema.variables.get(name) or merged[name][0]
            optional = not (schema.complete or variable.is_coordinate or schema.time_dim in variable.dims)
            if not optional or (stored and name not in merged):
                own, other = f"the variable {name}", f"no {name}"
                has, lacks = (own, other) if name in schema.variables else (other, own)
                raise witness.differs("The set of variables", has, first, lacks)
        for name, variable in schema.variables.items():
            known, source = merged.setdefault(name, (variable.model_copy(), witness))
            _check(name, variable, witness, known, source)
            _widen(known, variable, fixed=bool(stored))
    return {name: variable for name, (variable, _) in merged.items()}


def _check(name: str, own: Variable, witness: Witness, known: Variable, source: Witness) -> None:
    def compare(what: str, left: object, right: object, same: bool = False) -> None:
        if not same and canonical(left) != canonical(right):
            shown = ("none" if each is None else each for each in (left, right))
            raise witness.differs(f"The {what} of {name}", next(shown), source, next(shown))

    compare("shape", _shape_text(own), _shape_text(known))
    compare("type", _kind(own), _kind(known))
    if own.clock and known.clock:
        calendars = {own.clock.calendar, known.clock.calendar}
        agree = calendars in ({EITHER_GREGORIAN, PROLEPTIC}, {EITHER_GREGORIAN, "standard"})
        compare("calendar", own.clock.calendar, known.clock.calendar, agree)
    else:
        units = own.attrs.get("units"), known.attrs.get("units")
        compare("unit", *units, same_unit(*(str(each or "") for each in units)))
    keys: tuple[str, ...] = _MEANING
    if "grid_mapping_name" in own.attrs:  # Its numbers define the projection.
        keys += tuple(key for key, value in (known.attrs | own.attrs).items() if not isinstance(value, str))
    else:  # With a name and numbers beside it, another WKT may be only another spelling.
        keys += ("crs_wkt", "spatial_ref")
    keys += tuple(key for key in known.attrs | own.attrs if key != "units" and key.lower() in _MEANING_OUTSIDE_CF)
    for key in keys:
        left, right = _attribute(own, key), _attribute(known, key)
        compare(
            f"attribute {key}",
            left,
            right,
            left == right or str(left).lower().split() == str(right).lower().split(),
        )


def _attribute(variable: Variable, key: str) -> Any:
    value = variable.attrs.get(key)
    encoded = key == "_FillValue" and value is not None and dtype_of(variable.data_type).kind == "f"
    return float_from_attribute(variable.attrs[key]) if encoded else value


def _shape_text(variable: Variable) -> str:
    sizes = (f"{dim}: {size}" if size else dim for dim, size in zip(variable.dims, variable.shape, strict=True))
    return f"({', '.join(sizes)})"


def _kind(variable: Variable) -> str:
    if variable.clock:
        return "dates" if variable.clock.calendar else "durations"
    kind = dtype_of(variable.data_type).kind
    if kind == "S" or json.loads(variable.data_type) == BYTES:
        return "bytes"
    return "numbers" if kind in "biufc" else "text" if kind in "OU" else str(dtype_of(variable.data_type))


def _widen(known: Variable, own: Variable, *, fixed: bool) -> None:
    if known.clock and own.clock:
        units = MICROSECONDS if own.clock.units == MICROSECONDS and known.clock.is_ours else known.clock.units
        undecided = known.clock.calendar == EITHER_GREGORIAN
        known.clock = Clock(units, own.clock.calendar if undecided else known.clock.calendar)
    elif not fixed and known.data_type != own.data_type:
        known.data_type = data_type_of(np.result_type(dtype_of(known.data_type), dtype_of(own.data_type)))
