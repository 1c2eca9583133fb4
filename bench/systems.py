"""Starts turnstream or a peer on the servers' core, fresh and warmed up."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import wire
from bench.lab import WARM_TURNS, Lab
from bench.results import AI_SDK, NCHAN, NGINX, TURNSTREAM
from bench.system import System
from tests.harness import cluster as clusters
from tests.harness.cluster import Cluster, Replica, environment
from tests.harness.nginx import Nginx
from tests.harness.services import RedisServer, program

HERE = Path(__file__).parent
CHECKOUT = HERE.parent
SOURCE_FOLDERS = ("shared", "api", "worker", "cli")
NCHAN_MODULE = Path("/usr/lib/nginx/modules/ngx_nchan_module.so")


class Missing(Exception):
    """Something that a measure needs is not installed."""


@dataclass(kw_only=True)
class Turnstream(System):
    cluster: Cluster

    def redis_info(self, field: str) -> int:
        return int(self.cluster.redis.call("INFO")[field])


@contextlib.asynccontextmanager
async def _running(lab: Lab, process: Any) -> AsyncIterator[Any]:
    try:
        with lab.server_core():
            await process.start()
        yield process
    finally:
        process.kill()


@contextlib.asynccontextmanager
async def turnstream(
    lab: Lab,
    *,
    name: str = TURNSTREAM,
    checkout: Path = CHECKOUT,
    replicas: int = 1,
    workers: int = 1,
    database_url: str = "",
    agents: str = "",
    warm_turns: int = WARM_TURNS,
    **settings: Any,
) -> AsyncIterator[Turnstream]:
    """Default settings, API keys, and the built-in model agent or a file in bench/agents."""
    usual = {"api_keys": wire.API_KEYS, "model": "scripted", "openai_base_url": lab.model.url}
    settings = usual | settings
    # PYTHONPATH comes before the installed package, so the processes run this checkout's code.
    sources = os.pathsep.join(str(checkout.resolve() / folder) for folder in SOURCE_FOLDERS)
    env = {"PYTHONPATH": sources, "SSL_CERT_FILE": str(lab.certificate)}
    if agents:
        settings["agents"] = str(HERE / "agents" / agents)
    database_url = database_url or lab.postgres.new_database()
    async with _running(lab, RedisServer(lab.new_folder())) as redis:
        cluster = Cluster(lab.new_folder(), redis, database_url, **settings)
        try:
            _migrate(cluster, env)
            with lab.server_core():
                parts = {"worker": [await cluster.worker(env=env) for _ in range(workers)]}
                parts["api"] = [await cluster.api(env=env) for _ in range(replicas)]
            parts |= {"redis": [redis], "postgres": [lab.postgres]}
            system = Turnstream(name, [p.port for p in parts["api"]], parts, cluster=cluster)
            await lab.warm(system, warm_turns)
            yield system
        finally:
            await cluster.close()


def _migrate(cluster: Cluster, env: dict[str, str]) -> None:
    """In a process of its own, because another checkout may have another schema."""
    command, env = [*clusters.TURNSTREAM, "migrate"], environment(**cluster.settings) | env
    subprocess.run(command, env=env, cwd=cluster.folder, check=True, stdout=subprocess.DEVNULL)


@contextlib.asynccontextmanager
async def dev(lab: Lab) -> AsyncIterator[System]:
    """`turnstream dev` in an empty folder, not warmed up."""
    folder, env = lab.new_folder(), environment(model="scripted", openai_base_url=lab.model.url)
    process = Replica([*clusters.TURNSTREAM, "dev"], folder / "log", env=env, cwd=folder)
    async with _running(lab, process):
        yield System("turnstream dev", [process.port], {"dev": [process]})


@contextlib.asynccontextmanager
async def ai_sdk(lab: Lab, *, database_url: str = "", model_url: str = "") -> AsyncIterator[System]:
    if not (shutil.which("node") and (HERE / "peers" / "node_modules").exists()):
        raise Missing("Node.js 22 or newer, and `npm ci` in bench/peers")
    async with _running(lab, RedisServer(lab.new_folder())) as redis:
        urls = {"REDIS_URL": redis.url, "DATABASE_URL": database_url or lab.postgres.new_database()}
        options = {"NODE_ENV": "production", "NODE_EXTRA_CA_CERTS": str(lab.certificate)}
        env = environment(openai_base_url=model_url or lab.model.url) | urls | options
        node = Replica(["node", HERE / "peers" / "ai-sdk.js"], lab.new_folder() / "log", env=env)
        async with _running(lab, node):
            parts = {"node": [node], "redis": [redis], "postgres": [lab.postgres]}
            yield await lab.warm(System(AI_SDK, [node.port], parts))


def _nginx(lab: Lab, config: str, main: str = "") -> Any:
    if not program("nginx"):
        raise Missing("nginx")
    http = (HERE / "peers" / config).read_text().replace("MODEL_PORT", str(lab.model.port))
    return _running(lab, Nginx(lab.new_folder(), http, main))


@contextlib.asynccontextmanager
async def proxy(lab: Lab) -> AsyncIterator[System]:
    async with _nginx(lab, "proxy.conf") as nginx:
        yield System(NGINX, [nginx.port], {"nginx": [nginx]}, wire.completion)


@contextlib.asynccontextmanager
async def nchan(lab: Lab) -> AsyncIterator[System]:
    if not NCHAN_MODULE.exists():
        raise Missing("Nchan (Debian's libnginx-mod-nchan)")
    async with _nginx(lab, "nchan.conf", f"load_module {NCHAN_MODULE};") as nginx:
        yield System(NCHAN, [nginx.port], {"nginx": [nginx]})
