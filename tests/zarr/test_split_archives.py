"""Archives that are split by variable, member or lead, and those with gaps."""

import json
import re

import cftime
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

from firecube.cli.main import cli
from firecube.ingestor.api import DatasetPart, FirecubeError
from support import STATE, assert_cube_equals, granule, ingest, invoke, open_cube, snapshot
from support.pickled import FileByFile, Merging, save


@pytest.fixture
def run(tmp_path):
    def run(files=None, plugin=FileByFile, **options):
        run.manifest = ingest(plugin, save(run.source, **files or {}), run.target, **options)
        return open_cube(run.target)

    run.source, run.target = tmp_path / "in", tmp_path / "cube"
    return run


def ice(*arguments):
    return granule(*arguments, offset=0.5).rename(sst="ice")


def inspected(target, *flags):
    return json.loads(invoke("inspect", target, "--json", *flags).stdout)


def test_a_later_run_adds_a_variable_and_leaves_the_others_alone(run):
    run({"sst": granule(0, 3)})
    before = {path: path.stat().st_ino for path in run.target.glob("default/sst/c/*/*/*")}
    run({"ice1": ice(0, 2), "ice2": ice(2)})
    assert_cube_equals(run.target, granule(0, 3).merge(ice(0, 3)))
    assert before == {path: path.stat().st_ino for path in before} != {}
    run()
    assert run.manifest["counts"]["items_done"] == 0


def test_a_variable_that_lacks_a_time_is_refused_or_filled_later(run):
    files = {"sst": granule(0, 3), "ice": ice(0, 2)}
    with pytest.raises(
        FirecubeError, match=r"no ice for the time 2024-01-03T00:00:00.*on_missing=fill.*drop_variables"
    ):
        run(files)
    assert run(on_missing="fill").ice[2].isnull().all()
    assert inspected(run.target)["groups"]["default"]["variables"]["ice"]["missing"] == [
        {"time": ["2024-01-03T00:00:00"] * 2}
    ]
    assert "1 missing: time 2024-01-03T00:00:00" in invoke("inspect", run.target).stdout
    run({"both": granule(3).merge(ice(3))})  # The gap that was accepted blocks nothing.
    run({"late": ice(2)})
    assert_cube_equals(run.target, granule(0, 4).merge(ice(0, 4)))


def test_variables_on_different_grids_do_not_share_a_dimension(run):
    with pytest.raises(FirecubeError, match=r"dimension lon differs: .*b\.pkl has 3 values"):
        run({"a": granule(0).drop_vars("lon"), "b": ice(0).drop_vars("lon").isel(lon=slice(3))})


def test_degrees_celsius_get_no_tolerance_as_a_grid_does(run):
    files = {
        f"f{day}": granule(day).assign(normal=("lat", [0, 10 + day / 1e4, 20], {"units": "degrees_C"}))
        for day in (0, 1)
    }
    with pytest.raises(FirecubeError, match=r"normal\[1\] differs"):
        run(files)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (granule(4).assign(extra=granule(4).sst), "no extra"),
        (ice(4), "no sst"),
        (granule(0), "before the cube's last"),
        (granule(4).assign_coords(lat=granule(4).lat + 1), "lat[0] differs"),
        (granule(4).isel(lon=[0]), "shape"),
    ],
)
def test_skipping_leaves_out_only_the_file_that_does_not_fit(run, odd, cause):
    run({"a": granule(1)})
    run({"b": granule(2), "c": odd, "d": granule(3)}, on_error="skip")
    [skipped] = run.manifest["skipped"]
    assert skipped["file"].endswith("c.pkl") and cause in skipped["cause"]
    assert_cube_equals(run.target, granule(1, 3))


def test_in_a_first_run_the_odd_one_out_is_skipped_even_if_it_comes_first(run):
    run({"a": granule(0).isel(lon=[0]), "b": granule(1), "c": granule(2)}, on_error="skip")
    assert_cube_equals(run.target, granule(1, 2))


def member(label, day=0):
    dataset = granule(day, offset=int(label) / 100).assign_coords(number=int(label))
    return dataset.assign_attrs(variant_label=label)


def members(*labels, days=1):
    rows = [xr.concat([member(label, day).sst for day in range(days)], "time") for label in labels]
    return np.stack(rows, axis=1)


