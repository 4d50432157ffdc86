"""The grib plugin, against ecCodes' own reading of each message."""

import bz2
import random
import sys
import zipfile

import eccodes
import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr

from firecube.readers.grib import granules
from firecube.readers.grib.message import Message
from support import ingest, open_cube, shared
from support.grib_files import GRID, message, messages_in, read

PLUGIN = "grib"
ACCUMULATED = {"sample": "regular_ll_sfc_grib2", "centre": "kwbc", "stepType": "accum", "shortName": "tp"}


def write(folder, **files):
    for name, messages in files.items():
        (folder / f"{name}.grib").write_bytes(b"".join(messages))
    return folder


def assert_holds(cube, messages):
    cells = 0
    for data in messages:
        found = read(data, "cfVarName", "dataDate", "dataTime", "endStep", "level")
        place = {"time": pd.Timestamp(f"{found['dataDate']}T{found['dataTime']:04}"), "isobaricInhPa": found["level"]}
        place |= {"lead_time": pd.Timedelta(hours=found["endStep"])}
        place |= {"member": read(data, "number")["number"]} if "member" in cube.dims else {}
        np.testing.assert_array_equal(cube[found["cfVarName"]].sel(place).values.ravel(), found["values"])
        cells += found["values"].size
    assert cells == sum(variable.size for variable in cube.values())
    np.testing.assert_array_equal(np.meshgrid(cube.longitude, cube.latitude)[0].ravel(), found["longitudes"])
    np.testing.assert_array_equal(np.meshgrid(cube.longitude, cube.latitude)[1].ravel(), found["latitudes"])


def test_a_file_for_each_variable_and_lead(cube_of):
    folder = shared("data/grib_variable_and_lead_per_file")
    before = set(folder.iterdir())
    cube = cube_of(folder)
    assert set(cube) == {"r", "t", "z"}
    assert cube.t.sizes == {"time": 1, "lead_time": 4, "isobaricInhPa": 6, "latitude": 5, "longitude": 6}
    assert (cube.t.units, cube.t.standard_name) == ("K", "air_temperature")
    assert_holds(cube, [data for path in before for data in messages_in(path)])
    assert set(folder.iterdir()) == before


def test_an_ensemble_however_it_is_split(source, cube_of):
    messages = messages_in(path := shared("data/grib_era5_ensemble/era5-levels-members.grib"))
    cube = cube_of(path.parent)
    assert (set(cube), cube.z.shape, cube.member.values[0]) == ({"z", "t"}, (4, 1, 10, 2, 61, 120), 0)
    assert_holds(cube, messages)
    random.Random(0).shuffle(messages)
    write(source, a=messages[:1], b=messages[1:20], c=messages[20:])
    xr.testing.assert_identical(cube_of(source, pipeline_batch_size=2), cube)


def test_a_file_of_many_blocks(source, cube_of, monkeypatch):
    monkeypatch.setattr(granules, "MAX_BLOCK_BYTES", 500)
    monkeypatch.setattr(granules, "_KEPT_MESSAGES", 2)
    messages = [message(step + level, step=step, level=level) for step in (12, 0, 6) for level in (850, 500, 700)]
    assert_holds(cube_of(write(source, a=messages)), messages)


def surface(kind, value=0, digits=0, bottom=None):
    keys = {"typeOfFirstFixedSurface": kind}
    keys |= {"scaleFactorOfFirstFixedSurface": digits, "scaledValueOfFirstFixedSurface": value}
    if bottom is not None:
        keys |= {"typeOfSecondFixedSurface": kind}
        keys |= {"scaleFactorOfSecondFixedSurface": digits, "scaledValueOfSecondFixedSurface": bottom}
    return keys


