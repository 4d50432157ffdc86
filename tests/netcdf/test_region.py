"""bbox and rename."""

import numpy as np
import pyproj
import pytest
import xarray as xr

from support import granule, write_files


def world(longitudes):
    """Each value tells its place."""
    lon, lat = np.array(longitudes, "f4"), np.array([60.1, 30.1, 0.1, -30.1], "f4")
    values = (lon % 360 + 1000 * lat.round()[:, None])[None]
    coords = {"time": granule(0).time, "y": ("y", lat, {"units": "degrees_north"})}
    coords["x"] = ("x", lon, {"units": "degrees_E", "bounds": "edges"})
    return xr.Dataset({"v": (("time", "y", "x"), values), "edges": (("x", "side"), lon[:, None] + [-15, 15])}, coords)


@pytest.mark.parametrize(
    ("grid", "west", "east", "kept"),
    [
        (range(0, 360, 30), 30, 90, [30, 60, 90]),
        (range(0, 360, 30), -60, 30, [-60, -30, 0, 30]),
        (range(0, 361, 30), -30, 30, [-30, 0, 30]),
        (range(0, 360, 30), -90, -60, [270, 300]),
        (range(0, 360, 30), 150, -150, [150, 180, 210]),
        (range(-180, 180, 30), 150, -150, [150, 180, 210]),
        (range(-180, 180, 30), 200, 250, [-150, -120]),
        (range(0, 360, 90), -180, 180, [0, 90, 180, 270]),
    ],
)
def test_a_box_on_any_range_of_longitudes(source, cube_of, any_size, grid, west, east, kept):
    cube = cube_of(write_files(source, a=world(grid)), bbox=[west, 0.1, east, 30.1])
    xr.testing.assert_equal(cube, world(kept).isel(y=[1, 2]))


def test_curved_grids_and_stations(source, cube_of):
    lon, lat = np.meshgrid(np.arange(4.0), np.arange(3.0))
    curved = granule(0).drop_vars(["lat", "lon"]).rename(lat="j", lon="i")
    curved = curved.assign_coords(lon=(("j", "i"), lon + lat), lat=(("j", "i"), lat))
    xr.testing.assert_equal(
        cube_of(write_files(source, a=curved), bbox=[2, 1, 3, 2]), curved.isel(j=[1, 2], i=[0, 1, 2])
    )
    stations = curved.isel(j=0).assign_coords(lon=("i", [179.0, 0, -179, 170]))
    xr.testing.assert_equal(cube_of(write_files(source, a=stations), bbox=[175, 0, -175, 1]), stations.isel(i=[0, 2]))


def test_a_projected_grid_in_kilometres(source, cube_of):
    crs, x, y = pyproj.CRS(32632), np.arange(300.0, 700, 10), np.arange(5000.0, 5400, 10)
    axes = {n: (n, v, {"standard_name": f"projection_{n}_coordinate", "units": "km"}) for n, v in (("x", x), ("y", y))}
    values = (("time", "y", "x"), np.arange(1600).reshape(1, 40, 40), {"grid_mapping": "crs"})
    file = xr.Dataset({"v": values, "crs": ((), 0, crs.to_cf())}, axes | {"time": granule(0).time})
    lon, lat = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*np.meshgrid(x * 1000, y * 1000))
    rows, columns = np.nonzero((lon >= 8.5) & (lat >= 46) & (lat <= 47))
    cube = cube_of(write_files(source, a=file), bbox=[8.5, 46, 170, 47])
    assert np.isin(file.v.values[0, rows, columns], cube.v).all()
    assert cube.v.size < 1.25 * rows.size


ROTATED = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 37.5,
    "grid_north_pole_longitude": 177.5,
}


@pytest.mark.parametrize(
    ("mapping", "x", "y", "bbox"),
    [
        (ROTATED, np.arange(350.0, 370), np.arange(-5.0, 5), [-6, 51, 1, 54]),
        (pyproj.CRS(3857).to_cf(), np.arange(17e6, 23e6, 2e5), np.arange(-1e6, 3e6, 2e5), [170, 0, -160, 10]),
        (pyproj.CRS(3857).to_cf(), np.arange(1e6, 40e6, 1e6), np.arange(-1e6, 3e6, 2e5), [-100, 0, -30, 10]),
    ],
)
def test_a_grid_that_counts_on_beyond_half_a_turn(source, cube_of, mapping, x, y, bbox):
    axes = {n: (n, v, {"standard_name": f"projection_{n}_coordinate"}) for n, v in (("x", x), ("y", y))}
    values = (("time", "y", "x"), np.arange(y.size * x.size).reshape(1, y.size, -1), {"grid_mapping": "crs"})
    mapping = mapping | {"GeoTransform": "0 1 0 0 0 1"}
    file = xr.Dataset({"v": values, "crs": ((), 0, mapping)}, axes | {"time": granule(0).time})
    lon, lat = pyproj.Transformer.from_crs(pyproj.CRS.from_cf(mapping), 4326, always_xy=True).transform(
        *np.meshgrid(x, y)
    )
    inside = ((lon - bbox[0]) % 360 <= (bbox[2] - bbox[0]) % 360) & (lat >= bbox[1]) & (lat <= bbox[3])
    cube = cube_of(write_files(source, a=file), bbox=bbox)
    assert np.isin(file.v.values[0, inside], cube.v).all()
    assert cube.v.size < 1.5 * inside.sum()
    assert "GeoTransform" not in cube.crs.attrs