@pytest.mark.parametrize("plugin", [FileByFile, Merging])
@pytest.mark.parametrize("source", ["number", "attr:variant_label", r"filename:_m(\d+)"])
def test_members_are_stacked_after_time_and_sorted_as_integers(run, plugin, source):
    files = {f"d{day}_m{label}": member(label, day) for day in (0, 1) for label in ("10", "2", "01")}
    files = files if source == "number" else {name: each.drop_vars("number") for name, each in files.items()}
    cube = run(files, plugin, dims={"member": source})
    assert (cube.sst.dims, cube.member.values.tolist()) == (("time", "member", "lat", "lon"), [1, 2, 10])
    np.testing.assert_array_equal(cube.sst, members("1", "2", "10", days=2))


def test_members_without_dims_are_refused_with_the_option_that_keeps_them(run):
    with pytest.raises(FirecubeError) as refusal:
        run({label: member(label).drop_vars("number") for label in "123"})
    assert 'dims={"member": "attr:variant_label"}' in str(refusal.value)
    assert "on_duplicate" not in str(refusal.value)


def test_a_member_that_sorts_before_a_stored_one_is_late(run):
    dims = {"dims": {"member": "number"}}
    run({"a": member("1"), "c": member("3")}, **dims)
    with pytest.raises(FirecubeError, match=r"b\.pkl has the member 2.*on_late=insert"):
        run({"b": member("2")}, **dims)
    np.testing.assert_array_equal(run(on_late="insert", **dims).sst, members("1", "2", "3"))
    for label, name in zip("123", "abc", strict=True):
        [source] = inspected(run.target, "--time", "2024-01-01", "--at", f"member={label}", "--variable", "sst")[
            "sources"
        ]
        assert source["files"] == [str(run.source / f"{name}.pkl")]
    with pytest.raises(FirecubeError, match="same dims option"):
        run({"d": member("3", 1)})


@pytest.mark.parametrize("order", [("time", "number"), ("number", "time")])
def test_files_with_all_members_are_followed_by_files_for_each(run, order):
    whole = xr.concat([member("1"), member("3")], "number").transpose(*order, ...)
    run({"all": whole})
    options = {"dims": {"number": "number"}, "on_late": "insert"}
    cube = run({"b": member("2").expand_dims("number").transpose(*order, ...)}, **options)
    np.testing.assert_array_equal(cube.sst.transpose("time", ...), members("1", "2", "3"))
    for label, name in zip("123", ("all", "b", "all"), strict=True):
        [source] = inspected(run.target, "--at", f"number={label}")["sources"]
        assert source["files"] == [str(run.source / f"{name}.pkl")]


def test_a_plugin_names_the_dimensions_of_its_parts(run):
    class Forecast(FileByFile):
        def build_dataset(self, group, items, ctx):
            return [
                DatasetPart(part.dataset, part.items, dims=["lead"])
                for part in super().build_dataset(group, items, ctx)
            ]

    leads = np.array([12, 0, 6], "m8[h]").astype("m8[ns]")
    whole = xr.concat([granule(0, offset=n) for n in range(3)], xr.Variable("lead", leads)).transpose("time", ...)
    run({"a": whole.isel(lead=[0, 1]), "b": whole.isel(lead=2)}, Forecast)
    assert_cube_equals(run.target, whole.sortby("lead"))


@pytest.mark.parametrize(
    ("dims", "cause"),
    [
        ({"member": "filename:x"}, "needs one group"),
        ({"member": "filename:(x)y"}, "the name does not match"),
        ({"member": "attr:nothing"}, "it has: variant_label"),
        ({"member": "nothing"}, "which the file lacks"),
        ({"lat": "number"}, "has that name already"),
        ({"member": "sst"}, "varies along"),
    ],
)
def test_a_label_that_cannot_be_found_is_explained(run, dims, cause):
    with pytest.raises(FirecubeError, match=cause):
        run({"a": member("1")}, dims=dims)


def test_a_regular_axis_has_true_times_and_stays_regular(run):
    cube = run({"a": granule(1), "b": granule(3)}, time_step="1D", time_start="2024-01-01")
    assert cube[STATE].values.tolist() == [0, 1, 0, 1]
    assert cube.sst.sel(time="2024-01-03").isnull().all()
    group = inspected(run.target)["groups"]["default"]
    assert (group["gap_count"], group["empty_steps"], group["time_start"]) == (1, 2, "2024-01-02T00:00:00")
    with pytest.raises(
        FirecubeError, match=r"c\.pkl has the time 2024-01-05T06:00:00, which is no slot of time_step=1D"
    ):
        run({"c": granule(4, 2, hours=6)})
    run({"c": granule(5), "d": granule(0), "e": granule(2), "f": granule(4)})
    assert_cube_equals(run.target, granule(0, 6))


