"""Plugins by name."""

import difflib
import functools
import logging
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points

from firecube import __version__
from firecube.errors import ConfigurationError, describe
from firecube.plugin.base import BaseIngestor

ENTRY_POINT_GROUP = "firecube.plugins"

_log = logging.getLogger(__name__)
_registered: dict[str, type[BaseIngestor]] = {}


def register_ingestor[T: type[BaseIngestor]](name: str) -> Callable[[T], T]:
    def register(cls: T) -> T:
        if not (isinstance(cls, type) and issubclass(cls, BaseIngestor)):
            raise TypeError(f"{cls!r} cannot be registered: it is not a subclass of BaseIngestor")
        if needed := getattr(cls, "firecube_core_min_version", None):
            _check_version(name, str(needed))
        cls.name = name
        _registered[name] = cls
        return cls

    return register


def _check_version(name: str, needed: str) -> None:
    from packaging.version import Version

    if Version(needed) > Version(__version__):
        _log.warning("The plugin %s asks for Firecube %s or later, and this is %s.", name, needed, __version__)


@functools.cache
def _load(entry_point: EntryPoint) -> str | None:
    """Why the import failed, if it did."""
    try:
        entry_point.load()
    except Exception as error:
        _log.warning("The plugin %s failed to load: %s", entry_point.name, describe(error))
        return describe(error)
    return None


def discover_ingestors() -> dict[str, type[BaseIngestor]]:
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        _load(entry_point)
    return dict(_registered)


def find_ingestor(name: str) -> type[BaseIngestor]:
    """Imports only the plugin that is asked for, when its entry point has its name."""
    problems = [_load(entry_point) for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name)]
    if name in _registered or name in discover_ingestors():
        return _registered[name]
    for problem in filter(None, problems):
        raise ConfigurationError(f"The plugin {name} is installed but failed to load: {problem}")
    nearest = difflib.get_close_matches(name.lower(), _registered, n=1)
    hint = f"Did you mean {nearest[0]}? " if nearest else ""
    raise ConfigurationError(f"Unknown plugin {name!r}. {hint}Installed: {', '.join(sorted(_registered))}.")
