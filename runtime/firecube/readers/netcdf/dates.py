"""Dates in attributes, text variables and file names. Without a zone they are UTC."""

import datetime
import functools
import re
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from firecube.ingestor.api import IngestorError

_DAY_FORMATS = (
    *("%Y %m %d", "%Y %b %d", "%Y %B %d", "%Y %m", "%b %Y", "%B %Y"),
    *("%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
)
_ZONE = r"\s*(?:Z|UTC|GMT)?\s*(?:(?P<sign>[-+])(?P<zone_hour>[01]?\d)(?::?(?P<zone_minute>[0-5]\d))?)?"
_FRACTION = r"(?:[.,](?P<fraction>\d{1,9}))?"
_SPELLINGS = [
    re.compile(spelling, re.IGNORECASE)
    for spelling in (
        # 2024-01-31T06:30:00+01:00, 31 Jan 2024 6:30 pm, Wed Jan 31 06:30:00 UTC 2024
        rf"(?P<day>.+?)[T_\s,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d){_FRACTION})?"
        rf"\s*(?P<half>[AP]M)?{_ZONE}(?P<year>\s+\d{{4}})?",
        # 20240131T063000Z, 2024-01-31T06, 2024-01-31 0630
        rf"(?P<day>\d{{8}}|\d{{4}}-\d\d-\d\d)[T_\s](?P<hour>\d\d)(?:(?P<minute>\d\d)(?:(?P<second>\d\d){_FRACTION})?)?{_ZONE}",
        # 20240131063000. Ten digits may as well be seconds since 1970.
        rf"(?P<day>\d{{8}})-?(?P<hour>\d\d)(?P<minute>\d\d)(?:(?P<second>\d\d){_FRACTION})?{_ZONE}",
        r"(?P<day>.+?)\s*(?:Z|UTC|GMT)?",
    )
]
_PREFIX = re.compile(r"\A(UTC=|(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,?\s+)", re.IGNORECASE)
_MAX_LENGTH = 100

_WIDTHS = {"Y": 4, "y": 2, "m": 2, "d": 2, "j": 3, "H": 2, "M": 2, "S": 2}
_OTHER_FIELDS = {"f": r"\d{1,6}", "b": "[A-Za-z]{3}", "B": "[A-Za-z]{3,9}"}


def parse_date(text: str, time_format: str | None) -> np.datetime64:
    """Raises ValueError with a sentence that says what is wrong."""
    if time_format:
        try:
            return np.datetime64(_strptime(text, time_format), "us")
        except ValueError:
            raise ValueError(f"{text!r} does not fit time_format={time_format}.") from None
    bare = _PREFIX.sub("", text)
    for match in (each.fullmatch(bare) for each in _SPELLINGS if len(bare) <= _MAX_LENGTH):
        if match and (days := _days(match["day"] + (match.groupdict().get("year") or ""))):
            if len(days) > 1:
                raise ValueError(
                    f"{text!r} is ambiguous: it may be {' or '.join(f'{day:%Y-%m-%d}' for day in days)}. "
                    "Say which with time_format, such as time_format=%d/%m/%Y."
                )
            with suppress(ValueError):
                return _at_time(days[0], match.groupdict(""))
    raise ValueError(
        f"{text!r} is not a date that can be read without guessing. "
        "Say how it is spelt with time_format, such as time_format=%Y%m%d%H."
    )


@functools.lru_cache(maxsize=64)
def _days(text: str) -> list[datetime.datetime]:
    """Every day that the text can mean."""
    words = " ".join(re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)))
    formats: Sequence[str] = _DAY_FORMATS
    if re.fullmatch(r"\d{8}", words):
        # 01022024 is no day of the year 102.
        formats = ["%Y%m%d"] if "1500" <= words < "2600" else []
    elif re.fullmatch(r"\d{4} \d{3}", words) and "." not in text:
        formats = ["%Y %j"]
    elif re.fullmatch(r"\d+\.\d+", text):  # 2024.5 may be a fraction of a year.
        formats = []
    days = set()
    for each in formats:
        with suppress(ValueError):
            days.add(_strptime(words, each))
    return sorted(days)


