import asyncio
import sys
from pathlib import Path

import httpx
import pytest

from tests.harness.cluster import environment
from tests.harness.processes import Process, eventually, free_port, listens
from turnstream.redis.client import TIMEOUT_S
from turnstream.settings import Settings
from turnstream_api.server import SHUTDOWN_S

yaml = pytest.importorskip("yaml")

FOLDER = Path(__file__).parents[3] / "deploy" / "kubernetes"
KUSTOMIZATION = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())
CONFIG = dict(line.split("=") for line in KUSTOMIZATION["configMapGenerator"][0]["literals"])
OBJECTS = [
    item
    for name in KUSTOMIZATION["resources"]
    for item in yaml.safe_load_all((FOLDER / name).read_text())
]
API, WORKER = (o["spec"]["template"]["spec"] for o in OBJECTS if o["kind"] == "Deployment")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the validator's own
@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_every_object_passes_strict_schema_validation(version):
    validator = pytest.importorskip("kubernetes_validate")

    assert {validator.validate(item, version, strict=True) for item in OBJECTS} == {version}
    with pytest.raises(validator.ValidationError):
        validator.validate(OBJECTS[0] | {"misspelt": 1}, version, strict=True)


def test_grace_periods_outlast_the_drains():
    pause_s = API["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]

    assert API["terminationGracePeriodSeconds"] > pause_s + SHUTDOWN_S
    drained_s = Settings.from_env(CONFIG).grace_s + 4 * TIMEOUT_S
    assert WORKER["terminationGracePeriodSeconds"] > drained_s


async def test_the_containers_commands_start_and_answer_their_probes_and_the_autoscaler(cluster):
    async def probe(pod):
        [container] = pod["containers"]
        ports = {port["name"]: free_port() for port in container["ports"]}
        local = {"0.0.0.0": "127.0.0.1"}
        local |= {str(p["containerPort"]): str(ports[p["name"]]) for p in container["ports"]}
        words = [local.get(word, word) for word in container["command"][1:]]
        env = environment(**cluster.settings) | {k: local.get(v, v) for k, v in CONFIG.items()}
        log = cluster.folder / f"{container['name']}.log"
        command = [sys.executable, "-m", "turnstream_cli", *words]
        cluster.processes.append(Process(command, log, env=env, cwd=cluster.folder).spawn())
        await eventually(lambda: all(map(listens, ports.values())), 60)
        async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
            for get in (value["httpGet"] for key, value in container.items() if "Probe" in key):
                response = await http.get(f"http://127.0.0.1:{ports[get['port']]}{get['path']}")
                assert response.status_code == 200
            return (await http.get(f"http://127.0.0.1:{ports['metrics']}/metrics")).text

    _, scraped = await asyncio.gather(probe(API), probe(WORKER))

    wanted = [m["external"]["metric"]["name"] for m in OBJECTS[-1]["spec"]["metrics"][:2]]
    assert all(f"# TYPE {name} gauge" in scraped for name in wanted)


async def test_an_outage_fails_no_probe_and_a_refused_login_stops_a_rollout(cluster, postgres):
    [container] = API["containers"]
    paths = {key: value["httpGet"]["path"] for key, value in container.items() if "Probe" in key}
    client = cluster.client(await cluster.api())

    async def failing():
        return [key for key, path in paths.items() if (await client.get(path)).is_error]

    cluster.redis.call("CONFIG", "SET", "maxmemory", 1)
    assert (await client.get("/readyz")).status_code == 503
    assert await failing() == []

    cluster.redis.kill()
    assert await failing() == []
    await client.json("GET", "/api/conversations")

    name = cluster.settings["database_url"].rpartition("/")[2]
    postgres.sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    postgres.sql(
        f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
    )
    assert (await client.get("/readyz")).json()["database"] == "unavailable"
    assert await failing() == []

    cluster.redis.command += ["--requirepass", "another"]
    await cluster.redis.start()
    assert await failing() == ["startupProbe"]
