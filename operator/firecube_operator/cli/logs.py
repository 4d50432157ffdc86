"""`firecube logs`."""

import json
from http import HTTPStatus
from typing import Any

import click

from firecube_operator.api import ApiError
from firecube_operator.cli import view
from firecube_operator.cli.cluster import Cluster, cluster_options, on_cluster
from firecube_operator.objects import PODS, Key
from firecube_operator.runs import labels
from firecube_operator.runs.world import Pod


@click.command()
@click.argument("name")
@click.option("--failed", is_flag=True, help="Only the pods that failed.")
@click.option("--tail", type=click.IntRange(1, 100_000), default=200, show_default=True, help="Lines of each pod.")
@cluster_options("-n")
def logs(name: str, failed: bool, tail: int, **where: Any) -> None:
    """Print the failures of the IngestRun NAME, then its pods' logs: failed pods first, the rest in order."""

    async def show(cluster: Cluster) -> None:
        run = await cluster.find(name)
        for line in view.failures(run):
            click.echo(view.printable(line))
        listing = cluster.api.list(PODS, cluster.namespace, labels=f"{labels.RUN_UID}={run.uid}")
        pods = [Pod.of(body) async for body in listing]
        pods = [pod for pod in pods if pod.has_failed or not failed]
        if not pods:
            click.echo(f"{run.key.name} has no {'failed ' * failed}pods.", err=True)
        for pod in sorted(pods, key=lambda pod: (not pod.has_failed, pod.created, pod.index)):
            ending = f", exit code {pod.exit.code}" if pod.exit and pod.exit.code else ""
            click.secho(f"==> {pod.name} ({pod.phase}{ending})", bold=True, fg="red" if pod.has_failed else None)
            for line in await _lines(cluster, pod, tail):
                click.echo(view.printable(line))

    on_cluster(show, **where)


async def _lines(cluster: Cluster, pod: Pod, tail: int) -> list[str]:
    try:
        text = await cluster.api.log(Key(cluster.namespace, pod.name), labels.CONTAINER, tail)
    except ApiError as error:
        if error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise
        return [f"No log: {error}"]  # It has not started, or it or its node has gone.
    lines = text.removesuffix("\n").split("\n") if text else []
    notice = [f"(the last {tail} lines; --tail gives more)"] if len(lines) >= tail else []
    return [*notice, *map(readable, lines)]


def readable(line: str) -> str:
    """One of the ingestor's JSON records as plain text. What a plugin printed stays as it is."""
    try:
        record = json.loads(line)
        text = f"{record['asctime']} {record['level']} {record['message']}"
        return f"{text}\n{record['exc_info']}" if "exc_info" in record else text
    except (ValueError, KeyError, TypeError, RecursionError):
        return line
