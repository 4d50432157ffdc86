"""The template for plugins that turn files into tables."""

import os
import sys
import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeGuard

from firecube.engine.format import Template
from firecube.engine.records import digest
from firecube.engine.staging import BatchStaging
from firecube.errors import ConfigurationError, IngestorError
from firecube.formats.parquet.format import ParquetFormat
from firecube.formats.parquet.paths import checked_key
from firecube.formats.parquet.records import Marks, StagedPart, named
from firecube.formats.parquet.settings import ParquetTemplateConfig, TableSettings
from firecube.plugin.context import PluginContext
from firecube.plugin.options import EXPERIMENTAL, TemplateConfig, config_keys
from firecube.plugin.results import PipelineBatch

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from firecube.formats.parquet.stager import BatchStager, SourceTable


@dataclass
class TablePart:
    """A table that knows its files, so that the schema rules and their messages hold file by file."""

    table: "pa.Table | pd.DataFrame"
    items: Sequence[Any]
    text: "pa.Table | None" = None
    """The columns whose type was inferred, as they were typed. One is stored so if no other type fits all files."""
    shows: Sequence[str] = ()
    """Conventions that its files are known to follow, such as "decimal commas"."""
    doubts: Mapping[str, str] = field(default_factory=dict)
    """For a convention that they were only assumed not to follow, why the run is refused if other files show it."""
    parsed_from: Sequence[bytes] = ()
    """All that decides its values, such as a file's text. It is then recognised by this, which costs less."""
    source_bytes: bytes | None = None
    """The file's own share of that, which no option changes. A file that moves as options change is known by it."""


class GenericParquetIngestor(Template, TableSettings):
    template_config_class: ClassVar[type[TemplateConfig] | None] = ParquetTemplateConfig
    requires_fresh_target = True
    fresh_target_format_label = "Parquet"
    _format_class = ParquetFormat

    @abstractmethod
    def build_dataset(
        self, group: str, batch: PipelineBatch, ctx: PluginContext
    ) -> "pa.Table | pd.DataFrame | Iterable[TablePart] | None":
        """The batch's rows for one group, or None to skip it. A frame's index is kept unless it only numbers rows."""

    def output_relpath(self, group: str, batch: PipelineBatch, ctx: PluginContext) -> str:
        name = f"part-{batch.batch_id}.parquet"
        return name if group == "default" else f"{group}/{name}"

    def write_parquet(
        self, dataset: Any, *, output_path: str, storage_options: Mapping[str, Any] | None, ctx: PluginContext
    ) -> int:
        """Write one file and return its row count. The path is always local; the engine publishes the file."""
        from firecube.formats.parquet.files import FileEncoder

        table = _table(dataset)
        Path(output_path).write_bytes(FileEncoder(self._settings.parquet_row_group_size).encode([table]))
        return len(table)

    def _stage_batch(self, batch: PipelineBatch, ctx: PluginContext, staging: BatchStaging) -> Mapping[str, Any]:
        from firecube.formats.parquet.stager import BatchStager

        stager, is_by_file = BatchStager(staging, self._settings), True
        writes_itself = type(self).write_parquet is not GenericParquetIngestor.write_parquet
        for group in dict.fromkeys(self.get_batch_groups(batch.items, ctx) or ["default"]):
            if (built := self.build_dataset(group, batch, ctx)) is None:
                continue
            key = checked_key(str(self.output_relpath(group, batch, ctx)))
            is_by_file &= _is_several(built) and not writes_itself
            if writes_itself:
                self._stage_own_file(built, group, key, stager, batch, ctx, staging)
            else:
                parts = built if _is_several(built) else [TablePart(built, batch.items)]
                stager.stage(group, key, (_piece(part, staging) for part in parts))
        content_marks = [] if is_by_file and stager.is_by_file else [self._mark_of(item, ctx) for item in batch.items]
        return _metrics(stager.finish(len(batch.items), content_marks), (ctx.target or "").removeprefix("file://"))

    def _mark_of(self, item: Any, ctx: PluginContext) -> Marks:
        """Of a file's bytes, alone and with the plugin's options. Empty for an item that is no file."""
        from firecube.formats.parquet import marks

        address = str(getattr(item, "uri", item))
        if "://" in address and not address.startswith("file://") and not ctx._runtime.files.versions:
            return Marks()  # The plugin reads in place, or the address is no file's. Fetching it is not for us.
        try:
            path = ctx.materialize(item)
        except (ValueError, IngestorError):
            return Marks()
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return Marks()
        content = marks.mark_of_file(path)
        own = config_keys(self.plugin_config_class)
        options = {key: value for key, value in ctx.options.items() if key in own or EXPERIMENTAL.fullmatch(key)}
        return Marks(content=marks.combined([content, digest(self.name, options)]), source=content)

    def _stage_own_file(
        self,
        built: Any,
        group: str,
        key: str,
        stager: "BatchStager",
        batch: PipelineBatch,
        ctx: PluginContext,
        staging: BatchStaging,
    ) -> None:
        import pyarrow as pa

        from firecube.formats.parquet.files import opened
        from firecube.formats.parquet.stager import joined

        shape, whole = None, TablePart(None, batch.items)
        if _is_several(built):
            if not (pieces := [_piece(part, staging) for part in built]):
                return
            shape, tables = joined(pieces, stager.settled(group))
            built = pa.concat_tables(tables)
            whole.shows = [convention for piece in pieces for convention in piece.shows]
            whole.doubts = {convention: cause for piece in pieces for convention, cause in piece.doubts.items()}
        with tempfile.TemporaryDirectory(dir=ctx.temp_root) as folder:
            path = Path(folder, key.rpartition("/")[2])
            rows = self.write_parquet(built, output_path=str(path), storage_options=None, ctx=ctx)
            try:
                data = path.read_bytes()
                whole.table = opened(data).read(use_threads=False)
            except (FileNotFoundError, IsADirectoryError, pa.ArrowInvalid):
                raise ConfigurationError("write_parquet must write one Parquet file, to output_path.") from None
        if rows != (found := len(whole.table)):
            raise ConfigurationError(f"write_parquet must return its row count, {found}, but returned {rows!r}.")
        stager.stage_written(group, key, data, _piece(whole, staging), shape)


