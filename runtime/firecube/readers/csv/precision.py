"""Whether a float holds all the digits that were typed."""

import decimal
import functools
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firecube.readers.csv.buffers import bytes_of, floats_of, mask_of

_SAFE_DIGITS = 15
_LAST_DIGITS = 4
"""A number of up to 19 digits is within 1,200 units of the last from its float, so only these can differ."""
_MAX_PLACES = 280
_MAX_LENGTH = 40


def floats_keep(cells: pa.StringArray, values: pa.Array, has_exponents: bool) -> bool:
    """Whether each float, printed to as many digits as were typed, gives those digits."""
    if np.diff(bytes_of(cells)[1]).max() > _SAFE_DIGITS:
        cells = cells.filter(mask_of(~surely_kept(cells, values, has_exponents)))
    elif not has_exponents or _are_moderate(values):
        return True
    doubtful = cells.filter(pc.match_substring_regex(cells, rf"(\d\.?){{{_SAFE_DIGITS + 1}}}|[eE][-+]?\d{{3}}"))
    distinct = doubtful.unique()
    distinct = distinct.filter(pc.not_equal(distinct, distinct.cast(pa.float64()).cast(pa.string())))
    return all(map(float_keeps, distinct.to_pylist()))


def _are_moderate(values: pa.Array) -> bool:
    """Whether no exponent is near the limits of a float. Zero may be one that was past them."""
    ends = pc.min_max(pc.abs(values)).as_py()
    return bool(ends["min"] > 1e-300 and ends["max"] < 1e300)


def float_keeps(text: str) -> bool:
    value = float(text)
    digits = len(text.lower().partition("e")[0].replace(".", "").strip("-0"))
    try:
        typed = decimal.Decimal(text)
    except decimal.InvalidOperation:
        return False
    return typed == decimal.Decimal(f"{value:.{max(digits - 1, 0)}e}") or typed == decimal.Decimal(repr(value))


def surely_kept(cells: pa.StringArray, values: pa.Array, has_exponents: bool) -> np.ndarray:
    """True for most of the long numbers that programs print, in a fiftieth of the time that `float_keeps` takes.

    Each float is scaled so that the last typed digit counts ones. It must then round to the typed digits.
    """
    data, starts = bytes_of(cells)
    ends = stops = starts[1:].astype(np.intp)
    exponents: np.ndarray | int = 0
    if has_exponents:
        stops = _places(data | 0x20 == ord("e"), starts, ends)
        sign = np.where(data.take(stops + 1, mode="clip") == ord("-"), -1, 1)
        exponents = sign * _number_before(data, ends, 3) * (stops < ends)
    decimals = stops - 1 - _places(data == ord("."), starts, stops)
    places = decimals - exponents
    with np.errstate(all="ignore"):
        scaled, error = _times_power_of_ten(np.abs(floats_of(values)), places)
        whole = np.floor(scaled)
        last = (whole.astype(np.uint64) % 10**_LAST_DIGITS).astype(np.int16)
        apart = last - _number_before(data, stops, _LAST_DIGITS) + (scaled - whole) + error
        apart -= np.rint(apart / 10**_LAST_DIGITS) * 10**_LAST_DIGITS
    is_usual = (decimals >= _LAST_DIGITS) & (np.abs(places) <= _MAX_PLACES) & (np.diff(starts) <= _MAX_LENGTH)
    return is_usual & (scaled >= 1) & (scaled < 1e19) & (np.abs(apart) < 0.4999)  # type: ignore[no-any-return]


def _places(is_sign: np.ndarray, starts: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Where each cell has a sign that none has twice."""
    if len(found := np.flatnonzero(is_sign)) == len(otherwise):
        return found
    places = otherwise.copy()
    places[np.searchsorted(starts, found.astype(starts.dtype), "right") - 1] = found
    return places


def _number_before(data: np.ndarray, stops: np.ndarray, most_digits: int) -> np.ndarray:
    numbers, goes_on = np.zeros(len(stops), np.int16), np.ones(len(stops), bool)
    for place in range(most_digits):
        digits = data.take(stops - (place + 1), mode="clip") - ord("0")
        goes_on &= digits < 10
        numbers += digits * goes_on * np.int16(10**place)
    return numbers


def _times_power_of_ten(values: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The products as floats, and what those lack: about 30 digits together, by Dekker's method."""
    power, rest = (each.take(places + _MAX_PLACES, mode="clip") for each in _powers_of_ten())
    (high, low), (power_high, power_low), product = _halves(values), _halves(power), values * power
    return product, high * power_high - product + high * power_low + low * power_high + low * power_low + values * rest


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of 26 bits each, so that their products are exact."""
    spread = values * (2**27 + 1)
    high = spread - (spread - values)
    return high, values - high


@functools.cache
def _powers_of_ten() -> tuple[np.ndarray, np.ndarray]:
    """As floats, and what those lack."""
    exact = [Fraction(10) ** place for place in range(-_MAX_PLACES, _MAX_PLACES + 1)]
    return np.array(exact, float), np.array([each - Fraction(float(each)) for each in exact], float)
