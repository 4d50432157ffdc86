"""The return type of `catalog_group_info`. Nothing calls that hook, but plugins that define it must import."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class CatalogGroupInfo:
    include: bool = True
    name: str | None = None
    description: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
