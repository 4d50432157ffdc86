"""How a Direct plugin declares its groups and arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from firecube.plugin.axes import is_whole_number

FIRECUBE_STATIC_WRITTEN_ATTR = "firecube_static_written"
RESERVED_ARRAY_ATTRS = frozenset(
    {"_FillValue", "_ARRAY_DIMENSIONS", FIRECUBE_STATIC_WRITTEN_ATTR}
    | {f"firecube_{name}" for name in ("run_id", "span_id", "internal", "group_identity_hash")}
    | {f"firecube_{name}" for name in ("preallocated", "coord_managed", "consolidated_at")}
)


def assert_attrs_safe(attrs: Mapping[str, Any]) -> None:
    if reserved := sorted(RESERVED_ARRAY_ATTRS.intersection(attrs)):
        way_out = "declare it as fill_value" if reserved == ["_FillValue"] else "leave it out"
        raise ValueError(f"the attribute {', '.join(reserved)} is reserved for Firecube; {way_out}")


@dataclass(frozen=True)
class ZarrArraySpec:
    name: str
    shape: tuple[int, ...]
    """The first size of a time-indexed array is a placeholder."""
    dtype: Any
    chunks: tuple[int, ...] | None = None
    fill_value: Any = None
    expected_time_count: int | None = None
    shards: tuple[int, ...] | None = None
    attrs: Mapping[str, Any] | None = None
    dimension_names: tuple[str, ...] | None = None
    time_indexed: bool = True
    filters: tuple[dict[str, Any], ...] | None = None
    serializer: dict[str, Any] | None = None
    compressors: tuple[dict[str, Any], ...] | None = None

    def __post_init__(self) -> None:
        try:
            self._check()
        except ValueError as error:
            raise ValueError(f"array {self.name!r}: {error}") from None

    def _check(self) -> None:
        assert_attrs_safe(self.attrs or {})
        for name in ("chunks", "shards", "dimension_names"):
            if (given := getattr(self, name)) is not None and len(given) != len(self.shape):
                raise ValueError(f"{name} {given} must have one entry for each size of the shape {self.shape}")
        count = () if self.expected_time_count is None else (self.expected_time_count,)
        for name, sizes, least in (
            ("shape", self.shape, 0),
            ("chunks", self.chunks or (), 1),
            ("shards", self.shards or (), 1),
            ("expected_time_count", count, 0),
        ):
            if not all(is_whole_number(size) and size >= least for size in sizes):
                raise ValueError(f"{name} needs whole numbers from {least} up, not {getattr(self, name)}")
        if any(shard % chunk for shard, chunk in zip(self.shards or (), self.chunks or (), strict=False)):
            raise ValueError(f"the shards {self.shards} must be multiples of the chunks {self.chunks}")
        if count and not self.time_indexed:
            raise ValueError("expected_time_count is only for time-indexed arrays")
        for codec in self.codecs:
            if not isinstance(codec, Mapping) or "name" not in codec:
                raise ValueError(f'{codec!r} is not a codec such as {{"name": "zstd", "configuration": {{}}}}')

    @property
    def codecs(self) -> list[dict[str, Any]]:
        """Those that are declared, in the order in which they are applied."""
        return [*(self.filters or ()), *filter(None, [self.serializer]), *(self.compressors or ())]


@dataclass(frozen=True)
class ZarrGroupSpec:
    group: str
    """Empty for the root of the store."""
    arrays: list[ZarrArraySpec] = field(default_factory=list)
    coord_names: frozenset[str] = frozenset({"y", "x", "channel"})
    """Arrays that are static whatever `time_indexed` says, if time is not among their `dimension_names`."""
    attrs: Mapping[str, Any] | None = None
