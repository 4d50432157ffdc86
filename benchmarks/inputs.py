"""Made-up input, and checks of an output against it that do not use Firecube."""

import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import zarr


def _made(folder, write):
    if not folder.exists():
        (draft := folder.with_suffix(".draft")).mkdir(parents=True, exist_ok=True)
        write(draft)
        draft.rename(folder)
    return folder


def netcdf_files(work, count, shape):
    """A smooth field with noise, to a hundredth of a kelvin: about as compressible as real products."""
    steps, rows, columns = shape

    def write(folder):
        rng = np.random.default_rng(0)
        lat, lon = np.linspace(-89.75, 89.75, rows), np.linspace(0.25, 359.75, columns)
        field = 272 + 30 * np.cos(np.radians(lat))[:, None] ** 2 + np.sin(np.radians(lon))
        for index in range(count):
            with netCDF4.Dataset(folder / f"sst_{index:06d}.nc", "w") as file:
                hours = 6 * (index * steps + np.arange(steps))
                axes = (
                    ("time", hours, "hours since 2000-01-01"),
                    ("lat", lat, "degrees_north"),
                    ("lon", lon, "degrees_east"),
                )
                for name, values, units in axes:
                    file.createDimension(name, len(values))
                    file.createVariable(name, values.dtype, (name,))[:] = values
                    file[name].units = units
                sst = file.createVariable(
                    "sst",
                    "f4",
                    ("time", "lat", "lon"),
                    fill_value=-999,
                    zlib=True,
                    complevel=1,
                    chunksizes=(1, rows, columns),
                )
                sst.units = "K"
                sst[:] = (field + rng.normal(0, 0.5, shape)).round(2)

    return _made(work / f"netcdf-{count}-{steps}x{rows}x{columns}", write)


def csv_files(work, count, rows):
    def write(folder):
        rng = np.random.default_rng(0)
        for index in range(count):
            columns = {
                "time": np.datetime64("2024-01-01", "s") + np.arange(index * rows, (index + 1) * rows).astype("m8[s]"),
                "lat": rng.uniform(-90, 90, rows).round(5),
                "lon": rng.uniform(-180, 180, rows).round(5),
                "power": rng.gamma(2, 10, rows).round(2),
                "confidence": rng.integers(0, 101, rows),
                "satellite": rng.choice(["SNPP", "NOAA20", "NOAA21"], rows),
            }
            options = pyarrow.csv.WriteOptions(quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns), folder / f"fires_{index:04d}.csv", options)

    return _made(work / f"csv-{count}-{rows}", write)


def check_cube(source, target):
    cube, row = zarr.open_array(target / "default/sst", mode="r"), 0
    assert [codec.to_dict()["name"] for codec in cube.compressors] == ["zstd"]
    held_from, held = 0, cube[:0]
    for path in sorted(source.iterdir()):
        with netCDF4.Dataset(path) as file:
            values = file["sst"][:].data
        if row + len(values) > held_from + len(held):
            held_from, held = row, cube[row : row + max(cube.chunks[0], 16 * len(values))]
        assert np.array_equal(held[row - held_from :][: len(values)], values), f"{target} differs from {path}"
        row += len(values)
    assert row == cube.shape[0]


def check_table(source, target):
    expected = pa.concat_tables(map(pyarrow.csv.read_csv, sorted(source.iterdir())))
    stored = pyarrow.dataset.dataset(target).to_table().cast(expected.schema).sort_by("time")
    assert stored.equals(expected), f"{target} differs from {source}"
