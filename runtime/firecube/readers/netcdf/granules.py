"""One file, decoded and laid out along the cube's time dimension."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from firecube.ingestor.api import IngestorError
from firecube.readers.netcdf.config import NetcdfConfig
from firecube.readers.netcdf.contents import BOUNDS, Contents, absent, contents_of
from firecube.readers.netcdf.dates import date_in_name, parse_date
from firecube.readers.netcdf.decoding import Variable, decode, stored_bytes
from firecube.readers.netcdf.opening import OpenFile, cause
from firecube.readers.netcdf.time_axis import TIME, TimeAxis, find_time, has_time_units

SMALL_BYTES = 8 * 2**20
DISPLACED = "source_time"
"""What a variable or dimension called `time` becomes when the cube's time comes from elsewhere."""
_UNNAMED = "/"
"""A new time dimension, until it is named. No file's dimension can be called this."""


@dataclass
class Granule:
    variables: dict[str, Variable]
    coordinates: set[str]
    attrs: dict[str, Any]
    is_small: bool
    """A small one is in memory. Any other needs its file open."""
    dropped: set[str]

    @property
    def steps(self) -> int:
        return self.variables[TIME].size


def read_granule(file: OpenFile, names: Sequence[str], config: NetcdfConfig) -> Granule:
    """`names` are the addresses that time_from=filename looks at."""
    try:
        contents = contents_of(file, config)
    except (RuntimeError, OSError, AttributeError, KeyError, UnicodeError) as error:
        raise IngestorError(f"the file's attributes cannot be read ({cause(error)}). Fetch it again.") from None
    axis = find_time(contents, config)
    fields = contents.with_references([*contents.wanted, *filter(None, [axis.variable])])
    is_small = sum(stored_bytes(field, contents.sizes) for field in fields.values()) <= SMALL_BYTES
    # xarray remarks on much that good files do, such as two fill values or dates past 2262.
    with warnings.catch_warnings(action="ignore"):
        variables = decode(fields, axis, lazily=not is_small)
    times = _times(axis, variables, contents, names, config)
    variables.pop(axis.variable or "", None)
    for name in _varying(variables, contents, axis):
        variables[name] = _repeated(variables[name], axis.dim or _UNNAMED, times.size)
    for variable in variables.values():
        _rename_dimensions(variable, axis)
    coordinates = contents.coordinates & variables.keys()
    if TIME in variables:
        if DISPLACED in variables:
            raise IngestorError(
                f"the file's own {TIME} would be kept as {DISPLACED}, but that name is taken. "
                "Leave one out with drop_variables."
            )
        variables[DISPLACED] = variables.pop(TIME)
        coordinates |= {DISPLACED} if TIME in coordinates else set()
    attrs = {key: value for key, value in contents.attrs.items() if key != "coordinates"}
    return Granule(variables | {TIME: times}, coordinates | {TIME}, attrs, is_small, contents.dropped)


def _times(
    axis: TimeAxis, variables: Mapping[str, Variable], contents: Contents, names: Sequence[str], config: NetcdfConfig
) -> Variable:
    if config.time_pattern:
        return xr.Variable(TIME, np.array([date_in_name(names, config.time_pattern)]))
    if axis.variable is None:
        if (name := str(config.time_attribute)) not in contents.attrs:
            raise IngestorError(f"time_from=attr:{name}: {absent('global attribute', name, contents.attrs)}")
        if np.size(contents.attrs[name]) != 1:
            raise IngestorError(f"time_from=attr:{name} needs one date, but the attribute has several values.")
        return _parsed(contents.attrs[name], config)
    source = variables[axis.variable]
    if not has_time_units(contents.fields[axis.variable]):
        return _parsed(source.values, config)
    if config.time_format:
        raise IngestorError(f"{axis.variable} has CF time units, so time_format does not apply. Remove that option.")
    return xr.Variable((TIME,), source.values.reshape(-1), source.attrs, fastpath=True)


def _parsed(values: Any, config: NetcdfConfig) -> Variable:
    try:
        dates = [parse_date(_text(value), config.time_format) for value in np.ravel(values).tolist()]
    except ValueError as error:
        raise IngestorError(f"time_from={config.time_from}: {error}") from None
    return xr.Variable(TIME, np.array(dates, "M8" if dates else "M8[us]"))


def _text(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip(" \t\r\n\0")


def _varying(variables: Mapping[str, Variable], contents: Contents, axis: TimeAxis) -> list[str]:
    """The variables that lack the time dimension, but belong to this file's time and not to the grid."""
    fields, coordinates, bounds = contents.fields, contents.coordinates, contents.named_in(*BOUNDS)
    mappings = contents.named_in("grid_mapping") | {
        name for name in fields if "grid_mapping_name" in fields[name].attrs
    }
    data = fields.keys() - coordinates - bounds - mappings - {axis.variable}
    is_one_step = contents.sizes.get(axis.dim or "", 1) == 1 and not any(axis.dim in fields[name].dims for name in data)
    varying = [
        name
        for name, variable in variables.items()
        if (name in data and (is_one_step or not variable.dims))
        or (not variable.dims and _tells_time(variable, has_time_units(fields[name])))
    ]
    for name in [*varying, *filter(None, [axis.variable])]:
        varying += [each for each in fields[name].named_in(*BOUNDS) if each in variables]
    return [name for name in dict.fromkeys(varying) if axis.dim not in variables[name].dims]


def _tells_time(variable: Variable, is_date: bool) -> bool:
    return is_date or variable.dtype.kind == "m" or str(variable.attrs.get("standard_name")) == "forecast_period"


def _repeated(variable: Variable, dim: str, steps: int) -> Variable:
    values = np.broadcast_to(variable.values, (steps, *variable.shape))
    return xr.Variable((dim, *variable.dims), values, variable.attrs, fastpath=True)


def _rename_dimensions(variable: Variable, axis: TimeAxis) -> None:
    names = {TIME: DISPLACED, axis.dim or _UNNAMED: TIME}
    variable.dims = tuple(names.get(str(dim), dim) for dim in variable.dims)
    if isinstance(methods := variable.attrs.get("cell_methods"), str):
        own = (axis.dim, axis.variable)
        variable.attrs["cell_methods"] = re.sub(r"\S+(?=:)", lambda word: TIME if word[0] in own else word[0], methods)
