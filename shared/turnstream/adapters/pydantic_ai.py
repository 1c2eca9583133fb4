"""A pydantic-ai agent as a turnstream agent."""

import base64
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pydantic_core
from pydantic_ai import AgentRunResultEvent, DeferredToolRequests, DeferredToolResults
from pydantic_ai import messages as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.run import AgentRunResult
from pydantic_ai.usage import RunUsage

from turnstream.adapters.call_tracker import Calls
from turnstream.adapters.history import FILE_COPIES, chat_messages
from turnstream.authoring.agents import Agent
from turnstream.authoring.outputs import Checkpoint, File, MaxTokens, Output
from turnstream.authoring.reply import Record, Reply
from turnstream.authoring.turn import Turn
from turnstream.model.messages import Message
from turnstream.protocol.events import Data, Snapshot, Thinking, Usage
from turnstream.protocol.fold import fold
from turnstream.runtime import threads

Content = str | Sequence[ai.UserContent]

_MESSAGES = ai.ModelMessagesTypeAdapter


class PydanticAIAgent(Agent):
    """`deps` makes the run's dependencies from the turn. Without it, they are the turn itself."""

    file_copies = FILE_COPIES

    def __init__(
        self,
        name: str,
        agent: AbstractAgent[Any, Any],
        *,
        description: str | None = None,
        deps: Callable[[Turn], Any] = lambda turn: turn,
    ) -> None:
        super().__init__(name, description=description)
        if not isinstance(agent, AbstractAgent):
            raise TypeError(f"{name} needs a pydantic_ai.Agent, not {type(agent).__name__}")
        self._agent = agent
        self._deps = deps

    async def __call__(self, turn: Turn) -> AsyncIterator[Output]:
        run, answers = _Run(turn), None
        asked = turn.checkpoint["asked"] if turn.checkpoint else []
        if asked and run.calls.are_paused(asked):
            if unanswered := run.calls.ask(asked):
                for question in unanswered:
                    yield question
                return
            answered = run.calls.answers(asked).items()
            answers = DeferredToolResults(approvals={id: bool(yes) for id, yes in answered})
            for started in run.calls.start(asked):
                yield started
            earlier, prompt, _ = _around_prompt(chat_messages(turn))
            saved = _MESSAGES.validate_json(turn.checkpoint["messages"])
            run.own = _with_prompt(saved, prompt)
        else:
            for result in (given_up := run.calls.give_up()):
                run.given.append(result)
                yield result
            results = {result.id: result.result for result in given_up}
            earlier, prompt, steps = _around_prompt(chat_messages(turn, results))
            run.own = [ai.ModelRequest([ai.UserPromptPart(prompt)]), *steps] if steps else []
        # Plain tools count against their owner's threads. An agent's own executor still wins.
        with self._agent.using_thread_executor(threads.POOL):
            async with self._agent.run_stream_events(
                None if run.own else prompt,
                message_history=[*earlier, *run.own],
                deferred_tool_results=answers,
                deps=self._deps(turn),
                usage=run.usage,
                conversation_id=turn.conversation_id or None,
                user_id=turn.owner or None,
                # Given a history, pydantic-ai would leave the agent's `system_prompt` out.
                capabilities=[ReinjectSystemPrompt()],
                infer_name=False,
            ) as events:
                async for event in events:
                    for output in run.outputs(event):
                        run.given.append(output)
                        yield output


def _around_prompt(
    messages: list[Message],
) -> tuple[list[ai.ModelMessage], Content, list[ai.ModelMessage]]:
    """The messages before the prompt, its content, and the messages after it."""
    at = max(index for index, message in enumerate(messages) if message["role"] == "user")
    earlier, later = list(_messages(messages[:at])), list(_messages(messages[at + 1 :]))
    return earlier, _content(messages[at]["content"]), later


def _with_prompt(own: list[ai.ModelMessage], content: Content) -> list[ai.ModelMessage]:
    """A checkpoint leaves the prompt's content out, since that would store its files again."""
    first = own[0]
    if not isinstance(first, ai.ModelRequest):
        return own
    parts = list(first.parts)
    for at, part in enumerate(parts):
        if isinstance(part, ai.UserPromptPart):
            if part.content == "" or (content == "" and not isinstance(part.content, str)):
                parts[at] = replace(part, content=content)
            break
    return [replace(first, parts=parts), *own[1:]]


