"""`turnstream dev`"""

import argparse
import logging
import os

from turnstream.backend import Backend
from turnstream.runtime.tasks import background
from turnstream.settings import Settings, variable
from turnstream.store import workers
from turnstream_api.auth.identity import NoLogin
from turnstream_api.replica import Replica
from turnstream_api.server import Server, listen
from turnstream_cli import process, reload, sole_user
from turnstream_cli.api import serve_until_stopped
from turnstream_cli.migrate import upgrade
from turnstream_cli.probe import doubt_about_model
from turnstream_cli.tracing import set_up_tracing
from turnstream_worker.loading import load_agents
from turnstream_worker.service import run_worker

logger = logging.getLogger(__name__)

GREETING = """
turnstream is at {url} with the agent {agent}. Open that in a browser, or try:

  curl -N {url}/turn -H 'Accept: text/event-stream' -d '{{"prompt": "Hello there"}}'
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument(
        "--reload", action="store_true", help="restart when a Python file or .env changes"
    )
    process.add_agent_flags(parser)


def run(args: argparse.Namespace) -> None:
    # Whoever reads this log wrote the messages too.
    settings = Settings.from_env({variable("log_exception_text"): "true", **os.environ})
    if args.reload:
        reload.run(settings, args.port)
        return
    agents = load_agents(settings)

    async def work(backend: Backend) -> None:
        async with sole_user.of_database(backend):
            await serve(backend)

    async def serve(backend: Backend) -> None:
        set_up_tracing("turnstream-dev")
        with listen("127.0.0.1", args.port, settings.stall_timeout_s) as listener:
            await upgrade(backend)
            await backend.check()
            if not settings.redis_url:  # no other worker can serve it, so their agents are gone
                await backend.db.run(workers.forget_all)
            replica = Replica(backend)
            server = Server(replica, NoLogin(settings))
            process.on_stop_signal(server.stop)
            async with run_worker(backend, agents), background() as tasks:
                tasks.start(_check_model(settings))
                url = f"http://127.0.0.1:{listener.getsockname()[1]}"
                print(GREETING.format(url=url, agent=next(iter(agents))), flush=True)
                await serve_until_stopped(server, replica, listener)

    process.run(settings, work)


async def _check_model(settings: Settings) -> None:
    if settings.model and (doubt := await doubt_about_model(settings)):
        logger.warning("%s", doubt)
