"""What both adapters promise, with the real frameworks and a strict scripted endpoint."""

# ruff: noqa: E402

import asyncio
import base64
import contextlib
import threading
from dataclasses import dataclass
from typing import TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st

import turnstream
from tests.harness.processes import eventually
from tests.harness.provider import DONE, RESET, call, calls, delta, fault_in, refuse, say, usage
from turnstream import Data, FilePart, HistoryMessage, TextPart, ThinkingPart, ToolPart, Turn, Usage
from turnstream.adapters.history import chat_messages
from turnstream.runtime import threads
from turnstream.testing import Chat

for module in ("pydantic_ai", "openai", "langchain", "langchain_openai"):
    pytest.importorskip(module)

import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from turnstream.adapters.langgraph import LangGraphAgent
from turnstream.adapters.pydantic_ai import PydanticAIAgent

PNG = "data:image/png;base64," + base64.b64encode(b"\x89PNG").decode()


def weather(city: str) -> str:
    """Today's weather."""
    return f"grey in {city}"


@pytest.fixture
async def sdk(provider):
    async with openai.AsyncOpenAI(base_url=provider.url, api_key="x", max_retries=0) as client:
        yield client


@pytest.fixture
def pydantic_agent(sdk):
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=sdk))
    return lambda **options: pydantic_ai.Agent(model, system_prompt="Be brief.", **options)


@pytest.fixture
def llm(provider, sdk):
    return ChatOpenAI(
        model="m",
        base_url=provider.url,
        api_key="x",
        stream_usage=True,
        root_async_client=sdk,
        async_client=sdk.chat.completions,
    )


@pytest.fixture(params=["pydantic-ai", "langgraph"])
def adapted(request, pydantic_agent, llm):
    if request.param == "pydantic-ai":
        return lambda *tools: PydanticAIAgent("a", pydantic_agent(tools=tools))
    return lambda *tools: LangGraphAgent("a", create_agent(llm, tools, system_prompt="Be brief."))


@pytest.fixture
def lenient(monkeypatch):
    """For what a framework sends within one run, which only the strictest providers refuse."""
    monkeypatch.setattr("tests.harness.provider.fault_in", lambda _: None)


def graph_of(node, **options):
    return StateGraph(MessagesState).add_node("n", node).add_edge(START, "n").compile(**options)


async def test_text_tools_and_usage_are_streamed(adapted, provider):
    both = calls(
        ("weather", {"city": "Oslo"}, "a"), ("weather", {"city": "Rome"}, "b"), before=["Wait."]
    )
    cached = usage(10, 2, prompt_tokens_details={"cached_tokens": 4})
    provider.script(both, [*say("Both ", "grey.")[:-2], cached, DONE])

    result = await Chat(adapted(weather)).send("Weather?")

    assert result.parts == [
        TextPart("Wait."),
        ToolPart("a", "weather", {"city": "Oslo"}, is_error=False, preview="grey in Oslo"),
        ToolPart("b", "weather", {"city": "Rome"}, is_error=False, preview="grey in Rome"),
        TextPart("Both grey."),
    ]
    assert result.usage == Usage(input=9, output=4, cache_read=4, total=17)


async def test_the_next_turn_has_the_system_prompt_and_whole_tool_results(adapted, provider):
    provider.script(call("weather", city="Oslo"), say("Grey."), say("Yes."))
    chat = Chat(adapted(weather), tool_preview_bytes=2)
    await chat.send("Weather?")

    result = await chat.send("Sure?")

    assert result.parts == [TextPart("Yes.")]
    assert [(m["role"], m["content"] or None) for m in provider.messages] == [
        ("system", "Be brief."),
        ("user", "Weather?"),
        ("assistant", None),
        ("tool", "grey in Oslo"),
        ("assistant", "Grey."),
        ("user", "Sure?"),
    ]


