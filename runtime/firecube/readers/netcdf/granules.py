"""One file, decoded and laid out along the cube's time dimension."""

import re
from collections.abc import Collection, Hashable, Mapping

import numpy as np

from firecube.ingestor.api import IngestorError
from firecube.readers.gridded import limits
from firecube.readers.gridded.config import TIME
from firecube.readers.gridded.granule import ENCODED_CHUNKS, Granule, Variable
from firecube.readers.gridded.ingestor import FileOrigin
from firecube.readers.gridded.lazy import lazy_variable
from firecube.readers.gridded.region import cropped
from firecube.readers.netcdf.config import NetcdfConfig
from firecube.readers.netcdf.contents import BOUNDS, GroupContents, contents_of
from firecube.readers.netcdf.decoding import Decoder, Reading
from firecube.readers.netcdf.opening import OpenFile, cause
from firecube.readers.netcdf.time_axis import FileTime, find_time, has_time_units, side_dimensions

DISPLACED = "source_time"
"""What a variable or dimension called `time` becomes when the cube's time comes from elsewhere."""
_UNNAMED = "/"
"""A new time dimension, until it is named. No file's dimension can be called this."""
_EXTENT = re.compile(r"(?i)geospatial_(l(at|on)_m(in|ax)|bounds)|(north|south|east|west)ernmost_(lat|long)itude")
"""Global attributes that say which region the file covers."""
_MOST_RECIPES = 16


class _Recipe:
    """What follows from a file's structure alone. It takes longer to work out than a small file takes to read."""

    def __init__(self, contents: GroupContents, config: NetcdfConfig, reading: Reading) -> None:
        self.axis = axis = find_time(contents, config, reading.labels)
        fields = contents.with_references([*contents.wanted, *reading.labels, *filter(None, [axis.variable])])
        self.sizes = {name: field.nbytes for name, field in fields.items()}
        self.decode = Decoder(contents, fields, axis, reading)
        self.coordinates, self.labels = contents.coordinates, reading.labels
        self.varying: list[str] | None = None
        """Known once a file has been decoded."""


class GranuleReader:
    def __init__(self, config: NetcdfConfig, reading: Reading) -> None:
        self._config, self._reading = config, reading
        self._recipes: dict[Hashable, _Recipe] = {}

    def read(self, file: OpenFile, origin: FileOrigin) -> Granule:
        try:
            contents = contents_of(file, self._config, origin.seen)
        except (RuntimeError, OSError, AttributeError, KeyError, UnicodeError) as error:
            raise IngestorError(f"the file's attributes cannot be read ({cause(error)}). Fetch it again.") from None
        if (recipe := self._recipes.get(structure := contents.structure)) is None:
            if len(self._recipes) >= _MOST_RECIPES:
                self._recipes.clear()
            recipe = self._recipes[structure] = _Recipe(contents, self._config, self._reading)
        return _granule(file, contents, recipe, origin, self._config)


