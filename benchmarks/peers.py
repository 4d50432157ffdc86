"""What we are compared with besides the reference: `python peers.py NAME SOURCE TARGET [TIME_CHUNK]`.

The floors check nothing, record nothing and survive no crash. They show what reading and writing cost.
"""

import functools
import multiprocessing
import sys
from pathlib import Path


def open_mfdataset(files, target, time_chunk):
    import xarray as xr

    joined = xr.open_mfdataset(files, engine="netcdf4", data_vars="minimal", coords="minimal", compat="equals")
    joined.drop_encoding().chunk(time=time_chunk).to_zarr(target, group="default", consolidated=False)


def zarr_floor(files, target, time_chunk):
    import netCDF4
    import zarr

    with netCDF4.Dataset(files[0]) as first:
        steps, *grid = first["sst"].shape
    shape = (steps * len(files), *grid)
    zarr.create_array(target, name="default/sst", shape=shape, chunks=(time_chunk, *grid), dtype="f4")
    together = max(1, time_chunk // steps)
    shares = [(start * steps, files[start : start + together]) for start in range(0, len(files), together)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.starmap(functools.partial(_write_chunks, target, time_chunk), shares)


def _write_chunks(target, time_chunk, first_step, files):
    import netCDF4
    import numcodecs
    import numpy as np

    arrays = []
    for file in files:
        with netCDF4.Dataset(file) as dataset:
            dataset.set_auto_mask(False)
            arrays.append(dataset["sst"][:])
    values = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
    for start in range(0, len(values), time_chunk):
        path = Path(target, f"default/sst/c/{(first_step + start) // time_chunk}/0/0")
        path.parent.mkdir(parents=True)
        path.write_bytes(numcodecs.Zstd(level=0).encode(values[start : start + time_chunk]))


def parquet_floor(files, target):
    import pyarrow.csv
    import pyarrow.parquet  # noqa: F401 (imported once, before the fork)

    Path(target).mkdir()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(functools.partial(_write_part, target), files)


def _write_part(target, file):
    import pyarrow.csv
    import pyarrow.parquet

    table = pyarrow.csv.read_csv(file, pyarrow.csv.ReadOptions(use_threads=False))
    pyarrow.parquet.write_table(table, Path(target, file.with_suffix(".parquet").name))


if __name__ == "__main__":
    name, source, target, *rest = sys.argv[1:]
    peer = {each.__name__: each for each in (open_mfdataset, zarr_floor, parquet_floor)}[name]
    peer(sorted(Path(source).iterdir()), target, *map(int, rest))
