"""The times that a cron expression names. Daylight saving is handled as by Debian's cron."""

import functools
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from firecube.contract.schedule import MACROS

_zones = functools.cache(available_timezones)


class Timetable:
    def __init__(self, expression: str, zone: str) -> None:
        """Raises ValueError with a message for the user."""
        if zone not in _zones() or zone == "localtime":
            raise ValueError(f"spec.timeZone {zone!r} is unknown: use a name such as Europe/Berlin or UTC.")
        self._zone = ZoneInfo(zone)
        self._expression = MACROS.get(expression.strip(), expression).replace("?", "*")
        try:
            self.after(datetime(2024, 1, 1, tzinfo=UTC))
        except CronSimError as error:
            raise ValueError(f"spec.schedule {expression!r} cannot be used: {str(error).lower()}.") from None
        except StopIteration:
            raise ValueError(f"spec.schedule {expression!r} names no day that exists.") from None

    def after(self, moment: datetime) -> datetime:
        """The first time after `moment`, in UTC."""
        times = (time.astimezone(UTC) for time in CronSim(self._expression, moment.astimezone(self._zone)))
        # In an hour that the clocks repeat, the library may offer a time of the first pass.
        return next(time for time in times if time > moment)

    def latest(self, since: datetime, until: datetime) -> datetime | None:
        """The last time after `since`, up to and including `until`. Years between them cost nothing."""
        latest = self.after(since)
        if latest > until:
            return None
        near = next(CronSim(self._expression, until.astimezone(self._zone), reverse=True), latest).astimezone(UTC)
        if latest < near <= until:
            latest = near
        while (following := self.after(latest)) <= until:
            latest = following
        return latest
