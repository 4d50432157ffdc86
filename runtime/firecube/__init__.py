"""Turn archives of files into Zarr cubes and Parquet datasets."""

__version__ = "0.2.0"
