import asyncio
import contextlib
import datetime
import functools
import json
import threading
from typing import Annotated, Literal

import pydantic
import pytest

from tests.harness.client import parts_of
from tests.harness.processes import eventually
from tests.harness.provider import call, calls, delta, say
from turnstream import Data, ToolError, Turn, agent, tool


def weather(city: str) -> dict:
    """Today's weather in a city."""
    return {"city": city, "sky": "grey"}


async def test_a_plain_function_is_described_called_and_answered(serve, provider):
    provider.script(call("weather", city="Oslo"), say("Grey", "."))
    client = await serve(instructions="Be brief.", tools=[weather])

    stream = await client.start("Oslo?")
    done = await stream.finish()

    assert provider.requests[0]["tools"][0]["function"] == {
        "name": "weather",
        "description": "Today's weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    }
    assert [m["role"] for m in provider.messages] == ["system", "user", "assistant", "tool"]
    assert provider.messages[-1]["content"] == '{"city":"Oslo","sky":"grey"}'
    assert [frame.event for frame in stream.frames[:3]] == ["turn", "tool_use", "tool_result"]
    assert (stream.text, done["stopReason"], done["usage"]["total"]) == ("Grey.", "end_turn", 10)
    assert (await client.message(stream.turn_id))["parts"] == parts_of(stream.frames)


def results(provider):
    return [message["content"] for message in provider.messages if message["role"] == "tool"]


def piece(name=None, arguments="", **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


OSLO, ROME = '{"city":"Oslo"}', '{"city":"Rome"}'
SHAPES = {
    "interleaved": [
        piece("weather", id="a", index=0),
        piece("weather", id="b", index=1),
        piece(None, ROME[:5], index=1),
        piece(None, OSLO, index=0),
        piece(None, ROME[5:], index=1),
    ],
    "no index": [piece("weather", id="a"), piece(None, OSLO), piece("weather", ROME, id="b")],
    "all at 0": [
        piece("weather", OSLO, id="a", index=0),
        piece("weather", ROME[:5], id="b", index=0),
        piece(None, ROME[5:], index=0),
    ],
    "no index or id": [piece("weather", OSLO), piece("weather"), piece(None, ROME, id="")],
    "one id for all": [piece("weather", text, id="a", index=0) for text in (OSLO, ROME)],
    "name on every piece": [
        piece("weather", text, id=id, index=0)
        for id, whole in (("a", OSLO), ("b", ROME))
        for text in (whole[:5], whole[5:], "")
    ],
    "objects": [piece("weather", json.loads(text), id="../x") for text in (OSLO, ROME)],
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_each_parallel_call_gets_its_own_arguments(serve, provider, settled, shape):
    provider.script(say(*SHAPES[shape]), say("Both grey."))
    client = await serve(tools=[weather])

    await settled(client, await client.start())

    assert [json.loads(result)["city"] for result in results(provider)] == ["Oslo", "Rome"]


async def test_calls_run_side_by_side_and_off_the_event_loop(serve, provider):
    barrier = threading.Barrier(20, timeout=30)

    def meet(number: int):
        barrier.wait()
        return number

    provider.script(calls(*(("meet", {"number": n}) for n in range(20))), say("Met."))
    await (await (await serve(tools=[meet])).start()).finish()

    assert results(provider) == [str(n) for n in range(20)]


@pytest.mark.parametrize(
    ("name", "args", "error"),
    [
        ("weather", '{"city": "Os', "not a valid JSON object"),
        ("weather", "[1]", "not a valid JSON object"),
        ("weather", '{"city": NaN}', "not a valid JSON object"),
        ("weather", "", "city: Field required"),
        ("weather", {"city": "Oslo", "turn": 1}, "turn: Extra inputs"),
        ("we ather!", {}, "no tool named we ather!. There are: weather."),
    ],
)
async def test_a_bad_call_is_a_tool_error(serve, provider, settled, name, args, error):
    provider.script(calls((name, args), ("weather", {"city": "Rome"})), say("Sorry."))
    client = await serve(tools=[weather])
    stream = await client.start()

    assert (await settled(client, stream))["stopReason"] == "end_turn"
    assert error in results(provider)[0]
    assert [part.get("isError") for part in parts_of(stream.frames)] == [True, False, None]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("raised", "for_model", "for_viewers"),
    [
        (ToolError("No such city."), "No such city.", "No such city."),
        (OSError("the password hunter2 is wrong"), "OSError", "The tool failed."),
        (TimeoutError("own"), "TimeoutError", "The tool failed."),
        (SystemExit(2), "SystemExit", "The tool failed."),
        (asyncio.CancelledError(), "CancelledError", "The tool failed."),
    ],
)
async def test_an_error_goes_back_to_the_model(
    serve, provider, is_async, raised, for_model, for_viewers
):
    def fail():
        raise raised

    async def fail_later():
        raise raised

    provider.script(call("fail"), say("Sorry."))
    client = await serve(tools=[tool(fail_later if is_async else fail, name="fail")])
    stream = await client.start()

    assert (await stream.finish())["stopReason"] == "end_turn"
    assert results(provider) == [for_model]
    assert parts_of(stream.frames)[0]["preview"] == for_viewers


async def test_an_error_inside_a_task_group_goes_back_to_the_model(serve, provider):
    async def refuse():
        raise ToolError("No.")

    async def fan_out():
        async with asyncio.TaskGroup() as group:
            group.create_task(refuse())

    provider.script(call("fan_out"), say("Sorry."))
    await (await (await serve(tools=[fan_out])).start()).finish()

    assert results(provider) == ["No."]


async def test_a_slow_tool_times_out_with_its_outcome_unknown(serve, provider):
    release = threading.Event()

    @tool(timeout_s=0.05)
    def blocks():
        release.wait(60)

    @tool(timeout_s=0.05)
    async def sleeps():
        await asyncio.Event().wait()

    @tool(timeout_s=0.05)
    async def refuses():
        while not release.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.02)

    provider.script(calls(("blocks", {}), ("sleeps", {}), ("refuses", {})), say("Too slow."))
    stream = await (await serve(tools=[blocks, sleeps, refuses])).start()
    await stream.finish()
    release.set()

    assert [r[:39] for r in results(provider)] == ["Timed out after 0.05 s. Outcome unknown"] * 3


async def test_a_tool_sees_its_turn_and_emits_data_while_it_runs(serve, provider):
    seen = threading.Event()

    def search(turn: Turn):
        yield Data("progress", 1)
        seen.wait(60)
        return turn.owner

    async def fetch(turn):
        yield Data("progress", 2)
        yield turn.context

    provider.script(call("search"), call("fetch"), say("Found."))
    client = await serve(tools=[search, fetch])
    stream = await client.start(context={"page": 7})
    await stream.until("data")
    seen.set()
    await stream.finish()

    assert [f.data["value"] for f in stream.frames if f.event == "data"] == [1, 2]
    assert results(provider) == ["ada", '{"page":7}']
    roles = [message["role"] for message in provider.messages]
    assert roles == ["user", "assistant", "tool", "assistant", "tool"]
    assert [t["function"]["parameters"]["properties"] for t in provider.requests[0]["tools"]] == [
        {}
    ] * 2


async def test_arguments_arrive_as_their_annotated_types(serve, provider):
    class Guest(pydantic.BaseModel):
        name: str

    def book(
        hotel: str,
        day: datetime.date,
        guests: list[Guest],
        schema: Literal["a", "b"] = "a",
        nights: Annotated[int, pydantic.Field(gt=0, description="How long.")] = 1,
    ):
        return [hotel, day.year, guests[0], schema, nights]

    args = {"day": "2030-01-02", "guests": [{"name": "Ada"}], "nights": "2"}
    provider.script(calls(("book", args), ("book", args | {"hotel": "Other"})), say("Booked."))
    await (await (await serve(tools=[functools.partial(book, hotel="Ours")])).start()).finish()

    assert results(provider)[0] == '["Ours",2030,{"name":"Ada"},"a",2]'
    assert "hotel: Extra inputs" in results(provider)[1]
    properties = provider.requests[0]["tools"][0]["function"]["parameters"]["properties"]
    assert list(properties) == ["day", "guests", "schema", "nights"]
    assert properties["nights"]["description"] == "How long."


async def test_a_wrong_tool_is_refused_when_the_agent_is_made(model):
    def locked(lock: threading.Thread): ...

    for tools, message in [
        ([lambda *words: 1], "named parameters"),
        ([locked], "JSON cannot carry"),
        (["weather"], "a tool is a function"),
        ([weather, weather], "two tools are named"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            model(tools=tools)
    assert tool(tool(weather), approval=True)("Oslo") == weather("Oslo")


@pytest.mark.parametrize(("obeys", "stop_reason"), [(True, "end_turn"), (False, "error")])
async def test_the_step_limit_asks_for_an_answer(serve, provider, settled, obeys, stop_reason):
    def respond(body):
        last = obeys and body.get("tool_choice") == "none"
        return say("Enough.") if last else calls(("weather", {"city": "Oslo"}, "same"))

    provider.respond = respond
    client = await serve(tools=[weather], max_steps=2, params={"tool_choice": "required"})

    assert (await settled(client, await client.start()))["stopReason"] == stop_reason
    assert [body.get("tool_choice") for body in provider.requests[:3]] == ["required", None, "none"]
    assert len(results(provider)) == 2


async def test_a_stop_inside_the_arguments_leaves_no_call(serve, provider, settled):
    provider.script([piece("weather", '{"ci', id="a", index=0), asyncio.Event()])
    client = await serve(tools=[weather])
    stream = await client.start("Oslo?")
    await eventually(lambda: provider.open)

    await client.stop(stream.turn_id)

    await settled(client, stream)
    assert provider.messages == [{"role": "user", "content": "Oslo?\n\nAnd now?"}]


async def test_a_stop_cancels_a_running_tool(serve, provider, settled):
    running, cancelled = asyncio.Event(), asyncio.Event()

    async def wait():
        running.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    provider.script(call("wait"))
    client = await serve(tools=[wait])
    stream = await client.start()
    await running.wait()

    await client.stop(stream.turn_id)

    await cancelled.wait()
    await settled(client, stream)
    assert results(provider)[0].startswith("Outcome unknown")


async def test_an_agent_delegates_with_its_own_model_and_instructions(local, model, provider):
    inner = model(instructions="Unused.", params={"seed": 1})

    @agent(recovery="redo")
    async def librarian(turn):
        if not turn.parts:
            yield Data("sources", ["a.md"])
        tools = [tool(weather, approval=True)]
        async for output in inner(turn, model="big", instructions="Cite a.md.", tools=tools):
            yield output

    provider.script(calls(("weather", {"city": "Oslo"}, "c1")), say("Grey [1]."))
    client = await local.start(librarian)
    stream = await client.start()
    await stream.until("approval")
    await client.json("POST", f"/turn/{stream.turn_id}/approvals/c1", json={"approved": True})
    await stream.finish()

    assert [part["type"] for part in parts_of(stream.frames)] == ["data", "tool", "text"]
    assert [(body["model"], body["seed"]) for body in provider.requests] == [("big", 1)] * 2
    assert provider.messages[0] == {"role": "system", "content": "Cite a.md."}
