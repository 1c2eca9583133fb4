"""An agent for any OpenAI-compatible chat-completions endpoint."""

import asyncio
from asyncio import current_task
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing
from typing import Any

from turnstream.authoring.agents import Agent
from turnstream.authoring.functions import tool
from turnstream.authoring.mcp import MCP
from turnstream.authoring.outputs import MaxTokens, Output
from turnstream.authoring.tools import Tool, by_name
from turnstream.authoring.turn import Turn
from turnstream.errors import AgentError
from turnstream.model import failures, http, steps
from turnstream.model.completion import Completion
from turnstream.model.endpoint import endpoint
from turnstream.model.failures import Failure
from turnstream.model.request import Request
from turnstream.model.steps import Step, StepCall
from turnstream.model.tool_runner import run_calls
from turnstream.model.watchdog import Watchdog
from turnstream.text import clean

Tools = Iterable[Callable[..., Any] | Tool | MCP]

LINGER_S = 1
"""The wait for the body's end after `[DONE]`. Reading to it keeps the connection for reuse."""


class ModelAgent(Agent):
    """A model that answers with the conversation's history, and calls tools.

    `model`, `base_url`, `api_key`, `context_window` and `idle_timeout_s` default to the settings.
    The key from the settings is sent only to the settings' own `base_url`.
    `params` go into each request's body, where None removes a field.
    """

    def __init__(
        self,
        name: str,
        *,
        description: str | None = None,
        instructions: str | None = None,
        tools: Tools = (),
        model: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        max_steps: int = 50,
        retries: int = 3,
        context_window: int | None = None,
        idle_timeout_s: float | None = None,
    ) -> None:
        super().__init__(name, description=description, recovery="redo")
        if max_steps < 1:
            raise ValueError(f"max_steps must be at least 1, not {max_steps}")
        self.instructions = instructions
        self.model = model
        self.base_url = base_url
        self.params = dict(params or {})
        self.max_steps = max_steps
        self.retries = retries
        self.context_window = context_window
        self.idle_timeout_s = idle_timeout_s
        self._api_key = api_key
        self._headers = dict(headers or {})
        self._tools, self._servers = _split(tools)
        if base_url:
            endpoint(base_url, api_key, tuple(self._headers.items()))  # a mistake stops start-up

    async def __call__(
        self,
        turn: Turn,
        *,
        model: str | None = None,
        instructions: str | None = None,
        tools: Tools | None = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncGenerator[Output, None]:
        """The keywords are for an agent that delegates to this one, and hold for this turn.

        Every token passes through here, so no other generator stands between it and the socket.
        """
        done = [step for step in steps.of_parts(turn.parts, turn.calls) if step.calls]
        request = await self._request(turn, done, model, instructions, tools, params, headers)
        idle_s = self.idle_timeout_s or turn.settings.model_idle_timeout_s
        url, sent_headers = request.endpoint.url, request.endpoint.headers
        while True:
            if calls := _unfinished(done):
                async with aclosing(run_calls(calls, request.tools, turn)) as outputs:
                    async for output in outputs:
                        yield output
                if _unfinished(done):
                    return  # to be run again once an approval has its answer

            may_call = len(done) < self.max_steps
            body = request.body(may_call=may_call)
            completion, response, interruption = Completion(), None, None
            try:
                with request.span(completion), Watchdog(idle_s, completion.progress) as watchdog:
                    async with http.post(url, sent_headers, body) as response:
                        del body  # it can be megabytes, and the stream can last minutes
                        if response.status != 200:
                            raise await _refusal(response)
                        read, feed, loop = response.read, completion.feed, watchdog.loop
                        while True:
                            data = await read()
                            # The last line may lack its line end.
                            for output in feed(data or b"\n"):
                                watchdog.task = None
                                yield output
                                watchdog.task = current_task(loop)
                            if not data:
                                break
                            if completion.closed:
                                watchdog.tighten(LINGER_S)
                                await read()
                                break
            except Failure as error:
                interruption = error
            except http.Broken as error:
                interruption = (failures.cut_short if response else failures.unreachable)(
                    str(error)
                )

            if completion.tokens:
                yield completion.tokens.usage()
            if failure := completion.failure(interruption):
                if completion.texts or completion.thoughts:
                    request.fail(failure)  # a second answer would be appended to the first
                await request.recover(failure)
                continue
            if completion.finish_reason == "length":
                yield MaxTokens()  # and no call runs, since the last may be cut short
                return
            if not completion.calls:
                return
            if not may_call:
                raise AgentError(f"The model passed its limit of {self.max_steps} tool steps.")
            request.waits = 0
            done.append(steps.of_completion(completion, request.model, done))
            for call in done[-1].calls:
                yield call.use()

    async def _request(
        self,
        turn: Turn,
        done: list[Step],
        model: str | None,
        instructions: str | None,
        tools: Tools | None,
        params: Mapping[str, Any] | None,
        headers: Mapping[str, str] | None,
    ) -> Request:
        settings = turn.settings
        if not (model := model or self.model or settings.model):
            raise AgentError("No model is named. Set TURNSTREAM_MODEL, or the agent's `model`.")
        base_url, api_key = self.base_url or settings.openai_base_url, self._api_key
        if api_key is None and base_url.rstrip("/") == settings.openai_base_url.rstrip("/"):
            api_key = settings.openai_api_key
        offered, servers = (self._tools, self._servers) if tools is None else _split(tools)
        if servers:
            listed = await asyncio.gather(*(server.tools() for server in servers))
            offered = by_name([*offered.values(), *(t for some in listed for t in some)])
        instructions = self.instructions if instructions is None else instructions
        return Request(
            turn=turn,
            endpoint=endpoint(
                base_url, api_key, (*self._headers.items(), *(headers or {}).items())
            ),
            model=clean(model),
            instructions=instructions and clean(instructions),
            params={**self.params, **(params or {})},
            tools=offered,
            steps=done,
            retries=self.retries,
            context_window=self.context_window or settings.model_context_window,
        )


def _split(given: Tools) -> tuple[dict[str, Tool], list[MCP]]:
    items = list(given)
    own = (t if isinstance(t, Tool) else tool(t) for t in items if not isinstance(t, MCP))
    return by_name(own), [item for item in items if isinstance(item, MCP)]


def _unfinished(done: list[Step]) -> list[StepCall]:
    calls = done[-1].calls if done else []
    return [call for call in calls if call.memo and call.record.result is None]


async def _refusal(response: http.Response) -> Failure:
    body = b""
    while len(body) < failures.BODY_BYTES and (data := await response.read()):
        body += data
    return failures.of_response(response.status, response.headers, body)
