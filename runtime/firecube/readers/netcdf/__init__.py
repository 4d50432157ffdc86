"""The built-in `netcdf` plugin."""

from firecube.readers.netcdf.config import NetcdfConfig
from firecube.readers.netcdf.ingestor import NetcdfIngestor

__all__ = ["NetcdfConfig", "NetcdfIngestor"]