def test_a_cube_with_a_gap_becomes_regular_by_inserting(run):
    run({"a": granule(0), "b": granule(2)})
    with pytest.raises(FirecubeError, match=r"lacks the slot 2024-01-02.*on_late=insert"):
        run({"c": granule(3)}, time_step="P1D")
    assert run(time_step="1 day", on_late="insert")[STATE].values.tolist() == [1, 0, 1, 1]
    run({"d": granule(1)})
    assert_cube_equals(run.target, granule(0, 4))


@pytest.mark.parametrize(
    ("calendar", "dates"),
    [
        ("360_day", [(2000, 12, 16), (2001, 1, 16), (2001, 2, 16), (2001, 3, 16)]),
        ("noleap", [(2000, 1, 16, 12), (2000, 2, 15), (2000, 3, 16, 12), (2000, 4, 16)]),
        ("standard", [(2000, 1, 31), (2000, 2, 29), (2000, 3, 31), (2000, 4, 30)]),
        ("standard", [(2300, 1, 1), (2300, 2, 1), (2300, 3, 1), (2300, 4, 1)]),
    ],
)
def test_monthly_slots_in_any_calendar_with_bounds(run, calendar, dates):
    times = [cftime.datetime(*date, calendar=calendar) for date in dates]

    def month(time):
        variables = {"n": ("time", np.array([7], "i2")), "edges": (("time", "two"), [[time, time]])}
        return xr.Dataset(variables, {"time": ("time", [time], {"bounds": "edges"})})

    cube = run({"a": month(times[0]), "d": month(times[3])}, time_step="1month")
    assert [str(each)[:13].replace("T", " ") for each in cube.time.values] == [str(each)[:13] for each in times]
    np.testing.assert_array_equal(cube.n, [7, np.nan, np.nan, 7])


def test_years_that_are_stamped_in_their_middle(run):
    times = np.array(["1999-07-02T12", "2000-07-02T00", "2001-07-02T12", "2002-07-02T12"], "M8[ns]")
    files = {f"y{n}": granule(n).assign_coords(time=times[n : n + 1]) for n in (0, 1, 3)}
    np.testing.assert_array_equal(run(files, time_step="1year").time, times)


def test_an_odd_first_file_does_not_set_the_pace(run):
    files = {"a": granule(0, 2, hours=1).isel(time=[1]), "b": granule(1), "c": granule(2)}
    run(files, time_step="1D", on_error="skip")
    assert_cube_equals(run.target, granule(1, 2))


@pytest.mark.parametrize("options", [{"time_step": "1m"}, {"time_step": "0D"}, {"time_start": "2024"}])
def test_a_step_that_is_unclear_is_refused(run, options):
    with pytest.raises(FirecubeError, match="time_step"):
        run({"a": granule(0)}, **options)


def test_the_coverage_is_the_cubes(run):
    def covering(day):
        return granule(day).assign_attrs(
            time_coverage_start=f"2024010{day + 1}T000000Z", time_coverage_end=f"2024010{day + 2}T000000Z"
        )

    run({"b": covering(1), "c": covering(2)})
    assert list(run({"d": covering(3)}).attrs.values()) == ["20240102T000000Z", "20240105T000000Z"]
    assert list(run({"a": covering(0)}, on_late="insert").attrs.values()) == ["20240101T000000Z", "20240105T000000Z"]
    invoke("delete", run.target, "--time", "2024-01-04/", "--yes")
    assert list(open_cube(run.target).attrs.values()) == ["20240101T000000Z", "2024-01-03T00:00:00Z"]


def test_delete_asks_first_and_explains_an_empty_period(run):
    run({"a": granule(0, 2)})
    before = snapshot(run.target)
    assert CliRunner().invoke(cli, ["delete", str(run.target), "--time", "2024-01"], input="n\n").exit_code == 1
    assert "No time step with data" in invoke("delete", run.target, "--time", "2025/2026", "--yes").stderr
    assert "ends before it begins" in invoke("delete", run.target, "--time", "2025/2024", "--yes").stderr
    assert snapshot(run.target) == before


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("encoding", [{}, {"dtype": "datetime64[ms]", "units": "milliseconds since 1970-01-01"}])
@pytest.mark.parametrize("first", ["time", "lat"])
def test_a_cube_of_xarrays_is_continued_after_a_deletion(run, encoding, first):
    def days(*arguments):
        return granule(*arguments).transpose(first, ...)

    other_dates = {"epoch": np.array(["2024-01-02"], "M8[ns]")}
    days(0, 2).assign_coords(other_dates).to_zarr(run.target, group="default", encoding={"time": encoding})
    assert "Emptied 1 time step" in invoke("delete", run.target, "--time", "2024-01-01", "--yes").stdout
    np.testing.assert_array_equal(run({"c": days(2)}).sst.isel(lat=0, lon=0), [np.nan, 2400, 4800])
    np.testing.assert_array_equal(run({"a": days(0)}).sst, days(0, 3).sst)
    assert invoke("verify", run.target).exit_code == 0


