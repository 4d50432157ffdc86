"""What a user asks for: the `spec` of an IngestRun."""

from typing import Any

from pydantic import Field

from firecube.contract.model import Model


class SecretRef(Model):
    name: str


class Location(Model):
    uri: str
    secret_ref: SecretRef | None = None
    endpoint: str | None = None
    region: str | None = None
    anonymous: bool = False


class Source(Location):
    filters: list[str] = Field(default_factory=list)


class RunSpec(Model):
    plugin: str
    source: Source | None = None
    target: Location
    product_name: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    parallelism: int = 4
    attempt: int = 1
