"""What a group consists of, and the rules by which files may share one."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import Field

from firecube.engine.records import RecordPart
from firecube.engine.wording import listed
from firecube.formats.meanings import levels_difference, projection_difference, same_methods
from firecube.formats.units import same_unit
from firecube.formats.zarr.boxes import Shape
from firecube.formats.zarr.chunking import Chunking
from firecube.formats.zarr.clock import EITHER_GREGORIAN, PROLEPTIC, clock_of
from firecube.formats.zarr.contributors import CUBE, LEAVE_IT_OUT, Contributor, Refusals, if_split_along, mismatch
from firecube.formats.zarr.encoding import MISSING_ATTRS, PACKING_ATTRS, Encoding, canonical, with_range_of_both
from firecube.formats.zarr.layout import Layout

_MEANING = ("positive", "flag_values", "flag_masks", "flag_meanings", "grid_mapping_name")
"""Attributes that change what the stored numbers say, and that no conversion can bridge."""
_MEANING_IF_STATED = ("GRIB_uvRelativeToGrid",)
_MEANING_OUTSIDE_CF = {"slope", "intercept", "scale", "offset", "scalefactor", "fillvalue", "units", "unit"}
"""Their like in HDF products, in any letter case. No reader applies these, so users will."""


class Variable(RecordPart):
    dims: tuple[str, ...]
    """Empty if a Direct plugin names none."""
    shape: tuple[int, ...]
    """With 0 along the stacked axes."""
    stacked: dict[str, int] = Field(default_factory=dict)
    """The axis of each dimension along which the cube grows, time first. A static variable has none."""
    layout: Layout
    attrs: dict[str, Any]
    calendar: str | None = None
    """Unlike the layout's, it may leave open which Gregorian calendar the dates are in."""
    is_coordinate: bool = False
    rounding: int = 0
    """Of times that their file counted in floats, the microseconds by which they may be off."""
    has_declared_fill: bool = False
    has_asked_blocks: bool = False
    has_asked_codecs: bool = False
    """These three say what a Direct plugin has chosen itself."""

    @property
    def encoding(self) -> Encoding:
        return self.layout.encoding

    @property
    def fills_with_zero(self) -> bool:
        """Whether absent blocks read as a number only because nobody has declared a fill value."""
        is_declared = self.has_declared_fill or "_FillValue" in self.attrs
        return self.layout.dtype.kind in "biufc" and not (is_declared or self.layout.fills_with_missing)

    def extent(self, sizes: Mapping[str, int]) -> Shape:
        grown = {axis: sizes[dim] for dim, axis in self.stacked.items()}
        return tuple(grown.get(axis, size) for axis, size in enumerate(self.shape))

    def claim_axes(self, *, slotted: bool) -> tuple[int, ...]:
        """The axes along which files share the array out. Boxes of claims and provenance have only these."""
        return tuple(range(len(self.shape)) if slotted else self.stacked.values())

    def shape_text(self) -> str:
        dims = self.dims or [f"axis {axis}" for axis in range(len(self.shape))]
        stacked = self.stacked.values()
        return f"({', '.join(dim if n in stacked else f'{dim}: {self.shape[n]}' for n, dim in enumerate(dims))})"


class Schema(RecordPart):
    dims: tuple[str, ...]
    """Those along which the cube grows, time first."""
    variables: dict[str, Variable]
    chunking: Chunking
    slotted: bool = False
    """The plugin names the slot of each write, and there are no labels to sort."""
    state_attrs: dict[str, Any] | None = None
    """For a new state array, in place of ours."""
    least_slots: int = 0


class _Known(NamedTuple):
    variable: Variable
    sources: Sequence[Contributor]


def stacked_axes(dims: Sequence[str], stack: Sequence[str]) -> dict[str, int]:
    """As `Variable.stacked`, for a group that grows along `stack`."""
    axes = [(dim, axis) for axis, dim in enumerate(dims) if dim in stack]
    return dict(sorted(axes, key=lambda each: each[0] != stack[0]))


