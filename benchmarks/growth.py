"""How memory, time and requests grow, at the usual size and at ten times it: `uv run benchmarks/growth.py`."""

import collections
import json
import os
import shutil
import time

import click
import harness
import inputs
import numpy as np
from harness import OURS, WORK, fresh, ingest, measure, median, table

from firecube.contract.step import Step
from firecube.engine.session import Run, Session
from firecube.executors import local
from firecube.executors.workers import ThisProcess
from firecube.ingestor.api import GenericZarrIngestor, IngestContext
from firecube.storage.place import Place


def memory():
    one_step, long = {"time": 1}, {"time": 240, "lat": 30, "lon": 30}
    cases = [
        ("xarray plugin, loaded", "plain_xarray", one_step, 10),
        ("xarray plugin, loaded, batches of 40", "plain_xarray", one_step, 40),
        ("xarray plugin, lazy, batches of 40", "lazy_xarray", one_step, 40),
        ("netcdf", "netcdf", one_step, 10),
        ("netcdf, every chunk assembled", "netcdf", long, 10),
    ]
    rows = []
    for name, plugin, chunks, size in cases:
        row = [name]
        for count in (80, 800):
            source, target = inputs.netcdf_files(WORK, count, (4, 360, 720)), fresh("memory")
            cost = measure(ingest(OURS, plugin, source, target, zarr_chunk_shape=chunks, pipeline_batch_size=size))
            row += [f"{cost.largest:.0f}", f"{cost.wall:.1f}"]
            if count == 80:
                inputs.check_cube(source, target)
        rows.append(row)
    table(("Largest process", "80 files, MB", "s", "800 files, MB", "s"), rows)


class Days(GenericZarrIngestor):
    """Takes the step from the file's name, so that a long history is quick to make. It fits the netcdf inputs."""

    PRODUCT_NAME = name = "days"
    time_dim_name = "time"

    def build_dataset(self, group, items, ctx):
        import xarray as xr

        hours = np.array([int(item[-9:-3]) for item in items]).astype("m8[h]")
        return xr.Dataset(
            {"sst": (("time", "lat", "lon"), np.ones((len(items), 2, 2), "f4"), {"units": "K"})},
            coords={
                "time": np.datetime64("1980-01-01", "ns") + hours,
                "lat": ("lat", [-89.75, 89.75], {"units": "degrees_north"}),
                "lon": ("lon", [0.25, 359.75], {"units": "degrees_east"}),
            },
        )


def empty_files(count):
    """In folders of a hundred."""
    if not (root := WORK / f"empty-{count}").exists():
        for index in range(count):
            (folder := root / f"{index // 100:04d}").mkdir(parents=True, exist_ok=True)
            (folder / f"{index:06d}.nc").touch()
    return root


def planning():
    rows = []
    for count in (10_000, 100_000):
        cost = median(
            [measure(ingest(OURS, "netcdf", empty_files(count), fresh("plan"), "--dry-run")) for _ in range(3)]
        )
        rows.append((f"{count:,}", f"{cost.wall:.2f}", f"{cost.largest:.0f}"))
    table(("Items planned", "Wall s", "Memory MB"), rows)


def history():
    newest, cube, rows = inputs.netcdf_files(WORK, 1, (1, 2, 2)), fresh("history"), []
    with harness.s3_server() as count:
        for commits, folder in enumerate(sorted(empty_files(100_000).iterdir()), 1):
            Days().run(IngestContext(str(folder), str(cube), options={"pipeline_batch_size": 100}))
            if commits not in (1, 100, 1000):
                continue
            costs = [measure(ingest(OURS, "netcdf", newest, shutil.copytree(cube, fresh("copy")))) for _ in range(5)]
            assert all(json.loads(cost.output)["commit"] == commits + 1 for cost in costs)
            harness.bucket().put(f"{cube}/", f"bench/{commits}/", recursive=True)
            requests = count(ingest(OURS, "netcdf", newest, f"s3://bench/{commits}"))
            rows.append((f"{commits:,} commits, {100 * commits:,} items", f"{median(costs).wall:.2f}", requests))
    table(("Appending one file after", "Wall s", "S3 requests"), rows)


def serial_share():
    """Seconds in each step, with batches of 10 items and one chunk an item, on one process."""
    rows = []
    for count in (10_000, 100_000):
        seconds, last = collections.Counter(), [Step.PLAN, time.perf_counter()]

        def progress(step, done, total, seconds=seconds, last=last):
            seconds[last[0]] += time.perf_counter() - last[1]
            last[:] = step, time.perf_counter()

        options = {"zarr_chunk_shape": {"time": 1}}
        run = Run("serial", Days, Place.parse(str(empty_files(count))), Place.parse(str(fresh("serial"))), options)
        with Session(run) as session:
            os.sync()
            assert local.execute(session, ThisProcess(session), progress).report.counts.items_done == count
        progress(None, 0, 0)
        rows.append((f"{count:,}", *(f"{seconds[step]:.1f}" for step in (Step.PLAN, Step.PROCESS, Step.COMMIT))))
    table(("Items and chunks", "Plan s", "Process s", "Commit s"), rows)


PARTS = {"memory": memory, "planning": planning, "history": history, "serial": serial_share}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts):
    harness.install_plugins()
    for name in parts or PARTS:
        PARTS[name]()


if __name__ == "__main__":
    main()
