"""Comparing and converting values without changing one."""

from typing import Any

import numpy as np

from firecube.formats.zarr import clock
from firecube.formats.zarr.clock import Array, InexactError
from firecube.formats.zarr.layout import Layout


def differing(left: Array, right: Array) -> Array:
    """True where the values differ. Two missing values are equal."""
    different: Array = left != right
    if left.dtype.kind in "fcmM" and right.dtype.kind in "fcmM":
        different &= (left == left) | (right == right)
    return different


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


def converted(values: Array, source: Layout, target: Layout) -> Array:
    if source.clock and target.clock:
        return clock.convert(values, source.clock, target.clock, target.dtype)
    return exactly(values, target.dtype)


def is_single_precision(values: Array) -> bool:
    with np.errstate(over="ignore"):
        return not differing(values.astype(np.float32), values).any()


def differing_beyond_rounding(left: Array, right: Array) -> Array:
    """Like `differing`, but a grid equals its own rounding to float32."""
    floats = left.dtype.kind == right.dtype.kind == "f"
    if floats and (is_single_precision(left) or is_single_precision(right)):
        with np.errstate(over="ignore"):
            return differing(left.astype(np.float32), right.astype(np.float32))
    return differing(left, right)