@pytest.mark.parametrize("last", ["nothing", "text", "tool_use", "tool_result"])
async def test_history_is_valid_wherever_a_turn_was_cut_off(adapted, provider, last):
    parts = {
        "nothing": [ThinkingPart("Hm")],
        "text": [TextPart("Let me")],
        "tool_use": [ToolPart("a", "weather", {"city": "Oslo"})],
        "tool_result": [ToolPart("a", "weather", "{bad", is_error=True, preview="no")],
    }[last]
    earlier = [HistoryMessage("user", [TextPart("Hi")]), HistoryMessage("assistant", parts)]
    provider.script(say("Fine."))

    result = await Chat(adapted(weather), history=earlier * 2).send("Again")

    assert (result.text, provider.faults) == ("Fine.", [])


async def test_a_model_may_use_one_call_id_at_every_step(adapted, provider, lenient):
    provider.script(*(calls(("weather", {"city": c}, "same")) for c in "AB"), say("Done."))

    result = await Chat(adapted(weather)).send("Twice")

    assert [tool.preview for tool in result.tools] == ["grey in A", "grey in B"]


async def test_wrong_arguments_are_a_failed_call(adapted, provider):
    provider.script(call("weather", town="Oslo"), say("Sorry."))

    result = await Chat(adapted(weather)).send("Weather?")

    assert ([tool.is_error for tool in result.tools], result.text) == ([True], "Sorry.")


async def test_a_length_limit_ends_the_turn_with_max_tokens(adapted, provider):
    provider.script(say("Once upon", finish="length"))

    result = await Chat(adapted()).send("A story")

    assert (result.text, result.stop_reason) == ("Once upon", "max_tokens")


async def test_an_inline_image_is_sent_and_a_link_is_only_named(adapted, provider):
    provider.script(say("A cat."), say("Yes."))
    link = FilePart("application/pdf", f"{provider.url}/report.pdf")
    chat = Chat(adapted())
    await chat.send("What is it?", files=[FilePart("image/png", PNG), link])
    await chat.send("Sure?")

    for request in provider.requests:
        text, image = request["messages"][1]["content"]
        assert link.url in text["text"]
        assert image["image_url"]["url"] == PNG


async def test_a_stop_closes_a_silent_model_stream(adapted, provider, local):
    provider.script(say("So far", asyncio.Event()), say("Next."))
    client = await local.start(adapted())
    stream = await client.start()
    await stream.until("text")

    assert (await client.stop(stream.turn_id))["content"] == "So far [stopped]"
    await eventually(lambda: provider.open == 0)
    after = await client.json("POST", "/turn", json={"prompt": "x", "sessionId": stream.session_id})
    assert after["response"] == "Next."


async def test_a_stop_cancels_a_running_tool_and_keeps_the_usage(adapted, provider, local):
    began, cancelled = asyncio.Event(), asyncio.Event()

    async def slow() -> str:
        """Never ends."""
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    provider.script(call("slow"))
    client = await local.start(adapted(slow))
    stream = await client.start()
    await stream.until("tool_use")
    await began.wait()

    message = await client.stop(stream.turn_id)

    await asyncio.wait_for(cancelled.wait(), 20)
    assert (message["status"], message["usage"]["total"]) == ("stopped", 5)


async def test_a_plain_tool_runs_in_the_threads_that_owners_share(adapted, provider, local):
    def where() -> str:
        """Names its thread and its owner."""
        return f"{threading.current_thread().name} {threads.current_owner.get()}"

    provider.script(call("where"), say("There."))
    stream = await (await local.start(adapted(where))).start()

    assert (await stream.until("tool_result")).data["preview"] == "blocking ada"
    await stream.finish()


async def test_a_broken_stream_fails_the_turn_and_keeps_its_text(adapted, provider, local):
    seen = asyncio.Event()
    provider.script([*say("So far")[:2], seen, RESET])
    stream = await (await local.start(adapted())).start()
    await stream.until("text")
    seen.set()

    assert ((await stream.finish())["stopReason"], stream.text) == ("error", "So far")


