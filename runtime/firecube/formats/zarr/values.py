"""Comparing and converting values without changing one, and finding the encoding that holds them all."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np

from firecube.formats.zarr import clock
from firecube.formats.zarr.boxes import Array
from firecube.formats.zarr.clock import DURATION, MICROSECONDS, NANOSECONDS, Clock, InexactError
from firecube.formats.zarr.encoding import BYTES, FLOAT64, INT64, TEXT, Encoding, Packing, data_type_of

LARGEST_LEVEL = 2**17
"""Pascals stay below it. Beyond it, float32 is so coarse that labels could be each other's rounding by chance."""


def differing(left: Array, right: Array) -> Array:
    """True where the values differ. Two NaN are equal."""
    different: Array = np.asarray(left != right)
    if left.dtype.kind in "fcmM" and right.dtype.kind in "fcmM":
        different &= (left == left) | (right == right)
    return different


def is_rounding(coarse: Array, fine: Array) -> Array:
    """True where a level, or the like, is what float32 makes of the other."""
    with np.errstate(over="ignore"):
        return np.asarray((fine.astype(np.float32) == coarse) & (np.abs(fine) < LARGEST_LEVEL))


def exactly(values: Array, dtype: np.dtype[Any]) -> Array:
    """Raises InexactError for a value that the type cannot hold."""
    if values.dtype == dtype:
        return values
    source = values.real if values.dtype.kind == "c" and dtype.kind != "c" else values
    with np.errstate(all="ignore"):
        try:
            result = source.astype(dtype)
        except OverflowError:  # a date beyond the range of a finer unit
            raise InexactError(str(source.flat[np.argmax(np.abs(source.astype(np.int64)))])) from None
        back = result.real if dtype.kind == "c" and values.dtype.kind != "c" else result
        wrong = differing(back.astype(values.dtype), values)
        if values.dtype.kind in "iuf" and dtype.kind in "iuf":
            # A round trip hides a change of sign, and a value that was clipped to the largest.
            wrong |= differing(result.astype(np.float64), values.astype(np.float64))
    if wrong.any():
        raise InexactError(str(values[wrong].flat[0]))
    return result


def converted(values: Array, source: Encoding, target: Encoding) -> Array:
    """Values that a reader decodes to the same. Raises InexactError with one that the target cannot hold."""
    if source == target:
        return values
    absent = source.is_missing(values)
    repacked = source.packing != target.packing or bool(source.packing and source.packing.unsigned)
    if repacked and source.packing and _only_loses_range(source.packing, target.packing):
        absent |= np.isnan(_unpacked(values, source.packing._replace(scale=1, offset=0)))
        repacked = False
    elif repacked and source.packing:
        # A cube of float32 has what such files decode to by the CF conventions, and keeps its type.
        is_single = source.unpacks_to_float32 and target.dtype == np.float32 and not target.packing
        values = _unpacked(values, source.packing, np.float32 if is_single else np.float64)
        absent |= np.isnan(values)
        if not target.packing and not target.missing and target.dtype == np.float64:  # the usual case, in one pass
            values[absent] = np.nan
            return values
    known = values[~absent] if absent.any() else values
    if source.clock and target.clock:
        result = clock.convert(known, source.clock, target.clock, target.dtype)
    elif repacked and target.packing:
        result = _packed(known, target.packing, target.dtype)
    else:
        result = exactly(known, target.dtype)
    if (mistaken := target.is_missing(result)).any():
        raise InexactError(source.show(known[mistaken].flat[0]))
    if known is values:
        return result
    if target.marker is None:
        raise InexactError("nan")
    whole = np.full(values.shape, target.marker, target.dtype)
    whole[~absent] = result
    return whole


def _only_loses_range(source: Packing | None, target: Packing | None) -> bool:
    """The integers can then stay. Flags could not, since they may lie outside the range."""
    return source is not None and source.unlimited == target and not (source.unsigned or source.flags)


