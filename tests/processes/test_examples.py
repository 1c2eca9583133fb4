"""Every agent in examples/, and the code in the guide."""

import asyncio
import re
import runpy
from pathlib import Path

import pytest

from tests.harness.client import Client
from tests.harness.cluster import TURNSTREAM, Replica, environment
from tests.harness.provider import call, say
from turnstream.testing import Chat

ROOT = Path(__file__).parents[2]


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.fixture
def model(provider):
    return {"model": "m", "openai_base_url": provider.url}


async def test_shout():
    assert (await Chat(example("shout")["shout"]).send("hi there")).text == "HI THERE "


@pytest.mark.parametrize("outputs", range(6))
async def test_countdown_says_each_number_once_wherever_it_crashes(outputs):
    result = await Chat(example("countdown")["countdown"]).send("2", crash_after=outputs)

    assert result.text == "2 1 Lift-off!"


@pytest.mark.parametrize(
    ("owner", "approved", "state"),
    [("dev", True, "refunded"), ("dev", False, "delivered"), ("bob", True, "delivered")],
)
async def test_shop_refunds_only_with_the_owners_yes(provider, model, owner, approved, state):
    shop = example("shop")
    provider.script(call("list_orders"), call("refund", order_id="A1"), say("Done."))
    chat = Chat(shop["shop"], owner=owner, **model)
    (refund,) = (await chat.send("Refund my kettle")).pending

    result = await chat.answer(refund.id, approved)

    assert (result.text, shop["ORDERS"]["dev"]["A1"]["state"]) == ("Done.", state)


@pytest.mark.parametrize("crash_after", [None, 1, 2])
async def test_retrieval_shows_the_sources_that_the_model_cites(provider, model, crash_after):
    provider.respond = lambda _: say("28 days ", "[1].")
    chat = Chat(example("retrieval")["handbook"], **model)

    result = await chat.send("How much holiday do I get?", crash_after=crash_after)

    ((source,),) = result.data("sources")
    assert (source["number"], source["title"], result.text) == (1, "Holidays", "28 days [1].")
    assert f"[1] Holidays: {source['text']}" in provider.messages[0]["content"]


async def test_retrieval_asks_no_model_when_it_finds_nothing(provider, model):
    result = await Chat(example("retrieval")["handbook"], **model).send("Who won?")

    assert (result.text, provider.requests) == ("The handbook says nothing about that.", [])


@pytest.mark.parametrize(
    ("name", "needs"), [("with_pydantic_ai", "pydantic_ai"), ("with_langgraph", "langchain_openai")]
)
async def test_a_framework_example_runs_as_its_docstring_says(provider, tmp_path, name, needs):
    pytest.importorskip(needs)
    provider.script(call("user_name"), say("Hello."))
    flags = ["--agents", ROOT / "examples" / f"{name}.py", "--model", "m", "--base-url"]
    command = [*TURNSTREAM, "dev", *flags, provider.url]
    server = Replica(command, tmp_path / "log", env=environment(), cwd=tmp_path)
    try:
        async with Client((await server.start()).url, None) as client:
            answer = await client.json("POST", "/turn", json={"prompt": "Greet me"})
    finally:
        server.kill()

    assert (answer["response"], provider.messages[-1]["content"]) == ("Hello.", "dev")


async def test_the_tests_in_the_guide_pass():
    guide = (ROOT / "docs" / "agents.md").read_text().partition("## Frameworks")[0]
    names = {}
    for block in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        exec(block, names)
    tests = [test for name, test in names.items() if name.startswith("test_")]

    assert len(tests) == 3
    await asyncio.gather(*(test() for test in tests))
