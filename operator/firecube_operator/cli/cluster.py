"""Reaching the cluster as kubectl would, and finding a run in it."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import click

from firecube_operator.api import Api, ApiError, default_namespace
from firecube_operator.objects import INGEST_RUNS, INGEST_SCHEDULES, Key
from firecube_operator.runs import labels
from firecube_operator.runs.world import Run


class Trouble(click.ClickException):
    """The command could not do its job. Exit code 1 is kept for a run that has failed."""

    exit_code = 2


def cluster_options[F: Callable[..., Any]](*short_namespace_flag: str) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        file = click.Path(exists=True, dir_okay=False)
        command = click.option("--kubeconfig", type=file, help="As kubectl's.")(command)
        command = click.option("--context", help="As kubectl's.")(command)
        return click.option(*short_namespace_flag, "--namespace", help="Default: the context's.")(command)

    return decorate


watch_option = click.option("--watch", is_flag=True, help="Follow the run to its end, and exit as `status` does.")


@contextmanager
def _reading_kubeconfig() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client raises whatever a broken file or a login helper leads to.
        cause = " ".join(str(error).split()).rstrip(".")
        raise Trouble(f"Cannot use the kubeconfig: {cause}. Check that `kubectl get ingestruns` works.") from None


@dataclass
class Cluster:
    api: Api
    namespace: str
    connect: Callable[[], Awaitable[Api]]

    async def log_in_again(self) -> None:
        """Cloud logins last minutes, and the client does not renew them."""
        await self.api.close()
        with _reading_kubeconfig():
            self.api = await self.connect()

    async def find(self, name: str) -> Run:
        """The run of that name, or else the newest run of the schedule of that name."""
        key = Key(self.namespace, name.rpartition("/")[2])  # as `kubectl get -o name` prints it
        if not key.name:
            raise Trouble("Give the name of an IngestRun.")
        if body := await self.api.get(INGEST_RUNS, key):
            return Run.of(body)
        if await self.api.get(INGEST_SCHEDULES, key):
            listing = self.api.list(INGEST_RUNS, key.namespace, labels=f"{labels.SCHEDULE}={key.name}")
            if runs := [Run.of(body) async for body in listing]:
                return max(runs, key=lambda run: run.created)
            raise Trouble(f"{key} has no run: see `kubectl describe ingestschedule {key.name} -n {key.namespace}`.")
        raise Trouble(f"There is no IngestRun {key.name} in the namespace {key.namespace}. Check it, or give -n.")


def on_cluster[T](
    action: Callable[[Cluster], Awaitable[T]], namespace: str | None, context: str | None, kubeconfig: str | None
) -> T:
    async def connected() -> T:
        connect = functools.partial(Api.connect, context, kubeconfig)
        with _reading_kubeconfig():
            chosen = namespace or default_namespace(context, kubeconfig)
            cluster = Cluster(await connect(), chosen, connect)
        try:
            return await action(cluster)
        except ApiError as error:
            raise Trouble(_explain(error)) from None
        finally:
            await cluster.api.close()

    logging.getLogger("kubernetes").setLevel(logging.ERROR)
    try:
        return asyncio.run(connected())
    except KeyboardInterrupt:
        click.echo("Stopped. The run on the cluster is not affected.", err=True)
        raise click.exceptions.Exit(130) from None


def _explain(error: ApiError) -> str:
    if error.status in (0, HTTPStatus.UNAUTHORIZED):
        return f"The cluster cannot be reached: {error}. Check that `kubectl get ingestruns` works."
    if error.status == HTTPStatus.NOT_FOUND and "namespaces" not in str(error):
        return "The cluster does not know IngestRuns. Install Firecube's Helm chart."
    return f"The cluster refuses: {error}"
