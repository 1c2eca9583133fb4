"""A compiled LangGraph graph as a turnstream agent."""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt

from turnstream.adapters.call_tracker import Calls
from turnstream.adapters.history import FILE_COPIES, chat_messages
from turnstream.authoring.agents import Agent
from turnstream.authoring.outputs import Checkpoint, File, MaxTokens, Output
from turnstream.authoring.turn import Turn
from turnstream.errors import AgentError
from turnstream.protocol.events import Data, Thinking, Usage

_LENGTH_LIMIT = ("length", "max_tokens", "MAX_TOKENS")


class LangGraphAgent(Agent):
    """The graph's state has `messages`. Nodes find the turn in `config["configurable"]["turn"]`.

    `context` makes the graph's runtime context from the turn.
    """

    file_copies = FILE_COPIES

    def __init__(
        self,
        name: str,
        graph: Pregel[Any, Any, Any, Any],
        *,
        description: str | None = None,
        context: Callable[[Turn], Any] = lambda _: None,
    ) -> None:
        super().__init__(name, description=description)
        if not isinstance(graph, Pregel):
            raise TypeError(f"{name} needs a compiled graph, not {type(graph).__name__}")
        if "messages" not in graph.channels:
            raise TypeError(f"the state of {name}'s graph needs `messages`, as MessagesState has")
        self._graph = graph
        self._context = context

    async def __call__(self, turn: Turn) -> AsyncIterator[Output]:
        run = _Run(turn)
        config: RunnableConfig = {
            "configurable": {"thread_id": run.thread, "turn": turn},
            "callbacks": [run.meter],
        }
        start: Any
        if run.paused_at:
            if unanswered := run.calls.ask(run.paused_at):
                for question in unanswered:
                    yield question
                return
            answers = run.calls.answers(run.paused_at)
            for started in run.calls.start(run.paused_at):
                yield started
            if not (await self._graph.aget_state(config)).interrupts:
                raise AgentError("The graph's checkpointer no longer has this turn.")
            for id, approved in answers.items():
                for result in run.calls.result(id, approved, False):
                    yield result
            start = Command(resume=answers)
        else:
            for result in (given_up := run.calls.give_up()):
                yield result
            start = {"messages": _messages(turn, {r.id: r.result for r in given_up})}
        stream = self._graph.astream(
            start,
            config,
            context=self._context(turn),
            stream_mode=["messages", "custom", "updates"],
            subgraphs=True,
            version="v2",
        )
        async with contextlib.aclosing(stream):  # type: ignore[type-var]
            async for item in stream:
                for output in run.outputs(item["type"], item["data"]):
                    yield output
        if run.interrupts is not None and not (run.interrupts and self._graph.checkpointer):
            raise TypeError("a graph that pauses must have a checkpointer and call interrupt()")
        for output in run.ending():
            yield output


def _messages(turn: Turn, results: dict[str, str]) -> list[BaseMessage]:
    messages = convert_to_messages(chat_messages(turn, results))
    # LangGraph tells by their ids that messages which a node passes on are not new.
    for number, message in enumerate(messages):
        message.id = f"history-{number}"
    return messages


class _Meter(BaseCallbackHandler):
    """Counts every model call, also those that are kept out of the stream."""

    run_inline = True

    def __init__(self) -> None:
        self.unreported: list[Usage] = []

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        for first, *_others in filter(None, response.generations):
            message = first.message if isinstance(first, ChatGeneration) else None
            if isinstance(message, AIMessage) and (spent := message.usage_metadata):
                details = spent.get("input_token_details", {})
                read, written = details.get("cache_read") or 0, details.get("cache_creation") or 0
                fresh = spent["input_tokens"] - read - written
                self.unreported.append(Usage(fresh, spent["output_tokens"], read, written))


class _Run:
    """Turns one run's stream into outputs."""

    def __init__(self, turn: Turn) -> None:
        self.calls = Calls(turn)
        # A thread for each turn, since the history is turnstream's, where users edit it. A retry
        # that still has to ask for an approval goes on in the thread that paused.
        self.thread, self.paused_at = turn.id, list[str]()
        if saved := turn.checkpoint:
            if isinstance(saved, list):  # of a turn that has waited since before an upgrade
                saved = {"thread": turn.id, "asked": saved}
            if self.calls.are_paused(saved["asked"]):
                self.thread, self.paused_at = saved["thread"], saved["asked"]
        self.meter = _Meter()
        self.interrupts: dict[str, Interrupt] | None = None
        self._call_chunks: dict[str, list[AIMessageChunk]] = defaultdict(list)
        self._cut_short = False

    def outputs(self, mode: str, data: Any) -> Iterator[Output]:
        yield from self._usage()
        if mode == "messages":
            message, metadata = data
            if isinstance(message, AIMessage):
                yield from self._reply(message, metadata["langgraph_checkpoint_ns"])
            elif isinstance(message, ToolMessage):
                failed = message.status == "error"
                yield from self.calls.result(message.tool_call_id, message.content, failed)
        elif mode == "custom":
            yield data if isinstance(data, Data | File) else Data("custom", data)
        elif "__interrupt__" in data:
            self.interrupts = (self.interrupts or {}) | {i.id: i for i in data["__interrupt__"]}

    def ending(self) -> Iterator[Output]:
        yield from self._usage()
        if self.interrupts:
            for id, interrupt in self.interrupts.items():
                yield from self.calls.use(id, "interrupt", interrupt.value)
            yield from self.calls.ask(self.interrupts)
            yield Checkpoint({"thread": self.thread, "asked": list(self.interrupts)})
        elif self._cut_short:
            yield MaxTokens()

    def _usage(self) -> Iterator[Usage]:
        while self.meter.unreported:
            yield self.meter.unreported.pop()

    def _reply(self, message: AIMessage, task: str) -> Iterator[Output]:
        if isinstance(message.content, str) and not message.additional_kwargs:
            yield message.content  # most tokens, and cheaper than reading blocks
        else:
            for block in message.content_blocks:
                if block["type"] == "text":
                    yield block["text"]
                elif block["type"] == "reasoning":
                    yield Thinking(block.get("reasoning", ""))
        about = message.response_metadata
        if reason := about.get("finish_reason") or about.get("stop_reason"):
            self._cut_short = reason in _LENGTH_LIMIT
        if isinstance(message, AIMessageChunk):
            if message.tool_call_chunks:
                self._call_chunks[task].append(message)
            if message.chunk_position != "last" or task not in self._call_chunks:
                return
            message = add_ai_message_chunks(*self._call_chunks.pop(task))
        for call in message.tool_calls:
            yield from self.calls.use(call["id"] or "", call["name"], call["args"])
