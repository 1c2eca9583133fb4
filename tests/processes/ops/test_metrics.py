import asyncio
from collections import defaultdict

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.processes import eventually, free_port
from turnstream_api.auth.identity import NoLogin

AGENTS = """
import asyncio
from turnstream import Usage, agent

@agent(recovery="continue")
async def counted(turn):
    yield "one"
    if turn.prompt == "fail":
        raise RuntimeError
    if turn.prompt == "hold" and not turn.parts:
        await asyncio.Future()
    yield Usage(input=7, output=3)
"""


async def scrape(port):
    """Samples by their short name and label values. A missing one reads as 0."""
    async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
        response = await http.get(f"http://127.0.0.1:{port}/metrics")
    samples = defaultdict(float)
    for family in text_string_to_metric_families(response.raise_for_status().text):
        for name, labels, value, *_ in family.samples:
            samples[" ".join([name.removeprefix("turnstream_"), *labels.values()])] = value
    return samples


async def shows(port, expected):
    async def agrees():
        samples = await scrape(port)
        seen.update({name: samples[name] for name in expected})
        return seen == expected

    seen = {}
    try:
        await eventually(agrees)
    finally:
        assert seen == expected


async def test_metrics_agree_with_a_known_load(cluster, tmp_path):
    (tmp_path / "counted.py").write_text(AGENTS)
    cluster.settings |= {"agents": "counted.py", "worker_concurrency": 2}
    api, first, second = free_port(), free_port(), free_port()
    replica, worker = await asyncio.gather(
        cluster.api(metrics_port=api), cluster.worker(metrics_port=first)
    )
    client = cluster.client(replica)

    for prompt in ["go"] * 5 + ["fail"] * 2:
        await client.post("/turn", json={"prompt": prompt})
    held = [await client.start("hold") for _ in range(2)]
    for stream in held:
        await stream.until("text")
    resumed = await client.follow(held[0].turn_id, held[0].cursor)
    queued = [await client.submit() for _ in range(3)]

    await shows(api, {"viewers": 3, "resumes_total": 1, "queue_depth counted": 3})
    await shows(
        first,
        {
            "turns_total counted complete": 5,
            "turns_total counted failed": 2,
            "tokens_total counted input": 35,
            "tokens_total counted output": 15,
            "queue_wait_seconds_count counted": 9,
            "first_token_seconds_count counted": 9,
            "running_turns": 2,
            "queue_depth counted": 3,
        },
    )

    await client.stop(queued[0]["turnId"])
    worker.kill()
    await cluster.worker(metrics_port=second)
    for stream in [*held, resumed]:
        await stream.finish()

    await shows(second, {"takeovers_total counted": 2, "turns_total counted complete": 4})
    await shows(api, {"viewers": 0, "queue_depth counted": 0, "turns_total counted stopped": 1})

    before = (await scrape(api))["event_loop_lag_seconds_sum"]
    replica.pause()
    await asyncio.sleep(1)
    replica.resume()

    async def lagged():
        return (await scrape(api))["event_loop_lag_seconds_sum"] - before > 0.5

    await eventually(lagged)

    cluster.redis.kill()
    assert not [name for name in await scrape(api) if name.startswith("queue_depth")]


async def test_the_public_port_gives_metrics_only_for_their_own_key(local):
    user = await local.start()
    closed = await user.get("/metrics")
    assert closed.status_code == 401
    assert "TURNSTREAM_METRICS_KEY" in closed.json()["message"]

    user = await local.api(metrics_key="scrape-key")
    assert (await user.get("/metrics")).status_code == 401
    opened = await user.get("/metrics", headers={"authorization": "Bearer scrape-key"})
    assert 'turnstream_queue_depth{agent="echo"} 0.0' in opened.text

    developer = await local.api(NoLogin)
    assert "turnstream_viewers" in (await developer.get("/metrics")).text


async def test_the_metrics_port_asks_for_the_key_and_is_not_shared(cluster, command):
    port = free_port()
    await cluster.worker(metrics_port=port, metrics_key="scrape-key")

    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
        assert (await http.get("/healthz")).status_code == 200
        assert (await http.get("/metrics")).status_code == 401
        key = {"authorization": "Bearer scrape-key"}
        assert (await http.get("/metrics", headers=key)).status_code == 200
    second = await command("worker", "--metrics-port", str(port), **cluster.settings)
    assert second.returncode == 1
    assert "needs its own --metrics-port" in second.stderr
