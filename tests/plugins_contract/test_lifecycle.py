"""When hooks run, what they see, and what happens when they fail."""

import dataclasses
from pathlib import Path

import pytest
import xarray as xr

from firecube.ingestor.api import (
    BaseIngestor,
    ConfigurationError,
    FirecubeError,
    GenericZarrIngestor,
    IngestContext,
    PluginContext,
    RuntimeIngestContext,
    merge_batch_metrics,
    register_ingestor,
)
from support import assert_cube_equals, concatenated, ingest, snapshot, write_days

HOOKS = (
    *("discover_source_files", "filter_item", "on_pipeline_start", "batch_setup", "prepare_batch_data"),
    *("build_dataset", "cleanup_batch_data", "batch_teardown", "on_batch_success", "on_batch_failure"),
    "_aggregate_metrics",
)
ONE_BATCH = ["batch_setup", "prepare_batch_data", "build_dataset", "cleanup_batch_data", "batch_teardown"]


class Plain(GenericZarrIngestor):
    PRODUCT_NAME = "plain"
    time_dim_name = "time"

    def build_dataset(self, group, items, ctx):
        return xr.concat([xr.load_dataset(ctx.materialize(item)) for item in items], "time")


def traced(*failing):
    calls = []

    def hook(name):
        def call(self, *arguments, **keywords):
            calls.append(name)
            if name in failing:
                raise RuntimeError(f"{name} broke")
            return getattr(Plain, name)(self, *arguments, **keywords)

        return call

    return type("Traced", (Plain,), {name: hook(name) for name in HOOKS}), calls


@pytest.fixture
def source(tmp_path):
    return write_days(tmp_path / "raw", range(3))


@pytest.fixture
def target(tmp_path):
    return tmp_path / "cube.zarr"


def test_hooks_run_in_the_documented_order(source, target):
    plugin, calls = traced()
    ingest(plugin, source, target, pipeline_batch_size=2)
    before = ["discover_source_files", *["filter_item"] * 3, "on_pipeline_start"]
    assert calls == [*before, *ONE_BATCH * 2, *["on_batch_success"] * 2, "_aggregate_metrics"]
    calls.clear()
    ingest(plugin, source, target)
    assert calls == before[:-1]


def test_a_failed_batch_is_cleaned_up_and_reported(source, target):
    plugin, calls = traced("build_dataset", "batch_teardown")
    with pytest.raises(FirecubeError, match=r"day00\.nc: RuntimeError: build_dataset broke"):
        ingest(plugin, source, target)
    tries = calls.count("batch_setup")
    assert [call for call in calls if call in ONE_BATCH] == ONE_BATCH * tries != []
    assert calls[-2:] == ["on_batch_failure", "_aggregate_metrics"]


def test_a_failed_setup_has_no_teardown(source, target):
    plugin, calls = traced("batch_setup")
    with pytest.raises(FirecubeError, match="batch_setup broke"):
        ingest(plugin, source, target)
    assert {call for call in calls if call in ONE_BATCH} == {"batch_setup"}


@pytest.mark.parametrize(
    "hook", ["discover_source_files", "filter_item", "on_pipeline_start", "prepare_batch_data", "batch_teardown"]
)
def test_these_failures_publish_nothing(source, target, hook):
    with pytest.raises(FirecubeError, match=f"{hook} broke"):
        ingest(traced(hook)[0], source, target)
    assert snapshot(target) == {}


def test_failures_of_cleanup_and_reporting_cost_no_data(source, target, caplog):
    manifest = ingest(traced("cleanup_batch_data", "on_batch_success", "_aggregate_metrics")[0], source, target)
    assert_cube_equals(target, concatenated(source))
    assert manifest["metrics"]["pipeline"]["hook_failures"] == 1
    assert "_aggregate_metrics broke" in manifest["warnings"][0]
    assert "cleanup_batch_data broke" in caplog.text


def test_a_constructor_that_fails_is_a_message(source, target, command):
    @register_ingestor("unready")
    class Unready(Plain):
        def __init__(self):
            raise KeyError("LUT_DIR")

    failed = command("ingest", "unready", "-i", source, "-t", target, "--dry-run", exit_code=1)
    assert "Unready() failed: KeyError: 'LUT_DIR'" in failed.stderr


def test_batches_and_context_as_hooks_see_them(source, target):
    batches, contexts = [], []

    @register_ingestor("watcher")
    class Watcher(Plain):
        def __init__(self):
            super().__init__(name=self.name, chunk_manager=None)
            assert self._log.name == "firecube.ingestor.watcher"

        def filter_item(self, item, ctx):
            return "day01" not in item

        def get_batch_groups(self, items, ctx):
            return ["left", "right/deep"]

        def prepare_batch_data(self, batch, ctx):
            batches.append(dataclasses.replace(batch))
            contexts.append(ctx)
            assert ctx.temp_root.is_dir()

    manifest = ingest(Watcher, f"file://{source}", target, pipeline_batch_size="1", x_note="7")
    for group in ("left", "right/deep"):
        assert_cube_equals(target, concatenated(source, "day0[02].nc"), group)
    first, last = batches
    assert (first.batch_id, first.data_path, first.groups) == ("watcher_batch_0000", source, ["left", "right/deep"])
    assert (last.items, last.size_bytes) == ([str(source / "day02.nc")], (source / "day02.nc").stat().st_size)
    assert [(each.metadata["batch_index"], each.metadata["is_last"]) for each in batches] == [(0, False), (1, True)]
    ctx = contexts[0]
    assert (ctx.source, ctx.target, ctx.run_id) == (str(source), f"file://{target}", manifest["run_id"])
    assert (ctx.option("pipeline_batch_size"), ctx.option("x_note"), ctx.option("on_late", "unset")) == (
        1,
        "7",
        "unset",
    )
    assert ctx.storage.output.product.product_name == "plain"
    assert not ctx.temp_root.exists()


