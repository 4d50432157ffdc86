"""The HTTP endpoints that every replica serves, leader or not."""

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.registry import Collector

from firecube_operator.health import Health


async def serve(port: int, health: Health, metrics: Collector) -> web.AppRunner:
    async def liveness(_: web.Request) -> web.Response:
        if overdue := health.overdue():
            return web.Response(status=503, text="".join(f"still waiting for {what}\n" for what in overdue))
        return web.Response(text="ok\n")

    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    application = web.Application()
    application.router.add_get("/healthz", liveness)
    application.router.add_get("/metrics", make_aiohttp_handler(registry))
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, port=port).start()
    return runner
