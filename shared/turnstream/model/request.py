"""What a turn sends to its model, and what it changes after a failure."""

import asyncio
import contextlib
import logging
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from opentelemetry import trace

from turnstream.authoring.tools import Tool
from turnstream.authoring.turn import Turn
from turnstream.errors import AgentError
from turnstream.model import messages, window
from turnstream.model.body import SlicedBody, encode
from turnstream.model.completion import Completion
from turnstream.model.endpoint import Endpoint
from turnstream.model.failures import Failure
from turnstream.model.messages import Dialect, Exchange
from turnstream.model.steps import Step
from turnstream.text import to_json

logger = logging.getLogger(__name__)
tracer = trace.get_tracer("turnstream")

FIRST_WAIT_S = 0.5
MAX_WAIT_S = 120
SHARE = 0.75
"""Of a window, what a request may take. The rest is for the reply, and for a wrong estimate."""


class ProviderError(Exception):
    """The provider's own words, as the cause of an `AgentError`."""


@dataclass
class Request:
    turn: Turn
    endpoint: Endpoint
    model: str
    instructions: str | None
    params: Mapping[str, Any]
    tools: Mapping[str, Tool]
    steps: Sequence[Step]
    """This turn's steps so far. The agent adds to them."""
    retries: int
    context_window: int | None
    waits: int = 0
    _sent: list[Exchange] = field(default_factory=list)

    def __post_init__(self) -> None:
        deepseek = "deepseek" in self.endpoint.host or self.model.startswith("deepseek-")
        self._dialect = Dialect(
            self.model,
            takes_links=self.endpoint.host.endswith("openrouter.ai"),
            always_reasons=deepseek and bool(self.tools),
        )
        self._history = messages.of_history(self.turn.history, self._dialect)
        self._budget = self._budget_in(self.context_window) if self.context_window else None

    def body(self, *, may_call: bool) -> bytes | SlicedBody:
        self._sent = self._exchanges()
        body = {"stream_options": {"include_usage": True}, **self.params}
        if self.tools:
            body["tools"] = [*(t.definition() for t in self.tools.values()), *body.get("tools", ())]
            if not may_call:
                body["tool_choice"] = "none"
            elif self.steps:
                body.pop("tool_choice", None)  # or a forced call would be forced for ever
        body = {name: value for name, value in body.items() if value is not None}
        sent = messages.join(self.instructions, self._sent)
        return encode(sent, {"model": self.model, "stream": True} | body)

    @contextlib.contextmanager
    def span(self, completion: Completion) -> Iterator[None]:
        """Never the current span, since the agent yields inside it."""
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": self.model}
        kind = trace.SpanKind.CLIENT
        span = tracer.start_span(f"chat {self.model}", kind=kind, attributes=attributes)
        try:
            yield
        except Exception as error:
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
            raise
        else:
            if completion.failure(None):
                span.set_status(trace.StatusCode.ERROR, Failure.__name__)
        finally:
            if tokens := completion.tokens:
                span.set_attribute("gen_ai.usage.input_tokens", tokens.prompt_tokens or 0)
                span.set_attribute("gen_ai.usage.output_tokens", tokens.completion_tokens or 0)
            span.end()

    async def recover(self, failure: Failure) -> None:
        """Return once another request is worth sending, or fail the turn."""
        if failure.remedy == "wait" and self.waits < self.retries:
            backoff_s = min(FIRST_WAIT_S * 2**self.waits, 30) * random.uniform(0.75, 1)
            wait_s = backoff_s if failure.wait_s is None else failure.wait_s
            if wait_s <= MAX_WAIT_S:
                self.waits += 1
                self._log(failure, f"Trying again in {wait_s:.1f} s.")
                await asyncio.sleep(wait_s)
                return
        elif failure.remedy == "shorten":
            size = _tokens(self._sent)
            named = self._budget_in(failure.window) if failure.window else size
            self._budget = min(int(size * SHARE), named)
            if _tokens(self._exchanges()) < size:
                return
        elif failure.remedy == "simplify":
            simple = messages.of_history(self.turn.history, self._dialect, simple=True)
            if simple != self._history:
                self._log(failure, "Trying without earlier files and unanswered messages.")
                self._history = simple
                return
        self.fail(failure)

    def fail(self, failure: Failure) -> NoReturn:
        self._log(failure, "Giving up.")
        cause = ProviderError(repr(self._without_secrets(failure.body))) if failure.body else None
        raise AgentError(failure.message) from cause

    def _log(self, failure: Failure, next_step: str) -> None:
        detail = f" ({self._without_secrets(failure.detail)})" if failure.detail else ""
        where = f"model {self.model!r} at {self.endpoint.label}{detail}"
        logger.warning("turn %s: %s: %s %s", self.turn.id, where, failure.message, next_step)

    def _without_secrets(self, text: str) -> str:
        for secret in self.endpoint.secrets:
            text = text.replace(secret, "…")
        return text

    def _budget_in(self, context_window: int) -> int:
        """The estimated tokens left for the conversation."""
        fixed = to_json([self.instructions, *(tool.definition() for tool in self.tools.values())])
        return int(context_window * SHARE) - len(fixed) // window.BYTES_PER_TOKEN

    def _exchanges(self) -> list[Exchange]:
        prompt = messages.of_user(self.turn.prompt, self.turn.files, self._dialect)
        current = [prompt, *messages.of_steps(self.steps, self._dialect)]
        if self._budget is None:
            return [*self._history, current]
        return window.fit(self._history, current, self._budget)


def _tokens(exchanges: Sequence[Exchange]) -> int:
    return sum(map(window.tokens, exchanges))