def _at_time(day: datetime.datetime, found: dict[str, str]) -> np.datetime64:
    hour, minute, second, zone_hour, zone_minute = (
        int(found.get(key) or 0) for key in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    if half := found.get("half"):
        hour = _strptime(f"{hour} {half}", "%I %p").hour
    if (hour, minute, second) == (24, 0, 0):
        day, hour = day + datetime.timedelta(days=1), 0
    offset = datetime.timedelta(hours=zone_hour, minutes=zone_minute) * (-1 if found.get("sign") == "-" else 1)
    microseconds, nanoseconds = divmod(int(found.get("fraction", "").ljust(9, "0")), 1000)
    moment = np.datetime64(
        day.replace(hour=hour, minute=minute, second=second, microsecond=microseconds) - offset, "us"
    )
    return moment + np.timedelta64(nanoseconds, "ns") if nanoseconds else moment


def _strptime(text: str, spelling: str) -> datetime.datetime:
    moment = datetime.datetime.strptime(text, spelling)  # noqa: DTZ007
    if "%j" in spelling and time.strptime(text, spelling).tm_yday != moment.timetuple().tm_yday:
        raise ValueError("strptime takes day 366 of a short year for the next year's first")
    return (moment - (moment.utcoffset() or datetime.timedelta())).replace(tzinfo=None)


def check_format(spelling: str) -> None:
    _check_fields("time_format", re.findall(r"%(.?)", spelling), "aAbBdfHIjmMpSyYzZ")


def _check_fields(option: str, fields: list[str], known: str) -> None:
    fields = [field for field in fields if field != "%"]
    for field in fields:
        if not field or field not in known:
            raise ValueError(f"The option {option} has %{field}, but takes only %{', %'.join(known)} and %%.")
        if fields.count(field) > 1:
            raise ValueError(f"The option {option} has %{field} twice. Keep one; in a file name, ? stands for a digit.")
    if not {"Y", "y"} & set(fields):
        raise ValueError(f"The option {option} needs a year, as in %Y%m%d.")
    if "d" in fields and not {"m", "b", "B"} & set(fields):
        raise ValueError(f"The option {option} has a day but no month. The month is %m; %M is the minute.")


@functools.cache
def name_expressions(pattern: str) -> list[re.Pattern[str]]:
    """One for each stretch between the pattern's stars. Raises ValueError for a bad pattern."""
    fields = re.findall(r"%(.?)", pattern)
    _check_fields("time_from", fields, "".join(_WIDTHS | _OTHER_FIELDS))
    stretches = re.split(r"\*+", pattern)
    return [_expression(each, is_last=at == len(stretches)) for at, each in enumerate(stretches, 1)]


def _expression(stretch: str, *, is_last: bool) -> re.Pattern[str]:
    tokens = re.findall(r"%.|.", stretch)
    parts = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], "" if is_last else "?"], strict=False):
        field = token[1:]
        if width := _WIDTHS.get(field):
            # A number that stands between separators need not be padded.
            apart = field in "mdjH" and not any(re.match(r"[%?\d]", each) for each in (before, after))
            # A date starts and ends where a number does.
            start, end = "" if before else r"(?<!\d)", "" if after else r"(?!\d)"
            parts.append(rf"{start}(?P<{field}>\d{{{1 if apart else width},{width}}}){end}")
        elif field in _OTHER_FIELDS:
            parts.append(f"(?P<{field}>{_OTHER_FIELDS[field]})")
        else:
            parts.append("." if token == "?" else re.escape(token[0]))
    return re.compile("".join(parts), re.IGNORECASE)


def _readings(name: str, pattern: str, *, whole: bool) -> list[dict[str, str]]:
    """The fields of every way in which the pattern fits. One regular expression would give only the first."""
    ways: set[tuple[int, tuple[tuple[str, str], ...]]] = {(0, ())}
    for index, expression in enumerate(name_expressions(pattern)):
        starts = [0] if whole and index == 0 else range(len(name) + 1)
        matches = [match for start in starts if (match := expression.match(name, start))]
        ways = {
            (match.end(), (*fields, *match.groupdict().items()))
            for end, fields in ways
            for match in matches
            if match.start() >= end
        }
    return [dict(fields) for end, fields in ways if not whole or end == len(name)]


def date_in_name(addresses: Sequence[str], pattern: str) -> np.datetime64:
    """From the first address that has one. A pattern with slashes also sees that many folders."""
    names = ["/".join(address.split("/")[-1 - pattern.count("/") :]) for address in addresses]
    for name in names:
        dates = set()
        for fields in _readings(name, pattern, whole=True) or _readings(name, pattern, whole=False):
            with suppress(ValueError):
                dates.add(_strptime(" ".join(fields.values()), " ".join(f"%{field}" for field in fields)))
        if len(dates) > 1:
            raise IngestorError(
                f"time_from=filename:{pattern} is ambiguous: the name has {min(dates).isoformat()} and "
                f"{max(dates).isoformat()}. Add the text beside the date that you mean to the pattern."
            )
        if dates:
            return np.datetime64(dates.pop(), "us")
    raise IngestorError(
        f"the name {names[0]} has no date that fits time_from=filename:{pattern}. "
        "Correct the pattern, or leave the file out with an input filter."
    )
