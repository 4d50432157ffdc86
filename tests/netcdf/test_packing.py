"""Integers stay packed, and compressed chunks stay compressed."""

import zlib

import h5py
import netCDF4
import numpy as np
import pytest
import rasterio
import tensorstore
import xarray as xr
import zarr

from firecube.errors import FirecubeError
from firecube.readers.netcdf import NetcdfIngestor
from support import ingest, open_cube, shared
from support.netcdf_files import write_raw

SHAPE = (300, 500)
PACKED = {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15), "_FillValue": np.int16(-32768)}


def write_day(folder, day, values, attrs):
    row = (["time", "x"], np.array([values], attrs.get("_FillValue", np.int16(0)).dtype), attrs)
    write_raw(folder / f"{day}.nc", [day], {"units": "days since 2000-01-01"}, v=row)


def by_netcdf4(folder, name="v"):
    steps = []
    for path in sorted(folder.iterdir()):
        with netCDF4.Dataset(path) as file:
            steps.append(file[name][...].astype(float).filled(np.nan))
    return np.concatenate(steps)


def test_ostia_is_stored_as_its_own_integers(tmp_path):
    ingest("netcdf", folder := shared("data/ostia_daily_gap"), tmp_path, time_step="1D")
    stored, cube = zarr.open_array(tmp_path / "default/analysed_sst"), open_cube(tmp_path)
    for step, path in zip((0, 2), sorted(folder.iterdir()), strict=True):
        with netCDF4.Dataset(path) as file:
            np.testing.assert_allclose(cube.analysed_sst[step], file["analysed_sst"][0].filled(np.nan), rtol=2e-7)
            file.set_auto_maskandscale(False)
            np.testing.assert_array_equal(stored[step], file["analysed_sst"][0], strict=True)
            for key in PACKED:
                assert stored.attrs[key] == float(file["analysed_sst"].getncattr(key))
    assert cube.analysed_sst[1].isnull().all()


def test_flags_and_ranges_are_kept_and_xarray_sees_no_measurement_in_them(source, tmp_path, any_size):
    attrs = {"scale_factor": 0.004, "valid_range": np.array([0, 250], "u1")}
    attrs |= {"flag_values": np.array([253, 254], "u1"), "flag_meanings": "coast land"}
    ice = (["time", "x"], np.array([[250, 251, 253, 254]], "u1"), attrs)
    write_raw(source / "a.nc", [0], {"units": "days since 2000-01-01"}, v=ice)
    ingest("netcdf", source, tmp_path / "cube")
    stored = zarr.open_array(tmp_path / "cube/default/v")
    assert stored[0].tolist() == [250, 255, 253, 254]
    assert all(np.array_equal(stored.attrs[key], value) for key, value in attrs.items())
    np.testing.assert_array_equal(open_cube(tmp_path / "cube").v, by_netcdf4(source))


def test_xarray_writes_a_cube_to_netcdf_though_its_files_have_several_missing_values(source, tmp_path, any_size):
    cases = {
        "both": ("i2", {"_FillValue": np.int16(-1), "missing_value": np.int16(-2)}),
        "vector": ("i2", {"missing_value": np.array([-1, -2], "i2")}),
        "packed": ("i2", {"_FillValue": np.int16(-2), "missing_value": np.array([-1, -2], "i2"), "scale_factor": 0.5}),
        "floats": ("f4", {"_FillValue": np.float32(-1), "missing_value": np.float32(-2)}),
        "flagged": ("i2", {"_FillValue": np.int16(-1), "flag_values": np.int16(-2), "scale_factor": 0.5}),
    }
    rows = {name: (["time", "x"], np.array([[4, -1, -2]], kind), attrs) for name, (kind, attrs) in cases.items()}
    write_raw(source / "a.nc", [0], {"units": "days since 2000-01-01"}, **rows)
    ingest("netcdf", source, tmp_path / "cube")
    cube = open_cube(tmp_path / "cube")
    del cube["flagged"].encoding["missing_value"]
    (copy := tmp_path / "copy").mkdir()
    cube.to_netcdf(copy / "a.nc")
    for name, (_, attrs) in cases.items():
        np.testing.assert_array_equal(by_netcdf4(copy, name), [[4 * attrs.get("scale_factor", 1), np.nan, np.nan]])