def test_a_file_as_from_gfs_and_names_that_depend_on_no_other_file(source, cube_of):
    rate = {"parameterCategory": 1, "parameterNumber": 7, **surface(1)}
    fields = [
        ("t", {"isobaricInhPa": 500}, surface(100, 50_000)),
        ("t", {"isobaricInhPa": 0.4}, surface(100, 40)),
        ("u", {"isobaricInhPa": 1.5}, {"shortName": "u", **surface(100, 150)}),
        ("t2m", {}, surface(103, 2)),
        ("t_surface", {}, surface(1)),
        ("t_tropopause", {}, surface(7)),
        ("t_heightAboveGround", {"heightAboveGround": 80}, surface(103, 80)),
        ("t_sigma", {"sigma": 0.995}, surface(104, 995, 3)),
        ("t_sigmaLayer", {"sigmaLayer": "0.44-1"}, surface(104, 44, 2, 100)),
        ("t_sigmaLayer", {"sigmaLayer": "0.44-0.72"}, surface(104, 44, 2, 72)),
        ("t_potentialVorticity", {"potentialVorticity": 2e-6}, surface(109, 2000, 9)),
        ("t_potentialVorticity", {"potentialVorticity": -2e-6}, surface(109, 2**31 + 2000, 9)),  # with the sign bit
        ("prmsl", {}, {"shortName": "prmsl", **surface(101)}),
        ("prate", {}, rate),
        ("prate_avg", {}, {"stepType": "avg", **rate, "stepRange": "6-12"}),
        ("max_t", {"isobaricInhPa": 500}, {"stepType": "max", **surface(100, 50_000), "stepRange": "6-12"}),
        ("tp", {}, ACCUMULATED | {"stepRange": "6-12"}),
        ("param_0_190_250", {}, {"parameterCategory": 190, "parameterNumber": 250, **surface(1)}),
        ("tp_since_start", {}, ACCUMULATED | {"stepRange": "0-12"}),
    ]
    messages = [message(at, **{"centre": "kwbc", "step": 12} | keys) for at, (_, _, keys) in enumerate(fields)]
    cube = cube_of(write(source, a=messages)).sel(time="2024-01-01T00:00", lead_time="12h")
    assert {name for name in cube if not name.endswith("_period")} == {name for name, _, _ in fields}
    for (name, level, _), data in zip(fields, messages, strict=True):
        np.testing.assert_array_equal(cube[name].sel(level).values.ravel(), read(data)["values"], name)
    assert cube.u.sel(isobaricInhPa=500).isnull().all()
    assert (cube.tp_period, cube.tp_since_start_period) == (np.timedelta64(6, "h"), np.timedelta64(12, "h"))
    assert set(cube_of(write(source, a=messages[4:7:2]))) == {"t_surface", "t_heightAboveGround"}


def rain(*ranges, **keys):
    """Each field's first value is 100 times its start, plus its end."""
    return [message(100 * a + b, **ACCUMULATED | keys, stepRange=f"{a}-{b}") for a, b in ranges]


@pytest.mark.parametrize(
    ("keys", "options", "series"),
    [
        ({}, {}, {"tp": [(0, 3), (0, 6), (6, 9), (6, 12)], "tp_since_start": [(0, 9), (0, 12)]}),
        ({"generatingProcessIdentifier": 83}, {}, {"tp": [(0, 1), (1, 2)], "tp_since_start": [(0, 2)]}),
        ({"centre": "edzw"}, {}, {"tp": [(0, 1), (0, 12)]}),
        ({"centre": "edzw"}, {}, {"tp": [(0, 12), (12, 24)]}),
        ({"centre": "edzw"}, {"period_names": True}, {"tp_360min": [(6, 12)], "tp_since_start": [(0, 6), (0, 12)]}),
    ],
    ids=["GFS", "HRRR", "running totals", "buckets", "period_names"],
)
def test_periods_are_named_alike_in_one_file_and_in_many(source, tmp_path, cube_of, keys, options, series):
    messages = rain(*(each for ranges in series.values() for each in ranges), **keys)
    cube = cube_of(write(tmp_path, whole=messages) / "whole.grib", **options)
    firsts = {name: cube[name][..., 0, 0].to_series().dropna().tolist() for name in cube if "period" not in name}
    assert firsts == {name: [100 * a + b for a, b in ranges] for name, ranges in series.items()}
    write(source, **{f"part{at}": [data] for at, data in enumerate(messages)})
    xr.testing.assert_identical(cube_of(source, **options), cube)


def test_periods_that_share_a_name_are_refused_in_one_file_and_in_two(source, tmp_path, refusal):
    a, b = rain((0, 12), (6, 12), centre="edzw")
    assert "period_names=true" in refusal(write(source, a=[a], b=[b]))
    assert "period_names=true" in refusal(write(tmp_path, whole=[a, b]) / "whole.grib")


def test_full_names_keep_what_would_share_a_name(source, refusal, cube_of):
    unknown = {"parameterCategory": 190, "parameterNumber": 250}
    write(source, a=[message(**unknown), message(**unknown, **surface(1))])
    assert "full_names=true" in refusal(source)
    names = {f"param_0_190_250_{level}_instant" for level in ("surface", "isobaricInhPa")}
    assert set(cube_of(source, full_names=True)) == names


