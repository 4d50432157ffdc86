"""The option bbox: which cells of a grid lie in a box of longitudes and latitudes."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from firecube.extras import library
from firecube.ingestor.api import IngestorError
from firecube.readers.gridded.granule import Variable

type Selection = dict[str, slice | np.ndarray]

LONGITUDE_ATTRS = {"standard_name": "longitude", "units": "degrees_east"}
LATITUDE_ATTRS = {"standard_name": "latitude", "units": "degrees_north"}
_TOLERANCE = 2e-5
"""In degrees. A cell on the box's edge stays in it, though float32 has rounded its coordinate."""
_LONGITUDE = ("longitude", r"degrees?_?e(ast)?", ("lon", "longitude"))
_LATITUDE = ("latitude", r"degrees?_?n(orth)?", ("lat", "latitude"))
_PROJECTED = [
    ("projection_x_coordinate", "projection_x_angular_coordinate", "grid_longitude"),
    ("projection_y_coordinate", "projection_y_angular_coordinate", "grid_latitude"),
]
_KILOMETRES = re.compile(r"km|kilomet(er|re)s?")


class _EmptyBoxError(IngestorError):
    pass


def cropped(
    variables: Mapping[str, Variable], bbox: Sequence[float] | None, time_dim: str | None = None
) -> tuple[dict[str, Variable], Selection]:
    """The variables in the box, and the indexes that were kept of each dimension of the grid."""
    if bbox is None:
        return dict(variables), {}
    lons, lats = _find(variables, *_LONGITUDE), _find(variables, *_LATITUDE)
    if lons and lats:
        selection = _geographic(variables[lons[0]], variables[lats[0]], bbox)
        for lon, lat in _staggered(variables, lons, lats):
            with suppress(_EmptyBoxError):  # A narrow box may fall between its cells, and no dimension may be empty.
                more = _geographic(variables[lon], variables[lat], bbox)
                selection = {dim: kept for dim, kept in more.items() if dim != time_dim} | selection
    elif projected := _projected_axes(variables):
        selection = _projected(variables, *projected, bbox)
    else:
        _check_station(variables, bbox)
        return dict(variables), {}
    result = {name: _selected(variable, selection) for name, variable in variables.items()}
    for lon in lons if lats and variables[lons[0]].dims != variables[lats[0]].dims else ():
        if variables[lon].ndim == 1 and isinstance(selection.get(variables[lon].dims[0]), np.ndarray):
            _unwrap(result, lon, bbox[0])
    for name in (name for name, each in result.items() if "GeoTransform" in each.attrs):
        result[name] = result[name].copy()
        del result[name].attrs["GeoTransform"]  # It has the corner of the whole grid.
    return result, selection


def _staggered(variables: Mapping[str, Variable], lons: list[str], lats: list[str]) -> Iterator[tuple[str, str]]:
    """The other grids of the first one's kind, as a model has for its winds or currents."""
    rank = variables[lons[0]].ndim
    for lon, lat in itertools.islice(itertools.product(lons, lats), 1, None):
        dims = variables[lon].dims, variables[lat].dims
        if dims == ((lon,), (lat,)) or (dims[0] == dims[1] and len(dims[0]) == rank > 1):
            yield lon, lat


def _selected(variable: Variable, selection: Selection) -> Variable:
    is_cut = any(dim in selection for dim in variable.dims)
    return variable[tuple(selection.get(str(dim), slice(None)) for dim in variable.dims)] if is_cut else variable


def is_longitude_or_latitude(name: str, attrs: Mapping[Any, Any]) -> bool:
    return _is(name, attrs, *_LONGITUDE) or _is(name, attrs, *_LATITUDE)


def _is(name: str, attrs: Mapping[Any, Any], standard_name: str, units: str, names: Sequence[str]) -> bool:
    own = str(attrs.get("standard_name"))
    is_called = name.lower() in names or re.fullmatch(units, str(attrs.get("units")).lower()) is not None
    return own == standard_name or (is_called and not own.startswith("grid_"))


