"""A file's values and attributes as xarray decodes them.

Files are read with netCDF4 and only decoded by xarray, because opening them through xarray costs several times
as much. Each file is decoded alone: how xarray rounds and types a date depends on the other dates in its array.
"""

import functools
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.coding.strings import create_vlen_dtype
from xarray.coding.times import decode_cf_datetime
from xarray.conventions import decode_cf_variables
from xarray.core import indexing

from firecube.ingestor.api import ConfigurationError, IngestorError
from firecube.readers.netcdf.contents import Field
from firecube.readers.netcdf.epochs import plain_units
from firecube.readers.netcdf.opening import cause
from firecube.readers.netcdf.time_axis import TimeAxis

type Variable = xr.Variable[Any, Any]

_VALID = ("valid_range", "valid_min", "valid_max")
_OF_ONE_FILE = ("actual_range", "_ChunkSizes", "least_significant_digit")
_NANOSECOND_LIMIT = 9 * 10**18
_PACKING = ("scale_factor", "add_offset")
_EXACT_IN_FLOAT = 2**53
_DECODING_ERRORS = (ValueError, TypeError, OverflowError, LookupError, AttributeError)


def stored_bytes(field: Field, sizes: Mapping[str, int]) -> int:
    return math.prod(sizes[dim] for dim in field.dims) * int(getattr(field.source.dtype, "itemsize", 64))


def decode(fields: Mapping[str, Field], axis: TimeAxis, *, lazily: bool) -> dict[str, Variable]:
    """With `lazily`, numbers along time stay in the file until they are asked for."""
    stays = {name for name, field in fields.items() if lazily and axis.dim in field.dims and _is_plain_numbers(field)}
    raw = {name: _raw(name, field, axis.dim if name in stays else None) for name, field in fields.items()}
    if axis.variable:
        _check_is_written(axis.variable, raw[axis.variable].values)
    try:
        decoded = _decoded(raw, stays)
    except _DECODING_ERRORS:
        decoded = {name: _decoded_alone(name, raw, stays) for name in raw}
    for name, variable in decoded.items():
        if "units" in variable.encoding and variable.dtype.kind != "m":
            _check_missing_dates(name, raw[name].values, variable)
        if raw[name].dtype.kind in "iu" and raw[name].dtype.itemsize == 8 and variable.dtype.kind == "f":
            _check_masking_is_exact(name, raw[name], variable)
        variable.attrs = _lasting_attributes(variable)
        variable.encoding = {}
    return decoded


def _is_plain_numbers(field: Field) -> bool:
    datatype = field.source.datatype
    return isinstance(datatype, np.dtype) and datatype.kind in "iuf" and "since" not in str(field.attrs.get("units"))


def _raw(name: str, field: Field, lazy_dim: str | None) -> Variable:
    source, attrs = field.source, dict(field.attrs)
    if isinstance(source.datatype, netCDF4.CompoundType | netCDF4.VLType) and source.dtype is not str:
        raise IngestorError(
            f"the variable {name} has a compound or ragged type, which the cube cannot hold. "
            f"Leave it out with drop_variables={name}."
        )
    if isinstance(source.datatype, netCDF4.EnumType):
        meanings = source.datatype.enum_dict
        attrs = {"flag_values": np.array(list(meanings.values())), "flag_meanings": " ".join(meanings)} | attrs
    if source.dtype == "S1" and "_FillValue" in attrs:
        attrs["_FillValue"] = np.bytes_(attrs["_FillValue"])
    if isinstance(source.dtype, np.dtype) and source.dtype.kind in "iuf":
        _respell_encoding(attrs, source.dtype)
    if isinstance(units := attrs.get("units"), str) and "since" in units:
        attrs["units"] = plain_units(name, units)
    if lazy_dim:
        _cache_one_row_of_chunks(source, field.dims.index(lazy_dim))
        return xr.Variable(field.dims, indexing.LazilyIndexedArray(_InFile(name, source)), attrs)
    return xr.Variable(field.dims, _read(name, source, ...), attrs, fastpath=True)