CHEMICAL = {"productDefinitionTemplateNumber": 40, "parameterCategory": 20}
AEROSOL = {"productDefinitionTemplateNumber": 48, "parameterCategory": 20, "parameterNumber": 102}
AEROSOL |= {"constituentType": 62001, "scaleFactorOfFirstWavelength": 9}
BAND = {"productDefinitionTemplateNumber": 31, "NB": 1, "scaleFactorOfCentralWaveNumber": 0}


@pytest.mark.parametrize(
    ("keys", "key", "names"),
    [
        (CHEMICAL, "constituentType", {0: "param_0_20_0_constituent0", 5: "param_0_20_0_constituent5"}),
        (CHEMICAL | {"parameterNumber": 2}, "constituentType", {0: "go3", 5: "no2"}),
        (
            AEROSOL,
            "scaledValueOfFirstWavelength",
            {551: "param_0_20_102_constituent62001_551nm", 861: "param_0_20_102_constituent62001_861nm"},
        ),
        ({"productDefinitionTemplateNumber": 15}, "statisticalProcess", {0: "t_spatial0", 2: "t_spatial2"}),
        ({}, "typeOfGeneratingProcess", {0: "t", 7: "t_error"}),
        ({"productDefinitionTemplateNumber": 86}, "quantileValue", {1: "t_quantile1", 2: "t_quantile2"}),
        (BAND, "scaledValueOfCentralWaveNumber", {9: "t_wavenumber9_surface", 8: "t_wavenumber8_surface"}),
    ],
)
def test_kinds_of_one_parameter_are_not_taken_for_one_series(source, cube_of, keys, key, names):
    fields = {
        name: message(day, dataDate=20240101 + day, **keys, **{key: code})
        for day, (code, name) in enumerate(names.items())
    }
    (source / "a.grib").write_bytes(b"".join(fields.values()))
    cube = cube_of(source)
    assert set(cube.data_vars) == set(fields)
    for day, (name, data) in enumerate(fields.items()):
        np.testing.assert_array_equal(cube[name][day].values.ravel(), read(data)["values"])


@pytest.mark.parametrize(
    ("keys", "time", "lead"),
    [
        ({"second": 38}, "00:00:38", 0),
        ({"second": 255, "step": 1}, "00:00:00", 3600),
        ({"second": 38, "step": 1}, "00:00:38", 3600),
        ({"indicatorOfUnitOfTimeRange": 13, "forecastTime": 90}, "00:00:00", 90),
        ({"second": 38, "stepType": "accum", "stepRange": "0-1"}, "00:00:38", 3600),
        ({"dataTime": 1215, "productDefinitionTemplateNumber": 31}, "12:15:00", 0),
    ],
)
def test_times_of_radars_and_satellites(source, cube_of, keys, time, lead):
    (source / "a.grib").write_bytes(message(**keys))
    cube = cube_of(source)
    assert (cube.time[0], cube.lead_time[0]) == (np.datetime64(f"2024-01-01T{time}"), np.timedelta64(lead, "s"))


FEBRUARY = {"productDefinitionTemplateNumber": 8, "typeOfStatisticalProcessing": 0, "indicatorOfUnitOfTimeRange": 3}
FEBRUARY |= {"forecastTime": 1, "indicatorOfUnitForTimeRange": 3, "lengthOfTimeRange": 1}
FEBRUARY |= {
    f"{unit}OfEndOfOverallTimeInterval": at for unit, at in {"year": 2024, "month": 3, "day": 1, "hour": 0}.items()
}


@pytest.mark.parametrize(
    ("keys", "valid", "days"),
    [
        ({"indicatorOfUnitOfTimeRange": 3, "forecastTime": 1}, "2024-02", []),
        ({"indicatorOfUnitOfTimeRange": 4, "forecastTime": 2}, "2026-01", []),
        ({"dataDate": 20240131, "indicatorOfUnitOfTimeRange": 3, "forecastTime": 1}, "2024-02-29", []),
        (FEBRUARY, "2024-03", [29]),
        (
            {
                "sample": "regular_ll_sfc_grib1",
                "indicatorOfUnitOfTimeRange": 3,
                "timeRangeIndicator": 3,
                "P1": 2,
                "P2": 3,
            },
            "2024-04",
            [31],
        ),
    ],
)
def test_months_and_years_are_those_of_the_calendar(source, cube_of, keys, valid, days):
    (source / "a.grib").write_bytes(message(**keys))
    cube = cube_of(source, time_from="valid_time")
    assert cube.time[0] == np.datetime64(valid)
    periods = [each.values.ravel()[0] for name, each in cube.items() if name.endswith("_period")]
    assert periods == [np.timedelta64(each, "D") for each in days]


