"""`turnstream worker`"""

import argparse
import asyncio

from turnstream.backend import Backend
from turnstream.runtime.tasks import background
from turnstream.settings import Settings
from turnstream_cli import metrics_port, process, watchdog
from turnstream_cli.tracing import set_up_tracing
from turnstream_worker.loading import load_agents
from turnstream_worker.service import run_worker


def configure(parser: argparse.ArgumentParser) -> None:
    process.add_agent_flags(parser)
    metrics_port.add_flag(parser)


def run(_: argparse.Namespace) -> None:
    settings = Settings.from_env()
    process.require(settings, "redis_url", "database_url")
    agents = load_agents(settings)

    async def work(backend: Backend) -> None:
        set_up_tracing("turnstream-worker")
        await backend.check()
        signals: asyncio.Queue[None] = asyncio.Queue()
        process.on_stop_signal(lambda: signals.put_nowait(None), settings.grace_s)
        async with (
            metrics_port.serving(backend),
            run_worker(backend, agents) as worker,
            background(watchdog.watch_loop()) as tasks,
        ):
            await signals.get()
            # A second signal cuts the drain short.
            drain = tasks.start(worker.drain(settings.drain_s, settings.grace_s))
            await asyncio.wait([drain, tasks.start(signals.get())], return_when="FIRST_COMPLETED")

    process.run(settings, work)
