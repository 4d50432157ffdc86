"""The geotiff plugin, against GDAL's own reading of each file."""

import gzip
import re
import sys
import zipfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray  # noqa: F401
from rasterio.enums import ColorInterp, Resampling
from rasterio.transform import from_origin
from rasterio.warp import reproject, transform_bounds

from firecube.errors import FirecubeError
from firecube.readers.geotiff import GeotiffIngestor
from support import ingest, open_cube, shared
from support.servers import website

PLUGIN = "geotiff"
DATED = {"time_from": "filename:%Y%m%d"}
NODATA = '<PAMDataset><PAMRasterBand band="1"><NoDataValue>{}</NoDataValue></PAMRasterBand></PAMDataset>'
UTM = {"crs": "EPSG:32632", "transform": from_origin(500_000, 5_200_000, 30, 30)}


def write(path, values, *, mask=None, tags=None, bands=None, **profile):
    values = values.reshape(-1, *values.shape[-2:])
    count, height, width = values.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=values.dtype, **UTM | profile) as raster:
        for key, each in (bands or {}).items():
            setattr(raster, key, each)
        raster.write(values)
        raster.update_tags(**tags or {})
        if mask is not None:
            raster.write_mask(mask)
    return path


def pixels(dtype="u2", bands=1, start=0):
    return (start + np.arange(bands * 20 * 40).reshape(bands, 20, 40) % 120).astype(dtype)


def by_gdal(path):
    with rasterio.open(path) as raster:
        values = raster.read(masked=True).astype(float).filled(np.nan)
        values[raster.read() == raster.nodata] = np.nan  # Where there is a mask, GDAL goes by that alone.
        return values * np.reshape(raster.scales, (-1, 1, 1)) + np.reshape(raster.offsets, (-1, 1, 1))


def warped_by_gdal(path, grid, resampling=Resampling.nearest):
    with rasterio.open(path) as raster, rasterio.open(grid) as onto:
        values = np.full(onto.shape, np.nan)
        places = {"src_transform": raster.transform, "dst_transform": onto.transform}
        systems = {"src_crs": raster.crs, "dst_crs": onto.crs, "src_nodata": np.nan, "dst_nodata": np.nan}
        return reproject(by_gdal(path)[0], values, resampling=resampling, tolerance=0, **places, **systems)[0]


def test_lcmap_keeps_its_type_and_its_place_for_rioxarray_and_gdal(tmp_path):
    folder = shared("data/geotiff_lcmap_cog")
    ingest(PLUGIN, folder, tmp_path / "cube.zarr", time_from="filename:%Y")
    cube = open_cube(tmp_path / "cube.zarr", mask_and_scale=False)
    assert (cube.band_1.dtype, cube.time.dt.year.values.tolist()) == ("u1", [2019, 2020])
    for step, path in enumerate(sorted(folder.iterdir())):
        name = f'ZARR:"{tmp_path}/cube.zarr":/default/band_1:{step}'
        with rasterio.open(path) as raster, rasterio.open(name) as stored:
            np.testing.assert_array_equal(cube.band_1[step], raster.read(1))
            np.testing.assert_array_equal(stored.read(), raster.read())
            assert (cube.x[0], cube.y[0]) == raster.xy(0, 0)
            expected = raster.crs, raster.transform, raster.nodata
            assert (cube.band_1.rio.crs, cube.band_1.rio.transform(), cube.band_1.rio.nodata) == expected
            assert (stored.crs, stored.transform, stored.nodata) == expected


def test_landsat_scenes_need_a_grid(refusal, cube_of):
    folder, options = shared("data/geotiff_landsat_shifting"), DATED | {"variable_from": r"filename:_(B\d)"}
    assert "grid=FILE" in refusal(folder, **options)
    grid = min(folder.iterdir())
    cube = cube_of(folder, grid=str(grid), **options)
    assert (set(cube), cube.sizes["time"]) == ({"B4", "B5"}, 8)
    assert (cube.regridded_to, cube.resampling) == (grid.name, "nearest")
    for path in folder.iterdir():
        day, band = re.search(r"_(\d{8})_(B\d)", path.name).groups()
        np.testing.assert_array_equal(cube[band].sel(time=day).squeeze(), warped_by_gdal(path, grid))


