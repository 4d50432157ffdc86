"""A raster's grid, as pixel-centre coordinates and a grid mapping."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from firecube.extras import library
from firecube.ingestor.api import IngestorError
from firecube.readers.gridded.granule import GRID_MAPPING, Variable
from firecube.readers.gridded.region import LATITUDE_ATTRS, LONGITUDE_ATTRS, Selection, cropped


@dataclass(frozen=True)
class RasterGrid:
    wkt: str | None
    transform: Any
    height: int
    width: int

    @classmethod
    def of(cls, raster: Any) -> "RasterGrid":
        if raster.transform.is_identity:  # what GDAL gives for none
            raise IngestorError(
                "the file does not say where on Earth its pixels are, or says so only by control points. "
                "Georeference it, for example with gdalwarp."
            )
        return cls(raster.crs.to_wkt() if raster.crs else None, raster.transform, raster.height, raster.width)

    @property
    def is_upright(self) -> bool:
        return bool(self.transform.b == self.transform.d == 0)


@functools.lru_cache(8)
def coordinates_of(grid: RasterGrid, bbox: tuple[float, ...] | None) -> tuple[dict[str, Variable], Selection]:
    transform, (mapping, x_attrs, y_attrs) = grid.transform, _attributes(grid.wkt)
    whole = {
        "y": Variable("y", transform.f + transform.e * (np.arange(grid.height) + 0.5), y_attrs | {"axis": "Y"}),
        "x": Variable("x", transform.c + transform.a * (np.arange(grid.width) + 0.5), x_attrs | {"axis": "X"}),
        GRID_MAPPING: Variable((), 0, mapping),
    }
    coordinates, selection = cropped(whole, bbox)
    # Columns from both ends of the grid run eastward, whichever way the file's do.
    width = abs(transform.a) if isinstance(selection.get("x"), np.ndarray) else transform.a
    left = transform.c + float(coordinates["x"].values[0] - whole["x"].values[0]) + (transform.a - width) / 2
    top = transform.f + float(coordinates["y"].values[0] - whole["y"].values[0])
    numbers = left, width, 0.0, top, 0.0, transform.e
    coordinates[GRID_MAPPING].attrs["GeoTransform"] = " ".join(map(str, numbers))
    return coordinates, selection


@functools.lru_cache(8)
def _attributes(wkt: str | None) -> tuple[dict[str, Any], dict[str, str], dict[str, str]]:
    """Of the grid mapping, x and y."""
    if wkt is None:
        return {}, {}, {}
    crs = library("pyproj", "geotiff").CRS(wkt)
    mapping = crs.to_cf() | {"crs_wkt": wkt, "spatial_ref": wkt}
    if crs.is_geographic:
        degrees = math.degrees(radians := crs.axis_info[0].unit_conversion_factor)
        is_degree = math.isclose(degrees, 1, rel_tol=1e-6)  # Writers cut the factor short.
        if is_degree and not (crs.is_derived or crs.prime_meridian.longitude):
            return mapping, LONGITUDE_ATTRS, LATITUDE_ATTRS
        # Only the grid mapping can place a rotated pole, another unit or another prime meridian.
        units = {"units": "degrees" if is_degree else "radians" if radians == 1 else f"{degrees:.12g} degrees"}
        x, y = ({"standard_name": f"grid_{axis}"} | units for axis in ("longitude", "latitude"))
        return mapping, x, y
    metres = crs.axis_info[0].unit_conversion_factor
    units = {"units": "m" if metres == 1 else f"{metres!r} m"}
    x, y = ({"standard_name": f"projection_{axis}_coordinate"} | units for axis in "xy")
    return mapping, x, y