def _find(
    variables: Mapping[str, Variable], standard_name: str, units: str, names: Sequence[str], *, scalar: bool = False
) -> list[str]:
    """The likeliest first."""
    bounds = {str(variable.attrs.get("bounds")) for variable in variables.values()}
    found = [
        (variable.dims != (name,), name.lower() not in names, name)
        for name, variable in variables.items()
        if (not variable.ndim) == scalar and variable.dtype.kind in "iuf" and name not in bounds
        if _is(name, variable.attrs, standard_name, units, names)
    ]
    return [name for *_, name in sorted(found)]


def _width(bbox: Sequence[float]) -> float:
    """An east that is less than the west lies beyond the antimeridian."""
    return bbox[2] - bbox[0] if bbox[2] >= bbox[0] else (bbox[2] - bbox[0]) % 360


def _check_station(variables: Mapping[str, Variable], bbox: Sequence[float]) -> None:
    """A file of one place lies in the box whole, or not at all."""
    lons, lats = (_find(variables, *kind, scalar=True) for kind in (_LONGITUDE, _LATITUDE))
    if not (lons and lats):
        raise IngestorError(
            "bbox needs a longitude and a latitude, both scalars or both arrays, or axes with a grid mapping. "
            "The variables that are read have none of these."
        )
    lon, lat = (variables[names[0]].values for names in (lons, lats))
    try:
        _geographic(Variable("place", lon.reshape(1)), Variable("place", lat.reshape(1)), bbox)
    except _EmptyBoxError:
        raise IngestorError(
            f"its one place, at longitude {lon:g} and latitude {lat:g}, is outside bbox={list(bbox)}. "
            "The order is west, south, east, north."
        ) from None


def _geographic(lon: Variable, lat: Variable, bbox: Sequence[float]) -> Selection:
    longitudes, latitudes = lon.values.astype(float), lat.values.astype(float)
    eastward = (longitudes - bbox[0] + _TOLERANCE) % 360
    in_lon = eastward <= _width(bbox) + 2 * _TOLERANCE
    in_lat = (latitudes >= bbox[1] - _TOLERANCE) & (latitudes <= bbox[3] + _TOLERANCE)
    inside = in_lon & in_lat if lon.dims == lat.dims else np.array(in_lon.any() and in_lat.any())
    if not inside.any():
        raise _EmptyBoxError(
            f"no cell lies in bbox={list(bbox)}: the grid has longitudes {np.nanmin(longitudes):g} to "
            f"{np.nanmax(longitudes):g} and latitudes {np.nanmin(latitudes):g} to {np.nanmax(latitudes):g}. "
            "The order is west, south, east, north."
        )
    if lon.dims == lat.dims and lon.ndim == 1:  # stations, or a reduced or unstructured grid
        return {str(lon.dims[0]): np.flatnonzero(inside)}
    if lon.dims == lat.dims:
        return {str(dim): _span(places) for dim, places in zip(lon.dims, np.nonzero(inside), strict=True)}
    if lon.ndim > 1 or lat.ndim > 1:
        raise IngestorError("bbox needs longitudes and latitudes that have one dimension each, or the same ones.")
    columns = np.flatnonzero(in_lon)
    crosses_edge = (np.diff(columns) > 1).any() or (np.abs(np.diff(longitudes[columns])) > 180).any()
    in_order = columns[np.unique(eastward[columns].round(6), return_index=True)[1]]  # 0 and 360 are one column.
    rows = _span(np.flatnonzero(in_lat))
    return {str(lon.dims[0]): in_order if crosses_edge else _span(columns), str(lat.dims[0]): rows}


def _span(places: np.ndarray) -> slice:
    return slice(int(places.min()), int(places.max()) + 1)


def _unwrap(variables: dict[str, Variable], lon: str, west: float) -> None:
    """Longitudes that were taken from both ends of a grid count on from the box's west."""
    turns = 360 * np.floor((variables[lon].values.astype(float) - west + _TOLERANCE) / 360)
    for name in variables.keys() & {lon, str(variables[lon].attrs.get("bounds"))}:
        variable = variables[name]
        shift = np.expand_dims(turns, [at for at, dim in enumerate(variable.dims) if dim != variables[lon].dims[0]])
        variables[name] = variable.copy(data=(variable.values - shift).astype(np.result_type(variable.dtype, "i1")))
        for key in ("valid_range", "valid_min", "valid_max"):
            variables[name].attrs.pop(key, None)


