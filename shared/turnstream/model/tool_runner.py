"""Runs a step's tool calls side by side, each at most once.

The worker has stored a `ToolStart` by the time its `yield` returns, and only then does the call
begin. So a later attempt that finds a start with no result knows that the call may have run.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from opentelemetry import trace

from turnstream.authoring.outputs import AskApproval, File, Output, ToolResult, ToolStart
from turnstream.authoring.tools import DENIED, OUTCOME_UNKNOWN, Emit, Run, Tool, ToolError
from turnstream.authoring.turn import Turn
from turnstream.errors import AgentError
from turnstream.model.steps import StepCall
from turnstream.protocol.events import Data
from turnstream.runtime.tasks import turn_tasks
from turnstream.text import cut, to_plain, to_text

logger = logging.getLogger(__name__)
tracer = trace.get_tracer("turnstream")


async def run_calls(
    calls: Sequence[StepCall], tools: Mapping[str, Tool], turn: Turn
) -> AsyncGenerator[Output, None]:
    """Each call ends up with a result, or else its approval has been asked for."""
    news: asyncio.Queue[Data | File | ToolResult] = asyncio.Queue()
    tasks: list[asyncio.Task[None]] = []
    unfinished: dict[str, StepCall] = {}
    asking = []
    start = owner.start if (owner := turn_tasks.get()) else asyncio.create_task

    async def report(call: StepCall, run: Run) -> None:
        with _span(call) as span, _time_limit(call, tools[call.name], news.put_nowait):
            result = await _outcome(call, run, turn, news.put_nowait)
            if result.is_error:
                span.set_status(trace.StatusCode.ERROR, ToolError.__name__)
        news.put_nowait(result)

    try:
        for call in calls:
            try:
                run = _prepare(call, tools)
            except (Exception, SystemExit) as error:  # a tool's validators are its author's code
                news.put_nowait(_failure(call, error, turn))
            else:
                if call.record.approved is None and (
                    call.asked or tools[call.name].policy.approval
                ):
                    asking.append(AskApproval(call.id))
                    continue
                yield ToolStart(call.id)
                tasks.append(start(report(call, run)))
            unfinished[call.id] = call
        while unfinished:
            item = await news.get()
            if isinstance(item, Data | File):
                yield item
            elif item.id in unfinished:  # else it has timed out
                yield item
                unfinished.pop(item.id).finish(cut(item.result, turn.settings.max_output_chars))
    finally:
        for task in tasks:
            if not task.cancelling():  # a second cancellation would cut its cleaning up short
                task.cancel()
    for ask in asking:
        yield ask


def _prepare(call: StepCall, tools: Mapping[str, Tool]) -> Run:
    tool = tools.get(call.name)
    if call.record.started and not (tool and tool.policy.repeatable):
        raise ToolError(OUTCOME_UNKNOWN)
    if call.record.approved is False:
        raise ToolError(DENIED)
    if tool is None:
        raise ToolError(f"There is no tool named {call.name}. There are: {', '.join(tools)}.")
    if not isinstance(call.args, dict):
        raise ToolError(f"The arguments are not a valid JSON object: {cut(call.args, 1000)}")
    return tool.bind(call.args)


def _span(call: StepCall) -> AbstractContextManager[trace.Span]:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
    }
    return tracer.start_as_current_span(f"execute_tool {call.name}", attributes=attributes)


@contextmanager
def _time_limit(call: StepCall, tool: Tool, report: Callable[[ToolResult], None]) -> Iterator[None]:
    """Reports the time-out without waiting for the tool, which may ignore its cancellation."""
    task, timeout_s = asyncio.current_task(), tool.policy.timeout_s

    def expire() -> None:
        text = f"Timed out after {timeout_s:g} s. {OUTCOME_UNKNOWN}"
        report(ToolResult(call.id, text, is_error=True))
        if task:
            task.cancel()

    timer = asyncio.get_running_loop().call_later(timeout_s, expire)
    try:
        yield
    finally:
        timer.cancel()


async def _outcome(call: StepCall, run: Run, turn: Turn, emit: Emit) -> ToolResult:
    try:
        return ToolResult(call.id, to_text(_handing_over_files(await run(turn, emit), emit)))
    except BaseException as error:  # a tool's SystemExit must not end the worker
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            return ToolResult(call.id, OUTCOME_UNKNOWN, is_error=True)
        return _failure(call, error, turn)


def _handing_over_files(result: Any, emit: Emit) -> Any:
    """Emit a returned `File`, or those among a result's items. The model gets a note for each."""

    def noted(value: Any) -> Any:
        if not isinstance(value, File):
            return value
        emit(value)
        return f"The user has been given the file {value.name or value.media_type}."

    if type(result) in (list, tuple):
        return [noted(item) for item in result]
    if type(result) is dict:
        return {key: noted(value) for key, value in result.items()}
    return noted(result)


def _failure(call: StepCall, error: BaseException, turn: Turn) -> ToolResult:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, ToolError | AgentError):
        return ToolResult(call.id, to_plain(str(error)), is_error=True)
    logger.error("turn %s: the tool %s failed", turn.id, call.name, exc_info=error)
    # Not its text: that may hold a key or another user's data, which the model could repeat.
    return ToolResult(call.id, type(error).__name__, is_error=True, preview="The tool failed.")
