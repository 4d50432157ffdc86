"""Paths and URIs. `%`, `#` and `?` are ordinary characters in both."""

import os
from collections.abc import Iterable
from pathlib import Path

from firecube.errors import ConfigurationError
from firecube.plugin.discovery import current_search
from firecube.storage.config import StorageConfig
from firecube.storage.place import Place, local_path

type Location = str | os.PathLike[str]


def infer_target_protocol(target: Location) -> str:
    scheme, separator, _ = os.fspath(target).partition("://")
    return scheme.lower() if separator and "/" not in scheme else "file"


def is_remote_target(target: Location) -> bool:
    return infer_target_protocol(target) != "file"


def parse_uri(target: Location) -> dict[str, str]:
    """The `protocol` and the `path`. An S3 path starts with its bucket; a local one is absolute."""
    text = os.fspath(target)
    path = text.partition("://")[2] if is_remote_target(text) else local_path(text)
    return {"protocol": infer_target_protocol(text), "path": path}


def local_path_from_target(target: Location) -> Path:
    """The absolute form of a path or `file://` URI. Symbolic links stay."""
    if not (text := os.fspath(target)):
        raise ConfigurationError("The target is empty. Give a path or a file:// URI.")
    if is_remote_target(text):
        raise ConfigurationError(
            f"{text} is not on a local disk, and this plugin writes local files. Give it a path, a file:// or a "
            "pvc:// target, or change it to write through ctx.storage.output, which also reaches S3."
        )
    return Path(local_path(text))


def ensure_directory(path: Location) -> Path:
    folder = local_path_from_target(path)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def ensure_product_uri(base_uri: str, product: str) -> str:
    """Adds `/product` unless the URI already ends in it."""
    scheme, separator, path = base_uri.rpartition("://")
    base, product = scheme + separator + path.rstrip("/"), product.strip("/")
    return base if f"/{base}".endswith(f"/{product}") else f"{base}/{product}"


def path_stats(
    uri: Location, *, storage_config: StorageConfig | None = None, exclude_substrings: Iterable[str] | None = None
) -> dict[str, int]:
    """The `bytes` and `files` of a file or folder. Exclusions are tried on `/` plus the path below `uri`."""
    store = Place.parse(os.fspath(uri), storage_config or current_search().config).open()
    excluded = list(exclude_substrings or ())
    sizes = [stat.size for key, stat in store.walk("") if not any(text in f"/{key}" for text in excluded)]
    if not sizes and (single := store.stat("")):
        sizes = [single.size]
    return {"bytes": sum(sizes), "files": len(sizes)}