def _projected_axes(variables: Mapping[str, Variable]) -> tuple[Variable, Variable] | None:
    lines = [each for each in variables.values() if each.ndim == 1]
    x, y = (next((each for each in lines if each.attrs.get("standard_name") in names), None) for names in _PROJECTED)
    return None if x is None or y is None else (x, y)


def _projected(variables: Mapping[str, Variable], x: Variable, y: Variable, bbox: Sequence[float]) -> Selection:
    mappings = [each.attrs for each in variables.values() if each.attrs.keys() & {"grid_mapping_name", "crs_wkt"}]
    if not mappings:
        raise IngestorError("bbox needs a grid mapping, or each cell's longitude and latitude, to place the axes.")
    mapping = tuple((key, each if np.isscalar(each) else tuple(each)) for key, each in mappings[0].items())
    xs, ys = (axis.values.astype(float) * _unit_of(axis, mappings[0]) for axis in (x, y))
    left, bottom, right, top = _projected_box(mapping, (xs.min(), ys.min(), xs.max(), ys.max()), tuple(bbox))
    columns, rows = np.flatnonzero((xs >= left) & (xs <= right)), np.flatnonzero((ys >= bottom) & (ys <= top))
    if not (columns.size and rows.size):
        raise IngestorError(f"no cell lies in bbox={list(bbox)}. The order is west, south, east, north, in degrees.")
    return {str(x.dims[0]): _span(columns), str(y.dims[0]): _span(rows)}


def _unit_of(axis: Variable, mapping: Mapping[Any, Any]) -> float:
    units = str(axis.attrs.get("units")).lower()
    if units.startswith("rad"):  # pyproj takes a satellite's scan angles times its height, and others in degrees.
        return float(mapping.get("perspective_point_height", np.degrees(1)))
    return 1000 if _KILOMETRES.fullmatch(units) else 1


@functools.lru_cache(8)
def _projected_box(mapping: tuple[Any, ...], extent: tuple[float, ...], bbox: tuple[float, ...]) -> tuple[float, ...]:
    """The box is first cut to the grid's own extent, since far from that a projection may mean nothing."""
    pyproj = library("pyproj", "geotiff")
    try:
        onto_grid = pyproj.Transformer.from_crs(4326, pyproj.CRS.from_cf(dict(mapping)), always_xy=True)
        own = onto_grid.transform_bounds(*extent, densify_pts=100, direction="INVERSE")
    except (pyproj.exceptions.ProjError, KeyError) as error:
        raise IngestorError(f"bbox cannot be placed on the file's grid mapping ({error}).") from None
    if not np.isfinite(own).all():
        own = (-180, -90, 180, 90)
    south, north = max(bbox[1], own[1] - 0.01), min(bbox[3], own[3] + 0.01)
    points = [np.empty((2, 0))]
    for turn in (-360, 0, 360):
        west = max(bbox[0] + turn, own[0] - 0.01)
        east = min(bbox[0] + turn + _width(bbox), own[0] + _width(own) + 0.01)
        if west <= east and south <= north:
            mesh = np.meshgrid(np.linspace(west, east, 201), np.linspace(south, north, 201))
            points.append(np.array(onto_grid.transform(mesh[0].ravel(), mesh[1].ravel())))
    every = np.concatenate(points, axis=1)
    seen = every[:, np.isfinite(every).all(axis=0)]
    if period := _period(onto_grid, extent):
        seen[0] -= period * np.round((seen[0] - (extent[0] + extent[2]) / 2) / period)
    return (*seen.min(axis=1, initial=np.inf), *seen.max(axis=1, initial=-np.inf))


def _period(onto_grid: Any, extent: tuple[float, ...]) -> float | None:
    """The x of one turn, if a rotated or cylindrical grid counts on beyond where PROJ starts anew."""
    left, bottom, right, top = extent
    for x in (left, right):
        places = onto_grid.transform(np.full(3, x), np.linspace(bottom, top, 5)[1:-1], direction="INVERSE")
        shifts = np.abs(onto_grid.transform(*places)[0] - x)
        if np.isfinite(shifts).all() and shifts[0] > max(1, (right - left) / 2) and np.allclose(shifts, shifts[0]):
            return float(shifts[0])
    return None
