"""Files and connections that must stay open until their batch ends."""

import threading
from collections.abc import Hashable, Iterable
from typing import Protocol


class Closable(Protocol):
    def close(self) -> object: ...


class BatchResourceRegistry:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._resources: dict[Hashable, list[Closable]] = {}

    def register[T: Closable](self, batch_id: Hashable, resource: T) -> T:
        if not callable(getattr(resource, "close", None)):
            raise TypeError(f"{type(resource).__name__} cannot be registered: it has no close()")
        with self._lock:
            self._resources.setdefault(batch_id, []).append(resource)
        return resource

    def teardown(self, batch_id: Hashable) -> None:
        """Closes each object once, in the order of registration. The first error is raised at the end."""
        with self._lock:
            resources = self._resources.pop(batch_id, [])
        _close(resources)

    def teardown_all(self) -> None:
        with self._lock:
            batches, self._resources = self._resources, {}
        _close(resource for resources in batches.values() for resource in resources)


def _close(resources: Iterable[Closable]) -> None:
    errors = []
    for resource in {id(each): each for each in resources}.values():
        try:
            resource.close()
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
