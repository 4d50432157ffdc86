"""What `firecube inspect` says of a dataset."""

from collections import defaultdict
from typing import Any

from firecube.engine.format import Target
from firecube.errors import DamagedDataError
from firecube.formats.parquet.files import stored_schema
from firecube.formats.parquet.records import PublishedPart, published_parts


def describe(target: Target) -> dict[str, Any]:
    """`rows` and `parts` count what is there; `missing_parts` were published and are gone."""
    present = {key for key, _ in target.store.walk("")}
    groups: dict[str, list[PublishedPart]] = defaultdict(list)
    for part in published_parts(target.ledger):
        groups[part.extent.group].append(part)
    return {"groups": {group: _group(target, parts, present) for group, parts in sorted(groups.items())}}


def _group(target: Target, published: list[PublishedPart], present: set[str]) -> dict[str, Any]:
    parts = [part for part in published if part.key in present]
    return {
        "columns": _columns(target, parts),
        "partition_by": published[-1].extent.partition_by,
        "rows": sum(part.extent.rows for part in parts),
        "parts": len(parts),
        "missing_parts": [part.key for part in published if part.key not in present],
    }


def _columns(target: Target, parts: list[PublishedPart]) -> dict[str, str]:
    for part in parts:
        try:
            return {field.name: str(field.type) for field in stored_schema(target.store, part.key) or ()}
        except DamagedDataError:  # `firecube verify` reports it, and the other parts have the same schema.
            continue
    return {}
