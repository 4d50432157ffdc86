"""Options: one flat namespace, split by field name among engine, template and plugin."""

import dataclasses
import datetime
import difflib
import json
import re
import sys
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from firecube.errors import OptionError

EXPERIMENTAL = re.compile(r"x_[a-z0-9_]+")
MAX_WORKERS = 256
MAX_BATCH_SIZE = 100_000

_BOOLEANS = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(("false", "0", "no", "off"), False)
_ABSENT = {
    ("slot_", "static_owner_slot_start", "suppress_static_"): (
        "batches fan out by themselves; set pipeline_workers, or parallelism in an IngestRun"
    ),
    ("validate_zarr",): "check a target with `firecube verify`",
    ("tensogram_",): "Tensogram is not supported; write Zarr instead",
    ("run_id", "manifest_run_id"): "every run gets an id of its own",
}


class Config:
    """One tier of options. Subclasses are dataclasses."""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        return cls(**cls.coerce(options))

    @classmethod
    def coerce(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """Raises ValueError for an unknown key or a value of the wrong type."""
        declared = option_types(cls)
        values = {}
        for key, value in options.items():
            if key not in declared:
                raise ValueError(unknown_option(key, declared))
            try:
                values[key] = _coerce(value, declared[key])
            except ValueError as error:
                raise ValueError(f"The option {key} must be {error}, not {value!r}.") from None
        return values


@dataclass
class PluginConfig(Config):
    pass


@dataclass
class TemplateConfig(Config):
    pass


@dataclass
class EngineConfig(Config):
    pipeline_workers: int | None = None
    pipeline_batch_size: int = 10
    extract_workers: int = 4
    upload_workers: int = 8
    workspace: str | None = None
    cleanup_workspace: bool = False
    input_filters: list[str] | None = None
    include_patterns: list[str] | None = None
    settle_seconds: float = 0.0
    allow_empty_source: bool = True
    write_mode: Literal["staged", "direct"] = "staged"
    resume_existing: bool = False
    force_reingest: bool = False
    on_duplicate: Literal["refuse", "first", "last"] = "refuse"
    on_late: Literal["refuse", "insert"] = "refuse"
    on_error: Literal["fail", "skip"] = "fail"
    incremental: bool = False
    dry_run: bool = False
    no_progress: bool = False
    skip_preflight: bool = False
    duckdb_persist_batches: bool = False
    duckdb_threads: int | None = None
    duckdb_memory_limit: str | None = None
    duckdb_max_temp_directory_size: str | None = None

    def __post_init__(self) -> None:
        for key, most in (
            ("pipeline_workers", MAX_WORKERS),
            ("extract_workers", MAX_WORKERS),
            ("upload_workers", MAX_WORKERS),
            ("pipeline_batch_size", MAX_BATCH_SIZE),
        ):
            value = getattr(self, key)
            if value is not None and not 1 <= value <= most:
                raise ValueError(f"The option {key} must be between 1 and {most}, not {value}.")
        if not self.settle_seconds >= 0:
            raise ValueError(f"The option settle_seconds must not be negative, not {self.settle_seconds}.")


def config_keys(config_class: type | None) -> set[str]:
    return {field.name for field in option_fields(config_class)}


def option_fields(config_class: type | None) -> list[dataclasses.Field[Any]]:
    if config_class is None or not dataclasses.is_dataclass(config_class):
        return []
    return [field for field in dataclasses.fields(config_class) if field.init]


def option_types(config_class: type) -> dict[str, Any]:
    """Each annotation is resolved alone, since one may name a type that is imported only for checkers."""
    resolved = {}
    for field in option_fields(config_class):
        resolved[field.name] = field.type
        if isinstance(field.type, str):
            owner = next(base for base in config_class.__mro__ if field.name in _own_annotations(base))
            holder = types.SimpleNamespace(__annotations__={"value": field.type})
            namespace = getattr(sys.modules.get(owner.__module__), "__dict__", {})
            try:
                resolved[field.name] = typing.get_type_hints(holder, namespace)["value"]
            except NameError:
                resolved[field.name] = Any
    return resolved


def _own_annotations(cls: type) -> Mapping[str, Any]:
    return getattr(cls, "__annotations__", {})


def unknown_option(key: str, known: Iterable[str]) -> str:
    for prefixes, replacement in _ABSENT.items():
        if key.startswith(prefixes):
            return f"The option {key} does not exist here: {replacement}."
    nearest = difflib.get_close_matches(key.lower(), list(known), n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]}?" if nearest else "`firecube ingest PLUGIN --show-options` lists them."
    return f"Unknown option {key!r}. {hint}"


