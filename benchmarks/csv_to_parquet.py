"""CSV to Parquet against DuckDB and Polars: time, the size of the output, and a worker's memory."""

import functools
import gzip
import sys

import click
import inputs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset
from harness import OURS, WORK, cached, fresh, ingest, measure, median, table, undisturbed

ROWS = 9_000_000
"""About 490 MB of text."""
PARTS = ("many", "one", "firms", "reports", "samples", "bands", "small", "memory", "bomb")
PEERS = {
    "DuckDB": "import duckdb, sys; duckdb.sql(f\"COPY (FROM read_csv('{sys.argv[1]}/*.csv')) TO '{sys.argv[2]}'\")",
    "Polars": "import polars, sys; polars.scan_csv(f'{sys.argv[1]}/*.csv', try_parse_dates=True)"
    ".sink_parquet(sys.argv[2], compression='snappy')",
}


def firms(rng, rows):
    """Fire detections in the columns and the spelling of NASA's FIRMS. Those of one overpass lie close together."""
    passes = np.arange(rows) // 300
    minutes = np.cumsum(rng.integers(1, 30, passes[-1] + 1))[passes]

    def near(limit):
        return (rng.uniform(-limit, limit, passes[-1] + 1)[passes] + rng.normal(0, 1, rows)).round(5)

    return {
        "latitude": near(70),
        "longitude": near(170),
        "bright_ti4": np.minimum(295 + rng.gamma(4, 9, rows), 367).round(2),
        "scan": rng.uniform(0.32, 0.8, rows).round(2),
        "track": rng.uniform(0.36, 0.78, rows).round(2),
        "acq_date": np.datetime64("2024-01-01") + (minutes // 1440).astype("m8[D]"),
        "acq_time": pc.utf8_lpad(pa.array(minutes % 1440 // 60 * 100 + minutes % 60).cast(pa.string()), 4, "0"),
        "satellite": pa.array(["N", "N20", "N21"]).take(passes % 3),
        "instrument": pa.repeat("VIIRS", rows),
        "confidence": pa.array(["l", "n", "h"]).take(rng.choice(3, rows, p=[0.1, 0.85, 0.05])),
        "version": pa.repeat("2.0NRT", rows),
        "bright_ti5": rng.normal(295, 8, rows).round(2),
        "frp": rng.lognormal(1.3, 1, rows).round(2),
        "daynight": pa.array(["D", "N"]).take(minutes // 720 % 2),
    }


def reports(rng, rows):
    """Irregular times in no order, and quoted text with commas and quotes in it."""
    words = pa.array("".join(rng.choice(list("aeioubdgklmnprst"), rng.integers(3, 10))) for _ in range(5000))

    def word():
        return words.take(rng.zipf(1.3, rows) % len(words))

    return {
        "id": np.cumsum(rng.integers(1, 50, rows)),
        "time": np.datetime64("2020-01-01", "ms") + rng.integers(0, 10**11, rows).astype("m8[ms]"),
        "station": words.take(rng.integers(0, len(words), rows)),
        "depth": pa.array(rng.gamma(2, 300, rows).round(1), mask=rng.random(rows) < 0.1),
        "count": rng.geometric(0.001, rows),
        "remark": pc.binary_join_element_wise(word(), ", ", word(), " ", word(), ' "', word(), '"', ""),
    }


def samples(rng, rows):
    """Floats with all their digits, as programs print them unless they are told to round."""
    return {f"value{place}": rng.normal(10, 8, rows) for place in range(6)}


def bands(rng, rows):
    return {f"band{place}": rng.normal(10, 8, rows).round(2) for place in range(300)}


def one_file(columns, rows, quoting):
    if not (folder := WORK / f"csv-{columns.__name__}-{rows}").exists():
        (draft := fresh("draft")).mkdir()
        options = pyarrow.csv.WriteOptions(quoting_style=quoting)
        pyarrow.csv.write_csv(pa.table(columns(np.random.default_rng(0), rows)), draft / "all.csv", options)
        draft.rename(folder)
    return folder


def check(source, target):
    """Against pyarrow's own reading of the text, row by row."""
    expected = pa.concat_tables(map(pyarrow.csv.read_csv, sorted(source.iterdir())))
    stored = pyarrow.dataset.dataset(sorted(target.glob("*.parquet"))).to_table().cast(expected.schema)
    assert stored.equals(expected), f"{target} differs from {source}"


def peer(script, source, target):
    target.mkdir()
    return [sys.executable, "-c", script, source, target / "all.parquet"]


def race(title, source, repeats):
    contenders = {name: functools.partial(peer, script, source) for name, script in PEERS.items()}
    contenders["ours"] = functools.partial(ingest, OURS, "csv", source)
    costs, sizes = {name: [] for name in contenders}, {}
    target = fresh("table")

    def run(command):
        cached(source)
        return measure(command(fresh("table")), together=False)

    for repeat in range(repeats):
        for name, command in contenders.items():
            costs[name].append(undisturbed(functools.partial(run, command)))
            if not repeat:
                check(source, target)
                sizes[name] = sum(path.stat().st_size for path in target.glob("*.parquet")) / 1e6
    medians = {name: median(each) for name, each in costs.items()}
    fastest = min(medians[name].wall for name in PEERS)
    rows = [
        (name, f"{wall:.2f}", f"{fastest / wall:.2f}", f"{cpu:.2f}", f"{largest:.0f}", f"{sizes[name]:.0f}")
        for name, (wall, cpu, _, largest, _) in medians.items()
    ]
    table((title, "Wall s", "Speed-up", "CPU s", "Largest process MB", "Output MB"), rows)


def memory():
    rows, geospatial = [], {"parquet_partition_by": ["day(time)"], "parquet_geometry": ["lon", "lat"]}
    for count, length, options in ((1, ROWS // 10, {}), (1, ROWS, {}), (1, ROWS, geospatial), (20, ROWS // 5, {})):
        source = inputs.csv_files(WORK, count, length)
        size = sum(path.stat().st_size for path in source.iterdir()) / count / 1e6
        cost = measure(ingest(OURS, "csv", source, fresh("table"), **options))
        rows.append((f"{count} of {size:,.0f} MB", ", ".join(options), f"{cost.cpu:.1f}", f"{cost.largest:.0f}"))
    geospatial |= {"parquet_geometry": ["longitude", "latitude"], "join_date_time": {"time": ["acq_date", "acq_time"]}}
    command = ingest(OURS, "csv", one_file(firms, ROWS * 2 // 3, "none"), fresh("table"), **geospatial)
    cost = measure(["env", "OMP_NUM_THREADS=64", *command])  # Arrow then counts so many cores.
    rows.append(("FIRMS, as on 64 cores", ", ".join(geospatial), f"{cost.cpu:.1f}", f"{cost.largest:.0f}"))
    (path := fresh("long.csv")).write_bytes(text := next(inputs.csv_files(WORK, 1, ROWS).iterdir()).read_bytes())
    with path.open("ab") as file:
        file.writelines([text.partition(b"\n")[2]] * 9)
    cost = measure(ingest(OURS, "csv", path, fresh("table")))
    rows.append((f"1 of {path.stat().st_size / 1e6:,.0f} MB", "", f"{cost.cpu:.1f}", f"{cost.largest:.0f}"))
    path.unlink()
    table(("Files", "Options", "CPU s", "Largest process MB"), rows)


def bomb():
    (path := fresh("bomb.csv.gz")).write_bytes(gzip.compress(b"a,b\n") + gzip.compress(b"0,0\n" * 2**24) * 160)
    cost = measure(["sh", "-c", '"$@" 2>&1 | grep "than the limit"', "-", *ingest(OURS, "csv", path, fresh("table"))])
    size = path.stat().st_size / 1e6
    print(f"{size:.0f} MB that unpack to 10 GiB are refused after {cost.cpu:.1f} CPU s, in {cost.largest:.0f} MB")
    path.unlink()


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--repeats", default=3, show_default=True)
def main(parts, repeats):
    if not parts or "many" in parts:
        race("200 files", inputs.csv_files(WORK, 200, ROWS // 200), repeats)
    if not parts or "one" in parts:
        race("One file", inputs.csv_files(WORK, 1, ROWS), repeats)
    if not parts or "firms" in parts:
        race("FIRMS", one_file(firms, ROWS * 2 // 3, "none"), repeats)
    if not parts or "reports" in parts:
        race("Reports", one_file(reports, ROWS * 2 // 3, "needed"), repeats)
    if not parts or "samples" in parts:
        race("Samples", one_file(samples, ROWS // 2, "none"), repeats)
    if not parts or "bands" in parts:
        race("Bands", one_file(bands, ROWS // 30, "none"), repeats)
    if not parts or "small" in parts:
        race("2,000 small files", inputs.csv_files(WORK, 2000, 100), repeats)
    if not parts or "memory" in parts:
        memory()
    if not parts or "bomb" in parts:
        bomb()


if __name__ == "__main__":
    main()
