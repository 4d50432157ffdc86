"""Everything that a plugin is built from."""

from typing import TYPE_CHECKING

from firecube.errors import (
    ConfigurationError,
    FirecubeError,
    IngestorError,
    ManifestError,
    ResumeConflictError,
    SchemaDriftError,
    SchemaSizeMismatchError,
    StorageError,
)
from firecube.helpers.absent import explain_absent
from firecube.helpers.catalog import CatalogGroupInfo
from firecube.plugin.base import BaseIngestor
from firecube.plugin.context import IngestContext, PluginContext, RuntimeIngestContext
from firecube.plugin.files import LocalSourceFile, SourceFile
from firecube.plugin.options import EngineConfig, PluginConfig, TemplateConfig, config_keys
from firecube.plugin.registry import discover_ingestors, register_ingestor
from firecube.plugin.results import (
    IngestResult,
    OutputPaths,
    PipelineBatch,
    PipelineMetrics,
    PipelineResult,
    PipelineRunState,
    ResultMetrics,
    SpanCoverage,
    StorageMetrics,
    merge_batch_metrics,
)
from firecube.plugin.writer import ProductWriter, StorageContext
from firecube.templates.zarr import DatasetPart, GenericZarrIngestor
from firecube.templates.zarr_config import ZarrTemplateConfig

__all__ = [
    "BaseIngestor",
    "CatalogGroupInfo",
    "ConfigurationError",
    "DatasetPart",
    "EngineConfig",
    "FirecubeError",
    "GenericZarrIngestor",
    "IngestContext",
    "IngestResult",
    "IngestorError",
    "LocalSourceFile",
    "ManifestError",
    "OutputPaths",
    "PipelineBatch",
    "PipelineMetrics",
    "PipelineResult",
    "PipelineRunState",
    "PluginConfig",
    "PluginContext",
    "ProductWriter",
    "ResultMetrics",
    "ResumeConflictError",
    "RuntimeIngestContext",
    "SchemaDriftError",
    "SchemaSizeMismatchError",
    "SourceFile",
    "SpanCoverage",
    "StorageContext",
    "StorageError",
    "StorageMetrics",
    "TemplateConfig",
    "ZarrTemplateConfig",
    "config_keys",
    "discover_ingestors",
    "merge_batch_metrics",
    "register_ingestor",
]

if not TYPE_CHECKING:  # Checkers would take it to mean that every name exists.
    __getattr__ = explain_absent(__name__)