def test_a_probability_lacks_the_units_of_its_parameter(source, cube_of):
    (source / "a.grib").write_bytes(message(productDefinitionTemplateNumber=5, probabilityType=1))
    (attrs,) = (each.attrs for each in cube_of(source).values())
    assert (attrs["long_name"], attrs.keys() & {"units", "standard_name"}) == ("Probability of Temperature", set())


def test_members_with_their_control_and_the_mean_apart(source, cube_of):
    members = [
        message(number, productDefinitionTemplateNumber=1, typeOfEnsembleForecast=3 if number else 1, number=number)
        for number in (2, 0, 1)
    ]
    mean = message(9, productDefinitionTemplateNumber=2, derivedForecast=0)
    cube = cube_of(write(source, a=members[:1], b=members[1:2], c=[mean, members[2]]))
    assert cube.t.isel(latitude=0, longitude=0).squeeze().to_series().to_dict() == {0: 0, 1: 1, 2: 2}
    assert "member" not in cube.t_mean.dims


def test_both_editions_share_a_cube_and_steps_may_be_minutes(source, cube_of):
    first = message(1, sample="regular_ll_pl_grib1", shortName="t", level=500, step=6)
    second = message(2, level=500, indicatorOfUnitOfTimeRange=0, forecastTime=15)
    cube = cube_of(write(source, a=[first], b=[second]))
    np.testing.assert_array_equal(cube.lead_time, np.array([15, 360], "m8[m]"))
    assert cube.t.values[0, :, 0, 0, 0].tolist() == [2, 1]


def test_valid_times_make_a_flat_series(source, cube_of):
    write(source, a=[message(hour + step, dataTime=100 * hour, step=step) for hour in (12, 0) for step in (0, 6)])
    cube = cube_of(source, time_from="valid_time")
    assert "lead_time" not in cube.dims
    assert cube.time.dt.hour.values.tolist() == cube.t.values[:, 0, 0, 0].tolist() == [0, 6, 12, 18]


def test_a_repeated_message_counts_once_and_a_rival_is_refused(source, cube_of, refusal):
    assert cube_of(write(source, a=[message(), message()])).t.size == 18
    assert "a.grib" in refusal(write(source, a=[message(), message(1)]))


@pytest.mark.parametrize(
    "keys",
    [
        {"bitmapPresent": 1},
        {"bitmapPresent": 1, "sample": "regular_ll_pl_grib1", "shortName": "t"},
        {"bitmapPresent": 1, "packing": "grid_ccsds"},
        {"bitmapPresent": 1, "packing": "grid_jpeg"},
        {"packing": "grid_complex_spatial_differencing"},
    ],
)
def test_missing_values(source, cube_of, keys):
    data = message(missing=[1, 7], **keys)
    values = cube_of(write(source, a=[data])).t.values.ravel()
    assert np.flatnonzero(np.isnan(values)).tolist() == [1, 7]
    np.testing.assert_array_equal(values, read(data)["values"])


def test_values_may_be_rounded_to_float32(source, cube_of):
    messages = [message(at, decimalScaleFactor=2, shortName="ttu"[at], level=500 + at) for at in range(3)]
    cube = cube_of(write(source, a=messages), dtype="float32")
    for at, data in enumerate(messages):
        stored = cube["ttu"[at]].sel(isobaricInhPa=500 + at).values.ravel()
        np.testing.assert_array_equal(stored, read(data)["values"].astype("f4"), strict=True)


def test_a_value_of_9999_is_a_value(source, cube_of):
    assert cube_of(write(source, a=[message(9999)])).t.values.flat[0] == 9999


def corners(south, north, west, east):
    keys = [f"{axis}Of{end}GridPointInDegrees" for axis in ("latitude", "longitude") for end in ("First", "Last")]
    return GRID | dict(zip(keys, (south, north, west, east), strict=True))