def test_a_cube_at_the_root(run):
    ingest(FileByFile, save(run.source, a=granule(0)), run.target, group="/")
    ingest(FileByFile, save(run.source, b=granule(1)), run.target, group="/")
    assert_cube_equals(run.target, granule(0, 2), None)


def test_the_bounds_of_a_deleted_step_are_not_listed_as_missing(run):
    file = granule(0, 2)
    file["time_bnds"] = file.time.expand_dims(nv=2, axis=1)
    file.time.attrs["bounds"] = "time_bnds"
    run({"a": file})
    invoke("delete", run.target, "--time", "2024-01-02", "--yes")
    variables = inspected(run.target)["groups"]["default"]["variables"]
    assert (variables["sst"]["missing_count"], variables["time_bnds"]["missing_count"]) == (1, 0)


def on_levels(day, levels):
    return xr.Dataset(
        {"v": (("time", "lev"), [day + np.arange(len(levels))])}, {"time": granule(day).time, "lev": levels}
    )


@pytest.mark.parametrize("types", [("f4", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("runs", [1, 2])
def test_a_level_is_the_same_in_single_and_double_precision(run, types, runs):
    files = {f"day{day}": on_levels(day, np.array([0.1, 0.5, 992.556], dtype)) for day, dtype in enumerate(types)}
    if runs == 2:
        run({"day0": files.pop("day0")}, dims={"lev": "lev"})
    cube = run(files, dims={"lev": "lev"})
    assert cube.v.values.tolist() == [[0, 1, 2], [1, 2, 3]]
    np.testing.assert_array_equal(cube.lev, np.array([0.1, 0.5, 992.556], types[0] if runs == 2 else "f8"))


@pytest.mark.parametrize("types", [("f4", "f8"), ("f8", "f4")])
def test_the_bounds_of_a_level_may_differ_only_by_precision(run, types):
    def bounded(day, dtype, top=0.15):
        file = on_levels(day, np.array([0.1], dtype)).assign(edges=(("lev", "two"), np.array([[0.05, top]], dtype)))
        return file.assign_coords(lev=file.lev.assign_attrs(bounds="edges"))

    cube = run({"a": bounded(0, types[0]), "b": bounded(1, types[1])}, dims={"lev": "lev"})
    assert cube.v.values.tolist() == [[0], [1]]
    np.testing.assert_array_equal(cube.edges, np.array([[0.05, 0.15]], types[0]))
    with pytest.raises(FirecubeError, match="different values"):
        run({"c": bounded(2, "f8", 0.15001)}, dims={"lev": "lev"})


def test_close_levels_of_one_file_stay_apart(run):
    assert run({"a": on_levels(0, [0.5, 0.5 + 1e-9])}, dims={"lev": "lev"}).v.values.tolist() == [[0, 1]]


@pytest.mark.parametrize("runs", [1, 3])
def test_signed_and_decimal_labels_are_numbers(run, runs):
    files = {f"a_{label}": granule(0, offset=float(label)) for label in ("10", "0.5", "-5")}
    for some in [files] if runs == 1 else [{name: file} for name, file in files.items()]:
        cube = run(some, dims={"depth": "filename:a_(.+)[.]"}, on_late="insert")
    assert cube.depth.values.tolist() == [-5, 0.5, 10]
    for depth in cube.depth.values:
        np.testing.assert_array_equal(cube.sst.sel(depth=depth), files[f"a_{depth:g}"].sst)


def test_the_advice_for_words_beside_numbers_works(run):
    files = {"a_1": granule(0), "a_ctl": granule(0, offset=1)}
    with pytest.raises(FirecubeError, match=r"a_ctl\S* has text, but \S*a_1\S* has numbers") as refused:
        run(files, dims={"member": "filename:a_(.+)[.]"})
    cube = run(dims=json.loads(re.search("dims=({.*})", str(refused.value))[1]))
    assert cube.member.values.tolist() == ["_1", "_ctl"]
    np.testing.assert_array_equal(cube.sst[0], [file.sst[0] for file in files.values()])