@pytest.mark.parametrize(
    ("dtype", "profile", "stored"),
    [
        ("u1", {}, "u1"),
        ("i2", {"nodata": 7, "tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "lzw"}, "i2"),
        ("u2", {"nodata": 0, "bands": {"scales": [0.5, 2], "offsets": [-1, 0]}, "interleave": "pixel"}, "u2"),
        ("f4", {"nodata": 7, "bigtiff": "yes", "endianness": "big"}, "f4"),
        ("f8", {"nodata": np.nan, "mask": pixels()[0] > 9}, "f8"),
        ("u1", {"mask": pixels()[0] > 9}, "i2"),
        ("u1", {"bands": {"colorinterp": [ColorInterp.gray, ColorInterp.alpha]}}, "i2"),
    ],
)
def test_types_nodata_scales_and_masks(source, tmp_path, any_size, dtype, profile, stored):
    paths = [write(source / f"2024010{day}.tif", pixels(dtype, 2, day - 1), **profile) for day in (1, 2)]
    ingest(PLUGIN, source, tmp_path / "cube", **DATED)
    cube = open_cube(tmp_path / "cube")
    assert cube.band_1.encoding["dtype"] == stored
    np.testing.assert_array_equal(np.stack([cube.band_1, cube.band_2], 1), [by_gdal(path) for path in paths])


@pytest.mark.parametrize(
    "profile", [{"nodata": 7}, {"mask": pixels()[0] > 9}, {"nodata": 70, "mask": pixels()[0] > 9}, {}]
)
@pytest.mark.parametrize("resampling", ["nearest", "average"])
def test_another_system_and_resolution(source, tmp_path, cube_of, any_size, profile, resampling):
    path = write(source / "20240101 <&é'?.tif", pixels("f8" if resampling == "average" else "u2"), **profile)
    grid = write(tmp_path / "grid.tif", pixels(), crs="EPSG:4326", transform=from_origin(8.999, 46.955, 6e-4, 5e-4))
    values = cube_of(source, grid=str(grid), resampling=resampling, **DATED).band_1[0]
    assert 100 < values.count() < values.size
    np.testing.assert_allclose(values, warped_by_gdal(path, grid, Resampling[resampling]))


@pytest.mark.parametrize(
    ("dtype", "nodata", "pixel"),
    [
        ("f4", "-3.402823e+38", np.finfo("f4").min),
        ("f4", "-3.4e+38", np.finfo("f4").min),
        ("f8", "-9999.9", np.float32(-9999.9)),
        ("f4", "9999", 9999.002),
        ("f4", "-3.4e+38", -1e37),
        ("f4", "-inf", -np.inf),
        ("i2", "-9999.5", -9999),
        ("u8", 2**64 - 1, 2**64 - 1),
        ("i8", -(2**63) + 2, -(2**63) + 2),
    ],
)
def test_a_rounded_nodata_value_marks_what_it_does_in_gdal(source, tmp_path, cube_of, dtype, nodata, pixel):
    (values := pixels(dtype))[0, 3, 5] = pixel
    path = write(source / "20240101.tif", values)
    (source / "20240101.tif.aux.xml").write_text(NODATA.format(nodata))
    expected = by_gdal(path)
    assert np.isnan(expected).sum() == 1
    np.testing.assert_array_equal(cube_of(source, **DATED).band_1, expected)
    grid = write(tmp_path / "grid.tif", pixels(), transform=from_origin(500_030, 5_200_000, 30, 30))
    np.testing.assert_array_equal(cube_of(source, grid=str(grid), **DATED).band_1[0], warped_by_gdal(path, grid))


def test_further_pages_are_not_passed_over(source, refusal):
    write(write(source / "20240101.tif", pixels()), pixels(start=1), APPEND_SUBDATASET="YES")
    assert "20240101.tif: it holds 2 separate images" in refusal(source, **DATED)


def test_an_alpha_band_masks_what_is_put_on_a_grid(source, tmp_path, cube_of):
    values = np.stack([pixels("u1")[0], 255 * (pixels("u1")[0] > 9)]).astype("u1")
    path = write(source / "20240101.tif", values, bands={"colorinterp": [ColorInterp.gray, ColorInterp.alpha]})
    grid = write(tmp_path / "grid.tif", pixels(), transform=from_origin(500_060, 5_200_000, 30, 30))
    np.testing.assert_array_equal(cube_of(source, grid=str(grid), **DATED).band_1[0], warped_by_gdal(path, grid))


@pytest.mark.parametrize(
    ("descriptions", "options", "names"),
    [
        (["red", "near infrared (8)"], {}, {"red", "near_infrared_8"}),
        (["same", "same"], {}, {"band_1", "band_2"}),
        (["x", "y"], {}, {"band_x", "band_y"}),
        (["red", "nir"], {"variable_from": "filename:^([a-z]+)_"}, {"sr_red", "sr_nir"}),
        (["red"], {"variable_from": "attr:PRODUCT"}, {"ndvi"}),
        (["red", "nir"], {"variables": "nir", "rename": {"nir": "b8"}}, {"b8"}),
    ],
)
def test_names(source, cube_of, descriptions, options, names):
    tags = {"PRODUCT": "ndvi", "TIFFTAG_DATETIME": "2024:01:31 06:00:00"}
    write(source / "sr_1.tif", pixels(bands=len(descriptions)), tags=tags, bands={"descriptions": descriptions})
    cube = cube_of(source, time_from="attr:TIFFTAG_DATETIME", **options)
    assert (set(cube), cube.time.values[0]) == (names, np.datetime64("2024-01-31T06"))


def test_two_bands_under_one_name_are_told_to_take_their_own(source, refusal, cube_of):
    for band in (4, 5):
        write(source / f"20240101_B{band}.tif", pixels(start=band))
    assert "variable_from" in refusal(source, **DATED)
    assert set(cube_of(source, variable_from=r"filename:(B\d)", **DATED)) == {"B4", "B5"}


def test_a_late_file_is_not_taken_for_another_band(source, tmp_path):
    ingest(PLUGIN, write(source / "20240102.tif", pixels()), tmp_path / "cube", **DATED)
    with pytest.raises(FirecubeError, match="on_late=insert") as late:
        ingest(PLUGIN, write(source / "20240101.tif", pixels()), tmp_path / "cube", **DATED)
    assert "variable_from" not in str(late.value)


def test_stac_items_give_the_time_and_the_names(tmp_path, cube_of):
    with website(tmp_path / "site") as site:
        features = []
        for day in (1, 2):
            assets = {key: {"href": f"/{key}_2024010{day}.tif", "roles": ["data"]} for key in ("red", "nir", "absent")}
            for start, key in enumerate(["red", "nir"]):
                write(site.folder / assets[key]["href"][1:], pixels(start=10 * day + start))
            features.append(
                {"id": str(day), "properties": {"datetime": f"2024-01-0{day}T10:30:00.5Z"}, "assets": assets}
            )
        found = {"type": "FeatureCollection", "features": features}
        site.meddle = lambda request: (200, {}, found) if request.path.startswith("/api") else None
        cube = cube_of(f"stac+{site.url}/api/collections/land", variables=["red", "nir"])
        assert not any("absent" in path for path in site.downloads())
    assert (cube.red.values[:, 0, 0].tolist(), cube.nir.values[:, 0, 0].tolist()) == ([10, 20], [11, 21])
    assert cube.time.values[1] == np.datetime64("2024-01-02T10:30:00.5")


def test_a_grid_with_a_new_signature_is_the_same_grid(source, tmp_path):
    write(source / "20240101.tif", pixels())
    with website(source) as site:
        grids = (f"{site.url}/20240101.tif?{query}" for query in ("sig=1", "sig=2", "sig=2&layer=2"))
        assert [ingest(PLUGIN, source, tmp_path / "cube", grid=grid, **DATED)["files"] for grid in grids] == [1, 0, 1]


@pytest.mark.parametrize("side", ["tif.aux.xml", "tif.msk"])
def test_a_side_file_that_comes_changes_or_goes_is_noticed(source, tmp_path, side):
    path, side = write(source / "20240101.tif", pixels("f4")), source / f"20240101.{side}"
    for hidden, missing in ((None, 0), (7, 7), (100, 6), (None, 0)):
        side.unlink(missing_ok=True)
        if hidden and side.suffix == ".xml":
            side.write_text(NODATA.format(hidden))
        elif hidden:
            with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
                write(tmp_path / "a.tif", pixels(), mask=pixels()[0] != hidden)
            (tmp_path / "a.tif.msk").rename(side)
        runs = [ingest(PLUGIN, source, tmp_path / "cube", on_change="replace", **DATED)["files"] for _ in range(2)]
        values = open_cube(tmp_path / "cube").band_1
        assert (runs, values.isnull().sum()) == ([1, 0], missing)
        np.testing.assert_array_equal(values, by_gdal(path))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("suffix", ["tfw", "TFW", "tifw", "wld"])
def test_a_moved_world_file_is_noticed(source, tmp_path, suffix):
    write(source / "20240101.tif", pixels(), transform=None)
    (source / f"20240101.{suffix}").write_text("30\n0\n0\n-30\n15\n985\n")
    ingest(PLUGIN, source, tmp_path / "cube", **DATED)
    assert open_cube(tmp_path / "cube").x[0] == 15
    (source / f"20240101.{suffix}").write_text("30\n0\n0\n-30\n3015\n985\n")
    with pytest.raises(FirecubeError, match=r"20240101\.tif"):
        ingest(PLUGIN, source, tmp_path / "cube", **DATED)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("form", ["/", "/*.tif", "/20240101.tif", "/a.zip"])
def test_side_files_count_on_a_server_and_in_an_archive(source, tmp_path, form):
    path = write(source / "20240101.tif", pixels("f4"), transform=None)
    (source / "20240101.tfw").write_text("30\n0\n0\n-30\n15\n985\n")
    with website(source) as site:
        for nodata in (7, 100):
            (source / "20240101.tif.aux.xml").write_text(NODATA.format(nodata))
            if form == "/a.zip":
                with zipfile.ZipFile(source / "a.zip", "w", zipfile.ZIP_STORED) as archive:
                    for each in source.glob("2024*"):
                        archive.write(each, f"scene/{each.name}")
            options = DATED | {"on_change": "replace", "pipeline_workers": 2 if (form, nodata) == ("/", 7) else 1}
            assert [ingest(PLUGIN, site.url + form, tmp_path / "cube", **options)["files"] for _ in range(2)] == [1, 0]
            cube = open_cube(tmp_path / "cube")
            assert (cube.x[0], cube.band_1.isnull().any()) == (15, True)
            np.testing.assert_array_equal(cube.band_1, by_gdal(path))


@pytest.mark.parametrize("name", ["", "/20240101.tif"])
def test_side_files_count_in_a_bucket(source, tmp_path, bucket, name):
    path = write(source / "20240101.tif", pixels("f4"))
    for nodata in (7, 100):
        (source / "20240101.tif.aux.xml").write_text(NODATA.format(nodata))
        ingest(PLUGIN, bucket.upload(source, "raw") + name, tmp_path / "cube", on_change="replace", **DATED)
        np.testing.assert_array_equal(open_cube(tmp_path / "cube").band_1, by_gdal(path))


def test_odd_names_and_archives(source, tmp_path, cube_of):
    for day, name in enumerate(["a b!#1?x=%20.TIF", "zip+é[0].tiff"], 1):
        write(tmp_path / "a.tif", pixels(start=day)).rename(source / f"2024010{day} {name}")
    (source / "20240103.tif.gz").write_bytes(gzip.compress(write(tmp_path / "a.tif", pixels(start=3)).read_bytes()))
    with zipfile.ZipFile(source / "order.zip", "w") as archive:
        archive.write(write(tmp_path / "a.tif", pixels(start=4)), "scene/20240104.tif")
    assert cube_of(source, **DATED).band_1.values[:, 0, 0].tolist() == [1, 2, 3, 4]


def test_a_box_on_a_projected_grid(source, cube_of, any_size):
    path = write(source / "20240101.tif", pixels())
    bbox = transform_bounds(UTM["crs"], 4326, 500_300, 5_199_700, 500_600, 5_199_940)
    cube = cube_of(source, bbox=list(bbox), **DATED)
    np.testing.assert_array_equal(cube.band_1, by_gdal(path)[:, 2:10, 10:20])
    assert cube.spatial_ref.GeoTransform == "500300.0 30.0 0.0 5199940.0 0.0 -30.0"


def test_a_box_across_the_antimeridian(source, cube_of, any_size):
    path = write(source / "20240101.tif", pixels(), crs="EPSG:4326", transform=from_origin(-180, 90, 9, 9))
    cube = cube_of(source, bbox=[160, 0, -160, 20], **DATED)
    np.testing.assert_array_equal(cube.band_1, by_gdal(path)[:, 8:10, [38, 39, 0, 1]])
    assert cube.rio.transform() == from_origin(162, 18, 9, 9)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_bad_files_are_named(source, tmp_path, refusal):
    good = write(tmp_path / "good.tif", pixels(), compress="deflate").read_bytes()
    (source / "20240101.tif").write_bytes(good[:-50])
    (source / "20240102.tif").write_bytes(
        write(tmp_path / "mask.tif", pixels(), mask=pixels()[0] > 9).read_bytes()[:-9]
    )
    (source / "20240103.tif").write_text("<html>Log in</html>")
    write(source / "20240104.tif", pixels(), crs=None, transform=None)
    write(source / "20240105.tif", pixels(), transform=UTM["transform"] @ rasterio.Affine.rotation(10))
    huge = {"tiled": True, "blockxsize": 8192, "blockysize": 8192, "sparse_ok": True}
    rasterio.open(source / "20240106.tif", "w", "GTiff", 10**5, 10**5, 1, dtype="float32", **huge, **UTM).close()
    write(source / "20240107.tif", pixels(), transform=None)
    causes = ["cut short", "cut short", "HTML page", "where on Earth", "grid=FILE", "band_1 declares", "where on Earth"]
    for path, cause in zip(sorted(source.iterdir()), causes, strict=True):
        said = refusal(path, **DATED)
        assert path.name in said
        assert cause in said


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "time_from=filename:PATTERN"),
        ({"time_from": "date"}, "must be filename:PATTERN"),
        (DATED | {"variable_from": "filename:B4"}, "one group"),
        (DATED | {"variable_from": "filename:(B"}, "faulty regular expression"),
        (DATED | {"variable_from": "filename:(B4)"}, "does not fit"),
        (DATED | {"resampling": "average"}, "needs grid"),
        (DATED | {"grid": "nowhere.tif", "on_error": "skip"}, "grid=nowhere.tif: the file cannot be opened"),
        (DATED | {"variables": "band1"}, "band_1"),
    ],
)
def test_options_that_cannot_work(source, refusal, options, said):
    write(source / "20240101.tif", pixels())
    assert said in refusal(source, **options)