@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize(
    "change", [{"scale_factor": 0.02}, {"_FillValue": np.int16(7)}, {"valid_max": np.int16(100)}, {"add_offset": 0.0}]
)
def test_a_packing_that_changes_stays_exact(source, tmp_path, change, runs):
    attrs = PACKED | {"scale_factor": 0.01, "add_offset": 273.15}
    for day, own in enumerate([attrs, attrs | change]):
        write_day(source, day, [7, -32768, 1234], own)
        if day or runs == 2:
            ingest("netcdf", source, tmp_path / "cube")
    np.testing.assert_array_equal(open_cube(tmp_path / "cube").v, by_netcdf4(source))


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"scale_factor": np.int16(10)}, 300_000),
        ({"scale_factor": np.int32(1)}, 30_000),
        ({"scale_factor": "1", "add_offset": "0"}, 30_000),
        ({"scale_factor": np.float32(0.5), "add_offset": np.int16(5)}, 15_005),
    ],
    ids=str,
)
def test_xarray_reads_an_array_whose_scale_is_an_integer(source, cube_of, attrs, expected):
    write_day(source, 0, [30_000, -1], attrs | {"_FillValue": np.int16(-1)})
    np.testing.assert_array_equal(cube_of(source).v, [[expected, np.nan]])


def test_a_cube_of_decoded_floats_keeps_its_type(source, tmp_path):
    for day, packing in enumerate(["decode", "keep"]):
        write_day(source, day, [7 + day, -32768, 1234], PACKED)
        with netCDF4.Dataset(source / f"{day}.nc", "a") as file:
            file.createVariable("depth", "i2", ["x"]).scale_factor = np.float32(0.1)
            file["depth"][:] = [0.1, 0.7, 33.3]
        ingest("netcdf", source, tmp_path / "cube", packing=packing)
    stored = zarr.open_array(tmp_path / "cube/default/v")
    assert stored.dtype == "f4"
    np.testing.assert_array_equal(stored[...], by_netcdf4(source))


def test_a_subclass_that_works_on_the_datasets_gets_measurements(source, tmp_path):
    class Doubled(NetcdfIngestor):
        def build_dataset(self, group, items, ctx):
            for part in super().build_dataset(group, items, ctx):
                part.dataset["v"] = part.dataset["v"] * 2
                yield part

    write_day(source, 0, [7, -32768], PACKED)
    ingest(Doubled, source, tmp_path / "cube")
    np.testing.assert_array_equal(open_cube(tmp_path / "cube").v, 2 * by_netcdf4(source))


def write_chunked(path, day, *, kind="i2", steps=1, written=..., attrs=(), noise=20, **settings):
    values = np.random.default_rng(day).integers(-noise, noise, (steps, *SHAPE)).astype(kind)
    with netCDF4.Dataset(path, "w") as file:
        for dim, size in zip(("time", "y", "x"), (steps, *SHAPE), strict=True):
            file.createDimension(dim, size)
        file.createVariable("time", "i4", ["time"])[:] = 10 * day + np.arange(steps)
        file["time"].units = "days since 2000-01-01"
        settings = {"zlib": True, "complevel": 1, "chunksizes": (1, *SHAPE), "fill_value": 3} | settings
        file.createVariable("v", kind, ("time", "y", "x"), **settings)[written] = values[written]
        file["v"].setncatts(dict(attrs))


def kept_chunks(folder, target):
    """How many of the files' compressed chunks are in the cube, byte for byte."""
    objects = {path.read_bytes()[24:] for path in (target / "default/v").rglob("*") if path.is_file()}
    count = 0
    for path in folder.iterdir():
        with h5py.File(path) as file:
            places = (file["v"].id.get_chunk_info(at).chunk_offset for at in range(file["v"].id.get_num_chunks()))
            count += sum(file["v"].id.read_direct_chunk(place)[1] in objects for place in places)
    return count


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, 2),
        ({"kind": "f4", "shuffle": False, "fill_value": None}, 2),
        ({"kind": "f4", "chunksizes": (1, 256, 256), "fill_value": None}, 8),
        ({"kind": "f4", "chunksizes": (1, 256, 256), "written": np.s_[:, :256]}, 4),
        ({"kind": "f4", "chunksizes": (1, 256, 256), "written": np.s_[:, :280], "fill_value": None}, 4),
        ({"steps": 4, "chunksizes": (2, *SHAPE)}, 4),
        ({"steps": 3, "chunksizes": (2, *SHAPE)}, 1),
        ({"attrs": {"valid_max": np.int16(20)}}, 2),
        ({"attrs": {"valid_max": np.int16(10)}}, 0),
        ({"chunksizes": (1, 130, 170)}, 0),
        ({"fletcher32": True}, 0),
        ({"kind": ">i2", "endian": "big"}, 0),
        ({"noise": 32767}, 0),
    ],
    ids=str,
)
def test_chunks_are_kept_where_they_can_be(source, tmp_path, settings, kept):
    for day in range(2):
        write_chunked(source / f"{day}.nc", day, **settings)
    ingest("netcdf", source, tmp_path / "cube")
    np.testing.assert_array_equal(open_cube(tmp_path / "cube").v, by_netcdf4(source))
    assert kept_chunks(source, tmp_path / "cube") == kept