def _metrics(parts: Sequence[StagedPart], root: str) -> dict[str, Any]:
    outputs: dict[str, list[str]] = {}
    for part in parts:
        outputs.setdefault(part.extent.group, []).append(f"{root}/{part.key}")
    coverage = [
        {"group": group, "arrays": ["parquet"], "time_index_ranges": [], "outputs": paths}
        for group, paths in outputs.items()
    ]
    rows = sum(part.extent.rows for part in parts)
    return {"rows": rows, "outputs": [path for each in outputs.values() for path in each], "coverage": coverage}


def _is_several(built: object) -> TypeGuard[Iterable[object]]:
    return isinstance(built, Iterable) and not hasattr(built, "shape") and not isinstance(built, str | bytes | Mapping)


def _piece(part: object, staging: BatchStaging) -> "SourceTable":
    from firecube.formats.parquet.stager import SourceTable

    if not isinstance(part, TablePart):
        raise _unsupported(f"a sequence of {type(part).__name__}")
    origin = named([str(item) for item in part.items])
    items = [staging.index_of(item) for item in part.items]
    table = _table(part.table)
    return SourceTable(table, items, origin, part.text, part.shows, part.doubts, part.parsed_from, part.source_bytes)


def _table(dataset: object) -> "pa.Table":
    import pyarrow as pa

    if isinstance(dataset, pa.Table):
        return dataset
    if (geopandas := sys.modules.get("geopandas")) and isinstance(dataset, geopandas.GeoDataFrame):
        from firecube.formats.parquet.geometry import from_geodataframe

        return from_geodataframe(_with_index(dataset))
    if (pandas := sys.modules.get("pandas")) and isinstance(dataset, pandas.DataFrame):
        return pa.Table.from_pandas(_with_index(dataset), preserve_index=False, nthreads=1)
    raise _unsupported(type(dataset).__name__)


def _with_index(frame: "pd.DataFrame") -> "pd.DataFrame":
    """An index is data, such as the times. But integers without a name only number the rows."""
    levels = []
    for level, name in enumerate(frame.index.names):
        if name is None:
            levels += [level] * (len(frame) > 0 and frame.index.get_level_values(level).inferred_type != "integer")
        elif name not in frame.columns:
            levels.append(level)
        elif not frame.index.get_level_values(level).equals(frame.set_index(name).index):
            raise ConfigurationError(
                f"The data frame has an index and a column named {name!r}, with different values. Rename one."
            )
    return frame.reset_index(levels) if levels else frame


def _unsupported(found: str) -> ConfigurationError:
    return ConfigurationError(
        f"build_dataset must return a pyarrow.Table, a pandas.DataFrame, TableParts or None, not {found}."
    )
