"""Which variable a field belongs to, and where in it. The message alone decides, so other files never change a name."""

import functools
import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from firecube.readers.grib.clock import Clock
from firecube.readers.grib.config import GribConfig
from firecube.readers.grib.message import Message
from firecube.readers.grib.qualifiers import ensemble_statistic, qualifiers
from firecube.readers.gridded.config import TIME
from firecube.readers.gridded.granule import exact

LEAD_TIME, MEMBER, PRESSURE = "lead_time", "member", "isobaricInhPa"

_ALSO_ALOFT = {"t", "u", "v", "w", "wz", "z", "gh", "h", "q", "r", "pres", "pt", "dpt", "ws", "wdir", "vo", "d", "tke"}
"""Parameters whose plain name is for pressure levels. For any other it is also for the surface."""
_NAMES_ITS_LEVEL = re.compile(
    r"\b\d+ ?(m|metres?)\b|mean sea level|\bMSLP?\b|total column|^top "
    r"|^(low|medium|high) cloud cover|(level|layer) \d$",
    re.IGNORECASE,
)
_ALSO_AT_AN_INSTANT = {"sd", "sde", "sdwe"}
"""Snow comes both as it lies and as it has accumulated."""
_NAMES_ITS_STEP = {"avg": r"mean(?! sea)|average", "max": "max", "min": r"\bmin", "sd": "standard deviation"}
_CELL_METHODS = {"accum": "sum", "avg": "mean", "max": "maximum", "min": "minimum", "sd": "standard_deviation"}
_ENSEMBLE_STREAMS = ("enda", "elda", "ewda", "enfo", "eefo", "waef", "mmsf", "msmm")
_NUMBERED_LAYERS = ("hybridLayer", "generalVerticalLayer", "soilLayer", "snowLayer", "seaIceLayer")
_SECOND_EDITION_UNITS = {100: "Pa", 102: "m", 103: "m", 106: "m", 107: "K", 108: "Pa", 160: "m"}
_FIRST_EDITION_SCALES = {101: (1000, "Pa"), 103: (1, "m"), 105: (1, "m"), 106: (100, "m"), 107: (1e-4, None)}
_FIRST_EDITION_SCALES |= {108: (0.01, None), 111: (0.01, "m"), 112: (0.01, "m"), 113: (1, "K"), 116: (100, "Pa")}
_FIRST_EDITION_SCALES |= {100: (100, "Pa"), 117: (1e-9, None), 160: (1, "m"), 210: (1, "Pa")}
"""To the units of the second edition, so that both can share a cube."""
_COMPONENT = re.compile(r"\b[uv][- ](wind )?component|\b(east|north)ward\b", re.IGNORECASE)
_TURNED_GRID = re.compile("rotated|lambert|polar|space_view")
_ALONG_GRID = {"eastward_wind": "x_wind", "northward_wind": "y_wind"}
_NCEP = 7
_HOURLY_NCEP_MODELS = (83, 105, 134)
"""HRRR, RAP and RRFS, by table A of NCEP's Office Note 388."""
_KEPT_QUANTITIES = 4096
_PRESSURE_ATTRS = {"standard_name": "air_pressure", "units": "hPa", "positive": "down", "axis": "Z"}

_parameters: dict[tuple[int, ...], dict[str, str]] = {}


@dataclass
class GribField:
    name: str
    labels: dict[str, Any]
    """By dimension, in the cube's order."""
    attrs: dict[str, Any]
    level_attrs: dict[str, Any]
    period: int | None
    """The seconds that it was accumulated or averaged for."""
    meaning: Hashable
    """Equal for fields that one set of attributes describes."""


@dataclass
class _Quantity:
    """What a field is of. Working that out takes longer than decoding a small field, and an archive repeats it."""

    name: str
    labels: dict[str, Any]
    attrs: dict[str, Any]
    level_attrs: dict[str, Any]
    clock: Clock

    @functools.cached_property
    def meaning(self) -> Hashable:
        return frozenset((key, exact(value)) for key, value in self.attrs.items())


