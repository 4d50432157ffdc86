"""A de-duplicating queue of objects to reconcile, with delays and backoff."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

from firecube_operator.api import ApiError
from firecube_operator.health import Health
from firecube_operator.objects import Key
from firecube_operator.observer import Observer

log = logging.getLogger(__name__)

WORKERS = 4
FIRST_BACKOFF_SECONDS = 0.25
LONGEST_BACKOFF_SECONDS = 30.0


@dataclass(frozen=True)
class Pace:
    """When an object is reconciled next."""

    again_after: float | None = None
    """Seconds after which it is due even without an event."""
    rest: float = 0.0
    """Seconds for which its events are gathered first."""


class WorkQueue:
    """No key is reconciled twice at once, and one that is added meanwhile is reconciled once more."""

    def __init__(
        self, kind: str, reconcile: Callable[[Key], Awaitable[Pace]], health: Health, observer: Observer
    ) -> None:
        self._kind = kind
        self._reconcile = reconcile
        self._health = health
        self._observer = observer
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._wanted: set[Key] = set()
        self._busy: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._backoff: dict[Key, float] = {}

    def add(self, key: Key) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._ready.put_nowait(key)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as workers:
            for _ in range(WORKERS):
                workers.create_task(self._work())

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            key = await self._ready.get()
            self._wanted.remove(key)
            self._busy.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            pace = await self._attempt(key)
            if pace.again_after is not None:
                self._timers[key] = loop.call_later(pace.again_after, self.add, key)
            loop.call_later(pace.rest, self._free, key)

    def _free(self, key: Key) -> None:
        self._busy.remove(key)
        if key in self._wanted:
            self._ready.put_nowait(key)

    async def _attempt(self, key: Key) -> Pace:
        awaited = f"the end of a reconcile of {self._kind} {key}"
        self._health.expect(awaited)
        started = time.monotonic()
        failed = False
        try:
            pace = await self._reconcile(key)
            self._backoff.pop(key, None)
        except Exception as error:
            # A conflict only means that the object changed after it was read.
            failed = not (isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT)
            if failed:
                log.warning("%s %s: %s", self._kind, key, error, exc_info=not isinstance(error, ApiError))
            delay = self._backoff.get(key, FIRST_BACKOFF_SECONDS)
            self._backoff[key] = min(2 * delay, LONGEST_BACKOFF_SECONDS)
            pace = Pace(again_after=delay, rest=min(delay, 1.0))
        self._health.saw(awaited)
        self._observer.reconciled(self._kind, time.monotonic() - started, failed=failed)
        return pace