NORTHWARD = {"jScansPositively": 1, "latitudeOfFirstGridPointInDegrees": 40, "longitudeOfFirstGridPointInDegrees": 250}
SPACED = {"Ni": 6, "Nj": 3, **NORTHWARD, "DxInMetres": 30_000, "DyInMetres": 20_000}
LAMBERT = {"LaDInDegrees": 38.5, "LoVInDegrees": 262.5, "Latin1InDegrees": 38.5, "Latin2InDegrees": 38.5}
INCREMENTS = {"iDirectionIncrementInDegrees": 2, "jDirectionIncrementInDegrees": 5}
POLE = {"latitudeOfSouthernPoleInDegrees": -40, "longitudeOfSouthernPoleInDegrees": 10}


MERCATOR = {"gridType": "mercator"} | {key: value for key, value in SPACED.items() if "Metres" not in key}
MERCATOR |= {"latitudeOfLastGridPointInDegrees": 41, "longitudeOfLastGridPointInDegrees": 252, "LaDInDegrees": 20}
MERCATOR |= {"DiInMetres": 30_000, "DjInMetres": 20_000}
EQUAL_AREA = {"gridType": "lambert_azimuthal_equal_area", "shapeOfTheEarth": 5, "Ni": 6, "Nj": 3, **NORTHWARD}
EQUAL_AREA |= {"standardParallelInDegrees": 54.9, "centralLongitudeInDegrees": 257.5}
EQUAL_AREA |= {"xDirectionGridLengthInMillimetres": 30_000_000, "yDirectionGridLengthInMillimetres": 20_000_000}
POLAR = SPACED | {"orientationOfTheGridInDegrees": 255}
SOUTHERN = {"projectionCentreFlag": 128, "latitudeOfFirstGridPointInDegrees": -50}
HEALPIX = {"gridType": "healpix", "Nside": 2, "longitudeOfFirstGridPointInDegrees": 45, "numberOfDataPoints": 48}
FIRST_EDITION = {"sample": "regular_ll_pl_grib1"}
GRIDS = {
    "from 180": {"grid": corners(60, 0, 180, 120)},
    "backwards": {"grid": corners(0, 60, 300, 0) | {"jScansPositively": 1, "iScansNegatively": 1}},
    "by columns": {"grid": GRID | {"jPointsAreConsecutive": 1}},
    "gaussian": {"grid": {}, "sample": "regular_gg_pl_grib2"},
    "part of a gaussian": {
        "grid": {"Ni": 4, "Nj": 3, "jScansPositively": 1, "longitudeOfLastGridPointInDegrees": 9}
        | {"latitudeOfFirstGridPointInDegrees": 79.526, "latitudeOfLastGridPointInDegrees": 85.097},
        "sample": "regular_gg_pl_grib1",
    },
    "reduced": {"grid": {}, "sample": "reduced_gg_pl_32_grib2"},
    "reduced and rotated": {"grid": POLE, "sample": "reduced_rotated_gg_pl_32_grib2"},
    "healpix": {"grid": HEALPIX | {"orderingConvention": "nested"}},
    "rotated": {"grid": {"gridType": "rotated_ll"} | corners(5, -5, 355, 5) | POLE | INCREMENTS},
    "rotated, edition 1": {"grid": {"gridType": "rotated_ll"} | corners(5, -5, -5, 5) | POLE | INCREMENTS}
    | FIRST_EDITION,
    "lambert": {"grid": {"gridType": "lambert", "shapeOfTheEarth": 6} | SPACED | LAMBERT},
    "lambert, oblate": {"grid": {"gridType": "lambert", "shapeOfTheEarth": 5} | SPACED | LAMBERT},
    "lambert, edition 1": {"grid": {"gridType": "lambert"} | SPACED | dict(list(LAMBERT.items())[1:])} | FIRST_EDITION,
    "lambert of ALADIN": {"grid": {"gridType": "lambert_lam"} | SPACED | LAMBERT},
    "ALADIN, oblate": {"grid": {"gridType": "lambert_lam", "shapeOfTheEarth": 5} | SPACED | LAMBERT},
    "polar": {"grid": POLAR, "sample": "polar_stereographic_pl_grib2"},
    "polar, south": {"grid": POLAR | SOUTHERN | {"LaDInDegrees": -70}, "sample": "polar_stereographic_pl_grib2"},
    "mercator": {"grid": MERCATOR | {"orientationOfTheGridInDegrees": 0}},
    "mercator, edition 1": {"grid": MERCATOR} | FIRST_EDITION,
    "equal area": {"grid": EQUAL_AREA},
}


