"""The `csv` plugin."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from firecube.ingestor.api import GenericParquetIngestor, PipelineBatch, PluginContext, TablePart, register_ingestor
from firecube.readers.csv import cells, layout, strays
from firecube.readers.csv.columns import typed_columns
from firecube.readers.csv.options import CsvConfig


@register_ingestor("csv")
class CsvIngestor(GenericParquetIngestor):
    """CSV and TSV files, plain or gzipped, as one Parquet dataset."""

    PRODUCT_NAME = "csv"
    source_suffixes = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
    plugin_config_class = CsvConfig
    _names_come_from_files = True

    def build_dataset(self, group: str, batch: PipelineBatch, ctx: PluginContext) -> Iterator[TablePart]:
        return (self._read(item, ctx) for item in batch.items)

    def _read(self, item: Any, ctx: PluginContext) -> TablePart:
        config: CsvConfig = self.plugin_config
        data = cells.read_utf8(ctx.materialize(item), config.encoding)
        found = layout.find(data, config, ctx.temp_root)
        text = cells.split(data, found)
        table, inferred = typed_columns(text, found.delimiter, config)
        layout.check_header(found, table, config)
        strays.check_rows(text, table, config)
        notes = list(strays.notes(table, config))
        if found.titles:
            notes.append(f"the header is on line {found.line}, and what is above it is left out")
        if not data.endswith((b"\n", b"\r")):
            notes.append("its last line has no line end, so check that its last cell is whole")
        if absent := sorted(config.declared_types.keys() - text.keys()):
            notes.append(f"column_types names {', '.join(absent)}, which it does not have")
        for note in notes:
            self._log.warning("%s: %s", item, note)
        return TablePart(table, [item], pa.table({name: text[name] for name in inferred}))
