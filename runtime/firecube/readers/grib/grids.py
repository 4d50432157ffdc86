"""A field's grid, as CF coordinates and a grid mapping."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from firecube.extras import library
from firecube.readers.grib.message import Message, Unsupported
from firecube.readers.gridded.granule import GRID_MAPPING, Variable
from firecube.readers.gridded.region import LATITUDE_ATTRS, LONGITUDE_ATTRS, Selection, cropped

_SPECTRAL = ("sh", "rotated_sh", "stretched_sh", "stretched_rotated_sh", "lambert_bf", "polar_stereographic_bf")
_GEOGRAPHIC = ("regular_ll", "regular_gg", "rotated_ll", "rotated_gg")
_POINTS = ("reduced_gg", "reduced_rotated_gg", "reduced_ll", "healpix", "space_view", "unstructured_grid")
"""ecCodes gives places for some other types too, such as stretched grids, but not the true ones."""
_SPACINGS = {
    "lambert": ("DxInMetres", "DyInMetres", 1),
    "lambert_lam": ("DxInMetres", "DyInMetres", 1),
    "polar_stereographic": ("DxInMetres", "DyInMetres", 1),
    "mercator": ("DiInMetres", "DjInMetres", 1),
    "lambert_azimuthal_equal_area": ("xDirectionGridLengthInMillimetres", "yDirectionGridLengthInMillimetres", 1e-3),
}


@dataclass
class Grid:
    sizes: dict[str, int]
    """Of the whole grid."""
    coordinates: dict[str, Variable]
    selection: Selection
    by_columns: bool
    alternates: bool
    """Every other row runs backwards."""

    def arranged(self, values: np.ndarray) -> np.ndarray:
        shape = tuple(self.sizes.values())
        values = values.reshape(shape[::-1] if self.by_columns else shape)
        if self.alternates:
            values[1::2] = values[1::2, ::-1].copy()
        values = values.T if self.by_columns else values
        return values[tuple(self.selection.get(dim, slice(None)) for dim in self.sizes)]


def grid_of(message: Message, bbox: Sequence[float] | None) -> Grid:
    """Raises ValueError for a damaged grid, and Unsupported for one whose cells cannot be placed."""
    if (kind := message.text("gridType")) in _SPECTRAL:
        raise Unsupported("spectral coefficients")
    points = message.integer("numberOfPoints")
    if kind not in (*_SPACINGS, *_GEOGRAPHIC, *_POINTS):
        raise Unsupported(f"a grid of the type {kind}")
    if kind in _POINTS:
        coordinates, selection = cropped(_points(message, kind), bbox)
        return Grid({"point": points}, coordinates, selection, by_columns=False, alternates=False)
    rows, columns = message.integer("Nj"), message.integer("Ni")
    if rows * columns != points:
        raise ValueError(f"its grid of {rows} by {columns} has {points} points")
    coordinates = (_projected if kind in _SPACINGS else _geographic)(message, rows, columns)
    sizes = dict(zip(coordinates, (rows, columns), strict=False))
    flags = message.flag("jPointsAreConsecutive"), message.flag("alternativeRowScanning")
    return Grid(sizes, *cropped(coordinates, bbox), *flags)


def _mapping(attrs: dict[str, Any]) -> dict[str, Variable]:
    return {GRID_MAPPING: Variable((), 0, attrs)}


def _places(dims: tuple[str, ...], longitudes: np.ndarray, latitudes: np.ndarray) -> dict[str, Variable]:
    return {
        "latitude": Variable(dims, latitudes, LATITUDE_ATTRS),
        "longitude": Variable(dims, longitudes, LONGITUDE_ATTRS),
    }


def _points(message: Message, kind: str) -> dict[str, Variable]:
    """Reduced Gaussian and other grids without rows of one length. ICON keeps its cells' places in another file."""
    if kind == "unstructured_grid":
        return {"GRIB_grid": Variable((), message.text("uuidOfHGrid"), {"long_name": "UUID of the grid"})}
    longitudes, latitudes = message.numbers("longitudes"), message.numbers("latitudes")
    if kind == "space_view":  # ecCodes puts what misses the Earth at 0, 0, where at most one pixel really is.
        at_zero = (longitudes == 0) & (latitudes == 0)
        in_space = at_zero & (np.roll(at_zero, 1) | np.roll(at_zero, -1))
        longitudes[in_space] = latitudes[in_space] = np.nan
    return _places(("point",), longitudes, latitudes) | _mapping({"grid_mapping_name": "latitude_longitude"})


