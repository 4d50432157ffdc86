"""Files that each have some levels, members, stations or forecasts. A refusal's advice must keep all their data."""

import json
import re

import numpy as np
import pytest

from firecube.errors import FirecubeError
from support import ingest, open_cube
from support.netcdf_files import write_raw

HOURS = {"units": "hours since 2024-01-01"}


def levels(*values):
    own = np.array(values, "f4")
    return {
        "edges": (["lev", "two"], own[:, None] + [-1.0, 1.0], {}),
        "lev": (["lev"], own, {"bounds": "edges"}),
        "v": (["time", "lev"], own[None], {}),
    }


def member(name, value):
    label = ["ens", "letters"], np.array([list(name)], "S1"), {}
    return {"name": label, "v": (["time", "ens"], np.array([[value]], "f4"), {})}


def stations(*numbers):
    own = np.array(numbers, "i4")
    return {
        "lat": (["station"], own / 2, {}),
        "wmo": (["station"], own, {"cf_role": "timeseries_id"}),
        "v": (["time", "station"], own[None], {"coordinates": "lat wmo"}),
    }


def station(number):
    place = {name: ([], np.array(number / 2), {}) for name in ("lon", "lat", "alt")}
    own = {"wmo": ([], np.int32(number), {"cf_role": "timeseries_id"})}
    return place | own | {"v": (["time"], np.array([number], "i4"), {"coordinates": "lon lat alt wmo"})}


def at_height(name, height):
    return {"height": ([], np.array(height), {}), name: (["time"], np.array([height]), {"coordinates": "height"})}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([levels(850), levels(500)], [500, 850]),
        ([levels(850, 700), levels(500)], [500, 700, 850]),
        ([stations(4, 2), stations(1, 3)], [1, 2, 3, 4]),
        ([stations(3, 2), stations(1)], [1, 2, 3]),
        ([station(2), station(1)], [1, 2]),
        ([member("r2", 2), member("r1", 1)], [1, 2]),
        ([at_height("v", 2.0), at_height("wind", 10.0)], [2, np.nan]),
        ([{"v": (["time", "x"], np.ones((1, 1)), {})}, {"v": (["time", "column"], np.ones((1, 1)), {})}], [1]),
    ],
)
def test_the_advice_works(source, refusal, cube_of, files, expected):
    for number, variables in enumerate(files):
        write_raw(source / f"{number}.nc", [0.0], HOURS, "NETCDF3_CLASSIC", **variables)
    option, value, fill = re.search(r"(dims|rename)=({.*?})( and on_missing=fill)?", refusal(source)).groups()
    cube = cube_of(source, **{option: json.loads(value)}, on_missing="fill" if fill else "refuse")
    np.testing.assert_array_equal(cube.v[0], expected)
    assert "lat" not in cube or (2 * cube.lat == cube.v).all()


@pytest.mark.parametrize("options", [{}, {"variables": "v"}], ids=str)
def test_forecasts_with_their_leads_along_their_valid_times(source, refusal, cube_of, any_size, options):
    for name, start, leads in [("a", 0, [0, 24]), ("b", 24, [0]), ("c", 24, [24])]:
        valid = np.add(start, leads)
        write_raw(
            source / f"{name}.nc",
            valid,
            HOURS,
            start=([], np.array(start), HOURS),
            period=(["time"], np.array(leads), {"units": "hours"}),
            v=(["time", "x"], (100 * start + valid)[:, None], {}),
            mask=(["x"], np.array([1]), {}),
        )
    assert 'dims={"lead_time": VARIABLE}' in refusal(source, time_from="start")
    cube = cube_of(source, time_from="start", dims={"lead_time": "period"}, **options)
    assert cube.v.sel(lead_time=[0, 24]).values[..., 0].tolist() == [[0, 24], [2424, 2448]]
    assert cube.source_time.dt.day.values.tolist() == [[1, 2], [2, 3]]
    assert options or cube["mask"].dims == ("x",)


def test_a_scene_with_labels_that_are_no_coordinate(source, cube_of):
    scene = {"number": (["ens"], np.array([2, 1]), {}), "v": (["ens"], np.array([20, 10]), {})}
    write_raw(source / "a.nc", [0], HOURS, **scene)
    assert cube_of(source, dims={"member": "number"}).v.values.tolist() == [[10, 20]]


def write_hours(source, name, dtype, hours=(0, 1, 2, 3)):
    times = (8766 + np.array(hours) / 24).astype(dtype)
    variables = {name: (["time"], np.array(hours, "f8"), {})}
    write_raw(source / f"{name}.nc", times, {"units": "days since 2000-01-01"}, **variables)


@pytest.mark.parametrize("types", [("f4", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("runs", [1, 2])
def test_times_that_differ_by_rounding_are_advised_a_time_step(source, tmp_path, types, runs):
    write_hours(source, "a", types[0])
    if runs == 2:
        ingest("netcdf", source, tmp_path / "cube")
    write_hours(source, "b", types[1])
    with pytest.raises(FirecubeError, match=r"01:00:00 and \S+01:00:28.125 may be one .* time_step=1h") as refused:
        ingest("netcdf", source, tmp_path / "cube")
    target = tmp_path / ("new" if "step in a new target" in str(refused.value) else "cube")
    assert (target.name == "new") == (runs == 2 and types[0] == "f4")
    ingest("netcdf", source, target, time_step="1h")
    cube = open_cube(target)
    np.testing.assert_array_equal(cube.time, np.arange("2024-01-01T00", "2024-01-01T04", dtype="M8[h]"))
    assert cube.a.values.tolist() == cube.b.values.tolist() == [0, 1, 2, 3]


def test_a_true_gap_is_not_put_down_to_rounding(source, refusal):
    write_hours(source, "a", "f4")
    write_hours(source, "b", "f4", (0, 1, 3))
    assert "time_step" not in refusal(source)
