"""The epochs in time units that pandas or cftime would misread without a word."""

import re

from firecube.ingestor.api import IngestorError

_UNITS = re.compile(r"(\s*\w+\s+since\s+)(.*?)\s*")
_YEAR_LAST = re.compile(r"(\d\d?)[-./](\d\d?)[-./](\d{4})(?!\d)")
_CLOCK = re.compile(r"(-?\d+-\d\d?-\d\d?)[T_ ,]+(\d\d?)(?!\d)(:?)")
_LOCAL_ZONE = re.compile(r"(?<![A-Z])(?!GMT)(?:[A-Z]{2,4}T|MES?Z)\b")


def plain_units(name: str, units: str) -> str:
    """The same units, spelt so that both libraries read the whole epoch."""
    if not (found := _UNITS.fullmatch(units)):
        return units
    start, epoch = found.groups()
    if zone := _LOCAL_ZONE.search(epoch):
        raise _unclear(name, units, f"names the zone {zone[0]}, and not its offset")
    if date := _YEAR_LAST.match(epoch):
        month, day = sorted(map(int, date.group(1, 2)))
        if month != day <= 12:
            raise _unclear(name, units, "could be day or month first")
        epoch = f"{date[3]}-{month:02}-{day:02}{epoch[date.end() :]}"
    # cftime passes over a time of day that has no minutes, or more than one sign before it.
    if clock := _CLOCK.match(epoch):
        epoch = f"{clock[1]} {clock[2]}{clock[3] or ':00'}{epoch[clock.end() :]}"
    return start + epoch


def _unclear(name: str, units: str, cause: str) -> IngestorError:
    return IngestorError(
        f"the variable {name} has the units {units!r}, whose date {cause}. Spell it like 2024-01-31 06:00 +01:00, or "
        f"leave it out with drop_variables={name}; time_from can take the time from elsewhere."
    )