def test_without_the_extra_the_install_command_is_given(source, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert "pip install 'firecube[geotiff]'" in refusal(source)
    assert GeotiffIngestor.name == PLUGIN


def test_overviews_and_masks_are_no_pages(source, tmp_path, cube_of):
    path = write(source / "20240101.tif", pixels(), mask=pixels()[0] > 9)
    with rasterio.open(path, "r+") as raster:
        raster.build_overviews([2, 4])
    rasterio.shutil.copy(path, source / "20240102.tif", driver="COG")
    np.testing.assert_array_equal(cube_of(source, **DATED).band_1, [by_gdal(path)[0]] * 2)


def test_dates_and_names_are_found_in_escaped_urls(source, cube_of):
    write(source / "near infrared 20240101T06:30.tif", pixels())
    with website(source) as site:
        cube = cube_of(f"{site.url}/", time_from="filename:%Y%m%dT%H:%M", variable_from="filename:^([a-z ]+) ")
    assert cube.near_infrared.time == np.datetime64("2024-01-01T06:30")


@pytest.mark.parametrize("resampling", ["bilinear", "cubic", "lanczos"])
def test_blended_values_do_not_depend_on_the_window(source, tmp_path, cube_of, resampling):
    path = write(source / "20240101.tif", np.random.default_rng(0).random((60, 120)))
    turned = write(tmp_path / "turned.tif", pixels(), crs=32631, transform=from_origin(956_000, 5_217_600, 100, 100))
    options = {"resampling": resampling} | DATED
    whole = cube_of(source, grid=str(turned), **options).band_1
    part = cube_of(source, grid=str(turned), bbox=[9.01, 46.945, 9.03, 46.947], **options).band_1
    assert 0 < part.count() < whole.count() / 4
    np.testing.assert_allclose(part, whole.sel(x=part.x, y=part.y), atol=1e-9)
    coarser = write(tmp_path / "coarser.tif", pixels(), transform=from_origin(500_000, 5_200_000, 90, 60))
    values = cube_of(source, grid=str(coarser), **options).band_1[0]
    np.testing.assert_allclose(values, warped_by_gdal(path, coarser, Resampling[resampling]))


@pytest.mark.parametrize(
    "stated",
    [
        {"raster:bands": [{"nodata": 7, "scale": 0.5, "offset": -1}], "bands": [{"name": "red"}]},
        {"bands": [{"raster:scale": 0.5, "raster:offset": -1}], "nodata": 7},
        {"nodata": "7", "raster:scale": 0.5, "raster:offset": -1, "bands": ["red"]},
    ],
)
def test_a_stac_asset_gives_the_scale_and_nodata_that_its_file_lacks(source, tmp_path, cube_of, refusal, stated):
    write(source / "bare.tif", pixels())
    own = write(source / "own.tif", pixels(), nodata=9, bands={"scales": [2]})
    assets = {key: {"href": f"/{key}.tif", "roles": ["data"]} | stated for key in ("bare", "own")}
    found = {"features": [{"id": "a", "properties": {"datetime": "2024-01-01T00:00:00Z"}, "assets": assets}]}
    with website(source) as site:
        site.meddle = lambda request: (200, {}, found) if request.path.startswith("/api") else None
        ingest(PLUGIN, uri := f"stac+{site.url}/api/collections/land", tmp_path / "cube")
        cube = open_cube(tmp_path / "cube")
        np.testing.assert_array_equal(cube.bare, np.where(pixels() == 7, np.nan, pixels() / 2 - 1))
        np.testing.assert_array_equal(cube.own, by_gdal(own))
        assets["bare"]["raster:bands"] = [{"scale": 3}] * 2
        assert "describes 2 bands, but the file has 1. Set stac_bands=false" in refusal(uri)
        np.testing.assert_array_equal(cube_of(uri, stac_bands=False).bare, pixels())
        assets["bare"]["raster:bands"] = [{"scale": 3}]
        assert ingest(PLUGIN, uri, tmp_path / "cube", on_change="replace")["files"] == 1


def test_blended_integers_stay_within_their_type(source, tmp_path, cube_of):
    write(source / "20240101.tif", np.uint8(255) * (pixels() % 40 > 10))
    grid = write(tmp_path / "grid.tif", pixels(), transform=from_origin(500_000, 5_200_000, 60, 60))
    values = cube_of(source, grid=str(grid), resampling="cubic", **DATED).band_1
    assert (values.min(), values.max(), values.count()) == (0, 255, 10 * 20)


def test_an_offset_that_earth_search_has_applied_is_not_applied_again(source, cube_of, refusal):
    write(source / "red.tif", pixels())
    band = {"scale": 0.0001, "offset": -0.1}
    properties = {"datetime": "2024-01-01T00:00:00Z", (applied := "earthsearch:boa_offset_applied"): True}
    assets = {"red": {"href": "/red.tif", "roles": ["data"], "raster:bands": [band]}}
    found = {"features": [{"id": "a", "properties": properties, "assets": assets}]}
    with website(source) as site:
        site.meddle = lambda request: (200, {}, found) if request.path.startswith("/api") else None
        uri = f"stac+{site.url}/api/collections/sentinel-2-l2a"
        np.testing.assert_allclose(cube_of(uri).red.squeeze(), pixels().squeeze() / 10_000)
        properties[applied] = False
        assert "its offset is unknown" in refusal(uri)
        band["offset"] = 0
        np.testing.assert_allclose(cube_of(uri).red.squeeze(), pixels().squeeze() / 10_000)


def test_a_box_across_the_edge_of_a_grid_that_runs_westward(source, cube_of):
    path = write(source / "20240101.tif", pixels(), crs="EPSG:4326", transform=from_origin(180, 90, -9, 9))
    cube = cube_of(source, bbox=[160, 0, -160, 20], **DATED)
    np.testing.assert_array_equal(cube.band_1, by_gdal(path)[:, 8:10, [1, 0, 39, 38]])
    assert cube.spatial_ref.GeoTransform == "162.0 9.0 0.0 18.0 0.0 -9.0"


@pytest.mark.parametrize(("code", "top", "degrees", "meridian"), [(4807, 56, 0.9, 2.337), (4813, -4, 1, 106.808)])
def test_angles_that_are_not_degrees_from_greenwich(source, cube_of, code, top, degrees, meridian):
    path = write(source / "20240101.tif", pixels(), crs=f"EPSG:{code}", transform=from_origin(-2, top, 0.25, 0.25))
    # The edges of columns 8 to 15 and rows 4 to 11.
    bbox = [meridian, (top - 3) * degrees, meridian + 2 * degrees, (top - 1) * degrees]
    cube = cube_of(source, bbox=bbox, **DATED)
    np.testing.assert_array_equal(cube.band_1, by_gdal(path)[:, 4:12, 8:16])
    assert (cube.x.standard_name, cube.y.units) == ("grid_longitude", "degrees" if degrees == 1 else "0.9 degrees")
    assert (cube.rio.crs.to_epsg(), cube.rio.bounds()) == (code, (0, top - 3, 2, top - 1))


def test_angles_in_radians(source, cube_of):
    crs = 'GEOGCS["r",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],PRIMEM["G",0],UNIT["radian",1]]'
    path = write(source / "20240101.tif", pixels(), crs=crs, transform=from_origin(0, 0.9, 0.01, 0.01))
    cube = cube_of(source, bbox=np.degrees([0.08, 0.78, 0.16, 0.86]).tolist(), **DATED)
    np.testing.assert_array_equal(cube.band_1, by_gdal(path)[:, 4:12, 8:16])