def assert_places(cube, latitudes, longitudes):
    """Values count up, so they give the order of the points in the message."""
    points = cube.t.squeeze(drop=True).to_dataframe().reset_index().sort_values("t")
    np.testing.assert_allclose(points.latitude, latitudes, atol=2e-5)
    np.testing.assert_allclose((points.longitude - longitudes + 180) % 360, 180, atol=2e-5)
    if "x" in cube.dims:
        crs = pyproj.CRS.from_cf(cube[cube.t.grid_mapping].attrs)
        degrees = pyproj.Transformer.from_crs(crs, crs.source_crs, always_xy=True).transform(points.x, points.y)
        np.testing.assert_allclose(degrees[1], latitudes, atol=2e-5)
    return points.t


@pytest.mark.parametrize("name", GRIDS)
def test_every_value_is_where_eccodes_puts_it(source, cube_of, name):
    found = read(data := message(**GRIDS[name], shortName="t", typeOfLevel="isobaricInhPa", level=500))
    values = assert_places(cube_of(write(source, a=[data])), found["latitudes"], found["longitudes"])
    np.testing.assert_array_equal(values, found["values"])


@pytest.mark.parametrize("name", ["lambert", "polar", "mercator"])
def test_a_projected_grid_that_is_scanned_from_its_far_corner(source, cube_of, name):
    """ecCodes ignores the direction of these, so it is asked about the same grid in the usual order."""
    usual = read(message(**GRIDS[name]))
    latitudes, longitudes = usual["latitudes"][::-1], usual["longitudes"][::-1]
    turned = {"latitudeOfFirstGridPointInDegrees": latitudes[0], "longitudeOfFirstGridPointInDegrees": longitudes[0]}
    data = message(**GRIDS[name], **turned, jScansPositively=0, iScansNegatively=1, shortName="t")
    assert_places(cube_of(write(source, a=[data])), latitudes, longitudes)


@pytest.mark.parametrize(("edition", "keys"), [(1, {}), (2, {"LaDInDegrees": 60, "shapeOfTheEarth": 0})])
def test_a_southern_grid_whose_true_latitude_has_no_sign(source, cube_of, edition, keys):
    """ecCodes projects these from the north pole, so it is asked about the same grid with the sign."""
    grid, signed = POLAR | SOUTHERN, {"LaDInDegrees": -60, "shapeOfTheEarth": 0}
    twin = read(message(grid=grid | signed, sample="polar_stereographic_pl_grib2"))
    data = message(grid=grid | keys, sample=f"polar_stereographic_pl_grib{edition}", shortName="t")
    assert_places(cube_of(write(source, a=[data])), twin["latitudes"], twin["longitudes"])


def with_rows(sample, lengths, **keys):
    handle = eccodes.codes_grib_new_from_samples(sample)
    for key, value in keys.items():
        eccodes.codes_set(handle, key, value)
    eccodes.codes_set_array(handle, "pl", lengths)
    eccodes.codes_set_values(handle, np.arange(float(sum(lengths))))
    return eccodes.codes_get_message(handle)


def test_a_reduced_grid_of_even_latitudes(source, cube_of):
    keys = {"Nj": 3, "jDirectionIncrementInDegrees": 90, "shortName": "t", "bitsPerValue": 16}
    found = read(data := with_rows("reduced_ll_sfc_grib2", [2, 8, 2], **keys, typeOfLevel="isobaricInhPa", level=500))
    assert_places(cube_of(write(source, a=[data])), found["latitudes"], found["longitudes"])


def test_a_rotated_gaussian_grid(source, cube_of):
    """ecCodes forgets to rotate it, but does rotate a reduced one whose rows are all full."""
    twin = read(with_rows("reduced_rotated_gg_pl_32_grib2", [128] * 64, **POLE))
    data = message(grid=POLE | {"longitudeOfLastGridPointInDegrees": 357.1875}, sample="rotated_gg_pl_grib2")
    assert_places(cube_of(write(source, a=[data])), twin["latitudes"], twin["longitudes"])


def test_pixels_that_miss_the_earth_have_no_place(source, cube_of):
    grid = {"gridType": "space_view", "Nx": 7, "Ny": 7, "numberOfDataPoints": 49, "dx": 5, "dy": 5, "Nr": 6_610_700}
    grid |= {"XpInGridLengths": 3, "YpInGridLengths": 3, "Xo": 0, "Yo": 0, "orientationOfTheGrid": 0}
    found = read(data := message(grid=grid | {"latitudeOfSubSatellitePoint": 0, "longitudeOfSubSatellitePoint": 0}))
    cube = cube_of(write(source, a=[data]))
    on_earth = np.hypot(*np.mgrid[-3:4, -3:4]).ravel() < 2.5
    np.testing.assert_array_equal(cube.latitude, np.where(on_earth, found["latitudes"], np.nan))
    np.testing.assert_array_equal(cube.longitude, np.where(on_earth, found["longitudes"], np.nan))


