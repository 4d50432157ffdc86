"""Parquet datasets.

`format` is cheap to import; the modules that need pyarrow load on first use. They avoid making Arrow values
from Python ones on the usual path, since pyarrow imports pandas for that, which costs as much as a small run.
"""
