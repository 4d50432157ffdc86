"""Helpers for plugins."""

from firecube.plugin.discovery import discover_input_files
from firecube.storage.config import StorageConfig

__all__ = ["StorageConfig", "discover_input_files"]