def _granule(
    file: OpenFile, contents: GroupContents, recipe: _Recipe, origin: FileOrigin, config: NetcdfConfig
) -> Granule:
    axis, is_small = recipe.axis, sum(recipe.sizes.values()) <= limits.SMALL_BYTES
    if not is_small:
        limits.check_declared(recipe.sizes, file.path.stat().st_size)
    variables, needs_file = recipe.decode(file, contents, lazily=not is_small)
    variables, is_small = cropped(variables, config.bbox, axis.dim)[0], not needs_file
    for name, variable in variables.items() if not is_small else ():
        limits.check_step(name, variable.nbytes // (variable.sizes.get(axis.dim or "") or 1))
    times = _times(axis, variables, contents, origin, config)
    variables.pop(axis.variable or "", None)
    if recipe.varying is None:
        recipe.varying = _varying(variables, contents, axis, recipe.labels)
    for name in recipe.varying:
        variables[name] = _repeated(variables[name], axis.dim or _UNNAMED, times.size, lazily=not is_small)
    for variable in variables.values():
        _rename_dimensions(variable, axis)
    coordinates = recipe.coordinates & variables.keys()
    if TIME in variables:
        if DISPLACED in variables:
            raise IngestorError(
                f"the file's own {TIME} would be kept as {DISPLACED}, but that name is taken. "
                "Leave one out with drop_variables."
            )
        variables[DISPLACED] = variables.pop(TIME)
        coordinates |= {DISPLACED} if TIME in coordinates else set()
    attrs = {key: value for key, value in contents.attrs.items() if key != "coordinates"}
    if config.bbox:
        attrs = {key: value for key, value in attrs.items() if not _EXTENT.fullmatch(key)}
    return Granule(variables | {TIME: times}, coordinates | {TIME}, attrs, is_small)


def _times(
    axis: FileTime, variables: Mapping[str, Variable], contents: GroupContents, origin: FileOrigin, config: NetcdfConfig
) -> Variable:
    if axis.variable is None:
        return Variable(TIME, config.time_of_file(origin.addresses, contents.attrs))
    source = variables[axis.variable]
    if not has_time_units(contents.fields[axis.variable]):
        return Variable(TIME, config.parsed_times(source.values))
    if config.time_format:
        raise IngestorError(f"{axis.variable} has CF time units, so time_format does not apply. Remove that option.")
    return Variable((TIME,), source.values.reshape(-1), source.attrs, source.encoding)


def _varying(
    variables: Mapping[str, Variable], contents: GroupContents, axis: FileTime, labels: Collection[str]
) -> list[str]:
    """The variables that lack the time dimension, but belong to this file's time and not to the grid."""
    fields, data = contents.fields, contents.data - {axis.variable}
    is_one_step = contents.sizes.get(axis.dim or "", 1) == 1
    is_one_scene = is_one_step and not any((axis.dim or axis.leads) in fields[name].dims for name in data)
    dated = {name for name in variables if has_time_units(fields[name])}
    aside = side_dimensions(contents) if is_one_step and dated else set()
    varying = [
        name
        for name, variable in variables.items()
        if (name in data and (is_one_scene or not variable.dims))
        or (not variable.dims and _tells_time(variable, name in dated))
        or (is_one_step and name in dated and variable.dims != (name,))
        or not aside.isdisjoint(variable.dims)
        or axis.leads in variable.dims
    ]
    for name in [*varying, *filter(None, [axis.variable])]:
        varying += [each for each in fields[name].named_in(*BOUNDS) if each in variables]
    varying = [name for name in varying if not (name in labels and variables[name].dims)]
    return [name for name in dict.fromkeys(varying) if axis.dim not in variables[name].dims]


def _tells_time(variable: Variable, is_date: bool) -> bool:
    return is_date or variable.dtype.kind == "m" or str(variable.attrs.get("standard_name")) == "forecast_period"


def _repeated(variable: Variable, dim: str, steps: int, *, lazily: bool) -> Variable:
    if lazily and steps == 1 and variable.dims and variable.dtype.kind in "iuf":
        dims, shape = (dim, *map(str, variable.dims)), (1, *variable.shape)
        step = lazy_variable(dims, shape, variable.dtype, lambda box: variable[box[1:]].values[None], variable.attrs)
        step.encoding = variable.encoding
        return step
    values = np.broadcast_to(variable.values, (steps, *variable.shape))
    hints = {key: each for key, each in variable.encoding.items() if key != ENCODED_CHUNKS}
    return Variable((dim, *variable.dims), values, variable.attrs, hints)


def _rename_dimensions(variable: Variable, axis: FileTime) -> None:
    names = {TIME: DISPLACED, axis.dim or _UNNAMED: TIME}
    variable.dims = tuple(names.get(str(dim), dim) for dim in variable.dims)
    if isinstance(methods := variable.attrs.get("cell_methods"), str):
        own = (axis.dim, axis.variable)
        variable.attrs["cell_methods"] = re.sub(r"\S+(?=:)", lambda word: TIME if word[0] in own else word[0], methods)
