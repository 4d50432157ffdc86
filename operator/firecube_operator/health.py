"""Liveness that follows progress: the operator is unwell when something that it awaits is overdue."""

import time
from collections.abc import Callable

PATIENCE_SECONDS = 180.0


class Health:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._awaited_since: dict[str, float] = {}

    def expect(self, what: str) -> None:
        self._awaited_since.setdefault(what, self._clock())

    def saw(self, what: str) -> None:
        self._awaited_since.pop(what, None)

    def overdue(self) -> list[str]:
        now = self._clock()
        return [what for what, since in self._awaited_since.items() if now - since > PATIENCE_SECONDS]
