"""What people write first. It runs on both implementations."""

import netCDF4
import xarray as xr

from firecube.ingestor.api import GenericZarrIngestor, register_ingestor

JOIN = {"data_vars": "minimal", "coords": "minimal", "compat": "equals", "join": "exact"}


@register_ingestor("plain_xarray")
class Plain(GenericZarrIngestor):
    PRODUCT_NAME = "benchmark"
    time_dim_name = "time"

    def build_dataset(self, group, items, ctx):
        return xr.concat([xr.load_dataset(ctx.materialize(item), engine="netcdf4") for item in items], "time", **JOIN)


@register_ingestor("lazy_xarray")
class Lazy(Plain):
    def build_dataset(self, group, items, ctx):
        netCDF4.set_chunk_cache(0)  # Otherwise each open file keeps whatever has been read from it.
        opened = [xr.open_dataset(ctx.materialize(item), engine="netcdf4", chunks={}) for item in items]
        return xr.concat(opened, "time", **JOIN)
