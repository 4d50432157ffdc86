"""Firecube against the reference, xarray and a bare loop: `uv run benchmarks/compare.py`.

Everyone writes the same chunks with the same codec, and every output is checked against the input. The reference
gets the fastest of several settings; we run with default options.
"""

import functools
import itertools
import sys
from pathlib import Path

import click
import harness
import inputs
from harness import OURS, WORK, fresh, ingest, measure, median, table

REFERENCE_SETTINGS = [
    {"pipeline_workers": workers, "pipeline_batch_size": size}
    for workers, size in itertools.product((1, 2), (10, 50, 250))
]


def peer(name, source, *rest):
    return lambda target: [sys.executable, harness.HERE / "peers.py", name, source, target, *rest]


def best_reference(plugin, source, *flags, **options):
    run = functools.partial(ingest, harness.reference(), plugin, source)
    candidates = [
        lambda target, own=own: run(target, "-w", "direct", *flags, **options, **own) for own in REFERENCE_SETTINGS
    ]
    if not (remembered := WORK / f"{source.name}.best").exists():
        walls = [measure(candidate(fresh("tuning"))).wall for candidate in candidates]
        remembered.write_text(str(walls.index(min(walls))))
    best = int(remembered.read_text())
    print(f"The reference is fastest with {REFERENCE_SETTINGS[best]}.", flush=True)
    return candidates[best]


def race(title, contenders, repeats, check):
    """In turn, so that a noisy minute hits everyone."""
    costs = {name: [] for name in contenders}
    for repeat, (name, command) in itertools.product(range(repeats), contenders.items()):
        costs[name].append(measure(command(target := fresh("race"))))
        if repeat == 0:
            check(target)
    medians = {name: median(each) for name, each in costs.items()}
    base = medians["reference"]
    rows = [
        (
            name,
            f"{cost.wall:.2f}",
            f"{base.wall / cost.wall:.2f}",
            f"{cost.cpu:.2f}",
            f"{cost.cpu / base.cpu:.2f}",
            f"{cost.memory:.0f}",
            f"{cost.memory / base.memory:.2f}",
        )
        for name, cost in medians.items()
    ]
    table((title, "Wall s", "Speed-up", "CPU s", "CPU ratio", "Memory MB", "Memory ratio"), rows)
    return medians


def cubes(title, count, shape, time_chunk, repeats):
    source = inputs.netcdf_files(WORK, count, shape)
    chunks = {"zarr_chunk_shape": {"time": time_chunk, "lat": shape[1], "lon": shape[2]}}
    contenders = {
        "reference": best_reference("plain_xarray", source, **chunks),
        "open_mfdataset": peer("open_mfdataset", source, time_chunk),
        "ours, same plugin": functools.partial(ingest, OURS, "plain_xarray", source, **chunks),
        "ours, built-in": functools.partial(ingest, OURS, "netcdf", source, **chunks),
        "floor": peer("zarr_floor", source, time_chunk),
    }
    return race(title, contenders, repeats, functools.partial(inputs.check_cube, source)), contenders["ours, built-in"]


def tables(title, repeats):
    source = inputs.csv_files(WORK, 100, 50_000)
    contenders = {
        "reference": best_reference("plain_csv", source, "--output-format", "parquet", "--input-filters", '["*.csv"]'),
        "ours, built-in": functools.partial(ingest, OURS, "csv", source),
        "floor": peer("parquet_floor", source),
    }
    return race(title, contenders, repeats, functools.partial(inputs.check_table, source))


def waits(first_ingest, ours, repeats):
    measure(rerun := ours(fresh("rerun")))
    commands = rerun, [OURS, "--help"], [harness.reference(), "--help"]
    again, own_help, their_help = (median([measure(each) for _ in range(3 * repeats)]).wall for each in commands)
    pairs = ("Rerun with nothing new, against the first ingest", first_ingest, again), ("--help", their_help, own_help)
    rows = [(name, f"{theirs:.2f}", f"{own:.2f}", f"{theirs / own:.1f}") for name, theirs, own in pairs]
    table(("", "Reference s", "Ours s", "Speed-up"), rows)


def requests():
    source, chunks = inputs.netcdf_files(WORK, 50, (2, 18, 36)), {"zarr_chunk_shape": {"time": 1}}
    with harness.s3_server() as count:
        harness.bucket().put(f"{source}/", "bench/raw/", recursive=True)
        theirs = functools.partial(ingest, harness.reference(), "plain_xarray", "s3://bench/raw", **chunks)
        commands = {
            "reference, direct": theirs("s3://bench/direct", "-w", "direct"),
            "reference, staged in one batch": theirs("s3://bench/staged", "-w", "staged", pipeline_batch_size=50),
            "ours": ingest(OURS, "netcdf", "s3://bench/raw", "s3://bench/ours", **chunks),
        }
        rows = [(name, f"{count(command) / 50:.1f}") for name, command in commands.items()]
        harness.bucket().get("bench/ours/default/", f"{(copy := fresh('s3'))}/default/", recursive=True)
    inputs.check_cube(source, copy)
    table(("50 files of 2 chunks, S3 to S3", "Requests a file"), rows)


def plot(results, path):
    import matplotlib.pyplot as plt

    plt.rcParams["svg.fonttype"] = "none"
    figure, panels = plt.subplots(
        len(results),
        figsize=(7, 5.5),
        height_ratios=list(map(len, results.values())),
        layout="constrained",
        squeeze=False,
    )
    for panel, (title, costs) in zip(panels.flat, results.items(), strict=True):
        colours = ["#d9541e" if name.startswith("ours") else "#9aa5b1" for name in costs]
        panel.bar_label(panel.barh(list(costs), [cost.wall for cost in costs.values()], color=colours), fmt=" %.1f s")
        panel.set(xticks=[], xmargin=0.12)
        panel.set_title(title, loc="left", fontsize=10)
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["large", "small", "csv", "s3"]))
@click.option("--repeats", default=3, show_default=True)
@click.option("--plot", "picture", type=click.Path(path_type=Path), help="Needs `uv run --with matplotlib`.")
def main(parts, repeats, picture):
    harness.install_plugins()
    results = {}
    if not parts or "large" in parts:
        title = "240 files of 4 x 360x720"
        results[title], _ = cubes(title, 240, (4, 360, 720), 1, repeats)
    if not parts or "small" in parts:
        title = "1,000 files of 2 x 18x36"
        results[title], ours = cubes(title, 1000, (2, 18, 36), 100, repeats)
        waits(results[title]["reference"].wall, ours, repeats)
    if not parts or "csv" in parts:
        title = "100 CSV files of 50,000 rows"
        results[title] = tables(title, repeats)
    if not parts or "s3" in parts:
        requests()
    if picture:
        plot(results, picture)


if __name__ == "__main__":
    main()