def _geographic(message: Message, rows: int, columns: int) -> dict[str, Variable]:
    (south, north), (first, last) = (
        [message.number(f"{axis}Of{end}GridPointInDegrees") for end in ("First", "Last")]
        for axis in ("latitude", "longitude")
    )
    direction = -1 if message.flag("iScansNegatively") else 1
    if columns > 1 and (last - first) * direction <= 0:  # The grid crosses the meridian at which longitudes start anew.
        first, last = (first - 360, last) if direction > 0 else (first, last - 360)
        first, last = (first + 360, last + 360) if min(first, last) < -180 else (first, last)
    latitudes, longitudes = np.linspace(south, north, rows).round(9), np.linspace(first, last, columns).round(9)
    if (kind := message.text("gridType")).endswith("_gg"):
        every = np.sort(message.gaussian_latitudes())[:: 1 if north > south else -1]
        latitudes = every[np.abs(every - south).argmin() :][:rows]
        if len(latitudes) < rows:
            raise ValueError("its Gaussian grid reaches beyond the pole")
    if kind.startswith("rotated"):
        return _rotated(message, longitudes, latitudes)
    return {
        "latitude": Variable("latitude", latitudes, LATITUDE_ATTRS | {"axis": "Y"}),
        "longitude": Variable("longitude", longitudes, LONGITUDE_ATTRS | {"axis": "X"}),
    } | _mapping({"grid_mapping_name": "latitude_longitude"})


def _rotated(message: Message, x: np.ndarray, y: np.ndarray) -> dict[str, Variable]:
    if message.number("angleOfRotationInDegrees"):
        raise Unsupported("a grid that is turned about its own pole")
    mapping = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": -message.number("latitudeOfSouthernPoleInDegrees"),
        "grid_north_pole_longitude": message.number("longitudeOfSouthernPoleInDegrees") % 360 - 180,
    }
    crs = library("pyproj", "grib").CRS.from_cf(mapping)
    return {
        "y": Variable("y", y, {"standard_name": "grid_latitude", "units": "degrees", "axis": "Y"}),
        "x": Variable("x", x, {"standard_name": "grid_longitude", "units": "degrees", "axis": "X"}),
        **_places(("y", "x"), *_transformer(crs, crs.source_crs).transform(*np.meshgrid(x, y))),
    } | _mapping(mapping)


def _projected(message: Message, rows: int, columns: int) -> dict[str, Variable]:
    crs = library("pyproj", "grib").CRS(_projection(message))
    to_degrees = _transformer(crs, crs.geodetic_crs)
    first = (message.number(f"{axis}OfFirstGridPointInDegrees") for axis in ("longitude", "latitude"))
    left, top = to_degrees.transform(*first, direction="INVERSE")
    x_key, y_key, metres = _SPACINGS[message.text("gridType")]
    x = left + np.arange(columns) * message.number(x_key) * (-metres if message.flag("iScansNegatively") else metres)
    y = top + np.arange(rows) * message.number(y_key) * (metres if message.flag("jScansPositively") else -metres)
    return {
        "y": Variable("y", y, {"standard_name": "projection_y_coordinate", "units": "m", "axis": "Y"}),
        "x": Variable("x", x, {"standard_name": "projection_x_coordinate", "units": "m", "axis": "X"}),
        **_places(("y", "x"), *to_degrees.transform(*np.meshgrid(x, y))),
    } | _mapping(crs.to_cf())


def _projection(message: Message) -> str:
    if message.text("gridType") != "lambert_lam":  # ecCodes has no PROJ string for ALADIN's variant.
        text = message.text("projString")
        # PROJ takes the pole from the sign of the true latitude, which the first edition does not have.
        return re.sub(r"lat_ts=(?!-)", "lat_ts=-", text) if message.flag("southPoleOnProjectionPlane") else text
    keys = {"lon_0": "LoVInDegrees", "lat_0": "LaDInDegrees", "lat_1": "Latin1InDegrees", "lat_2": "Latin2InDegrees"}
    is_oblate = message.flag("earthIsOblate")
    keys |= {"a": "earthMajorAxisInMetres", "b": "earthMinorAxisInMetres"} if is_oblate else {"R": "radius"}
    return " ".join(["+proj=lcc", *(f"+{name}={message.number(key)}" for name, key in keys.items())])


def _transformer(source: Any, target: Any) -> Any:
    return library("pyproj", "grib").Transformer.from_crs(source, target, always_xy=True)