def _respell_encoding(attrs: dict[str, Any], dtype: np.dtype[Any]) -> None:
    """xarray drops `missing_value = "-999"` and `_Unsigned = "True"` without applying them."""
    if isinstance(unsigned := attrs.get("_Unsigned"), str):
        attrs["_Unsigned"] = unsigned.lower()
    for key in ("missing_value", *_PACKING):
        if isinstance(text := attrs.get(key), str):
            with suppress(ValueError):  # A word such as "none" matches no value, and fails as a factor.
                number = np.float64(text.strip().removesuffix("f"))
                attrs[key] = dtype.type(number) if key == "missing_value" and dtype.kind == "f" else number


def _read(name: str, source: "netCDF4.Variable[Any]", key: Any) -> NDArray[Any]:
    try:
        if key is ... and source.dtype is not str and (shape := source.shape) and all(shape):
            # Indexing ends in this call, after working out a selection for longer than a small read takes.
            values = source._get([0] * len(shape), list(shape), [1] * len(shape)).reshape(shape)
        else:
            values = source[key]
    except (RuntimeError, OSError, ValueError) as error:
        raise IngestorError(f"the values of {name} cannot be read ({cause(error)}). Fetch the file again.") from None
    return np.asarray(values, create_vlen_dtype(str) if source.dtype is str else None)  # type: ignore[no-untyped-call]


class _InFile(BackendArray):
    def __init__(self, name: str, source: "netCDF4.Variable[Any]") -> None:
        self._name, self._source, self._root = name, source, source.group()
        while self._root.parent is not None:
            self._root = self._root.parent
        self.shape, self.dtype = source.shape, source.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if not self._root.isopen():  # The library gives a closed file's number to the next, and would read that.
            raise ConfigurationError("The netcdf plugin's parts must be used, or loaded, before the next is asked for.")
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(
            key, self.shape, support, lambda at: _read(self._name, self._source, at)
        )


