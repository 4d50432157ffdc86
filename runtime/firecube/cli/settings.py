"""The config file and the environment."""

import dataclasses
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from firecube.errors import ConfigurationError
from firecube.storage.config import StorageConfig
from firecube.storage.place import Place
from firecube.storage.settings import storage_config

_SECTIONS = ("storage", "plugins", "database")
_UNUSED_SECTIONS = ("metrics", "archive")

anonymous_option = click.option("--storage-anonymous", is_flag=True, help="Send unsigned S3 requests.")


@dataclass
class Settings:
    storage: StorageConfig
    file: dict[str, Any]

    def options_for(self, plugin: str) -> dict[str, Any]:
        own = self.file.get("plugins", {}).get(plugin, {})
        if not isinstance(own, dict):
            raise ConfigurationError(f"In the config file, write the options under a line [plugins.{plugin}].")
        database = self.file.get("database", {})
        duckdb = database.get("duckdb", database)
        return {f"duckdb_{key.removeprefix('duckdb_')}": value for key, value in duckdb.items()} | own


def load_settings(*, anonymous: bool = False) -> Settings:
    named = click.get_current_context().find_root().params.get("config_file") or os.environ.get("FIRECUBE_CONFIG")
    path = Path(named or "~/.config/firecube/config.toml").expanduser()
    file: dict[str, Any] = {}
    if named or os.path.exists(path):  # Path.exists would raise where the home folder is closed.
        try:
            file = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise ConfigurationError(f"Cannot read the config file {path}: {error}") from None
    for section, content in file.items():
        if section in _UNUSED_SECTIONS:
            click.echo(f"Warning: [{section}] in {path} has no effect here; see docs/compatibility.md.", err=True)
        elif section not in _SECTIONS or not isinstance(content, dict):
            raise ConfigurationError(f"{path} has {section!r} where only [storage] and [plugins.NAME] can be.")
    storage = storage_config(os.environ, file.get("storage"))
    return Settings(dataclasses.replace(storage, anonymous=True) if anonymous else storage, file)


def existing_target(text: str, *, anonymous: bool = False) -> Place:
    place = Place.parse(text, load_settings(anonymous=anonymous).storage)
    if not place.open().children(""):
        raise ConfigurationError(f"There is nothing at {place.address}. Check the target's spelling.")
    return place
