"""The option `dims`: finding a dataset's labels along the dimensions that it is stacked along besides time."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from firecube.errors import ConfigurationError, IngestorError
from firecube.formats.zarr.plain import PlainDataset, PlainVariable
from firecube.times.cf import BOUNDS_ATTRS

MAX_DIMS = 8
_ATTRIBUTE, _FILENAME = "attr:", "filename:"
_INTEGER, _DECIMAL = re.compile(r"[+-]?\d{1,18}"), re.compile(r"[+-]?(?=.{3,16}$)\d+\.\d+")
"""With no more digits than int64 and float64 hold."""


def check_dims(dims: Mapping[str, str]) -> None:
    if len(dims) > MAX_DIMS:
        raise ConfigurationError(f"dims may name at most {MAX_DIMS} dimensions.")
    for dim, source in dims.items():
        if not (dim and source) or source in (_ATTRIBUTE, _FILENAME):
            raise ConfigurationError(f"dims needs VARIABLE, attr:NAME or filename:REGEX for {dim!r}.")
        try:
            groups = re.compile(source.removeprefix(_FILENAME)).groups if source.startswith(_FILENAME) else 1
        except re.error as error:
            raise ConfigurationError(f"dims has {source} for {dim}, which is no regular expression: {error}.") from None
        if groups != 1:
            raise ConfigurationError(f"dims has {source} for {dim}, which needs one group, as in filename:_r(\\d+)_.")


def with_labels(
    dataset: PlainDataset, time_dim: str, dims: Mapping[str, str], names: Sequence[str]
) -> tuple[PlainDataset, list[str]]:
    """The dataset with a coordinate for each dimension, and those of one label that its variables still lack.

    `names` are the file's, innermost first if it is in an archive.
    """
    added = []
    for dim, source in dims.items():
        own = None if source.startswith((_ATTRIBUTE, _FILENAME)) else _variable(dataset, dim, source, time_dim)
        if dim != source and (
            dim in dataset.variables or (dim in dataset.sizes and not (own is not None and own.dims == (dim,)))
        ):
            raise IngestorError(f"dims would add {dim}, but the file has that name already. Choose another in dims.")
        if own is not None and own.ndim == 1 and own.dims != (time_dim,):
            dataset = _along(dataset, dim, source, own)
            continue
        if own is None:
            label = PlainVariable(dim, [_label(dataset.attrs, dim, source, names)])
        else:
            attrs = {key: value for key, value in own.attrs.items() if key not in BOUNDS_ATTRS}
            label = PlainVariable(dim, _only_value(own, dim, source), attrs)
        others = {name: each for name, each in dataset.variables.items() if own is None or name != source}
        dataset = PlainDataset(others | {dim: label}, dataset.coords, dataset.attrs)
        added.append(dim)
    return dataset, added


def _along(dataset: PlainDataset, dim: str, source: str, labels: PlainVariable) -> PlainDataset:
    """The variable `source` becomes the coordinate of its one dimension, and both are called `dim`."""
    (old,), variables = labels.dims, {}
    for name, each in (dataset.variables | {source: labels}).items():
        dims = [dim if own == old else own for own in each.dims]
        variables[dim if name == source else name] = PlainVariable(dims, each.data, each.attrs, each.encoding)
    return PlainDataset(variables, dataset.coords, dataset.attrs)


def _variable(dataset: PlainDataset, dim: str, source: str, time_dim: str) -> PlainVariable:
    if time_dim in (dim, source):
        raise ConfigurationError(f"dims names {time_dim}, along which every cube is stacked anyway. Leave it out.")
    if source not in dataset.variables:
        known = ", ".join(str(name) for name, each in dataset.variables.items() if each.ndim < 2)
        raise IngestorError(f"dims takes {dim} from the variable {source}, which the file lacks (it has: {known}).")
    variable = dataset.variables[source]
    if variable.dtype.kind != "S":
        return variable
    text = np.strings.strip(np.strings.decode(variable.values, errors="backslashreplace"))  # NetCDF3's only text
    return PlainVariable(variable.dims, np.asarray(text, object), variable.attrs)


def _only_value(variable: PlainVariable, dim: str, source: str) -> Any:
    values = np.ravel(variable.values)
    if (values[1:] != values[:1]).any():
        raise IngestorError(
            f"dims takes {dim} from {source}, which varies along {', '.join(map(str, variable.dims))}. It needs one "
            "value or a dimension of its own; for the leads of a forecast, take time_from its reference time."
        )
    return values[:1]


def _label(attrs: Mapping[Any, Any], dim: str, source: str, names: Sequence[str]) -> Any:
    if source.startswith(_FILENAME):
        pattern = source.removeprefix(_FILENAME)
        # A folder may hold the label too, but only if the name does not.
        texts = (*(name.rpartition("/")[2] for name in names), *names)
        if not (match := next(filter(None, (re.search(pattern, text) for text in texts)), None)) or not match[1]:
            raise IngestorError(f"dims takes {dim} from {source}, which the name does not match. Correct the pattern.")
        value: Any = match[1]
    elif np.size(value := attrs.get(name := source.removeprefix(_ATTRIBUTE), ())) != 1:
        known = ", ".join(map(str, attrs)) or "none"
        raise IngestorError(
            f"dims takes {dim} from the global attribute {name}, for which the file has no one value (it has: {known})."
        )
    value = np.ravel(value).tolist()[0]
    text = (value.decode() if isinstance(value, bytes) else value).strip() if isinstance(value, str | bytes) else None
    if text is None:
        return value
    return int(text) if _INTEGER.fullmatch(text) else float(text) if _DECIMAL.fullmatch(text) else text