async def test_pydantic_ai_thinking_is_streamed(pydantic_agent, provider):
    provider.script(say(delta(reasoning_content="Hm"), delta(reasoning_content="m."), "Yes."))

    result = await Chat(PydanticAIAgent("a", pydantic_agent())).send("Well?")

    assert result.parts == [ThinkingPart("Hmm."), TextPart("Yes.")]


async def test_pydantic_ai_structured_output_is_json_text(pydantic_agent, provider):
    @dataclass
    class City:
        name: str

    provider.script(call("final_result", name="Oslo"))

    result = await Chat(PydanticAIAgent("a", pydantic_agent(output_type=City))).send("Where?")

    assert result.parts == [TextPart('{"name":"Oslo"}')]


async def test_pydantic_ai_takes_back_an_answer_that_its_validator_refuses(
    pydantic_agent, provider, lenient
):
    agent = pydantic_agent(tools=[weather])

    @agent.output_validator
    def polite(text: str) -> str:
        if "please" not in text:
            raise pydantic_ai.ModelRetry("Say please.")
        return text

    provider.script(call("weather", city="Oslo"), say("Stay in."), say("Stay in, please."))

    result = await Chat(PydanticAIAgent("a", agent)).send("Well?")

    assert (result.text, result.tools[0].preview) == ("Stay in, please.", "grey in Oslo")


async def test_pydantic_ai_tools_get_the_turn_and_emit_data(pydantic_agent, provider):
    @dataclass(kw_only=True)
    class SeenEvent(pydantic_ai.CustomEvent):
        owner: str

    async def look(context: pydantic_ai.RunContext[Turn]) -> str:
        await context.emit(SeenEvent(owner=context.deps.owner))
        return "ok"

    provider.script(call("look"), say("Done."))

    result = await Chat(PydanticAIAgent("a", pydantic_agent(tools=[look])), owner="ada").send("Go")

    assert result.data("seen") == [{"owner": "ada"}]


async def test_pydantic_ai_approvals_wait_for_the_owner(pydantic_agent, provider):
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    agent = pydantic_agent(
        tools=[pydantic_ai.Tool(pay, requires_approval=True), weather],
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )
    first = [("pay", {"amount": 1}, "a"), ("pay", {"amount": 2}, "b"), ("weather", {"city": "X"})]
    provider.script(calls(*first), calls(("pay", {"amount": 3}, "c")), say("Done."))
    chat = Chat(PydanticAIAgent("a", agent))

    assert [c.id for c in (await chat.send("Pay")).pending] == ["a", "b"]
    assert [c.id for c in (await chat.answer("a", True)).pending] == ["b"]
    assert [c.id for c in (await chat.answer("b", False)).pending] == ["c"]
    result = await chat.answer("c", True)

    assert (paid, result.text) == ([1, 3], "Done.")
    errors = {tool.id: tool.is_error for tool in result.tools if tool.name == "pay"}
    assert errors == {"a": False, "b": True, "c": False}
    assert [m["role"] for m in provider.messages].count("user") == 1


async def test_langgraph_thinking_data_and_a_nodes_own_message_are_streamed():
    async def node(state, config):
        get_stream_writer()(Data("owner", config["configurable"]["turn"].owner))
        get_stream_writer()({"step": 1})
        blocks = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Yes."}]
        return {"messages": [*state["messages"], AIMessage(blocks)]}

    chat = Chat(LangGraphAgent("a", graph_of(node)), owner="ada")
    await chat.send("One")
    result = await chat.send("Two")

    assert (result.data("owner"), result.data("custom")) == (["ada"], [{"step": 1}])
    assert result.parts[2:] == [ThinkingPart("Hm."), TextPart("Yes.")]


