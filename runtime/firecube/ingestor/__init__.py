"""Public names for plugin authors: see `api` and `extensions`."""

from firecube import __version__

__all__ = ["__version__"]
