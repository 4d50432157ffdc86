"""The `netcdf` plugin."""

from collections.abc import Iterator
from typing import Any

import xarray as xr

from firecube.ingestor.api import DatasetPart, GenericZarrIngestor, PluginContext, register_ingestor


@register_ingestor("netcdf")
class NetcdfIngestor(GenericZarrIngestor):
    PRODUCT_NAME = "netcdf"
    time_dim_name = "time"
    source_suffixes = (".nc", ".nc4", ".cdf", ".h5")

    def build_dataset(self, group: str, items: list[Any], ctx: PluginContext) -> Iterator[DatasetPart]:
        for item in items:
            with xr.open_dataset(ctx.materialize(item), engine="netcdf4") as dataset:
                for name, variable in list(dataset.data_vars.items()):
                    if not variable.dims and "grid_mapping_name" not in variable.attrs:
                        dataset[name] = variable.expand_dims(time=dataset.sizes["time"])
                yield DatasetPart(dataset, [item])