def test_an_unstructured_grid_has_points_without_places(source, cube_of):
    cube = cube_of(write(source, a=[message(grid={"gridType": "unstructured_grid", "numberOfDataPoints": 18})]))
    assert (cube.t.sizes["point"], "latitude" in cube.coords, "GRIB_grid" in cube.coords) == (18, False, True)


@pytest.mark.parametrize("kind", ["stretched_ll", "albers"])
def test_a_grid_that_cannot_be_placed_is_refused_by_its_type(source, refusal, kind):
    assert f"of the type {kind}, which" in refusal(
        write(source, a=[message(grid={"gridType": kind, "Ni": 6, "Nj": 3})])
    )


def test_rows_that_alternate(source, cube_of):
    data = message(grid=GRID | {"alternativeRowScanning": 1})
    rows = read(data)["values"].reshape(3, 6)
    np.testing.assert_array_equal(cube_of(write(source, a=[data])).t.squeeze(), [rows[0], rows[1, ::-1], rows[2]])


def test_every_field_of_a_message_that_has_several(source, cube_of):
    def sections(data):
        at = 16
        while data[at : at + 4] != b"7777":
            yield data[at : (at := at + int.from_bytes(data[at : at + 4]))]

    u, v = (message(start, shortName=name, bitmapPresent=1, missing=[3]) for start, name in enumerate("uv"))
    same_bitmap = bytes([0, 0, 0, 6, 6, 254])
    body = b"".join([*sections(u), *(same_bitmap if each[4] == 6 else each for each in sections(v) if each[4] >= 4)])
    cube = cube_of(write(source, a=[u[:8], (20 + len(body)).to_bytes(8), body, b"7777"]))
    for name, data in (("u", u), ("v", v)):
        np.testing.assert_array_equal(cube[name].values.ravel(), read(data)["values"])


@pytest.mark.slow
def test_a_first_edition_message_of_over_8_mb(source, cube_of):
    grid = corners(50, 0, 0, 100) | {"Ni": 2501, "Nj": 1251}
    grid |= {"iDirectionIncrementInDegrees": 0.04, "jDirectionIncrementInDegrees": 0.04}
    data = message(10_000.5, sample="regular_ll_pl_grib1", grid=grid, shortName="t", bitsPerValue=24)
    assert len(data) > 2**23
    np.testing.assert_array_equal(cube_of(write(source, a=[data])).t.values.ravel(), read(data)["values"])


def test_headings_padding_and_archives(source, cube_of):
    write(
        source, a=[b"\x01\r\r\n042\r\r\nHTXA50 ECMF 010000\r\r\n", message(0), bytes(9000), message(1, step=1), b"\r\n"]
    )
    (source / "b.grib2.bz2").write_bytes(bz2.compress(message(2, step=2)))
    with zipfile.ZipFile(source / "c.zip", "w") as archive:
        archive.writestr("data.grib", message(3, step=3))
    assert cube_of(source).t.values[0, :, 0, 0, 0].tolist() == [0, 1, 2, 3]


def test_bad_files_are_named_and_can_be_left_out(source, refusal, tmp_path):
    good, old = message(step=1), message(sample="regular_ll_pl_grib1")
    bad = {
        "cut": ([good, good[:-9]], "message 2, at byte"),
        "cut_old": ([old[:-1]], "cut short"),
        "cut_at_once": ([good, b"GR"], "cut short"),
        "cut_within": ([good[:-40], good], "message 1"),
        "headless": ([good[30:], good], "message 1"),
        "empty": ([], "is empty"),
        "page": ([b"<html>No GRIB</html>"], "HTML page"),
        "spectral": ([message(sample="sh_pl_grib2", grid={})], "spectral"),
    }
    for name, (messages, cause) in bad.items():
        said = refusal(write(source, **{name: messages}) / f"{name}.grib")
        assert f"/{name}.grib" in said
        assert cause in said
    write(source, good=[message()])
    ingest(PLUGIN, source, tmp_path / "cube", on_error="skip")
    assert open_cube(tmp_path / "cube").t.size == 18