def test_every_grid_of_a_staggered_model_is_cut(source, cube_of):
    def both(centres, edges):
        file = world(centres).assign_coords(xu=("xu", np.array(edges, "f4"), {"units": "degrees_east"}))
        return file.assign(u=(("time", "y", "xu"), world(edges).v.values))

    cube = cube_of(write_files(source, a=both(range(0, 360, 30), range(15, 360, 30))), bbox=[-30, -90, 30, 90])
    xr.testing.assert_equal(cube, both([-30, 0, 30], [-15, 15]))
    curved = xr.Dataset(coords={"time": granule(0).time})
    for kind, shift in (("psi", 0.5), ("rho", 0)):
        dims, (lon, lat) = (f"eta_{kind}", f"xi_{kind}"), np.meshgrid(np.arange(4.0) + shift, np.arange(3.0) + shift)
        curved.coords[f"lon_{kind}"] = dims, lon, {"units": "degree_east"}
        curved.coords[f"lat_{kind}"] = dims, lat, {"units": "degree_north"}
        curved[kind] = ("time", *dims), lon[None] + 10 * lat
    cube = cube_of(write_files(source, a=curved), bbox=[1, 1, 2, 2])
    assert (cube.psi.values.tolist(), cube.rho.values.tolist()) == ([[[16.5]]], [[[11, 12], [21, 22]]])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"bbox": [10, 0, 20, 5]}, "longitudes 0 to 3 and latitudes 10.1 to 30.3"),
        ({"bbox": [0, 50, 10, 40]}, "[west, south, east, north]"),
        ({"bbox": [0, 1]}, "[west, south, east, north]"),
        ({"rename": {"sst": "lat"}}, "both lat and sst"),
        ({"rename": {"time": "t"}}, "cannot have time"),
        ({"rename": {"sst": "a/b"}}, "one word"),
    ],
)
def test_options_that_cannot_work(source, refusal, options, said):
    assert said in refusal(write_files(source, a=granule(0)), **options)


def test_renaming_follows_references(source, cube_of, any_size, caplog):
    file = world([0, 30])
    file.v.attrs["cell_methods"] = "x: mean"
    names = {"v": "heat", "x": "lon", "edges": "lon_bounds"}
    cube = cube_of(write_files(source, a=file), rename=names | {"w": "wind"})
    xr.testing.assert_equal(cube, file.rename(names))
    assert (cube.lon.bounds, cube.heat.cell_methods) == ("lon_bounds", "lon: mean")
    assert "rename names w," in caplog.text


def test_a_region_does_not_claim_its_files_extent(source, cube_of):
    file = world(range(0, 360, 30)).assign_attrs(geospatial_lon_max=360, geospatial_lon_units="degrees_east")
    assert list(cube_of(write_files(source, a=file), bbox=[0, 0, 60, 60]).attrs) == ["geospatial_lon_units"]


def test_places_beside_the_grid_take_no_step_away(source, cube_of):
    lon, lat = np.meshgrid(np.arange(4.0), np.arange(3.0))
    file = granule(0, 2).drop_vars(["lat", "lon"]).rename(lat="j", lon="i")
    file = file.assign_coords(lon=(("j", "i"), lon), lat=(("j", "i"), lat))
    for name, units in (("track_lon", "degrees_east"), ("track_lat", "degrees_north")):
        file[name] = ("time", "look"), [[1.0], [50]], {"units": units}
    assert cube_of(write_files(source, a=file), bbox=[0, 0, 2, 2]).sizes["time"] == 2


def test_files_of_one_station_each(source, cube_of, refusal):
    for wmo, (lon, lat) in enumerate([(350.0, 50.0), (20.0, 50.0), (5.0, 45.0), (5.0, 30.0)]):
        file = xr.Dataset({"v": ("time", [lon + lat])}, {"time": granule(0).time, "lon": lon, "lat": lat, "wmo": wmo})
        file.to_netcdf(source / f"{wmo}.nc")
    options = {"bbox": [-15, 40, 10, 60], "dims": {"station": "wmo"}}
    assert "1.nc: its one place, at longitude 20 and latitude 50, is outside" in refusal(source, **options)
    cube = cube_of(source, on_error="skip", **options)
    assert (cube.station.values.tolist(), cube.v.values.tolist()) == ([0, 2], [[400, 50]])
