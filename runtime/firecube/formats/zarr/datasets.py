"""An xarray dataset's variables in the types and attributes that a cube stores."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from firecube.engine.batches import plain
from firecube.errors import IngestorError
from firecube.formats.zarr.clock import Array, InexactError, clock_of, is_time, to_ticks
from firecube.formats.zarr.layout import (
    BYTES,
    TEXT,
    canonical,
    data_type_of,
    float_attribute,
)
from firecube.formats.zarr.schema import Variable
from firecube.formats.zarr.values import exactly

if TYPE_CHECKING:
    import xarray as xr

_REFERENCES = ("bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms")
"""xarray moves these from the attributes to the encoding when it decodes all coordinates."""
_TIME_ENCODING = ("units", "calendar", "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
"""Left over on times, these describe some file's numbers, and a reader would apply them to ours."""


def with_decoded_times(dataset: "xr.Dataset") -> "xr.Dataset":
    if any(each.dtype.kind in "iuf" and clock_of(each.attrs) for each in dataset.variables.values()):
        import xarray as xr

        # Masking makes floats, which cannot hold every 64-bit integer.
        bounds = {str(each.attrs.get("bounds")) for each in dataset.variables.values()}
        masked: Any = {
            name: False
            for name, each in dataset.variables.items()
            if each.dtype in (np.int64, np.uint64)
            and name not in bounds
            and not each.attrs.keys() & {"scale_factor", "add_offset"}
            and not clock_of(each.attrs)
        }
        # Each file may count from an epoch of its own.
        return xr.decode_cf(dataset, mask_and_scale=masked)
    return dataset


def describe(dataset: "xr.Dataset", name: str, time_dim: str, coordinates: str | None) -> tuple[Variable, Any]:
    """The variable, and its data in a storable type. Numbers stay lazy."""
    source = _in_numpy_types(name, dataset.variables[name])
    attrs = {key: source.encoding[key] for key in _REFERENCES if key in source.encoding} | source.attrs
    attrs = plain(attrs) | ({"coordinates": coordinates} if coordinates else {})
    data: Any = source
    clock = None
    if isinstance(source.dtype, np.dtype) and source.dtype.kind in "biufc":
        data_type = data_type_of(source.dtype.newbyteorder("="))
    elif is_time(values := np.asarray(source.values)):
        try:
            data, clock = to_ticks(values)
        except InexactError as error:
            raise IngestorError(f"the variable {name} holds {error}, which cannot be stored exactly.") from None
        data_type = canonical("int64")
        attrs = {key: value for key, value in attrs.items() if key not in _TIME_ENCODING}
    else:
        data, data_type = _text(name, values)
        attrs.pop("_FillValue", None)
    if source.dtype.kind in "iuf" and (fill := attrs.pop("_FillValue", None)) is not None:
        attrs |= _fill_attribute(name, fill, source.dtype)
    variable = Variable(
        dims=tuple(map(str, source.dims)),
        shape=tuple(0 if dim == time_dim else size for dim, size in zip(source.dims, source.shape, strict=True)),
        data_type=data_type,
        attrs=attrs,
        clock=clock,
        is_coordinate=name in dataset.coords,
    )
    return variable, data


def _in_numpy_types(name: str, variable: Any) -> Any:
    """A dataset that was made from a data frame may keep pandas' own types. Missing numbers become NaN."""
    if isinstance(variable.dtype, np.dtype) or variable.ndim != 1:
        return variable
    import xarray as xr

    index = variable.to_index()
    missing, known = index.isna(), index.dropna().to_numpy()
    if getattr(index.dtype, "tz", None):
        values = index.tz_convert(None).to_numpy()
    elif known.dtype.kind not in "biuf":
        values = np.where(missing, None, index.to_numpy(object))
    elif missing.any():
        values = np.full(len(index), np.nan, np.result_type(known, np.float32))
        try:
            values[~missing] = exactly(known, values.dtype)
        except InexactError as error:
            raise IngestorError(
                f"the variable {name} has gaps and {error}, which no float holds. Fill the gaps."
            ) from None
    else:
        values = known
    return xr.Variable(variable.dims, values, variable.attrs, variable.encoding)


def _fill_attribute(name: str, fill: Any, dtype: np.dtype[Any]) -> dict[str, Any]:
    """Nothing if no number of the type can equal it. HDF5 gives attributes as arrays of one."""
    number = fill[0] if isinstance(fill, list) and len(fill) == 1 else fill
    if not isinstance(number, int | float):
        raise IngestorError(f"the variable {name} has the _FillValue {fill!r}, which is not a number.")
    if dtype.kind == "f":
        return {} if math.isnan(number) else {"_FillValue": float_attribute(number)}
    return {"_FillValue": int(number)} if math.isfinite(number) and number == int(number) else {}


def check_bounds(variables: Mapping[str, Variable]) -> None:
    """Readers give bounds their coordinate's units, which for dates are ours and not the file's."""
    for name, variable in variables.items():
        for bounds_name in (str(variable.attrs.get(key)) for key in ("bounds", "climatology")):
            bounds = variables.get(bounds_name)
            if variable.clock and bounds and not bounds.clock and "units" not in bounds.attrs:
                raise IngestorError(
                    f"{name} holds times, but its bounds {bounds_name} are numbers without units. Decode or drop them."
                )


def _text(name: str, values: Array) -> tuple[Array, str]:
    """Text has no fixed width in our cubes. Missing text is stored as empty, as in NetCDF."""
    objects = values.astype(object)
    missing = np.array([each is None or each != each for each in objects.flat], bool).reshape(values.shape)
    kinds = set(map(type, objects[~missing])) or {bytes if values.dtype.kind == "S" else str}
    for kind, data_type in ((str, TEXT), (bytes, BYTES)):
        if all(issubclass(each, kind) for each in kinds):
            objects[missing] = kind()
            return objects, canonical(data_type)
    found = ", ".join(sorted(each.__name__ for each in kinds))
    raise IngestorError(f"the variable {name} holds {found} objects, which Zarr cannot store. Convert or drop it.")


def coordinate_attributes(dataset: "xr.Dataset") -> dict[Any, str]:
    """The CF `coordinates` attribute of each variable that needs one, and under None the group's."""
    auxiliary = {name: set(dataset.variables[name].dims) for name in dataset.coords if name not in dataset.sizes}
    found: dict[Any, list[Any]] = {
        name: [other for other, dims in auxiliary.items() if dims <= set(variable.dims)]
        for name, variable in dataset.variables.items()
        if auxiliary and name not in dataset.coords
    }
    found[None] = [name for name in auxiliary if not any(name in names for names in found.values())]
    return {name: " ".join(sorted(map(str, names))) for name, names in found.items() if names}