def test_a_tiny_message_that_declares_an_enormous_grid(source, refusal):
    write(source, a=[message().replace((18).to_bytes(4), (2**31).to_bytes(4), 1)])
    assert "the variable t declares" in refusal(source)


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        ({"variables": "u"}, [2, 3]),
        ({"drop_variables": "u"}, [0, 1]),
        ({"filter_by_keys": {"level": 850, "centre": "ecmf"}}, [1, 3]),
        ({"filter_by_keys": {"level": ["500", 700], "shortName": "t", "centre": 98}}, [0]),
    ],
)
def test_only_selected_messages_are_decoded(source, cube_of, monkeypatch, options, starts):
    decoded, values = [], Message.values
    monkeypatch.setattr(Message, "values", lambda self: decoded.append(values(self)) or decoded[-1])
    messages = [message(at, shortName="ttuu"[at], level=[500, 850][at % 2]) for at in range(4)]
    cube = cube_of(write(source, a=messages[:3], b=messages[3:]), **options)
    assert sorted(each[0] for each in decoded) == starts
    assert_holds(cube, [messages[at] for at in starts])


def test_a_box_and_other_names(source, cube_of):
    names = {"t": "temperature", "isobaricInhPa": "level", "longitude": "lon"}
    cube = cube_of(write(source, a=[data := message()]), bbox=[-60, 0, 60, 30], rename=names)
    assert (cube.temperature.dims[2:], cube.lon.values.tolist()) == (("level", "latitude", "lon"), [-60, 0, 60])
    np.testing.assert_array_equal(cube.temperature.squeeze(), read(data)["values"].reshape(3, 6)[1:, [5, 0, 1]])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"variables": ["t", "tt"]}, "tt"),
        ({"filter_by_keys": {"levle": 500}}, "filter_by_keys"),
        ({"filter_by_keys": {"level": []}}, "needs a word"),
    ],
)
def test_a_selection_that_finds_nothing(source, refusal, options, said):
    assert said in refusal(write(source, a=[message()]), **options)


def test_without_the_extra_the_install_command_is_given(source, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "eccodes", None)
    assert "pip install 'firecube[grib]'" in refusal(source)


def on_model_levels(coefficients, **keys):
    handle = eccodes.codes_new_from_message(message(typeOfLevel="hybrid", level=1, **keys))
    eccodes.codes_set(handle, "PVPresent", 1)
    eccodes.codes_set_array(handle, "pv", np.array(coefficients, float))
    return eccodes.codes_get_message(handle)


ROTATED = GRIDS["rotated"] | {"shortName": "u"}
RAIN = {"sample": "regular_ll_sfc_grib2", "productDefinitionTemplateNumber": 8, "stepRange": "0-6"}
LATER = {"dataDate": 20240102}
OTHER_MEANINGS = {
    "unit of tp": lambda: (message(**RAIN, paramId=228), message(**RAIN, paramId=228228, **LATER)),
    "length of GRIB_pv": lambda: (on_model_levels([0, 0, 0, 1]), on_model_levels([0, 5, 0, 0, 0.5, 1], **LATER)),
    "number 2 of GRIB_pv": lambda: (on_model_levels([0, 5, 0, 1]), on_model_levels([0, 6, 0, 1], **LATER)),
    "GRIB_uvRelativeToGrid": lambda: (
        message(**ROTATED, uvRelativeToGrid=0),
        message(**ROTATED, uvRelativeToGrid=1, **LATER),
    ),
}


@pytest.mark.parametrize("said", OTHER_MEANINGS)
def test_fields_of_one_name_that_mean_different_things(source, refusal, said):
    first, second = OTHER_MEANINGS[said]()
    assert said in refusal(write(source, a=[first, second]))
    assert said in refusal(write(source, a=[first], b=[second]))


def test_the_editions_round_the_same_model_levels_differently(source, cube_of):
    coefficients = [0, 2.000365, 0.0625123, 1]
    older = on_model_levels(coefficients, **FIRST_EDITION, shortName="t")
    assert cube_of(write(source, a=[older], b=[on_model_levels(coefficients, **LATER)])).t_hybrid.count() == 36


@pytest.mark.parametrize(
    ("grid", "relative", "name"),
    [("rotated", 1, "x_wind"), ("rotated", 0, "eastward_wind"), ("from 180", 1, "eastward_wind")],
)
def test_a_wind_along_the_grid_is_not_called_eastward(source, cube_of, grid, relative, name):
    cube = cube_of(write(source, a=[message(**GRIDS[grid], shortName="u", uvRelativeToGrid=relative)]))
    assert cube.u.standard_name == name
