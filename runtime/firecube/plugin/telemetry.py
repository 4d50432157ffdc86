"""Numbers that a plugin emits. They travel in the batch's receipt, so a retry counts nothing twice."""

import math
import re
import resource
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from firecube.queries import redacted

MAX_NAMES = 1000


def metric_name(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_]", "_", redacted(name))[:64]


class Telemetry:
    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self._lock = threading.Lock()
        self._counters: dict[str, float] = {}
        self._gauges: dict[str, float] = {}

    def emit(self, name: str, value: float, *, kind: str = "gauge", meta: Mapping[str, Any] | None = None) -> None:
        """Values with different `meta` share one series: labels of a plugin's choosing have no bound."""
        if kind not in ("gauge", "counter"):
            raise ValueError(f"kind is 'gauge' or 'counter', not {kind!r}")
        if not math.isfinite(value := float(value)):
            return
        if kind == "counter" and value < 0:
            raise ValueError(f"the counter {name} cannot go down; use kind='gauge'")
        name = metric_name(name)
        with self._lock:
            values = self._counters if kind == "counter" else self._gauges
            if name not in values and len(values) >= MAX_NAMES:
                raise ValueError(f"a batch may emit at most {MAX_NAMES} names; {name} is one too many")
            values[name] = value + (values.get(name, 0.0) if kind == "counter" else 0.0)

    @contextmanager
    def span(self, name: str, attributes: Mapping[str, Any] | None = None) -> Iterator[None]:
        """Adds the time spent inside to the counter `<name>_seconds`."""
        started = time.perf_counter()
        try:
            yield
        finally:
            self.emit(f"{name}_seconds", time.perf_counter() - started, kind="counter")

    def collect_memory_stats(self) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self.emit("peak_memory_bytes", peak if sys.platform == "darwin" else peak * 1024)

    def flush(self) -> None:
        """There is nowhere to push to: the values leave with the batch."""

    def take(self) -> tuple[dict[str, float], dict[str, float]]:
        """The counters and gauges since the last call."""
        with self._lock:
            taken = self._counters, self._gauges
            self._counters, self._gauges = {}, {}
        return taken