_quantities: dict[tuple[bytes, bool], _Quantity] = {}


def field_of(message: Message, config: GribConfig) -> GribField:
    if (quantity := _quantities.get(key := (message.description, config.full_names))) is None:
        if len(_quantities) >= _KEPT_QUANTITIES:
            _quantities.clear()
        quantity = _quantities[key] = _quantity(message, full_names=config.full_names)
    reference, valid = quantity.clock.times(message)
    labels = {TIME: valid} if config.time_from == "valid_time" else {TIME: reference, LEAD_TIME: valid - reference}
    name, attrs, period = quantity.name, quantity.attrs, None
    if (step_type := attrs["GRIB_stepType"]) in _CELL_METHODS:
        attrs = attrs | {"cell_methods": f"{LEAD_TIME if LEAD_TIME in labels else TIME}: {_CELL_METHODS[step_type]}"}
        period = quantity.clock.period(message, reference)
        is_from_start = np.timedelta64(period, "s") == valid - reference
        if config.period_names:
            name += "_since_start" if is_from_start else f"_{period // 60}min"
        elif step_type == "accum" and is_from_start and _is_running_total_beside_buckets(message, period):
            name += "_since_start"
    return GribField(name, labels | quantity.labels, attrs, quantity.level_attrs, period, quantity.meaning)


def _quantity(message: Message, *, full_names: bool) -> _Quantity:
    parameter, step_type = _parameter(message), message.text("stepType")
    level_type, level, level_attrs = _level(message)
    names_level = bool(_NAMES_ITS_LEVEL.search(parameter["name"])) and level_type != PRESSURE
    name = parameter["cfVarName"]
    is_usual_level = names_level or level_type == PRESSURE or (level_type == "surface" and name not in _ALSO_ALOFT)
    words = [name, *qualifiers(message)]
    words += [level_type] if full_names or not is_usual_level else []
    words += [step_type] if full_names or not _is_usual_step(step_type, parameter) else []
    statistic = ensemble_statistic(message)

    labels: dict[str, Any] = {}
    if not statistic and _is_member(message):
        labels[MEMBER] = message.integer("number")
    if level is not None and not names_level:
        labels[level_type] = level
    for dim in ("directionNumber", "frequencyNumber"):  # of a wave spectrum
        labels |= {dim: message.integer(dim)} if message.flag(dim) else {}

    attrs: dict[str, Any] = {"long_name": parameter["name"], "units": parameter["units"]}
    attrs |= {"standard_name": parameter["cfName"]}
    if message.has("probabilityType") and parameter["units"] != "%":  # The parameter's units are those of the limits.
        attrs = {"long_name": f"Probability of {parameter['name']}", "GRIB_units": parameter["units"]}
    if _COMPONENT.search(parameter["name"]) and _has_turned_axes(message):
        attrs["GRIB_uvRelativeToGrid"] = message.integer("uvRelativeToGrid")
        if attrs["GRIB_uvRelativeToGrid"]:
            attrs["standard_name"] = _ALONG_GRID.get(attrs.get("standard_name", ""), "unknown")
    attrs = {key: value for key, value in attrs.items() if value != "unknown"}
    attrs |= {"GRIB_shortName": parameter["shortName"], "GRIB_typeOfLevel": level_type, "GRIB_stepType": step_type}
    if level_type.startswith("hybrid") and message.flag("NV"):
        attrs["GRIB_pv"] = message.numbers("pv")
    return _Quantity("_".join([*words, *statistic]), labels, attrs, level_attrs, Clock.of(message))


def _has_turned_axes(message: Message) -> bool:
    """Whether a vector along the grid's x differs from one towards the east."""
    return bool(_TURNED_GRID.search(message.text("gridType"))) and message.has("uvRelativeToGrid")