def parse_tiers(
    options: Mapping[str, Any], tiers: Mapping[str, type[Config] | None]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The supplied values in their declared types, and each tier's config object."""
    keys = {tier: config_keys(config_class) for tier, config_class in tiers.items()}
    known = set().union(*keys.values())
    supplied = dict(options)
    for key in options:
        if key not in known and not EXPERIMENTAL.fullmatch(key):
            raise OptionError(unknown_option(key, known))
    configs: dict[str, Any] = dict.fromkeys(tiers)
    for tier, config_class in tiers.items():
        if config_class is None:
            continue
        own = {key: value for key, value in options.items() if key in keys[tier]}
        try:
            supplied |= config_class.coerce(own)
            configs[tier] = config_class.from_options(own)
        except (ValueError, TypeError) as error:
            raise OptionError(str(error)) from error
    return supplied, configs


def _coerce(value: Any, annotation: Any) -> Any:
    """Raises ValueError with a phrase for what was expected."""
    kind = typing.get_origin(annotation) or annotation
    arguments = typing.get_args(annotation)
    if kind in (typing.Union, types.UnionType):
        return _coerce_union(value, arguments)
    if kind is Literal:
        for choice in arguments:
            if str(choice).lower() == str(value).strip().lower():
                return choice
        raise ValueError("one of " + ", ".join(map(str, arguments)))
    if kind is bool:
        if (word := str(value).strip().lower()) not in _BOOLEANS:
            raise ValueError("true or false")
        return _BOOLEANS[word]
    if kind in (int, float):
        whole = isinstance(value, float) and value.is_integer()
        try:
            return kind(str(int(value) if whole else value))
        except ValueError:
            raise ValueError("a whole number" if kind is int else "a number") from None
    if kind is str:
        if isinstance(value, list | dict | bool | None):
            raise ValueError("text (in YAML, put it in quotes)")
        return value.isoformat() if isinstance(value, datetime.date) else str(value)
    if kind in (list, dict):
        return _coerce_json(value, kind, arguments)
    return value


def _coerce_union(value: Any, members: tuple[Any, ...]) -> Any:
    nothing = value is None or (isinstance(value, str) and value.lower() in ("", "none", "null"))
    if nothing and types.NoneType in members:
        return None
    if not isinstance(value, str) and type(value) in members:
        return value
    expected = []
    # Text fits any value, so it is tried last.
    for member in sorted((each for each in members if each is not types.NoneType), key=lambda each: each is str):
        try:
            return _coerce(value, member)
        except ValueError as error:
            expected.append(str(error))
    raise ValueError(" or ".join(expected))


def _coerce_json(value: Any, kind: type, arguments: tuple[Any, ...]) -> Any:
    texts = kind is list and arguments == (str,)
    expected = 'a JSON list, such as ["a", "b"]' if kind is list else 'a JSON object, such as {"a": 1}'
    if isinstance(value, str):
        if texts and not set(value) & set(",["):
            return [value]
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise ValueError(expected) from None
    if kind is list and isinstance(value, tuple | set):
        value = list(value)
    if not isinstance(value, kind):
        raise ValueError(expected)
    return [_coerce(each, str) for each in typing.cast(list[Any], value)] if texts else value
