"""`firecube status`."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

import click
from rich.console import Console
from rich.live import Live
from rich.text import Text

from firecube.contract.status import Phase
from firecube_operator.api import ApiError
from firecube_operator.cli import view
from firecube_operator.cli.cluster import Cluster, Trouble, cluster_options, on_cluster
from firecube_operator.objects import INGEST_RUNS, utc_now
from firecube_operator.runs.world import Run

POLL_SECONDS = 1.0
OUTAGE_PATIENCE_SECONDS = 300
NOT_ENDED = 3
_EXIT_CODES = {Phase.SUCCEEDED: 0, Phase.FAILED: 1}
_COLOURS = {Phase.SUCCEEDED: "green", Phase.FAILED: "red", Phase.WAITING: "yellow", Phase.SUSPENDED: "yellow"}


@click.command()
@click.argument("name")
@click.option("-w", "--watch", is_flag=True, help="Follow the run to its end.")
@cluster_options("-n")
def status(name: str, watch: bool, **where: Any) -> None:
    """Show the IngestRun NAME, or the newest run of the IngestSchedule NAME.

    The exit code is 0 if it has succeeded, 1 if it has failed, 3 if it has not ended, and 2 if that cannot be told.
    """

    async def show(cluster: Cluster) -> int:
        run = await cluster.find(name)
        if watch:
            return await follow(cluster, run)
        _print(run)
        return _EXIT_CODES.get(run.phase, NOT_ENDED)

    sys.exit(on_cluster(show, **where))


async def follow(cluster: Cluster, first: Run) -> int:
    """Shows the run until it has ended, and returns the exit code."""
    run, console = first, Console()
    if console.is_interactive:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            async for run in _states(cluster, first):
                live.update(_picture(run), refresh=True)
    else:
        shown = None
        async for run in _states(cluster, first):
            if not run.has_ended and run.status != shown:
                click.echo(" | ".join([view.headline(run), *view.details(run, utc_now())]))
            shown = run.status
    _print(run)
    return _EXIT_CODES[run.phase]


async def _states(cluster: Cluster, run: Run) -> AsyncIterator[Run]:
    """A run outlasts a login and a restart of the API server, so a watch does too."""
    yield run
    answered = time.monotonic()
    while not run.has_ended:
        await asyncio.sleep(POLL_SECONDS)
        try:
            body = await cluster.api.get(INGEST_RUNS, run.key)
        except ApiError as error:
            may_pass = error.status in (0, HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS) or error.status >= 500
            if not may_pass or time.monotonic() - answered > OUTAGE_PATIENCE_SECONDS:
                raise
            if error.status == HTTPStatus.UNAUTHORIZED:
                await cluster.log_in_again()
            continue
        if body is None or body["metadata"]["uid"] != run.uid:
            raise Trouble(f"The IngestRun {run.key} was deleted before its end was seen.")
        run, answered = Run.of(body), time.monotonic()
        yield run


def _picture(run: Run) -> Text:
    lines = "".join(f"\n  {line}" for line in view.details(run, utc_now()))
    return Text.assemble((view.headline(run), f"bold {_COLOURS.get(run.phase, 'cyan')}"), lines)


def _print(run: Run) -> None:
    Console().print(_picture(run), soft_wrap=True)
