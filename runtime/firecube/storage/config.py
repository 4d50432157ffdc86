"""How to reach an object store."""

from dataclasses import dataclass, field

from firecube.errors import ConfigurationError


@dataclass(unsafe_hash=True)
class StorageConfig:
    storage_type: str
    endpoint_url: str | None = None
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    region: str | None = None
    path_style: bool = True
    storage_driver: str = "fsspec"
    anonymous: bool = False
    session_token: str | None = field(default=None, repr=False)

    def validate(self) -> None:
        if self.storage_type not in ("local", "s3"):
            raise ConfigurationError(f"The storage type is 'local' or 's3', not {self.storage_type!r}.")
        if bool(self.access_key) != bool(self.secret_key):
            raise ConfigurationError("Give both the access key and the secret key, or neither.")
        if self.endpoint_url and "@" in self.endpoint_url:
            raise ConfigurationError("The endpoint must not hold credentials. Give them as keys instead.")
        if self.endpoint_url and not self.endpoint_url.startswith(("http://", "https://")):
            raise ConfigurationError(f"The endpoint {self.endpoint_url!r} must start with https:// or http://.")