async def test_langgraph_counts_a_call_that_is_kept_out_of_the_stream(llm, provider):
    async def node(state):
        await llm.with_config(tags=["nostream"]).ainvoke(state["messages"])
        return {"messages": [await llm.ainvoke(state["messages"])]}

    provider.script(say("Secret."), say("Public."))

    result = await Chat(LangGraphAgent("a", graph_of(node))).send("Go")

    assert (result.text, result.usage.total) == ("Public.", 10)


async def test_langgraph_streams_a_subgraph_once():
    model = GenericFakeChatModel(messages=iter(["One two three"]))

    async def node(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    result = await Chat(LangGraphAgent("a", graph_of(graph_of(node)))).send("Go")

    assert (result.text, len(result.events)) == ("One two three", 5)


def pay(amount: int) -> str:
    """Pay."""
    return "paid" if interrupt({"pay": amount}) else "kept"


@pytest.mark.parametrize(("approved", "outcome"), [(True, "paid"), (False, "kept")])
async def test_a_langgraph_interrupt_is_an_approval(llm, provider, approved, outcome):
    provider.script(call("pay", amount=5), say("Done."))
    chat = Chat(LangGraphAgent("a", create_agent(llm, [pay], checkpointer=InMemorySaver())))
    (question,) = (await chat.send("Pay")).pending

    result = await chat.answer(question.id, approved)

    assert question.args == {"pay": 5}
    assert [tool.name for tool in result.tools] == ["pay", "interrupt"]
    assert (result.tools[0].preview, result.text) == (outcome, "Done.")


async def test_a_langgraph_turn_that_its_checkpointer_lost_fails_by_name(llm, provider):
    provider.script(call("pay", amount=5))
    graph = create_agent(llm, [pay], checkpointer=InMemorySaver())
    chat = Chat(LangGraphAgent("a", graph))
    (question,) = (await chat.send("Pay")).pending
    graph.checkpointer = InMemorySaver()

    assert "checkpointer" in (await chat.answer(question.id, True)).error_message


async def test_a_langgraph_interrupt_with_no_checkpointer_is_not_a_finished_turn(llm, provider):
    provider.script(call("pay", amount=5))

    with pytest.raises(TypeError, match="checkpointer"):
        await Chat(LangGraphAgent("a", create_agent(llm, [pay]))).send("Pay")


def test_the_wrong_kind_of_object_is_refused_at_once():
    class NoMessages(TypedDict):
        question: str

    graph = StateGraph(NoMessages).add_node("n", lambda _: {}).add_edge(START, "n")
    with pytest.raises(TypeError, match="compiled graph, not StateGraph"):
        LangGraphAgent("a", graph)
    with pytest.raises(TypeError, match="`messages`"):
        LangGraphAgent("a", graph.compile())
    with pytest.raises(TypeError, match=r"pydantic_ai\.Agent, not str"):
        PydanticAIAgent("a", "openai:gpt")


texts = st.builds(TextPart, st.sampled_from(["", " ", "Hi"]))
attachments = st.builds(FilePart, st.just("image/png"), st.sampled_from([PNG, "http://127.0.0.1/"]))
tools = st.builds(
    ToolPart,
    id=st.sampled_from("ab"),
    name=st.text(max_size=3),
    args=st.sampled_from([{}, "{", None]),
    preview=st.sampled_from([None, "", "ok"]),
)
histories = st.lists(
    st.builds(HistoryMessage, st.just("user"), st.lists(texts | attachments, max_size=3))
    | st.builds(HistoryMessage, st.just("assistant"), st.lists(texts | tools, max_size=4)),
    max_size=6,
)


@given(histories)
def test_any_history_is_valid_ends_with_the_prompt_and_holds_no_link_to_fetch(history):
    messages = chat_messages(Turn("Now", history=history))

    assert fault_in(messages) is None
    assert messages[-1]["role"] == "user"
    content = messages[-1]["content"]
    assert (content if isinstance(content, str) else content[-1]["text"]).endswith("Now")
    assert "'url': 'http" not in repr(messages)


def test_a_file_too_large_for_a_framework_is_only_named(monkeypatch):
    monkeypatch.setattr("turnstream.adapters.history.MAX_INLINE_BYTES", 200_000)
    scan = FilePart("application/pdf", "data:application/pdf;base64," + "A" * 200_000, "scan")
    unloaded = FilePart("image/png", "/api/files/1", "old", id="1", size=1)

    [message] = chat_messages(Turn("Look", files=[scan, scan, unloaded]))

    text, file = message["content"]
    assert file["file"]["file_data"] == scan.url
    assert "scan is too large to send" in text["text"]
    assert "old is left out" in text["text"]


async def test_pydantic_ai_keeps_the_prompts_files_out_of_its_checkpoint(pydantic_agent, provider):
    agent = pydantic_agent(
        tools=[pydantic_ai.Tool(weather, requires_approval=True)],
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )
    adapter, checkpoints = PydanticAIAgent("a", agent), []

    @turnstream.agent
    async def watched(turn):
        checkpoints.append(turn.checkpoint)
        async for output in adapter(turn):
            yield output

    provider.script(calls(("weather", {"city": "X"}, "a")), say("Done."))
    chat, photo = Chat(watched), "data:image/png;base64," + "A" * 100_000
    await chat.send("Look", files=[FilePart("image/png", photo)])
    await chat.answer("a", True)

    assert len(str(checkpoints[-1])) < 10_000
    assert provider.messages[:2] == provider.requests[0]["messages"]


async def test_a_retry_goes_on_from_a_tools_result(adapted, provider, local):
    ran = []

    def refund() -> str:
        """Refund."""
        ran.append("refund")
        return "refunded"

    provider.script(call("refund"), refuse(401), say("Done."))
    client = await local.start(adapted(refund))
    failed = await client.start()
    await failed.finish()

    answer = await client.json("POST", f"/turn/{failed.turn_id}/retry")

    assert (answer["response"], ran) == ("Done.", ["refund"])
    assert [m["role"] for m in provider.messages] == ["system", "user", "assistant", "tool"]
    assert provider.messages[-1]["content"] == "refunded"


@pytest.mark.parametrize("framework", ["pydantic-ai", "langgraph"])
@pytest.mark.parametrize("crash_after", [1, 2, None])
async def test_a_retry_never_resumes_an_approval_twice(
    framework, crash_after, pydantic_agent, llm, provider
):
    paid = []

    async def pay(amount: int) -> str:
        """Pay."""
        if framework == "pydantic-ai" or interrupt({"pay": amount}):
            paid.append(amount)
        return "paid"

    if framework == "langgraph":
        adapter = LangGraphAgent("a", create_agent(llm, [pay], checkpointer=InMemorySaver()))
    else:
        tools = [pydantic_ai.Tool(pay, requires_approval=True)]
        inner = pydantic_agent(tools=tools, output_type=[str, pydantic_ai.DeferredToolRequests])
        adapter = PydanticAIAgent("a", inner)

    @turnstream.agent
    async def failing_by_name(turn):
        try:
            async with contextlib.aclosing(adapter(turn)) as outputs:
                async for output in outputs:
                    yield output
        except (openai.APIError, pydantic_ai.ModelHTTPError) as error:
            raise turnstream.AgentError("Refused.") from error

    chat = Chat(failing_by_name)
    provider.script(calls(("pay", {"amount": 1}, "first")))
    provider.respond = lambda _: refuse(401)
    (question,) = (await chat.send("Pay")).pending
    await chat.answer(question.id, True, crash_after=crash_after)
    before = list(paid)
    provider.script(calls(("pay", {"amount": 2}, "next")), say("Done."))

    (question,) = (await chat.retry()).pending
    result = await chat.answer(question.id, True)

    assert (paid, result.text) == ([*before, 2], "Done.")
    assert all(tool.preview is not None for tool in result.tools)
