"""The reference has no CSV reader of its own, so it gets the fastest simple one."""

import pyarrow as pa
import pyarrow.csv

from firecube.ingestor.api import GenericParquetIngestor, register_ingestor


@register_ingestor("plain_csv")
class Plain(GenericParquetIngestor):
    PRODUCT_NAME = "benchmark"

    def build_dataset(self, group, batch, ctx):
        return pa.concat_tables(pyarrow.csv.read_csv(ctx.materialize(item)) for item in batch.items)
