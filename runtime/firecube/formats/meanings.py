"""Whether two variables' attributes state one statistic, projection and levels, however they spell them."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

type Attrs = Mapping[str, Any]

_REMARK = re.compile(r"\(.*?\)|\b(?:comment|interval):.*")
_METHOD = re.compile(r"((?:\w+\s*:\s*)+)(\w+)")
_SYNONYMS = {"max": "maximum", "min": "minimum", "average": "mean", "avg": "mean", "instantaneous": "point"}
_WKT = ("crs_wkt", "spatial_ref")
_TEXT = re.compile(r"(?i)crs_wkt|spatial_ref|epsg(_code)?|proj4(text|_string|_params)?")
_PARAMETER = re.compile(r"false_|l(at|ong)itude|standard_parallel|scale_factor_at|perspective_point|azimuth")
_FIGURE = ("earth_radius", "semi_major_axis", "semi_minor_axis", "inverse_flattening")
_FLOAT32_ROUNDING = 1e-7
_GRIB1_ROUNDING = 2e-6


def same_methods(left: object, right: object) -> bool:
    """Two values of `cell_methods`. An axis that only one of them names is no difference."""
    first, second = _methods(str(left or "")), _methods(str(right or ""))
    return all(first[axis] == second[axis] for axis in first.keys() & second.keys())


@functools.lru_cache(256)
def _methods(text: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = defaultdict(list)
    for axes, word in _METHOD.findall(_REMARK.sub(" ", text.lower())):
        for axis in re.findall(r"\w+", axes):
            if found[axis][-1:] != [method := _SYNONYMS.get(word, word)]:  # A mean of means is a mean.
                found[axis].append(method)
    return found


def levels_difference(new: Attrs, old: Attrs) -> tuple[str, object, object] | None:
    """What differs in the coefficients that give model levels their pressure, and its two values."""
    left, right = new.get("GRIB_pv"), old.get("GRIB_pv")
    if not (isinstance(left, list) and isinstance(right, list)) or left == right:
        return None
    if len(left) != len(right):
        return "length of GRIB_pv", len(left), len(right)
    places = np.flatnonzero(~np.isclose(left, right, _GRIB1_ROUNDING, 0))
    return next(((f"number {at + 1} of GRIB_pv", left[at], right[at]) for at in places), None)


def projection_difference(new: Attrs, old: Attrs, *, has_coordinates: bool) -> str | None:
    """An attribute by which two grid mappings put their cells in different places.

    Beside coordinates a `GeoTransform` says nothing, and is often left over from before a file was cut.
    """
    if "GeoTransform" in new and "GeoTransform" in old and not has_coordinates and not _same_transform(new, old):
        return "GeoTransform"
    return next(_differences(new, old), None)


def _differences(new: Attrs, old: Attrs) -> Iterator[str]:
    shared = [key for key in new if key in old and key not in ("GeoTransform", "_FillValue", "missing_value")]
    texts = list(filter(_TEXT.fullmatch, shared))
    if "grid_mapping_name" not in new:
        if not _same_definition(*(next((str(each[key]) for key in _WKT if key in each), "") for each in (new, old))):
            yield from (key for key in _WKT if key in new or key in old)
    else:
        yield from (key for key in shared if key.endswith("_angle_axis") and str(new[key]) != str(old[key]))
        numbers = [key for key, value in {**old, **new}.items() if not isinstance(value, str)]
        parameters = list(filter(_PARAMETER.search, numbers))
        others = (key for key in numbers if key in shared and key not in (*_FIGURE, *texts))
        yield from (key for key in (*parameters, *others) if not _close(new.get(key, 0), old.get(key, 0)))
        if (figure := _figure(new)) and (other := _figure(old)) and not _close(figure, other):
            yield from (key for key in _FIGURE if new.get(key) != old.get(key))
        if parameters or new["grid_mapping_name"] == "latitude_longitude":  # A text then only repeats the numbers.
            return
    yield from (key for key in texts if not _same_definition(str(new[key]), str(old[key])))


def _numbers(value: Any) -> Any:
    return np.array(value.replace(",", " ").split() if isinstance(value, str) else value, np.float64)


def _close(left: Any, right: Any) -> bool:
    try:
        return bool(left == right or np.allclose(_numbers(left), _numbers(right), _FLOAT32_ROUNDING, 1e-12))
    except (ValueError, TypeError):
        return False


def _figure(attrs: Attrs) -> list[float] | None:
    """The Earth's two radii."""
    radius, major, minor, inverse = (each if isinstance(each := attrs.get(key), int | float) else 0 for key in _FIGURE)
    major = major or radius
    return [major, minor or (major * (1 - 1 / inverse) if inverse else major)] if major else None


def _same_transform(new: Attrs, old: Attrs) -> bool:
    """Origins may differ by a ten-thousandth of a cell, as coordinates may."""
    try:
        left, right = (_numbers(attrs["GeoTransform"]).reshape(2, 3) for attrs in (new, old))
    except (ValueError, TypeError):
        return bool(new["GeoTransform"] == old["GeoTransform"])
    return bool((np.abs(left - right) <= np.abs(left[:, 1:]).max() * np.array([1e-4, 1e-7, 1e-7])).all())


@functools.lru_cache(256)
def _same_definition(left: str, right: str) -> bool:
    """Of two projections in WKT, in PROJ's terms or by their codes. Only pyproj knows every spelling."""

    def words(text: str) -> list[str]:
        text = re.sub(r"\+(no_defs|type=crs|init=)|epsg:+|(?<=\d)\.0*\b(?!\d)", "", text.lower())
        return sorted(text.split()) if "+proj=" in text else re.findall(r"[^\s,]+", text)

    if words(left) == words(right):
        return True
    try:
        from pyproj import CRS

        first, second = CRS(left), CRS(right)
        # ESRI's dialect has no order of axes, on which versions of WKT differ.
        return first.equals(second) or CRS(first.to_wkt("WKT1_ESRI")).equals(CRS(second.to_wkt("WKT1_ESRI")))
    except (ImportError, RuntimeError):
        return False