def _messages(messages: list[Message]) -> Iterator[ai.ModelMessage]:
    names: dict[str, str] = {}
    for message in messages:
        content = message["content"]
        if message["role"] == "user":
            yield ai.ModelRequest([ai.UserPromptPart(_content(content))])
        elif message["role"] == "tool":
            id = message["tool_call_id"]
            yield ai.ModelRequest([ai.ToolReturnPart(names[id], content, id)])
        else:
            parts: list[ai.ModelResponsePart] = [ai.TextPart(content)] if content else []
            for call in message.get("tool_calls", ()):
                names[call["id"]] = name = call["function"]["name"]
                parts.append(ai.ToolCallPart(name, call["function"]["arguments"], call["id"]))
            yield ai.ModelResponse(parts)


def _content(content: str | list[dict[str, Any]]) -> Content:
    return content if isinstance(content, str) else [_item(item) for item in content]


def _item(item: dict[str, Any]) -> ai.UserContent:
    match item:
        case {"image_url": {"url": url}} | {"file": {"file_data": url}}:
            return ai.BinaryContent.from_data_uri(url)
        case {"input_audio": {"data": data, "format": format}}:
            media_type = "audio/mpeg" if format == "mp3" else f"audio/{format}"
            return ai.BinaryContent(base64.b64decode(data), media_type=media_type)
    return str(item["text"])


class _Run:
    """Turns one run's events into outputs."""

    def __init__(self, turn: Turn) -> None:
        self.calls = Calls(turn)
        self.usage = RunUsage()
        self.given: list[Output] = []
        self._turn = turn
        self._reported = (0, 0, 0, 0)
        self.own: list[ai.ModelMessage] = []
        """The messages that earlier attempts at this turn left, from the prompt on."""

    def outputs(self, event: object) -> Iterator[Output]:
        match event:
            case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text)):
                yield text
                return
            case ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=str(text))):
                yield Thinking(text)
                return
            case ai.PartStartEvent(part=ai.TextPart(content=text)):
                yield text
            case ai.PartStartEvent(part=ai.ThinkingPart(content=text)):
                yield Thinking(text)
            case (
                ai.FunctionToolCallEvent(part=call)
                | ai.PartEndEvent(part=ai.NativeToolCallPart() as call)
            ):
                yield from self.calls.use(call.tool_call_id, call.tool_name, call.args_as_dict())
            case (
                ai.FunctionToolResultEvent(part=done)
                | ai.PartStartEvent(part=ai.NativeToolReturnPart() as done)
            ):
                result = done.model_response_str(wrap_if_error=False)
                yield from self.calls.result(done.tool_call_id, result, done.outcome != "success")
            case ai.CustomEvent() if event.ui and not isinstance(event, ai.UnknownCustomEvent):
                yield Data(event.name, event.to_payload())
            case ai.ModelResponseRejectedEvent():
                yield self._without_last_response()
            case AgentRunResultEvent():
                yield from self._ending(event.result)
        yield from self._new_usage()

    def _ending(self, result: AgentRunResult[Any]) -> Iterator[Output]:
        if isinstance(output := result.output, DeferredToolRequests):
            if output.calls:
                raise TypeError("an external tool cannot run here: give the agent its function")
            for call in output.approvals:
                yield from self.calls.use(call.tool_call_id, call.tool_name, call.args_as_dict())
            asked = [call.tool_call_id for call in output.approvals]
            messages = _MESSAGES.dump_json(_with_prompt(self.own + result.new_messages(), ""))
            yield Checkpoint({"asked": asked, "messages": messages.decode()})
            yield from self.calls.ask(asked)
        elif result.response.finish_reason == "length":
            yield MaxTokens()
        elif output is not None and (result.response.tool_calls or not result.response.text):
            # It came through an output tool, so no text has carried it.
            yield output if isinstance(output, str) else pydantic_core.to_json(output).decode()

    def _without_last_response(self) -> Snapshot:
        """An answer that a validator refused must not stand before the one that replaces it."""
        while self.given and isinstance(self.given[-1], str | Thinking | Usage):
            self.given.pop()
        taken = map(Reply(self._turn).take, self.given)
        shown = (step for step in taken if step and not isinstance(step, File))
        groups = (step.events if isinstance(step, Record) else [step] for step in shown)
        return Snapshot(fold((event for group in groups for event in group), self._turn.parts))

    def _new_usage(self) -> Iterator[Usage]:
        """Reported as it grows, so that a turn that is stopped keeps its finished steps' cost."""
        spent = self.usage
        read, written = spent.cache_read_tokens, spent.cache_write_tokens
        total = (spent.input_tokens - read - written, spent.output_tokens, read, written)
        if total != self._reported:
            yield Usage(*(now - before for now, before in zip(total, self._reported, strict=True)))
            self._reported = total