@pytest.mark.parametrize(
    "options", [{"packing": "decode"}, {"zarr_chunk_shape": {"time": 2, "x": 70}}, {"rename": {"x": "y", "y": "x"}}]
)
def test_chunks_under_other_options(source, cube_of, any_size, options):
    write_chunked(source / "a.nc", 0, kind="f4", steps=3, chunksizes=(2, 200, 300))
    np.testing.assert_array_equal(cube_of(source, **options).v, by_netcdf4(source))


def test_a_file_without_a_time_dimension_keeps_its_chunks_and_others_read_them(source, tmp_path):
    values = np.random.default_rng(0).integers(0, 99, SHAPE).astype("i2")
    encoding = {"v": {"zlib": True, "chunksizes": SHAPE}}
    xr.Dataset({"v": (("y", "x"), values)}).to_netcdf(source / "20240101.nc", encoding=encoding)
    ingest("netcdf", source, tmp_path / "cube.zarr", time_from="filename:%Y%m%d")
    assert kept_chunks(source, tmp_path / "cube.zarr") == 1
    with (
        pytest.warns(UserWarning, match="geotransform"),
        rasterio.open(f'ZARR:"{tmp_path}/cube.zarr":/default/v:0') as gdal,
    ):
        np.testing.assert_array_equal(gdal.read(1), values)
    place = {"driver": "file", "path": str(tmp_path / "cube.zarr/default/v")}
    np.testing.assert_array_equal(tensorstore.open({"driver": "zarr3", "kvstore": place}).result()[0], values)


def test_a_damaged_chunk_is_refused_by_name(source, refusal):
    write_chunked(path := source / "a.nc", 0)
    data = bytearray(path.read_bytes())
    data[-5000] ^= 1
    path.write_bytes(data)
    assert "a.nc: the values of v cannot be read" in refusal(source)


@pytest.mark.parametrize(("skipped", "encode"), [(0b01, zlib.compress), (0b11, bytes)], ids=["shuffle", "both"])
def test_a_chunk_that_skipped_a_filter_is_read_by_the_library(source, tmp_path, skipped, encode):
    write_chunked(path := source / "a.nc", 0, steps=2)
    values = np.random.default_rng(1).integers(10, 99, SHAPE).astype("<i2")
    with h5py.File(path, "r+") as file:
        file["v"].id.write_direct_chunk((0, 0, 0), encode(values.tobytes()), skipped)
    ingest("netcdf", source, tmp_path / "cube")
    np.testing.assert_array_equal(open_cube(tmp_path / "cube").v[0], values)
    assert kept_chunks(source, tmp_path / "cube") == 1


@pytest.mark.parametrize("runs", [1, 2])
def test_unpacked_codes_do_not_join_an_array_that_would_lose_its_flags(source, tmp_path, runs):
    flags = {"flag_values": np.int16(251), "flag_meanings": "land"}
    write_day(source, 0, [50, 251], flags | {"scale_factor": 0.01})
    if runs == 2:
        ingest("netcdf", source, tmp_path / "cube")
    write_day(source, 1, [0.5, 251], flags | {"_FillValue": np.float32(-1)})
    with pytest.raises(FirecubeError, match=r"flag_values of v differs: .*1\.nc has codes among unpacked values"):
        ingest("netcdf", source, tmp_path / "cube")


def test_a_packed_file_follows_unpacked_ones_with_its_one_flag(source, cube_of):
    flags = {"flag_values": np.int16(251), "flag_meanings": "land"}
    write_day(source, 0, [0.5, 251], flags | {"_FillValue": np.float32(-1)})
    write_day(source, 1, [50, 251], flags | {"scale_factor": 0.01})
    cube = cube_of(source)
    np.testing.assert_array_equal(cube.v.squeeze(), [[0.5, 251], [0.5, np.nan]])
    assert (cube.v.flag_values, cube.v.flag_meanings) == (251, "land")