def labels_along(dim: str, variables: Mapping[str, Variable]) -> str | None:
    """The variable that tells a dimension's places apart: its coordinate, or the names of stations."""
    along = {name: each for name, each in variables.items() if each.dims == (dim,)}
    declared = (name for name, each in along.items() if "cf_role" in each.attrs)
    texts = (name for name, each in along.items() if each.encoding.kind in ("text", "bytes"))
    return dim if dim in along else next(declared, None) or next(texts, None)


def portable(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes without the NaN and Infinity that strict JSON lacks. NaN is missing without being declared so."""
    spelled: dict[str, Any] = json.loads(json.dumps(attrs), parse_constant=str)
    for key in set(MISSING_ATTRS).intersection(attrs):
        values = attrs[key] if isinstance(attrs[key], list) else [attrs[key]]
        finite = [value for value in values if not isinstance(value, float) or math.isfinite(value)]
        if len(finite) < len(values):
            spelled.pop(key)
            spelled |= {key: finite} if finite else {}
    return spelled


def merged_variables(
    stored: Mapping[str, Variable], schemas: Sequence[tuple[Schema, Sequence[Contributor]]], refusals: Refusals
) -> dict[str, Variable]:
    """All variables, each as the cube or else the first schema has it. Those that differ in meaning are refused."""
    known = {name: _Known(variable.model_copy(), [CUBE]) for name, variable in stored.items()}
    grid: dict[str, tuple[str, Sequence[Contributor]]] = {
        dim: (extent, [CUBE]) for dim, extent in _grid(stored).items()
    }
    with_methods = {name: each for name, each in known.items() if "cell_methods" in each.variable.attrs}
    for schema, sources in schemas:
        with refusals.gathering():
            for name in filter(known.__contains__, schema.variables):
                _check(name, _Known(schema.variables[name], sources), known[name], schema)
            for name in (name for name, each in schema.variables.items() if "cell_methods" in each.attrs):
                own = _Known(schema.variables[name], sources)
                _check_methods(name, own, with_methods.get(name, own), slotted=schema.slotted)
            if not schema.slotted:
                _check_coordinates(schema, sources, known)
            for dim, extent in _grid(schema.variables).items() if not schema.slotted else ():
                if grid.setdefault(dim, (extent, sources))[0] != extent:
                    raise mismatch(f"The dimension {dim}", (extent, sources), grid[dim])
            for name, variable in schema.variables.items():
                first = known.setdefault(name, _Known(variable.model_copy(), sources)).variable
                if "cell_methods" in variable.attrs:
                    with_methods.setdefault(name, _Known(variable, sources))
                first.calendar = variable.calendar if first.calendar == EITHER_GREGORIAN else first.calendar
                first.has_declared_fill |= variable.has_declared_fill
                if first.stacked and not schema.slotted:
                    first.attrs = with_range_of_both(first.attrs, variable.attrs)
                if name not in stored and variable.encoding.item_bytes > first.encoding.item_bytes:
                    first.layout = variable.layout  # Its chunks were chosen for the type that will be stored.
    refusals.raise_any()
    return {name: each.variable for name, each in known.items()}


def standard_name_warnings(
    stored: Mapping[str, Variable], schemas: Sequence[tuple[Schema, Sequence[Contributor]]]
) -> Iterator[str]:
    """These are no refusals, since producers correct the name of one quantity between versions."""
    holders: dict[str, dict[str, list[Contributor]]] = defaultdict(dict)
    for variables, sources in [(stored, [CUBE]), *((schema.variables, sources) for schema, sources in schemas)]:
        for name, variable in variables.items():
            if standard_name := str(variable.attrs.get("standard_name", "")).strip():
                holders[name].setdefault(standard_name, []).extend(sources)
    for name, found in holders.items():
        if len(found) > 1:
            sides = (f"{key} in {listed([each.name for each in sources], 2)}" for key, sources in found.items())
            yield (
                f"The standard_name of {name} differs: {'; '.join(sides)}. All are stored as one variable. "
                "If they are different quantities, ingest each into a new target."
            )


def _grid(variables: Mapping[str, Variable]) -> dict[str, str]:
    """What tells whether the variables of two files are on the same grid, before its values are compared."""
    return {
        dim: ("labels to stack along" if dim in each.stacked else f"{size} values")
        + (f" with the variable {dim}" if dim in variables else f" and no {dim} variable")
        for each in variables.values()
        for dim, size in zip(each.dims, each.shape, strict=False)
    }


def _check(name: str, own: _Known, known: _Known, schema: Schema) -> None:
    def compare(what: str, left: object, right: object, same: bool = False, way_out: str = LEAVE_IT_OUT) -> None:
        if not same and canonical(left) != canonical(right):
            left, right = ("none" if each is None else each for each in (left, right))
            raise mismatch(f"The {what} of {name}", (left, own.sources), (right, known.sources), way_out)

    new, old = own.variable, known.variable
    if new.shape_text() != old.shape_text():
        compare("shape", new.shape_text(), old.shape_text(), way_out=_way_out_of_shape(new, known, schema))
    if name in schema.dims[1:] and {new.encoding.kind, old.encoding.kind} == {"numbers", "text"}:
        compare("type", new.encoding.kind, old.encoding.kind, way_out=_way_out_of_mixed_labels(name, known))
    compare("type", new.encoding.kind, old.encoding.kind)
    if new.encoding.clock:
        calendars = {new.calendar, old.calendar}
        agree = calendars in ({EITHER_GREGORIAN, PROLEPTIC}, {EITHER_GREGORIAN, "standard"})
        compare("calendar", new.calendar, old.calendar, agree)
    else:
        units = new.attrs.get("units"), old.attrs.get("units")
        compare("unit", *units, same_unit(*(str(each or "") for each in units)))
        own_clock, known_clock = clock_of(new.attrs), clock_of(old.attrs)
        compare("calendar", own_clock and own_clock.calendar, known_clock and known_clock.calendar)
    keys: tuple[str, ...] = _MEANING
    if schema.slotted:  # A declaration that changes these is a mistake, where a file that does is only another file.
        keys += PACKING_ATTRS if new.encoding.packing or old.encoding.packing else ()
        if new.has_declared_fill:
            compare("fill value", str(new.layout.fill_value), str(old.layout.fill_value), _same_fill(new, old))
    elif old.encoding.packing and not new.encoding.packing and "flag_values" in new.attrs:
        # The array would lose its flags as it is decoded, and this file's codes would pass for measurements.
        compare("attribute flag_values", "codes among unpacked values", "packed values")
    elif new.encoding.packing != old.encoding.packing:
        # Decoding takes the flags off a packed variable.
        keys = tuple(key for key in keys if not key.startswith("flag_") or (key in new.attrs and key in old.attrs))
    elif known.sources == [CUBE] and new.layout.dtype.kind == "f" and not new.encoding.packing:
        # Older cubes have the flags of integers on values that xarray unpacked.
        keys = tuple(key for key in keys if not key.startswith("flag_") or key in new.attrs)
    if new.attrs != old.attrs:
        is_placed = "GeoTransform" not in new.attrs or _has_coordinates(schema.variables)
        key = projection_difference(new.attrs, old.attrs, has_coordinates=is_placed)
        keys += (key,) if key else ()
        keys += tuple(key for key in _MEANING_IF_STATED if key in new.attrs and key in old.attrs)
        if difference := levels_difference(new.attrs, old.attrs):
            compare(*difference)
    if (mapping := new.attrs.get("grid_mapping")) and (first := old.attrs.get("grid_mapping")):
        rename = f" If only the names differ, the built-in plugins take rename={json.dumps({str(mapping): first})}."
        way_out = LEAVE_IT_OUT + rename * (" " not in f"{mapping}{first}")
        own_names, names = (set(re.findall(r"\S+(?=:)|^\S+$", str(each).strip())) for each in (mapping, first))
        compare("grid mapping", mapping, first, own_names <= names or names <= own_names, way_out)
    keys += tuple(key for key in old.attrs | new.attrs if key != "units" and key.lower() in _MEANING_OUTSIDE_CF)
    keys += tuple(key for key in PACKING_ATTRS[:2] if isinstance(new.attrs.get(key), str | list))
    for key in keys:
        left, right = new.attrs.get(key), old.attrs.get(key)
        is_same = left in (right, [right]) or [left] == right  # NetCDF has no difference between 1 and [1].
        compare(f"attribute {key}", left, right, is_same or str(left).lower().split() == str(right).lower().split())


def _check_methods(name: str, own: _Known, known: _Known, *, slotted: bool) -> None:
    new, old = ((each.variable.attrs["cell_methods"], each.sources) for each in (own, known))
    if not same_methods(new[0], old[0]):
        rename = f' To keep both, give such files a run of their own, with rename={{"{name}": "NEW_NAME"}}.'
        raise mismatch(f"The attribute cell_methods of {name}", new, old, LEAVE_IT_OUT + rename * (not slotted))


def _has_coordinates(variables: Mapping[str, Variable]) -> bool:
    """Whether the columns of every map have some."""
    placed = {dim for each in variables.values() if each.is_coordinate for dim in each.dims}
    maps = (each for each in variables.values() if len(each.dims) - len(each.stacked) > 1 and not each.is_coordinate)
    return all(each.dims[-1] in placed for each in maps if "grid_mapping" in each.attrs or each.stacked)


def _way_out_of_shape(new: Variable, known: _Known, schema: Schema) -> str:
    old = known.variable
    if list(new.stacked)[1:] != list(old.stacked)[1:]:
        return "Give every run on a cube the same dims option."
    if schema.slotted or len(new.shape) != len(old.shape):
        return LEAVE_IT_OUT
    names = {own: other for own, other in zip(new.dims, old.dims, strict=True) if own != other}
    if names and new.shape == old.shape and set(names).isdisjoint(old.dims):
        return f"{LEAVE_IT_OUT} If only the names differ, the built-in plugins take rename={json.dumps(names)}."
    resized = [dim for dim, own, other in zip(new.dims, new.shape, old.shape, strict=True) if own != other]
    if not names and len(resized) == 1 and (labels := labels_along(resized[0], schema.variables)):
        return if_split_along(resized[0], labels, schema.dims, is_stored=known.sources == [CUBE])
    return LEAVE_IT_OUT


def _way_out_of_mixed_labels(dim: str, known: _Known) -> str:
    where = " in a new target" if known.sources == [CUBE] else ""
    return (
        "A label that spells a number is one, and a dimension cannot have both numbers and words. "
        f"To keep all as text{where}, take them from the file names together with a character that is no digit, "
        f"as dims={json.dumps({dim: 'filename:(_[^_]+)[.]'})} does for a_1.nc and a_ctl.nc."
    )


def _check_coordinates(schema: Schema, sources: Sequence[Contributor], known: Mapping[str, _Known]) -> None:
    """A height or a grid that only some of a variable's files state would be taken for true of all.

    Files of different variables may differ so, although they share some, such as the bounds of time.
    """
    fields = [name for name, each in schema.variables.items() if each.stacked and not each.is_coordinate]
    if not (fields and known.keys() >= set(fields)):
        return
    lists = {name: (_coordinates(schema.variables[name]), _coordinates(known[name].variable)) for name in fields}
    for coordinate in sorted(set.intersection(*(own ^ first for own, first in lists.values()))):
        holders = [each for each in (schema.variables.get(coordinate), known.get(coordinate, [None])[0]) if each]
        if len(holders) == 1 and not holders[0].stacked:
            own, first = (
                f"{'the coordinate' if coordinate in each else 'no'} {coordinate}" for each in lists[fields[0]]
            )
            where = " in a new target" if known.get(coordinate, (None, ()))[1] == [CUBE] else ""
            way_out = f'To do without it, the built-in plugins take drop_variables=["{coordinate}"]{where}.'
            raise mismatch(f"The variable {fields[0]}", (own, sources), (first, known[fields[0]].sources), way_out)


def _coordinates(variable: Variable) -> set[str]:
    return set(str(variable.attrs.get("coordinates", "")).split())


def _same_fill(new: Variable, old: Variable) -> bool:
    """Widening gives an array a new mark for what is missing."""
    return new.encoding.data_type != old.encoding.data_type and old.layout.fills_with_missing
