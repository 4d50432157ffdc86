"""`python -m firecube_operator`: serve, win the election, then run the controllers until told to stop."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Coroutine
from typing import Any

from firecube_operator import server, watching
from firecube_operator.api import Api
from firecube_operator.health import Health
from firecube_operator.leader import Election
from firecube_operator.metrics import Metrics
from firecube_operator.objects import Key
from firecube_operator.runs.controller import RunController
from firecube_operator.schedules.controller import ScheduleController
from firecube_operator.settings import Settings


async def operate(settings: Settings, identity: str) -> None:
    lease = Key(settings.namespace, settings.leader_lease)
    health, metrics = Health(), Metrics(lease)
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    http = await server.serve(settings.port, health, metrics)
    api = await Api.connect()
    election = Election(api, lease, identity)
    metrics.leads = election.leads
    try:
        await _until_one_ends(election.win(), stop.wait())
        if stop.is_set():
            return
        guarded = api.guarded(election.leads)
        controllers = (RunController(guarded, settings, health, metrics), ScheduleController(guarded, health, metrics))
        watches = [watch for controller in controllers for watch in controller.watches]
        await _until_one_ends(
            election.keep(),
            stop.wait(),
            *(controller.run() for controller in controllers),
            watching.watch(watches, settings.watch_namespaces),
        )
    finally:
        await election.resign()
        await api.close()
        await http.cleanup()


async def _until_one_ends(*coroutines: Coroutine[Any, Any, object]) -> None:
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    ended, others = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in others:
        task.cancel()
    await asyncio.wait(others, timeout=5)
    for task in ended:
        task.result()


def main() -> None:
    try:
        settings = Settings.model_validate_json(os.environ["FIRECUBE_OPERATOR_SETTINGS"])
        identity = os.environ["POD_NAME"]
    except KeyError as missing:
        sys.exit(f"{missing} is not set: install the operator with its Helm chart")
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s %(message)s")
    logging.getLogger("firecube_operator").setLevel(settings.log_level)
    asyncio.run(operate(settings, identity))


if __name__ == "__main__":
    main()
