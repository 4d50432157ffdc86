"""Where and when a product has data, in degrees and in the Gregorian calendar."""

import calendar
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from firecube.extras import library
from firecube.products import cubes
from firecube.products.opening import Cube, Table
from firecube.products.tables import KeyColumns

_VALUES_AT_ONCE = 2**22
_SAMPLES = 501
_HALVINGS = 24
_WRAPPING = r"Sinusoidal|Equal Earth|Homolosine"
"""Beyond the outline of these maps, PROJ gives places on the other side of the Earth."""
_METRES = {"km": 1000.0, "kilometre": 1000.0, "kilometer": 1000.0}


class BoundingBox(NamedTuple):
    """West lies east of east if the box crosses the antimeridian."""

    west: float
    south: float
    east: float
    north: float


@dataclass(frozen=True)
class Extent:
    box: BoundingBox | None
    start: str | None
    end: str | None


def extent_of(product: Cube | Table) -> Extent:
    if isinstance(product, Cube):
        return Extent(_cube_box(product.dataset), *_cube_period(product))
    columns, times = KeyColumns.of(product.dataset.schema), list[np.datetime64]()

    def places() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch in columns.read(product.dataset, every_vertex=True):
            if "time" in batch and len(known := batch["time"][~np.isnat(batch["time"])]):
                times.extend([known.min(), known.max()])
            if "x" in batch:
                yield batch["x"], batch["y"]

    box = box_around(places())
    return Extent(box, *((timestamp(min(times)), timestamp(max(times))) if times else (None, None)))


def timestamp(time: Any) -> str:
    """RFC 3339. A day that only a model calendar has, such as 30 February, becomes its month's last."""
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, "us")).removesuffix(".000000") + "Z"
    if not 1 <= time.year <= 9999:  # A model's years may start at 0, which readers of STAC cannot parse.
        return "0001-01-01T00:00:00Z" if time.year < 1 else "9999-12-31T23:59:59Z"
    day = min(time.day, calendar.monthrange(time.year, time.month)[1])
    return f"{time.year:04d}-{time.month:02d}-{day:02d}T{time.hour:02d}:{time.minute:02d}:{time.second:02d}Z"


def _cube_period(cube: Cube) -> tuple[str | None, str | None]:
    dataset, steps = cube.dataset, cube.filled_steps
    if not (len(steps) and (time := cubes.time_dimension(dataset))):
        return None, None
    times = list(dataset[time].values[steps[[0, -1]]])
    if (name := dataset[time].attrs.get("bounds")) in dataset.variables:
        bounds = dataset[name].isel({time: steps[[0, -1]]})
        if bounds.dtype.kind == dataset[time].dtype.kind:
            times += list(bounds.values[bounds.notnull().values])
    start, end = sorted(map(timestamp, (min(times), max(times))))  # 29 and 30 February become one day.
    return start, end


def _cube_box(dataset: xr.Dataset) -> BoundingBox | None:
    plane = cubes.plane(dataset)
    if plane and plane.is_degrees:
        south, north = cubes.edges(dataset, plane.y)
        west, east = _longitude_edges(dataset, plane.x)
        return BoundingBox(west, max(south, -90.0), east, min(north, 90.0))
    if plane and (crs := cubes.reference_system(dataset)):
        return _projected_box(dataset, plane, crs)
    return box_around(_in_blocks(*found)) if (found := cubes.degrees(dataset)) else None


def _wrapped(longitude: Any) -> Any:
    return (longitude + 180) % 360 - 180


def _longitude_edges(dataset: xr.Dataset, name: str) -> tuple[float, float]:
    """A regional grid lies opposite its widest gap, however its longitudes are numbered."""
    around = np.unique(dataset[name].values.astype(float) % 360)
    gaps = np.diff(around, append=around[0] + 360)
    widest = gaps.argmax()
    if (bounds := dataset[name].attrs.get("bounds")) in dataset.variables:
        step = float(np.nanmedian(np.ptp(dataset[bounds].values, axis=-1)))
    else:
        step = float(np.median(np.delete(gaps, widest))) if len(around) > 1 else 0.0
    if gaps[widest] < 1.5 * step:
        return -180.0, 180.0
    west, east = around[(widest + 1) % len(around)] - step / 2, around[widest] + step / 2
    return float(_wrapped(west)), float(-_wrapped(-east))