def _unpacked(values: Array, packing: Packing, dtype: Any = np.float64) -> Array:
    """By default in float64, as xarray reads a packed Zarr array."""

    def raw(numbers: Any) -> Array:
        array = np.asarray(numbers, np.float64)
        return np.where(array < 0, array + 2.0 ** (8 * values.itemsize), array) if packing.unsigned else array

    numbers = raw(values)
    result = np.asarray(numbers.astype(dtype, copy=False) * packing.scale + packing.offset)
    for invalid, limit in ((np.isin, packing.flags or None), (np.less, packing.least), (np.greater, packing.most)):
        if limit is not None:
            result[invalid(numbers, raw(limit))] = np.nan
    return result


def _packed(values: Array, packing: Packing, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        raw = (values.real.astype(np.float64) - packing.offset) / packing.scale
        result = (raw if dtype.kind == "f" else np.rint(raw).astype(np.int64)).astype(dtype)
    if (wrong := differing(_unpacked(result, packing), values)).any():
        raise InexactError(str(values[wrong].flat[0]))
    return np.asarray(result)


def widest(encodings: Collection[Encoding], calendar: str | None = None, *, far: bool = False) -> Encoding:
    """The narrowest encoding that holds the values of all, whatever their order.

    Dates get `calendar`, and `far` says that some are beyond the range of nanoseconds.
    """
    first, *others = distinct = set(encodings)
    if first.clock:
        clocks = [each.clock for each in distinct if each.clock]
        if len({(each.data_type, each.clock and each.clock.units, each.missing) for each in distinct}) == 1:
            return dataclasses.replace(first, clock=Clock(first.clock.units, calendar))
        # A float counts fractions of its unit, which readers decode to the nanosecond.
        fine = any(each.units.startswith("nano") for each in clocks) or any(e.dtype.kind == "f" for e in distinct)
        units = DURATION if calendar is None else NANOSECONDS if fine and not far else MICROSECONDS
        return Encoding(INT64, Clock(units, calendar))
    if not others:
        return first
    if first.kind != "numbers":
        return Encoding(BYTES if first.kind == "bytes" else TEXT)
    if any(each.packing != first.packing for each in others):
        packing = first.packing and first.packing.unlimited
        if all(_only_loses_range(each.packing, packing) for each in distinct):
            return with_marker(widest({dataclasses.replace(each, packing=packing) for each in distinct}))
        return Encoding(FLOAT64)
    if first.packing and first.packing.unsigned:
        return Encoding(FLOAT64)
    common = Encoding(data_type_of(np.result_type(*(each.dtype for each in distinct))), packing=first.packing)
    if all(each.missing == first.missing for each in others):
        exact = common.dtype.kind != "f" or all(float(n) == n for n in first.missing)
        return dataclasses.replace(common, missing=first.missing if exact else ())
    return with_marker(common)


def with_marker(encoding: Encoding) -> Encoding:
    """An encoding that can also say "missing". Any integer may be in use, so the type grows to make room."""
    if encoding.marker is not None:
        return encoding
    if encoding.clock:
        return Encoding(INT64, Clock(MICROSECONDS if encoding.clock.calendar else DURATION, encoding.clock.calendar))
    if encoding.packing and encoding.packing.unsigned:
        return Encoding(FLOAT64)
    dtype = encoding.dtype if encoding.dtype.itemsize == 8 else np.dtype(f"i{2 * encoding.dtype.itemsize}")
    marker = np.iinfo(dtype).min or np.iinfo(dtype).max
    return Encoding(data_type_of(dtype), missing=(int(marker),), packing=encoding.packing)


def may_be_inexact(source: Encoding, target: Encoding) -> bool:
    """Whether `converted` can fail although the target is the wider. No type is wider than 64 bits."""
    return source != target and (bool(source.clock) or (source.dtype.kind in "iu" and source.dtype.itemsize == 8))