def _is_running_total_beside_buckets(message: Message, period: int) -> bool:
    """NCEP gives rain both in buckets, which it empties every few hours, and since the start.

    A message from the start to the first hour may open either kind of series, so only its producer tells the two apart.
    """
    if message.integer("centre") != _NCEP:
        return False
    return period > 3600 * (1 if message.integer("generatingProcessIdentifier") in _HOURLY_NCEP_MODELS else 6)


def _parameter(message: Message) -> dict[str, str]:
    """ecCodes searches a table for each of these keys, which takes longer than decoding a small field."""
    keys = ["discipline", "parameterCategory", "parameterNumber"]
    keys = keys if message.integer("edition") == 2 else ["table2Version", "indicatorOfParameter"]
    identity = tuple(map(message.integer, ("paramId", "centre", *keys)))  # Several numbers may share one paramId.
    if identity not in _parameters or not identity[0]:
        found = {key: message.text(key) for key in ("cfVarName", "shortName", "name", "units", "cfName")}
        if found["cfVarName"] in ("unknown", "~"):
            found["cfVarName"] = "_".join(["param", *map(str, identity[2:])])
        _parameters[identity] = found | {"cfVarName": re.sub(r"\W", "_", found["cfVarName"])}
    return _parameters[identity]


def _is_usual_step(step_type: str, parameter: dict[str, str]) -> bool:
    if step_type == "accum":
        return parameter["cfVarName"] not in _ALSO_AT_AN_INSTANT
    if step_type in _NAMES_ITS_STEP:
        return re.search(_NAMES_ITS_STEP[step_type], parameter["name"], re.IGNORECASE) is not None
    return step_type == "instant" or step_type.startswith("avg")  # as in ECMWF's archives of monthly means


def _is_member(message: Message) -> bool:
    """ECMWF gives the number 0 to a control forecast, and also to what is no ensemble at all."""
    if not message.has("number"):
        return False
    if message.has("typeOfEnsembleForecast") or message.integer("number") > 0 or message.flag("totalNumber"):
        return True
    return message.matches("dataType", ["cf", "pf"]) or message.matches("marsStream", list(_ENSEMBLE_STREAMS))


def _level(message: Message) -> tuple[str, float | str | None, dict[str, Any]]:
    """Its type, its label and that dimension's attributes. The key `level` is rounded, and tells no layers apart."""
    kind = message.text("typeOfLevel") if message.has("typeOfLevel") else "surface"
    if kind in ("surface", "meanSea"):
        return kind, None, {}
    first: float | None
    if message.integer("edition") == 2:
        code, other = (message.integer(f"typeOf{each}FixedSurface") for each in ("First", "Second"))
        first, second = (message.scaled(f"{each}FixedSurface") for each in ("First", "Second"))
        units, second = _SECOND_EDITION_UNITS.get(code), second if other == code else None
        kind = kind if kind != "unknown" else f"level{code}" if other == 255 else f"level{code}to{other}Layer"
    else:
        code = message.integer("indicatorOfTypeOfLevel")
        scale, units = _FIRST_EDITION_SCALES.get(code, (1, None))
        keys = ("topLevel", "bottomLevel") if kind.endswith("Layer") else ("level", "level")
        first, second = (float(f"{message.number(key) * scale:.12g}") for key in keys)
        kind = kind if kind != "unknown" else f"level{code}"
    if first is None or (first == 0 and not second and not 20 <= code < 200):
        return kind, None, {}
    if kind in (PRESSURE, "isobaricInPa"):
        return PRESSURE, first / 100, _PRESSURE_ATTRS
    attrs = {"long_name": kind} | ({"units": units} if units else {})
    if kind.endswith("Layer") and kind not in _NUMBERED_LAYERS:
        return kind, "-".join(f"{each:g}" for each in (first, second) if each is not None), attrs
    return kind, first, attrs
