"""What a running replica has loaded. The import contracts cannot see lazy or dynamic imports."""

import re


async def test_a_replica_loads_no_model_client_and_no_worker(cluster):
    await cluster.worker()
    replica = await cluster.api(env={"PYTHONVERBOSE": "1"}, model="any")

    answer = await cluster.client(replica).json("POST", "/turn", json={"prompt": "Hello"})

    assert "Hello" in answer["response"]
    loaded = re.findall(r"^import '([\w.]+)'", replica.output, re.MULTILINE)
    assert "turnstream_api.server" in loaded
    unwanted = ("turnstream.model", "turnstream.adapters", "turnstream_worker")
    assert [name for name in loaded if name.startswith(unwanted)] == []
