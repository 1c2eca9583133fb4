"""One owner's turns that together have more to load than a worker has memory."""

import os

import pytest

from tests.harness.processes import eventually

AGENT = """
import asyncio, os
from turnstream import agent

@agent
async def holds(turn):
    with open("running", "a") as marks:
        marks.write(".")
    while not os.path.exists("go"):
        await asyncio.sleep(0.05)
    files = sum(len(file.url) for file in turn.files)
    yield str(len(turn.prompt) + len(turn.context.get("x", "")) + files)
"""


@pytest.mark.parametrize("kind", ["file", "context"])
async def test_they_wait_for_room_and_all_finish(capped, tmp_path, kind):
    (tmp_path / "holder.py").write_text(AGENT)
    await capped.open(agents=tmp_path / "holder.py")
    client, folder = capped.client, capped.cluster.folder
    if kind == "file":
        data, png = os.urandom(15_000_000), {"content-type": "image/png"}
        file = await client.json("POST", "/api/files", content=data, headers=png)
        count, body, size = (
            48,
            {"files": [{"id": file["id"]}]},
            len("data:image/png;base64,") + 20_000_000,
        )
    else:  # one emoji makes Python hold four bytes for each character
        count, body, size = 24, {"context": {"x": "😀" + "x" * 12_000_000}}, 12_000_001

    started = [await client.submit(**body) for _ in range(count)]
    await eventually((folder / "running").exists)
    await capped.bystander.goes_on()
    assert len((folder / "running").read_text()) < count / 2

    (folder / "go").touch()
    for turn in started:
        stream = await client.follow(turn["turnId"])
        await stream.finish()
        assert stream.text == str(len("go") + size)
