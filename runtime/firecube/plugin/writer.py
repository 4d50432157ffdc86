"""`ctx.storage`: where a run's product is, and a writer for plugins that write it themselves."""

from dataclasses import dataclass
from pathlib import Path

from firecube.errors import ConfigurationError
from firecube.storage.config import StorageConfig
from firecube.storage.place import Place
from firecube.storage.store import checked

CONTROL_FOLDER = ".firecube"


@dataclass(frozen=True)
class Product:
    product_name: str
    product_uri: str
    control_root_uri: str
    format: str


class ProductWriter:
    """Files below the target, on a disk or on S3. Each appears whole or not at all."""

    def __init__(self, target: Place, product_name: str, output_format: str) -> None:
        uri = target.address_uri
        self.product = Product(product_name, uri, f"{uri}/{CONTROL_FOLDER}", output_format)
        self._store = target.open()

    def write_bytes(self, relpath: str, data: bytes) -> str:
        """Returns the file's URI."""
        self._store.replace(product_key(relpath), bytes(data))
        return self.uri_for(relpath)

    def write_file(self, relpath: str, source: str | Path) -> str:
        """Copies a local file. Returns the copy's URI."""
        Path(source).stat()
        self._store.replace(product_key(relpath), Path(source))
        return self.uri_for(relpath)

    def read_bytes(self, relpath: str) -> bytes:
        return self._store.read(product_key(relpath))

    def exists(self, relpath: str) -> bool:
        return self._store.stat(product_key(relpath)) is not None

    def uri_for(self, relpath: str) -> str:
        return f"{self.product.product_uri}/{product_key(relpath)}"


@dataclass(frozen=True)
class StorageContext:
    output: ProductWriter | None = None
    config: StorageConfig | None = None
    """How the source is reached."""


def product_key(relpath: str) -> str:
    if checked(relpath).partition("/")[0].lower() == CONTROL_FOLDER:
        raise ConfigurationError(f"{relpath!r} is among Firecube's records. Use a path outside {CONTROL_FOLDER}.")
    return relpath
