"""Joining neighbouring small files, since the engine spends some milliseconds on every part.

The engine checks parts against each other, so files are joined only if nothing but their steps and their global
attributes tells them apart.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from firecube.ingestor.api import DatasetPart
from firecube.readers.netcdf.decoding import Variable
from firecube.readers.netcdf.granules import Granule
from firecube.readers.netcdf.time_axis import TIME

MAX_PART_BYTES = 16 * 2**20


def merged(granules: Iterable[tuple[Any, Granule]]) -> Iterator[DatasetPart]:
    """Takes each granule with its item."""
    waiting: list[tuple[Any, Granule]] = []
    shared, total = None, 0
    for item, granule in granules:
        likeness = _likeness(granule) if granule.is_small and granule.steps else None
        size = sum(variable.nbytes for variable in granule.variables.values())
        if waiting and (likeness != shared or total + size > MAX_PART_BYTES):
            yield _part(waiting)
            waiting, total = [], 0
        if likeness is None:
            yield _part([(item, granule)])
            granule.variables.clear()  # Or they would stay in memory while the next file is read.
        else:
            waiting.append((item, granule))
            shared, total = likeness, total + size
    if waiting:
        yield _part(waiting)


def _likeness(granule: Granule) -> dict[str, Any]:
    return {
        name: (
            name in granule.coordinates,
            variable.dims,
            {key: value if isinstance(value, str) else _exact(value) for key, value in variable.attrs.items()},
            _kind_of_steps(variable) if TIME in variable.dims else _exact(variable.values),
        )
        for name, variable in granule.variables.items()
    }


def _exact(value: Any) -> tuple[Any, ...]:
    array = np.asarray(value)
    return array.dtype, array.shape, list(map(repr, array.flat)) if array.dtype.hasobject else array.tobytes()


def _kind_of_steps(variable: Variable) -> tuple[Any, ...]:
    extent = [size for dim, size in zip(variable.dims, variable.shape, strict=True) if dim != TIME]
    # Each calendar has a class of its own.
    classes = set(map(type, variable.values.flat)) if variable.dtype.kind == "O" else None
    return variable.dtype, extent, classes


def _part(members: Sequence[tuple[Any, Granule]]) -> DatasetPart:
    granules = [granule for _, granule in members]
    earliest, variables = granules[0], granules[0].variables
    if len(granules) > 1:
        # The cube takes its attributes from its earliest part, and must not depend on how files were joined.
        earliest = min(granules, key=lambda granule: granule.variables[TIME].values.min())
        variables = {name: _joined(name, variable, granules) for name, variable in earliest.variables.items()}
    dataset = xr.Dataset(
        {name: variable for name, variable in variables.items() if name not in earliest.coordinates},
        {name: variable for name, variable in variables.items() if name in earliest.coordinates},
        earliest.attrs,
    )
    return DatasetPart(dataset, [item for item, _ in members], [granule.steps for granule in granules])


def _joined(name: str, variable: Variable, granules: Sequence[Granule]) -> Variable:
    if TIME not in variable.dims:
        return variable
    values = np.concatenate([granule.variables[name].values for granule in granules], variable.dims.index(TIME))
    return xr.Variable(variable.dims, values, variable.attrs, fastpath=True)
