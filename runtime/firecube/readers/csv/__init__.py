"""The `csv` plugin."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from firecube.core.api import unpacked_files
from firecube.ingestor.api import (
    GenericParquetIngestor,
    IngestorError,
    PipelineBatch,
    PluginContext,
    TablePart,
    register_ingestor,
)
from firecube.readers.csv.options import CsvConfig
from firecube.readers.csv.tables import FileTables
from firecube.readers.csv.text import open_text

MAX_UNPACKED_BYTES = 2 * 2**30
"""Of a small file. A larger one may unpack to `_MAX_RATIO` times its size, which real tables stay far below."""
_MAX_RATIO = 200
_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_MEMBER_SUFFIXES = (*_SUFFIXES, ".csv.bz2", ".tsv.bz2", ".zip")
"""An inner archive may hold tables, so it is refused and not passed over."""


@register_ingestor("csv")
class CsvIngestor(GenericParquetIngestor):
    """CSV and TSV files, plain or compressed, as one Parquet dataset."""

    PRODUCT_NAME = "csv"
    source_suffixes = _SUFFIXES
    plugin_config_class = CsvConfig
    _names_come_from_files = True

    def build_dataset(self, group: str, batch: PipelineBatch, ctx: PluginContext) -> Iterator[TablePart]:
        for item in batch.items:
            yield from self._read(item, ctx)

    def _read(self, item: Any, ctx: PluginContext) -> Iterator[TablePart]:
        config: CsvConfig = self.plugin_config
        path = ctx.materialize(item)
        limit = max(MAX_UNPACKED_BYTES, _MAX_RATIO * path.stat().st_size)
        files = unpacked_files(
            path, suffixes=_MEMBER_SUFFIXES, pattern=config.zip_members, workspace=ctx.temp_root, limit=limit
        )
        with closing(files):
            for file in files:
                member = f"{file.member}: " if file.member else ""
                if file.start.startswith(b"PK\x03\x04"):
                    raise IngestorError(
                        f"{member}it is an archive inside an archive. Unpack the outer one, or choose its other "
                        "files with zip_members"
                    )
                try:
                    with open_text(file.path, config.encoding, ctx.temp_root) as text:
                        yield from (tables := FileTables(text, item, config))
                except IngestorError as error:
                    raise IngestorError(f"{member}{error}") from None
                for note in tables.notes.values():
                    self._log.warning("%s: %s%s", item, member, note)
