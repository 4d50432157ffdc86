"""GeoParquet. A geometry column describes itself in its field's metadata, which survives every join and rewrite."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from firecube.errors import IngestorError

GEOMETRY = "geometry"
_KEY = b"geo"
_POINT = np.dtype([("little_endian", "u1"), ("type", "<u4"), ("x", "<f8"), ("y", "<f8")])
_POINTS_AT_ONCE = 2**24
"""Far fewer than one Arrow array of bytes holds."""


def with_points(table: pa.Table, names: Sequence[str], origin: str) -> pa.Table:
    """Adds a point for each row that has both a longitude and a latitude."""
    if GEOMETRY in table.column_names:
        raise IngestorError(f"{origin} has a column {GEOMETRY!r} already. Rename it, or leave parquet_geometry out.")
    x, y = _degrees(table, names[0], (-180, 360), origin), _degrees(table, names[1], (-90, 90), origin)
    edges = range(0, len(table), _POINTS_AT_ONCE)
    points = [_points(x[start : start + _POINTS_AT_ONCE], y[start : start + _POINTS_AT_ONCE]) for start in edges]
    field = _field(GEOMETRY, {"geometry_types": ["Point"]}, is_primary=True)
    return table.append_column(field, pa.chunked_array(points, pa.binary()))


def _degrees(table: pa.Table, name: str, limits: tuple[int, int], origin: str) -> np.ndarray:
    """NaN where there is no value."""
    if name not in table.column_names:
        if not len(table):
            return np.empty(0)
        raise IngestorError(
            f"parquet_geometry names the column {name!r}, but {origin} has only {', '.join(table.column_names)}."
        )
    column = table[name]
    values = np.full(len(column), np.nan)
    if column.null_count == len(column):
        return values
    if not any(fits(column.type) for fits in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)):
        raise IngestorError(
            f"parquet_geometry needs numbers, but {name!r} is {column.type} in {origin}. For the csv plugin, declare "
            "it as float in column_types."
        )
    numbers = column.cast(pa.float64(), safe=False).combine_chunks()  # Its to_numpy would import pandas.
    values[np.from_dlpack(numbers.is_valid().cast(pa.uint8())).view(bool)] = np.from_dlpack(numbers.drop_null())
    for value in values[(values < limits[0]) | (values > limits[1])][:1]:
        raise IngestorError(
            f"The column {name!r} has {value} in {origin}, which is not between {limits[0]} and {limits[1]} degrees. "
            "parquet_geometry takes the longitude first, then the latitude."
        )
    return values


def _points(x: np.ndarray, y: np.ndarray) -> pa.Array:
    wkb = np.ones(len(x), _POINT)
    wkb["x"], wkb["y"] = x, y
    valid = np.packbits(~(np.isnan(x) | np.isnan(y)), bitorder="little")
    offsets = np.arange(len(x) + 1, dtype=np.int32) * _POINT.itemsize
    return pa.Array.from_buffers(pa.binary(), len(x), [pa.py_buffer(each) for each in (valid, offsets, wkb.view("u1"))])


def from_geodataframe(frame: Any) -> pa.Table:
    table = pa.Table.from_pandas(frame.to_wkb(flavor="iso"), preserve_index=False, nthreads=1)
    for name in frame.columns[frame.dtypes == "geometry"]:
        crs = frame[name].crs
        description: dict[str, Any] = {"geometry_types": [], "crs": crs.to_json_dict() if crs else None}
        field = _field(str(name), description, is_primary=name == frame.active_geometry_name)
        table = table.set_column(table.column_names.index(field.name), field, table[field.name].cast(pa.binary()))
    return table


def _field(name: str, description: dict[str, Any], *, is_primary: bool) -> pa.Field:
    described = {"encoding": "WKB", **description, "primary": is_primary}
    return pa.field(name, pa.binary(), metadata={_KEY: json.dumps(described, sort_keys=True)})


def _description(field: pa.Field) -> dict[str, Any] | None:
    try:
        described = json.loads((field.metadata or {}).get(_KEY, "null"))
    except ValueError:
        return None
    return described if isinstance(described, dict) and "primary" in described else None


def crs_of(field: pa.Field) -> str | None:
    """As a message names it. None for a column that is no geometry."""
    if (described := _description(field)) is None:
        return None
    crs = described.get("crs", {"id": {"authority": "OGC", "code": "CRS84"}})
    if crs and "id" in crs:
        return f"{crs['id']['authority']}:{crs['id']['code']}"
    return json.dumps(crs, sort_keys=True) if crs else "no reference system"


def with_geo_metadata(schema: pa.Schema) -> pa.Schema:
    """With the file's metadata that GeoParquet readers look for. It has no bounds, so it holds for any rows."""
    columns = {field.name: described for field in schema if field.metadata and (described := _description(field))}
    if not columns:
        return schema
    primary = [name for name, described in columns.items() if described.pop("primary")] or list(columns)
    geo = {"version": "1.1.0", "primary_column": primary[0], "columns": columns}
    return schema.with_metadata((schema.metadata or {}) | {_KEY: json.dumps(geo).encode()})
