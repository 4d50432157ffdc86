"""`firecube verify`."""

import json
import sys
from contextlib import suppress
from typing import Any

import click

from firecube.cli.flags import anonymous_option
from firecube.cli.settings import existing_target
from firecube.cli.terminal import counted
from firecube.engine import upkeep
from firecube.engine.format import Target
from firecube.engine.journal import Journal
from firecube.errors import DamagedDataError, IngestorError
from firecube.formats.zarr.inspection import CubeGroup, groups_of


@click.command()
@click.argument("target")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@anonymous_option
def verify(target: str, as_json: bool, storage_anonymous: bool) -> None:
    """Read every published object of TARGET and compare it with its recorded size and checksum.

    Exits with 1 if one is missing or damaged, and names the source files that restore it.
    """
    place = existing_target(target, anonymous=storage_anonymous)
    journal = Journal(store := place.open())
    number = journal.last_number()
    if (head := journal.finished(number)) is None:
        raise IngestorError(f"Commit {number} is unfinished. Run the ingest again, or `firecube clean`, to finish it.")
    opened = Target(store, head)
    checked, damage = upkeep.verify(opened)
    if damage and journal.has_entry(number + 1):
        raise IngestorError(f"A run changed {place.address} during the check. Verify it again.")
    if not checked:
        raise IngestorError(f"{place.address} has no recorded checksums: only what a template plugin publishes has.")
    problems = _with_sources(opened, damage)
    if as_json:
        click.echo(json.dumps({"target": place.address, "objects": checked, "problems": problems}, indent=2))
    else:
        _print(checked, problems, head.format)
    sys.exit(1 if problems else 0)


def _with_sources(target: Target, damage: list[upkeep.Damage]) -> list[dict[str, Any]]:
    if not damage:
        return []
    groups: list[CubeGroup] = []
    with suppress(DamagedDataError):  # The metadata itself is among the damage.
        groups = groups_of(target) if target.head.format != "parquet" else []
    parts = {each.origin.output: each.origin.files for each in target.ledger.origins()}

    def sources(key: str) -> list[str]:
        return parts.get(key) or next(filter(None, (group.files_behind(key) for group in groups)), [])

    return [{"key": key, "problem": problem, "sources": sources(key)} for key, problem in damage]


def _print(checked: int, problems: list[dict[str, Any]], kind: str | None) -> None:
    for each in problems:
        click.echo(f"{each['key']}: {each['problem']}")
        for source in each["sources"]:
            click.echo(f"  from {source}")
    if not problems:
        click.echo(f"All {checked:,} objects are as they were written.")
        return
    remedy = (
        "Delete the damaged parts, then ingest those files with parquet_append=true."
        if kind == "parquet"
        else "Ingest those files with force_reingest=true. For the top zarr.json, delete that file first; "
        "for any other, delete its group's folder and ingest all the files."
    )
    click.echo(f"{len(problems):,} of {counted(checked, 'object')} missing or damaged. {remedy}")