def _in_blocks(longitude: xr.DataArray, latitude: xr.DataArray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A swath has a place for every value, which may be more than fits in memory."""
    if not longitude.dims or longitude.dims != latitude.dims:
        x, y = xr.broadcast(longitude, latitude)
        yield x.values.ravel(), y.values.ravel()
        return
    rows = max(_VALUES_AT_ONCE * len(longitude) // max(longitude.size, 1), 1)
    for start in range(0, len(longitude), rows):
        yield longitude[start : start + rows].values.ravel(), latitude[start : start + rows].values.ravel()


def box_around(points: Iterable[tuple[np.ndarray, np.ndarray]]) -> BoundingBox | None:
    """It crosses the antimeridian only if that makes it much narrower. Fill values such as -999 are no places."""
    lows, highs = [], []
    for x, y in points:
        if (real := (abs(y) <= 90) & (abs(x) <= 360)).any():
            x, y = x[real].astype(float), y[real].astype(float)
            views = np.stack([np.where(abs(x) <= 180, x, _wrapped(x)), x % 360, y])
            lows.append(views.min(axis=1))
            highs.append(views.max(axis=1))
    if not lows:
        return None
    (west, other_west, south), (east, other_east, north) = np.min(lows, axis=0), np.max(highs, axis=0)
    if other_east - other_west < east - west - 10:
        west, east = _wrapped(other_west), _wrapped(other_east)
    return BoundingBox(float(west), float(south), float(east), float(north))


def _projected_box(dataset: xr.Dataset, plane: cubes.Plane, crs: Any) -> BoundingBox | None:
    mapping = cubes.grid_mapping(dataset) or {}

    def edges(name: str) -> np.ndarray:
        units = str(dataset[name].attrs.get("units", "")).lower().removesuffix("s")
        # pyproj takes a geostationary grid's scan angles times the satellite's height, and other radians in degrees.
        radian = mapping.get("perspective_point_height", np.degrees(1))
        scale = radian if units in ("rad", "radian") else _METRES.get(units, 1.0)
        return np.array([edge * scale for edge in cubes.edges(dataset, name)], float)

    (left, right), (bottom, top) = edges(plane.x), edges(plane.y)
    pyproj = library("pyproj", "catalog")
    try:
        to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError:  # The system is a building site's own, or another planet's.
        return None
    # The extremes may lie inside the grid: at a pole, or where a full disc meets space.
    grid = np.stack(np.meshgrid(np.linspace(left, right, _SAMPLES), np.linspace(bottom, top, _SAMPLES)))
    wraps = re.search(_WRAPPING, crs.to_wkt())
    box = box_around(_on_earth(grid, _within_outline(to_degrees.transform) if wraps else to_degrees.transform))
    for pole in (-90, 90):
        x, y = to_degrees.transform(0, pole, direction="INVERSE")
        if box and left < x < right and bottom < y < top:
            box = BoundingBox(-180, min(box.south, pole), 180, max(box.north, pole))
    return box


def _within_outline(to_degrees: Callable[..., Any]) -> Callable[..., Any]:
    def places(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        longitude, latitude = to_degrees(x, y)
        is_inside = abs(to_degrees(longitude, latitude, direction="INVERSE")[0] - x) < 1
        is_inside &= abs(latitude) < 90 - 1e-7  # A pole has every longitude.
        return longitude.clip(-180, 180), np.where(is_inside, latitude, np.inf)

    return places


def _on_earth(grid: np.ndarray, to_degrees: Callable[..., Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The places of a grid's x and y, and of the rim between those on the Earth and those in space."""
    longitude, latitude = to_degrees(*grid)
    yield longitude.ravel(), latitude.ravel()
    seen = np.isfinite(latitude)
    for axis, shift in ((0, 1), (0, -1), (1, 1), (1, -1)):
        last = seen & ~np.roll(seen, shift, axis)
        inside, outside = grid[:, last], np.roll(grid, shift, axis + 1)[:, last]
        for _ in range(_HALVINGS if last.any() else 0):
            middle = (inside + outside) / 2
            is_seen = np.isfinite(to_degrees(*middle)[1])
            inside, outside = np.where(is_seen, middle, inside), np.where(is_seen, outside, middle)
        yield to_degrees(*inside)
