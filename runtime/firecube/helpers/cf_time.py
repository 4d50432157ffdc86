"""Times as the CF conventions count them."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_DECODED = ("units", "calendar", "_FillValue", "missing_value", "scale_factor", "add_offset")


def decode_time_array(values: "ArrayLike", attrs: Mapping[str, Any] | None) -> "NDArray[Any]":
    """datetime64, or cftime dates where that cannot hold them. `attrs` may come straight from h5py."""
    import numpy as np
    import xarray as xr

    array = np.asarray(values)
    if array.dtype.kind == "M":
        return array
    known = _plain(attrs)
    if "since" not in str(known.get("units")):
        raise ValueError(f"Times need units such as 'seconds since 1970-01-01', not {known.get('units')!r}.")
    numbers = xr.Dataset({"time": ("entry", array.ravel(), known)})
    return xr.decode_cf(numbers)["time"].values.reshape(array.shape)


def encode_time_array(values: "ArrayLike", attrs: Mapping[str, Any] | None) -> "tuple[NDArray[Any], str, str]":
    """The numbers, their units and their calendar. Times that the given units would round are refused."""
    import numpy as np
    import xarray as xr

    times = np.asarray(values)
    wanted = {key: value for key, value in _plain(attrs).items() if key in ("units", "calendar")}
    coder = xr.coders.CFDatetimeCoder()
    with warnings.catch_warnings(action="ignore"):  # about falling back to floats, which is checked below
        encoded = coder.encode(xr.Variable("entry", times.ravel(), encoding=wanted))
    if "units" not in encoded.attrs:
        raise ValueError(f"Only datetime64 and cftime dates can be encoded, not {times.dtype}.")
    units, calendar = encoded.attrs["units"], encoded.attrs["calendar"]
    if times.dtype.kind == "M" and not np.array_equal(coder.decode(encoded).values, times.ravel(), equal_nan=True):
        raise ValueError(f"These times cannot be stored exactly as {units}. Use a finer unit.")
    return encoded.values.reshape(times.shape), units, calendar


def _plain(attrs: Mapping[str, Any] | None) -> dict[str, Any]:
    given = {key: attrs[key] for key in _DECODED if attrs and key in attrs}
    return {key: value.decode() if isinstance(value, bytes) else value for key, value in given.items()}