def _cache_one_row_of_chunks(source: "netCDF4.Variable[Any]", axis: int) -> None:
    """Steps are read a slab at a time, and a chunk that spans many slabs would be decompressed for each."""
    if isinstance(chunks := source.chunking(), list):
        count = math.prod(-(-size // chunks[at]) for at, size in enumerate(source.shape) if at != axis)
        row = count * math.prod(chunks) * source.dtype.itemsize
        source.set_var_chunk_cache(size=row if chunks[axis] > 1 else 0, nelems=10 * count + 1)


class _DatesAtOnce(xr.coders.CFDatetimeCoder):
    """xarray's own coder is lazy, and decodes a sample first to learn the type. That doubles a small file's cost."""

    def decode(self, variable: Variable, name: Any = None) -> Variable:
        if not isinstance(units := variable.attrs.get("units"), str) or "since" not in units:
            return variable
        attrs = {key: value for key, value in variable.attrs.items() if key not in ("units", "calendar")}
        dates = _dates(variable.values, units, variable.attrs.get("calendar"))
        # Without fastpath, dates take a trip through pandas that costs more than decoding them.
        return xr.Variable(variable.dims, dates, attrs, variable.encoding | {"units": units}, fastpath=True)


def _dates(values: NDArray[Any], units: str, calendar: Any) -> NDArray[Any]:
    """Whole numbers need no rounding, so xarray's reading of 0 and 1 settles them all."""
    if not values.size:
        return values.astype("M8[ns]")
    whole = values.dtype.kind in "iu" or (values.dtype.kind == "f" and (values % 1 == 0).all())
    if whole and isinstance(calendar, str | None) and (ticks := _epoch_and_step(units, calendar)):
        epoch, step = ticks
        ends = [int(values.min()) * step, int(values.max()) * step]
        if all(abs(end) < _NANOSECOND_LIMIT and abs(epoch + end) < _NANOSECOND_LIMIT for end in ends):
            return np.asarray(values.astype(np.int64) * step + epoch).view("M8[ns]")
    return np.asarray(decode_cf_datetime(values, units, calendar))


@functools.lru_cache(16)
def _epoch_and_step(units: str, calendar: str | None) -> tuple[int, int] | None:
    """In nanoseconds, or None where xarray needs cftime."""
    dates = decode_cf_datetime(np.arange(2), units, calendar)
    if dates.dtype != "M8[ns]":
        return None
    epoch, following = dates.view(np.int64).tolist()
    return epoch, following - epoch


def _decoded(raw: Mapping[str, Variable], stays: set[str], drop: Iterable[str] = ()) -> dict[str, Variable]:
    variables = decode_cf_variables(
        raw,
        {},
        decode_times=_DatesAtOnce(),
        decode_timedelta=xr.coders.CFTimedeltaCoder(),
        decode_coords=False,
        drop_variables=drop,
    )[0]
    return {str(name): each if name in stays else _loaded(each) for name, each in variables.items()}


def _loaded(variable: Variable) -> Variable:
    return xr.Variable(variable.dims, variable.values, variable.attrs, variable.encoding, fastpath=True)


def _decoded_alone(name: str, raw: Mapping[str, Variable], stays: set[str]) -> Variable:
    """Only to name the variable that fails."""
    try:
        return _decoded(raw, stays, drop=raw.keys() - {name})[name]
    except _DECODING_ERRORS as error:
        units = raw[name].attrs.get("units")
        what = f"as dates in {units!r}" if "since" in str(units) else "by its attributes"
        raise IngestorError(
            f"the variable {name} cannot be decoded {what} ({error}). Correct the file, or leave "
            f"it out with drop_variables={name}; time_from can take the time from elsewhere."
        ) from None


def _check_is_written(name: str, times: NDArray[Any]) -> None:
    """A writer that stopped early leaves the library's default fill, which may well decode to a date."""
    if times.dtype.kind in "iuf" and times.itemsize > 1:
        unwritten = times == np.array(netCDF4.default_fillvals[times.dtype.str[1:]], times.dtype)
        if unwritten.any():
            raise IngestorError(
                f"step {np.argmax(unwritten)} of {name} was never written, so the file is unfinished. Fetch it again."
            )


def _check_missing_dates(name: str, raw: NDArray[Any], dates: Variable) -> None:
    """cftime has no missing date, and xarray puts the epoch in its place."""
    missing = raw != raw
    for key in ("_FillValue", "missing_value"):
        if key in dates.encoding:
            missing |= np.isin(raw, dates.encoding[key])
    if missing.any() and not (dates.dtype.kind == "M" and np.isnat(dates.values[missing]).all()):
        raise IngestorError(
            f"the variable {name} has missing dates, which xarray cannot represent with its calendar and epoch. "
            f"Correct the file, or leave it out with drop_variables={name}."
        )


def _check_masking_is_exact(name: str, raw: Variable, masked: Variable) -> None:
    """A fill value makes floats of integers, and those round long identifiers and wide flags."""
    if not masked.encoding.keys().isdisjoint(_PACKING):
        return
    floats = masked.values
    large = np.abs(floats) >= _EXACT_IN_FLOAT
    for exact, rounded in zip(raw.values[large].tolist(), floats[large].tolist(), strict=True):
        if (exact - int(rounded)) % 2**64:  # _Unsigned may have moved it by that much.
            raise IngestorError(
                f"the variable {name} has a fill value, so it is stored as float64, which cannot hold {exact} "
                f"exactly. Leave it out with drop_variables={name}, or read it with a plugin of your own."
            )


def _lasting_attributes(variable: Variable) -> dict[str, Any]:
    """Those that hold for decoded values, and for other files' values too."""
    encoding = variable.encoding
    in_other_units = not encoding.keys().isdisjoint((*_PACKING, "units"))
    gone = ("coordinates", *_OF_ONE_FILE, *(_VALID if in_other_units else ()))
    attrs = {key: value for key, value in variable.attrs.items() if key not in gone}
    if kind := {"true": "u", "false": "i"}.get(str(encoding.get("_Unsigned"))):
        stored = np.dtype(encoding["dtype"])
        for key in (*_VALID, "flag_values", "flag_masks"):
            if stored.kind in "iu" and np.asarray(attrs.get(key)).dtype.kind in "iu":
                attrs[key] = np.asarray(attrs[key]).astype(f"{kind}{stored.itemsize}")
    return attrs
