"""`firecube inspect`."""

import datetime
import json
import re
from collections.abc import Iterator
from typing import Any

import click

from firecube.cli.flags import anonymous_option
from firecube.cli.settings import existing_target
from firecube.cli.terminal import counted
from firecube.engine.format import Target
from firecube.engine.journal import Journal
from firecube.engine.publish import Leftovers
from firecube.errors import ConfigurationError
from firecube.formats.zarr.inspection import groups_of

_LISTED = 10
_MOMENT = re.compile(r"\d{4}(-\d\d(-\d\d(T\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?)?)?")


def _moment(_ctx: click.Context, _parameter: click.Parameter, text: str | None) -> str | None:
    moment = text and text.strip().upper().replace(" ", "T").removesuffix("Z").removesuffix("+00:00")
    if moment is not None and not _MOMENT.fullmatch(moment):
        raise click.BadParameter("write it as 2024-01-31 or 2024-01-31T06:00, in UTC.")
    return moment.rstrip("0").removesuffix(".") if moment and "." in moment else moment


@click.command()
@click.argument("target")
@click.option("--time", "moment", callback=_moment, help="Show which files gave this time, or this whole day or month.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@anonymous_option
def inspect(target: str, moment: str | None, as_json: bool, storage_anonymous: bool) -> None:
    """Show what TARGET holds: groups, variables, times, gaps, commits and unfinished work."""
    place = existing_target(target, anonymous=storage_anonymous)
    journal = Journal(store := place.open())
    if {".zgroup", ".zarray"} & set(store.children("")):
        raise ConfigurationError(f"{place.address} is a Zarr v2 store, and Firecube reads only v3.")
    opened = Target(store, journal.peek())
    leftovers = Leftovers(store)
    last = opened.head.number
    unfinished = None if journal.finished(last) else last
    heads = store.map(journal.finished, range(last, max(last - _LISTED, 0), -1))
    report: dict[str, Any] = {
        "target": place.address,
        "format": "zarr" if "zarr.json" in store.children("") else opened.head.format,
        "groups": {},
        "commit_count": last,
        "commits": [
            head.model_dump(include={"number", "action", "plugin", "run_id", "items"})
            | {"time": datetime.datetime.fromtimestamp(int(head.time), datetime.UTC).isoformat()}
            for head in filter(None, heads)
        ],
        "unfinished": {
            "commit": unfinished,
            "staged_batches": len(leftovers.receipts),
            "staged_bytes": sum(stat.size for stat in leftovers.staged.values()),
        },
    }
    if moment and report["format"] != "zarr":
        raise ConfigurationError(f"--time is for cubes, and {place.address} is none.")
    if not unfinished:  # Half-moved data matches neither the old records nor the new.
        report |= _contents(opened, report["format"], moment)
    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(_text(report, moment)))


def _contents(target: Target, kind: str | None, moment: str | None) -> dict[str, Any]:
    if kind == "parquet":
        from firecube.formats.parquet.inspection import describe

        return describe(target)
    groups = groups_of(target) if kind == "zarr" else []
    contents: dict[str, Any] = {"groups": {group.path: group.describe() for group in groups}}
    if moment:
        contents["steps_at_time"] = sum(len(group.rows_at(moment)) for group in groups)
        contents["sources"] = [
            {"group": group.path, "first": group.show(rows[0]), "last": group.show(rows[-1])}
            | {"files": published.origin.files, "commit": published.commit}
            for group in groups
            for published, rows in group.origins_of(group.rows_at(moment))
        ]
    return contents


def _text(report: dict[str, Any], moment: str | None) -> Iterator[str]:
    yield f"{report['target']} ({report['format'] or 'nothing published'})"
    for name, group in report["groups"].items():
        yield f"\nGroup {name or '/'}"
        yield from _cube_text(group) if "variables" in group else _table_text(group)
    yield f"\n{counted(report['commit_count'], 'commit')}"
    for commit in report["commits"]:
        what = f"{commit['plugin']}, {counted(commit['items'], 'item')}" if commit["plugin"] else commit["action"]
        yield f"  {commit['number']:>4}  {commit['time']}  {what}  ({commit['run_id']})"
    unfinished = report["unfinished"]
    if unfinished["commit"]:
        yield f"\nCommit {unfinished['commit']} is unfinished. The next run, or `firecube clean`, finishes it."
    elif unfinished["staged_batches"] or unfinished["staged_bytes"]:
        yield (
            f"\nUnfinished: {counted(unfinished['staged_batches'], 'batch')} staged ({unfinished['staged_bytes']:,} "
            "bytes). A later run keeps those that it needs; `firecube clean` removes them."
        )
    if "sources" in report:
        yield f"\n{counted(report['steps_at_time'], 'step')} at {moment}"
        for source in report["sources"]:
            span = " to ".join(dict.fromkeys((source["first"], source["last"])))
            yield f"  {span} in {source['group'] or '/'}, commit {source['commit']}: {', '.join(source['files'])}"


def _cube_text(group: dict[str, Any]) -> Iterator[str]:
    if group["time_steps"]:
        calendar = f" ({group['calendar']})" if group["calendar"] not in (None, "proleptic_gregorian") else ""
        yield f"  {counted(group['time_steps'], 'time step')}, {group['time_start']} to {group['time_end']}{calendar}"
        yield f"  {counted(group['gap_count'], 'gap')}"
        yield from (f"    between {gap['after']} and {gap['before']}" for gap in group["gaps"][:_LISTED])
    width = max(map(len, group["variables"]), default=0)
    for name, each in group["variables"].items():
        dims = each["dimensions"] or range(len(each["shape"]))
        shape = ", ".join(f"{dim}: {size}" for dim, size in zip(dims, each["shape"], strict=True))
        yield f"  {name:<{width}}  {each['type']:<8} ({shape}) {each['units'] or ''}".rstrip()


def _table_text(group: dict[str, Any]) -> Iterator[str]:
    yield f"  {counted(group['rows'], 'row')} in {counted(group['parts'], 'part')}"
    width = max(map(len, group["columns"]), default=0)
    yield from (f"  {name:<{width}}  {kind}" for name, kind in group["columns"].items())