def test_the_context_is_read_only():
    ctx = PluginContext(RuntimeIngestContext(source="here", options={"a": 1}))
    for name in ("source", "options", "anything"):
        with pytest.raises(AttributeError):
            setattr(ctx, name, None)
    with pytest.raises(TypeError):
        ctx.options["a"] = 2


def test_telemetry_and_totals_reach_the_manifest(source, target):
    class Counting(Plain):
        def prepare_batch_data(self, batch, ctx):
            with ctx.telemetry.span("read"):
                ctx.telemetry.emit("granules", len(batch.items), kind="counter", meta={"group": "default"})
            ctx.telemetry.emit("last.batch", batch.metadata["batch_index"])
            batch.metadata["cloudy"] = 5
            return {"pixels": 12 * len(batch.items), "names": [Path(item).stem for item in batch.items]}

        def _aggregate_metrics(self, ctx: RuntimeIngestContext, state):
            assert isinstance(ctx, RuntimeIngestContext)
            assert "coverage" in self.default_aggregate_metrics(ctx, state)["zarr"]
            return merge_batch_metrics(ctx, state) | {"cloudy": sum(each.metadata["cloudy"] for each in state.batches)}

    manifest = ingest(Counting, source, target, pipeline_batch_size=2)
    metrics = manifest["metrics"]
    assert (metrics["pixels"], metrics["names"], metrics["cloudy"]) == (36, ["day00", "day01", "day02"], 10)
    assert metrics["zarr"]["coverage"][0]["time_index_ranges"] == [[0, 2]]
    assert metrics["telemetry"]["gauges"] == {"last_batch": 1}
    assert metrics["telemetry"]["counters"]["granules"] == 3
    assert metrics["telemetry"]["counters"]["read_seconds"] > 0
    assert manifest["warnings"] == []


def test_a_batch_that_is_tried_again_counts_once(source, target):
    class Counting(Plain):
        def prepare_batch_data(self, batch, ctx):
            ctx.telemetry.emit("granules", len(batch.items), kind="counter")

    (source / "day03.nc").write_text("<html>")
    manifest = ingest(Counting, source, target, on_error="skip")
    assert manifest["metrics"]["telemetry"]["counters"] == {"granules": 3}


def test_materialize_keeps_the_name_and_frees_the_copy_after_its_batch(source, target, bucket, tmp_path):
    (source / "day00.nc").rename(source / "día 0 #1%20?.nc")
    (tmp_path / "aux").mkdir()
    (tmp_path / "aux/lut.txt").write_text("table")
    copies = []

    class Fetching(Plain):
        def on_pipeline_start(self, ctx, state):
            self.table = ctx.materialize(f"{bucket.uri}/aux/lut.txt")

        def prepare_batch_data(self, batch, ctx):
            assert not any(copy.exists() for copy in copies)
            assert self.table.read_text() == "table"
            copies.append(ctx.materialize(batch.items[0]))
            assert ctx.materialize(batch.items[0]) == copies[-1]

    bucket.upload(tmp_path / "aux", "aux")
    ingest(Fetching, bucket.upload(source, "raw"), target, pipeline_batch_size=1)
    assert [copy.name for copy in copies] == sorted(path.name for path in source.iterdir())
    assert_cube_equals(target, concatenated(source))


def test_run_returns_a_result(source, target):
    result = Plain().ingest(IngestContext(source=str(source), target=f"file:///{target}"))
    assert (result.output_format, result.output_path, result.metrics["count"]) == ("zarr", str(target), 3)


def test_a_class_needs_a_product_name_and_its_hook(source, target):
    with pytest.raises(TypeError, match="add PRODUCT_NAME"):
        type("Nameless", (BaseIngestor,), {})
    with pytest.raises(TypeError, match="not a subclass of BaseIngestor"):
        register_ingestor("wrong")(dict)


def test_a_missing_hook_is_named(source, target, command):
    register_ingestor("hookless")(type("Hookless", (GenericZarrIngestor,), {"PRODUCT_NAME": "p"}))
    assert (
        "must implement build_dataset" in command("ingest", "hookless", "-i", source, "-t", target, exit_code=1).stderr
    )


def test_a_legacy_annotation_is_also_rejected_as_text(source, target):
    class Legacy(Plain):
        def filter_item(self, item, ctx: "RuntimeIngestContext | None"):
            return True

    with pytest.raises(ConfigurationError, match=r"Legacy\.filter_item.*PluginContext"):
        ingest(Legacy, source, target)


def test_a_plugin_that_wants_a_later_firecube_gets_a_warning(caplog):
    for version in ("0.1.7", "0.10.0"):
        register_ingestor("eager")(type("Eager", (Plain,), {"firecube_core_min_version": version}))
    assert [record.args[1] for record in caplog.records] == ["0.10.0"]
